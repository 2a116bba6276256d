"""Mock observations of arcs without lens light, by Hubble or another instrument."""

from dataclasses import dataclass
from types import NoneType

import numpy as np

from lensutils.core.validation import check_type, convert_integer, convert_positive
from lensutils.errors import InputError
from lensutils.imaging.noise import compute_noise_sigma, compute_required_signal
from lensutils.imaging.observation import Observation
from lensutils.imaging.psf import Psf
from lensutils.imaging.rendering import render
from lensutils.mocks.instruments import HST, Instrument, get_instrument
from lensutils.physics.lens import Array, Lens
from lensutils.physics.light import Light

BACKGROUND_VARIANCE = HST.background_variance
MAX_SIDE = 2048
MAX_RAYS_PER_SIDE = 8192


@dataclass(frozen=True, eq=False)
class Mock:
    """A mock observation and its ground truth.

    Parameters
    ----------
    observation, noise_free : the data and the noise-free image, in electrons.
    source : the source after rescaling, in electrons per arcsec².
    """

    observation: Observation
    noise_free: Array
    source: Light


def observe(
    lens: Lens,
    source: Light,
    rng: np.random.Generator,
    *,
    side: int = 100,
    psf: Psf | None = None,
    peak_signal_to_noise: float = 30.0,
    oversampling: int = 4,
    instrument: str | Instrument = "hst",
    pixel_scale: float | None = None,
) -> Mock:
    """Simulate a sky-subtracted image without lens light, as in eqs. 1-2 of Enzi et al.

    Parameters
    ----------
    lens, source : the mass and the light. The source's flux is rescaled.
    rng : source of the noise.
    side : the image's width and height, in pixels; at most 2048.
    psf : a PSF for those pixels; the default is the instrument's model PSF.
    peak_signal_to_noise : of the brightest noise-free pixel.
    oversampling : the number of rays along each axis of a pixel; at most 8192 / `side`.
    instrument : "hst", "jwst" or "euclid", which sets the pixels, the PSF and the background noise.
    pixel_scale : replaces the instrument's, in arcsec; see `get_instrument`.

    Returns
    -------
    The observation in electrons, its noise-free image and the rescaled source.
    """
    check_type("lens", lens, Lens, NoneType)
    check_type("source", source, Light)
    check_type("rng", rng, np.random.Generator)
    check_type("psf", psf, Psf, NoneType)
    side = convert_integer("side", side, 1, MAX_SIDE)
    oversampling = convert_integer("oversampling", oversampling, 1, MAX_RAYS_PER_SIDE // side)
    peak_signal_to_noise = convert_positive("peak_signal_to_noise", peak_signal_to_noise)
    instrument = get_instrument(instrument, pixel_scale)
    psf = psf or instrument.psf
    peak = compute_required_signal(peak_signal_to_noise, instrument.background_variance)
    image = render(lens, source, (side, side), instrument.pixel_scale, psf, oversampling)
    if image.max() <= 0:
        raise InputError(f"No light of `source` reaches the image of {side}×{side} pixels.")
    factor = peak / image.max()
    noise_free = factor * image
    noise_free.flags.writeable = False
    sigma = compute_noise_sigma(noise_free, instrument.background_variance)
    observation = Observation(
        rng.normal(noise_free, sigma), sigma, psf.sample_kernel(), instrument.pixel_scale
    )
    return Mock(observation, noise_free, source * factor)
