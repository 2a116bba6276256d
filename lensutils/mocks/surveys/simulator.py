"""The base class of both simulators: from a lens's random streams to its noisy image."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

import numpy as np

from lensutils.core.batching import split_ranges
from lensutils.core.rng import make_rng
from lensutils.core.validation import check_type, convert_boolean, convert_float, convert_integer
from lensutils.errors import InputError
from lensutils.imaging.camera import Camera
from lensutils.mocks.surveys.distributions import Distribution, check_support
from lensutils.mocks.surveys.shifts import Shift
from lensutils.physics.lens import Array, Lens
from lensutils.physics.light import Light
from lensutils.physics.subhaloes import Subhaloes

_BATCH_SIZE = 16


@dataclass(frozen=True)
class LensSystem:
    """One simulated lens and its source.

    Parameters
    ----------
    host, subhaloes : the smooth mass and its substructure.
    source : the source's surface brightness, in electrons per arcsec².
    truth : the true parameters on which an estimator may be scored, by name.
    centre : the host's (x, y), in arcsec.
    foreground : unlensed light in each pixel, in electrons.
    extra_variance : added to the simulator's `variance` in each pixel, in electrons².
    """

    host: Lens
    subhaloes: Subhaloes
    source: Light
    truth: Mapping[str, Any]
    centre: tuple[float, float] = 0.0, 0.0
    foreground: np.ndarray | float = 0.0
    extra_variance: np.ndarray | float = 0.0


class Simulator(ABC):
    """A frozen dataclass of settings. A lens depends only on those, a seed and its index."""

    shifts: ClassVar[Mapping[str, Shift]]
    deflection_tolerances: ClassVar[tuple[float, float]]  # passed to `Subhaloes.deflection`
    ranges: ClassVar[Mapping[str, tuple[float, float]]] = {}  # inclusive limits, by field name

    def __post_init__(self) -> None:
        """Convert or refuse each setting, by the type of its default and by its `ranges`."""
        for field in fields(self):  # type: ignore[arg-type]
            name = field.name
            value = getattr(self, name)
            if value is field.default:
                continue
            if isinstance(field.default, Distribution):
                check_type(name, value, Distribution)
                if name in self.ranges:
                    check_support(name, value, *self.ranges[name])
            elif isinstance(field.default, bool):
                vars(self)[name] = convert_boolean(name, value)
            elif field.type in (float, "float"):
                number = convert_float(name, value, "", *self.ranges.get(name, (-np.inf, np.inf)))
                # np.float64 is kept, since its precision propagates into the float32 images.
                vars(self)[name] = value if isinstance(value, float) else number

    @property
    @abstractmethod
    def camera(self) -> Camera:
        """The pixel grid, the PSF and the grid of rays."""

    @property
    @abstractmethod
    def variance(self) -> float:
        """The noise variance of a blank pixel, in electrons²."""

    @property
    def sky_residual(self) -> float:
        """The sky that remains in each pixel after subtraction, in electrons."""
        return 0.0

    @abstractmethod
    def draw(self, rng: np.random.Generator) -> LensSystem:
        """Draw one lens. The subhaloes are drawn last, since their number varies.

        Parameters
        ----------
        rng : source of all random draws.

        Returns
        -------
        The lens, its source and its true parameters.
        """

    def shifted(self, name: str, amplitude: float = 1.0) -> Self:
        """Apply a distribution shift.

        Parameters
        ----------
        name : a key of `shifts`.
        amplitude : multiplies the shift; 0 applies none of it, and 1 all of it.

        Returns
        -------
        A copy of this simulator with the shifted settings.
        """
        if name not in self.shifts:
            raise InputError(f"There is no shift {name!r}; choose from {', '.join(self.shifts)}.")
        return self.shifts[name].apply(self, amplitude)

    def draw_system(self, seed: int, index: int, purpose: str = "") -> LensSystem:
        """Draw the lens that `simulate` renders for the same arguments.

        Parameters
        ----------
        seed, index, purpose : together, they select the lens's random stream.

        Returns
        -------
        The lens, its source and its true parameters.
        """
        index = convert_integer("index", index)
        return self.draw(make_rng(seed, f"{purpose} {index}", "system"))

    def compute_subhalo_deflection(self, system: LensSystem) -> Array:
        """Sum the subhaloes' deflections on the camera's `field_grid`.

        Parameters
        ----------
        system : a lens from `draw_system`.

        Returns
        -------
        The x and y components along the first axis, in arcsec.
        """
        x, y = self.camera.field_grid
        return np.array(system.subhaloes.deflection(x, y, *self.deflection_tolerances))

    def noise_free(self, system: LensSystem) -> np.ndarray:
        """Render a lens without noise or sky.

        Parameters
        ----------
        system : a lens from `draw_system`.

        Returns
        -------
        The image, in electrons.
        """
        return self._render(system, self.compute_subhalo_deflection(system))

    def direct_sum(self, system: LensSystem) -> np.ndarray:
        """Render a slow reference for `noise_free`, with every halo's closed form on every ray.

        Parameters
        ----------
        system : a lens from `draw_system`.

        Returns
        -------
        The image, in electrons.
        """
        grid = self.camera.ray_grid
        rays = np.subtract(system.host.trace(*grid), system.subhaloes.exact_deflection(*grid))
        return self.camera.integrate_brightness(system.source.brightness(*rays)) + system.foreground

    def simulate(
        self, numbers: int | Sequence[int], seed: int = 0, purpose: str = ""
    ) -> dict[str, np.ndarray]:
        """Simulate noisy, sky-subtracted images.

        Parameters
        ----------
        numbers : the number of lenses, at least 1, or their indices.
        seed, purpose : an integer and a label. Changing either gives independent lenses.

        Returns
        -------
        The array `images`, in electrons, and one array for each true parameter.
        """
        indices = _convert_indices(numbers)
        size = self.camera.pixel_count
        images = np.empty((len(indices), size, size), np.float32)
        truths = []
        # Each step runs on a whole batch, while its code is in the processor's cache.
        for start, stop in split_ranges(len(indices), _BATCH_SIZE):
            batch = indices[start:stop]
            noise_rngs = [make_rng(seed, f"{purpose} {index}", "noise") for index in batch]
            systems = [self.draw_system(seed, index, purpose) for index in batch]
            deflections = list(map(self.compute_subhalo_deflection, systems))
            signals = list(map(self._render, systems, deflections))
            images[start:stop] = list(map(self._draw_unit_noise, noise_rngs))
            for image, system, signal in zip(images[start:stop], systems, signals):
                image *= np.sqrt(self.variance + system.extra_variance + np.maximum(signal, 0))
                image += signal + self.sky_residual
            truths += [system.truth for system in systems]
        columns = {name: np.array([truth[name] for truth in truths]) for name in truths[0]}
        return {"images": images} | columns

    def _draw_unit_noise(self, rng: np.random.Generator) -> np.ndarray:
        size = self.camera.pixel_count
        return rng.standard_normal((size, size), np.float32)

    def _render(self, system: LensSystem, subhalo_deflection: Array) -> np.ndarray:
        rays = self.camera.trace_rays(system.host, subhalo_deflection, system.centre)
        return self.camera.integrate_brightness(system.source.brightness(*rays)) + system.foreground


def _convert_indices(numbers: Any) -> Sequence[int]:
    if not np.iterable(numbers):
        return range(convert_integer("numbers", numbers, 1))
    if not (indices := [convert_integer("numbers", index) for index in numbers]):
        raise InputError("`numbers` is empty; it needs at least one index.")
    return indices
