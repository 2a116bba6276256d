"""Smooth elliptical approximations to a lens whose mass distribution is known."""

from dataclasses import replace

import numpy as np
from scipy.optimize import least_squares, nnls

from lensutils.imaging.observation import make_pixel_grid
from lensutils.physics.ellipticity import decompose_ellipticity
from lensutils.physics.lens import Array, Lens, LensSum, make_circle
from lensutils.physics.perturbations import Shear
from lensutils.physics.power_law import PowerLaw


def fit_power_law(lens: Lens, einstein_radius: float) -> PowerLaw:
    """Fit a cored power law to ln κ within 1.5 Einstein radii, weighting octaves in radius equally.

    Parameters
    ----------
    lens : any lens, centred near the origin.
    einstein_radius : its Einstein radius, in arcsec.

    Returns
    -------
    The best power law. Its `core` defines the core radius of a lens that is not a power law.
    """
    x, y = make_pixel_grid((60, 60), einstein_radius / 20)
    is_inside = np.hypot(x, y) < 1.5 * einstein_radius
    x = x[is_inside]
    y = y[is_inside]
    log_kappa = np.log(np.maximum(lens.convergence(x, y), 1e-3))

    def make_power_law(parameters: Array) -> PowerLaw:
        kappa0, slope, e1, e2, x0, y0, core = parameters
        axis_ratio, angle = decompose_ellipticity(complex(e1, e2))
        return PowerLaw(kappa0, slope, axis_ratio, float(angle), x0, y0, core)

    def compute_residuals(parameters: Array) -> Array:
        return (np.log(make_power_law(parameters).convergence(x, y)) - log_kappa) / np.hypot(x, y)

    lower, start, upper = zip(
        (1e-3, einstein_radius, np.inf),  # kappa0
        (1.01, 2.0, 2.99),  # slope
        *[(-0.6, 0.01, 0.6)] * 2,  # e1, e2
        *[(-1, 0.0, 1)] * 2,  # x0, y0
        (0, 0.1 * einstein_radius, np.inf),  # core
    )
    return make_power_law(least_squares(compute_residuals, start, bounds=(lower, upper)).x)


def make_elliptical_control(lens: Lens, einstein_radius: float) -> Lens:
    """Return a lens with the same radial profile and shear, and no twist, asymmetry or shot noise.

    It is a sum of cored power laws of one shape, fitted to κ within two Einstein radii.
    """
    power_law = fit_power_law(lens, einstein_radius)
    cores = einstein_radius * np.geomspace(0.1, 10, 9)
    basis = [replace(power_law, kappa0=1.0, slope=2.9, core=core) for core in cores]
    x, y = make_pixel_grid((60, 60), einstein_radius / 15)
    # A relative error is undefined where a map is empty.
    mask = (np.hypot(x, y) < 2 * einstein_radius) & (lens.convergence(x, y) > 0.01)
    x = x[mask]
    y = y[mask]
    ratios = np.array([term.convergence(x, y) for term in basis]) / lens.convergence(x, y)
    coefficients, _ = nnls(ratios.T, np.ones(x.size))
    terms = zip(basis, coefficients)
    control = LensSum(tuple(replace(term, kappa0=kappa0) for term, kappa0 in terms if kappa0 > 0))
    ring = make_circle(einstein_radius)
    dx, dy = np.subtract(control.trace(ring.real, ring.imag), lens.trace(ring.real, ring.imag))
    shear = np.mean((dx + 1j * dy) / ring.conj())
    return control + Shear.from_components(complex(shear))
