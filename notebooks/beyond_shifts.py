# %% [markdown]
# # Shifts that the paper omits
#
# **Do the ordinary imperfections of real images and lenses also bias the two neural estimators?** They do, and each estimator is sensitive to different ones. With five imperfections at once, the credible region contains the true parameters in {glue:text}`extra_nre_several` of catalogues for the ratio estimator, and in {glue:text}`extra_snpe_several` for the posterior estimator, where about 95% is expected.

# %% tags=["parameters"]
profile: str = "standard"
root: str = None

# %% tags=["remove-cell"]
from lensutils.workflow import convert_parameters

convert_parameters(globals())

# %%
import numpy as np

from lensutils.core import make_table
from lensutils.experiments import beyond, filipp
from lensutils.mocks.surveys import FIDUCIAL, IMPERFECTION_SHIFTS, ImperfectLsst
from lensutils.workflow import Project

project = Project(profile, root)

# %% [markdown]
# ## Five imperfections
#
# A *distribution shift* is a difference between the simulations on which a network was trained and the data to which it is applied. It is a form of model misspecification. {cite:t}`filipp` shift the lens, the source and the noise level, but all of their images have an exactly known point-spread function (PSF), independent noise in each pixel and no light from the lens galaxy. We add the shifts below. Their sizes are our estimates of what is ordinary, and were fixed before any estimator was tested on them.
#
# | Name | Change | Reason for its size |
# |---|---|---|
# | `psf` | The PSF is 2% wider. | Seeing scales as airmass to the power 0.6, so this is a field whose mean airmass is 3% higher. |
# | `correlated_noise` | The noise of adjacent pixels has a correlation of 0.25, and the variance of each pixel is unchanged. | Bilinear resampling at random offsets gives this correlation. |
# | `lens_light` | 1% of the lens galaxy's light remains, with the shot noise of all of it. It has a de Vaucouleurs profile with a half-light radius of 1″. | This is a good subtraction of a massive elliptical at z = 0.5, of magnitude 20.5 for LSST and 19.2 in HST's redder band. |
# | `multipoles` | The lens gains angular multipoles of orders 3 and 4, each of 1% and at a random angle. | Elliptical galaxies' isophotes depart from ellipses by about this much, and [Part I](enzi_imitation.ipynb) uses the same size. |
# | `concentration` | Each subhalo's concentration scatters by 0.15 dex, at fixed mass and tidal radius. | Simulated haloes scatter by about this much. It adds to the HST simulator's own 0.1 dex. |
# | `several` | All five apply. | Real images have all of them. |
#
# The simulators `ImperfectLsst` and `ImperfectHubble` provide these shifts, as does [`lensutils simulate --shift NAME`](../book/estimators.md). Here is their effect on one lens.

# %% mystnb={"figure": {"name": "omitted-shifts-images", "caption": "The change that each of four shifts makes to one noise-free LSST image, in units of the sky's noise. Each panel has its own colour scale. No pixel changes by more than a few times its noise."}, "image": {"alt": "Four square maps in red and blue. The PSF error gives concentric rings, the lens light a central spot, and the multipoles and the concentration scatter give alternating patches around the ring."}}
simulator = ImperfectLsst().at(*FIDUCIAL)  # f_sub = 0.05 and β = −0.9


def render_noise_free(shift):
    shifted = simulator.shifted(shift)
    return shifted.noise_free(shifted.draw_system(seed=0, index=0))


shifts = "psf", "lens_light", "multipoles", "concentration"
images = {IMPERFECTION_SHIFTS[shift].title: render_noise_free(shift) for shift in shifts}
filipp.plot_differences(render_noise_free("none"), images, simulator.variance**0.5)

# %% [markdown]
# (omitted-shifts-nre)=
# ## The ratio estimator
#
# The networks and the test lenses are those of [the paper's shifts](#ratio-bias-table). A bias is the posterior mean minus the truth for a catalogue of 500 lenses, and the number in brackets expresses it in standard deviations of the unshifted posterior. The *coverage* is the fraction of catalogues whose 95% credible region contains the truth. We call a shift *harmful* if that fraction is below one half.

# %% tags=["hide-input"]
ratio_experiment = filipp.RatioExperiment(project)
ratio_results = ratio_experiment.load_results(["none", *IMPERFECTION_SHIFTS])
filipp.make_bias_table(ratio_results, ratio_experiment.config)

# %% [markdown]
# The PSF error and the residual lens light do the most harm, leaving coverages of {glue:text}`extra_nre_psf` and {glue:text}`extra_nre_lens_light` at 500 lenses. Both change the radial profile of the ring, from which [this estimator infers the subhaloes' mean convergence](#ratio-information). The lens-light test does not separate the residual light from its shot noise.
#
# Multipoles and concentration scatter are harmless, with coverages of {glue:text}`extra_nre_multipoles` and {glue:text}`extra_nre_concentration`. This is not evidence of a robust method: the estimator makes little use of small-scale structure, whatever its origin. All five shifts together push f_sub to the upper edge of its prior, which limits the bias that the table can show.
#
# (omitted-shifts-snpe)=
# ## The posterior estimator
#
# We test the [posterior network on pixels](filipp_posterior.ipynb), without sequential rounds, on {glue:text}`extra_catalogues` catalogues of HST lenses. Hierarchical inference combines each catalogue's lenses into a posterior for the population mean of Σ_sub, the normalisation of the subhalo mass function. The table is in units of 0.001 kpc⁻², in which the true mean is 1.5. Every row has the same lenses and noise, so its change from the first row is measured more precisely than its bias.


# %% tags=["hide-input"]
def format_mean(values):
    return f"{1e3 * values.mean():+.2f} ± {1e3 * values.std() / values.size**0.5:.2f}"


populations = beyond.estimate_imperfect_populations(project)
rows = {
    shift: {
        "Shift": ImperfectLsst.shifts[shift],
        "Bias of the mean": format_mean(estimates.bias),
        "Change": format_mean(estimates.bias - populations["none"].bias),
        "Median posterior σ": f"{1e3 * np.median(estimates.sigma):.2f}",
        "Coverage at 2σ": f"{np.mean(estimates.credible_level < filipp.TWO_SIGMA):.0%}",
        "σ of one lens": f"{1e3 * estimates.lens_sigma.mean():.2f}",
    }
    for shift, estimates in populations.items()
}
make_table(list(rows.values()))

# %% [markdown]
# This estimator attributes multipoles and correlated noise to subhaloes, probably because both add ripples along the ring. The coverage falls from {glue:text}`extra_snpe_none` with no shift to {glue:text}`extra_snpe_multipoles` with multipoles and {glue:text}`extra_snpe_correlated_noise` with correlated noise. [Part I](enzi_imitation.ipynb) tests an estimator of f_sub against multipoles too.
#
# The PSF error and the lens light have little effect here, but both tests are mild. An error of 2% in this Gaussian PSF is a fiftieth of a pixel, which is far less than its difference from HST's real PSF, and the simulated sources are very bright.
#
# ## Findings

# %% tags=["remove-input"]
from lensutils.claims import make_findings_table

make_findings_table(beyond.evaluate_extra_shift_claims(project), project)

# %% tags=["remove-cell"]
from lensutils.core import quote

ratio_coverage = {shift: result.is_covered(500).mean() for shift, result in ratio_results.items()}
quote(
    **{f"extra_nre_{shift}": f"{coverage:.0%}" for shift, coverage in ratio_coverage.items()},
    **{f"extra_snpe_{shift}": row["Coverage at 2σ"] for shift, row in rows.items()},
    extra_catalogues=populations["none"].bias.size,
)
