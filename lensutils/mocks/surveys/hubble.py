"""The posterior estimator's simulator: Tables 2 and 4 of Filipp et al."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lensutils.core.settings import serialised_as
from lensutils.core.validation import convert_array
from lensutils.errors import InputError
from lensutils.imaging.camera import Camera
from lensutils.imaging.noise import Depth
from lensutils.mocks.galaxy_sets.library import GalaxySource, open_galaxies
from lensutils.mocks.surveys.distributions import (
    MAX_COMPONENTS,
    Count,
    Distribution,
    Normal,
    ParameterDraws,
    Uniform,
)
from lensutils.mocks.surveys.shifts import Shift
from lensutils.mocks.surveys.simulator import LensSystem, Simulator
from lensutils.physics.angular_series import SingularPowerLaw
from lensutils.physics.ellipticity import compute_axis_ratio
from lensutils.physics.filipp_subhaloes import NumberDensityPopulation, PeakHeightRelation
from lensutils.physics.lens import Lens
from lensutils.physics.light import Light
from lensutils.physics.perturbations import Shear
from lensutils.physics.power_law import PowerLaw
from lensutils.physics.sersic_mix import SersicMix

DEPTH = Depth(
    zero_point=25, sky_magnitude=22, exposure_count=2, exposure_seconds=1024, read_noise=3
)
CAMERA = Camera(128, pixel_scale=0.04, fwhm=0.04, ray_count=260, node_count=132, cusp_radius=0.3)
PARAMETERS = ("einstein_radius", "slope", "x0", "y0", "e1", "e2", "shear1", "shear2", "sigma_sub")
POPULATION = Normal(1.5e-3, 2e-4)  # the targets' Σ_sub, in kpc⁻²
SOURCE_RADIUS = 0.25  # arcsec, the half-light radius of a set's typical galaxy
# The host's parameters are the first eight `PARAMETERS`.
_MIN_HOST_PARAMETERS = 0.2, 1.1, -9, -9, -0.6, -0.6, -0.6, -0.6
_MAX_HOST_PARAMETERS = 9, 2.9, 9, 9, 0.6, 0.6, 0.6, 0.6

TABLE_4 = {
    "none": Shift("Training Distribution"),
    "bigger_einstein_radius": Shift("Bigger Einstein Radius", einstein_radius=Normal(1.5, 0.1)),
    "smaller_einstein_radius": Shift("Smaller Einstein Radius", einstein_radius=Normal(0.7, 0.1)),
    "nfw": Shift("NFW Halo Profiles", truncation=0.0),
    "spirals": Shift("Spiral Source Galaxies", other_share=1.0),
    "blobs": Shift("Added Blobs", blob_share=0.1),
}
REAL_GALAXY_SHIFTS = {
    "hubble": Shift("Real Hubble Galaxies", other_share=1.0, other_galaxies="hubble")
}


def make_host_lens(values: ArrayLike, profile: type[PowerLaw] = PowerLaw) -> Lens:
    """Return the power law and shear of the first eight `PARAMETERS`; (e1, e2) is as in eq. 14."""
    radius, slope, x0, y0, e1, e2, shear1, shear2 = np.asarray(values, float)[:8].tolist()
    axis_ratio = compute_axis_ratio(math.hypot(e1, e2))
    host = profile.from_einstein_radius(
        radius, slope=slope, axis_ratio=axis_ratio, angle=math.atan2(e2, e1) / 2, x0=x0, y0=y0
    )
    return host + Shear.from_components(complex(shear1, shear2))


def clip_host_parameters(values: ArrayLike) -> np.ndarray:
    """Clip the first eight `PARAMETERS`, since the far tails of a Gaussian give no valid lens."""
    return np.clip(np.asarray(values, float)[:8], _MIN_HOST_PARAMETERS, _MAX_HOST_PARAMETERS)


@serialised_as("Hubble")
@dataclass(frozen=True)
class Hubble(Simulator):
    """128×128 images at the depth of one HST orbit. The defaults are the training distribution.

    Parameters
    ----------
    einstein_radius, x0, y0 : the host's Einstein radius and centre, in arcsec.
    slope, e1, e2 : the host's logarithmic density slope and ellipticity components.
    shear1, shear2 : the components of the external shear.
    sigma_sub : the normalisation of the subhalo mass function, in kpc⁻². Below 0 there are none.
    mass_slope : the logarithmic slope of the subhaloes' dN/dm.
    concentration, concentration_evolution, concentration_tilt : the normalisation, the redshift
        exponent and the peak-height slope of the subhaloes' concentrations.
    picture : selects one of `galaxies`, as a quantile from 0 to 1.
    amplitude, magnitude : the source's flux is `amplitude` times that of `magnitude`.
    source_angle, source_position : the source's angle in radians, and its x and y in arcsec.
    blobs : the number of exponential blobs on the source, at most 50.
    blob_radius, blob_weight : each blob's half-light radius in arcsec, and its relative flux.
    blob_position : each blob's offset in x and y, in half-light radii of the galaxy.
    truncation : divides each subhalo's tidal radius; 0 is untruncated.
    blob_share : the blobs' total flux over the galaxy's.
    galaxies, other_galaxies : sets of source galaxies, as for `open_galaxies`.
    members : the indices of the `galaxies` to use; empty for all.
    other_share : the fraction of the source's flux that is in one of `other_galaxies`.
    """

    einstein_radius: Distribution = Normal(1.1, 0.15)
    slope: Distribution = Normal(2, 0.1)
    x0: Distribution = Normal(0, 0.16)
    y0: Distribution = Normal(0, 0.16)
    e1: Distribution = Normal(0, 0.1)
    e2: Distribution = Normal(0, 0.1)
    shear1: Distribution = Normal(0, 0.05)
    shear2: Distribution = Normal(0, 0.05)
    sigma_sub: Distribution = Normal(2e-3, 1e-3)
    mass_slope: Distribution = Uniform(-2.02, -1.92)
    concentration: Distribution = Normal(16, 2, low=1)
    concentration_evolution: Distribution = Normal(-0.3, 0.1)
    concentration_tilt: Distribution = Normal(0.55, 0.3)
    picture: Distribution = Uniform(0, 1)
    amplitude: Distribution = Uniform(0.5, 2)
    source_angle: Distribution = Uniform(0, 2 * math.pi)
    source_position: Distribution = Normal(0, 0.16)
    blobs: Distribution = Count(30, 50)
    blob_radius: Distribution = Uniform(0.02, 0.06)
    blob_weight: Distribution = Uniform(0, 1)
    blob_position: Distribution = Normal(0, 1)
    magnitude: float = 20.0
    truncation: float = 1.0
    blob_share: float = 0.0
    galaxies: GalaxySource = "ellipticals"
    members: tuple[int, ...] = ()
    other_galaxies: GalaxySource = "spirals"
    other_share: float = 0.0

    shifts = TABLE_4 | REAL_GALAXY_SHIFTS
    deflection_tolerances = 3.5e-5, 0.006
    ranges = {
        "blobs": (1, MAX_COMPONENTS),
        "other_share": (0, 1),
        **dict.fromkeys(("truncation", "blob_share"), (0, math.inf)),
    }

    @property
    def camera(self) -> Camera:
        return CAMERA

    @cached_property
    def variance(self) -> float:
        return DEPTH.compute_variance(CAMERA.pixel_scale)

    def with_proposal(self, mean: ArrayLike, sigma: ArrayLike) -> "Hubble":
        """Draw the `PARAMETERS` from independent Gaussians.

        Parameters
        ----------
        mean, sigma : one mean and one standard deviation for each, in that parameter's unit.

        Returns
        -------
        A copy of this simulator with those distributions.
        """
        mean = convert_array("mean", mean).ravel()
        sigma = convert_array("sigma", sigma).ravel()
        if not mean.size == sigma.size == len(PARAMETERS):
            raise InputError(
                f"`mean` and `sigma` must have {len(PARAMETERS)} values each, "
                f"got {mean.size} and {sigma.size}."
            )
        moments = zip(PARAMETERS, mean.tolist(), sigma.tolist())
        proposal: dict[str, Any] = {name: Normal(mu, std) for name, mu, std in moments}
        return replace(self, **proposal)

    def draw(self, rng: np.random.Generator) -> LensSystem:
        draws = ParameterDraws(self, rng)
        truth = {name: draws.get_value(name) for name in PARAMETERS}
        host_parameters = clip_host_parameters(list(truth.values()))
        einstein_radius = host_parameters[PARAMETERS.index("einstein_radius")]
        relation = PeakHeightRelation(
            normalisation=draws.get_value("concentration"),
            evolution=draws.get_value("concentration_evolution"),
            slope=draws.get_value("concentration_tilt"),
        )
        population = NumberDensityPopulation(
            draws.get_value("mass_slope"), 3 * einstein_radius, relation, self.truncation
        )
        subhaloes = population.draw(truth["sigma_sub"], rng)
        subhaloes.x0[:] += truth["x0"]
        subhaloes.y0[:] += truth["y0"]
        galaxy_index, source = self._make_source(draws)
        host = make_host_lens(host_parameters, SingularPowerLaw)  # faster on many rays
        centre = truth["x0"], truth["y0"]
        return LensSystem(host, subhaloes, source, truth | {"galaxy": galaxy_index}, centre)

    def _make_source(self, draws: ParameterDraws) -> tuple[int, Light]:
        """Return the galaxy's index in `galaxies`, and the whole source."""
        flux = draws.get_value("amplitude") * DEPTH.compute_electrons(self.magnitude)
        quantile = draws.get_value("picture")
        angle = draws.get_value("source_angle")
        x, y = draws.get_values("source_position", 2)
        galaxies = open_galaxies(self.galaxies, "ellipticals")
        indices = self.members or range(len(galaxies))
        index = indices[int(quantile * len(indices))]
        galaxy = galaxies[index]
        source: Light = galaxy.make_stamp(flux * (1 - self.other_share), SOURCE_RADIUS, angle, x, y)
        if self.other_share:
            other = open_galaxies(self.other_galaxies, "spirals").get_at_quantile(quantile)
            source += other.make_stamp(flux * self.other_share, SOURCE_RADIUS, angle, x, y)
        if self.blob_share:
            count = round(draws.get_value("blobs"))
            weights = draws.get_values("blob_weight", count)
            fluxes = flux * self.blob_share * weights / weights.sum()
            radii = draws.get_values("blob_radius", count)
            dx, dy = SOURCE_RADIUS * galaxy.relative_size * draws.get_pairs("blob_position", count)
            ones = np.ones(count)  # the Sérsic index, the axis ratio and the irrelevant angle
            table = np.array([fluxes, radii, ones, ones, ones, x + dx, y + dy])
            source += SersicMix(table, smoothing_radius=2 * CAMERA.ray_spacing)
        return index, source
