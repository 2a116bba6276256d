# %% [markdown]
# # The neural posterior estimator
#
# **Can a posterior network measure the abundance of subhaloes, Σ_sub, from an image's pixels when nothing is shifted?** It can: after minutes of training on one CPU core, its estimates have a correlation of {glue:text}`pixel_correlation` with the true Σ_sub, and its stated uncertainties match its errors. It is our stand-in for the much larger network of {cite:t}`filipp`. For comparison, a network that is given the residual of a fitted lens model reaches {glue:text}`residual_correlation`.

# %% tags=["parameters"]
profile: str = "standard"
root: str = None
galaxies: str = "ellipticals"  # or a path to real ones

# %% tags=["remove-cell"]
from lensutils.workflow import convert_parameters

convert_parameters(globals())

# %%
from dataclasses import replace

import numpy as np

from lensutils.core import make_table
from lensutils.diagnostics import bootstrap_interval
from lensutils.experiments import filipp
from lensutils.mocks.surveys import PARAMETERS, Normal
from lensutils.neural import SIGMA_SUB_INDEX, fit_smooth_model
from lensutils.workflow import Project

project = Project(profile, root)
experiment = filipp.PosteriorExperiment(project, galaxies)

# %% [markdown]
# ## One lens
#
# In [neural posterior estimation](#primer-sbi), a network maps an image $D$ to a probability density $q(\theta \mid D)$ of the lens's parameters $\theta$. Training minimises the mean of $-\ln q$ over lenses that the [HST simulator](filipp_hubble.ipynb) draws from the prior $p(\theta)$, and the best possible $q$ is then the posterior. As in the paper, the network gives one Gaussian for Σ_sub, in kpc⁻², and one for each of the host's eight parameters, which are its Einstein radius, slope, centre, ellipticity and shear.

# %% tags=["nbval-ignore-output"]
lens = experiment.simulator.simulate([0], seed=0)
posterior = experiment.load_estimator()(lens["images"])
for name in ("einstein_radius", "slope", "sigma_sub"):
    mean = posterior.mean[0, PARAMETERS.index(name)]
    sigma = posterior.sigma[0, PARAMETERS.index(name)]
    print(f"{name}: {mean:.4f} ± {sigma:.4f}; the true value is {lens[name][0]:.4f}")

# %% [markdown]
# ## The pixel network
#
# Subhaloes change a typical pixel of an arc by less than its noise, whereas the host and the source change it by tens of times the noise. The paper leaves a deep convolutional network to find so small a signal, with a code {cite:p}`wagnercarena2024` that was written for training on accelerators. Our *pixel network* also reads the image alone and fits no lens or source, but four ingredients let it learn on a laptop.
#
# **Polar coordinates.** We fit a circle to the light, and find the ring's *ridge*, which is the brightness-weighted radius at each of 64 angles $\phi$. The image is resampled at 15 radial offsets from that ridge. These brightnesses, the ridge's radius and the circle's centre are the network's input. Its six residual blocks convolve along $\phi$ only, so that what they learn on one part of the ring applies to every other part.

# %% tags=["hide-input"] mystnb={"figure": {"caption": "The line on the left is the ridge. Unrolling the image along it turns curved arcs into one straight band, in which subhaloes leave ripples that are too faint to see here."}, "image": {"alt": "An Einstein ring with a closed line along its brightest part, beside a wide panel in which the same ring is a horizontal band of varying brightness."}}
filipp.plot_unrolled_ring(lens["images"][0])

# %% [markdown]
# **A high-pass input.** The host and the source mostly make low *harmonics* $e^{im\phi}$ around the ring. The network receives a second copy of its input in which harmonic $m$ is multiplied by $20\,(1 - e^{-m^2/128})$, so that fine ripples are as large as the smooth light.
#
# **Deflection labels.** One value of Σ_sub for each image is little to learn from. During training the network must therefore also predict the subhaloes' radial and tangential deflection along the ridge, in four bands of harmonics from 3 to 21. With these labels $t$, compressed by an arsinh, and their predictions $\hat t$, the loss is
#
# $$\mathcal L = -\ln q(\Sigma_\mathrm{sub} \mid D) - 0.02 \ln q(\theta_\mathrm{host} \mid D) + 10 \left\langle (\hat t - t)^2 \right\rangle .$$
#
# **A noise curriculum.** The {glue:text}`pixel_images` training images are stored without noise. Each *pass* of an image through the network adds new noise and one of the square's eight symmetries. The noise starts at 0.3 times its real level, and reaches that level halfway through the training.
#
# To measure what each ingredient gives, we repeat a short training without it, on the same lenses and with the same seed.

# %% tags=["hide-input"] mystnb={"figure": {"caption": "Each point is one epoch, tested on validation lenses at the real noise level. Without deflection labels the network learns almost nothing of Σ_sub, and the full training is still improving when it ends. A short training is ahead at equal passes because its learning rate and noise reach their final values sooner."}, "image": {"alt": "Curves of correlation against the number of image passes on a logarithmic axis: one long curve for the full training, and five short ones to its left."}}
curves = filipp.load_ingredient_curves(project)
filipp.plot_learning_curves(curves)

# %% tags=["hide-input"]
make_table(
    [
        {
            "Training": title,
            "Image passes": f"{curve['passes'][-1]:,}",
            "Final correlation": f"{curve['correlation'][-1]:.2f}",
        }
        for title, curve in curves.items()
    ]
)

# %% [markdown]
# The deflection labels are essential, and the high-pass input gives a smaller gain. The curriculum and the ridge change the correlation by no more than its sampling error of about 0.01, so at this length they give nothing that we can measure. We have not tested the polar coordinates alone, nor repeated the short trainings with another seed.
#
# ## The residual network, for comparison
#
# Our second estimator is given more physics. It has three steps, none of which sees the true parameters.
#
# 1. A plain convolutional network estimates the host's parameters from the pixels.
# 2. Starting from that estimate, we fit a smooth model $M$ to the 3,072 brightest pixels. It has a power-law host with shear, a nearly elliptical source and no subhaloes. Its residual is $R = (D - M) / \sigma$, where $\sigma$ is each pixel's noise.
# 3. The *residual network*, trained on {glue:text}`fitted_images` images, reads the fitted parameters and the residual's power $\left\langle (K_s * R)^2 \right\rangle_b$. Here $K_s$ is a Gaussian kernel with a width of 1, 2, 4 or 8 pixels, or a filter matched to a subhalo of that size, and the average is over one of four bins $b$ of brightness.

# %% tags=["hide-input"] mystnb={"figure": {"caption": "Subhaloes leave patches in the residual of a smooth fit, which is otherwise close to noise. A spiral source leaves a far stronger pattern, because the fitted source is elliptical."}, "image": {"alt": "A lensed image beside three maps of its fit's residual: noise without subhaloes, a few patches with subhaloes, and strong streaks with a spiral source."}}
smooth = replace(experiment.simulator, sigma_sub=Normal(0, 0))
simulators = {
    "No subhaloes": smooth,
    "Σ_sub = 0.004": replace(experiment.simulator, sigma_sub=Normal(4e-3, 0)),
    "None, spiral source": smooth.shifted("spirals"),
}
images = np.concatenate(
    [simulator.simulate([0], seed=0)["images"] for simulator in simulators.values()]
)
starts = experiment.load_estimator()(images).mean
filipp.plot_fit_residuals(images[1], dict(zip(simulators, map(fit_smooth_model, images, starts))))

# %% [markdown]
# ## Are the networks informative and calibrated?
#
# We apply both networks to {glue:text}`posterior_held_out` *held-out* lenses, which are new draws from the prior. They are separate from the validation lenses above, on which we chose the pixel network's settings.

# %% tags=["hide-input"] mystnb={"figure": {"caption": "Both networks follow the true Σ_sub, and shrink towards the prior's mean as a posterior mean should."}, "image": {"alt": "Two scatter plots of estimated against true subhalo abundance. Both clouds rise, but less steeply than the diagonal."}}
residual = filipp.PosteriorExperiment(project, galaxies, network="residual")
held_out = {"Pixels": experiment.load_held_out(), "Residual": residual.load_held_out()}
predictions = {
    name: (1e3 * lenses["truth"][:, SIGMA_SUB_INDEX], 1e3 * lenses["mean"][:, SIGMA_SUB_INDEX])
    for name, lenses in held_out.items()
}
filipp.plot_sensitivity(predictions, f"{filipp.SIGMA_SUB_LABEL} {filipp.SIGMA_SUB_UNIT}")

# %% [markdown]
# A network is *calibrated* if its stated uncertainties match its errors. The errors then have a root mean square (rms) of one posterior standard deviation σ, and 68% and 95% of them lie within 1σ and 2σ. The last three columns apply this test to the pixel network.


# %% tags=["hide-input"]
def compute_correlation(network, column):
    lenses = held_out[network]
    return np.corrcoef(lenses["mean"][:, column], lenses["truth"][:, column])[0, 1]


lenses = held_out["Pixels"]
errors = np.abs(lenses["mean"] - lenses["truth"]) / lenses["sigma"]
make_table(
    [
        {
            "Parameter": name,
            "Correlation, pixels": f"{compute_correlation('Pixels', column):.3f}",
            "Correlation, residual": f"{compute_correlation('Residual', column):.3f}",
            "Median σ": f"{np.median(lenses['sigma'][:, column]):.2g}",
            "Rms error, in σ": f"{np.sqrt(np.mean(error**2)):.2f}",
            "Within 1σ and 2σ": f"{np.mean(error < 1):.0%}, {np.mean(error < 2):.0%}",
        }
        for column, (name, error) in enumerate(zip(PARAMETERS, errors.T))
    ]
)

# %% [markdown]
# ## What do the sequential rounds add?
#
# *Sequential* neural posterior estimation (SNPE) trains a copy of the network further for each target. A round draws {glue:text}`round_draws` new lenses from a *proposal* $\tilde p(\theta)$, which is the target's current posterior. Training on those lenses would count the target's image twice, so the loss is $-\ln \tilde q$, with
#
# $$\tilde q(\theta \mid D) \propto q(\theta \mid D)\, \frac{\tilde p(\theta)}{p(\theta)} .$$
#
# The network's $q$ then remains a posterior under the original prior. We run two such rounds for each *target*, which is a lens to be analysed. The table gives the resulting gain in $\ln q$ at the true parameters, in *nats* (units of the natural logarithm) for each target, with a 95% bootstrap interval. The rounds use this loss alone, without deflection labels. The shifts are those of [Table 4](#filipp-table-4).


# %% tags=["hide-input"]
def format_gains(names):
    arrays = {
        key: np.concatenate([targets[name][key] for name in names]) for key in targets["none"]
    }
    truth = arrays.pop("truth")
    first, last = (
        filipp.make_posteriors({key: values[:, index] for key, values in arrays.items()})
        for index in (0, -1)
    )
    gain = last.compute_log_ratio(truth) - first.compute_log_ratio(truth)
    seeds = list(range(experiment.config.target_count)) * len(names)
    sigma_sub_gain = bootstrap_interval(np.mean, gain[:, SIGMA_SUB_INDEX], seeds)
    host_gain = bootstrap_interval(np.mean, gain[:, :SIGMA_SUB_INDEX].sum(axis=1), seeds)
    width_ratio = np.median((last.sigma / first.sigma)[:, SIGMA_SUB_INDEX])
    return {
        "Targets": len(gain),
        "Gain for Σ_sub": f"{sigma_sub_gain:+.2f}",
        "Gain for the host": f"{host_gain:+.2f}",
        "σ of Σ_sub, last round over first": f"{width_ratio:.2f}",
    }


targets = experiment.load_targets()
groups = {
    "No shift": ["none"],
    "Other Einstein radii": ["bigger_einstein_radius", "smaller_einstein_radius"],
    "The other four shifts": ["nfw", "spirals", "blobs", "split"],
}
make_table([{"Test cases": title} | format_gains(names) for title, names in groups.items()])

# %% [markdown]
# **With no shift, the rounds give no measurable gain at this scale.** The first training gains {glue:text}`first_round_gain` nats over the prior for Σ_sub, and the rounds leave that posterior as wide as it was. They do help with the other Einstein radii, which lie in the prior's tails, where the first training had few lenses. The rounds are far smaller than the first training, so the result does not show that larger ones would fail.
#
# ## Hierarchical inference
#
# One lens says little about Σ_sub, so the paper combines a *catalogue* of ten. *Hierarchical inference* assumes that their values come from a Gaussian population, and infers its mean $\mu$ and scatter $s$. The paper's eq. 9 divides the training prior out of each lens's posterior and puts that population in its place:
#
# $$p(\mu, s \mid \{D_k\}) \propto p(\mu, s) \prod_k \int \frac{q(\Sigma \mid D_k)}{p(\Sigma)}\, \mathcal N(\Sigma \mid \mu, s)\, \mathrm d\Sigma .$$
#
# Our targets have $\mu = 0.0015$ and $s = 0.0002$ kpc⁻², whereas the training prior has a mean of 0.002 and a width of 0.001. The *hyperprior* $p(\mu, s)$ is uniform in $\mu$ and in $\ln s$. The paper samples this posterior by Markov chain Monte Carlo with the package emcee, and a quadrature on a grid gives the same answer.

# %% tags=["nbval-ignore-output"]
hierarchy = experiment.load_hierarchies()["none"]  # one catalogue, after the sequential rounds
means, scatters = hierarchy.sample(np.random.default_rng(0)).T
print(f"emcee: {means.mean():.5f} ± {means.std():.5f}")
print("quadrature: {:.5f} ± {:.5f}".format(*hierarchy.estimate))

# %% [markdown]
# ### A posterior that is not Gaussian
#
# With the paper's Gaussian posteriors, this estimate of $\mu$ is too high although nothing is shifted. A Gaussian has the wrong shape for two reasons. Every negative Σ_sub gives a lens without subhaloes, so the likelihood must be constant below zero. The noise in the number of subhaloes also grows with Σ_sub, which skews the likelihood. The pixel network's posterior of Σ_sub therefore has a form with both properties:
#
# $$\ln \frac{q(\Sigma \mid D)}{p(\Sigma)} = \text{const} + \sum_{k=1}^{3} c_k\, \frac{\mathrm{He}_k(u)}{k!}, \qquad u = 3 \sqrt{\frac{\max(\Sigma, 0)}{0.001\ \mathrm{kpc}^{-2}} + \frac14} - \frac92 .$$
#
# Here $\mathrm{He}_k$ is a Hermite polynomial. The coefficients $c_k$ are polynomials of the mean and log width of the network's Gaussian. We fit them once, by maximising $\ln q$ on validation lenses from the prior, and every result of the pixel network in this book uses them.
#
# The table tests this form without sequential rounds, beside a Gaussian with the same mean and width. Biases and widths are those of $\mu$, in 0.001 kpc⁻², and each ± is one standard error. *Coverage* is the fraction of catalogues whose 95% credible region contains the true population. The last two columns regroup the same lenses into catalogues of 50, and into one.


# %% tags=["hide-input"]
def make_population_row(result):
    estimates = filipp.PopulationEstimates.from_predictions(result, experiment.config.target_count)
    larger = filipp.PopulationEstimates.from_predictions(result, min(50, len(result["mean"])))
    pooled = filipp.PopulationEstimates.from_predictions(result, len(result["mean"]))
    error = estimates.bias.std(ddof=1) / estimates.bias.size**0.5
    return {
        "Catalogues": estimates.bias.size,
        "Mean bias": f"{1e3 * estimates.bias.mean():+.3f} ± {1e3 * error:.3f}",
        "Median width": f"{1e3 * np.median(estimates.sigma):.2f}",
        "Coverage": f"{np.mean(estimates.credible_level < 0.95):.0%}",
        "Bias, catalogues of 50": f"{1e3 * larger.bias.mean():+.3f}",
        "Bias, all lenses": f"{1e3 * pooled.bias[0]:+.3f} ± {1e3 * pooled.sigma[0]:.3f}",
    }


unshifted = experiment.load_predictions("none", size_factor=5)
# Eq. 9 diverges for a Gaussian that is much wider than the prior.
gaussian = {"mean": unshifted["mean"], "sigma": unshifted["sigma"].clip(max=1e-3)}
rows = {
    "Pixel network": make_population_row(unshifted),
    "Pixel network, Gaussian": make_population_row(gaussian),
    "Residual network, Gaussian": make_population_row(residual.load_predictions("none")),
}
make_table([{"Posterior of one lens": title} | row for title, row in rows.items()])

# %% [markdown]
# With all lenses combined, the pixel network's bias in that unit is {glue:text}`pooled_bias`, so its likelihood has no bias in the mean that we can measure, although it then underestimates the population's scatter. Catalogues of ten still have a mean bias of {glue:text}`catalogue_bias`, against {glue:text}`gaussian_bias` with a Gaussian. That remainder is a fraction of one catalogue's width and shrinks for larger catalogues, as expected if it comes from taking the mean of a skewed posterior.
#
# ## Differences from the paper
#
# The paper's network convolves the image on its square grid, and needs neither a ring nor extra labels. Ours is far smaller, and its polar coordinates assume that the arcs lie near one circle. The two may therefore rely on different features of an image, and fail under different shifts. The `paper` profile defines a deep network of the paper's kind, which we have not trained. [Departures](../book/departures.md#the-posterior-estimator) lists the other differences.

# %% tags=["remove-cell"]
from lensutils.core import quote

log_ratios = filipp.make_posteriors(lenses).compute_log_ratio(lenses["truth"])
quote(
    pixel_correlation=f"{compute_correlation('Pixels', SIGMA_SUB_INDEX):.2f}",
    residual_correlation=f"{compute_correlation('Residual', SIGMA_SUB_INDEX):.2f}",
    pixel_images=f"{experiment.training.image_count:,}",
    fitted_images=f"{residual.training.image_count:,}",
    posterior_held_out=f"{experiment.config.held_out_count:,}",
    round_draws=f"{experiment.config.draw_count:,}",
    first_round_gain=f"{log_ratios[:, SIGMA_SUB_INDEX].mean():.2f}",
    catalogue_bias=rows["Pixel network"]["Mean bias"],
    pooled_bias=rows["Pixel network"]["Bias, all lenses"],
    gaussian_bias=rows["Pixel network, Gaussian"]["Mean bias"],
)
