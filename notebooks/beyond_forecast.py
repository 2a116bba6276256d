# %% [markdown]
# # Forecast: how many lenses?
#
# **How many lenses does it take to measure the abundance of subhaloes, or to tell cold from warm dark matter?** For arcs as faint as those of a typical lens of the Sloan Lens ACS survey (SLACS), our estimator needs {glue:text}`abundance_count` lenses with {glue:text}`first_instrument` to tell a subhalo mass fraction of 0.005 from one of 0.02, and {glue:text}`warm_count` to tell cold from warm dark matter. Mocks as deep as those of Part I suggest that {glue:text}`part_one_count` would do for the first test, but their arcs have {glue:text}`depth_ratio` times the signal-to-noise ratio of those real ones.
#
# The parameters below let you repeat the forecast for your own survey, for example with `lensutils run beyond_forecast -p instrument jwst -p depth 4 -p z_lens 0.5 -p z_source 2`. The numbers on the page then change, but the sentences that interpret them do not.

# %% tags=["parameters"]
from lensutils.workflow import Count, Positive

instrument: str = None  # "hst", "jwst" or "euclid"; by default all three
depth: Positive = 1  # multiplies each instrument's number of exposures
source_magnitude: float = 26.2  # unlensed, AB; this gives HST the arcs of SLACS
z_lens: Positive = 0.197284  # as in Part I
z_source: Positive = 0.6
lens_count: Count = 100  # the size of the planned sample

profile: str = "standard"
root: str = None

# %% tags=["remove-cell"]
from lensutils.workflow import convert_parameters

convert_parameters(globals())

# %%
import numpy as np

from lensutils.core import make_table
from lensutils.experiments import beyond
from lensutils.mocks import INSTRUMENTS
from lensutils.workflow import Project

project = Project(profile, root)
lens = beyond.ForecastLens(
    depth=depth, z_lens=z_lens, z_source=z_source, source_magnitude=source_magnitude
)
experiment = beyond.ForecastExperiment(project, lens, instrument, lens_count)

# %% [markdown]
# ## Two tests
#
# A [subhalo](#primer-subhalo) is a small clump of dark matter inside the lens, which bends a nearby part of an arc. We use the subhaloes of {cite:t}`enzi`, with masses from $10^6$ to $10^{10}\,M_\odot$. Their abundance $f_\mathrm{sub}$ is their projected mass as a fraction of the critical density for lensing. Each test compares two hypotheses.
#
# 1. **Abundance.** Dark matter is cold, and $f_\mathrm{sub}$ is either 0.005 or 0.02.
# 2. **Warm dark matter.** Either dark matter is cold with $f_\mathrm{sub} = 0.01$, or it is warm and the light subhaloes of that population are missing. The *half-mode mass* $M_\mathrm{hm} = 10^9\,M_\odot$ sets the mass below which they become rare. We use the fit of {cite:t}`lovell2020`, in which a subhalo of mass $m$ remains with probability $[1 + (4.2\,M_\mathrm{hm}/m)^{2.5}]^{-0.2}$.
#
# ## From one lens to a sample size
#
# [Our estimator](enzi_estimator.ipynb) reduces the residuals of a smooth fit to one number $t$, a weighted sum of their power in the patterns that subhaloes most often make. It treats the image as linear in the subhaloes' small deflections. By default it also marginalises three *nuisances*, which are errors that imitate subhaloes: multipoles in the lens's mass, errors of the point spread function (PSF), and light left over from the lens galaxy. "Without nuisances" below means that these three are known exactly. The source and the smooth lens are always unknown.
#
# For each mock lens we simulate $t$ under both hypotheses, A and B, and estimate its two densities. The evidence that one lens gives for the true hypothesis is the log likelihood ratio Δln L. We call its expected value, when either hypothesis is equally likely to be true, the lens's *information*:
#
# $$ I = \frac12 \left\langle \ln\frac{p(t \mid A)}{p(t \mid B)} \right\rangle_A + \frac12 \left\langle \ln\frac{p(t \mid B)}{p(t \mid A)} \right\rangle_B .$$
#
# The averages use new simulations, not those that gave the densities. Independent lenses add their Δln L, and this book counts a total of 4.5 as 3σ, so a sample needs
#
# $$ N = 4.5 \, / \, \bar I $$
#
# lenses, where $\bar I$ is the mean over the mocks. About half of all samples of that size reach 3σ.
#
# The subhaloes' signal is not Gaussian, because much of it comes from the rare lens that has a massive subhalo on an arc. The simulations therefore draw the strongest subhaloes one by one, with Poisson counts, and treat only the sum of the many weak ones as Gaussian. The chance that the planned sample reaches 3σ is found by drawing from each lens's whole, skewed distribution of Δln L.
#
# (forecast-instruments)=
# ## The instruments and the mocks
#
# Hubble observes for one orbit, JWST as in the COSMOS-Web survey, and Euclid as in its Wide Survey. The settings of the last two are those that the package lenstronomy lists. Every PSF is a stand-in, the diffraction pattern of a circular mirror with a central obscuration. Its *effective width* is the side of the square whose background noise a measurement of a star collects.

# %% tags=["hide-input"]
make_table(
    [
        {
            "Instrument": camera.name,
            "Pixel (″)": camera.pixel_scale,
            "Exposures": f"{camera.depth.exposure_count} × {camera.depth.exposure_seconds} s",
            "Zero point (AB)": camera.depth.zero_point,
            "Sky (AB per arcsec²)": camera.depth.sky_magnitude,
            "Read noise (e⁻)": camera.depth.read_noise,
            "PSF's effective width (″)": f"{camera.pixel_scale / np.linalg.norm(camera.psf.sample_kernel()):.2f}",
        }
        for camera in INSTRUMENTS.values()
    ]
)

# %% [markdown]
# All three observe the same {glue:text}`mock_count` power-law lenses, each with a generated clumpy source. The lens galaxy is subtracted, but its photon noise remains.

# %% mystnb={"figure": {"name": "forecast-mocks", "caption": "The first mock, as each instrument sees it. The arcs are only a few times the noise in each pixel, and Euclid's pixels are wider than the arcs' details."}, "image": {"alt": "Three noisy images of the same lensed arcs, for Hubble, JWST and Euclid, each with a colour bar in units of the noise."}}
beyond.plot_forecast_images(experiment)

# %%
sample = experiment.load_sample(experiment.instruments[0])
print(f"Mean information of a lens: {sample.get_information('abundance').mean():.2g}")
print(f"Lenses needed for 3σ: {sample.estimate_lens_count('abundance'):,.0f}")

# %% [markdown]
# ## The forecast
#
# JWST needs the fewest lenses and Euclid the most. The nuisances are expensive: with {glue:text}`first_instrument` they multiply the size of the sample for the first test by {glue:text}`nuisance_cost`. Warm dark matter is the harder test, because it removes mostly the light subhaloes, which contribute little to the signal. All intervals are 95% intervals from resampling the mocks.

# %% tags=["hide-input"] mystnb={"figure": {"name": "forecast-counts", "caption": "The number of lenses at which the expected Δln L reaches 3σ. The gap between the two markers of a row is the cost of the nuisances. Counts above about 100,000 are at the limit of what our simulations resolve."}, "image": {"alt": "Two panels, one for each test, with the number of lenses on a logarithmic axis. Each instrument has two markers with error bars, with and without nuisances. A dotted line marks the planned sample size."}}
beyond.plot_lens_counts(experiment)

# %% [markdown]
# The table repeats these counts. For the planned sample, it also gives the expected significance and the chance of reaching 3σ.

# %% tags=["hide-input"]
test_labels = {"abundance": "f_sub", "warm": "warm dark matter"}
samples = {
    (name, has_nuisances): experiment.load_sample(name, has_nuisances)
    for name in experiment.instruments
    for has_nuisances in (True, False)
}
rows = []
for (name, has_nuisances), sample in samples.items():
    row = {"Instrument": INSTRUMENTS[name].name, "Nuisances": "yes" if has_nuisances else "no"}
    for test, label in test_labels.items():
        count = sample.estimate_lens_count(test)
        significance = np.sqrt(9 * lens_count / count.value)
        power = sample.compute_power(test, lens_count)
        row[f"Lenses for {label}"] = f"{count:,.0f}"
        row[f"{lens_count:,} lenses, {label}"] = f"{significance:.1f}σ; {power:.0%}"
    rows.append(row)
make_table(rows)

# %% [markdown]
# ## Controls
#
# The next table checks the information in three ways. Each entry is a ratio to the forecast's information, summed over all the mocks above.
#
# - **Explicit subhaloes.** The forecast assembles its populations from a library of precomputed signals. Here whole populations are drawn instead, thinned one subhalo at a time, and their deflections summed. The ratio should be 1. It is {glue:text}`control_ratio` for the first test, so the forecast asks for slightly too many lenses.
# - **Equal hypotheses.** The same procedure is run with A and B the same, and should find no information.
# - **Gaussian signal.** This is the closed form for a Gaussian signal of the same covariance. It is near 1 for faint arcs, where the noise hides individual subhaloes. For the bright arcs of Part I it is {glue:text}`gaussian_ratio`, so a forecast from the power spectrum alone would be too optimistic there.

# %% tags=["hide-input"]
checks = {
    "Explicit subhaloes": "control",
    "Equal hypotheses": "null",
    "Gaussian signal": "gaussian",
}
make_table(
    [
        {"Test": label}
        | {
            heading: f"{experiment.estimate_control_ratio(test, name):.2f}"
            for heading, name in checks.items()
        }
        for test, label in test_labels.items()
    ]
)

# %% [markdown]
# ## The check against real lenses
#
# We fitted real Hubble images of {glue:text}`real_count` SLACS lenses from {cite:t}`tan2024`, and measured them with the same code as the mocks. They are every second SLACS lens of our copy of that sample, plus J1627−0053, less two whose fits failed. The images cannot be distributed with the book, so `benchmarks/slacs_arcs.py` records the measurements in a table.
#
# Two numbers describe the arcs. Their *total signal-to-noise ratio* is $S = (\sum_i a_i^2/\sigma_i^2)^{1/2}$, where $a_i$ is the fitted arcs' flux in pixel $i$ and $\sigma_i$ its noise, inflated for correlations. Their *gradient length* is $S$ divided by the same norm of the arcs' derivative with respect to the source's position, so it is small for a source with sharp detail. We chose the mocks' source and lens galaxy so that HST's mocks have the real lenses' median $S$, gradient length and ratio of lens light to arc light. The information was not matched, so it is a test: the mocks have {glue:text}`slacs_ratio` times that of the real lenses.

# %% tags=["hide-input"] mystnb={"figure": {"name": "forecast-slacs", "caption": "The information of a lens rises steeply with the signal-to-noise ratio of its arcs. The forecast's mocks lie among the real SLACS lenses, and the mocks of Part I lie far above them."}, "image": {"alt": "Scatter plot on logarithmic axes of the expected log likelihood ratio against the arcs' total signal-to-noise ratio, for real lenses and three sets of mocks. The points form a rising band."}}
beyond.plot_slacs_comparison(experiment)

# %% [markdown]
# Why are the real lenses so much less informative than the mocks of Part I? The next table starts from mocks with that part's depth and kind of source, and turns them into SLACS-like ones, with one change in each row and the same {glue:text}`step_mock_count` lenses throughout. It gives the median properties of the arcs, and the mean information for the first test.

# %% tags=["hide-input"]
steps = experiment.load_steps()
real = experiment.slacs_lenses
properties = {
    "Peak S/N": ("peak_signal_to_noise", ".0f"),
    "Total S/N": ("total_signal_to_noise", ".0f"),
    "Gradient length (″)": ("gradient_length", ".3f"),
}


def describe_arcs(label, arcs, information, previous=None):
    row = {"Change": label}
    row |= {
        heading: format(np.median(arcs[key]), spec) for heading, (key, spec) in properties.items()
    }
    factor = "" if previous is None else f"× {information / previous:.2g}"
    return row | {"Information": f"{information:.2g}", "Factor": factor}


means = [sample.get_information("abundance").mean() for sample in steps.values()]
rows = list(map(describe_arcs, steps, steps.values(), means, [None, *means]))
rows.append(describe_arcs("Real SLACS lenses", real, real["information"].mean()))
for name in "J0252+0039", "J1627-0053":
    (row,) = real[real["name"] == f"SDSS{name}"]
    rows.append(describe_arcs(name, row, row["information"]))
make_table(rows)

# %% [markdown]
# The arcs' brightness is by far the largest cause, and the nuisances come second. Relative to the noise, subhaloes add a variance that is proportional to $S^2$, and a weak signal's information is proportional to the square of that variance. It can therefore rise as steeply as $S^4$, so one bright lens is worth hundreds of typical ones, and the mean of a few real lenses is uncertain. The pixels and the PSF hardly matter. The redshifts do: several of the real lenses are more distant than the mocks, which is one reason why they are more informative.
#
# ## Findings

# %% tags=["remove-input"]
from lensutils.claims import make_findings_table

make_findings_table(beyond.evaluate_forecast_claims(experiment), project)

# %% [markdown]
# ## Limits
#
# - All mocks have one source magnitude, chosen to match a median. A real survey has a tail of bright arcs, which would dominate its information; set `source_magnitude` to forecast for a selected sample. That magnitude also absorbs the higher noise of the cameras that observed SLACS, so it is not a measurement of their sources.
# - The source and the lens galaxy have the same magnitude in every band. The redshifts change how subhaloes lens, but not the Einstein radius or the source.
# - The nuisances' priors are taken to be right, and the [mass-sheet factor](#primer-mass-sheet) to be known. The second test also takes the abundance of massive subhaloes as known, without which it would need far more lenses. Haloes along the line of sight are omitted, and would add signal.
# - The image is linear in the subhaloes' deflections, in the controls too. The forecast is for our estimator, which pools all subhaloes in one number; [a search for single subhaloes](../book/subhaloes.md) uses the data differently.

# %% tags=["remove-cell"]
from lensutils.core import quote

first = experiment.instruments[0]
part_one = next(iter(steps.values()))
quote(
    first_instrument=INSTRUMENTS[first].name,
    abundance_count=f"{samples[first, True].estimate_lens_count('abundance'):,.0f}",
    warm_count=f"{samples[first, True].estimate_lens_count('warm'):,.0f}",
    depth_ratio=f"{np.median(part_one['total_signal_to_noise']) / np.median(real['total_signal_to_noise']):.0f}",
    part_one_count=f"{part_one.estimate_lens_count('abundance').value:.0f}",
    mock_count=experiment.config.mock_count,
    step_mock_count=experiment.config.step_mock_count,
    nuisance_cost=f"{beyond.estimate_nuisance_cost(experiment, first):.1f}",
    gaussian_ratio=f"{part_one['abundance/gaussian'].mean() / means[0]:.1f}",
    control_ratio=f"{experiment.estimate_control_ratio('abundance', 'control'):.2f}",
    real_count=len(real),
    slacs_ratio=f"{beyond.estimate_slacs_ratio(experiment):.2f}",
)
