"""Mock cutouts with the lens galaxy's light, neighbouring galaxies and drizzled noise."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from lensutils.imaging.noise import compute_noise_sigma, compute_required_signal
from lensutils.imaging.observation import Observation
from lensutils.imaging.psf import WFC3_PIXEL_SCALE, make_wfc3_psf
from lensutils.imaging.rendering import render
from lensutils.mocks.galaxies import clumpy_galaxy
from lensutils.mocks.hst import BACKGROUND_VARIANCE
from lensutils.physics.lens import Array, Lens
from lensutils.physics.light import Light, Sersic
from lensutils.physics.perturbations import Shear
from lensutils.physics.power_law import PowerLaw

SHAPE = 124, 136
_DRIZZLE_KERNEL = 0.17, 0.97, 0.17  # on each axis: unit variance, and a correlation of 0.33


@dataclass(frozen=True, eq=False)
class RawCutout:
    """A mock cutout and its ground truth.

    Parameters
    ----------
    observation : the data, in electrons.
    mass, shear : the true lens.
    arcs : the noise-free image of the lensed source, in electrons.
    source : the true source, at its position but with the flux that it was given.
    """

    observation: Observation
    mass: PowerLaw
    shear: Shear
    arcs: Array
    source: Light


def draw_mass(rng: np.random.Generator, x0: float, y0: float) -> tuple[PowerLaw, Shear]:
    """Draw a power law and a shear like those of the SLACS lenses."""
    slope = rng.normal(2.05, 0.15)
    axis_ratio = rng.uniform(0.6, 0.95)
    angle = rng.uniform(0, np.pi)
    mass = PowerLaw.from_einstein_radius(
        rng.uniform(0.7, 1.4), slope=slope, axis_ratio=axis_ratio, angle=angle, x0=x0, y0=y0
    )
    return mass, Shear(rng.uniform(0, 0.08), rng.uniform(0, np.pi))


def draw_source(rng: np.random.Generator, mass: PowerLaw, galaxy: Light | None = None) -> Light:
    """Move `galaxy`, or a clumpy one, to within half an Einstein radius: mostly a double."""
    offset = mass.einstein_radius * rng.uniform(0, 0.5) * np.exp(2j * np.pi * rng.uniform())
    galaxy = clumpy_galaxy(rng) if galaxy is None else galaxy
    return galaxy.shifted(mass.x0 + offset.real, mass.y0 + offset.imag)


def simulate_raw_cutout(
    rng: np.random.Generator,
    arc_signal_to_noise: float = 20.0,
    *,
    lens_light: bool = True,
    neighbour_count: int = 1,
    drizzled: bool = False,
    source: Light | None = None,
) -> RawCutout:
    """Simulate a WFC3 cutout of a random lens, up to 0.2″ from the image's centre.

    Parameters
    ----------
    rng : source of all random draws.
    arc_signal_to_noise : of the arcs' peak, without the lens galaxy's shot noise; 0 omits them.
    lens_light : whether to add the lens galaxy, a bulge with a misaligned envelope.
    neighbour_count : the number of massless galaxies, about as bright as the arcs, at 1.6″ to 2.4″.
    drizzled : whether the noise of adjacent pixels is correlated.
    source : a galaxy at the origin, with any flux; by default, a generated clumpy one.

    Returns
    -------
    The observation, with the true lens and arcs.
    """
    psf = make_wfc3_psf()

    def render_scaled(light: Light, signal_to_noise: float, lens: Lens | None = None) -> Array:
        if not signal_to_noise:
            return np.zeros(SHAPE)
        image = render(lens, light, SHAPE, WFC3_PIXEL_SCALE, psf)
        return image * compute_required_signal(signal_to_noise, BACKGROUND_VARIANCE) / image.max()

    x0, y0 = rng.uniform(-0.2, 0.2, 2)
    mass, shear = draw_mass(rng, *rng.normal((x0, y0), 0.02))
    source = draw_source(rng, mass, source)
    arcs = render_scaled(source, arc_signal_to_noise, mass + shear)
    angle = mass.angle + rng.normal(0, 0.15)
    radius, index, axis_ratio = rng.uniform([0.5, 3, 0.6], [1, 5, 1]).tolist()
    bulge = Sersic(1, radius, index, axis_ratio, angle, x0, y0)
    envelope = replace(bulge, half_light_radius=2, index=1.5, angle=angle + rng.normal(0, 0.3))
    galaxy_signal_to_noise = rng.uniform(100, 160)  # always drawn, so that later draws are the same
    scene = arcs + render_scaled(bulge + envelope, galaxy_signal_to_noise if lens_light else 0)
    for _ in range(neighbour_count):
        position = rng.uniform(1.6, 2.4) * np.exp(2j * np.pi * rng.uniform())
        radius, axis_ratio, angle = rng.uniform([0.08, 0.5, 0], [0.25, 1, np.pi]).tolist()
        neighbour = Sersic(1, radius, 1.5, axis_ratio, angle, x0=position.real, y0=position.imag)
        scene += render_scaled(neighbour, rng.uniform(8, 40))
    noise = rng.standard_normal(SHAPE)
    if drizzled:
        noise = ndimage.convolve(noise, np.outer(_DRIZZLE_KERNEL, _DRIZZLE_KERNEL), mode="wrap")
    sigma = compute_noise_sigma(scene, BACKGROUND_VARIANCE)
    observation = Observation(scene + sigma * noise, sigma, psf.sample_kernel(), WFC3_PIXEL_SCALE)
    return RawCutout(observation, mass, shear, arcs, source)
