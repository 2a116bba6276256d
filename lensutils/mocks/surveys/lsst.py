"""The ratio estimator's simulator: Tables 1 and 3 of Filipp et al."""

import math
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from lensutils.core.settings import optional_field, serialised_as
from lensutils.core.validation import convert_float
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
from lensutils.physics.filipp_subhaloes import BETA_PRIOR, F_SUB_PRIOR, HostFractionPopulation
from lensutils.physics.lens import Array, Lens
from lensutils.physics.light import Light
from lensutils.physics.perturbations import Shear
from lensutils.physics.power_law import PowerLaw
from lensutils.physics.sersic_mix import SersicMix


class _MassFunctionParameters(NamedTuple):
    f_sub: float
    beta: float


DEPTH = Depth(
    zero_point=28.13, sky_magnitude=21.2, exposure_count=460, exposure_seconds=15, read_noise=10
)
PIXEL_SCALE = 0.2  # arcsec
FIDUCIAL = _MassFunctionParameters(f_sub=0.05, beta=-0.9)  # of every shifted lens

_EINSTEIN_RADIUS = Normal(1.4, 0.2, low=1.0, high=1.5)
_SERSIC_RADIUS = Normal(0.2, 0.2, low=0.05)
_AXIS_RATIO = Normal(0.75, 0.2, low=0.5, high=0.99)
_EPL = {"power_law": True, "slope": Normal(2, 0.02)}
_DOUBLED_FLUX = Normal(23.5 - 2.5 * math.log10(2), 0.1)

TABLE_3 = {
    "none": Shift("Training Distribution"),
    "einstein_radius": Shift("Einstein Radius", "truncated", einstein_radius=_EINSTEIN_RADIUS),
    "epl": Shift("EPL Lens Profile", "same Einstein radius", **_EPL),
    "shear": Shift("External Shear", shear=Normal(0, 0.1)),
    "tnfw": Shift("TNFW Halo Profile", "same total mass", inverse_tau=0.2, mass_kept=1.0),
    "more_noise": Shift("More Noise", "σ of 1% of the sky", extra_sigma=0.01),
    "sky_flux": Shift("Sky Flux", "subtracted", sky_magnitude=21.4),
    "sersic_radius": Shift("Sérsic Radius", "truncated", sersic_radius=_SERSIC_RADIUS),
    "sersic_index": Shift("Sérsic Index", sersic_index=Normal(5.5, 1.5, low=0.8)),
    "source_position": Shift("Source Position", source_position=Normal(0.05, 0.15)),
    "sersic_count": Shift("Number of Sérsic Blobs", components=Count(40, 45)),
    "sersic_ellipticity": Shift("Sérsic Ellipticity", "truncated", sersic_axis_ratio=_AXIS_RATIO),
    "two_centres": Shift("Two Source Center", "flux shared", second_centre=-0.2),
    "probes": Shift("Probes Dataset as Sources", picture_share=1.0),
}
OTHER_INTERPRETATIONS = {
    "einstein_radius_clipped": Shift(
        "Einstein Radius", "clipped", einstein_radius=replace(_EINSTEIN_RADIUS, clipped=True)
    ),
    "epl_unconverted": Shift("EPL Lens Profile", "radius over √q", inflation=1.0, **_EPL),
    "tnfw_density": Shift("TNFW Halo Profile", "same inner density", inverse_tau=0.2),
    "more_noise_variance": Shift("More Noise", "variance of 1% of the sky", extra_variance=0.01),
    "sky_flux_unsubtracted": Shift(
        "Sky Flux", "old sky subtracted", sky_magnitude=21.4, old_sky_subtracted=True
    ),
    "zero_point": Shift("Sky Flux", "as a zero point", zero_point=DEPTH.zero_point - 0.2),
    "sersic_radius_clipped": Shift(
        "Sérsic Radius", "clipped", sersic_radius=replace(_SERSIC_RADIUS, clipped=True)
    ),
    "sersic_ellipticity_clipped": Shift(
        "Sérsic Ellipticity", "clipped", sersic_axis_ratio=replace(_AXIS_RATIO, clipped=True)
    ),
    "two_sources": Shift(
        "Two Source Center", "flux doubled", second_centre=-0.2, magnitude=_DOUBLED_FLUX
    ),
}
CONTROLS = {
    "epl_no_scatter": Shift("Power law of slope 2", "same Einstein radius", power_law=True),
    "epl_no_scatter_unconverted": Shift(
        "Power law of slope 2", "radius over √q", power_law=True, inflation=1.0
    ),
    "finer": Shift("Rendered twice as finely", fineness=2.0),
}


@serialised_as("Lsst")
@dataclass(frozen=True)
class Lsst(Simulator):
    """64×64 images in ten years of LSST's r band. The defaults are the training distribution.

    Parameters
    ----------
    f_sub, beta : the subhaloes' fraction of the host's mass, and the slope of dn / d ln m.
    einstein_radius : of the host, in arcsec.
    axis_ratio, angle : of the host; the angle is in radians.
    slope : the host's logarithmic density slope, used only with `power_law`.
    shear : each component of the external shear.
    components : the number of Sérsic components in the source, at most 50.
    magnitude : of the whole source, whose components have equal fluxes.
    sersic_index, sersic_axis_ratio, sersic_angle : of each component; the angle is in radians.
    sersic_radius, source_position : each component's half-light radius and x and y, in arcsec.
    picture : selects one of `galaxies`, as a quantile from 0 to 1.
    power_law : whether the host is a `PowerLaw`, and not isothermal.
    inflation : the host's Einstein radius is divided by √`axis_ratio` to this power.
    inverse_tau : the subhaloes' scale radius over their truncation radius; 0 is untruncated.
    mass_kept : 0 keeps a truncated subhalo's inner density, and 1 keeps its total mass.
    mean_mass_removed : whether to subtract the subhaloes' mass inside every circle from the host.
    second_centre : the offset of every second component, in x and in y, in arcsec.
    picture_share : the fraction of the source's flux that is in a galaxy image.
    galaxies : the set of those images, as for `open_galaxies`.
    zero_point, sky_magnitude : in magnitudes, and in magnitudes per arcsec².
    old_sky_subtracted : whether the training sky level is subtracted, and not the actual one.
    extra_variance, extra_sigma : added noise, as fractions of the sky's electrons in a pixel.
    fineness : multiplies the number of rays and of deflection nodes along each axis.
    shared_centre : whether all components have one centre. With a `second_centre`, every second
        component has another, which is drawn independently.
    """

    f_sub: Distribution = Uniform(*F_SUB_PRIOR)
    beta: Distribution = Uniform(*BETA_PRIOR)
    einstein_radius: Distribution = Uniform(1.0, 1.5)
    axis_ratio: Distribution = Uniform(0.5, 0.99)
    angle: Distribution = Uniform(0, math.pi)
    slope: Distribution = Normal(2, 0)
    shear: Distribution = Normal(0, 0)
    components: Distribution = Count(5, 50)
    magnitude: Distribution = Normal(23.5, 0.1)
    sersic_index: Distribution = Normal(2.5, 0.5, low=0.8)
    sersic_axis_ratio: Distribution = Uniform(0.5, 0.99)
    sersic_angle: Distribution = Uniform(0, math.pi)
    sersic_radius: Distribution = Normal(0.5, 0.3, low=0.05)
    source_position: Distribution = Normal(0, 0.1)
    picture: Distribution = Uniform(0, 1)
    power_law: bool = False
    inflation: float = 0.0
    inverse_tau: float = 0.0
    mass_kept: float = 0.0
    mean_mass_removed: bool = False
    second_centre: float = 0.0
    picture_share: float = 0.0
    galaxies: GalaxySource = "hubble"
    zero_point: float = DEPTH.zero_point
    sky_magnitude: float = DEPTH.sky_magnitude
    old_sky_subtracted: bool = False
    extra_variance: float = 0.0
    extra_sigma: float = 0.0
    fineness: float = 1.0
    shared_centre: bool = optional_field(False)

    shifts = TABLE_3 | OTHER_INTERPRETATIONS | CONTROLS
    deflection_tolerances = 1e-3, 0.04
    ranges = {
        "components": (1, MAX_COMPONENTS),
        "fineness": (0.1, math.inf),
        **dict.fromkeys(("f_sub", "mass_kept", "picture_share"), (0, 1)),
        **dict.fromkeys(("inverse_tau", "extra_variance", "extra_sigma"), (0, math.inf)),
    }

    def at(self, f_sub: float, beta: float) -> "Lsst":
        """Fix the subhalo mass function.

        Parameters
        ----------
        f_sub, beta : the subhaloes' fraction of the host's mass, and the slope of dn / d ln m.

        Returns
        -------
        A copy of this simulator in which every lens has these values.
        """
        f_sub = convert_float("f_sub", f_sub, "", 0, 1)
        beta = convert_float("beta", beta)
        return replace(self, f_sub=Uniform(f_sub, f_sub), beta=Uniform(beta, beta))

    @cached_property
    def camera(self) -> Camera:
        return Camera(
            pixel_count=64,
            pixel_scale=PIXEL_SCALE,
            fwhm=0.87,
            ray_count=2 * round(56 * self.fineness),
            node_count=2 * round(21 * self.fineness),
            central_refinement=2.4,
            field_half_width=3.6,
        )

    @cached_property
    def depth(self) -> Depth:
        """The survey's exposures, with this simulator's zero point and sky."""
        return replace(DEPTH, zero_point=self.zero_point, sky_magnitude=self.sky_magnitude)

    @cached_property
    def variance(self) -> float:
        sky = self.depth.compute_sky_level(PIXEL_SCALE)
        added_variance = self.extra_variance * sky + (self.extra_sigma * sky) ** 2
        return self.depth.compute_variance(PIXEL_SCALE) + added_variance

    @cached_property
    def sky_residual(self) -> float:
        if not self.old_sky_subtracted:
            return 0.0
        return self.depth.compute_sky_level(PIXEL_SCALE) - DEPTH.compute_sky_level(PIXEL_SCALE)

    def draw(self, rng: np.random.Generator) -> LensSystem:
        draws = ParameterDraws(self, rng)
        truth = {name: draws.get_value(name) for name in ("f_sub", "beta", "einstein_radius")}
        radius = truth["einstein_radius"]
        population = HostFractionPopulation(radius, truth["beta"], self.inverse_tau, self.mass_kept)
        subhaloes = population.draw(truth["f_sub"], rng)
        return LensSystem(
            host=self._make_host(draws, radius),
            subhaloes=subhaloes,
            source=self._make_source(draws),
            truth={**truth, "latents": population.compute_latents(subhaloes)},
        )

    def compute_subhalo_deflection(self, system: LensSystem) -> Array:
        deflection = super().compute_subhalo_deflection(system)
        return self.remove_mean_mass(deflection) if self.mean_mass_removed else deflection

    def remove_mean_mass(self, deflection: Array) -> Array:
        """Subtract the axisymmetric part of a deflection field.

        Parameters
        ----------
        deflection : the x and y components on the camera's `field_grid`, in arcsec.

        Returns
        -------
        A field with no mass inside any circle about the origin.
        """
        basis, pseudoinverse = _build_monopole_basis(self.camera)
        return deflection - (basis @ (pseudoinverse @ deflection.ravel())).reshape(deflection.shape)

    def _make_host(self, draws: ParameterDraws, radius: float) -> Lens:
        q = draws.get_value("axis_ratio")
        angle = draws.get_value("angle")
        radius /= q ** (self.inflation / 2)
        host: Lens = SingularPowerLaw(radius, axis_ratio=q, angle=angle)
        if self.power_law:
            slope = draws.get_value("slope")
            host = PowerLaw.from_einstein_radius(radius, slope=slope, axis_ratio=q, angle=angle)
        shear = complex(*draws.get_values("shear", 2))
        return host + Shear.from_components(shear) if shear else host

    def _make_source(self, draws: ParameterDraws) -> Light:
        count = round(draws.get_value("components"))
        flux = self.depth.compute_electrons(draws.get_value("magnitude"))
        fluxes = np.full(count, flux * (1 - self.picture_share) / count)
        radii = draws.get_values("sersic_radius", count)
        indices = draws.get_values("sersic_index", count)
        axis_ratios = draws.get_values("sersic_axis_ratio", count)
        angles = draws.get_values("sersic_angle", count)
        positions = draws.get_pairs("source_position", count)
        if self.shared_centre:
            positions = positions[:, np.arange(count) % (2 if self.second_centre else 1)]
        if self.second_centre:
            positions[:, 1::2] += self.second_centre
        x, y = positions
        table = np.array([fluxes, radii, indices, axis_ratios, angles, x, y])
        source = SersicMix(table, smoothing_radius=2 * self.camera.ray_spacing)
        if not self.picture_share:
            return source
        galaxy = open_galaxies(self.galaxies, "spirals").get_at_quantile(draws.get_value("picture"))
        # The galaxy has the typical component's radius and the first component's position.
        return source + galaxy.make_stamp(
            flux * self.picture_share, typical_radius=0.5, angle=2 * angles[0], x=x[0], y=y[0]
        )


@cache
def _build_monopole_basis(camera: Camera) -> tuple[Array, Array]:
    """Return radial deflections that are piecewise linear in radius, and their weighted fit."""
    radius = np.hypot(*camera.field_grid)
    knots = np.r_[np.linspace(0, 3.2, 17), 4, 5, 7, 11]
    hat_functions = [np.interp(radius, knots, unit) for unit in np.eye(knots.size)[1:]]
    basis = np.array([(hat * camera.field_grid / radius).ravel() for hat in hat_functions]).T
    root_spacing = np.gradient(camera.field_grid[0, 0]) ** 0.5
    weights = np.tile(np.outer(root_spacing, root_spacing).ravel(), 2)
    return basis, np.linalg.pinv(basis * weights[:, None]) * weights
