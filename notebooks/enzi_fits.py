# %% [markdown]
# # Smooth fits
#
# **Does a cored power law fit a lens with a complex mass, and does it find the core?** It fits the images to their noise wherever the mesh resolves the source, but whether it finds the core depends on the method. With the method of {cite:t}`enzi`, started from a small core, the median fitted core of our Illustris {glue:text}`galaxies` is {glue:text}`paper_core`, far below the true {glue:text}`true_core`, as the paper reports; with ours, on the same images, it is {glue:text}`our_core`. {glue:text}`caveat`

# %% tags=["parameters"]
from lensutils.workflow import Positive

profile: str = "standard"
root: str = None
instrument: str = "hst"  # or "jwst" or "euclid"
peak_signal_to_noise: Positive = 30  # the depth, in each mock's brightest pixel
z_lens: Positive = 0.197284
z_source: Positive = 0.6

# %% tags=["remove-cell"]
from lensutils.workflow import convert_parameters

convert_parameters(globals())

# %%
import numpy as np

from lensutils.core import make_table
from lensutils.diagnostics import compute_rms
from lensutils.experiments import enzi
from lensutils.studies.halo import ObservingConfig
from lensutils.workflow import Project

observing = ObservingConfig(instrument, peak_signal_to_noise, z_lens, z_source)
experiment = enzi.create_smooth_experiment(Project(profile, root), observing)
paper = enzi.PaperExperiment(experiment)  # the same lenses, fitted with the paper's method

# %% tags=["remove-cell"]
from lensutils.claims import make_findings_table
from lensutils.core import quote

quote(**enzi.get_wording(experiment))

# %% [markdown]
# ## Two methods on one lens
#
# The lens model, or *macro-model*, is an elliptical power law with a slope γ and a flat *core* of radius $r_c$, plus an external shear. Its convergence at the elliptical radius $\rho$ is
#
# $$\kappa \propto (r_c^2 + \rho^2)^{(1-\gamma)/2} .$$
#
# `fit_lens` finds a first lens by least squares, with no starting point, and then samples the posterior in one of two ways.
#
# **The paper's method** is iterative *approximate Bayesian computation* (ABC) on the mesh's [evidence](enzi_evidence.ipynb) $E$, which we start after some Newton steps. Each step draws lenses from a proposal $Q = 0.75\,G + 0.25\,P$, which mixes a Gaussian $G$ with the prior $P$. It keeps the draws with the highest $E\,P/Q$, and refits $G$ to them.
#
# **Our method**, the default, uses the mesh only to show the source. A mesh's evidence jumps whenever one of its edges flips, which hides the true width of the posterior, so we infer the lens with the [smooth spline source](your_lens.ipynb#how-it-works) of our fits to real images. At a fixed core, the posterior of the other parameters $\boldsymbol\eta$ is then nearly Gaussian, with a peak $\hat{\boldsymbol\eta}$ and a precision matrix $F$. We find both on a grid of cores, and weight each core by *Laplace's approximation* of its integral,
#
# $$p(r_c \mid d) \propto E(\hat{\boldsymbol\eta}, r_c)\,P(\hat{\boldsymbol\eta}, r_c)\,(\det F)^{-1/2} .$$
#
# The paper's method is `method=PAPER_METHOD`. It is one setting of the four switches of `AbcMethod`:
#
# | Switch | `PAPER_METHOD` | The alternative, `AbcMethod()` |
# |---|---|---|
# | `restart` | One optimisation, from a small core | Small and large cores are both optimised, and the more probable is kept |
# | `scale_free` | The source's prior penalises its gradient per arcsecond | The prior is [indifferent to the source's size](#enzi-regularisation) |
# | `strength_refit` | The regularisation parameter $\lambda_s$ is frozen, and refitted once between two runs of ABC | It is also refitted before the first run |
# | `core_median` | The core's log-normal prior has a median of 0.0005″ | The median is 0.01″, as in our method |
#
# The paper gives no numbers for its core prior. A core that the data do not constrain stays near the prior's median, so we use the core that the paper reports, with a width of one decade. That value is therefore our input. What we test is whether a fit leaves it for a true core that is hundreds of times larger.
#
# Here are both methods on one lens that has a large core, with a short budget, and then the paper's method again, started from our result. The centre is masked, since a real lens galaxy's light would hide it.

# %% tags=["nbval-ignore-output"]
from lensutils import fit_lens
from lensutils.diagnostics import Comparison
from lensutils.modelling import PAPER_METHOD, make_arc_mask

example = max(experiment.subset, key=lambda fit: experiment.mocks[fit.scene]["core"])
lens, mock = experiment.load_mock(example.scene)
observation = mock.observation.with_mask(make_arc_mask(mock.observation, centre=False))
print(f"true core {experiment.mocks[example.scene]['core']:.2f}″")


def run_fit(label, **options):
    fit = fit_lens(observation, step=example.step, budget=paper.budget, **options)
    core, _, _ = fit.interval("core")
    size_ratio = Comparison(fit, lens, mock).size_ratio
    print(f"{label}: core {core:.2g}″, size ratio {size_ratio:.2f}, χ²/dof {fit.reduced_chi2:.2f}")
    return fit


our_fit = run_fit("ours")
paper_fit = run_fit("the paper's", method=PAPER_METHOD)
restarted_fit = run_fit("the paper's, from ours", method=PAPER_METHOD, start=our_fit)

# %% [markdown]
# The *size ratio* is the fitted source's half-light radius over the true one. All three fits have nearly the same χ², but **the result of the paper's method depends on the core with which it starts.** From a small core it does not reach the true one. Its results below are therefore conditional on a small initial core. The paper starts from its prior, so that holds if the prior favours small cores, as we have inferred.

# %% [markdown]
# (enzi-fit-summary)=
# ## The sample
#
# Our method fitted every lens with no starting point. To save computing, the paper's method started from each lens's fit without a core, with $r_c$ spread over its whole prior, and used at most {glue:text}`paper_evaluations` evaluations of the evidence, against the paper's 160,000.
#
# A fit is *at the noise level* if its χ² is within five standard deviations of the expected value. The *arcs* are the pixels whose noise-free light is above 3σ. Brackets give 95% intervals, from resampling the galaxies.

# %% tags=["hide-input"]
paper_biases = experiment.load_biases(paper.fits)
our_biases = experiment.load_biases(experiment.analogues)


def summarise_fits(biases):
    cores = biases.get_medians("core")
    count = len(biases)
    core_ratio = biases.estimate_statistic(np.median, cores / biases["true_core"])
    recovered_count = np.sum(abs(np.log2(cores / biases["true_core"])) < 1)
    return {
        "At the noise level": f"{count - biases.count_flags('not fitted')} of {count}",
        "Not converged": f"{biases.count_flags('not converged')} of {count}",
        "Slope at its prior's limit": f"{biases.count_flags('slope')} of {count}",
        "Worst rms over the arcs": f"{biases['arc_residual'].max():.2f}σ",
        "Median core": f"{np.median(cores):.2g}″",
        "Median core / true core": f"{core_ratio:.2g}",
        "Core within a factor of 2": f"{recovered_count} of {count}",
        "Mean size ratio": f"{biases.estimate_statistic(np.mean, 'size_ratio'):.2f}",
    }


methods = {"The paper's method": paper_biases, "Our method": our_biases}
summaries = {name: summarise_fits(biases) for name, biases in methods.items()}
make_table(
    [
        {"Measure": measure} | {name: summary[measure] for name, summary in summaries.items()}
        for measure in summaries["Our method"]
    ]
)

# %% [markdown]
# (enzi-fits-by-source)=
# ### Which fits miss the noise level?
#
# The fits that miss it are those of the spiral source, whose arms are finer than the mesh. The mesh fails in the same way behind the controls, which are true power laws, so **the excess χ² comes from the source and not from the galaxies' complex mass.** The paper's claim that every mock is fitted to the noise thus depends on its source. We added this split post hoc.


# %% tags=["hide-input"]
def format_noise_level(fits, source_kind):
    biases = experiment.load_biases([f for f in fits if f.scene.source_kind == source_kind])
    return f"{len(biases) - biases.count_flags('not fitted')} of {len(biases)}"


make_table(
    [
        {
            "Source": kind,
            "At the noise level, the paper's method": format_noise_level(paper.fits, kind),
            "At the noise level, controls": format_noise_level(experiment.controls, kind),
        }
        for kind in sorted({fit.scene.source_kind for fit in paper.fits})
    ]
)

# %% [markdown]
# ### Cores and sources

# %% tags=["hide-input"] mystnb={"figure": {"name": "enzi-fitted-cores", "caption": "Fitted cores with their 68% intervals. With the paper's method most cores stay near the prior's median, far below the dotted line of the truth. With ours, most follow the truth, but the data do not exclude a small core for every lens."}, "image": {"alt": "Scatter plot of fitted core radius, on a logarithmic axis, against true core radius. One set of points lies along the truth near the top, and another about three decades lower."}}
enzi.plot_fitted_cores(methods)

# %% [markdown]
# The next two figures show the paper's method at its best and at its worst, ranked by the rms residual over the arcs, and the third shows a typical bias. The residuals say little about whether the source is right.

# %% tags=["hide-input"] mystnb={"figure": {"name": "enzi-fig-3", "caption": "**Fig. 3 of Enzi et al., with an Illustris {glue:text}`galaxy`: the best fit with the paper's method.** Its lens has a small core, and its source about the right size. Grey pixels are masked. The two sources are drawn at one scale, with dashed half-light circles. The last panel shows the relative error of the convergence over the arcs."}, "image": {"alt": "Six maps. The top row shows lensed arcs, their model and noise-like residuals. The bottom row shows the true source, the fitted source, and the convergence error on the arcs."}}
best, *_, worst = paper_biases.sort_configs("arc_residual")
enzi.plot_reconstruction(experiment.load_comparison(best))

# %% tags=["hide-input"] mystnb={"figure": {"name": "enzi-fig-4", "caption": "**Fig. 4 of Enzi et al., with an Illustris {glue:text}`galaxy`: the worst fit with the paper's method.** The panels are those of the figure above."}, "image": {"alt": "The same six maps for another lens. The fitted source is smaller than the true one, and the convergence error has one sign over most of the arcs."}}
enzi.plot_reconstruction(experiment.load_comparison(worst))

# %% tags=["hide-input"] mystnb={"figure": {"name": "enzi-typical-fit", "caption": "A typical fit with the paper's method: the lens with the median size ratio. The arcs are reproduced, although the source is too small and the fitted convergence is too high over most of them."}, "image": {"alt": "The same six maps for a third lens. The fitted source is a shrunken copy of the true one, and the convergence error has one sign over most of the arcs."}}
typical = paper_biases.sort_configs("size_ratio")[len(paper_biases) // 2]
enzi.plot_reconstruction(experiment.load_comparison(typical))

# %% [markdown]
# (enzi-switches)=
# ## Which switch decides?
#
# The evidence hardly depends on a core that is much smaller than the ring, so an optimiser that starts there may never find a large one. The posterior can thus have two modes. We optimised both, on a mesh of about 400 vertices, for {glue:text}`crossed_count` lenses, under each source prior. Without a restart, a method returns the mode that it reaches from the small core. With one, it returns the large-core mode if
#
# $$\ln\text{odds} = \ln (E\,P)_\text{large} - \ln (E\,P)_\text{small} > 0 .$$
#
# "Frozen" means that both modes use the $\lambda_s$ of the fit without a core, and "refitted" that each uses its own. By rules fixed before the run, a core is *small* below a tenth of the true one and *restored* within a factor of two of it, and only fits at the noise level count. The last two columns are size ratios of our controls: a true power law with no core, and the same one with a core of 0.3″.

# %% tags=["hide-input"]
make_table(paper.summarise_switches())

# %% [markdown]
# The paper's method is the row with no restart, a frozen gradient per arcsecond and a core prior of 0.0005″. By our rule, a method gives an outcome if it does so for more than half of the lenses. **Every method without a restart gives small cores at the noise level, and no combination of switches restores the cores.** The rule is strict, since the lenses with the spiral source never count.
#
# - **The restart matters most.** Without it, fits stay at a small core whatever the two priors are, although the positive odds of the scale-free rows show that a large core is usually more probable.
# - **A frozen gradient per arcsecond undoes most of the restart's gain.** It holds the source at the size for which $\lambda_s$ was chosen, so the restarted fit moves back towards a small core, and the cored control keeps its shrunken source. The fits had not always arrived within our limit of {glue:text}`newton_steps` Newton steps, so those odds are lower bounds.
# - **The same prior does as well as the scale-free one once $\lambda_s$ is refitted for each mode.** The cause is thus the freezing. Both remove about two thirds of the size bias, and nearly all of the cored control's.
# - **The restart has a cost.** It can give the coreless control a spurious core and a source that is too large. That control fails our limit of 1.1 with the refitted gradient per arcsecond, and passes narrowly with the other priors.
# - **The core's prior hardly matters.**
#
# The table shows how the paper's result can arise. It cannot show which mechanism acted in the authors' own code.
#
# (enzi-central-images)=
# ## Lenses with a central image
#
# A bright central image shows the core directly, and the paper recovers one such core to within 1σ. We fitted the dropped lenses that have the most central light, with their centres unmasked and no starting point, and did the same to power laws with a core of 0.3″ as a control.
#
# Our short runs of the paper's method fail here. They never leave their small cores, and their χ² is flagged, so their sizes measure only that failure and we call the paper's claim inconclusive. Our method finds the cores. Those of the controls come back closely, and those of the {glue:text}`galaxies` are about a tenth too small, which is more than most of their intervals allow. These lenses are not power laws, so their "true core" is only that of the most similar one.


# %% tags=["hide-input"]
def summarise_recovery(biases):
    errors = abs(biases.compute_errors("core") / biases["true_core"])
    return {
        "Slope at its prior's limit": f"{biases.count_flags('slope')} of {len(biases)}",
        "Core within 1σ": f"{biases.count_covered('core', 0.6827)} of {len(biases)}",
        "Median error of the core": f"{np.median(errors):.0%}",
        "Mean size ratio": f"{biases.estimate_statistic(np.mean, 'size_ratio'):.2f}",
    }


central_fits = {
    "Dropped lenses, the paper's method": paper.central_image_fits,
    "Dropped lenses, our method": experiment.central_image_fits,
    "Cored power laws, our method": experiment.make_cored_controls(0.3, include_centre=True),
}
make_table(
    [
        {"Sample": name} | summarise_recovery(experiment.load_biases(fits))
        for name, fits in central_fits.items()
    ]
)

# %% [markdown]
# (enzi-coverage)=
# ## Do the intervals cover the truth?
#
# These controls are random power laws with shear and no core, so the model contains the truth. A third of them have each of the three sources. They were rendered from the analytic source with 16 rays in each pixel, and fitted with no starting point and a free core. None was used to develop our method. An interval *covers* the truth if it contains it, which a 68% interval should do for 68% of the lenses. The *delay ratio* is the fitted [time delays](enzi_bias.ipynb) over the true ones.

# %% tags=["hide-input"] mystnb={"figure": {"name": "enzi-control-errors", "caption": "Errors of the controls' posterior medians with our method, with 68% intervals. The slopes' intervals reach far upwards, where a core and a steeper slope compensate for each other."}, "image": {"alt": "Two scatter plots of fitted minus true value, for the Einstein radius and the slope. The radii scatter about zero, and the slopes lie slightly above it, with long upper error bars."}}
controls = experiment.load_biases(experiment.controls)
enzi.plot_parameter_errors(controls)


# %% tags=["hide-input"]
def format_accuracy(method, biases, quantity, label):
    is_ratio = quantity == "delay_ratio"
    errors = biases[quantity] - 1 if is_ratio else biases.compute_errors(quantity)
    return {
        "Method": method,
        "Quantity": label,
        "Mean error": f"{errors.mean():+.2g}",
        "rms error": f"{compute_rms(errors):.2g}",
        "68% covers": f"{biases.count_covered(quantity, 0.6827)} of {len(biases)}",
        "95% covers": f"{biases.count_covered(quantity, 0.95)} of {len(biases)}",
    }


samples = {"Ours": controls, "The paper's": experiment.load_biases(paper.controls)}
labels = {"einstein_radius": "Einstein radius (″)", "slope": "slope", "delay_ratio": "delay ratio"}
make_table(
    [format_accuracy(*sample, *label) for sample in samples.items() for label in labels.items()]
)

# %% [markdown]
# **Our method's intervals cover the truth about as often as they claim,** and its delays are right to a few per cent. The slope is slightly too steep on average, since a free core can only be too large when the true one is zero. The slope's coverage is also the most sensitive to the source: the 68% interval covers it for {glue:text}`spiral_coverage` controls with the spiral.
#
# The intervals of the paper's method are too narrow. They omit the error that comes from the mesh itself, and so do those of every other `AbcMethod`. For the {glue:text}`galaxies`, no method's intervals include the error of fitting a power law to a lens that is not one.
#
# (enzi-full-budget)=
# ## The paper's own budget
#
# Our short runs of the paper's method might have stopped before ABC could find the core. We therefore fitted two small lenses with large cores again, on a mesh of about 400 vertices, with the paper's {glue:text}`full_draws` draws.

# %% tags=["hide-input"]
rows = []
for budget, fits in {"short": paper.subset_fits, "the paper's": paper.longest_fits}.items():
    biases = experiment.load_biases(fits)
    rows += [
        {
            "Lens": name,
            "Budget": budget,
            "True core (″)": f"{result['true_core']:.2f}",
            "Fitted core (″, 68%)": "{:.1g} ({:.1g} to {:.1g})".format(*result["core"]),
            "Size ratio": f"{result['size_ratio']:.2f}",
            "χ²/dof": f"{result['reduced_chi2']:.2f}",
        }
        for name, result in zip(biases.names, biases.results)
    ]
make_table(sorted(rows, key=lambda row: row["Lens"]))

# %% [markdown]
# **The full budget does not remove the bias.** One lens keeps its tiny core. The other drifts to about a quarter of its true core, which changes the size of its source only a little. A fitted core near 0.0005″ therefore depends on the length of the run, but the shrunken source does not.
#
# As a check of ABC itself, we continued the lens that drifts with *Markov chain Monte Carlo* (MCMC) on the same evidence. ABC's intervals have {glue:text}`abc_width` times the width of the chain's. The chain moves on towards a larger core, and it is only {glue:text}`chain_length` autocorrelation times long, so it has not converged either. It shows that ABC's narrow interval on the core is not the posterior's.

# %% tags=["hide-input"] mystnb={"figure": {"name": "enzi-abc-and-mcmc", "caption": "Cumulative posteriors of one lens with the paper's method. The Einstein radius and the axis ratio agree between the samplers. The slope and the core do not: each longer run moves further along their degeneracy."}, "image": {"alt": "Four panels of cumulative distributions, for Einstein radius, slope, axis ratio and core radius, each with three curves."}}
(chain_result,) = experiment.project.load([paper.chain.task])
posteriors = {
    "ABC, short": experiment.load_posterior(paper.subset_fits[0]),
    "ABC, the paper's budget": experiment.load_posterior(paper.longest_fits[0]),
    "MCMC": paper.chain.fit_config.restore_posterior(chain_result),
}
enzi.plot_marginals(posteriors)

# %% [markdown]
# ## Beside the paper

# %% tags=["remove-input"]
_, abc, mcmc = posteriors.values()
width_ratios = [
    np.ptp(abc.interval(name)) / np.ptp(mcmc.interval(name))
    for name in ("einstein_radius", "slope", "axis_ratio")
]
correlation_time = chain_result["correlation_time"]
full_budget = experiment.config.longest_budget
spirals = experiment.load_biases(
    [f for f in experiment.controls if f.scene.source_kind == "spiral"]
)
abc_runs = paper.budget.first, paper.budget.final
newton_evaluations = 224 * paper.budget.ascent  # 220 samples and 4 trials for nine parameters
quote(
    paper_core=summarise_fits(paper_biases)["Median core"],
    our_core=summarise_fits(our_biases)["Median core"],
    true_core=f"{np.median(our_biases['true_core']):.2f}″",
    paper_evaluations=f"{newton_evaluations + sum(r.step_count * r.draw_count for r in abc_runs):,}",
    spiral_coverage=f"{spirals.count_covered('slope', 0.6827)} of the {len(spirals)}",
    newton_steps=paper.budget.ascent,
    crossed_count=len(paper.switch_configs) - 2,
    full_draws=f"{sum(r.step_count * r.draw_count for r in (full_budget.first, full_budget.final)):,}",
    abc_width=f"{min(width_ratios):.1f} to {max(width_ratios):.1f}",
    chain_length=f"{experiment.config.chain_steps * 2 / 3 / correlation_time:.0f}",
)
make_findings_table(enzi.evaluate_fit_claims(experiment), experiment.project)

# %% [markdown]
# ## Differences from the paper
#
# The paper starts ABC from its prior, whose ranges it does not give. From our wide prior, ABC finds weak lenses whose source merely copies the arcs, so both methods start from an optimised lens. For the paper's method the search holds the core at the prior's median; we made that choice after seeing that our search otherwise finds a large core by itself. In the sample, the paper's method starts from a fit without a core, which favours its small cores: the blind fit at the top of this page, and one of the two long runs, end at a larger one. [Departures](../book/departures.md#modelling) lists every difference.
