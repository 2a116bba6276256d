# %% [markdown]
# # Explicit likelihood or neural network?
#
# **On the same images, which measures the abundance of subhaloes better: our explicit likelihood, or our pixel network?** On images like its training data the network does: the likelihood's scatter is {glue:text}`compared_ratio` times the network's. But spirals, blobs and irregular lenses each move the network far from the truth, whereas the likelihood's interval contains the truth in every test case.

# %% tags=["parameters"]
profile: str = "standard"
root: str = None

# %% tags=["remove-cell"]
from lensutils.workflow import convert_parameters

convert_parameters(globals())

# %%
import numpy as np

from lensutils.core import make_table
from lensutils.experiments import beyond
from lensutils.experiments.beyond import COMPARISON_CASES, METHODS, SigmaSubLikelihoods
from lensutils.workflow import Project

project = Project(profile, root)
experiment = beyond.ComparisonExperiment(project)
shifts = "spirals", "blobs", "twins", "analogues"

# %% [markdown]
# ## The two methods
#
# Both methods are ours, and neither is a paper's. Both look for the small distortions that [subhaloes](#primer-subhalo) leave in the arcs.
#
# Explicit likelihood
# : This is [`infer_f_sub`](enzi_estimator.ipynb). It fits a free-form source and a lens with a core, and marginalises multipoles, errors of the point-spread function (PSF) and residual lens light. Its likelihood is the density $p(t \mid f)$ of a weighted power $t$ of the residual, among simulations of that one lens at each subhalo fraction $f$.
#
# Pixel network
# : This is the [neural posterior estimator](filipp_posterior.ipynb) that reads the image along its ring, and fits no lens. It was trained on simulations of power laws without cores, and with smooth sources. Its likelihood is its posterior divided by its training prior, $L(\Sigma_\mathrm{sub}) \propto q(\Sigma_\mathrm{sub} \mid \mathbf d) / p(\Sigma_\mathrm{sub})$.
#
# They measure different parameters. The network infers $\Sigma_\mathrm{sub}$, the number of subhaloes per kpc² and per unit of $\ln m$ at $m = 10^{10}\,M_\odot$, as {cite:t}`filipp` do. The likelihood infers their projected mass over the critical density $\Sigma_\mathrm{crit}$, as {cite:t}`enzi` do. We give the likelihood the kind of subhalo that the network learnt from: truncated haloes of $7 \times 10^7$ to $10^{10}\,M_\odot$, with $dN/dm \propto m^\beta$ and β near −2. With $u = m / 10^{10}\,M_\odot$, and masses before truncation, the conversion is
#
# $$f = \Sigma_\mathrm{sub}\,\frac{10^{10}\,M_\odot}{\Sigma_\mathrm{crit}} \left\langle \int_{0.007}^1 u^{\beta + 1}\,du \right\rangle_\beta .$$
#
# The factor is {glue:text}`compared_factor` kpc², so the standard $\Sigma_\mathrm{sub}$ of 0.0015 kpc⁻² is $f$ = {glue:text}`compared_fraction`. From here on, $\Sigma_\mathrm{sub}$ is in units of 0.001 kpc⁻², and brackets hold 95% intervals.
#
# ## One lens
#
# `fit_lens` would take too long for hundreds of lenses, so the likelihood uses the faster `fit_point_estimate`. It tries the lenses that best focus the brightest pixels onto one point, and refines the best of them. Both methods read the same image, and neither sees the truth.

# %% tags=["nbval-ignore-output"]
from lensutils.experiments.filipp import select_abundance

image = experiment.simulate_first_image("none")
fit = beyond.fit_point_estimate(image, experiment.config.max_steps)
estimator = beyond.make_tidal_estimator(fit, np.random.default_rng(0))
explicit = estimator.compute_likelihood(estimator.source.data)
posterior = experiment.posteriors.load_estimator()(image[None])
likelihoods = {
    "explicit": SigmaSubLikelihoods.from_f_sub(explicit.full_log_likelihood[None]),
    "network": SigmaSubLikelihoods.from_posteriors(*select_abundance(vars(posterior))),
}
for method, likelihood in likelihoods.items():
    print(f"{METHODS[method]}: {likelihood.estimate.scale(1e3):.1f}; the truth is 1.5")

# %% [markdown]
# ## The test cases
#
# Each test case is a sample of [Hubble-like mocks](filipp_hubble.ipynb) that share one $\Sigma_\mathrm{sub}$. A lens keeps its Einstein radius, centre and noise in every case, and its subhaloes too unless their abundance changes. Three cases vary that abundance. The other four are *distribution shifts*, which differ from the network's training data:
#
# - Two change the source, to a spiral galaxy or by adding small blobs of light.
# - One replaces the power law by an [Illustris analogue](enzi_mocks.ipynb), resized to the same Einstein radius. It has a core, which is larger than most of Part I's, an irregular shape and the shot noise of its particles.
# - One uses the analogues' [elliptical controls](enzi_imitation.ipynb), which keep only their radial profile, ellipticity and shear.

# %% tags=["hide-input"] mystnb={"figure": {"name": "method-images", "caption": "The first lens of five test cases, on a square-root scale. The cores of the elliptical control and of the analogue add a central image."}, "image": {"alt": "Five images of the same Einstein ring: smooth, with a spiral source, with blobs, and twice with a cored lens and a spot at the centre."}}
beyond.plot_case_images(experiment, ["none", *shifts])

# %% [markdown]
# Each method's estimate is the peak of the joint likelihood of a case's lenses, between 0 and 4.9. Its interval comes from *bootstrap resampling*, which repeats the estimate on random draws of the lenses, or of whole haloes where those are the lenses.

# %% tags=["hide-input"] mystnb={"figure": {"name": "method-estimates", "caption": "Each method's estimate from all the lenses of a test case, with its 95% interval. Both follow the abundance in the top three rows. Under three of the four shifts the network misses the dotted truth, whereas the likelihood's intervals contain it under all four. An estimate at either end of the axis is held there."}, "image": {"alt": "Estimates of the subhalo abundance with horizontal error bars, one row for each test case and one colour for each method, beside dotted lines at the truth."}}
estimates = {
    case: {method: experiment.estimate_sigma_sub(case, method).scale(1e3) for method in METHODS}
    for case in COMPARISON_CASES
}
beyond.plot_case_estimates(estimates)


# %% tags=["hide-input"]
def format_estimates(case):
    reduced_chi2 = experiment.results[case]["reduced_chi2"]
    return {
        "Test case": COMPARISON_CASES[case].title,
        "Lenses": reduced_chi2.size,
        "Truth": f"{1e3 * COMPARISON_CASES[case].sigma_sub:g}",
        **{title: f"{estimates[case][method]:.2f}" for method, title in METHODS.items()},
        "Reduced χ² of the explicit fit: median": f"{np.median(reduced_chi2):.2f}",
        "highest": f"{reduced_chi2.max():.2f}",
    }


make_table([format_estimates(case) for case in estimates])

# %% [markdown]
# The first case is the *null control*, which has no subhaloes. The explicit likelihood passes it, at {glue:text}`compared_null`. The *reduced χ²* is a fit's squared residual per degree of freedom, which is near 1 for a good fit. A value far above 1 marks a failed fit, and such lenses are kept in every estimate.
#
# (method-precision)=
# ## Which is more precise?
#
# We draw catalogues of ten from the unshifted lenses. The *scatter* is the standard deviation of their estimates. The *width* is a quarter of the 95% interval that a catalogue's likelihood claims, and should equal the scatter.


# %% tags=["hide-input"]
def format_precision(case, method):
    likelihoods = experiment.load_likelihoods(case, method)
    claimed = [SigmaSubLikelihoods(joint[None]).estimate for joint in likelihoods.draw_catalogues()]
    interval_length = np.median([estimate.high - estimate.low for estimate in claimed])
    return {
        "Truth": f"{1e3 * COMPARISON_CASES[case].sigma_sub:g}",
        "Method": METHODS[method],
        "Scatter": f"{1e3 * likelihoods.scatter:.2f}",
        "Median width": f"{1e3 * interval_length / 4:.2f}",
    }


make_table([format_precision(case, method) for case in ("none", "double") for method in METHODS])

# %% [markdown]
# The likelihood's scatter is {glue:text}`compared_ratio` times the network's, and the width that each method claims is near its scatter. The network assumes that the lens has no core and no multipoles and that the PSF is exact, all of which is true here. The likelihood allows for all three, and [that protection costs precision](enzi_estimator.ipynb).
#
# (method-changes)=
# ## Which is biased, and by what?
#
# Each change in the table is measured from the same lenses with no shift, which cancels much of their random scatter.

# %% tags=["hide-input"]
changes = {
    case: {
        method: f"{experiment.estimate_change(case, method).scale(1e3):+.2f}" for method in METHODS
    }
    for case in shifts
}


def format_changes(case):
    lens_width = np.median(experiment.results[case]["sigma"])
    return {
        "Test case": COMPARISON_CASES[case].title,
        **{f"Change, {title.lower()}": changes[case][method] for method, title in METHODS.items()},
        "Network's width for one lens": f"{1e3 * lens_width:.2f}",
    }


make_table([format_changes(case) for case in shifts])

# %% tags=["hide-input"] mystnb={"figure": {"name": "method-likelihoods", "caption": "Thin lines are the likelihoods of single lenses, and the filled curve is that of the whole test case. Each lens says little, so a small tilt that they share moves the joint peak far from the dotted truth."}, "image": {"alt": "A grid of likelihood curves against subhalo abundance, with a row for each method and a column for each test case. Broad thin curves surround one narrow filled peak."}}
beyond.plot_case_likelihoods(experiment, ["none", *shifts])

# %% [markdown]
# - **Spirals and blobs** drive the network to the end of the grid, because it [takes their detail for subhaloes](filipp_posterior_shifts.ipynb). Its width for one lens hardly changes, so it gives no warning. The likelihood's free-form source absorbs that detail, and perhaps some signal with it: spirals change its estimate by {glue:text}`compared_spirals_explicit`, and blobs by {glue:text}`compared_blobs_explicit`.
# - **A cored profile**, as in the elliptical controls, changes the network's estimate by {glue:text}`compared_twins_network`, which is consistent with zero although it was trained without cores. The likelihood fits the core, and changes by {glue:text}`compared_twins_explicit`.
# - **The analogues** change the network's estimate by {glue:text}`compared_analogues_network`. The likelihood's change of {glue:text}`compared_analogues_explicit` is too uncertain to show whether it is biased, and [in Part I their shot noise does give it a false signal](enzi_imitation.ipynb).
#
# ## Findings

# %% tags=["remove-input"]
from lensutils.claims import make_findings_table
from lensutils.core import quote

f_sub_per_sigma_sub = beyond.compute_f_sub_per_sigma_sub()
findings = beyond.evaluate_comparison_claims(experiment)
quote(
    compared_null=findings[0].ours,
    compared_ratio=f"{experiment.scatter_ratio:.2f}",
    compared_factor=f"{f_sub_per_sigma_sub:.1f}",
    compared_fraction=f"{f_sub_per_sigma_sub * COMPARISON_CASES['none'].sigma_sub:.3f}",
    **{f"compared_{case}_{method}": changes[case][method] for case in shifts for method in METHODS},
)
make_findings_table(findings, project)

# %% [markdown]
# ## Limits of the comparison
#
# - Both methods are given the true kind of subhalo, and the mocks have an exact PSF, white noise and no lens light. The galaxies and haloes are generated stand-ins.
# - The blind search of `fit_point_estimate` assumes no core, and it sometimes fails on a lens that has a large one.
# - A network that was trained on spirals or on irregular lenses might withstand them.
# - The samples are small, so they cannot exclude a bias of a third of the true abundance in the likelihood.
