# %% [markdown]
# # An out-of-distribution test
#
# **Can the observed images alone reveal a distribution shift before it biases the inference?** They can for {glue:text}`alarm_caught` of the {glue:text}`alarm_harmful` harmful shifts in Tables 3 and 4 of {cite:t}`filipp`, against our target of 90%. For some shifts the test needs slightly more lenses than the bias does to appear, and it almost never detects a wrong density profile of the subhaloes.

# %% tags=["parameters"]
profile: str = "standard"
root: str = None

# %% tags=["remove-cell"]
from lensutils.workflow import convert_parameters

convert_parameters(globals())

# %%
import numpy as np

from lensutils import Alarm
from lensutils.core import make_table
from lensutils.experiments import beyond
from lensutils.mocks.surveys import Lsst
from lensutils.workflow import Project

project = Project(profile, root)
experiment = beyond.AlarmExperiment(project)

# %% [markdown]
# ## The method
#
# Data are [*out of distribution*](#primer-sbi) if they differ statistically from the simulations on which a network was trained. To test for this, we reduce each image to a vector of *summaries*: the activations of the network's last hidden layer, the level and noise of the sky, the flux and angular harmonics in annuli, and the power spectrum.
#
# The summaries are *whitened*, or rescaled to be uncorrelated with unit variance, and transformed to have light tails, which gives a feature vector $\phi(D)$ for an image $D$. A catalogue of $N$ lenses is then compared with the simulations through
#
# $$T = N \left\lVert P \left( \frac{1}{N} \sum_{i=1}^N \phi(D_i) - \langle \phi \rangle_\mathrm{sim} \right) \right\rVert^2 .$$
#
# This distance between mean features is known as a *maximum mean discrepancy*. The projection $P$ is needed because the simulations span the whole prior of the subhalo parameters, whereas a real catalogue has a single true value. We regress $\phi$ on the simulations' true parameters, and $P$ removes every direction in which its mean depends on them. The test never uses the true parameters of the catalogue.
#
# Two further statistics respond to a change in a single summary, and in the lenses' distance from the mean. Each of the three is divided by its expected variance, and ranked among random catalogues of held-out simulations. The most extreme rank gives the p-value, and the test *rejects* the catalogue if p ≤ 0.05.
#
# The class `Alarm` implements the test. Here it examines 20 lenses with no shift, with steeper source profiles, and with truncated subhaloes.

# %% tags=["nbval-ignore-output"]
estimator = experiment.ratios.load_estimator()
simulations = Lsst().simulate(300 if profile == "quick" else 1500, seed=1)
truth = np.column_stack([simulations["f_sub"], simulations["beta"]])
alarm = Alarm(beyond.compute_summaries(estimator, simulations["images"]), truth)
for shift in "none", "sersic_index", "tnfw_density":
    images = Lsst().at(0.05, -0.9).shifted(shift).simulate(20, seed=2)["images"]
    print(f"{shift}: p = {alarm(beyond.compute_summaries(estimator, images)).p_value:.2g}")

# %% [markdown]
# ## False positives
#
# A *false positive* is the rejection of a catalogue that has no shift. With a reference of {glue:text}`alarm_lsst` LSST or {glue:text}`alarm_hst` HST simulations, the test rejects {glue:text}`alarm_false` of such catalogues overall. Each point below counts up to 1,000 disjoint catalogues of new lenses.

# %% tags=["hide-input"] mystnb={"figure": {"name": "alarm-false-positives", "caption": "The false positive rate should lie in the grey bar for every true population and every catalogue size. The control omits the projection, and so rejects large catalogues merely for having one value of the subhalo parameters."}, "image": {"alt": "Eight panels of the false positive rate against catalogue size, one for each true population. The test's blue points stay near five per cent, while the control's orange crosses rise steeply with size in most panels."}}
beyond.plot_false_positive_rates(experiment.false_positive_rates)

# %% [markdown]
# Of the {glue:text}`alarm_trials` points, {glue:text}`alarm_discrepant` differ significantly from 5%, allowing for the number of comparisons: {glue:text}`alarm_off`. A few lenses say little about their population, so the expected variance is only approximate for small catalogues. The control's rate reaches {glue:text}`alarm_naive`.
#
# ## Is a shift detected before it matters?
#
# Both the bias and the evidence for a shift grow with the number of lenses, so we compare two catalogue sizes:
#
# - The *detection size* is that at which the test has a *power* of 80%, meaning that it rejects 80% of shifted catalogues.
# - The *bias size* is that at which the bias reaches about 2σ, so that half of the 95% credible regions exclude the truth.
#
# Table 3 is tested on the first [ratio network](filipp_ratio.ipynb), and Table 4 on the [posterior network on pixels](filipp_posterior.ipynb), without sequential rounds. A shift is *harmful* if it at least halves the bias size. With no shift, neither network's bias reaches 2σ in the largest catalogues that we test, so every shift with a finite bias size counts as harmful.

# %% tags=["hide-input"] mystnb={"figure": {"name": "alarm-power", "caption": "The test is in time where the circle is not to the right of the square. Red shifts are detected too late, and grey ones are harmless. The last panel applies the shifts that the paper omits to the ratio estimator."}, "image": {"alt": "Three stacked charts with one row for each shift and the number of lenses on a logarithmic axis. A line in each row joins a circle at the detection size to a square at the bias size."}}
beyond.plot_detections(experiment.detections)


# %% tags=["hide-input"]
def format_size(size, max_size):
    return f"{size:,.0f}" if np.isfinite(size) else f"over {max_size:,}"


def format_row(result):
    has_power = result.bias_size <= result.max_detection_size
    in_time = "yes" if result.is_detected_in_time else "no"
    return {
        "Shift": f"{result.table}: {result.title}",
        "Detection size": format_size(result.detection_size, result.max_detection_size),
        "Bias size": format_size(result.bias_size, result.max_bias_size),
        "Power at the bias size": f"{result.power:.0%}" if has_power else "",
        "In time": in_time if result.is_harmful else "not harmful",
    }


make_table([format_row(result) for result in experiment.detections])

# %% [markdown]
# **A catalogue that passes the test may still be biased.** The test misses these shifts: {glue:text}`alarm_blind`. At their bias sizes its power is {glue:text}`alarm_blind_power`, which is close to its false positive rate. A different subhalo profile changes the images much as a different subhalo abundance does, and the projection removes exactly such changes.
#
# The test is late for these shifts: {glue:text}`alarm_late`. They bias the inference within a handful of lenses, but all are detected by {glue:text}`alarm_latest` lenses, so a catalogue of useful size would be rejected. Of the harmful shifts that [the paper omits](beyond_shifts.ipynb), {glue:text}`alarm_others` are detected in time.
#
# **A rejection does not imply a bias.** Of the harmless shifts, the test also detects {glue:text}`alarm_needless`.
#
# Both sizes come from resampling one set of lenses for each shift and are rounded up, so a difference of one lens is not significant. We designed the test on unshifted lenses, knowing the paper's list of shifts, and did not change it after running them. [Part IV](your_estimator.ipynb) applies it to your own summaries.
#
# ## Findings

# %% tags=["remove-input"]
from lensutils.claims import make_findings_table

make_findings_table(beyond.evaluate_alarm_claims(experiment), project)

# %% tags=["remove-cell"]
from lensutils.core import quote


def format_detected(results):
    return f"{sum(result.is_detected_in_time for result in results)} of {len(results)}"


detections = experiment.detections
harmful = beyond.classify_harmful_shifts(experiment)
late = harmful["late"]
undetected = harmful["undetected"]
imperfections = [result for result in detections if result.table == beyond.IMPERFECTION_TABLE]
harmless = [result for result in detections if not result.is_harmful]
rates = experiment.false_positive_rates
discrepant = beyond.select_discrepant_rates(experiment)
rejection_count = sum(rate.rejection_count for rate in rates)
quote(
    alarm_harmful=sum(map(len, harmful.values())),
    alarm_caught=len(harmful["in_time"]),
    alarm_late=", ".join(result.title for result in late) or "no row",
    alarm_latest=f"{max((result.detection_size for result in late), default=0):.0f}",
    alarm_blind=" and ".join(result.title for result in undetected) or "no row",
    alarm_blind_power=" and ".join(f"{result.power:.0%}" for result in undetected) or "none",
    alarm_off="; ".join(map(str, discrepant)) or "none",
    alarm_false=f"{rejection_count / sum(rate.catalogue_count for rate in rates):.1%}",
    alarm_lsst=f"{experiment.lsst_test.reference.lens_count:,}",
    alarm_hst=f"{experiment.hubble_test.reference.lens_count:,}",
    alarm_trials=len(rates),
    alarm_discrepant=len(discrepant),
    alarm_naive=f"{max(rate.naive_rejection_count / rate.catalogue_count for rate in rates):.0%}",
    alarm_others=format_detected([result for result in imperfections if result.is_harmful]),
    alarm_needless=sum(np.isfinite(result.detection_size) for result in harmless),
)
