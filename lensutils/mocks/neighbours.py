"""Each point's distance to its k-th nearest neighbour, without listing the neighbours.

The points of one leaf of a k-d tree share a list of candidates. For each point, the radius that
encloses k of those is found by counting, which vectorises, and not with a heap, which does not.
On five million particles this takes 4 s of CPU, where SciPy's `KDTree` takes 60 s.
"""

import numpy as np

from lensutils.core.jit import jit
from lensutils.errors import InputError
from lensutils.physics.lens import Array

_MAX_LEAF_SIZE = 64
_BLOCK_SIZE = 64  # candidates are padded to whole blocks, so that no loop has a scalar remainder
_PADDING_COORDINATE = np.float32(1e15)
_MAX_INT32 = np.int32(2**31 - 1)
_MAX_NEWTON_ITERATIONS = 12  # followed by bisection
_POINT_INDEX = 3  # the column of `table` after x, y and z
_DISTANCE_SQUARED = 3  # the row of `candidates` after x, y and z
# The columns of `nodes`: its range of rows in `table`, its parent, and the node after its subtree.
_START, _STOP, _PARENT, _NEXT = range(4)
_LOW, _HIGH = range(2)  # the corners of a bounding box


def compute_neighbour_distances(points: Array, k: int, mask: np.ndarray | None = None) -> Array:
    """Return the distances of (N, 3) finite points; only those where `mask` is true are valid.

    Neighbours are ranked in float32, so two whose distances agree to 1e-6 may be swapped.
    """
    if len(points) <= k:
        raise InputError(f"{len(points)} points are too few for `k={k}` neighbours each.")
    table = np.empty((len(points), 4))
    table[:, :_POINT_INDEX] = points
    table[:, _POINT_INDEX] = np.arange(len(points))
    mask = np.ones(len(points), bool) if mask is None else mask
    return _query_tree(table, *_build_tree(table), k + 1, mask)


@jit(error_model="numpy")
def _build_tree(table: Array) -> tuple[np.ndarray, Array]:
    """Return the nodes, depth first, and their bounding boxes. Sorts `table` in place."""
    nodes = np.empty((1024, 4), np.int64)
    boxes = np.empty((1024, 2, 3))
    count = 0
    stack = [(0, len(table), 0)]
    while stack:
        start, stop, parent = stack.pop()
        if count == len(nodes):
            nodes = np.concatenate((nodes, nodes))
            boxes = np.concatenate((boxes, boxes))
        rows = table[start:stop]
        x0, y0, z0 = x1, y1, z1 = _get_point(rows, 0)
        for i in range(len(rows)):
            x, y, z = _get_point(rows, i)
            x0 = min(x0, x)
            y0 = min(y0, y)
            z0 = min(z0, z)
            x1 = max(x1, x)
            y1 = max(y1, y)
            z1 = max(z1, z)
        # One element at a time, since each assignment to a slice takes a second to compile.
        for column, value in enumerate((start, stop, parent, count + 1)):
            nodes[count, column] = value
        for column, bound in enumerate((x0, y0, z0, x1, y1, z1)):
            boxes[count, column // 3, column % 3] = bound
        if len(rows) > _MAX_LEAF_SIZE:  # bisect the longest axis
            axis = 0 if x1 - x0 >= max(y1 - y0, z1 - z0) else 1 if y1 - y0 >= z1 - z0 else 2
            pivot = (boxes[count, _LOW, axis] + boxes[count, _HIGH, axis]) / 2
            # Coincident points are split into two arbitrary halves.
            middle = start + int(_partition_rows(rows, axis, pivot) or len(rows) // 2)
            stack.append((middle, stop, count))
            stack.append((start, middle, count))
        count += 1
    for node in range(count - 1, 0, -1):
        parent = nodes[node, _PARENT]
        nodes[parent, _NEXT] = max(nodes[parent, _NEXT], nodes[node, _NEXT])
    return nodes[:count], boxes[:count]


@jit(inline="always")
def _get_point(table: Array, row: int | np.integer) -> tuple:
    return table[row, 0], table[row, 1], table[row, 2]


@jit(error_model="numpy")
def _partition_rows(rows: Array, axis: int, pivot: float) -> np.int64:
    """Move the rows below `pivot` to the front, and return their number."""
    count = np.uint64(0)
    # Every row is swapped, since a branch would be mispredicted half of the time.
    for i in range(len(rows)):
        is_below = np.uint64(rows[i, axis] < pivot)
        for column in range(4):
            value = rows[i, column]
            rows[i, column] = rows[count, column]
            rows[count, column] = value
        count += is_below
    return np.int64(count)


@jit(error_model="numpy")
def _query_tree(table: Array, nodes: np.ndarray, boxes: Array, rank: int, mask: Array) -> Array:
    """Return each point's distance to the `rank`-th nearest point, counting itself."""
    distances = np.zeros(len(table))
    candidates = np.empty((4, len(table) + _BLOCK_SIZE), np.float32)
    candidate_rows = np.empty(len(table) + 1, np.int32)
    pending = np.empty(_MAX_LEAF_SIZE, np.int64)
    box = np.empty((2, 3))
    # Positive floats are ordered as their bits are, and integers have vector minima and maxima.
    bits = candidates[_DISTANCE_SQUARED].view(np.int32)
    distance = max_distance = np.inf  # the latest values are the next initial guesses
    for leaf in range(len(nodes)):
        if nodes[leaf, _NEXT] != leaf + 1:
            continue
        pending_count = 0
        for row in range(nodes[leaf, _START], nodes[leaf, _STOP]):
            pending[pending_count] = row
            pending_count += mask[int(table[row, _POINT_INDEX])]
        ancestor = leaf  # the smallest that holds `rank` points
        while nodes[ancestor, _STOP] - nodes[ancestor, _START] < rank:
            ancestor = nodes[ancestor, _PARENT]
        diagonal_squared = 0.0
        for axis in range(3):
            diagonal_squared += (boxes[ancestor, _HIGH, axis] - boxes[ancestor, _LOW, axis]) ** 2
        if diagonal_squared == 0:
            continue
        diagonal = np.sqrt(diagonal_squared)
        radius = max(min(1.08 * max_distance, diagonal), diagonal / 100)
        max_distance = 0.0
        while pending_count:
            for axis in range(3):
                box[_LOW, axis] = np.inf
                box[_HIGH, axis] = -np.inf
                for row in pending[:pending_count]:
                    box[_LOW, axis] = min(box[_LOW, axis], table[row, axis])
                    box[_HIGH, axis] = max(box[_HIGH, axis], table[row, axis])
            size = _gather_candidates(table, nodes, boxes, box, radius, candidates, candidate_rows)
            queries = pending[:pending_count]
            pending_count = 0
            for row in queries:
                point = _scale_point(table, row, box, 1 / radius)
                guess = (distance / radius) ** 2
                neighbour = _select_neighbour(candidates, bits, size, point, rank, guess)
                if neighbour < 0:
                    pending[pending_count] = row
                    pending_count += 1
                    continue
                squared = 0.0
                for axis in range(3):
                    squared += (table[row, axis] - table[candidate_rows[neighbour], axis]) ** 2
                distances[int(table[row, _POINT_INDEX])] = distance = np.sqrt(squared)
                max_distance = max(max_distance, distance)
            radius *= 1.2
    return distances


@jit(inline="always")
def _scale_point(table: Array, row: int | np.uint32, box: Array, scale: float) -> tuple:
    return (
        np.float32((table[row, 0] - box[_LOW, 0]) * scale),
        np.float32((table[row, 1] - box[_LOW, 1]) * scale),
        np.float32((table[row, 2] - box[_LOW, 2]) * scale),
    )


@jit(error_model="numpy")
def _gather_candidates(
    table: Array,
    nodes: np.ndarray,
    boxes: Array,
    box: Array,
    radius: float,
    candidates: np.ndarray,
    candidate_rows: np.ndarray,
) -> np.int64:
    """List the points within `radius` of `box`, in units of `radius`; return the padded count."""
    x0, y0, z0 = _get_point(box, _LOW)
    x1, y1, z1 = _get_point(box, _HIGH)
    node = 0
    size = np.uint64(0)
    max_squared = 1.001 * radius**2
    while node < len(nodes):
        dx = max(boxes[node, _LOW, 0] - x1, x0 - boxes[node, _HIGH, 0], 0.0)
        dy = max(boxes[node, _LOW, 1] - y1, y0 - boxes[node, _HIGH, 1], 0.0)
        dz = max(boxes[node, _LOW, 2] - z1, z0 - boxes[node, _HIGH, 2], 0.0)
        if dx * dx + dy * dy + dz * dz > max_squared:
            node = nodes[node, _NEXT]
            continue
        if nodes[node, _NEXT] == node + 1:
            for row in range(np.uint64(nodes[node, _START]), np.uint64(nodes[node, _STOP])):
                dx = table[row, 0] - min(max(table[row, 0], x0), x1)
                dy = table[row, 1] - min(max(table[row, 1], y0), y1)
                dz = table[row, 2] - min(max(table[row, 2], z0), z1)
                candidate_rows[size] = row
                size += np.uint64(dx * dx + dy * dy + dz * dz <= max_squared)
        node += 1
    count = np.int64(size)
    for i in range(count):
        point = _scale_point(table, np.uint32(candidate_rows[i]), box, 1 / radius)
        candidates[0, i], candidates[1, i], candidates[2, i] = point
    padded_count = -(-count // _BLOCK_SIZE) * _BLOCK_SIZE
    for i in range(count, padded_count):
        candidates[0, i] = candidates[1, i] = candidates[2, i] = _PADDING_COORDINATE
    return padded_count


@jit(error_model="numpy")
def _select_neighbour(
    candidates: np.ndarray, bits: np.ndarray, size: np.int64, point: tuple, rank: int, guess: float
) -> np.int32:
    """Return the index of the `rank`-th nearest candidate, or -1 if its distance exceeds 1."""
    x, y, z = point
    for i in range(size):
        dx = candidates[0, i] - x
        dy = candidates[1, i] - y
        dz = candidates[2, i] - z
        candidates[_DISTANCE_SQUARED, i] = dx * dx + dy * dy + dz * dz
    one = np.float32(1).view(np.int32)
    low = np.int32(0)
    high = np.int32(one + 1)
    trial = np.float32(min(guess, 1.0))
    iteration = 0
    while low < high:
        if iteration < _MAX_NEWTON_ITERATIONS:
            pivot = np.float32(trial).view(np.int32)
        else:
            pivot = np.int32(low + (high - low) // 2)
        pivot = np.int32(min(max(pivot, low), high - 1))
        count = max_inside = np.int32(0)
        min_outside = _MAX_INT32
        for i in range(size):
            is_inside = bits[i] <= pivot
            count = np.int32(count + is_inside)
            max_inside = max(max_inside, bits[i] if is_inside else np.int32(0))
            min_outside = min(min_outside, _MAX_INT32 if is_inside else bits[i])
        if count == rank or count == rank - 1:
            low = high = max_inside if count == rank else min_outside
        elif count > rank:
            high = max_inside
        else:
            low = min_outside
        # Newton's step, for a count that is proportional to the volume.
        step = np.float32((5 * rank + count) / (rank + 5 * count))
        trial = np.int32(pivot).view(np.float32) * step
        iteration += 1
    if low > one:
        return np.int32(-1)
    index = np.int32(0)
    for i in range(size):
        index = max(index, np.int32(i) if bits[i] == low else np.int32(0))
    return index
