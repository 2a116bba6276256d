# %% [markdown]
# # The ratio estimator
#
# **Does the neural ratio estimator of {cite:t}`filipp` work when nothing is shifted, and what does it measure?** It works: the 95% credible region from 500 lenses contains the truth in {glue:text}`ratio_covers` of catalogues. However, it responds mainly to the smooth mass that subhaloes add, since removing that mass lowers its correlation with the true f_sub from {glue:text}`ratio_correlation` to {glue:text}`ratio_without_mass`.

# %% tags=["parameters"]
profile: str = "standard"
root: str = None

# %% tags=["remove-cell"]
from lensutils.workflow import convert_parameters

convert_parameters(globals())

# %%
import numpy as np

from lensutils.core import make_table
from lensutils.experiments import filipp
from lensutils.mocks.surveys import Lsst
from lensutils.neural import BETA_INDEX, CATALOGUE_GRID, F_SUB_INDEX
from lensutils.workflow import Project

project = Project(profile, root)
experiment = filipp.RatioExperiment(project)

# %% [markdown]
# ## The method
#
# We want the parameters $\vartheta = (f_\mathrm{sub}, \beta)$ of the [subhalo mass function](#filipp-table-1) from an image $D$. The likelihood is intractable, so we use *simulation-based inference*, in the form of [neural ratio estimation](#primer-sbi) (NRE). A network learns the ratio $r(D \mid \vartheta) = p(D \mid \vartheta) / p(D)$ from simulations. Ours is a small convolutional network that outputs the coefficients $T$ of a polynomial:
#
# $$\ln r(D \mid \vartheta) = T(D) \cdot \phi(\vartheta),$$
#
# $$p(\vartheta \mid D_1, \dots, D_N) \propto p(\vartheta) \exp \Bigl[ \phi(\vartheta) \cdot \sum_{i=1}^N T(D_i) \Bigr] ,$$
#
# where $\phi$ holds products of Legendre polynomials in $\sqrt{f_\mathrm{sub}}$ and β. The posterior of a catalogue of $N$ lenses therefore needs only the sum of their coefficients. Here it is for 200 lenses with f_sub = 0.1 and β = −1.1.

# %%
images = Lsst().at(f_sub=0.1, beta=-1.1).simulate(200, seed=0)["images"]
coefficients = experiment.load_estimator().compute_coefficients(images)
posterior = CATALOGUE_GRID.posteriors(coefficients.sum(axis=0))
for name, mean, sigma in zip(("f_sub", "β"), posterior.mean[0], posterior.sigma[0]):
    print(f"{name} = {mean:.2f} ± {sigma:.2f}")

# %% [markdown]
# The simulator knows the subhaloes $z$ that it drew, so it can compute their exact ratio $r(z \mid \vartheta)$ and its gradient, the *score* $t = \nabla_\vartheta \ln r(z \mid \vartheta)$. The ALICES loss of {cite:t}`brehmer` uses both:
#
# $$L = \bigl\langle -y \ln \hat y - (1 - y) \ln (1 - \hat y) \bigr\rangle + \alpha \bigl\langle \lVert \nabla_\vartheta \ln r(D \mid \vartheta) - t \rVert^2 \bigr\rangle,$$
#
# $$y = \frac{r(z \mid \vartheta)}{1 + r(z \mid \vartheta)} .$$
#
# Here $\hat y$ is the same function of the network's ratio, and α is a small weight. The first average gives half of its weight to each image's true $\vartheta$ and half to draws from the prior, and the second uses only the true one. We train on {glue:text}`ratio_training` images for {glue:text}`ratio_epochs` epochs, and [calibrate](#ratio-calibration) on {glue:text}`ratio_calibration` others. This is repeated with {glue:text}`ratio_seeds` seeds, which share their images.
#
# (ratio-information)=
# ## Is it informative?
#
# An estimator that ignored its images would pass every test of robustness, so we first compare it with a simple baseline. The baseline is a quadratic function of the total flux and of its fractions in eight annuli, calibrated in the same way. We measure the correlation between the posterior mean and the truth for {glue:text}`ratio_held_out` single lenses that were held out of training. We also measure the *log score* $\langle \ln r(D \mid \vartheta_\mathrm{true}) \rangle$, which is the information that one lens gives, in *nats* (units of the natural logarithm). Two rows are for our second training distribution, in which [a source's components share one centre](#lsst-shared-centre).

# %% tags=["hide-input"]
held_out = experiment.load_held_out()
mass_removed = filipp.RatioExperiment(project, mean_mass_removed=True).load_held_out()
names = [f"Network {seed}" for seed in range(experiment.config.seed_count)] + ["Annuli"]
estimators = {name: (held_out, index) for index, name in enumerate(names)}
shared_centre = filipp.RatioExperiment(project, shared_centre=True).load_held_out()
estimators["Network, shared centre"] = shared_centre, 0
estimators["Annuli, shared centre"] = shared_centre, 1
estimators["Network, mean mass removed"] = mass_removed, 0
estimators["Annuli, mean mass removed"] = mass_removed, 1


def format_scores(lenses, index):
    mean = lenses["mean"][index].T
    truth = lenses["truth"].T
    score = lenses["log_score"][index]
    return {
        "Correlation with f_sub": f"{np.corrcoef(mean[F_SUB_INDEX], truth[F_SUB_INDEX])[0, 1]:.2f}",
        "With β": f"{np.corrcoef(mean[BETA_INDEX], truth[BETA_INDEX])[0, 1]:.2f}",
        "Log score": f"{score.mean():.3f} ± {score.std() / score.size**0.5:.3f}",
    }


rows = {name: format_scores(lenses, index) for name, (lenses, index) in estimators.items()}
make_table([{"Estimator": name} | row for name, row in rows.items()])

# %% tags=["hide-input"] mystnb={"figure": {"name": "ratio-sensitivity", "caption": "The posterior mean of f_sub for single held-out lenses. One lens says little, so the mean is rightly pulled from the truth (dotted) towards the centre of the prior. The annuli do nearly as well as the network, and almost no signal remains without the subhaloes' mean mass."}, "image": {"alt": "Three scatter plots of the posterior mean against the true f_sub. The binned average rises gently in the first two panels, and is nearly flat in the third."}}
panels = {
    "Network": (held_out, 0),
    "Annuli": (held_out, -1),
    "Mean mass removed": (mass_removed, 0),
}
predictions = {
    title: (lenses["truth"][:, F_SUB_INDEX], lenses["mean"][index, :, F_SUB_INDEX])
    for title, (lenses, index) in panels.items()
}
filipp.plot_sensitivity(predictions, r"$f_\mathrm{sub}$")

# %% [markdown]
# The annuli cannot see individual subhaloes, and yet they measure f_sub almost as well as the network. The reason is that hundreds of subhaloes together add a smooth disc of mass. Like a [mass sheet](#primer-mass-sheet), it enlarges the ring and magnifies the source, whose size and flux are tightly constrained by the training distribution.
#
# The last two rows test this explanation. There we subtract from the host, inside every circle, the mass that its subhaloes add, and repeat the whole training. The subhaloes are the same, but little of the signal remains. **This estimator therefore measures f_sub mostly through the mean convergence**, which any change in the ring's size, width or brightness can imitate.
#
# (ratio-forecast)=
# ## Could a better network see the subhaloes?
#
# Our target for a network that sees substructure was twice the log score of the annuli, which is {glue:text}`ratio_target`, and a correlation of 0.3 with the mean mass removed. Our network reaches neither. To learn whether the images hold that much information, we make a forecast that needs no network, by linearising each image about its true smooth model. In units of the noise $\epsilon$, the change in the image is
#
# $$d = J \eta + \sum_h n_h r_h + \epsilon .$$
#
# The columns of $J$ are the changes due to each parameter of the host and of every source component, and $\eta$ holds those parameters, with Gaussian priors as wide as Table 1's. The vector $r_h$ is the change due to one subhalo of a given mass and position, and $n_h$ is the Poisson number of such subhaloes, with mean $\bar n_h(\vartheta)$. We approximate the likelihood by a Gaussian with
#
# $$\mu(\vartheta) = \sum_h \bar n_h r_h, \qquad C(\vartheta) = I + J J^\top + \sum_h \bar n_h r_h r_h^\top ,$$
#
# and score its posteriors as we did the network's, averaging over {glue:text}`forecast_lenses` hosts and sources. The table's log scores are for data drawn from that Gaussian. Its correlations are for those data and, in brackets, for Poisson subhaloes.


# %% tags=["hide-input"]
def format_forecast(forecast, is_bright, is_removed):
    scores = forecast["log_score"][:, is_bright, is_removed]
    gaussian, poisson = forecast["correlation"][:, is_bright, is_removed].mean(axis=0)
    score = f"{scores.mean():.2f} ± {scores.std() / scores.size**0.5:.2f}"
    return score, f"{gaussian:.2f} ({poisson:.2f})"


default_forecast = filipp.load_ratio_forecast(project)
sources = {
    "Our default": (default_forecast, 0),
    "Components share one centre": (filipp.load_ratio_forecast(project, shared_centre=True), 0),
    "Each component has magnitude 23.5": (default_forecast, 1),
}
headings = "Log score", "Correlation", "Log score, mean mass removed", "Correlation, removed"
forecasts = {
    name: dict(zip(headings, format_forecast(*source, 0) + format_forecast(*source, 1)))
    for name, source in sources.items()
}
make_table([{"Source": name} | row for name, row in forecasts.items()])

# %% [markdown]
# **For our default sources, the forecast's log score is {glue:text}`forecast_score`, which is below the target**, and our network already has {glue:text}`forecast_fraction` of it. With the mean mass removed, the forecast's correlation is {glue:text}`forecast_removed`, so that target is marginal, and our network falls well short of it.
#
# The forecast is not a strict bound. It is optimistic because it knows $J$ and $r_h$, which depend on the true source. It is pessimistic because it ignores the sharp edges of the uniform priors and the non-Gaussian signal of rare, massive subhaloes.
#
# The answer also depends on details that the paper leaves open. If [the components share one centre](#lsst-shared-centre), the source is smoother and imitates subhaloes less well. If Table 1's magnitude applies to each component and not to their sum, the source is far brighter. Either interpretation would allow the target. However, our network for a shared centre reaches a log score of only {glue:text}`shared_score`, which is {glue:text}`shared_gain` times that of its annuli. In that case the network, and not the images, is probably the limit. We have trained none on the brighter sources.
#
# We also [tried two changes to the training](../book/performance.md#training-the-ratio-network), on a cheaper network. Making it predict the subhaloes' convergence map as well helps, above all with the mean mass removed, whereas starting with less noise does not. Neither reaches a target, so the stored networks use neither.
#
# ## Is it calibrated?
#
# A posterior is *calibrated* if its *coverage*, the fraction of catalogues whose credible region contains the truth, equals the probability of that region. Each catalogue below has its own lenses, with f_sub = 0.05 and β = −0.9.

# %% tags=["hide-input"]
unshifted = experiment.load_results(["none"])["none"]
make_table(
    [
        {
            "Lenses": size,
            "Catalogues": unshifted.is_covered(size).shape[1],
            "Covered at 95%, by each network": ", ".join(
                map(str, unshifted.is_covered(size).sum(1))
            ),
            "By the annuli": unshifted.baseline.is_covered(size).sum(),
            "Posterior σ of f_sub": f"{unshifted.get_sigma(size)[..., F_SUB_INDEX].mean():.4f}",
            "Posterior σ of β": f"{unshifted.get_sigma(size)[..., BETA_INDEX].mean():.3f}",
        }
        for size in filipp.CATALOGUE_SIZES
    ]
)

# %% tags=["hide-input"] mystnb={"figure": {"name": "ratio-coverage", "caption": "Calibrated posteriors follow the dotted diagonal. On the left, all catalogues have the fiducial truth, and on the right each draws its own from the prior. The red curves show that the test detects a bias of one standard deviation in both parameters."}, "image": {"alt": "Two plots of coverage against credible level. The curves for three catalogue sizes and for each network lie close to the diagonal, while the red curves with an injected bias bend away from it."}}
tarp_levels = experiment.load_tarp()[:-1]  # without the annuli
filipp.plot_coverage(unshifted, tarp_levels)

# %% [markdown]
# The right panel uses TARP (tests of accuracy with random points), the coverage test that {cite:t}`filipp` recommend. Its credible regions are circles around random points, and its credible levels are uniformly distributed for a correct posterior. For {glue:text}`tarp_catalogues` catalogues of {glue:text}`tarp_size` lenses, a χ² test of that uniformity gives p = {glue:text}`tarp_p` for the networks, and at most {glue:text}`tarp_planted` with the injected bias.
#
# (ratio-calibration)=
# ## Why the calibration is smooth
#
# A catalogue of 500 lenses multiplies any systematic error of $\ln r$ by 500, so the network's output must be corrected on independent simulations. {cite:t}`brehmer` do this with a pair of histograms at each point of a grid in $\vartheta$, but their noise differs from point to point and is multiplied too. We instead replace $T$ by $AT + b$. The matrix $A$ maximises the posterior density of the true parameters, and $b$ makes the average posterior equal to the prior. The table compares the two methods on a Gaussian toy problem whose ratio is already exact.

# %% tags=["hide-input", "nbval-ignore-output"]
training = experiment.trainings[0]
simulation_count = min(training.calibration_image_count, 100_000)
coverages = filipp.compute_toy_coverages(simulation_count, np.random.default_rng(0))
make_table(
    [
        {"Ratio": name, "Coverage at 95%, for 500 lenses": f"{value:.0%}"}
        for name, value in coverages.items()
    ]
)

# %% [markdown]
# ## Differences from the paper
#
# The paper does not state its network. Ours is far smaller than the ResNet-18 of {cite:t}`brehmer`, on whom it builds, and the `paper` profile has a network of that size. [Departures](../book/departures.md#the-ratio-estimator) lists the other differences.

# %% tags=["remove-cell"]
from lensutils.core import quote
from lensutils.diagnostics import compute_uniformity_p_value

log_scores = held_out["log_score"].mean(axis=1)
forecast_score = default_forecast["log_score"][:, 0, 0].mean()
unbiased_levels, biased_levels = tarp_levels.swapaxes(0, 1)
quote(
    ratio_target=f"{2 * log_scores[-1]:.2f}",
    forecast_lenses=len(default_forecast["log_score"]),
    forecast_score=forecasts["Our default"]["Log score"],
    forecast_fraction=f"{log_scores[0] / forecast_score:.0%}",
    forecast_removed=forecasts["Our default"]["Correlation, removed"],
    shared_score=rows["Network, shared centre"]["Log score"],
    shared_gain=f"{np.divide(*shared_centre['log_score'].mean(axis=1)):.1f}",
    ratio_correlation=rows["Network 0"]["Correlation with f_sub"],
    ratio_without_mass=rows["Network, mean mass removed"]["Correlation with f_sub"],
    ratio_covers=f"{unshifted.is_covered(500).mean():.0%}",
    ratio_training=f"{training.image_count:,}",
    ratio_epochs=training.config.epoch_count,
    ratio_calibration=f"{training.calibration_image_count:,}",
    ratio_seeds=experiment.config.seed_count,
    ratio_held_out=f"{experiment.config.held_out_count:,}",
    tarp_catalogues=f"{tarp_levels.shape[-1]:,}",
    tarp_size=filipp.BLOCK_SIZE,
    tarp_p=", ".join(f"{compute_uniformity_p_value(levels):.2f}" for levels in unbiased_levels),
    tarp_planted=f"{max(map(compute_uniformity_p_value, biased_levels)):.0e}",
)
