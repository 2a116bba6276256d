# %% [markdown]
# # Your estimator
#
# **How many lenses can my estimator take before a shift biases it?** An *estimator* infers a parameter from an image, and a *distribution shift* is any difference between its training simulations and the data (see [the primer](#primer-sbi)). `lensutils audit` measures each shift's bias from a file of predictions, so your estimator stays in its own environment, and may be trained on any simulator. This page audits {glue:text}`audit_subject`, and finds a bias in {glue:text}`audit_biased` of its {glue:text}`audit_rows` test cases.
#
# ```bash
# lensutils audit predictions.npz --figure audit.png
# lensutils audit predictions.csv --uniform-prior 0.001 0.2 --json
# lensutils run your_estimator -p file predictions.csv -p prior_low 0.001 -p prior_high 0.2
# ```
#
# The first two commands print the audit, and the third runs this page on your file, with the parameters below. [The reference](../book/estimators.md#lensutils-audit) describes the file formats.

# %% tags=["parameters"]
from lensutils.workflow import PositiveOrInfinite

file: str = None  # an .npz of log ratios or posterior samples, or a table of posteriors
truth: str = None  # the file from `lensutils simulate`, if the predictions hold no truth
prior_low: float = None  # the bounds of the posteriors' prior, if it is uniform
prior_high: float = None
prior_mean: float = None  # or its mean and sigma, if it is Gaussian
prior_sigma: PositiveOrInfinite = None

simulated: str = None  # an .npz of summaries and their truth, for the out-of-distribution test
real: str = None  # an .npz of the real images' summaries

profile: str = "standard"
root: str = None

# %% tags=["remove-cell"]
from lensutils.workflow import convert_parameters

convert_parameters(globals())

# %%
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from lensutils import Refusal
from lensutils.core import make_table, quote

is_mock = file is None
for names in ("prior_low", "prior_high"), ("prior_mean", "prior_sigma"), ("simulated", "real"):
    if [globals()[name] for name in names].count(None) == 1:
        raise Refusal(f"Give both {' and '.join(names)}, or neither.")
if is_mock and (truth or simulated or prior_mean is not None or prior_low is not None):
    raise Refusal("Name your predictions too, with -p file PATH.")

# %% [markdown]
# ## An example estimator
#
# If you give no file, this page audits an estimator of f_sub, the fraction of a lens's mass that is in subhaloes. It is a least-squares fit to the flux in eight annuli of [simulated LSST images](filipp_lsst.ipynb), written in plain NumPy. It reports the scatter of that fit as every lens's uncertainty. Like any estimator that minimises the squared error, it approximates the posterior mean, so it is pulled towards the mean of its training set.

# %%
ring_masks = np.hypot(*np.indices((64, 64)) - 31.5).ravel() // 2 == np.arange(8)[:, None]


def compute_summaries(images):
    ring_fluxes = images.reshape(len(images), -1) @ ring_masks.T.astype(float)
    total_flux = ring_fluxes.sum(axis=1, keepdims=True)
    return np.hstack([ring_fluxes / total_flux, np.log(total_flux / 1e6)])


def compute_features(images):
    first, second = compute_summaries(images).T[np.array(np.triu_indices(9))]
    return (first * second).T


if is_mock:
    from lensutils import simulate  # as `lensutils simulate` does

    print("No file was given, so this estimator and its predictions are a mock.")
    lens_count = 100 if profile == "quick" else 500
    training = simulate("nre", 6 * lens_count, seed=1, workers=1)
    features = compute_features(training["images"])
    weights = np.linalg.lstsq(features, training["f_sub"])[0]
    sigma = np.std(features @ weights - training["f_sub"])
    prior_low, prior_high = 0.001, 0.2  # the simulator's uniform prior of f_sub

# %% [markdown]
# ## Its predictions
#
# The file has one line for each lens. The unshifted lenses are the control, and are named `none`. Their true values are drawn from the whole prior, so that the audit can test whether the estimates follow them. The four shifts change the sky's brightness, add an external shear, truncate the subhaloes, and steepen the sources' light profiles.

# %%
if is_mock:
    directory = TemporaryDirectory()
    lines = ["shift,truth,mean,sigma"]
    for shift in "none", "sky_flux", "shear", "tnfw_density", "sersic_index":
        lenses = simulate("nre", lens_count, seed=2, shift=shift, workers=1)
        pairs = zip(lenses["f_sub"], compute_features(lenses["images"]) @ weights)
        lines += [f"{shift},{true:.4f},{mean:.4f},{sigma:.4f}" for true, mean in pairs]
    file = Path(directory.name, "predictions.csv")
    file.write_text("\n".join(lines))
    print(*lines[:3], sep="\n")

# %% [markdown]
# ## The audit
#
# The audit first tests that the estimates follow the truth on the unshifted lenses, because an estimator that ignored the image would look robust to every shift. It then divides the training prior out of each posterior, which leaves the likelihood $L_i$ of lens $i$. With true values $\vartheta_i$, the bias $b$ is the common offset that maximises the summed log likelihood:
#
# $$b = \arg\max_\delta \sum_i \ln L_i(\vartheta_i + \delta).$$
#
# If one lens constrains $\vartheta$ to $\pm\sigma$, this bias becomes a 2σ error in a catalogue of about $(2\sigma/b)^2$ lenses, which we call the number of *usable lenses*.

# %%
from lensutils.diagnostics import Audit, evaluate_shifts, read_predictions

prior = None if prior_mean is None else (prior_mean, prior_sigma)
uniform_prior = None if prior_low is None else (prior_low, prior_high)
likelihoods = read_predictions([Path(file)], [Path(truth)] if truth else [], prior, uniform_prior)
audit = Audit(evaluate_shifts(likelihoods))
print(audit.format_headline(), *audit.format_notes(), sep="\n")
make_table(audit.format_rows())

# %% mystnb={"figure": {"name": "audit", "caption": "A shift is harmful where its bias is far from zero, and few lenses are then usable. Bars are 95% intervals. Where no bias is found, the test sample sets only a lower limit on the usable lenses."}, "image": {"alt": "Three panels with one row for each shift, which plot the bias, the coverage and the number of usable lenses as points with error bars."}}
from lensutils.studies.estimators import plot_audit

plot_audit(audit)

# %% [markdown]
# | Column | Meaning |
# |---|---|
# | Bias | The offset $b$, with its 1σ error. A pull towards the prior does not count as a bias. |
# | Scatter / width | The scatter of catalogues' estimates, divided by the uncertainty that they report. An overconfident estimator has a value above 1. |
# | 95% covers | The *coverage*: the fraction of disjoint catalogues whose 95% likelihood interval contains the truth. |
# | Usable lenses | The size of the catalogue in which the bias reaches 2σ. |
#
# **`no bias found` does not mean that the estimator is unbiased.** It applies only to the shifts that you tested, and only up to the lower limit on usable lenses. If there is no bias, that limit grows in proportion to the number of test lenses.
#
# ## Testing real images for a shift
#
# The true parameters of real lenses are unknown, so their bias cannot be measured. But we can test whether they are *out-of-distribution*, that is, distinguishable from the simulations. [This test](beyond_alarm.ipynb), which the package calls `Alarm`, takes any *summary statistics* of the images, such as a network's last layer. Give it the simulations' `truth` too. Otherwise it would reject a catalogue merely for having one f_sub, where the simulations span the whole prior. In the example, the lenses that stand in for real ones have f_sub = 0.05, and steeper sources than the training set.

# %%
from lensutils.diagnostics import run_alarm_on_files

if is_mock:
    simulated = Path(directory.name, "simulated.npz")
    real = Path(directory.name, "real.npz")
    parameters = np.column_stack([training["f_sub"], training["beta"]])
    np.savez(simulated, summaries=compute_summaries(training["images"]), truth=parameters)
    lenses = simulate("nre", 30, seed=3, shift="sersic_index", fixed={"f_sub": 0.05})
    np.savez(real, summaries=compute_summaries(lenses["images"]))
print(run_alarm_on_files(Path(simulated), Path(real)) if real else "No summaries were given.")

# %% [markdown]
# The same test on the command line is `lensutils audit --simulated simulated.npz --real real.npz`.
#
# ## Without files
#
# If your estimator runs in the same environment as lensutils, pass it to `audit` as a function, which then simulates the lenses for you.
#
# ```python
# from lensutils import audit
#
# def estimator(images):
#     return compute_features(images) @ weights, np.full(len(images), sigma)
#
# report = audit(estimator, "nre", ["shear", "psf"], count=1000, uniform_prior=(0.001, 0.2))
# print(report, report["shear"].usable_lenses)
# ```
#
# The function may also return [posterior samples](../book/estimators.md#from-python), as `sbi` draws them.

# %% tags=["remove-cell"]
quote(
    audit_subject="a small mock estimator" if is_mock else "your file",
    audit_biased=sum(result.verdict == "biased" for result in audit.shifts.values()),
    audit_rows=len(audit.shifts),
)
