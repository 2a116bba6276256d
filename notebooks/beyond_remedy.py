# %% [markdown]
# # Mitigating the biases
#
# **Does training on broader distributions of the nuisance parameters protect the ratio estimator from unforeseen shifts?** It does not. The baseline network withstands {glue:text}`remedy_plain` of the 13 shifts of {cite:t}`filipp`, and networks broadened for another kind of shift withstand {glue:text}`remedy_widened`, while simply widening the baseline's posteriors, by at most a factor of two, raises its count to {glue:text}`remedy_tempered`.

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
from lensutils.experiments.beyond import BASELINE, RECALIBRATED, SCORED_SHIFTS, UNTEMPERED
from lensutils.mocks.surveys import (
    FIDUCIAL,
    IMPERFECTION_SHIFTS,
    NUISANCE_GROUPS,
    TABLE_3,
    ImperfectLsst,
    Lsst,
)
from lensutils.neural import CATALOGUE_GRID, F_SUB_INDEX
from lensutils.workflow import Project

project = Project(profile, root)
experiment = beyond.MitigationExperiment(project)

# %% [markdown]
# ## The experiment
#
# *Nuisance parameters* are those that affect the image but are not our goal, such as the source's shape. A common defence against [distribution shifts](#primer-sbi) is to train on a broader distribution of them. Passing a shift that was included in training says nothing about unforeseen shifts, so we use cross-validation. We split the 13 shifts into two groups, which are the two columns of [Fig. 4](#filipp-fig-4), and train one network with each group broadened. **Each shift is then tested on the network that was broadened for the other group.**
#
# | Group | Broadened training distribution |
# |---|---|
# | Lens and noise | The Einstein radius is from 0.8″ to 1.7″, the slope is from N(2, 0.04), the shear has a scatter of up to 0.15, and the sky varies by 0.3 mag. Two lenses in three have subhaloes truncated at 3.3 scale radii or more, and two in three have added noise of up to 1.5% of the sky. |
# | Source | The magnitude is from N(23.5, 0.3), and there are 1 to 50 components. Their radii, indices and positional scatter are scaled by factors of up to 3, 2.5 and 1.75, their mean offset is up to 0.075″, and their smallest axis ratio is from 0.3 to 0.7. One source in three has a second centre, and one in six is an image of a real galaxy. |
#
# The architecture and the training are those of [the baseline network](filipp_ratio.ipynb). Each broadened network has one seed, and is calibrated on {glue:text}`remedy_calibration` lenses of its own distribution. The groups, the ranges and the following rules were fixed before any training.
#
# - A network **passes** a shift if its 95% credible region contains the true f_sub and β in at least half of {glue:text}`remedy_catalogues` catalogues of 500 lenses. The posterior's standard deviation in f_sub must also be under half of the prior's, since an estimator that ignores its images always covers the truth.
# - The **control** is the test with no shift, which it must pass too.
# - The **cost** is that standard deviation with no shift, divided by the baseline's. Of two networks, the larger cost counts.
# - The **target** is to pass {glue:text}`remedy_target_rows` shifts at a cost of at most {glue:text}`remedy_target_width`.
#
# As an example, three networks analyse the same 500 lenses with external shear. The true f_sub is 0.05.

# %% tags=["nbval-ignore-output"]
images = Lsst().at(*FIDUCIAL).shifted("shear").simulate(500, seed=0)["images"]
estimators = {"baseline": experiment.ratios.load_estimator()}
for group, training in experiment.broadened.items():
    estimators[f"{group} broadened"] = training.load(project)
for name, estimator in estimators.items():
    posterior = CATALOGUE_GRID.posteriors(estimator.compute_coefficients(images).sum(axis=0))
    mean = posterior.mean[0, F_SUB_INDEX]
    print(f"{name}: f_sub = {mean:.3f} ± {posterior.sigma[0, F_SUB_INDEX]:.3f}")

# %% [markdown]
# ## Broadening is itself a shift
#
# The table gives the correlation between the true f_sub and its posterior mean for single unshifted lenses. The other columns give the mean posterior of f_sub and β from 500 lenses, followed by the fraction of catalogues that cover the truth.

# %% tags=["hide-input"]
scores = experiment.scores


def format_score(score):
    f_sub, beta = score.bias[UNTEMPERED] + FIDUCIAL
    f_sub_sigma, beta_sigma = score.sigma[UNTEMPERED]
    coverage = score.covered[UNTEMPERED]
    return f"{f_sub:.3f} ± {f_sub_sigma:.4f}, {beta:.2f} ± {beta_sigma:.2f}; {coverage:.0%}"


def format_cost(name, held_out, network_index):
    is_baseline = name == BASELINE
    means = held_out["mean"][network_index, :, F_SUB_INDEX]
    correlation = np.corrcoef(means, held_out["truth"][:, F_SUB_INDEX])[0, 1]
    recalibrated = "" if is_baseline else format_score(scores[RECALIBRATED[name]]["none"])
    return {
        "Broadened": "nothing" if is_baseline else name,
        "Correlation": f"{correlation:.2f}",
        "On its own distribution": format_score(scores[name]["none" if is_baseline else name]),
        "Unshifted": format_score(scores[name]["none"]),
        "Unshifted, recalibrated (post hoc)": recalibrated,
    }


rows = [format_cost(BASELINE, experiment.ratios.load_held_out(), network_index=0)]
for index, group in enumerate(NUISANCE_GROUPS):
    rows.append(format_cost(group, experiment.load_held_out(), index))
make_table(rows)

# %% [markdown]
# Each broadened network is correct on its own distribution, where the two have costs of {glue:text}`remedy_own_costs`. **However, both fail the control**, with narrow posteriors far from the truth. For an image $D$, subhalo parameters $\vartheta$ and nuisance parameters $\eta$, a network learns the marginal likelihood
#
# $$p(D \mid \vartheta) = \int p(D \mid \vartheta, \eta) \, p_\mathrm{train}(\eta) \, d\eta .$$
#
# Multiplying these over a catalogue assumes that every lens draws $\eta$ from the broad $p_\mathrm{train}$. A catalogue that occupies only a part of that range, even its middle, violates the assumption, and the small errors of its lenses add up. The low β probably arises because these lenses are more regular than the broadened ones, as they would be without massive subhaloes.
#
# **Post hoc: recalibration.** After seeing the control fail, we added a variant in which each broadened network is calibrated again on unshifted lenses. It keeps the features that it learnt and passes the control. It passes {glue:text}`remedy_recalibrated` shifts at a cost of {glue:text}`remedy_recalibrated_cost`. We did not change the groups or the rules, but this variant was not planned, and every table labels it as post hoc.
#
# ## Results for each shift

# %% tags=["hide-input"] mystnb={"figure": {"name": "mitigation-biases", "caption": "The mean bias at 500 lenses, with bars of two posterior standard deviations. No mitigation brings every shift to zero. Shifts of the lens and noise are above the horizontal line, and those of the source below it. Diamonds are from the network that was broadened for the shift's own group, so they do not test an unforeseen shift."}, "image": {"alt": "Two panels show the bias of f_sub and of beta for thirteen shifts, with four markers and error bars in each row. Many markers lie far from the dotted line at zero, most of all for shifts of the source."}}
mitigations = {
    "Baseline": experiment.score_estimator(BASELINE),
    "Broadened": experiment.score_broadening(held_out=True),
    "Recalibrated (post hoc)": experiment.score_broadening(held_out=True, recalibrated=True),
    "Recalibrated, own group (post hoc)": experiment.score_broadening(
        held_out=False, recalibrated=True
    ),
    "Broadened, own group": experiment.score_broadening(held_out=False),
    "Ensemble": experiment.score_estimator(beyond.ENSEMBLE),
    "Mean mass removed": experiment.score_estimator(beyond.MEAN_MASS_REMOVED),
}
beyond.plot_mitigation_biases(dict(list(mitigations.items())[:4]))

# %% [markdown]
# The next table gives the fraction of catalogues that cover the truth, with a tick where a shift is passed. It includes two more mitigations. The *ensemble* averages the posteriors of {glue:text}`remedy_seeds` baseline networks with different seeds. The last network was [trained with the subhaloes' mean mass removed](#ratio-information), so that it cannot respond to their mean convergence.


# %% tags=["hide-input"]
baseline = mitigations["Baseline"]
baseline_width = baseline.widths[UNTEMPERED]


def format_coverage(score):
    return f"{score.covered[UNTEMPERED]:.0%}" + (" ✓" if score.passed[UNTEMPERED] else "")


def format_column(mitigation):
    return [
        ", ".join(map(format_coverage, mitigation.controls)),
        *(format_coverage(mitigation.shifts[shift]) for shift in SCORED_SHIFTS),
        mitigation.pass_counts[UNTEMPERED],
        f"×{mitigation.widths[UNTEMPERED] / baseline_width:.1f}",
    ]


titles = [TABLE_3[shift].title for shift in SCORED_SHIFTS]
columns = {"Shift": ["None (control)", *titles, "Shifts passed", "Cost"]}
columns |= {name: format_column(mitigation) for name, mitigation in mitigations.items()}
make_table([dict(zip(columns, cells)) for cells in zip(*columns.values())])

# %% [markdown]
# - **Broadening one group does not protect against the other.** Even after recalibration, the networks gain the shift to truncated subhaloes but lose that of the Einstein radius.
# - **Broadening the shift's own group helps little.** After recalibration {glue:text}`remedy_seen` shifts pass, and the whole gain is in the lens and noise.
# - **The ensemble's members share their biases**, so it passes the same shifts as a single network.
# - **The network without the mean mass is uninformative.** Even on its own training distribution, its posterior is {glue:text}`remedy_blind_cost` times as wide as the baseline's, and [shifts still bias it](#ratio-mean-convergence).
#
# With {glue:text}`remedy_catalogues` catalogues, a fraction near one half has a standard error of {glue:text}`remedy_error`, so a count of passed shifts can be wrong by one.
#
# ## Robustness against precision
#
# Any estimator passes more shifts if its posteriors are made wider. *Tempering* does this by dividing the log likelihood ratio by $t^2$:
#
# $$p_t(\vartheta \mid D_1, \dots, D_N) \propto p(\vartheta) \prod_{i=1}^N r(D_i \mid \vartheta)^{1/t^2} .$$
#
# It widens a Gaussian posterior by the factor $t$ and needs no training, so a useful mitigation must do better than the tempered baseline at the same cost.

# %% tags=["hide-input"] mystnb={"figure": {"name": "mitigation-trade-off", "caption": "The number of shifts that each mitigation passes as it is tempered. No curve enters the shaded target. A hollow point fails the control, and the curves fall where the posteriors become too wide to count. They are slightly offset for clarity."}, "image": {"alt": "Seven curves of the number of shifts passed against the cost on a logarithmic axis. They rise to a plateau and then drop to zero, and all stay below a shaded box in the upper left corner."}}
beyond.plot_trade_off(mitigations, baseline_width)


# %% tags=["hide-input"]
def format_trade_off(name, mitigation):
    row = {"Mitigation": name}
    for cost in 2, 4, 6:
        count = mitigation.find_max_pass_count(cost * baseline_width)
        row[f"Passed at a cost of {cost}"] = "–" if count is None else count
    min_width = mitigation.find_min_width(beyond.TARGET_PASS_COUNT)
    min_cost = f"×{min_width / baseline_width:.1f}" if min_width else "never"
    return row | {f"Cost of passing {beyond.TARGET_PASS_COUNT}": min_cost}


make_table([format_trade_off(name, mitigation) for name, mitigation in mitigations.items()])

# %% [markdown]
# **No mitigation reaches the target, and none beats tempering on unforeseen shifts.** At a cost of {glue:text}`remedy_target_width`, the tempered baseline passes {glue:text}`remedy_tempered` shifts and still fails these: {glue:text}`remedy_failed`. Such shifts must be detected and added to the simulator, which is the purpose of [the out-of-distribution test](beyond_alarm.ipynb).
#
# ## Shifts outside both groups
#
# No network was trained on [the shifts that the paper omits](beyond_shifts.ipynb). Both recalibrated networks withstand correlated noise, with their wider posteriors, but no network withstands the PSF error or the residual lens light.

# %% tags=["hide-input"]
headings = {"Baseline": BASELINE}
headings |= {f"{group.capitalize()} broadened": group for group in NUISANCE_GROUPS}
headings |= {f"{name.capitalize()} (post hoc)": name for name in RECALIBRATED.values()}
make_table(
    [
        {"Shift": ImperfectLsst.shifts[shift].title}
        | {heading: format_coverage(scores[name][shift]) for heading, name in headings.items()}
        for shift in ("none", *IMPERFECTION_SHIFTS)
    ]
)

# %% [markdown]
# ## Findings

# %% tags=["remove-input"]
from lensutils.claims import make_findings_table

make_findings_table(beyond.evaluate_mitigation_claims(experiment), project)

# %% [markdown]
# These results are for small networks, one split into groups, one choice of ranges and one true mass function. Hierarchical inference of the nuisance parameters' distribution together with f_sub might do better, and we have not tried it.

# %% tags=["remove-cell"]
from lensutils.core import quote
from lensutils.experiments.filipp import RatioExperiment

tempering_index = np.flatnonzero(baseline.widths <= beyond.TARGET_WIDTH_RATIO * baseline_width)[-1]
failed = [shift for shift in SCORED_SHIFTS if not baseline.shifts[shift].passed[tempering_index]]
mean_mass_removed = RatioExperiment(project, mean_mass_removed=True).load_results(["none"])["none"]
mean_mass_removed_width = mean_mass_removed.get_sigma(500)[..., F_SUB_INDEX].mean()
broadened_widths = [
    scores[group][group].sigma[UNTEMPERED, F_SUB_INDEX] for group in NUISANCE_GROUPS
]
recalibrated_width = mitigations["Recalibrated (post hoc)"].widths[UNTEMPERED]
config = experiment.ratios.config
quote(
    remedy_plain=baseline.pass_counts[UNTEMPERED],
    remedy_widened=mitigations["Broadened"].pass_counts[UNTEMPERED],
    remedy_recalibrated=mitigations["Recalibrated (post hoc)"].pass_counts[UNTEMPERED],
    remedy_seen=mitigations["Recalibrated, own group (post hoc)"].pass_counts[UNTEMPERED],
    remedy_recalibrated_cost=f"{recalibrated_width / baseline_width:.1f}",
    remedy_own_costs=" and ".join(f"{width / baseline_width:.1f}" for width in broadened_widths),
    remedy_blind_cost=f"{mean_mass_removed_width / baseline_width:.0f}",
    remedy_tempered=baseline.pass_counts[tempering_index],
    remedy_failed=", ".join(TABLE_3[shift].title for shift in failed),
    remedy_error=f"{0.5 / (config.shifted_count / 500) ** 0.5:.0%}",
    remedy_catalogues=config.shifted_count // 500,
    remedy_target_rows=beyond.TARGET_PASS_COUNT,
    remedy_target_width=beyond.TARGET_WIDTH_RATIO,
    remedy_calibration=f"{experiment.calibration_image_count:,}",
    remedy_seeds=config.seed_count,
)
