"""Deflectors made from the user's convergence map."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from astropy.io import fits
from scipy import ndimage, sparse

from lensutils.core.rng import make_rng
from lensutils.core.settings import optional_field, serialised_as
from lensutils.diagnostics.profiles import make_elliptical_control
from lensutils.errors import InputError
from lensutils.imaging.files import join_extension, read_image, select_image_hdus
from lensutils.imaging.psf import WFC3_PIXEL_SCALE
from lensutils.physics.lens import Array, Lens, make_pixel_centres
from lensutils.physics.mass_map import MassMap, circular_einstein_radius
from lensutils.physics.nested_maps import NestedMaps
from lensutils.studies.halo.scenes import Deflector, compute_image_size
from lensutils.workflow.tasks import Result

MAX_FILE_BYTES = 4e9
_MAX_UNNESTED_SIZE = 512  # pixels; the FFT of a much wider map would take gigabytes
_MIN_PIXEL_SCALE = 0.02  # arcsec; finer pixels are binned
_GALAXY_WIDTH = 0.5  # arcsec; the main galaxy lies in the box of this width with the most mass


@serialised_as("OwnMap")
@dataclass(frozen=True)
class ConvergenceFile(Deflector):
    """A convergence map in a file, centred on the pixel `centre` (column, row) or on its galaxy."""

    path: Path
    pixel_scale: float
    index: int | str | None = None
    centre: tuple[float, float] | None = None
    extension: int | str | None = optional_field(None)

    def read_map(self) -> MassMap:
        """Return the map at full resolution, shifted so that the lens is at the origin."""
        mass_map = MassMap(
            _read_convergence(self.path, self.extension, self.index), self.pixel_scale
        )
        if (max_kappa := mass_map.kappa.max()) < 1:
            raise InputError(
                f"This map does not lens: its maximum convergence is {max_kappa:.2g}, below 1."
            )
        row_count, column_count = mass_map.kappa.shape
        column, row = self.centre or _locate_main_galaxy(mass_map)
        if not (1 <= column <= column_count - 2 and 1 <= row <= row_count - 2):
            raise InputError(
                f"The lens's `centre`, at column {column:.4g} and row {row:.4g}, "
                f"is not inside the map of {column_count}×{row_count} pixels."
            )
        pixel_offset = np.array([(column_count - 1) / 2 - column, (row_count - 1) / 2 - row])
        x0, y0 = pixel_offset * self.pixel_scale
        return replace(mass_map, x0=x0, y0=y0)

    def build_lens(self, *upstream: Result) -> Lens:
        mass_map = self.read_map()
        return mass_map if max(mass_map.kappa.shape) <= _MAX_UNNESTED_SIZE else _nest_map(mass_map)


@serialised_as("MapTwin", file="map", particle_mass="mass")
@dataclass(frozen=True)
class MapTwin(Deflector):
    """A map's elliptical control, plus the shot noise of particles of one mass if that is given.

    `particle_mass` is in critical densities times arcsec². `smoothing` is the σ of a Gaussian, in
    arcsec; without it the particles are counted in the map's pixels.
    """

    file: ConvergenceFile
    particle_mass: float = 0.0
    smoothing: float = 0.0

    def build_lens(self, *upstream: Result) -> Lens:
        lens = self.file.build_lens()
        radius = circular_einstein_radius(lens)
        twin = make_elliptical_control(lens, radius)
        return twin + self._draw_shot_noise(twin, radius) if self.particle_mass else twin

    def _draw_shot_noise(self, twin: Lens, einstein_radius: float) -> MassMap:
        scale = max(self.file.pixel_scale, _MIN_PIXEL_SCALE)
        size = math.ceil(1.5 * compute_image_size(einstein_radius) * WFC3_PIXEL_SCALE / scale)
        x = make_pixel_centres(size, scale)
        particle_kappa = self.particle_mass / scale**2
        mean_counts = twin.convergence(x, x[:, None]) / particle_kappa
        # The counts are Gaussian with the Poisson variance, as those of a cutout effectively are.
        noise = particle_kappa * make_rng(0, "map", "shot noise").normal(0, np.sqrt(mean_counts))
        return MassMap(ndimage.gaussian_filter(noise, self.smoothing / scale), scale)


def _read_convergence(path: Path, extension: int | str | None, index: int | str | None) -> Array:
    """Call `read_image`, but let `index` select a FITS extension, and reject PNG and JPEG."""
    suffix = path.suffix.lower()
    if suffix in (".png", ".jpg", ".jpeg"):
        raise InputError(f"A convergence map must be FITS, .npy or .npz, got {path}.")
    if path.stat().st_size > MAX_FILE_BYTES:
        limit = f"{MAX_FILE_BYTES / 1e9:g} GB"
        raise InputError(f"{path} is larger than {limit}. Save one map in a separate file.")
    if extension is None and suffix not in (".npy", ".npz"):
        extension = _select_extension(path, index)
        index = index if extension is None else None
    return read_image(join_extension(path, extension), index)


def _select_extension(path: Path, index: int | str | None) -> int | None:
    """Return the HDU that `index` selects, or None unless the FITS file has several images."""
    try:
        with fits.open(path, ignore_missing_end=True) as hdus:
            choices = [f"{number} ({hdu.name})" for number, hdu in select_image_hdus(hdus)]
            if len(choices) < 2:
                return None
            extension = int(str(index)) if str(index).isdecimal() else str(index)
            matches = [number for number, _ in select_image_hdus(hdus, extension)]
    except (OSError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a readable cutout, FITS, .npy or .npz file.") from error
    if len(matches) == 1:
        return matches[0]
    raise InputError(f"`index` must select one image of {path}: {', '.join(choices)}; got {index}.")


def _locate_main_galaxy(mass_map: MassMap) -> tuple[float, float]:
    """Return its column and row. The highest pixel may belong to a satellite or a black hole."""
    kappa = mass_map.kappa
    half_width = min(max(2, round(_GALAXY_WIDTH / 2 / mass_map.pixel_scale)), max(kappa.shape))
    box_means = ndimage.uniform_filter(kappa, 2 * half_width + 1, mode="constant")
    row, column = np.unravel_index(box_means.argmax(), box_means.shape)
    bottom = max(row - half_width - 2, 0)
    left = max(column - half_width - 2, 0)
    box = kappa[bottom : row + half_width + 3, left : column + half_width + 3]
    height, width = box.shape
    centred = MassMap(box, 1.0).centred_on_peak()
    return left + (width - 1) / 2 - centred.x0, bottom + (height - 1) / 2 - centred.y0


def _nest_map(mass_map: MassMap) -> Lens:
    """Return nested maps about the pixel nearest to the origin; binning preserves the centroid."""
    pixel_scale = mass_map.pixel_scale
    row_count, column_count = mass_map.kappa.shape
    x = make_pixel_centres(column_count, pixel_scale) + mass_map.x0
    y = make_pixel_centres(row_count, pixel_scale) + mass_map.y0
    x -= x[abs(x).argmin()]
    y -= y[abs(y).argmin()]
    finest_scale = pixel_scale * math.ceil(_MIN_PIXEL_SCALE / pixel_scale - 1e-6)
    half_width = max(abs(x).max(), abs(y).max())
    layout = NestedMaps.compute_layout(_MAX_UNNESTED_SIZE - 1, finest_scale, half_width)
    sizes, scales = zip(*layout, strict=True)

    def bin_map(size: int, scale: float) -> Array:
        centres = make_pixel_centres(size)[:, None]
        row_weights = sparse.csr_array(np.maximum(1 - abs(centres - y / scale), 0))
        column_weights = sparse.csr_array(np.maximum(1 - abs(centres - x / scale), 0))
        return row_weights @ mass_map.kappa @ column_weights.T * (pixel_scale / scale) ** 2

    return NestedMaps(tuple(map(bin_map, sizes, scales)), scales).lens
