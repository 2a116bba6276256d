"""A source that is linear within each triangle of a mesh."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from lensutils.core.simd import Indices
from lensutils.modelling.delaunay._mesh import locate_rays, triangulate
from lensutils.physics.lens import Array, as_points
from lensutils.physics.light import Light


@dataclass(frozen=True, eq=False)
class MeshSource(Light):
    """A source that is interpolated on a Delaunay mesh, and is zero outside its convex hull.

    Parameters
    ----------
    x, y : the vertices' positions in the source plane, in arcsec.
    values : the surface brightness at each vertex, in image units per arcsec².
    """

    x: Array
    y: Array
    values: Array

    def brightness(self, x: ArrayLike, y: ArrayLike) -> Array:
        x, y = as_points(x, y)
        corner, twin = triangulate(self.x, self.y)
        start = np.zeros(x.size, np.intp)
        vertices, weights = locate_rays(
            self.x, self.y, corner, twin, x.flatten(), y.flatten(), start
        )
        inside = vertices[:, 0] != vertices[:, 1]  # a ray outside the hull repeats one vertex
        return (inside * (weights * self.values[vertices]).sum(axis=1)).reshape(x.shape)

    @property
    def triangles(self) -> Indices:
        """The indices of each triangle's three vertices, anticlockwise."""
        corner, _ = triangulate(self.x, self.y)
        return corner.reshape(-1, 3)

    @property
    def flux(self) -> float:
        """The integral over the mesh, in image units."""
        triangles = self.triangles
        a, b, c = (self.x + 1j * self.y)[triangles].T
        return float(((b - a).conj() * (c - a)).imag / 2 @ self.values[triangles].mean(axis=1))
