"""A whole halo in a few small convergence maps, each wider and coarser than the last."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lensutils.core.validation import convert_positive_array, set_fields
from lensutils.errors import InputError
from lensutils.physics.lens import Array, LensSum, make_pixel_centres
from lensutils.physics.mass_map import MassMap

_COARSE_PIXEL_COUNT = 64
_MAX_WIDTH_RATIO = 4.8  # between successive maps; a larger one leaves too few pixels to blend them
_UNBLENDED_FRACTION = 0.875  # of a map's width, in which no coarser map is blended in


@dataclass(frozen=True, eq=False)
class NestedMaps:
    """Concentric square maps of the total convergence about the origin.

    Parameters
    ----------
    kappa : the maps, finest first.
    pixel_scales : their pixel sizes, in arcsec.
    """

    kappa: tuple[Array, ...]
    pixel_scales: tuple[float, ...]

    def __post_init__(self) -> None:
        scales = convert_positive_array("pixel_scales", self.pixel_scales, "arcsec")
        if scales.shape != (len(self.kappa),):
            raise InputError(
                f"`pixel_scales` must have one value for each of the {len(self.kappa)} maps in "
                f"`kappa`, got shape {scales.shape}."
            )
        set_fields(self, pixel_scales=tuple(scales.tolist()))

    @staticmethod
    def compute_layout(
        pixel_count: int, pixel_scale: float, half_width: float
    ) -> list[tuple[int, float]]:
        """Choose the grids of the maps.

        Parameters
        ----------
        pixel_count, pixel_scale : width in pixels, and pixel size in arcsec, of the finest map.
        half_width : minimum half-width of the coarsest map, in arcsec.

        Returns
        -------
        The pixel count and pixel scale of each map, finest first.
        """
        min_scale = 2.5 * pixel_count * pixel_scale / _COARSE_PIXEL_COUNT
        max_scale = max(min_scale, 2 * half_width / (_COARSE_PIXEL_COUNT - 4))
        map_count = 1 + int(np.ceil(np.log(max_scale / min_scale) / np.log(_MAX_WIDTH_RATIO)))
        scales = np.geomspace(min_scale, max_scale, map_count).tolist()
        return [(pixel_count, pixel_scale), *((_COARSE_PIXEL_COUNT, scale) for scale in scales)]

    @cached_property
    def lens(self) -> LensSum:
        """The lens whose convergence is everywhere that of the finest map there.

        Each map adds its residual from the coarser ones, tapered at its edge. It is also tapered
        to zero inside the next finer map, so that no grid holds a cusp that it cannot resolve.
        """
        grids = list(zip(self.kappa, self.pixel_scales, strict=True))
        half_widths = [len(kappa) * scale / 2 for kappa, scale in grids]
        parts: list[MassMap] = []
        for level in reversed(range(len(grids))):
            kappa, scale = grids[level]
            x = make_pixel_centres(len(kappa), scale)
            y = x[:, None]
            if level > 0:
                radius = np.hypot(x, y) / (_UNBLENDED_FRACTION * half_widths[level - 1])
                kappa = kappa * _apply_smoothstep(radius**1.5)  # suppresses a 1/r cusp
            if parts:
                taper = _apply_smoothstep(
                    (1 - abs(x) / half_widths[level]) / (1 - _UNBLENDED_FRACTION)
                )
                kappa = (kappa - LensSum(tuple(parts)).convergence(x, y)) * np.outer(taper, taper)
            parts.append(MassMap(kappa, scale))
        return LensSum(tuple(parts))

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return arrays for storage, with the maps as float16: a relative error below 5e-4."""
        if (peak := max(kappa.max() for kappa in self.kappa)) > np.finfo(np.float16).max:
            raise InputError(f"`kappa` reaches {peak:g}, which overflows float16; check the units.")
        maps = {f"kappa_{i}": kappa.astype(np.float16) for i, kappa in enumerate(self.kappa)}
        return {"pixel_scales": np.array(self.pixel_scales), **maps}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "NestedMaps":
        """Restore stored maps.

        Parameters
        ----------
        arrays : the result of `to_arrays`.

        Returns
        -------
        The maps, as float64.
        """
        scales = tuple(arrays["pixel_scales"].tolist())
        return cls(tuple(arrays[f"kappa_{i}"].astype(float) for i in range(len(scales))), scales)


def _apply_smoothstep(u: Array) -> Array:
    u = np.clip(u, 0, 1)
    return u**3 * (10 - 15 * u + 6 * u**2)
