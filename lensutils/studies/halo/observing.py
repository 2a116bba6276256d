"""The instrument, depth and redshifts that the notebooks of Part I take as parameters."""

from dataclasses import dataclass

from lensutils.core.validation import convert_fields, convert_positive, set_fields
from lensutils.errors import InputError
from lensutils.mocks.instruments import get_instrument
from lensutils.mocks.table1 import REDSHIFT
from lensutils.physics.cosmology import Geometry
from lensutils.studies.halo.haloes import Z_SOURCE
from lensutils.studies.halo.scenes import Deflector, Scene

_MAX_CRITICAL_DENSITY_RATIO = 20  # to the default's; the subhalo count is proportional to it


def check_geometry(geometry: Geometry) -> None:
    """Raise `InputError` if the source is too close behind the lens to be lensed strongly."""
    max_density = _MAX_CRITICAL_DENSITY_RATIO * Geometry(REDSHIFT, Z_SOURCE).critical_density
    if geometry.critical_density > max_density:
        raise InputError(
            f"A source at `z_source={geometry.z_source:g}` is too close behind a lens at "
            f"z = {geometry.z_lens:g} to be lensed strongly. Check the redshifts."
        )


@dataclass(frozen=True)
class ObservingConfig:
    """How the mocks of an experiment are observed. The defaults are those of the stored book.

    Parameters
    ----------
    instrument : "hst", "jwst" or "euclid"; see `get_instrument`.
    peak_signal_to_noise : of each mock's brightest pixel.
    z_lens, z_source : the redshifts. A halo is moved to `z_lens` at its physical size.
    """

    instrument: str = "hst"
    peak_signal_to_noise: float = 30.0
    z_lens: float = REDSHIFT
    z_source: float = Z_SOURCE

    def __post_init__(self) -> None:
        get_instrument(self.instrument)  # validates the name
        set_fields(self, instrument=self.instrument.lower())
        convert_fields(self, convert_positive, peak_signal_to_noise="", z_lens="", z_source="")
        check_geometry(Geometry(self.z_lens, self.z_source))

    @property
    def is_default(self) -> bool:
        """Whether the book stores the results for these settings."""
        return self == DEFAULT_OBSERVING

    def make_scene(self, name: str, deflector: Deflector) -> Scene:
        """Define a mock with these settings.

        Parameters
        ----------
        name, deflector : as for `Scene`. A halo must have been given the same redshifts.

        Returns
        -------
        The scene.
        """
        return Scene(
            name,
            deflector,
            self.peak_signal_to_noise,
            instrument=get_instrument(self.instrument),
            redshifts=(self.z_lens, self.z_source),
        )


DEFAULT_OBSERVING = ObservingConfig()
