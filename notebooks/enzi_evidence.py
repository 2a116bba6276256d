# %% [markdown]
# # The source and the evidence
#
# **How can we judge a lens model when the source behind it is unknown?** We give the source a free brightness at each vertex of a mesh, and integrate over all of those values under a prior that favours smooth sources. The result is the *Bayesian evidence* of the lens, which {cite:t}`enzi` use to rank lenses; the form of that prior decides whether the evidence has a preference for the source's size. {glue:text}`caveat`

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
from lensutils.experiments import enzi
from lensutils.studies.halo import ObservingConfig
from lensutils.workflow import Project

observing = ObservingConfig(instrument, peak_signal_to_noise, z_lens, z_source)
experiment = enzi.create_smooth_experiment(Project(profile, root), observing)

# %% tags=["remove-cell"]
from lensutils.core import quote

quote(**enzi.get_wording(experiment))

# %% [markdown]
# ## A source on a mesh
#
# We start with a lens whose truth is known: a power law with external shear. `make_arc_mask` selects the pixels to fit. A regular subset of them, every third along rows and columns for HST, is traced through the [lens equation](#primer-lens-equation) to the source plane. A *Delaunay triangulation* joins those points into triangles, within each of which the brightness is interpolated linearly.

# %%
from lensutils import Inversion, PowerLaw, Shear
from lensutils.mocks import clumpy_galaxy, get_instrument, observe
from lensutils.modelling import make_arc_mask

rng = np.random.default_rng(2)
lens = PowerLaw(kappa0=1.1, slope=2.05, axis_ratio=0.75, angle=0.5) + Shear(0.04, angle=1.1)
observation = observe(
    lens,
    clumpy_galaxy(rng).shifted(0.05, 0.08),
    rng,
    side=round(4 / get_instrument(instrument).pixel_scale),  # a field of 4″
    peak_signal_to_noise=peak_signal_to_noise,
    instrument=instrument,
).observation
step = experiment.subset[0].step  # pixels between vertices
inversion = Inversion(observation.with_mask(make_arc_mask(observation)), step)
strength = inversion.best_strength(lens)
print(f"{inversion.vertex_count} vertices, ln E = {inversion.log_evidence(lens, strength):.0f}")

# %% [markdown]
# For a fixed lens, the image $d$ is linear in the $n$ brightnesses $s$. That is, $d = Ms$ plus noise of covariance $N$, where the matrix $M$ lenses the source and blurs it with the point-spread function. With so many free values the source could also fit the noise, so it is *regularised* by a Gaussian prior,
#
# $$P(s) \propto \exp\left(-\tfrac12 \lambda_s\, s^T H s\right).$$
#
# The matrix $H$ measures the source's roughness, and the *regularisation parameter* $\lambda_s$, `strength` in the code, sets how much roughness is allowed. Both factors are Gaussian, so the evidence $E = \int P(d \mid s)\, P(s)\, ds$ has a closed form. With $A = M^T N^{-1} M + \lambda_s H$ and $b = M^T N^{-1} d$, the most probable source is $A^{-1} b$, and
#
# $$\begin{aligned} -2\ln E = {} & d^T N^{-1} d - b^T A^{-1} b + \ln\det A \\ & - (n-1)\ln\lambda_s - \ln\operatorname{pdet} H + \ln\det 2\pi N . \end{aligned}$$
#
# The first two terms are the best source's χ² plus its roughness penalty. The next three penalise a source that has more freedom than the data need. A constant source has no roughness, so $H$ has one zero eigenvalue, and the *pseudo-determinant* pdet is the product of the others.

# %% tags=["hide-input"] mystnb={"figure": {"name": "enzi-mesh", "caption": "Left: the most probable source. Its mesh is finest where the magnification is highest. Right: the evidence has a clear peak in the regularisation parameter, between a source that fits the noise and one that is too smooth to fit the arcs."}, "image": {"alt": "On the left, a clumpy galaxy under a mesh of irregular triangles that are smallest near its centre. On the right, a curve of log evidence against the regularisation parameter, with a single peak."}}
enzi.plot_mesh_and_evidence(inversion, lens, strength)

# %% [markdown]
# (enzi-regularisation)=
# ## The prior can choose the source's size
#
# A [mass-sheet transformation](#primer-mass-sheet) rescales the source by a factor λ and leaves the image unchanged, so the data cannot measure λ. Any change of the evidence under it comes from the prior. Two natural measures of roughness differ in just this way:
#
# $$s^T H s = \int |\nabla s|^2 \, dA \qquad \text{or} \qquad s^T H s = \sum_\text{vertices} \langle |\nabla s|^2 \rangle ,$$
#
# where the angle brackets average over the triangles that meet at a vertex. The first, `"gradient"`, is our default. It is *scale-free*: when the source shrinks, its squared gradient grows exactly as fast as its area falls. The options `"curvature"` and `"laplacian"` are scale-free too. The second, `"vertex_gradient"`, is our implementation of the paper's "gradient at the vertices". It is a gradient per arcsecond, and grows as $\lambda^{-2}$.
#
# The table gives the change in $\ln E$ when we alter the true lens and keep $\lambda_s$ fixed.

# %%
from lensutils.physics import MassSheet, apply_mass_sheet_transform

changed_lenses = {
    "Mass-sheet transformation, λ = 0.5": apply_mass_sheet_transform(lens, 0.5),
    "Convergence higher by 0.01": lens + MassSheet(0.01),
    "Shear of 0.01 added": lens + Shear(0.01, angle=0.3),
}
rows = []
for regularisation in "gradient", "curvature", "laplacian", "vertex_gradient":
    variant = Inversion(inversion.observation, step, regularisation)
    best_strength = float(f"{variant.best_strength(lens):.1g}")
    reference = variant.log_evidence(lens, best_strength)
    row = {"Regularisation": regularisation}
    for name, changed_lens in changed_lenses.items():
        row[name] = round(variant.log_evidence(changed_lens, best_strength) - reference)
    rows.append(row)
make_table(rows)

# %% [markdown]
# Every prior rejects the last two lenses, which really do change the image. Only the gradient per arcsecond rejects the mass sheet. Multiplying $\lambda_s$ by $\lambda^2$ would undo that exactly, but while $\lambda_s$ is frozen, this prior holds the source at the size for which $\lambda_s$ was chosen. [The next chapter](#enzi-switches) shows what that does to a fit.
#
# ## A draw from the prior
#
# The paper fits lenses by *approximate Bayesian computation* (ABC), which usually draws every unknown from its prior, simulates data, and keeps the draws that resemble the observation. The figure shows why that cannot work for the source, and why the paper ranks lenses by their evidence instead.

# %% mystnb={"figure": {"name": "enzi-fig-2", "caption": "**Fig. 2 of Enzi et al., with an Illustris {glue:text}`galaxy`.** The draw on the right has the same mesh and prior as the fitted source in the middle. It is neither compact nor positive, so a source drawn from the prior would never match an image."}, "image": {"alt": "Three maps: a compact clumpy galaxy, a noisier reconstruction of it, and a random field of positive and negative patches that fills its frame."}}
from lensutils.modelling.delaunay import draw_source

comparison = experiment.load_comparison(experiment.subset[0])
enzi.plot_sources_and_prior(comparison, draw_source(comparison.fit, rng))

# %% [markdown]
# ## Differences from the paper
#
# The paper's eqs. 5 and 9 write the prior with a covariance matrix, which does not exist when $H$ has a zero eigenvalue. The paper does not print its $H$, and allows either gradient or curvature, so `"vertex_gradient"` is one interpretation of its text. [Departures](../book/departures.md#modelling) has the details.
