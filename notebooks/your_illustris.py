# %% [markdown]
# # The paper's own haloes
#
# **Do the findings of Part I hold on the real Illustris haloes?** We do not know, because the data need an account and we could not download them. Part I therefore uses *Illustris analogues*, which are galaxies generated to match the masses and sizes of the ten haloes of {cite:t}`enzi`. If you have an account at [tng-project.org](https://www.tng-project.org), one command fetches the real ten, and Part I then runs on them.
#
# ```bash
# export ILLUSTRIS_API_KEY=...   # your account's key; or type it when asked
# lensutils fetch illustris      # in the book's directory; we expect about 1 GB
# lensutils book
# ```
#
# ```{warning}
# The downloader has never been run against the live service. It is tested against a local server that follows the service's documentation and other people's clients.
# ```
#
# This notebook shows what is fetched and how it is checked. It uses the network only if you set `download`. The key is not a parameter, because papermill would store it in the executed notebook.

# %% tags=["parameters"]
download: bool = False

profile: str = "standard"
root: str = None

# %% tags=["remove-cell"]
from lensutils.workflow import convert_parameters

convert_parameters(globals())

# %% [markdown]
# ## What is fetched
#
# A simulation's catalogue collects nearby particles into *friends-of-friends groups*, and divides each group into gravitationally bound *subhaloes*. The central subhalo is the main galaxy with its dark matter, and the others are its satellites. The paper removes the satellites, so we fetch only the central subhalo of each of its ten groups, from snapshot 120 of Illustris-1. Each arrives as a *cutout*, an HDF5 file of its particles, and is stored in `_build/illustris`.

# %%
import os

from lensutils.mocks import (
    IllustrisClient,
    fetch_haloes,
    format_download_record,
    read_download_records,
)
from lensutils.workflow import Project

book_root = Project(profile, root).root
if download:
    client = IllustrisClient(os.environ.get("ILLUSTRIS_API_KEY", ""))
    records = list(fetch_haloes(book_root, client))
else:
    records = read_download_records(book_root)
print(f"{len(records)} of the 10 haloes are here.", *map(format_download_record, records), sep="\n")

# %% [markdown]
# ## Checking that they are the paper's haloes
#
# The paper gives the groups' numbers but no snapshot, and the same number means another group in another snapshot. We chose the snapshot from its [Table 1](#enzi-table-1). The masses and radii there imply haloes that are {glue:text}`overdensity` times as dense as the universe's mean, and the virial overdensity that defines a halo's edge at snapshot 120 is {glue:text}`virial`.
#
# Before each download, the group's virial mass and radius (`Group_M_TopHat200` and `Group_R_TopHat200`) must match the table to one part in a thousand. Afterwards, the file must be a readable cutout at the right redshift. Its masses of dark matter, stars and gas are printed beside the table's, but they are not required to match, since the paper does not say which particles it counts.
#
# The next cell shows the check refusing a made-up row of the catalogue, whose mass is 1% too high.

# %%
from lensutils import Refusal
from lensutils.mocks import HALOES, find_central_subhalo

catalogue_row = {"Group_M_TopHat200": 882.4, "Group_R_TopHat200": 456.7, "GroupFirstSub": 1}
try:
    find_central_subhalo(HALOES[140], catalogue_row)
except Refusal as error:
    print(error)

# %% tags=["remove-cell"]
import numpy as np

from lensutils.core import quote
from lensutils.mocks import REDSHIFT
from lensutils.physics import ILLUSTRIS, compute_virial_overdensity, compute_virial_radius

virial = compute_virial_overdensity(REDSHIFT) / ILLUSTRIS.Om(REDSHIFT)
overdensities = [
    virial * (compute_virial_radius(row.virial_mass, REDSHIFT) / row.virial_radius) ** 3
    for row in HALOES.values()
]
quote(
    overdensity=f"{np.mean(overdensities):.1f} ± {np.std(overdensities):.1f}",
    virial=f"{virial:.1f}",
)

# %% [markdown]
# ## What changes in the book
#
# Once all ten cutouts are present, Part I and its findings use them. The other parts keep the analogues.
#
# - The fits are computed into `_build/cache` when they are first needed. That costs as much as [computing Part I from nothing](../book/performance.md#the-book), so try `--profile quick` first. An interrupted run resumes, and only `--update` replaces the stored results.
# - Captions, legends and tables say "Illustris galaxies". The sentences that interpret the results were written for the analogues, and each page warns of that.
# - Claims about the haloes themselves are judged on the real ones. The other verdicts stay "on stand-ins", because the paper does not name its source galaxy and ours is generated.
# - A projection without an Einstein radius between 0.3″ and 5″ is left out and counted. A source that would have only one image is moved towards the lens's centre.
#
# To return to the analogues, move `_build/illustris` elsewhere.
#
# ## If a download fails
#
# | Event | What happens |
# |---|---|
# | The run is killed, or a reply breaks off | Finished haloes are kept. When you repeat the command, a partial file is continued if the server allows it, and is otherwise started again. |
# | The server answers HTTP 429, 500, 502, 503 or 504, or there is no connection | The request is retried six times over two minutes, or after the delay that the server asks for. |
# | The key is refused | The command stops at once and says so. |
# | The service redirects to a data host | The key is not sent to that host. If the link has expired, a new one is requested. |
#
# The key and the addresses of redirects are never printed or stored. `--url` gives another address for the service, which must use HTTPS unless it is on your own computer.
