"""Delaunay triangulation of the source plane, and point location on it.

Triangle `t` has the anticlockwise corners `corner[3t : 3t + 3]`. Half-edge `e` runs from
`corner[e]` to the next corner, and `twin[e]` runs back along it, or is -1 on the hull.
"""

import numpy as np

from lensutils.core.jit import jit
from lensutils.core.simd import Indices
from lensutils.errors import DegenerateMesh
from lensutils.physics.lens import Array

MAX_VERTICES = 2**14
_TOLERANCE = 1e-12  # a determinant this small relative to its terms counts as zero


@jit(inline="always")
def get_next_edge(edge: int) -> int:
    """Return the next half-edge around the same triangle."""
    return edge - 2 if edge % 3 == 2 else edge + 1


@jit(inline="always")
def _is_left_turn(x: Array, y: Array, a: int, b: int, c: int) -> bool:
    first = (x[b] - x[a]) * (y[c] - y[a])
    second = (y[b] - y[a]) * (x[c] - x[a])
    return first - second > _TOLERANCE * (abs(first) + abs(second))


@jit(inline="always")
def _is_in_circumcircle(x: Array, y: Array, a: int, b: int, c: int, d: int) -> bool:
    ax = x[a] - x[d]
    ay = y[a] - y[d]
    bx = x[b] - x[d]
    by = y[b] - y[d]
    cx = x[c] - x[d]
    cy = y[c] - y[d]
    first = (ax * ax + ay * ay) * (bx * cy - by * cx)
    second = (bx * bx + by * by) * (cx * ay - cy * ax)
    third = (cx * cx + cy * cy) * (ax * by - ay * bx)
    return first + second + third > _TOLERANCE * (abs(first) + abs(second) + abs(third))


@jit()
def _sort_radially(x: Array, y: Array) -> Indices:
    """Order points by distance from a central one, so each is outside the hull of those before."""
    centre = np.argmin((x - x.mean()) ** 2 + (y - y.mean()) ** 2)
    order = np.argsort((x - x[centre]) ** 2 + (y - y[centre]) ** 2)
    a = order[0]
    b = order[1]
    for k in range(2, x.size):
        c = order[k]
        if _is_left_turn(x, y, a, b, c) or _is_left_turn(x, y, b, a, c):
            order[3 : k + 1] = order[2:k].copy()
            order[:3] = (a, b, c) if _is_left_turn(x, y, a, b, c) else (b, a, c)
            return order
    raise DegenerateMesh("The mesh's vertices coincide or lie on one line.")


@jit()
def triangulate(x: Array, y: Array) -> tuple[Indices, Indices]:
    """Return `corner` and `twin`, by a radial sweep of the hull with edge flips."""
    if x.size < 3 or not np.isfinite(x.sum() + y.sum()):
        raise DegenerateMesh("A mesh needs three or more finite vertices.")
    order = _sort_radially(x, y)
    corner = np.empty(6 * x.size, np.intp)
    twin = np.full(6 * x.size, -1)
    # For each hull vertex: its neighbours on the hull, and its outgoing half-edge.
    hull_next, hull_previous, hull_edge = np.empty((3, x.size), np.intp)
    stack = np.empty(6 * x.size, np.intp)  # the half-edges that may need a flip
    for k in range(3):
        corner[k] = order[k]
        hull_edge[order[k]] = k
        hull_next[order[k]] = order[(k + 1) % 3]
        hull_previous[order[k]] = order[(k + 2) % 3]
    edge_count = 3
    last = order[2]
    for point in order[3:]:
        first = last
        while not _is_left_turn(x, y, hull_next[first], first, point):
            first = hull_next[first]
            if first == last:
                raise DegenerateMesh("Two of the mesh's vertices coincide.")
        while _is_left_turn(x, y, first, hull_previous[first], point):
            first = hull_previous[first]
        # Add one triangle on each hull edge that is visible from the point.
        vertex = first
        stack_size = 0
        first_new_edge = edge_count
        while _is_left_turn(x, y, hull_next[vertex], vertex, point):
            corner[edge_count] = hull_next[vertex]
            corner[edge_count + 1] = vertex
            corner[edge_count + 2] = point
            twin[edge_count] = hull_edge[vertex]
            twin[hull_edge[vertex]] = edge_count
            if stack_size:
                twin[edge_count + 1] = edge_count - 1
                twin[edge_count - 1] = edge_count + 1
            stack[stack_size] = edge_count
            vertex = hull_next[vertex]
            stack_size += 1
            edge_count += 3
        hull_next[first] = hull_previous[vertex] = last = point
        hull_previous[point] = first
        hull_next[point] = vertex
        hull_edge[first] = first_new_edge + 1
        hull_edge[point] = edge_count - 1
        while stack_size:
            stack_size -= 1
            edge = stack[stack_size]
            opposite = twin[edge]
            if opposite < 0:
                continue
            previous = get_next_edge(get_next_edge(edge))
            opposite_next = get_next_edge(opposite)
            opposite_previous = get_next_edge(opposite_next)
            apex = corner[opposite_previous]
            if not _is_in_circumcircle(x, y, corner[edge], corner[opposite], point, apex):
                continue
            corner[edge] = apex
            corner[opposite] = point
            for moved, outer in ((edge, twin[opposite_previous]), (opposite, twin[previous])):
                twin[moved] = outer
                if outer < 0:
                    hull_edge[corner[moved]] = moved
                else:
                    twin[outer] = moved
            twin[previous] = opposite_previous
            twin[opposite_previous] = previous
            stack[stack_size] = edge
            stack[stack_size + 1] = opposite_next
            stack_size += 2
    return corner[:edge_count], twin[:edge_count]


@jit(error_model="numpy", fastmath={"contract"})
def _compute_barycentric_planes(x: Array, y: Array, corner: Indices) -> Array:
    """Return the weight of the corner opposite each half-edge, as (a, b, c) of ax + by + c."""
    planes = np.empty((corner.size, 3))
    for edge in range(corner.size):
        next_edge = get_next_edge(edge)
        start = corner[edge]
        end = corner[next_edge]
        apex = corner[get_next_edge(next_edge)]
        normal_x = y[start] - y[end]
        normal_y = x[end] - x[start]
        scale = 1 / (normal_x * (x[apex] - x[start]) + normal_y * (y[apex] - y[start]))
        planes[edge, 0] = normal_x * scale
        planes[edge, 1] = normal_y * scale
        planes[edge, 2] = -(normal_x * x[start] + normal_y * y[start]) * scale
    return planes


@jit(fastmath={"contract"})
def _find_nearest_vertex(x: Array, y: Array, ray_x: float, ray_y: float) -> int:
    # Positive floats sort as their bits do. With the index in the last bits, the search is one
    # integer minimum, which vectorises.
    minimum = np.iinfo(np.int64).max
    for vertex in range(x.size):
        squared_distance = np.float64((x[vertex] - ray_x) ** 2 + (y[vertex] - ray_y) ** 2)
        minimum = min(minimum, int(squared_distance.view(np.int64)) & -MAX_VERTICES | vertex)
    return minimum % MAX_VERTICES


@jit(fastmath={"contract"})
def locate_rays(
    x: Array, y: Array, corner: Indices, twin: Indices, ray_x: Array, ray_y: Array, start: Indices
) -> tuple[Indices, Array]:
    """Return three vertices and interpolation weights for each ray, walking from vertex `start`.

    A ray outside the hull gets three copies of its nearest vertex, with weights (1, 0, 0).
    """
    planes = _compute_barycentric_planes(x, y, corner)
    # A triangle is identified by its first half-edge, which is negative outside the hull.
    adjacent_triangle = np.empty(corner.size, np.intp)
    incident_triangle = np.empty(x.size, np.intp)
    for edge in range(corner.size):
        adjacent_triangle[edge] = twin[edge] // 3 * 3
        incident_triangle[corner[edge]] = edge // 3 * 3
    triangle = incident_triangle[start]
    weights = np.empty((ray_x.size, 3))
    # All rays step together and without branches, which a CPU could not predict.
    queue = np.arange(ray_x.size).astype(np.uintp)
    queue_size = ray_x.size
    for _ in range(corner.size):
        active = queue[:queue_size]
        queue_size = 0
        for ray in active:
            first_edge = np.uintp(triangle[ray])
            px = ray_x[ray]
            py = ray_y[ray]
            plane_0 = planes[first_edge]
            plane_1 = planes[first_edge + np.uintp(1)]
            w0 = plane_0[0] * px + plane_0[1] * py + plane_0[2]
            w1 = plane_1[0] * px + plane_1[1] * py + plane_1[2]
            w2 = 1 - w0 - w1
            weights[ray, 0] = w2
            weights[ray, 1] = w0
            weights[ray, 2] = w1
            outside_0 = w0 < -1e-9
            outside_1 = w1 < -1e-9
            is_outside = outside_0 | outside_1 | (w2 < -1e-9)
            exit_edge = (1 - outside_0) * (2 - outside_1)
            next_triangle = adjacent_triangle[first_edge + np.uintp(exit_edge)]
            triangle[ray] += is_outside * (next_triangle - triangle[ray])
            queue[np.uintp(queue_size)] = ray
            queue_size += is_outside & (next_triangle >= 0)
        if queue_size == 0:
            break
    else:
        raise DegenerateMesh("The mesh has triangles too thin to locate a ray in.")
    vertices = np.empty((ray_x.size, 3), np.intp)
    for ray, edge in enumerate(triangle):
        if edge < 0:
            vertices[ray] = _find_nearest_vertex(x, y, ray_x[ray], ray_y[ray])
            weights[ray, 0] = 1.0
            weights[ray, 1] = weights[ray, 2] = 0.0
        else:
            vertices[ray, 0] = corner[edge + 1]
            vertices[ray, 1] = corner[edge + 2]
            vertices[ray, 2] = corner[edge]
    return vertices, weights
