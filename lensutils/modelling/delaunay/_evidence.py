r"""The evidence of one lens, with the source integrated out.

With $A = L^T P^T N^{-1} P L + \lambda H$ and $s = A^{-1} L^T P^T N^{-1} d$, on $n$ vertices,

$$-2\ln E = \chi^2(s) + \lambda s^T H s + \ln\det A - (n-1)\ln\lambda - \ln\mathrm{pdet}\,H
  + \ln\det 2\pi N .$$

The matrices are float32 where that is safe. The first two terms are always summed in float64,
and they are stationary in $s$, so its rounding enters them only at second order.
"""

import math
from typing import NamedTuple

import numpy as np

from lensutils.core.jit import jit
from lensutils.core.simd import (
    LANES,
    Indices,
    add_product,
    broadcast,
    broadcast_constant,
    load,
    store,
)
from lensutils.errors import DegenerateMesh
from lensutils.modelling.delaunay import _cholesky, _mesh, _normal_matrix, _regularisation
from lensutils.physics.lens import Array


class PixelTable(NamedTuple):
    """The quantities that do not depend on the lens. Pixels are listed in the tiling's order."""

    data: Array
    weight: Array  # inverse variance
    dirty_image: Array  # Pᵀ N⁻¹ d
    vertex_pixels: Indices  # the pixels that are traced to vertices
    nearest_vertex: Indices  # for each pixel, an index into vertex_pixels
    flat_indices: Indices  # of each pixel in the flattened image, padded for the PSF
    vector_starts: Indices  # of SIMD vectors that cover flat_indices
    psf_offsets: Indices  # of the PSF's pixels in that image
    psf: Array


class EvidenceTerms(NamedTuple):
    """The result of `compute_evidence`."""

    log_evidence: float  # without ln det 2πN
    amplification: float  # of rounding errors, in the determinants
    weighted_source: float  # sᵀ diag(A) s, which scales the rounding error of χ²
    source: Array
    model: Array
    vertex_pixels: Indices
    vertices: Indices
    weights: Array
    laplacian: _regularisation.CooMatrix


@jit()
def _render_model(pixels: PixelTable, vertices: Indices, weights: Array, source: Array) -> Array:
    """Return $P L s$ at the traced pixels."""
    indices = pixels.flat_indices
    starts = pixels.vector_starts
    offsets = pixels.psf_offsets
    psf = pixels.psf
    lensed, convolved = np.zeros((2, starts[-1] + offsets.max() + 2 * LANES))
    for pixel in range(indices.size):
        total = 0.0
        for k in range(3):
            total += weights[pixel, k] * source[np.uintp(vertices[pixel, k])]
        lensed[indices[pixel]] = total
    for i in range(0, starts.size, 2):
        start_0 = starts[i]
        start_1 = starts[min(i + 1, starts.size - 1)]
        sum_0 = sum_1 = broadcast_constant(lensed, 0)
        for k in range(offsets.size):
            sum_0 = add_product(sum_0, load(lensed, start_0 + offsets[k]), broadcast(psf, k))
            sum_1 = add_product(sum_1, load(lensed, start_1 + offsets[k]), broadcast(psf, k))
        store(convolved, start_0, sum_0)
        store(convolved, start_1, sum_1)
    return convolved[indices]


@jit(fastmath={"reassoc", "contract"})
def compute_evidence(
    ray_x: Array,
    ray_y: Array,
    strength: float,
    use_cotangents: bool,
    per_vertex: bool,
    power: int,
    pixels: PixelTable,
    tiling: _normal_matrix.Tiling,
    couplings: _normal_matrix.Couplings,
    panels: _cholesky.Panels,
) -> EvidenceTerms:
    """Triangulate the traced rays and solve for the source, in the precision of `panels`."""
    if not np.isfinite(ray_x.sum() + ray_y.sum()):
        raise DegenerateMesh("The lens maps a ray to a position that is not finite.")
    unsorted = pixels.vertex_pixels
    order = _normal_matrix.sort_into_strips(ray_x[unsorted], ray_y[unsorted])
    vertex_count = order.size
    size = -(-vertex_count // LANES) * LANES
    rank = np.empty_like(order)
    rank[order] = np.arange(vertex_count)
    vertex_pixels = unsorted[order]
    x = ray_x[vertex_pixels]
    y = ray_y[vertex_pixels]
    corner, twin = _mesh.triangulate(x, y)
    start = rank[pixels.nearest_vertex]
    vertices, weights = _mesh.locate_rays(x, y, corner, twin, ray_x, ray_y, start)

    laplacian = _regularisation.build_laplacian(x, y, corner, twin, use_cotangents, per_vertex)
    # Per-vertex weights span decades, and rounding is least if the largest diagonal is anchored.
    anchor = laplacian[2][:vertex_count].argmax() if per_vertex else vertex_count // 2
    log_pseudo_determinant, prior_amplification = _regularisation.compute_log_pseudo_determinant(
        laplacian, vertex_count, anchor, panels
    )
    prior = _regularisation.square_matrix(laplacian, vertex_count) if power == 2 else laplacian
    first_rows = _normal_matrix.fill_normal_matrix(
        vertices, weights, tiling, couplings, panels, size
    )
    _regularisation.add_sparse_matrix(panels, first_rows, prior, strength, vertex_count)
    diagonal = _cholesky.get_diagonal(panels, size)[:vertex_count]
    log_determinant, amplification = _cholesky.factorise(panels, first_rows)

    data_vector = np.zeros(size)
    dirty_image = pixels.dirty_image
    for pixel in range(dirty_image.size):
        for k in range(3):
            data_vector[np.uintp(vertices[pixel, k])] += weights[pixel, k] * dirty_image[pixel]
    source = _cholesky.solve_factorised(panels, first_rows, data_vector)[:vertex_count]
    model = _render_model(pixels, vertices, weights, source)
    penalised_chi2 = (pixels.weight * (pixels.data - model) ** 2).sum()
    penalised_chi2 += strength * _regularisation.compute_penalty(laplacian, power, source)
    occam_term = (
        log_determinant - (vertex_count - 1) * math.log(strength) - power * log_pseudo_determinant
    )
    return EvidenceTerms(
        log_evidence=-(penalised_chi2 + occam_term) / 2,
        amplification=amplification + power * prior_amplification,
        weighted_source=(diagonal * source**2).sum(),
        source=source,
        model=model,
        vertex_pixels=vertex_pixels,
        vertices=vertices,
        weights=weights,
        laplacian=laplacian,
    )
