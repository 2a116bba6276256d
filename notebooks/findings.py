# %% [markdown]
# # Findings
#
# Strong gravitational lenses are used to measure the Hubble constant, H₀, and to count dark-matter subhaloes. This book repeats two studies of how those measurements go wrong, {cite:t}`enzi` and {cite:t}`filipp`, and tests each of their {glue:text}`claim_count` claims. If lensing is new to you, start with [the primer](primer.ipynb).

# %% tags=["parameters", "remove-cell"]
profile: str = "standard"
root: str = None

# %% tags=["remove-cell"]
from lensutils.workflow import convert_parameters

convert_parameters(globals())

# %% tags=["remove-input"]
from lensutils.claims import (
    attach_repeats,
    evaluate_claims,
    make_findings_table,
    make_tally,
    plot_verdicts,
)
from lensutils.core import quote
from lensutils.experiments import BEYOND
from lensutils.experiments.enzi import create_smooth_experiment, get_wording
from lensutils.workflow import Project

project = Project(profile, root)
measured = evaluate_claims(project)
rows = attach_repeats(measured, project)
quote(
    caveat=get_wording(create_smooth_experiment(project))["caveat"],
    claim_count=sum(row.paper != BEYOND and not row.variant_of for row in rows),
    repeated=f"{sum(bool(row.seeds) for row in rows)} of the {len(rows)}",
    changed=sum(row.depends_on_seed for row in rows),
)
make_tally(rows)

# %% tags=["remove-input"] mystnb={"figure": {"name": "verdicts", "caption": "The number of claims with each verdict, by chapter. The last group holds our own questions."}, "image": {"alt": "Horizontal bars, one for each chapter, divided into the claims that hold, do not hold, are inconclusive or are not testable here. The tables below list the same verdicts."}}
plot_verdicts(rows, project)

# %% [markdown]
# **[Enzi et al.](#findings-enzi)** Started from a small core, their lens model misses the galaxy's true flat centre, and still fits the image. The source then comes out at about two thirds of its size, which neither confirms nor excludes their one half. The time delays and H₀ are wrong by the same factor, within their published range. Our own method finds most cores, and its intervals cover the truth of a power law. Their limit on the mass fraction in subhaloes, f_sub, does not rise when we inject subhaloes.
#
# **[Filipp et al.](#findings-filipp)** Most of their small changes to the simulated data bias a neural ratio estimator (NRE), as they report. Ours responds mainly to the subhaloes' mean mass. Spiral sources strongly bias our stand-in for their sequential neural posterior estimator (SNPE), and a different subhalo profile or faint blobs move it by less.
#
# **[Beyond the papers.](#findings-beyond)** An out-of-distribution test detects about half of the harmful changes in time, but broader training does not remove their bias. With arcs as faint as typical real ones, measuring f_sub would take our estimator thousands of lenses.
#
# **Our lenses and networks are stand-ins for the papers'.** The networks are far smaller, and their galaxies are generated. The Illustris simulation needs an account, so we generate *Illustris analogues* of the same ten haloes, unless you [fetch the real ones](your_illustris.ipynb). {glue:text}`caveat` [Departures](../book/departures.md) lists every difference.
#
# Below, each claim links to the figure or table with our number, and brackets give 95% intervals. To test your own data, see [Part IV](your_file.ipynb).
#
# (findings-enzi)=
# ## Part I: Enzi et al.

# %% tags=["remove-input"]
make_findings_table([row for row in measured if row.paper == "Enzi et al."], project)

# %% [markdown]
# (findings-filipp)=
# ## Part II: Filipp et al.

# %% tags=["remove-input"]
make_findings_table([row for row in measured if row.paper == "Filipp et al."], project)

# %% [markdown]
# (findings-beyond)=
# ## Part III: Beyond the papers
#
# These questions are ours, and each is judged against a target of our own.

# %% tags=["remove-input"]
make_findings_table([row for row in measured if row.paper == BEYOND], project)

# %% [markdown]
# ## How to read a verdict
#
# A claim's verdict is for the paper's own method and quantity, as we implemented them from its text. It is computed by a rule, which "Details" shows. Most rules set a band around the published value.
#
# holds
# : All of our interval is inside the band.
#
# does not hold
# : None of our interval is inside the band.
#
# inconclusive
# : Our interval crosses an edge of the band, another random seed gave another verdict, or too many of our fits failed.
#
# not testable here
# : The answer is one of our inputs, the paper does not define the statistic, or our controls are too noisy to resolve it.
#
# on stand-ins
# : The verdict is about our substitutes for the paper's data or network.
#
# variant
# : Another interpretation of the paper, or a method of our own, applied to the same claim. Variants are not counted in the tally.
#
# post hoc
# : The analysis or its rule was chosen after we had seen a result. Every other rule was fixed before the run that it judges.
#
# not repeated
# : The current number comes from one random seed. We computed {glue:text}`repeated` claims and variants again [with another seed](../book/running.md#another-seed), which draws new haloes, galaxies and noise and trains new networks, and that changed {glue:text}`changed` verdicts.
#
# "Later abstract" marks a number that is in the abstract of a later version of the preprint, and not in the text that we follow. After [installing](../book/running.md#installing), `lensutils claims` prints these findings, and `lensutils claims --json` does so for programs.
