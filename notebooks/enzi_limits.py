# %% [markdown]
# # The paper's limits on f_sub
#
# **Does the acceptance criterion of {cite:t}`enzi` measure the fraction of a lens's mass that is in subhaloes, f_sub?** It does not, as we implement it: for {glue:text}`iterated_lenses` lenses it returns an upper limit of {glue:text}`rule_null` when they have no subhaloes, and of {glue:text}`rule_injected` when their true f_sub is 0.05. The limit is set by the fraction of the draws that is accepted, so two samples would roughly agree whatever they contained. {glue:text}`caveat`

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
# ## The method
#
# A [subhalo](#primer-subhalo) is a small clump of dark matter inside the lens galaxy's halo. Most are too light to detect singly, so the paper infers their total: f_sub is [their mass per unit area](../book/conventions.md#subhaloes), divided by the critical density of lensing. The likelihood of f_sub is an integral over the positions and masses of hundreds of subhaloes. The paper avoids that integral by *approximate Bayesian computation* (ABC), which draws models at random and keeps those that fit well:
#
# 1. Draw a smooth *macro-model* of the lens, and a value of f_sub from the prior $P(f) \propto f^{-1/2}$ between $10^{-6}$ and 0.1.
# 2. Draw one *realisation* of subhaloes at that f_sub, which holds $N_i$ of them.
# 3. Compute the [Bayesian evidence](enzi_evidence.ipynb) of the image for that lens, which is its likelihood integrated over all sources.
# 4. Accept the half of the draws with the higher evidence. This is the *acceptance criterion*.
#
# The paper's eqs. 14 and 15 turn the $K$ accepted draws into a posterior, with the Poisson probability $P(N \mid f)$ of each count:
#
# $$P_\mathrm{ABC}(f) = \frac{1}{K} \sum_{i\ \mathrm{accepted}} \frac{P(N_i \mid f)\,P(f)}{\int P(N_i \mid f')\,P(f')\,df'} .$$
#
# The paper *iterates* these steps. Macro-models are drawn from a Gaussian mixed with their prior, as in [the smooth fits](enzi_fits.ipynb), and the Gaussian is refitted to the accepted draws after each step. We do that for {glue:text}`iterated_lenses` lenses, with {glue:text}`iterated_draws` draws each.
#
# The whole sample gets {glue:text}`sample_draws` draws a lens and no iteration. Subhaloes add a mean convergence, which an iterated macro-model might absorb, so we bracket that with two interpretations. *As drawn*, the macro-models come from the posterior of the fit without subhaloes. *Adapted*, each realisation's mean convergence and shear over the arcs are also subtracted.
#
# The cell below applies those two to one lens. A *68% limit* is the f_sub below which 68.27% of the posterior lies.

# %% tags=["nbval-ignore-output"]
from lensutils.modelling.substructure import make_enzi_population
from lensutils.modelling.substructure.accept_half import accept_half

fit = smooth_experiment.load_comparison(smooth_experiment.subset[0]).fit
population = make_enzi_population(fit, geometry)
drawn, adapted = accept_half(fit, population, draws=200, rng=np.random.default_rng(0))

print(f"{population.expected_count(0.01):.0f} subhaloes on average at f_sub = 0.01")
print(f"68% limits: {drawn.likelihood().limit():.2g} and {adapted.likelihood().limit():.2g}")

# %% [markdown]
# (enzi-sample-limits)=
# ## The paper's two samples
#
# The first sample is the mocks of the [Illustris {glue:text}`galaxies`](enzi_mocks.ipynb). The second is a control: each {glue:text}`galaxy`'s best-fit model image is given new noise and fitted again. Neither sample contains any subhaloes. To combine lenses we multiply their likelihoods, and count the prior once. Each lens gets the same realisations in both samples, so that any difference comes from the data. The paper's 68% limits are 0.0017 and 0.0020, and the prior's is 0.047.


# %% tags=["hide-input"]
def load_joint_likelihood(fits, interpretation, accepted_fraction=0.5):
    return combine(experiment.load_abc_likelihoods(fits, interpretation, accepted_fraction))


galaxies = enzi.get_wording(smooth_experiment)["galaxies"]
samples = {galaxies: experiment.analogues, "control": experiment.controls}
make_table(
    [
        {"Sample": name, "Lenses": len(fits)}
        | {
            f"68% limit, {label}": f"{load_joint_likelihood(fits, label).limit():.2g}"
            for label in ("as drawn", "adapted")
        }
        for name, fits in samples.items()
    ]
)

# %% [markdown]
# (injection-table)=
# ## An injection test
#
# An upper limit is informative only if it would rise when subhaloes are present. To test that, we take the best-fit power laws of the {glue:text}`galaxies` with the fewest pixels, simulate new images without subhaloes and with f_sub = 0.05, fit them, and apply the criterion. These are the lenses on which we iterate. As a positive control, we give the same images to [our own estimator](enzi_estimator.ipynb).

# %% tags=["hide-input"] mystnb={"figure": {"name": "enzi-fig-6", "caption": "**Fig. 6 of Enzi et al., with Illustris {glue:text}`galaxies`.** Vertical lines mark the 68% limits. Left: the two samples without subhaloes give the same limit, far below the prior's, as in the paper. Right: after the iterated runs, lenses with a true f_sub of 0.05 give the same posterior as lenses without subhaloes. The ripples are Monte Carlo noise, which both curves share because they use the same realisations."}, "image": {"alt": "Two panels of posterior density against f_sub on a logarithmic axis. In each, two joint posteriors peak at small f_sub and nearly coincide, while the prior rises to the right edge."}}
injected = {f_sub: experiment.subset.make_power_laws(f_sub) for f_sub in (0.0, enzi.INJECTED_F_SUB)}
labelled = {f"true f_sub = {f_sub:g}": fits for f_sub, fits in injected.items()}
enzi.plot_posteriors(
    {
        title: {name: experiment.load_abc_likelihoods(fits, label) for name, fits in pair.items()}
        for title, label, pair in [
            ("The paper's two samples, as drawn", "as drawn", samples),
            ("The injection test, iterated", "iterated", labelled),
        ]
    }
)

# %% tags=["hide-input"] mystnb={"figure": {"name": "injection", "caption": "Points are medians and bars are 95% intervals, from the injection test's lenses together. The paper's criterion returns about the same interval whatever is injected, whereas our estimator's interval moves with the truth."}, "image": {"alt": "Four panels of inferred against injected f_sub. The intervals are level in the first three panels, and rise towards the red mark of the truth in the fourth."}}
methods = {
    label.capitalize(): {
        f_sub: load_joint_likelihood(fits, label) for f_sub, fits in injected.items()
    }
    for label in ("iterated", "as drawn", "adapted")
}
methods["Our estimator"] = {
    f_sub: combine(experiment.load_likelihoods(fits)) for f_sub, fits in injected.items()
}
enzi.plot_injections(methods)

# %% tags=["hide-input"]
make_table(
    [
        {"True f_sub": f_sub}
        | {f"{name}: 68% limit": f"{series[f_sub].limit():.2g}" for name, series in methods.items()}
        for f_sub in injected
    ]
)

# %% [markdown]
# ## Why the criterion does not respond
#
# Let $\mathbf r$ be the residual of the smooth fit, which contains the true subhaloes' signal, and let $\mathbf m$ be the signal of a random realisation. The two are independent, so apart from a mean that the macro-model absorbs,
#
# $$\langle |\mathbf r - \mathbf m|^2 \rangle = |\mathbf r|^2 + \langle |\mathbf m|^2 \rangle .$$
#
# The first term is the same for every draw, and the second grows with the f_sub that was drawn. Draws with few subhaloes therefore fit best, whatever the truth is. What eq. 14 uses as a likelihood is the probability of being in the better half. That probability falls with f_sub for every lens, and the product of many such curves drives the limit down.
#
# If the data set the limit, it would converge as a smaller fraction of the draws is accepted. It does not: for a true f_sub of 0.05, the iterated limit ranges over {glue:text}`rule_by_share`.

# %% tags=["hide-input"] mystnb={"figure": {"name": "accepted-fraction", "caption": "The iterated limit changes by nearly two orders of magnitude with the accepted fraction, and hardly at all with the true f_sub. The adapted limit rests on 400 draws, and is noisy where few are accepted."}, "image": {"alt": "Two panels of the 68% limit against the accepted fraction. The two curves, one for each true f_sub, rise steeply and lie almost on top of each other."}}
by_accepted_fraction = {
    label: {
        name: {
            fraction: load_joint_likelihood(fits, label, fraction)
            for fraction in (0.1, 0.25, 0.5, 0.75, 0.9)
        }
        for name, fits in labelled.items()
    }
    for label in ("iterated", "adapted")
}
enzi.plot_accepted_fraction(by_accepted_fraction)

# %% [markdown]
# ## Findings


# %% tags=["remove-input"]
def format_limit_range(series):
    limits = [likelihood.limit() for likelihood in series.values()]
    return f"{min(limits):.2g} to {max(limits):.2g}"


quote(
    rule_null=f"{methods['Iterated'][0.0].limit():.2g}",
    rule_injected=f"{methods['Iterated'][enzi.INJECTED_F_SUB].limit():.2g}",
    rule_by_share=format_limit_range(by_accepted_fraction["iterated"]["true f_sub = 0.05"]),
    iterated_lenses=len(experiment.subset.analogues),
    iterated_draws=f"{np.prod(experiment.config.iterated_size):,}",
    sample_draws=experiment.config.draw_count,
)
make_findings_table(enzi.evaluate_limit_claims(experiment), project)

# %% [markdown]
# ## Differences from the paper
#
# These are results about our implementation of the method as it is printed. The paper reports that its own injection tests succeeded, and its code may differ from its text. It uses ten times as many draws as our iterated runs. We refit the Gaussian only to accepted draws that came from it, since a few from the prior are always accepted too, and would make it lose the lens. [Departures](../book/departures.md#subhaloes) lists each of our choices.
