"""Splitting a set of galaxies in two, by k-means on an embedding."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.cluster.vq import kmeans, vq

from lensutils.core.rng import make_rng
from lensutils.core.settings import serialised_as
from lensutils.errors import InputError
from lensutils.imaging.files import read_image
from lensutils.imaging.observation import make_pixel_grid
from lensutils.mocks.galaxy_sets.galaxy import StandardGalaxy
from lensutils.mocks.galaxy_sets.library import GalaxySource, open_galaxies
from lensutils.physics.lens import Array
from lensutils.workflow.tasks import Result, Stage, Task

_COMPONENT_COUNT = 16
_GRID = make_pixel_grid((32, 32), 0.2)  # in units of the set's typical half-light radius


@serialised_as("Groups")
@dataclass(frozen=True)
class GroupingConfig:
    """A set of `galaxies`, and a .npy file of `embeddings` with one row for each of them.

    Without that file, principal components of the galaxies' images replace AstroCLIP.
    """

    galaxies: GalaxySource
    embeddings: Path | None

    @property
    def task(self) -> Task:
        return Task(GROUPS, "groups of galaxies", self)


def render_galaxy(galaxy: StandardGalaxy) -> Array:
    """Render a galaxy at its relative size, with an arsinh stretch."""
    return np.arcsinh(100 * galaxy.make_stamp(flux=1.0, typical_radius=1.0).brightness(*_GRID))


def _compute_groups(config: GroupingConfig) -> dict[str, Any]:
    galaxies = open_galaxies(config.galaxies, "ellipticals")
    indices = range(len(galaxies))
    if config.embeddings:
        points = read_image(config.embeddings)
        if len(points) != len(galaxies) or not np.isfinite(points).all():
            raise InputError(
                f"`embeddings` needs {len(galaxies)} finite rows, one for each galaxy; "
                f"{config.embeddings} has {np.isfinite(points).all(axis=1).sum()} of {len(points)}."
            )
    else:
        images = np.array([render_galaxy(galaxies[index]).ravel() for index in indices], float)
        points = images @ np.linalg.eigh(np.cov(images.T)).eigenvectors[:, -_COMPONENT_COUNT:]
    centres, _ = kmeans(points, 2, rng=make_rng(0, "groups", "k-means"))
    if len(centres) < 2:
        raise InputError(f"The embeddings of {config.galaxies} form one cluster instead of two.")
    labels, _ = vq(points, centres)
    sizes = np.array([galaxies[index].relative_size for index in indices], np.float32)
    return {"first": labels == labels[0], "size": sizes}


def _check_groups(config: GroupingConfig, _: Result) -> float:
    return float(render_galaxy(open_galaxies(config.galaxies, "ellipticals")[0]).mean())


GROUPS = Stage("groups", 1, _compute_groups, _check_groups, tolerance=1e-3, cpu_seconds=10)
