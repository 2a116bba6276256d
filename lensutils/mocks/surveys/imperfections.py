"""Shifts that Filipp et al. omit: features of real images and lenses that their simulators lack.

They are fields of subclasses and have separate random streams, so that a lens keeps every other
draw and the base simulators' stored results keep their keys.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy.linalg import toeplitz

from lensutils.core.rng import make_rng
from lensutils.core.settings import serialised_as
from lensutils.core.validation import check_range
from lensutils.imaging.camera import Camera
from lensutils.mocks.surveys import hubble, lsst
from lensutils.mocks.surveys.shifts import Shift
from lensutils.mocks.surveys.simulator import LensSystem, Simulator
from lensutils.physics.filipp_subhaloes import HALO_MODEL
from lensutils.physics.lens import Array, LensSum
from lensutils.physics.nfw import compute_spherical_mass
from lensutils.physics.perturbations import Multipole
from lensutils.physics.sersic_mix import SersicMix
from lensutils.physics.subhaloes import Subhaloes

_RESIDUAL_LIGHT_FRACTION = 0.01  # of the lens galaxy's light, after a good subtraction

_SINGLE_SHIFTS = {
    # Seeing goes as airmass^0.6, so this is a field whose mean airmass is 3% higher.
    "psf": Shift("PSF Error", "2% wider", psf_error=0.02),
    # Bilinear resampling at random offsets leaves a covariance of 1/6 on a variance of 2/3.
    "correlated_noise": Shift("Correlated Noise", "0.25 between neighbours", correlation=0.25),
    "lens_light": Shift("Leftover Lens Light", "1%, and all its shot noise", lens_light=1.0),
    # About the boxiness or discyness of an elliptical's isophotes.
    "multipoles": Shift("Multipoles", "1% in orders 3 and 4", multipoles=0.01),
    # About the scatter of simulated haloes at one mass.
    "concentration": Shift("Concentration Scatter", "0.15 dex more", concentration_scatter=0.15),
}
_ALL_CHANGES = {
    name: value for shift in _SINGLE_SHIFTS.values() for name, value in shift.changes.items()
}
IMPERFECTION_SHIFTS = _SINGLE_SHIFTS | {"several": Shift("All Five at Once", **_ALL_CHANGES)}


@dataclass(frozen=True)
class Imperfections(Simulator):
    """Additional settings of a simulator. With the defaults, its images are unchanged.

    Parameters
    ----------
    psf_error : the fractional error of the PSF's width.
    correlation : of the noise in adjacent pixels, from -0.5 to 0.5. The variance is unchanged.
    lens_light : the lens galaxy's flux, in units of `lens_flux`. 99% of it is subtracted.
    multipoles : the amplitude of the orders 3 and 4, each at a random angle.
    concentration_scatter : added to the subhaloes' concentrations, in dex.
    """

    psf_error: float = 0.0
    correlation: float = 0.0
    lens_light: float = 0.0
    multipoles: float = 0.0
    concentration_scatter: float = 0.0

    lens_flux: ClassVar[float]  # of a massive elliptical at z = 0.5, in electrons

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("psf_error", self.psf_error, -1, math.inf, "()")
        check_range("correlation", self.correlation, -0.5, 0.5)
        check_range("lens_light", self.lens_light, 0, math.inf, "[)")
        check_range("concentration_scatter", self.concentration_scatter, 0, math.inf)

    @cached_property
    def camera(self) -> Camera:
        nominal = super().camera  # type: ignore[safe-super]
        return replace(nominal, fwhm=nominal.fwhm * (1 + self.psf_error))

    def draw_system(self, seed: int, index: int, purpose: str = "") -> LensSystem:
        system = super().draw_system(seed, index, purpose)
        subject = f"{purpose} {index}"
        if self.lens_light:
            galaxy = self._render_lens_galaxy(system)
            residual = _RESIDUAL_LIGHT_FRACTION * galaxy
            # The residual's shot noise is added with that of the rest of the image.
            system = replace(system, foreground=residual, extra_variance=galaxy - residual)
        if self.multipoles:
            angles = make_rng(seed, subject, "multipoles").uniform(0, 2 * math.pi, 2)
            radius = system.truth["einstein_radius"]
            multipoles = [
                Multipole(order, self.multipoles, angle, radius, *system.centre)
                for order, angle in zip((3, 4), angles)
            ]
            system = replace(system, host=LensSum((system.host, *multipoles)))
        if self.concentration_scatter:
            rng = make_rng(seed, subject, "concentrations")
            dex = self.concentration_scatter * rng.standard_normal(len(system.subhaloes))
            system = replace(system, subhaloes=_scale_concentrations(system.subhaloes, 10**dex))
        return system

    def _render_lens_galaxy(self, system: LensSystem) -> np.ndarray:
        """Render a de Vaucouleurs profile with the host's shape and a half-light radius of 1″."""
        mass: Any = system.host.parts[0] if isinstance(system.host, LensSum) else system.host
        flux = self.lens_light * self.lens_flux
        radius = 1.0
        sersic_index = 4.0
        component = flux, radius, sersic_index, mass.axis_ratio, mass.angle, *system.centre
        light = SersicMix(np.transpose([component]), smoothing_radius=2 * self.camera.ray_spacing)
        return self.camera.integrate_brightness(light.brightness(*self.camera.ray_grid))

    def _draw_unit_noise(self, rng: np.random.Generator) -> np.ndarray:
        white = super()._draw_unit_noise(rng)
        return self._noise_cholesky @ white @ self._noise_cholesky.T if self.correlation else white

    @cached_property
    def _noise_cholesky(self) -> np.ndarray:
        covariance = toeplitz(np.r_[1, self.correlation, np.zeros(self.camera.pixel_count - 2)])
        return np.linalg.cholesky(covariance).astype(np.float32)


@serialised_as("ImperfectLsst")
@dataclass(frozen=True)
class ImperfectLsst(Imperfections, lsst.Lsst):
    """`Lsst` with the fields of `Imperfections` and the `IMPERFECTION_SHIFTS`."""

    shifts = lsst.Lsst.shifts | IMPERFECTION_SHIFTS
    lens_flux = lsst.DEPTH.compute_electrons(20.5)


@serialised_as("ImperfectHubble")
@dataclass(frozen=True)
class ImperfectHubble(Imperfections, hubble.Hubble):
    """`Hubble` with the fields of `Imperfections` and the `IMPERFECTION_SHIFTS`."""

    shifts = hubble.Hubble.shifts | IMPERFECTION_SHIFTS
    lens_flux = hubble.DEPTH.compute_electrons(19.2)  # brighter, since the band is redder


def _scale_concentrations(haloes: Subhaloes, factor: Array) -> Subhaloes:
    """Multiply each concentration by `factor`, at constant mass and truncation radius."""
    concentration = HALO_MODEL.radius(haloes.mass) / haloes.scale_radius
    kappa_s = haloes.kappa_s * factor**2 * compute_spherical_mass(concentration)
    kappa_s /= compute_spherical_mass(concentration * factor)
    scale_radius = haloes.scale_radius / factor
    return Subhaloes(kappa_s, scale_radius, haloes.x0, haloes.y0, haloes.tau * factor, haloes.mass)
