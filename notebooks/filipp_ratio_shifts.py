# %% [markdown]
# # The ratio estimator under shift
#
# **Do small distribution shifts bias the ratio estimator, as {cite:t}`filipp` report?** Most do: with 500 lenses, {glue:text}`ratio_biased_rows` of their 13 shifts leave the truth outside the 95% credible region in most catalogues. We do not reproduce their most striking case, a large bias from a 1% scatter in the lens's slope, but our images may hold too little information to test it. Several verdicts [depend on how we read the paper's sources](#ratio-shared-centre).

# %% tags=["parameters"]
from lensutils.workflow import NonNegative

profile: str = "standard"
root: str = None
galaxies: str = "hubble"  # or a path to the images of the Probes row
amplitude: NonNegative = 1.0  # multiplies every shift, and may exceed 1; other values take minutes

# %% tags=["remove-cell"]
from lensutils.workflow import convert_parameters

convert_parameters(globals())

# %%
from lensutils.core import make_table
from lensutils.experiments import filipp
from lensutils.mocks.surveys import CONTROLS, FIDUCIAL, OTHER_INTERPRETATIONS, TABLE_3, Lsst
from lensutils.neural import CATALOGUE_GRID
from lensutils.workflow import Project

project = Project(profile, root)
experiment = filipp.RatioExperiment(project, galaxies=galaxies, amplitude=amplitude)

# %% [markdown]
# ## One shift
#
# A network is only known to be correct for data that resemble its training simulations. Data that do not are [*out of distribution*](#primer-sbi). To test the effect, we apply [the trained estimator](filipp_ratio.ipynb) to lenses from a simulator in which one assumption has changed. The true subhalo parameters are always f_sub = 0.05 and β = −0.9.
#
# For example, the training lenses have no *external shear*, which is the tidal field of neighbouring galaxies. Here are the same 500 lenses with increasing shear.

# %%
estimator = experiment.load_estimator()
for factor in 0, 0.3 * amplitude, amplitude:
    images = Lsst().at(*FIDUCIAL).shifted("shear", factor).simulate(500, seed=0)["images"]
    posterior = CATALOGUE_GRID.posteriors(estimator.compute_coefficients(images).sum(axis=0))
    f_sub, beta = posterior.mean[0]
    print(f"shear of {0.1 * factor:.2f}: f_sub = {f_sub:.2f}, β = {beta:.1f}")

# %% [markdown]
# The error is small for any one lens, but it has the same sign on average. The posterior narrows as $1/\sqrt{N}$ while the bias remains, so a large catalogue confidently excludes the truth.
#
# ## All of the paper's shifts
#
# The shifts are those of [Table 3](#filipp-table-3). The sources of the last one are {glue:text}`probes_label`.

# %% tags=["hide-input"] mystnb={"figure": {"name": "filipp-fig-4", "caption": "**Fig. 4 of Filipp et al., with a smaller network.** The 1σ, 2σ and 3σ credible regions from 50, 100 and 500 lenses. Without a shift (top left) they shrink around the starred truth, and under most shifts they shrink around a wrong value. A cross marks the mean, since a region at the edge of the prior can be too small to see."}, "image": {"alt": "A grid of small contour plots of beta against f_sub, three for each of fourteen shifts. Shifts of the lens and noise are in blue on the left, and shifts of the source in orange on the right. Many contours lie far from the red star."}}
results = experiment.load_results(Lsst.shifts)
filipp.plot_ratio_posteriors({name: results[name] for name in TABLE_3})

# %% [markdown]
# (ratio-bias-table)=
# ## Bias and coverage
#
# One catalogue can mislead, so the table averages over {glue:text}`ratio_networks` networks and over independent catalogues, of which each shift has {glue:text}`ratio_repeats` with 500 lenses.
#
# - The *bias* is the posterior mean minus the truth at 500 lenses, with its standard deviation between networks. The number in brackets expresses it in standard deviations of the unshifted posterior. The edges of the prior limit it.
# - The *offset* combines the two biases in quadrature, each as a fraction of its prior's range.
# - The *coverage* is the fraction of catalogues whose 95% credible region contains the truth. The others *miss* it.
# - The number of *usable lenses* is the catalogue size at which the coverage falls to one half, for the worst and the best network.

# %% tags=["hide-input"]
filipp.make_bias_table(results, experiment.config, TABLE_3)

# %% [markdown]
# (ratio-interpretations)=
# ## Other interpretations
#
# Several rows of Table 3 are ambiguous, and the interpretation can decide the result.

# %% tags=["hide-input"]
filipp.make_bias_table(results, experiment.config, OTHER_INTERPRETATIONS | CONTROLS)

# %% [markdown]
# - **Truncating the subhaloes** removes mass from near the ring if their inner density is kept, and adds mass there if their total mass is kept. The two interpretations bias f_sub in opposite directions.
# - **More noise** multiplies the noise's standard deviation by {glue:text}`noise_table` according to the paper's table, but only by {glue:text}`noise_text` according to its text.
# - **Rendering twice as finely** is a control that changes no physics. It moves the posterior by a fraction of its width, so the biases are not numerical errors of our simulator.
#
# (ratio-slope)=
# ## The 1% scatter in slope
#
# The paper reports that a scatter of 0.02 in the density slope puts the truth outside the 3σ region with only 50 lenses. The table gives the fraction of our catalogues for which that happens, with its 95% interval.

# %% tags=["hide-input"]
miss_rates = {
    name: filipp.estimate_miss_rate(results[name], size=50, level=0.9973)
    for name in ("epl", "epl_no_scatter", "epl_unconverted", "epl_no_scatter_unconverted")
}
make_table(
    [
        {"Shift": Lsst.shifts[name], "Catalogues of 50 that miss at 3σ": f"{rate:.0%}"}
        for name, rate in miss_rates.items()
    ]
)

# %% [markdown]
# The scatter alone does not bias our estimator, and we see two possible explanations.
#
# **The shift may have changed the Einstein radius too.** The paper simulates with the code caustics. Before version 1.2, it multiplied the radius parameter of the isothermal profile by $\sqrt{q}$, where $q$ is the axis ratio, but not that of the power law. Passing one value to both enlarges the ring by 17% on average, which gives a large bias even with no scatter in slope, as the last row shows. We do not know which version the authors used, or whether they converted the radius.
#
# **The paper's images may be more informative than ours.** Let $s$ be the signal-to-noise ratio of a change of 0.02 in the slope, after marginalising over the host and the source in [the linearised forecast](#ratio-forecast). The Kullback-Leibler divergence $K$ between shifted and unshifted images limits every calibrated estimator, which needs $N$ lenses to miss at 3σ in half of all catalogues:
#
# $$K = \tfrac{1}{2} \left[ s^2 - \ln (1 + s^2) \right], \qquad N \ge \frac{-\tfrac{1}{2} \ln [4 p (1 - p)]}{\langle K \rangle}, \qquad p = 0.0027 .$$
#
# For our sources, $N$ is at least {glue:text}`slope_unknown` if the subhaloes act as Gaussian noise, and {glue:text}`slope_known` even for an estimator that is told every subhalo. The paper's 50 lenses are therefore near the limit of what any estimator could do with our images. If each source component has Table 1's magnitude, the first number falls to {glue:text}`slope_bright`.
#
# The forecast's log score is only {glue:text}`slope_gain` times that of the annuli, against the factor of 2 that we ask of an estimator that sees substructure. We therefore judge this claim *not testable here*. This rule is post hoc, since we adopted it after finding no bias.
#
# (ratio-mean-convergence)=
# ## Is the mean convergence the cause?
#
# [Our network responds mainly to the subhaloes' mean convergence](#ratio-information), which many shifts can imitate. The crosses below are from a network that cannot use it, because that mass is subtracted from its hosts. It learns so little that 500 lenses leave its posterior near the centre of the prior, which explains its offset in the top row. Most of the harmful shifts move it too, so the mean convergence is not their only cause.

# %% tags=["hide-input"] mystnb={"figure": {"name": "ratio-biases", "caption": "The mean bias at 500 lenses. The networks agree on which shifts are harmful, and the network without the subhaloes' mean mass is displaced by most of them too. The prior allows biases from −0.049 to 0.15 on the left, and from −0.6 to 0.4 on the right."}, "image": {"alt": "Two dot plots with a row for each shift, showing the bias of f_sub and of beta. Blue dots and red crosses scatter widely on both sides of a narrow grey band at zero."}}
mass_removed = filipp.RatioExperiment(project, mean_mass_removed=True, amplitude=amplitude)
filipp.plot_ratio_biases(results, mass_removed.load_results(TABLE_3), "mean mass removed")

# %% [markdown]
# (ratio-shared-centre)=
# ## Sources with a shared centre
#
# [Sources whose components share one centre](#lsst-shared-centre) are probably closer to the paper's. We therefore train one more network on them, calibrate it on half as many lenses, and repeat the paper's shifts. Now {glue:text}`shared_biased_rows` of the 13 leave the truth outside the 95% region in most catalogues of 500. With only one network, the table's standard deviations between networks are zero.

# %% tags=["hide-input"]
shared = filipp.RatioExperiment(project, galaxies=galaxies, shared_centre=True, amplitude=amplitude)
shared_results = shared.load_results(TABLE_3)
filipp.make_bias_table(shared_results, shared.config)

# %% [markdown]
# We apply the same rules to this network, and the next table compares the verdicts for the book's own seed. The new ones rest on one network and have not been repeated with another seed, so a verdict near its threshold is uncertain. That includes the control: without a shift, {glue:text}`shared_covers` of the catalogues of 500 cover the truth, and its rule asks for 88%. The forecast for these sources makes the claim about the slope testable, but [this network falls far short of that forecast](#ratio-forecast), so a better one might still be biased by the scatter.

# %% tags=["hide-input"]
findings = filipp.evaluate_ratio_claims(filipp.RatioExperiment(project, galaxies=galaxies))
by_id = {finding.id: finding for finding in findings}
make_table(
    [
        {"Claim": claim.claim, "Separate centres": claim.verdict, "Shared centre": variant.verdict}
        for claim in findings
        if (variant := by_id.get(f"{claim.id}-shared-centre"))
    ]
)

# %% [markdown]
# ## Findings
#
# The claims are always judged at the paper's own amplitudes, and on our default sources. The verdicts for a shared centre are among their variants.

# %% tags=["remove-input"]
from lensutils.claims import make_findings_table

make_findings_table(findings, project)

# %% [markdown]
# ## Differences from the paper
#
# [Departures](../book/departures.md#the-ratio-estimator) lists our choices. To use [your own galaxies](../book/estimators.md#your-own-galaxies) in the last shift, run `lensutils run filipp_ratio_shifts -p galaxies probes.npz`. To double every shift, pass `-p amplitude 2`.

# %% tags=["remove-cell"]
from lensutils.core import quote
from lensutils.mocks.galaxy_sets import open_galaxies

forecast = filipp.load_ratio_forecast(project)
divergences = forecast["slope_divergence"]  # by lens, brightness, and whether subhaloes are unknown
annuli_score = experiment.load_held_out()["log_score"][-1].mean()
coverages = {name: result.is_covered(500).mean() for name, result in results.items()}
variance = Lsst().variance
quote(
    ratio_biased_rows=sum(coverages[name] < 0.5 for name in TABLE_3 if name != "none"),
    shared_biased_rows=sum(
        result.is_covered(500).mean() < 0.5
        for name, result in shared_results.items()
        if name != "none"
    ),
    shared_covers=f"{shared_results['none'].is_covered(500).mean():.0%}",
    slope_known=f"{filipp.compute_min_lens_count(divergences[:, 0, 0]):.0f}",
    slope_unknown=f"{filipp.compute_min_lens_count(divergences[:, 0, 1]):.0f}",
    slope_bright=f"{filipp.compute_min_lens_count(divergences[:, 1, 1]):.0f}",
    slope_gain=f"{forecast['log_score'][:, 0, 0].mean() / annuli_score:.1f}",
    probes_label=open_galaxies(galaxies).label,
    ratio_networks=experiment.config.seed_count,
    ratio_repeats=results["shear"].is_covered(500).shape[1],
    noise_table=f"{(Lsst().shifted('more_noise').variance / variance) ** 0.5:.1f}",
    noise_text=f"{(Lsst().shifted('more_noise_variance').variance / variance) ** 0.5:.3f}",
)
