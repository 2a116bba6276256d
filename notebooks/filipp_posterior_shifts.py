# %% [markdown]
# # The posterior estimator under distribution shift
#
# **Which changes to the lenses bias the inferred abundance of subhaloes?** For a true mean Σ_sub of 0.0015 kpc⁻², our network on pixels gives {glue:text}`mean_none` with no shift, {glue:text}`mean_nfw` with untruncated subhaloes, and {glue:text}`mean_blobs` with barely visible blobs on the sources. With spiral sources it gives {glue:text}`mean_spirals`, which is near the upper limit of the hyperprior, so we reproduce the strong bias that {cite:t}`filipp` report for them.

# %% tags=["parameters"]
profile: str = "standard"
root: str = None
galaxies: str = "ellipticals"  # or a path to real ones
spirals: str = "spirals"
embeddings: str = None  # a .npy file with one row for each of the galaxies

# %% tags=["remove-cell"]
from lensutils.workflow import convert_parameters

convert_parameters(globals())

# %%
from dataclasses import replace

import numpy as np

from lensutils.core import make_table
from lensutils.experiments import filipp
from lensutils.mocks.galaxy_sets import open_galaxies
from lensutils.mocks.surveys import POPULATION
from lensutils.workflow import Project

project = Project(profile, root)
experiment = filipp.PosteriorExperiment(project, galaxies, spirals, embeddings)

# %% [markdown]
# ## One shift
#
# A *distribution shift* makes the *targets*, which are the lenses to be analysed, differ from the training simulations, so that they are [out of distribution](#primer-sbi). The paper tries the six shifts of [Table 4](#filipp-table-4) on its sequential neural posterior estimator (SNPE). We apply them to the [previous chapter's](filipp_posterior.ipynb) pixel network, and then to its residual network for comparison.
#
# This example simulates one *catalogue* of ten lenses, first without and then with faint blobs on the sources. Hierarchical inference combines the ten posteriors into one for the population's mean Σ_sub, in kpc⁻².

# %% tags=["nbval-ignore-output"]
estimator = experiment.load_estimator()
simulator = replace(experiment.simulator, sigma_sub=POPULATION)
for amplitude in (0.0, experiment.blob_amplitude):
    shifted = simulator.shifted("blobs", amplitude)
    posteriors = estimator(shifted.simulate(10, seed=0)["images"])
    mean, sigma = filipp.make_hierarchy(*filipp.select_abundance(vars(posteriors))).estimate
    print(f"with {shifted.blob_share:.0%} of the flux in blobs: {mean:.4f} ± {sigma:.4f}")

# %% [markdown]
# ## Two groups of ellipticals
#
# For its last shift, the paper describes each galaxy by a vector from the AstroCLIP model, and splits the vectors into two groups by k-means clustering. It trains on one group and takes its targets from the other. Our network for this test is trained on a quarter as many images as the main one. Unless `embeddings` names a file of such vectors, we use the first 16 principal components of the galaxies' images instead. Our groups hold {glue:text}`group_counts` galaxies, and their median sizes are {glue:text}`group_sizes` times the typical one.

# %% tags=["hide-input"] mystnb={"figure": {"name": "filipp-fig-7", "caption": "**Fig. 7 of Filipp et al., with generated galaxies and a stand-in for AstroCLIP.** The two groups differ mainly in size, as the paper conjectures for its own. The title gives the fraction of pairs from the two groups that size alone puts in the right order, which is known as the area under the curve (AUC)."}, "image": {"alt": "Two rows of seven smooth elliptical galaxies, one row for each group. Those of one row are larger."}}
is_first = experiment.groups["first"]
groups = {"targets": np.flatnonzero(is_first), "training": np.flatnonzero(~is_first)}
ellipticals = open_galaxies(galaxies, "ellipticals")
figure = filipp.plot_sources(
    {
        name: [
            ellipticals[index].make_stamp(flux=1, typical_radius=0.25, angle=index)
            for index in np.resize(members, 7)
        ]
        for name, members in groups.items()
    }
)
auc = filipp.compute_size_auc(experiment)
figure.suptitle(f"Size separates the groups with an AUC of {auc:.0%}", fontsize=10)
figure

# %% [markdown]
# ## The paper's experiment
#
# Each test case has {glue:text}`row_targets` targets on the same random seeds, and each target gets its own two sequential rounds of training.

# %% tags=["hide-input"] mystnb={"figure": {"name": "filipp-fig-5", "caption": "**Fig. 5 of Filipp et al., with generated galaxies and a small network on pixels.** The shaded areas are the 1σ and 2σ regions of the population's mean and scatter, and the star is the truth. Spiral sources move the region to the edge of the hyperprior, and untruncated subhaloes and blobs move it less far to the right. Ten lenses give only an upper limit on the scatter."}, "image": {"alt": "Four panels of credible regions in the plane of mean abundance and scatter. Each compares the unshifted region with those of one or two shifts."}}
hierarchies = experiment.load_hierarchies()
filipp.plot_population_posteriors(hierarchies, np.random.default_rng(0))

# %% [markdown]
# ## Bias, or the chance of ten lenses?
#
# One catalogue cannot separate a bias from chance. We therefore apply the network, without sequential rounds, to {glue:text}`row_catalogues` independent catalogues for each test case. We add two cases: real sources from the Hubble deep field, and a control for the split, whose targets come from the training group.

# %% tags=["hide-input"] mystnb={"figure": {"caption": "Except for spirals and real galaxies, the catalogues of one test case scatter about as widely as the shifts move them. The dotted line is the true mean."}, "image": {"alt": "Nine horizontal clouds of points, one for each test case, show the catalogues' estimates of the mean abundance. An error bar marks the first catalogue of most rows."}}
test_cases = filipp.TEST_CASES | filipp.EXTRA_TEST_CASES
estimates = experiment.estimate_populations(test_cases)
filipp.plot_population_estimates(estimates, hierarchies)

# %% [markdown]
# (snpe-outcomes)=
# ## The outcome of each shift
#
# The *bias* is the average over catalogues of the estimated mean $\hat\mu$ minus the true one. It is not zero even without a shift, [because a catalogue of ten is small](filipp_posterior.ipynb). We therefore judge a shift by its *effect*,
#
# $$\Delta = \left\langle \hat\mu_\text{shifted} - \hat\mu_\text{control} \right\rangle ,$$
#
# where the control is the catalogue with the same seeds and no shift. Each test case then has one of three outcomes. We fixed these definitions before the pixel network was trained.
#
# - It is **uninformative** if the network only returns its prior: the single lenses' posteriors are over 90% as wide as the prior, and their average mean is within one width of the prior's. Hierarchical inference divides by the prior, so it then magnifies small errors of the network, and the apparent bias means little.
# - Otherwise the shift has **no effect** if the 95% interval of $\Delta$ contains zero.
# - Otherwise the result is **biased** relative to its control.
#
# Biases, effects and widths are in 0.001 kpc⁻², in which unit the prior's width is 1. Brackets give 95% intervals. A catalogue *misses* if its 2σ region excludes the true population, which should happen about one time in twenty.


# %% tags=["hide-input"]
def make_row(name, case):
    return {
        "Test case": test_cases[name],
        "Outcome": case.outcome,
        "Bias": f"{1e3 * case.bias.value:+.2f}".replace("-", "−"),
        "Effect": "" if case.outcome == "control" else f"{case.effect.scale(1e3):+.2f}",
        "Catalogues that miss": f"{case.miss_rate:.0%}",
        "Width for a catalogue": f"{1e3 * np.median(case.estimates.sigma):.3f}",
        "Width for a lens": f"{case.relative_width:.2f}",
    }


cases = filipp.summarise_cases(estimates)
make_table([make_row(name, case) for name, case in cases.items()])

# %% [markdown]
# - **Spiral sources** bias every catalogue: the network takes their arms and clumps for the ripples that subhaloes make. The estimate is held at the hyperprior's limit, so the table gives a lower limit on the effect.
# - **Untruncated subhaloes and faint blobs** both raise the estimate by about a third of the true value. That is little more than the width for a catalogue of ten, so only about a fifth of the catalogues miss. Under our rule the paper's claim of a bias needs more than half to miss, so these two claims do not hold for ten lenses, although both effects are clearly measured and would dominate a larger catalogue.
# - **Bigger Einstein radii** have a small effect, which the paper's one catalogue could not have shown. We accept its claim of no bias if clearly under a fifth of the catalogues miss.
# - **Smaller Einstein radii** leave the posteriors nearly as wide as the prior, so the network is uninformative by our rule. With another seed it passes that rule and shows no effect, so the verdict is inconclusive. The bigger lenses' population posteriors are {glue:text}`radius_width_ratio` times as wide as the smaller ones'.
# - **Real galaxies** also leave each posterior nearly as wide as the prior. Most of them are tilted upwards, however, so every catalogue misses the truth.
# - **The other group of ellipticals** raises the estimate by more than the faint blobs do, which is the opposite of the paper's order. That order depends on the blobs' flux, which the paper does not give.
#
# ## The residual network under the same shifts
#
# The residual network measures Σ_sub slightly more precisely, but its smooth fit assumes an elliptical source. Spirals and real galaxies therefore make it uninformative, whereas spirals bias the pixel network. Untruncated subhaloes and faint blobs raise both networks' estimates by similar amounts. The residual network's posteriors are Gaussian, so it starts from a larger bias, and more of its catalogues miss. We defined the three outcomes after seeing its results, so its outcomes are post hoc.

# %% tags=["hide-input"]
residual = filipp.PosteriorExperiment(project, galaxies, spirals, network="residual")
names = [name for name in cases if not name.startswith("split")]
residual_cases = filipp.summarise_cases(residual.estimate_populations(names))
make_table([make_row(name, case) for name, case in residual_cases.items()])

# %% [markdown]
# ## How faint can the blobs be?
#
# The tests above give the blobs {glue:text}`blob_flux` of the galaxy's flux, which we [chose by their visibility](filipp_hubble.ipynb). The result depends strongly on that choice. Part III uses the brightest blobs of this sweep.

# %% tags=["hide-input"] mystnb={"figure": {"caption": "The pixel network mistakes blobs for subhaloes, so the bias grows with their flux until it meets the upper limit of the hyperprior. Points show the median of the catalogues, and bars their central 68%."}, "image": {"alt": "Bias of the mean abundance against the blobs' flux on a logarithmic axis. The curve rises steeply and then flattens."}}
blob_estimates = experiment.estimate_blob_populations()
filipp.plot_blob_bias(blob_estimates)

# %% tags=["hide-input"]
blob_cases = filipp.summarise_cases(
    {f"{ratio:.1%}" if ratio else "none": estimate for ratio, estimate in blob_estimates.items()}
)
test_cases |= {name: f"{name} of the flux in blobs" for name in blob_cases if name != "none"}
make_table([make_row(name, case) for name, case in blob_cases.items() if name != "none"])

# %% [markdown]
# Our training galaxies are probably smoother than real ones, so our network may be more sensitive to such detail than the paper's is.
#
# ## Findings

# %% tags=["remove-input"]
from lensutils.claims import make_findings_table

make_findings_table(filipp.evaluate_posterior_claims(experiment), project)

# %% [markdown]
# ## Differences from the paper
#
# These verdicts are about our stand-in estimator and generated galaxies, as [Departures](../book/departures.md#the-posterior-estimator) details. To train and test on [real galaxies](../book/estimators.md#your-own-galaxies), add `-p galaxies Galaxy10_DECals.h5 -p spirals Galaxy10_DECals.h5` to the command that reruns this chapter.

# %% tags=["remove-cell"]
from lensutils.core import quote

sizes = experiment.groups["size"]
bigger, smaller = (
    np.median(estimates[f"{size}_einstein_radius"].sigma) for size in ("bigger", "smaller")
)
quote(
    **{
        f"mean_{name}": f"{estimates[name].mean.mean():.4f}"
        for name in ("none", "nfw", "blobs", "spirals")
    },
    group_counts=" and ".join(f"{len(members):,}" for members in groups.values()),
    group_sizes=" and ".join(f"{np.median(sizes[members]):.2f}" for members in groups.values()),
    radius_width_ratio=f"{bigger / smaller:.2f}",
    row_targets=experiment.config.target_count,
    row_catalogues=experiment.config.catalogue_count,
    blob_flux=f"{100 * simulator.shifted('blobs', experiment.blob_amplitude).blob_share:.2g}%",
)
