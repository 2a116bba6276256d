r"""A smooth evidence for a lens, with a B-spline source and the lens light marginalised.

A mesh's evidence jumps as its edges flip, which makes intervals too narrow. Here the splines use
source coordinates that are whitened by the mean and the covariance of the traced light. A mass
sheet then changes nothing, and no source size is preferred. With basis images B and coefficients
of precision H,

$$2\ln E = b^T A^{-1} b - \ln\det A + \ln\det H,
  \quad A = B W B^T + H, \quad b = B W d,$$

which is zero for an image without a source.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage
from scipy.linalg import blas, lapack

from lensutils.modelling.masks import compute_significance
from lensutils.modelling.real_lens.masked_data import MaskedData
from lensutils.modelling.real_lens.psf_operator import PsfOperator, ScalablePsf
from lensutils.modelling.real_lens.source_prior import (
    SourcePrior,
    factorise_matrix,
    fit_envelope_prior,
    fit_global_prior,
    select_prior,
)
from lensutils.modelling.real_lens.spline_images import (
    SplineAxis,
    SplineImages,
    evaluate_splines,
    make_spline_axis,
)
from lensutils.physics.lens import Array, Lens, as_points
from lensutils.physics.light import Light

_MAX_FLOAT32_CONDITION = 1e5  # the sum of diag(A) diag(A⁻¹), which multiplies ln E's rounding error
_MIN_AMPLITUDE = 0.005  # the prior's amplitude far from the source, as a fraction of its peak
_HALF_WIDTH = 8.0  # of the splines' support, in rms widths of the traced light
_HALF_WIDTH_RANGE = 5.0, 20.0  # if it is measured
_ENVELOPE_EXTENT = 1.5  # of the support, which must hold the undetected wings too
_PSF_WIDTH_STEP = 2e-3  # of its finite difference, which must exceed float32's rounding


@dataclass(frozen=True, eq=False)
class WhitenedSplineSource(Light):
    """Splines of `axes`⁻¹ (position − `centre`), which are zero beyond the knots of `splines`."""

    coefficients: Array
    centre: Array
    axes: Array
    splines: SplineAxis

    def brightness(self, x: ArrayLike, y: ArrayLike) -> Array:
        x, y = as_points(x, y)
        offsets = np.array([x.ravel(), y.ravel()]) - self.centre[:, None]
        coordinates = np.linalg.inv(self.axes) @ offsets
        return evaluate_splines(self.splines, self.coefficients, coordinates).reshape(x.shape)

    @property
    def width(self) -> float:
        """The unit of the whitened coordinates, in arcsec: about half of the half-light radius."""
        return float(np.sqrt(np.linalg.det(self.axes)))


@dataclass(frozen=True, eq=False)
class SourceSolution:
    """The best source for one lens, and its `model` of the used pixels.

    `log_fit` is the log evidence without its determinants, and `cholesky_factor` is that of A.
    `psf` has the relative width `psf_width`, and its rays have the whitened `coordinates`.
    """

    log_evidence: float
    log_fit: float
    source: WhitenedSplineSource
    model: Array
    images: SplineImages
    cholesky_factor: np.ndarray
    coordinates: Array
    psf: PsfOperator
    psf_width: float

    @property
    def log_determinants(self) -> float:
        return self.log_evidence - self.log_fit


class SplineEvidence:
    """The evidence of lenses near `lens`, with `spline_count`² splines.

    The prior's amplitude follows the arcs' light, traced through that lens and smoothed. Sharp
    peaks then cost little, and the empty source plane cannot absorb the lens light's residuals.
    If `is_adaptive`, the splines' support is fitted too, and the prior's strength may be local.
    If it `has_envelope`, the prior and a wider, fitted support leave the source's faint wings free.
    `parameter_count` is the effective number of linear parameters. The PSF's width is a ratio to
    that of `scalable_psf`, by default the data's, and is near `psf_width`.
    """

    def __init__(
        self,
        data: MaskedData,
        lens: Lens,
        spline_count: int,
        scalable_psf: ScalablePsf | None = None,
        psf_width: float = 1.0,
        is_adaptive: bool = False,
        coarse_prior: SourcePrior | None = None,
        has_envelope: bool = False,
    ) -> None:
        self.data = data
        self.spline_count = spline_count
        self.scalable_psf = scalable_psf or ScalablePsf(data.psf.observation.psf)
        psf = self._make_operator(psf_width)
        significance = compute_significance(psf.to_image(data.values))
        weights = psf.sample_at_rays(data.mask * np.maximum(significance - 2, 1e-4) ** 3)
        self._ray_weights = weights / weights.sum()
        # Each spline is about as bright as the noise, whatever the image's unit.
        self._unit = np.median(psf.observation.sigma) / psf.observation.pixel_scale**2
        coordinates, _, _ = self._trace_whitened(lens)
        half_width = _HALF_WIDTH
        if is_adaptive or has_envelope:
            half_width = self._measure_half_width(coordinates, significance > 3)
        half_width *= _ENVELOPE_EXTENT if has_envelope else 1
        self._splines = make_spline_axis(spline_count, half_width)
        images = SplineImages(psf, coordinates, self._splines, self._unit)
        columns = np.vstack([data.nuisance_basis, data.weighted_values]).T[psf.tiling.order]
        normal, projections = _build_equations(images, columns)
        equations = normal, projections, self._estimate_amplitude(images)
        if has_envelope:
            prior = fit_envelope_prior(*equations, self._splines.positions, is_adaptive)
        elif is_adaptive:
            prior = select_prior(*equations, coarse_prior)
        else:
            prior = fit_global_prior(*equations)
        self.prior = prior
        self._prior_precision = prior.precision
        is_well_conditioned = prior.variances @ normal.diagonal() < _MAX_FLOAT32_CONDITION
        self._columns = columns.astype(np.float32 if is_well_conditioned else float, order="C")
        self._log_prior_norm = prior.log_determinant / 2
        self.parameter_count = prior.parameter_count + (data.nuisance_basis**2).sum()

    def __call__(self, lens: Lens, psf_width: float = 1.0) -> float:
        return self.solve_source(lens, psf_width).log_evidence

    def solve_source(self, lens: Lens, psf_width: float = 1.0) -> SourceSolution:
        """Return the most probable source for `lens`, with the evidence."""
        coordinates, centre, axes = self._trace_whitened(lens)
        psf = self._make_operator(psf_width)
        images = SplineImages(psf, coordinates, self._splines, self._unit)
        precision, projections = _build_equations(images, self._columns)
        precision += self._prior_precision
        factor = factorise_matrix(precision)
        coefficients, _ = lapack.dpotrs(factor.T, projections)
        model = images.combine(coefficients)
        # This form is stationary in the coefficients, so their rounding does not matter.
        absorbed = self.data.nuisance_basis @ model
        log_fit = self.data.weighted_values @ model - (model @ model - absorbed @ absorbed) / 2
        log_fit -= coefficients @ self._prior_precision @ coefficients / 2
        brightness = self._unit * coefficients.reshape(self.spline_count, -1)
        source = WhitenedSplineSource(brightness, centre, axes, self._splines)
        log_evidence = log_fit - np.log(factor.diagonal()).sum() + self._log_prior_norm
        return SourceSolution(
            log_evidence, log_fit, source, model, images, factor, coordinates, psf, psf_width
        )

    def draw_source(
        self, solution: SourceSolution, rng: np.random.Generator
    ) -> WhitenedSplineSource:
        """Return a source from the posterior that is conditional on the lens of `solution`."""
        mean = solution.source.coefficients
        offsets, _ = lapack.dtrtrs(solution.cholesky_factor.T, rng.standard_normal(mean.size))
        return replace(
            solution.source, coefficients=mean + self._unit * offsets.reshape(mean.shape)
        )

    def trace_source(self, solution: SourceSolution, lenses: list[Lens]) -> Array:
        """Return the brightness along the rays for each lens, with the coefficients fixed."""
        coefficients = solution.source.coefficients
        return np.array(
            [
                evaluate_splines(self._splines, coefficients, self._trace_whitened(lens)[0])
                for lens in lenses
            ]
        )

    def compute_derivatives(
        self, solution: SourceSolution, changes: Array, width_changes: Array | None = None
    ) -> tuple[Array, Array]:
        """Return `log_fit`'s gradient and Gauss-Newton Hessian along several small steps.

        Each step has a row of brightness `changes`, and one of the PSF's `width_changes`.
        """
        images = solution.psf(changes)
        if width_changes is not None and width_changes.any():
            brightness = evaluate_splines(
                self._splines, solution.source.coefficients, solution.coordinates
            )
            wider, narrower = (
                self._make_operator(solution.psf_width + step)(brightness)
                for step in (_PSF_WIDTH_STEP, -_PSF_WIDTH_STEP)
            )
            images += np.outer(width_changes, (wider - narrower) / (2 * _PSF_WIDTH_STEP))
        weighted = self.data.apply_weights(images)
        overlaps = solution.images.project(weighted)
        absorbed, _ = lapack.dtrtrs(solution.cholesky_factor.T, overlaps, trans=1)
        gradient = weighted @ (self.data.values - solution.model)
        return gradient, images @ weighted.T - absorbed.T @ absorbed

    def predict_arcs(self, solution: SourceSolution, is_fitted: np.ndarray) -> Array:
        """Return the model on all used pixels, with a source fitted only where `is_fitted`."""
        weighted = self.data.apply_weights(self.data.values - solution.model * ~is_fitted)
        rows = np.vstack([self.data.nuisance_basis, weighted]) * is_fitted
        columns = rows.T[solution.psf.tiling.order]
        precision, projections = _build_equations(solution.images, columns, is_fitted)
        factor = factorise_matrix(precision + self._prior_precision)
        return solution.images.combine(lapack.dpotrs(factor.T, projections)[0])

    def _measure_half_width(self, coordinates: Array, is_detected: np.ndarray) -> float:
        """Return a half-width of the support that holds the light of the `is_detected` pixels."""
        distances = abs(coordinates[:, self.data.psf.sample_at_rays(is_detected)]).max(axis=0)
        extent = np.quantile(distances, 0.97) if distances.size else 0.0
        return float(np.clip(1.5 * extent, *_HALF_WIDTH_RANGE))

    def _estimate_amplitude(self, images: SplineImages) -> Array:
        """Return a rough amplitude for each spline, from the traced light."""
        size = self.spline_count
        sigma = self.data.psf.observation.sigma
        pixels = np.array([self.data.values, (np.median(sigma) / sigma)[self.data.mask]])
        light, coverage = (
            ndimage.gaussian_filter(projection.reshape(size, size), size / 36)
            for projection in images.project(pixels).T
        )
        brightness = np.maximum(light, 0) / (coverage + 0.1 * np.median(coverage) + 1e-9)
        peak = brightness.max()
        return (1 + peak) * (_MIN_AMPLITUDE + brightness / (peak or 1)).ravel()

    def _trace_whitened(self, lens: Lens) -> tuple[Array, Array, Array]:
        """Return the rays' whitened source coordinates, with their centre and axes."""
        rays = np.array(lens.trace(self.data.psf.x, self.data.psf.y))
        centre = rays @ self._ray_weights
        rays -= centre[:, None]
        (xx, xy), (_, yy) = rays * self._ray_weights @ rays.T
        # The symmetric square root, so that the axes rotate and reflect with the image.
        area = np.sqrt(xx * yy - xy**2)
        axes = np.array([[xx + area, xy], [xy, yy + area]]) / np.sqrt(xx + yy + 2 * area)
        return np.linalg.inv(axes) @ rays, centre, axes

    def _make_operator(self, psf_width: float) -> PsfOperator:
        if psf_width == self.data.image.psf_width:
            return self.data.psf
        return self.data.psf.with_kernel(self.scalable_psf.make_kernel(psf_width))


def _build_equations(
    images: SplineImages, columns: np.ndarray, is_fitted: np.ndarray | None = None
) -> tuple[Array, Array]:
    """Return B W Bᵀ in a lower triangle, and B W d, from the ordered `columns` of Qᵀ and W d."""
    products = images.project_ordered(columns)
    gram = images.compute_gram_matrix(columns.dtype.type, is_fitted)
    normal = blas.dsyrk(-1.0, products[:, :-1].T, 1.0, gram.T, trans=1, overwrite_c=1).T
    return normal, products[:, -1]
