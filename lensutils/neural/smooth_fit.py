"""A smooth fit to an HST mock in milliseconds, whose residual is the posterior network's input.

The lens is a power law with shear. The source is a nearly elliptical galaxy: quadratic B-splines
in radius, times angular orders 0, 2 and 4, times a fixed envelope. Gauss-Newton steps update the
lens, the source's centre and ellipticity, and the splines together.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import linalg, ndimage

from lensutils.core.jit import jit
from lensutils.mocks.surveys.hubble import CAMERA, Hubble, clip_host_parameters, make_host_lens
from lensutils.physics.lens import Array, make_pixel_centres

PIXEL_COUNT = 3072  # the brightest pixels are fitted
LENS_PARAMETER_COUNT = 8
LENS_CENTRE = slice(2, 4)  # x0 and y0, among the `PARAMETERS`
_SOURCE_ELLIPTICITY = slice(2, 4)  # after the source's centre
_RADIAL_COUNT = 9
_ANGULAR_COUNT = 5
_SPLINE_COUNT = _RADIAL_COUNT * _ANGULAR_COUNT
_LENS_START = _SPLINE_COUNT + 4  # a step holds the splines, then the source, then the lens
_CORE_RADIUS = 0.05  # arcsec
_KNOT_SPACING = 0.55  # in arsinh(radius / core radius)
# Each iteration's stride through the pixels, its error floor as a fraction of their brightness,
# and whether it updates the deflection's Jacobian. The floor widens the basin of convergence.
_ITERATIONS = (
    (6, 0.3, True),
    (6, 0.2, False),
    (6, 0.1, False),
    (6, 0.05, True),
    (6, 0.03, False),
    (6, 0.01, False),
    (1, 0.0, True),
    (1, 0.0, False),
)
_LENS_STEP_STD = np.array([0.03, 0.05, 0.03, 0.03, 0.03, 0.03, 0.02, 0.02])
_SOURCE_STEP_STD = np.array([0.03, 0.03, 0.1, 0.1])
_SPLINE_PRIOR_STD = np.tile([3.0, 0.2, 0.2, 0.1, 0.1], _RADIAL_COUNT)


@dataclass(frozen=True)
class SmoothFit:
    """A fit: `lens` holds the first eight `PARAMETERS`, and `source` (x0, y0, e1, e2).

    `model`, `residual` and `gradient` are for the pixels at `rows` and `columns`, in units of their
    noise. `gradient` is the model's derivative with respect to the deflection, per arcsec.
    """

    lens: Array
    source: Array
    splines: Array
    rows: np.ndarray
    columns: np.ndarray
    model: Array
    residual: Array
    gradient: Array


def fit_smooth_model(image: np.ndarray, start: Array) -> SmoothFit:
    """Fit a power law with shear and a nearly elliptical source to an image's brightest pixels.

    Parameters
    ----------
    image : an image of the `Hubble` simulator, in electrons.
    start : approximate values of the `PARAMETERS`, in the simulator's units.

    Returns
    -------
    The fitted parameters, and the model and residual in units of the noise.
    """
    lens = clip_host_parameters(start)
    image = np.asarray(image, float)
    smoothed = ndimage.gaussian_filter(image, 1.0, truncate=2)
    axis = make_pixel_centres(len(image), CAMERA.pixel_scale)
    einstein_radius, _slope, x0, y0, *_ = lens
    is_central = (axis - x0) ** 2 + (axis[:, None] - y0) ** 2 < (0.25 * einstein_radius) ** 2
    order = np.argpartition(np.where(is_central, np.inf, -smoothed).ravel(), PIXEL_COUNT)
    rows, columns = np.divmod(np.sort(order[:PIXEL_COUNT]), len(image))
    positions = np.array([axis[columns], axis[rows]])
    brightness = np.maximum(smoothed[rows, columns], 1)
    variance = Hubble().variance + brightness
    peak = brightness.max()
    deconvolved = _deconvolve(image, smoothed)[rows, columns]

    rays = np.array(make_host_lens(lens).trace(*positions))
    source = np.r_[rays @ brightness**4 / (brightness**4).sum(), 0, 0]
    splines = np.zeros(_SPLINE_COUNT)
    splines[::_ANGULAR_COUNT] = 1
    damping = np.r_[_SPLINE_PRIOR_STD, _SOURCE_STEP_STD, _LENS_STEP_STD] ** -2.0
    for stride, error_floor, updates_jacobian in _ITERATIONS:
        subset = np.ascontiguousarray(positions[:, ::stride])
        rays = np.array(make_host_lens(lens).trace(*subset))
        if updates_jacobian:
            ray_jacobian = _compute_ray_jacobian(lens, subset, rays)
        scale = peak / np.sqrt(variance[::stride] + (error_floor * brightness[::stride]) ** 2)
        design, model, gradient = _linearise_model(rays, ray_jacobian, source, splines, scale)
        if stride == 1:  # the model now estimates the blur better than the data do
            smoothed[rows, columns] = model * peak / scale
            deconvolved = _deconvolve(image, smoothed)[rows, columns]
        residual = deconvolved[::stride] * scale / peak - model
        right_side = residual @ design
        right_side[:_SPLINE_COUNT] -= damping[:_SPLINE_COUNT] * splines
        normal_matrix = design.T @ design + np.diag(damping)
        step = linalg.cho_solve(linalg.cho_factor(normal_matrix, check_finite=False), right_side)
        splines = splines + step[:_SPLINE_COUNT]
        source = source + step[_SPLINE_COUNT:_LENS_START]
        source[_SOURCE_ELLIPTICITY] = source[_SOURCE_ELLIPTICITY].clip(-0.5, 0.5)
        lens = clip_host_parameters(lens + step[_LENS_START:])
    change = design @ step
    return SmoothFit(
        lens, source, splines, rows, columns, model + change, residual - change, gradient
    )


def _deconvolve(image: Array, estimate: Array) -> Array:
    """Return the unblurred image at its pixel centres, to second order in a noiseless estimate."""
    deconvolved = image.copy()
    neighbours = estimate[2:, 1:-1] + estimate[:-2, 1:-1] + estimate[1:-1, 2:] + estimate[1:-1, :-2]
    deconvolved[1:-1, 1:-1] -= CAMERA.blur_variance / 2 * (neighbours - 4 * estimate[1:-1, 1:-1])
    return deconvolved


def _compute_ray_jacobian(lens: Array, positions: Array, rays: Array) -> Array:
    """Differentiate the source-plane positions: analytically by the shear, else numerically."""
    x, y = positions
    perturbed = lens + 1e-4 * np.eye(LENS_PARAMETER_COUNT)[:-2]
    host = (np.array([make_host_lens(values).trace(x, y) for values in perturbed]) - rays) / 1e-4
    return np.concatenate([host, [[-x, y], [-y, -x]]])


@jit(fastmath=True, error_model="numpy")
def _linearise_model(
    rays: Array, ray_jacobian: Array, source: Array, splines: Array, scale: Array
) -> tuple[Array, Array, Array]:
    """Return the model's Jacobian by splines, source and lens, the model, and its `gradient`."""
    count = scale.size
    x0, y0, e1, e2 = source
    design = np.zeros((count, _LENS_START + LENS_PARAMETER_COUNT))
    model = np.empty(count)
    gradient = np.empty((2, count))
    # `d_x` is the derivative with respect to x, and so on.
    for i in range(count):
        x = rays[0, i] - x0
        y = rays[1, i] - y0
        u = x - e1 * x - e2 * y
        v = y - e2 * x + e1 * y
        inverse_square = 1 / (u * u + v * v + _CORE_RADIUS**2)
        radius = math.sqrt(u * u + v * v + 1e-12)
        # Softened harmonics, which vanish smoothly at the centre.
        cos2 = (u * u - v * v) * inverse_square
        sin2 = 2 * u * v * inverse_square
        harmonics = 1.0, cos2, sin2, cos2 * cos2 - sin2 * sin2, 2 * cos2 * sin2
        coordinate = math.log((radius + inverse_square**-0.5) / _CORE_RADIUS) / _KNOT_SPACING
        knot = min(int(coordinate), _RADIAL_COUNT - 3)
        t = min(coordinate - knot, 1)
        dt_dr = (coordinate < _RADIAL_COUNT - 2) * math.sqrt(inverse_square) / _KNOT_SPACING
        values = (1 - t) ** 2 / 2, 0.5 + t * (1 - t), t * t / 2
        derivatives = t - 1, 1 - 2 * t, t
        envelope = scale[i] * _CORE_RADIUS**2 * inverse_square
        brightness = d_t = d_cos = d_sin = 0.0
        for k in range(3):
            start = (knot + k) * _ANGULAR_COUNT
            angular_sum = 0.0
            for m in range(_ANGULAR_COUNT):
                design[i, start + m] = envelope * values[k] * harmonics[m]
                angular_sum += splines[start + m] * harmonics[m]
            c2 = splines[start + 1]
            s2 = splines[start + 2]
            c4 = splines[start + 3]
            s4 = splines[start + 4]
            brightness += values[k] * angular_sum
            d_t += derivatives[k] * angular_sum
            d_cos += values[k] * (c2 + 2 * (c4 * cos2 + s4 * sin2))
            d_sin += values[k] * (s2 + 2 * (s4 * cos2 - c4 * sin2))
        radial = d_t * dt_dr / radius - 2 * inverse_square * (
            brightness + d_cos * cos2 + d_sin * sin2
        )
        d_u = envelope * (radial * u + 2 * inverse_square * (d_cos * u + d_sin * v))
        d_v = envelope * (radial * v + 2 * inverse_square * (d_sin * u - d_cos * v))
        d_x = d_u * (1 - e1) - d_v * e2
        d_y = d_v * (1 + e1) - d_u * e2
        model[i] = envelope * brightness
        gradient[0, i] = -d_x
        gradient[1, i] = -d_y
        for k, value in enumerate((-d_x, -d_y, d_v * y - d_u * x, -d_u * y - d_v * x)):
            design[i, _SPLINE_COUNT + k] = value
        for k in range(LENS_PARAMETER_COUNT):
            design[i, _LENS_START + k] = d_x * ray_jacobian[k, 0, i] + d_y * ray_jacobian[k, 1, i]
    return design, model, gradient
