"""The telescopes with which mocks are observed.

Every PSF here is a stand-in: the diffraction pattern of a circular pupil with a central
obscuration. A real one has aberrations, and is broadened when exposures are combined.
"""

import math
from dataclasses import dataclass, replace

from lensutils.core.settings import serialised_as
from lensutils.core.validation import check_choice, check_type, convert_float, set_fields
from lensutils.imaging.noise import Depth
from lensutils.imaging.psf import WFC3_OPTICS, WFC3_PIXEL_SCALE, Optics, Psf, make_optical_psf

MIN_PIXEL_SCALE = 0.02  # arcsec
MAX_PIXEL_SCALE = 0.2  # arcsec; a coarser pixel is wider than the mocks' source


@serialised_as("Instrument")
@dataclass(frozen=True)
class Instrument:
    """A camera in one band, at the depth of one survey; see `get_instrument`.

    Parameters
    ----------
    name : a label for tables and figures.
    pixel_scale : the width of a pixel, in arcsec, from 0.02 to 0.2.
    depth : the exposures, the sky and the read noise.
    optics : the pupil and the band, which determine the model PSF.
    psf_width : the minimum width of the PSF's kernel, in arcsec; about ten times λ/D.
    """

    name: str
    pixel_scale: float
    depth: Depth
    optics: Optics
    psf_width: float

    def __post_init__(self) -> None:
        limits = MIN_PIXEL_SCALE, MAX_PIXEL_SCALE
        pixel_scale = convert_float("pixel_scale", self.pixel_scale, "arcsec", *limits)
        set_fields(self, pixel_scale=pixel_scale)

    @property
    def background_variance(self) -> float:
        """The variance of a pixel that holds only sky, in electrons²."""
        return self.depth.compute_variance(self.pixel_scale)

    @property
    def psf_size(self) -> int:
        """The width of the PSF's kernel, an odd number of pixels."""
        return math.ceil(self.psf_width / self.pixel_scale - 1e-6) | 1

    @property
    def psf(self) -> Psf:
        """The model PSF, a stand-in for a measured one."""
        return make_optical_psf(self.optics, self.pixel_scale, self.psf_size)


# One orbit in F606W.
HST = Instrument(
    "HST WFC3 F606W",
    WFC3_PIXEL_SCALE,
    Depth(
        zero_point=26.07, sky_magnitude=22.5, exposure_count=4, exposure_seconds=550, read_noise=3.1
    ),
    WFC3_OPTICS,
    psf_width=0.52,
)
# The other pixel scales, depths and FWHMs are those of SimulationAPI/ObservationConfig in
# lenstronomy 1.14.2. A `blur_sigma` broadens the model PSF to that FWHM.
# COSMOS-Web, with a FWHM of 0.05″. lenstronomy's sky of 29.96 is taken to be that of one pixel.
# The central one of five mirror segments is missing; the outline's corners are not modelled.
JWST = Instrument(
    "JWST NIRCam F150W",
    0.031,
    Depth(
        zero_point=28.02,
        sky_magnitude=22.42,
        exposure_count=8,
        exposure_seconds=257,
        read_noise=15.77,
    ),
    Optics(diameter=6.5, obscuration=0.2, band=(1.331e-6, 1.668e-6)),
    psf_width=0.46,
)
# The Wide Survey, with a FWHM of 0.16″. The pupil is that of GalSim-Euclid-Like.
EUCLID = Instrument(
    "Euclid VIS",
    0.101,
    Depth(
        zero_point=25.72, sky_magnitude=22.3, exposure_count=4, exposure_seconds=566, read_noise=4.2
    ),
    Optics(diameter=1.2, obscuration=0.35, band=(550e-9, 900e-9), blur_sigma=0.038),
    psf_width=1.3,
)
INSTRUMENTS = {"hst": HST, "jwst": JWST, "euclid": EUCLID}


def get_instrument(instrument: str | Instrument, pixel_scale: float | None = None) -> Instrument:
    """Look up an instrument by name, and optionally change its pixels.

    Parameters
    ----------
    instrument : "hst" (WFC3 in F606W, one orbit), "jwst" (NIRCam in F150W, as in COSMOS-Web),
        "euclid" (VIS, as in the Wide Survey), or an `Instrument`.
    pixel_scale : replaces the detector's, in arcsec. The read noise and the charge diffusion of a
        pixel stay the same.

    Returns
    -------
    The instrument.
    """
    check_type("instrument", instrument, str, Instrument)
    if isinstance(instrument, str):
        check_choice("instrument", instrument.lower(), INSTRUMENTS)
        instrument = INSTRUMENTS[instrument.lower()]
    return instrument if pixel_scale is None else replace(instrument, pixel_scale=pixel_scale)
