"""Differences between a fitted lens and the true one, in source positions and time delays."""

import numpy as np
from numpy.polynomial.polynomial import polyvander2d

from lensutils.physics.images import Images, compute_fermat_potential
from lensutils.physics.lens import Array, Lens


def fit_mass_sheet(
    true: Lens, fitted: Lens, x: Array, y: Array, weights: Array
) -> tuple[float, float]:
    r"""Return the λ of $\beta_\mathrm{fit} = \lambda \beta_\mathrm{true} + b$ over the rays (x, y).

    The second value is the fraction of the variance of $\beta_\mathrm{fit} - \beta_\mathrm{true}$
    that λ explains, which is 1 for a pure mass-sheet transformation.
    """
    rays = np.array([lens.trace(x, y) for lens in (true, fitted)])
    rays -= np.average(rays, axis=-1, weights=weights, keepdims=True)
    true_rays, fitted_rays = (np.sqrt(weights) * rays).reshape(2, -1)
    factor = true_rays @ fitted_rays / (true_rays @ true_rays)
    errors = fitted_rays - true_rays
    explained = (factor - 1) ** 2 * (true_rays @ true_rays)
    return float(factor), float(explained / (errors @ errors)) if errors.any() else np.nan


def measure_ray_errors(true: Lens, fitted: Lens, x: Array, y: Array, weights: Array) -> Array:
    r"""Return the weighted rms of $\beta_\mathrm{fit} - f(\beta_\mathrm{true})$, in arcsec.

    The three values are for the best $f$ among shifts, mass-sheet transformations and cubic
    polynomials. The last stands for any smooth source-position transformation.
    """
    rays = np.array([lens.trace(x, y) for lens in (true, fitted)])
    true_rays, fitted_rays = rays - np.average(rays, axis=-1, weights=weights, keepdims=True)
    factor, _ = fit_mass_sheet(true, fitted, x, y, weights)
    is_cubic = np.add.outer(range(4), range(4)).ravel() <= 3
    scaled_x, scaled_y = true_rays / true_rays.std()
    design = polyvander2d(scaled_x, scaled_y, [3, 3])[:, is_cubic]
    root_weights = np.sqrt(weights)[:, None]
    coefficients, *_ = np.linalg.lstsq(design * root_weights, fitted_rays.T * root_weights)
    errors = fitted_rays - np.array([true_rays, factor * true_rays, (design @ coefficients).T])
    return np.sqrt(np.average((errors**2).sum(axis=1), axis=-1, weights=weights))


def compute_arrival_times(lens: Lens, images: Images, x: Array, y: Array) -> Array:
    """Return the Fermat potential at (x, y), in arcsec², of the mean source of `images`."""
    source_x, source_y = np.mean(lens.trace(images.x, images.y), axis=1)
    return compute_fermat_potential(lens, x, y, source_x, source_y)


def compute_pair_delays(lens: Lens, images: Images) -> Array:
    """Return the delay between each pair of images, in arcsec²."""
    times = compute_arrival_times(lens, images, images.x, images.y)
    first, second = np.triu_indices(len(times), 1)
    return times[second] - times[first]


def compute_delay_ratio(fitted: Array, true: Array) -> float:
    r"""Return the least-squares ratio of delays, equal to $H_0^\mathrm{fit}/H_0^\mathrm{true}$."""
    return float(fitted @ true / (true @ true)) if true.size else np.nan


def compute_arc_delay_error(true: Lens, fitted: Lens, images: Images, x: Array, y: Array) -> float:
    """Return the rms error of the arrival time over (x, y), as a fraction of its true rms.

    Both are taken about their means, since a lens fixes no zero of time.
    """
    true_times = compute_arrival_times(true, images, x, y)
    fitted_times = compute_arrival_times(fitted, images, x, y)
    return float(np.std(fitted_times - true_times) / np.std(true_times))
