# %% [markdown]
# # A primer on strong lensing
#
# **What does an image of a lens measure, and how can that measurement go wrong?** It measures the mass inside the ring of images very well, and almost everything else only under assumptions. This chapter introduces the four ideas that the rest of the book uses: the lens equation, the mass-sheet degeneracy, the signal of a subhalo, and simulation-based inference. It assumes calculus and Bayes' theorem, but no lensing.

# %% tags=["parameters"]
profile: str = "standard"
root: str = None

# %% tags=["remove-cell"]
from lensutils.workflow import convert_parameters

convert_parameters(globals())

# %% [markdown]
# (primer-lens-equation)=
# ## The lens equation
#
# A massive galaxy, the *lens*, deflects the light of a more distant galaxy, the *source*. Light that we see at the angle $\boldsymbol\theta$ on the sky left the source at the angle
#
# $$\boldsymbol\beta = \boldsymbol\theta - \boldsymbol\alpha(\boldsymbol\theta), \qquad \boldsymbol\alpha = \nabla\psi, \qquad \nabla^2\psi = 2\kappa .$$
#
# This is the *lens equation*; {cite:t}`bartelmann2010` reviews its derivation. Here $\boldsymbol\alpha$ is the deflection and $\psi$ the lensing potential. The *convergence* $\kappa$ is the lens's projected mass density, in units of a critical density that depends only on the distances to the lens and the source. Lensing conserves surface brightness, so the image at $\boldsymbol\theta$ is as bright as the source at $\boldsymbol\beta$.
#
# Lensing is *strong* when the equation has several solutions, so that one source has several images. They lie near the *Einstein radius*, inside which the mean convergence is 1. The usual model of a galaxy's mass, its *macro-model*, is an elliptical power law $\kappa \propto r^{1-\gamma}$ with a *slope* $\gamma$ near 2, plus an *external shear* for the tidal field of its neighbours.

# %%
import numpy as np

from lensutils import Geometry, PowerLaw, Shear, find_images, render
from lensutils.physics import Sersic


def make_source(scale=1.0):
    """Return a disc with one bright clump, with every length multiplied by `scale`."""
    disc = Sersic(scale**2, 0.15 * scale, 1.0, 0.7, 1.0, x0=0.08 * scale, y0=0.03 * scale)
    clump = Sersic(0.08 * scale**2, 0.03 * scale, 0.5, x0=0.17 * scale, y0=0.1 * scale)
    return disc + clump


shape = (100, 100)
pixel_scale = 0.04  # arcsec
lens = PowerLaw(1.1, slope=2.0, axis_ratio=0.75, angle=0.4) + Shear(0.04, 1.2)
image = render(lens, make_source(), shape, pixel_scale, psf=None)
points = find_images(lens, 0.08, 0.03).without_central()  # the images of the disc's centre
print("magnifications:", points.magnification.round(1))

# %% tags=["hide-input"] mystnb={"figure": {"name": "primer-arcs", "caption": "A source inside the diamond-shaped caustic has four images, which are numbered in their order of arrival. They are stretched into arcs along the critical curve. The bright clump lies outside the caustic, and has only two images. The source's panel is enlarged."}, "image": {"alt": "Two maps. On the left, a small elliptical galaxy overlaps a diamond-shaped curve. On the right, its four lensed images form a broken ring around an oval curve."}}
from matplotlib.colors import CenteredNorm

from lensutils.core import create_panels, show_map
from lensutils.physics import critical_curves


def show_source(axes, source, title):
    show_map(axes, render(None, source, shape, 0.01, psf=None, oversampling=1), 0.01, title)


curve = max(critical_curves(lens, 2.0), key=lambda curve: np.ptp(curve.x))
figure, (left, right) = create_panels(1, 2, 4.2)
show_source(left, make_source(), "The source, and the caustic")
left.plot(curve.caustic_x, curve.caustic_y, color="skyblue")
show_map(right, image, pixel_scale, "Its images, and the critical curve")
right.plot(curve.x, curve.y, color="skyblue", linewidth=1)
for number, (x, y) in enumerate(zip(points.x, points.y), start=1):
    scale = 1 + 0.4 / np.hypot(x, y)
    right.text(scale * x, scale * y, number, color="white", size=14, ha="center", va="center")
figure

# %% [markdown]
# The *magnification* of an image is the ratio of its area to the source's, and it is negative if the image is mirrored. It diverges on the *critical curve*, whose counterpart in the source plane is the *caustic*. A lens with a flat centre, or *core*, also makes a faint central image.
#
# Each image's light takes a different time to reach us:
#
# $$t(\boldsymbol\theta) = \frac{D_{\Delta t}}{c}\left[\tfrac12 |\boldsymbol\theta - \boldsymbol\beta|^2 - \psi(\boldsymbol\theta)\right] + \text{constant}.$$
#
# The bracket is the *Fermat potential*, which a lens model predicts. The time-delay distance $D_{\Delta t}$ is inversely proportional to the Hubble constant, $H_0$. If the source varies, the measured *time delays* between its images therefore give $H_0$.
#
# (primer-mass-sheet)=
# ## The mass-sheet degeneracy
#
# Multiply the lens's mass by a factor $\lambda$, and add a uniform sheet of mass:
#
# $$\kappa \to \lambda\kappa + (1 - \lambda) \quad\Longrightarrow\quad \boldsymbol\beta \to \lambda\boldsymbol\beta, \qquad \Delta t \to \lambda\,\Delta t .$$
#
# Every ray now lands $\lambda$ times as far from the origin of the source plane. A source that is $\lambda$ times as large then gives exactly the same image, and we never see the source unlensed. This is the *mass-sheet degeneracy*.

# %%
from lensutils.physics import apply_mass_sheet_transform

factor = 0.7
transformed = apply_mass_sheet_transform(lens, factor)
transformed_image = render(transformed, make_source(factor), shape, pixel_scale, psf=None)
transformed_points = find_images(transformed, 0.08 * factor, 0.03 * factor).without_central()

days_per_arcsec2 = Geometry(z_lens=0.2, z_source=0.6).days_per_arcsec2
print("the images are equal:", np.allclose(image, transformed_image))
print("delays in days, original:   ", points.delays(days_per_arcsec2).round(2))
print("delays in days, transformed:", transformed_points.delays(days_per_arcsec2).round(2))

# %% tags=["hide-input"] mystnb={"figure": {"name": "primer-sheet", "caption": "Two different lenses (left) and two sources of different size (middle) give the same image (right). The original profile is dotted; the two cross where the convergence is 1."}, "image": {"alt": "Two rows of three panels: a convergence profile, a source and a lensed image. The lower profile is shallower and the lower source is smaller, but the two lensed images are identical."}}
radii = np.linspace(0.2, 2, 100)
figure, panels = create_panels(2, 3, 5.4)
cases = [("Original", lens, 1.0, image), (f"λ = {factor}", transformed, factor, transformed_image)]
for row, (name, model, scale, model_image) in enumerate(cases):
    profile_axes, source_axes, image_axes = panels[3 * row : 3 * row + 3]
    profile_axes.plot(radii, lens.convergence(radii, 0), ":", color="grey")
    profile_axes.plot(radii, model.convergence(radii, 0), color="C0")
    profile_axes.set(xlabel="Radius (″)", ylabel="Convergence κ", ylim=(0, 2.5))
    profile_axes.set_title(f"{name}: lens")
    show_source(source_axes, make_source(scale), f"{name}: source")
    show_map(image_axes, model_image, pixel_scale, f"{name}: image")
figure

# %% [markdown]
# A model that is wrong by $\lambda$ fits the image perfectly, but its source's size, its time delays and the $H_0$ that it infers are all $\lambda$ times the truth. Assuming a power law selects one $\lambda$, which is the right one only if the galaxy really is a power law {cite:p}`schneider2013`. The mass sheet is the simplest *source-position transformation* (SPT): a distortion of the source plane that another mass distribution compensates, exactly for a circular lens and approximately otherwise {cite:p}`schneider2014`. [Part I](enzi_mocks.ipynb) measures these errors by fitting power laws to galaxies that are not power laws.
#
# (primer-subhalo)=
# ## What a subhalo does to an arc
#
# Cold dark matter predicts that a galaxy holds many small clumps, or *subhaloes*, and warm dark matter predicts fewer. Most are too small to form stars, but they still deflect light. A subhalo near an arc displaces that arc's rays by a small $\delta\boldsymbol\alpha$, which changes the image by
#
# $$\delta I(\boldsymbol\theta) \approx -\nabla s(\boldsymbol\beta) \cdot \delta\boldsymbol\alpha(\boldsymbol\theta),$$
#
# where $s$ is the source's brightness. The signal is therefore strongest where the source has a steep gradient. Below we add one subhalo, observe the lens through the Hubble Space Telescope's point-spread function (PSF), and refit a smooth model to the result.

# %%
from scipy.optimize import least_squares

from lensutils import observe
from lensutils.imaging import make_wfc3_psf
from lensutils.physics import HaloModel

subhalo_x, subhalo_y = points.x[1], points.y[1]
subhalo = HaloModel(Geometry(0.2, 0.6), "virial").haloes(1e10, subhalo_x, subhalo_y)  # in Msun
psf = make_wfc3_psf()
mock = observe(lens + subhalo, make_source(), np.random.default_rng(0), psf=psf, oversampling=2)


def compute_residuals(parameters):
    """Return the noise-free image minus a smooth model, in units of the noise."""
    *power_law, shear, shear_angle, source_dx, source_dy = parameters
    smooth_lens = PowerLaw(*power_law) + Shear(shear, shear_angle)
    source = mock.source.shifted(source_dx, source_dy)
    model = render(smooth_lens, source, shape, pixel_scale, psf, oversampling=2)
    return ((mock.noise_free - model) / mock.observation.sigma).ravel()


true_parameters = [1.1, 2.0, 0.75, 0.4, 0, 0, 0.04, 1.2, 0, 0]
before = compute_residuals(true_parameters)
after = least_squares(compute_residuals, true_parameters, method="lm", ftol=1e-3).fun
print(f"χ² of the signal: {before @ before:.0f} before refitting, {after @ after:.0f} after")

# %% tags=["hide-input"] mystnb={"figure": {"name": "primer-subhalo-signal", "caption": "The subhalo, at the cross, cannot be seen by eye (left). It shifts all the arcs (middle), but a slightly different smooth lens imitates most of that shift. Only the remainder (right, on its own scale) is evidence for a subhalo."}, "image": {"alt": "Three maps: a noisy ring with a cross on one arc, strong red and blue residuals along the whole ring, and weaker residuals that are concentrated near the cross."}}
figure, panels = create_panels(1, 3, 2.7)
show_map(panels[0], mock.observation.image, pixel_scale, "Observed, with a subhalo")
for axes, residuals, title in zip(panels[1:], (before, after), ("Its effect", "After refitting")):
    show_map(axes, residuals.reshape(shape), pixel_scale, title, "Change (σ)", CenteredNorm())
for axes, colour in zip(panels, ("cyan", "black", "black")):
    axes.plot(subhalo_x, subhalo_y, "+", color=colour, markersize=9)
figure

# %% [markdown]
# A real fit must also infer the source's shape, which absorbs more of the signal. Conversely, anything else that the model lacks leaves residuals that can be mistaken for subhaloes: an error in the PSF, for example, or a boxy or discy lens, whose departures from an ellipse are called *multipoles*. A massive subhalo can be [detected individually](../book/subhaloes.md). Lighter ones are measured together, by their fraction of the mass, f_sub, or by their number per unit area, Σ_sub.
#
# (primer-sbi)=
# ## Simulation-based inference
#
# Let $\vartheta$ be a parameter of the subhalo population, such as f_sub, and $D$ an image. The likelihood $p(D \mid \vartheta)$ is an integral over the mass and position of every subhalo, and over *nuisance parameters* such as the source's shape. That integral is intractable, but simulating an image is easy. *Simulation-based inference* works from simulated pairs $(\vartheta, D)$ alone {cite:p}`cranmer2020`. Its oldest form, *approximate Bayesian computation* (ABC), keeps the values of $\vartheta$ whose simulations resemble the data. [Part II](filipp_lsst.ipynb) tests two forms that use neural networks.
#
# **Neural ratio estimation (NRE)** trains a classifier to distinguish true pairs from pairs whose $\vartheta$ has been shuffled {cite:p}`hermans2020,brehmer`. The optimal classifier's odds are the likelihood-to-evidence ratio $r$, and the ratios of independent lenses multiply:
#
# $$r(D \mid \vartheta) = \frac{p(D \mid \vartheta)}{p(D)}, \qquad p(\vartheta \mid D_1, \dots, D_N) \propto p(\vartheta) \prod_{i=1}^N r(D_i \mid \vartheta).$$
#
# **Neural posterior estimation (NPE)** trains a network to output the posterior itself, as a density $q(\vartheta \mid D)$, by maximising the mean of $\ln q$ over the pairs. *Sequential* NPE (SNPE) then simulates again from near that posterior and retrains, so that its simulations resemble the one observed lens {cite:p}`wagnercarena2024`. *Hierarchical inference* combines the lenses: it divides the training prior out of each posterior, and fits the distribution of $\vartheta$ in the population.
#
# In this toy problem the "image" is one number, $D = \vartheta + \text{noise}$. The networks can then be replaced by a quadratic classifier and a straight line, and the exact posterior is known.

# %%
from scipy.optimize import minimize

rng = np.random.default_rng(0)
noise = 2.0
theta = rng.normal(size=50_000)  # draws from the prior
data = rng.normal(theta, noise)


def make_features(data, theta):
    return np.stack(np.broadcast_arrays(1, data, theta, data**2, data * theta, theta**2), axis=-1)


def compute_cross_entropy(weights):
    return np.mean(np.logaddexp(0, -paired @ weights) + np.logaddexp(0, shuffled @ weights))


# NRE: the classifier's log odds, make_features(data, theta) @ weights, estimate ln r.
paired = make_features(data, theta)
shuffled = make_features(data, rng.permutation(theta))
weights = minimize(compute_cross_entropy, np.zeros(6), tol=1e-4).x

# NPE: for a Gaussian q of constant width, maximising ln q is a least-squares fit.
line = np.polynomial.Polynomial.fit(data, theta, 1)
width = np.std(theta - line(data))
print(f"posterior width: {width:.2f} from NPE, {(1 + noise**-2) ** -0.5:.2f} exactly")

# %% tags=["hide-input"] mystnb={"figure": {"name": "primer-toy-inference", "caption": "Left: both estimators recover the exact posterior of one lens. Right: the ratio estimator's mean and 95% interval for samples whose noise is typical (evenly spaced quantiles). If every observation is offset by a fifth of the noise, which no single lens reveals, the interval shrinks around the wrong value."}, "image": {"alt": "On the left, three bell curves coincide. On the right, two bands narrow as the number of lenses grows: one converges on the dotted true value, and the other on a value above it."}}
from scipy.special import softmax
from scipy.stats import norm

grid = np.linspace(-4, 4, 801)
log_prior = norm.logpdf(grid)
figure, (left, right) = create_panels(1, 2, 3.3)
exact = norm(3 / (1 + noise**2), (1 + noise**-2) ** -0.5)
ratio_posterior = softmax(log_prior + make_features(3.0, grid) @ weights) / (grid[1] - grid[0])
left.plot(grid, exact.pdf(grid), color="#cccccc", linewidth=6, label="exact")
left.plot(grid, ratio_posterior, color="C0", label="NRE")
left.plot(grid, norm.pdf(grid, line(3.0), width), "--", color="black", label="NPE")
left.set(xlabel="ϑ", ylabel="Posterior density", title="One lens, with D = 3")
left.legend(frameon=False)

lens_counts = np.geomspace(5, 1000, 12).astype(int)
samples = [norm.ppf((np.arange(count) + 0.5) / count, 0, noise) for count in lens_counts]
for offset, colour, label in (0, "C0", "as simulated"), (noise / 5, "C1", "shifted"):
    features = [make_features(sample[:, None] + offset, grid).sum(axis=0) for sample in samples]
    posteriors = softmax(log_prior + np.array(features) @ weights, axis=1)
    mean = posteriors @ grid
    half_width = 1.96 * np.sqrt(posteriors @ grid**2 - mean**2)
    right.plot(lens_counts, mean, color=colour, label=label)
    right.fill_between(lens_counts, mean - half_width, mean + half_width, color=colour, alpha=0.25)
right.axhline(0, color="black", linestyle=":", label="truth")
right.set(xscale="log", xlim=(5, 1000), ylim=(-1.5, 2), xlabel="Number of lenses", ylabel="ϑ")
right.set_title("Many lenses")
right.legend(frameon=False)
figure

# %% [markdown]
# An estimator has correct *coverage* if its 95% intervals contain the truth 95% of the time. Training can provide that only for data like the simulations. Any difference between the two is a *distribution shift*: the data are then *out-of-distribution*, and the simulator is *misspecified*. A shift that biases each lens by $b$, where one lens has an uncertainty $\sigma$, becomes a 2σ error with
#
# $$N = (2\sigma / b)^2$$
#
# lenses, because the uncertainty falls as $1/\sqrt N$ and the bias does not. Part II asks which realistic shifts do this, and [Part III](beyond_shifts.ipynb) asks whether they can be detected or removed.
