# %% [markdown]
# # An estimator of f_sub
#
# **Can images of lenses measure the mass fraction in subhaloes, f_sub, without mistaking other errors for subhaloes?** They can detect it, if the likelihood marginalises the source, the lens's multipoles, errors of the point-spread function (PSF) and residual lens light. On {glue:text}`lens_count` mocks that have all of these and no subhaloes, our estimator finds {glue:text}`null_significance`, and it detects an injected f_sub of 0.05 at {glue:text}`injected_significance`, and measures it as {glue:text}`injected`. {glue:text}`caveat`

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

from lensutils import Geometry, combine
from lensutils.core import make_table
from lensutils.experiments import enzi
from lensutils.studies.halo import ObservingConfig
from lensutils.workflow import Project

project = Project(profile, root)
observing = ObservingConfig(instrument, peak_signal_to_noise, z_lens, z_source)
smooth_experiment = enzi.create_smooth_experiment(project, observing)
experiment = enzi.SubhaloExperiment(smooth_experiment)
geometry = Geometry(z_lens, z_source)

# %% tags=["remove-cell"]
from lensutils.claims import make_findings_table
from lensutils.core import quote

quote(**enzi.get_wording(smooth_experiment))

# %% [markdown]
# ## One lens
#
# `infer_f_sub` takes the result of any smooth fit, from `fit_lens` or `fit_image`, and returns a likelihood of [f_sub](../book/conventions.md#subhaloes). Its `status` is `detection` if it excludes zero at 3σ, `upper limit` if it excludes only the prior's end at 0.1, and otherwise `no constraint`. The *significance* is $\sqrt{2\ln(L_\mathrm{max}/L_0)}$, where $L_0$ is the likelihood without subhaloes. One lens rarely says much: the one below has a true f_sub of 0.05, and misses it. `combine` therefore multiplies the likelihoods of many.

# %% tags=["nbval-ignore-output"]
from lensutils import infer_f_sub

fit_config = experiment.subset.make_power_laws(f_sub=0.05)[-1]
fit = smooth_experiment.load_comparison(fit_config).fit  # or fit_lens(observation)
likelihood = infer_f_sub(fit, geometry)
print(f"{likelihood.status}, at {likelihood.significance:.1f}σ")
print("f_sub = {:.1g} (95%: {:.1g} to {:.1g})".format(*likelihood.interval()))

# %% [markdown]
# ## The method
#
# **A linear model.** [A subhalo](#primer-subhalo) adds a small deflection $\delta\boldsymbol\alpha$, which changes the image by $-\nabla s \cdot \delta\boldsymbol\alpha$, where $s$ is the source's brightness. Other errors change the image too. These are *nuisance parameters*, and to *marginalise* them is to integrate over them under a prior. Near the best fit, the pixel values are
#
# $$\mathbf d = B\,\mathbf c + T\,\mathbf a - K\,(\nabla s \cdot \delta\boldsymbol\alpha) + \mathbf n ,$$
#
# where $K$ convolves with the PSF and $\mathbf n$ is the noise. The columns of $B$ are the lensed images of cubic splines that describe the source, with coefficients $\mathbf c$. The columns of $T$ are the images of a 1σ error in each other nuisance, with amplitudes $\mathbf a$.
#
# | Nuisance | Prior |
# |---|---|
# | The source | The [Bayesian evidence](enzi_evidence.ipynb) sets its resolution, from 32² to 48² splines, and its smoothness, which may vary across it. Each pixel has four rays. |
# | Multipoles, which make the lens's contours triangular, boxy or discy | 1% in each cosine and sine amplitude of order 3 and 4 |
# | The PSF | 10% in width, 5% to 10% in shape, and 3% of the light in wide wings |
# | Residual light of the lens galaxy | smooth, at half of a pixel's noise on the ring; after `fit_image`, that fit's own prior |
# | The noise | correlated between neighbouring pixels as the blank sky shows |
#
# **Filters.** All these priors are Gaussian. With $N$ the noise's covariance and $S$ that of the source's coefficients, data without subhaloes have the covariance
#
# $$C = N + B S B^T + T T^T .$$
#
# The best filter for a signal $\mathbf x$ is $C^{-1}\mathbf x$, which ignores whatever a nuisance could easily imitate. We keep the 40 filters, or *modes*, in which a population of subhaloes leaves the most power, after projecting out every change of the power law and the shear. The data's amplitude $y_k$ in mode $k$ then has a variance of about $1 + f v_k$ at f_sub $= f$. The source's term in that variance is rescaled to the power that this source shows on the finest resolved scale, since only that scale leaks into the modes.
#
# **A summary.** The 40 amplitudes are reduced to one number,
#
# $$t = \ln \frac{\sum_k v_k\,y_k^2 / (1 + 0.01\,v_k)^2}{\max\left(1, \langle y_k^2 \rangle_{k > 20}\right)} .$$
#
# The numerator is the most sensitive weighted sum for f_sub near 0.01. Subhaloes leave little in the last 20 modes, so the denominator discounts a fit that is poor for another reason.
#
# **The likelihood.** A few massive subhaloes dominate the signal, so $t$ is far from Gaussian. We simulate 3,000 populations with noise at each f_sub, and take the density of their $t$ at the observed value as the likelihood $p(t \mid f)$. This is a simple form of [simulation-based inference](#primer-sbi). Lastly, trading the lens's slope against its core is nearly a [mass-sheet transformation](#primer-mass-sheet), whose factor λ rescales the apparent f_sub. We average over the posterior of λ:
#
# $$L(f) = \int p(t \mid f / \lambda^2)\;p(\lambda \mid \mathbf d)\;d\lambda .$$

# %% tags=["hide-input"] mystnb={"figure": {"name": "f-sub-modes", "caption": "The two leading modes of the lens above compare the images of the steepest parts of the source. The right panel shows this lens's likelihood with and without subhaloes; alone, it constrains f_sub only weakly."}, "image": {"alt": "Two maps of red and blue patches along an Einstein ring, and a plot of log likelihood against f_sub with one curve for each true value."}}
from lensutils.modelling.substructure import ResidualPower, make_enzi_population

estimator = ResidualPower(fit, make_enzi_population(fit, geometry), np.random.default_rng(0))
likelihoods = {
    f"true {f_sub:g}": experiment.load_likelihoods(experiment.subset.make_power_laws(f_sub))[-1]
    for f_sub in (0, 0.05)
}
enzi.plot_modes_and_likelihoods(estimator, fit.observation, likelihoods)

# %% [markdown]
# ## The null test
#
# A *null test* applies the estimator to lenses that have no subhaloes. Ours are the best-fit power laws of the [Illustris {glue:text}`galaxies`](enzi_mocks.ipynb), rendered with sixteen rays in each pixel, at a peak signal-to-noise ratio (S/N) of 75, and half of them also at 30. Each has these errors, none of which the estimator is told:
#
# - its source is a generated spiral with clumpy arms, a stand-in for a real galaxy;
# - its multipoles of order 3 and 4 have amplitudes of 1% rms;
# - its PSF's width is wrong by 10% rms;
# - it has residual lens light and, for about half of the lenses, correlated noise.
#
# The estimator's refit starts from a stored fit of the same lens with another source and none of these errors. The *unprotected* estimator is the same code with `priors=NO_NUISANCES`, which sets the priors on multipoles, PSF and lens light to zero.

# %% tags=["hide-input"] mystnb={"figure": {"name": "f-sub-null", "caption": "None of these lenses has subhaloes. Dots are single lenses, and each diamond is their joint significance. Without its nuisance priors, the estimator crosses the dotted 3σ line."}, "image": {"alt": "Strip plot of significance for three samples. The two samples with default priors cluster near zero, and the unprotected sample spreads to high significance."}}
subset = experiment.subset
nulls = {depth: experiment.load_trials(trials) for depth, trials in experiment.null_trials.items()}
deep = max(nulls)
unprotected = subset.load_trials(subset.make_trials(deep, is_protected=False))
samples = {f"default, S/N {depth:g}": null for depth, null in nulls.items()}
samples[f"unprotected, S/N {deep:g}"] = unprotected
enzi.plot_significances({name: sample.likelihoods for name, sample in samples.items()})

# %% [markdown]
# (f-sub-injection)=
# ## The injection test
#
# An *injection test* adds subhaloes, and checks that they are recovered. The first rows of the table are the imperfect mocks above, with and without subhaloes. The last rows are the same power laws with the sources of the earlier chapters and no errors, each fitted by `fit_lens`.


# %% tags=["hide-input"]
def format_sample(name, f_sub, likelihoods):
    joint = combine(likelihoods)
    return {
        "Mocks": name,
        "Lenses": len(likelihoods),
        "True f_sub": f"{f_sub:g}",
        "Inferred (95%)": "{:.2g} ({:.2g} to {:.2g})".format(*joint.interval()),
        "Significance": f"{joint.significance:.1f}σ",
        "Highest single": f"{max(lens.significance for lens in likelihoods):.1f}σ",
        "Status": joint.status,
    }


rows = [format_sample(f"imperfect, {name}", 0, null.likelihoods) for name, null in samples.items()]
injected = experiment.load_trials(experiment.injection_trials).likelihoods
rows += [injected_row := format_sample(f"imperfect, default, S/N {deep:g}", 0.05, injected)]
for f_sub in 0.0, 0.05:
    clean = experiment.load_likelihoods(experiment.make_power_laws(f_sub)[::2])
    rows += [format_sample(f"no errors, default, S/N {peak_signal_to_noise:g}", f_sub, clean)]
make_table(rows)

# %% [markdown]
# The subhaloes are detected clearly, and both intervals contain the truth, but both medians are below it. We found three likely causes, post hoc:
#
# - These lenses have large cores, which the prior on the core disfavours. That biases λ, and so f_sub, by an amount that the linearised simulations below also show.
# - A few massive subhaloes dominate the signal, and the two samples use the same subhaloes, so their random errors are correlated.
# - Mocks without errors have less residual power than the nuisance priors expect.
#
# On lenses without cores, [the same estimator recovers the truth](#method-estimates).
#
# (f-sub-coverage)=
# ## Coverage
#
# An interval has correct *coverage* if it contains the truth as often as it claims. Testing that takes many samples, so these are *linearised simulations*: each imperfect mock is fitted once, and is then given new subhaloes, noise and nuisances through the linear model above. They test the statistics of the estimator, but not its linear model, which the two tests above do.

# %% tags=["hide-input"] mystnb={"figure": {"name": "f-sub-intervals", "caption": "Each bar is the 95% interval from one simulated sample of lenses, and the dotted line is the truth. The deeper and larger sample tells f_sub = 0.01 from zero. The medians at 0.05 lie a little low."}, "image": {"alt": "Three panels of vertical error bars on a logarithmic axis, one panel for each true f_sub, in two colours for the two depths. The bars shorten as f_sub grows."}}
enzi.plot_coverage({f"S/N {depth:g}": null.linearised for depth, null in nulls.items()})


# %% tags=["hide-input"]
def format_coverage(depth, f_sub):
    trials = nulls[depth].linearised[f_sub]
    typical = np.median([trial.interval() for trial in trials], axis=0)
    return {
        "Peak S/N": f"{depth:g}",
        "Lenses": len(nulls[depth].likelihoods),
        "True f_sub": f_sub,
        "95% interval covers": f"{nulls[depth].count_covering(f_sub)} of {len(trials)}",
        "Typical result": "{:.2g} ({:.2g} to {:.2g})".format(*typical),
        "Typical significance": f"{np.median([trial.significance for trial in trials]):.1f}σ",
    }


make_table([format_coverage(depth, f_sub) for depth in nulls for f_sub in enzi.TRIAL_FRACTIONS[1:]])

# %% [markdown]
# ## What the protection costs
#
# Multipoles resemble the largest-scale part of the subhaloes' signal, so marginalising them discards information: the upper limit is weaker by a factor of {glue:text}`limit_cost`. The table compares linearised simulations of the {glue:text}`subset_count` smallest lenses at the higher depth. The unprotected estimator is given mocks without errors, since it is valid only for those.


# %% tags=["hide-input"]
def format_sensitivity(name, trials):
    limit = np.median([trial.limit(0.95) for trial in trials[0]])
    _, low, high = np.transpose([trial.interval() for trial in trials[0.05]])
    row = {"Estimator": name, "95% limit without subhaloes": f"{limit:.2g}"}
    for f_sub in 0.01, 0.05:
        significance = np.median([trial.significance for trial in trials[f_sub]])
        row[f"Significance at {f_sub}"] = f"{significance:.1f}σ"
    return limit, row | {"Ratio of the interval's ends at 0.05": f"{np.median(high / low):.1f}"}


ideal_trials = subset.make_trials(deep, is_protected=False, has_errors=False)
ideal_limit, ideal_row = format_sensitivity(
    "unprotected", subset.load_trials(ideal_trials).linearised
)
limit, row = format_sensitivity("default", subset.load_trials(subset.make_trials(deep)).linearised)
make_table([ideal_row, row])

# %% [markdown]
# ## Findings

# %% tags=["remove-input"]
quote(
    lens_count=len(experiment.analogues),
    subset_count=len(subset.analogues),
    null_significance=f"at most {max(null.joint.significance for null in nulls.values()):.1f}σ",
    injected=injected_row["Inferred (95%)"],
    injected_significance=injected_row["Significance"],
    limit_cost=f"{limit / ideal_limit:.1f}",
)
make_findings_table(enzi.evaluate_estimator_claims(experiment), project)

# %% [markdown]
# ## Limits of the method
#
# This estimator is ours, and not the paper's. [Subhaloes in real images](../book/subhaloes.md) tests it with real galaxies as sources and a blind fit, and [the forecast](#forecast-slacs) compares these depths with real arcs.
#
# - It takes any mass that the macro-model and its multipoles lack for subhaloes. [The next chapter](enzi_imitation.ipynb) shows how much that matters.
# - Its intervals are calibrated for lenses whose errors follow the priors. Larger errors bias f_sub up, and smaller ones bias it down, which makes an upper limit too tight. If you know your errors, pass `priors=NuisancePriors(...)`, from `lensutils.modelling.substructure`.
# - The image fixes the core only loosely, so the prior on it matters. Half of ours is the fit's, which favours no core, and half is uniform. If you know the core, fix it with `fit_lens(..., core=...)`.
# - The model is linear about a smooth fit, so a failed fit can leak into f_sub. Read the fit's flags. Where the likelihood peaks near 0.1 or beyond, its grid is extended to 0.5, but such a value is only indicative.
