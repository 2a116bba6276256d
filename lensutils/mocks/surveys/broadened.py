"""The LSST simulator with broadened distributions of its nuisance parameters.

Table 3's shifts form two groups, which are the two columns of the paper's Fig. 4. Each range is
centred on the training value where it can be, and reaches at least as far as Table 3's shift.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lensutils.core.settings import serialised_as
from lensutils.errors import InputError
from lensutils.mocks.surveys.distributions import Count, Normal, Uniform
from lensutils.mocks.surveys.lsst import DEPTH, Lsst
from lensutils.mocks.surveys.simulator import LensSystem

NUISANCE_GROUPS = {
    "lens and noise": ("einstein_radius", "epl", "shear", "tnfw", "more_noise", "sky_flux"),
    "source": (
        "sersic_radius",
        "sersic_index",
        "source_position",
        "sersic_count",
        "sersic_ellipticity",
        "two_centres",
        "probes",
    ),
}


def _draw_lens_and_noise_settings(rng: np.random.Generator) -> dict[str, Any]:
    return {
        "einstein_radius": Uniform(0.8, 1.7),
        "power_law": True,
        "slope": Normal(2, 0.04),
        "shear": Normal(0, rng.uniform(0, 0.15)),
        "inverse_tau": max(0, rng.uniform(-0.15, 0.3)),
        "mass_kept": min(1, rng.uniform(0, 1.5)),
        "extra_sigma": max(0, rng.uniform(-0.0075, 0.015)),
        "sky_magnitude": DEPTH.sky_magnitude + rng.uniform(-0.3, 0.3),
    }


def _draw_source_settings(rng: np.random.Generator) -> dict[str, Any]:
    # One draw applies to all components of a source; independent draws would average out.
    radius_factor, index_factor, position_factor = np.array([3, 2.5, 1.75]) ** rng.uniform(-1, 1, 3)
    return {
        "magnitude": Normal(23.5, 0.3),
        "components": Count(1, 50),
        "sersic_radius": Normal(0.5 * radius_factor, 0.3 * radius_factor, low=0.05),
        "sersic_index": Normal(2.5 * index_factor, 0.5 * index_factor, low=0.8),
        "sersic_axis_ratio": Uniform(rng.uniform(0.3, 0.7), 0.99),
        "source_position": Normal(rng.uniform(-0.075, 0.075), 0.1 * position_factor),
        "second_centre": rng.uniform(-0.3, 0.3) * float(rng.random() < 1 / 3),
        "picture_share": float(rng.random() < 1 / 6),
    }


_SAMPLERS = {"lens and noise": _draw_lens_and_noise_settings, "source": _draw_source_settings}


@serialised_as("Widened", nuisance_groups="kinds")
@dataclass(frozen=True)
class BroadenedLsst(Lsst):
    """An `Lsst` that draws its nuisance settings from broad ranges, separately for each lens.

    Parameters
    ----------
    nuisance_groups : the keys of `NUISANCE_GROUPS` whose settings are broadened.
    """

    nuisance_groups: tuple[str, ...] = tuple(NUISANCE_GROUPS)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not set(self.nuisance_groups) <= set(NUISANCE_GROUPS):
            raise InputError(
                f"`nuisance_groups` must be a tuple of names from {tuple(NUISANCE_GROUPS)}, "
                f"got {self.nuisance_groups!r}."
            )

    def draw_system(self, seed: int, index: int, purpose: str = "") -> LensSystem:
        # The groups enter the stream's label, so that different broadenings are independent.
        return super().draw_system(seed, index, f"{purpose} {', '.join(self.nuisance_groups)}")

    def draw(self, rng: np.random.Generator) -> LensSystem:
        changes: dict[str, Any] = {}
        for group in self.nuisance_groups:
            changes |= _SAMPLERS[group](rng)
        simulator = replace(self, **changes)
        return replace(Lsst.draw(simulator, rng), extra_variance=simulator.variance - self.variance)
