# %% [markdown]
# # The HST simulator
#
# **What does the posterior estimator of {cite:t}`filipp` learn from?** It learns from simulated arcs of elliptical galaxies at the resolution of the Hubble Space Telescope (HST), with a median peak signal-to-noise ratio of {glue:text}`hubble_peak` and about {glue:text}`hubble_subhaloes` [subhaloes](#primer-subhalo) in each lens. Our source galaxies are generated stand-ins for the paper's, which are observed ellipticals and simulated spirals.

# %% tags=["parameters"]
profile: str = "standard"
root: str = None
galaxies: str = "ellipticals"  # or a path to real ones
spirals: str = "spirals"

# %% tags=["remove-cell"]
from lensutils.workflow import convert_parameters

convert_parameters(globals())

# %% [markdown]
# (filipp-table-2)=
# ## The training distribution (Table 2)
#
# Each lens has a smooth *host*, which is an elliptical power law with external shear, and a population of subhaloes. These have Navarro-Frenk-White (NFW) density profiles that tides have truncated. Their number for each unit of area $A$ and mass $m$ is
#
# $$\frac{\mathrm{d}^2N}{\mathrm{d}A\,\mathrm{d}m} = \frac{\Sigma_\mathrm{sub}}{m_0}\left(\frac{m}{m_0}\right)^{\beta}, \qquad m_0 = 10^{10}\,M_\odot .$$
#
# The normalisation Σ_sub, in kpc⁻², is the abundance that the estimator must measure. The defaults of `Hubble` are the distribution from which the training lenses are drawn, and so they are also the estimator's prior.

# %%
import numpy as np

from lensutils.core import make_table
from lensutils.experiments import filipp
from lensutils.mocks.galaxy_sets import open_galaxies
from lensutils.mocks.surveys import TABLE_4, Hubble, Shift

training = Hubble(galaxies=galaxies, other_galaxies=spirals)
lenses = training.simulate(40, seed=1)

# %% [markdown]
# N(μ, σ) is a normal distribution and U[a, b] a uniform one. The first four rows are the paper's table, and the next two are in its text. The shear is that of paltax {cite:p}`wagnercarena2024`, the code on which the paper builds.

# %% tags=["hide-input"]
rows = {
    "Einstein radius, in arcsec": training.einstein_radius,
    "Logarithmic slope of the host's density": training.slope,
    "Each coordinate of the centre, in arcsec": training.x0,
    "Each component of the ellipticity": training.e1,
    "Σ_sub, in kpc⁻²; a negative draw has no subhaloes": training.sigma_sub,
    "Slope β of the mass function": training.mass_slope,
    "Each component of the shear": training.shear1,
}
make_table([{"Parameter": name, "Distribution": value} for name, value in rows.items()])

# %% tags=["hide-input"] mystnb={"figure": {"name": "filipp-fig-3", "caption": "**Fig. 3 of Filipp et al., with generated galaxies.** The training distribution holds complete rings, and lenses with two or four separate images. The subhaloes are too weak to be seen by eye."}, "image": {"alt": "A grid of forty simulated images, each with a bright ring or with two to four arcs on a dark background."}}
filipp.plot_gallery(lenses["images"], training.camera.pixel_scale)

# %% [markdown]
# ## The source galaxies
#
# Every galaxy is centred and scaled to unit flux, and each set is rescaled to a typical half-light radius of 0.25″. The 8,000 generated ellipticals have a bulge and an envelope, brightness contours that twist and depart slightly from ellipses, and brightness fluctuations of up to 2%. The generated spirals have arms and clumps. We fixed both recipes before training any network. The galaxies of the Hubble deep field are real, but they come from an image that was stretched for display.

# %% tags=["hide-input"] mystnb={"figure": {"caption": "The ellipticals, on which the networks are trained, are much smoother than the other two sets. The colour scale is the square root of the brightness."}, "image": {"alt": "Three rows of seven galaxies: smooth ellipticals, clumpy spirals with arms, and irregular galaxies from the Hubble deep field."}}
galaxy_sets = {
    "ellipticals": open_galaxies(galaxies, "ellipticals"),
    "spirals": open_galaxies(spirals, "spirals"),
    "deep field": open_galaxies("hubble"),
}
filipp.plot_sources(
    {
        name: [
            galaxy_set[index % len(galaxy_set)].make_stamp(flux=1, typical_radius=0.25, angle=index)
            for index in range(7)
        ]
        for name, galaxy_set in galaxy_sets.items()
    }
)

# %% [markdown]
# ## How bright are "barely visible" blobs?
#
# One of the paper's tests adds 30 to 50 small blobs of light to each source. The paper says that they are "at least an order of magnitude" fainter than the galaxy and "barely visible", but it gives no flux. We choose one by a measure of visibility that involves no network. If $G$ is the galaxy's brightness and $B$ that of its blobs, the *contrast*
#
# $$C = \frac{\max\left(\sqrt{G + B} - \sqrt{G}\right)}{\max\sqrt{G}}$$
#
# is the largest change of any pixel, as a fraction of the square-root colour scale of the figure below. The test uses the brightest blobs of this table whose median contrast is at most 5%, which is 13 of 256 colour levels. Together they have {glue:text}`hubble_blob_flux` of the galaxy's flux. We set this limit before the pixel network was trained, but after the residual network had been tried on all four fluxes.

# %% tags=["hide-input"]
contrasts = filipp.measure_blob_contrasts(training)
amplitude = filipp.select_blob_amplitude(contrasts)
make_table(
    [
        {
            "Amplitude of the shift": f"{value:g}",
            "Blobs' flux over the galaxy's": f"{training.shifted('blobs', value).blob_share:.1%}",
            "Median contrast": f"{contrast:.1%}",
            "Used for Table 4": "yes" if value == amplitude else "no",
        }
        for value, contrast in contrasts.items()
        if value
    ]
)

# %% tags=["hide-input"] mystnb={"figure": {"name": "filipp-fig-6", "caption": "**Fig. 6 of Filipp et al., with generated galaxies.** The blobs of the test (middle row) are hard to see, whereas blobs with a tenth of the galaxy's flux (bottom row) are obvious. Each column shares one square-root colour scale."}, "image": {"alt": "Three rows of the same six elliptical galaxies: without blobs, with faint blobs that look almost the same, and with bright speckles."}}
with_blobs = training.shifted("blobs", amplitude)
simulators = {"no blobs": training} | {
    f"{simulator.blob_share:.1%} in blobs": simulator
    for simulator in (with_blobs, training.shifted("blobs"))
}
filipp.plot_sources(
    {
        name: [filipp.centre_source(simulator.draw_system(0, index)) for index in range(6)]
        for name, simulator in simulators.items()
    },
    share_scale=True,
)

# %% [markdown]
# (filipp-table-4)=
# ## The distribution shifts (Table 4)
#
# A *distribution shift* is a difference between the lenses on which an estimator was trained and those to which it is applied. All rows use the same random seeds, so only the shifted quantity changes. The two rows of Einstein radii are an exception, as in the paper: subhaloes fill three Einstein radii, so those lenses have other subhaloes.

# %% tags=["hide-input"]
filipp.make_shift_table(
    TABLE_4
    | {
        "blobs": Shift(TABLE_4["blobs"].title, blob_share=with_blobs.blob_share),
        "split": Shift(filipp.TEST_CASES["split"], members=()),
    }
)

# %% [markdown]
# The last row changes the training as well as the lenses that are analysed, so `simulate` does not offer it. The shift `blobs` has a tenth of the galaxy's flux at amplitude 1. This command writes lenses with a tenth of that to a file:
#
# ```bash
# lensutils simulate snpe --shift blobs --amplitude 0.1 --count 1000 --out lenses.npz
# ```
#
# ## Differences from the paper
#
# [Departures](../book/departures.md#the-hst-simulator) lists the numbers that the paper does not give and that we had to choose. To use real sources in this chapter or the next two, set the parameter `galaxies` to a [file or directory](../book/estimators.md#your-own-galaxies), as in `-p galaxies Galaxy10_DECals.h5`.

# %% tags=["remove-cell"]
from lensutils.core import quote

peaks = training.simulate(200)["images"].max(axis=(1, 2))
subhalo_counts = [len(training.draw_system(0, index).subhaloes) for index in range(200)]
quote(
    hubble_peak=f"{np.median(peaks / np.sqrt(peaks + training.variance)):.0f}",
    hubble_subhaloes=f"{np.mean(subhalo_counts):.0f}",
    hubble_blob_flux=f"{100 * with_blobs.blob_share:.2g}%",
)
