"""The source that best explains an image through a given lens, and that lens's evidence."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import ndimage, sparse
from scipy.optimize import minimize_scalar

from lensutils.core.simd import LANES
from lensutils.core.validation import (
    check_choice,
    check_type,
    convert_boolean,
    convert_integer,
    convert_positive,
)
from lensutils.errors import DegenerateMesh, InputError
from lensutils.imaging.observation import Observation, check_observation
from lensutils.modelling.delaunay._cholesky import Panels, allocate_panels
from lensutils.modelling.delaunay._evidence import EvidenceTerms, PixelTable, compute_evidence
from lensutils.modelling.delaunay._mesh import MAX_VERTICES
from lensutils.modelling.delaunay._normal_matrix import Couplings, Tiling
from lensutils.modelling.delaunay.source import MeshSource
from lensutils.physics.lens import Array, Lens

# Whether the graph Laplacian K has cotangent weights, whether they are divided by the areas at the
# vertices, and the power of K in the prior.
REGULARISATIONS = {
    "laplacian": (False, False, 1),
    "gradient": (True, False, 1),
    "curvature": (True, False, 2),
    "vertex_gradient": (True, True, 1),
}
_ROUNDING_TOLERANCE = 3e-3  # on the estimated error of ln E, which can be half the actual one
_MAX_COUPLINGS = 2.5e8  # used pixels times PSF pixels; about 2.5 GB


@dataclass(frozen=True)
class Reconstruction:
    """The most probable source for one lens and regularisation strength, and its image.

    Parameters
    ----------
    log_evidence : ln E, with the source marginalised.
    source : the surface brightness, in image units per arcsec².
    model : the lensed and convolved source, in image units; zero where no ray is traced.
    residuals : (image - model) / sigma; zero outside the mask.
    mapping : the lensing matrix L, from vertices to the traced pixels in row-major order.
    prior : the source prior's precision matrix λH, in (image unit)⁻².
    """

    log_evidence: float
    source: MeshSource
    model: Array
    residuals: Array
    mapping: sparse.csr_array
    prior: sparse.csr_array


class Inversion:
    """The linear source inversion of one observation, precomputed for many lenses.

    A lens that gives no usable mesh raises `DegenerateMesh`.

    Parameters
    ----------
    observation : the data. The model has no flux in masked pixels.
    step : the vertex spacing, in pixels. Each used pixel whose row and column are multiples of it
        is traced through the lens to a vertex.
    regularisation : "gradient", "curvature" or "laplacian", which are scale-free, or
        "vertex_gradient", the gradient per arcsec, for which λ has a further unit of arcsec².
    fill_holes : whether to model masked pixels that the mask encloses, since the PSF spreads their
        light into used pixels. Their data stay unused.
    """

    def __init__(
        self,
        observation: Observation,
        step: int = 3,
        regularisation: str = "gradient",
        fill_holes: bool = False,
    ) -> None:
        check_choice("regularisation", regularisation, REGULARISATIONS)
        check_observation(observation)
        fill_holes = convert_boolean("fill_holes", fill_holes)
        self.observation = observation
        self.step = convert_integer("step", step, 1)
        self.regularisation = regularisation
        mask = observation.mask
        traced = ndimage.binary_fill_holes(mask) if fill_holes else mask
        self.vertex_count = int(traced[:: self.step, :: self.step].sum())
        if not 3 <= self.vertex_count <= MAX_VERTICES:
            raise InputError(
                f"This mask and `step={step}` give {self.vertex_count} vertices; "
                f"a mesh must have 3 to {MAX_VERTICES}."
            )
        if traced.sum() * observation.psf.size > _MAX_COUPLINGS:
            raise InputError(
                f"{traced.sum()} used pixels times {observation.psf.size} PSF pixels is above "
                f"{_MAX_COUPLINGS:.1e}. Trim the PSF or tighten the mask."
            )
        self._tiling = Tiling.from_mask(traced)
        self._traced = self._tiling.rows, self._tiling.columns
        self._x, self._y = (axis[self._traced] for axis in observation.grid)
        # Working in units of the noise keeps float32 in range, whatever the image's unit.
        self._unit = float(np.median(observation.sigma[mask]))
        self._weight = mask * (self._unit / observation.sigma) ** 2
        self._pixels = self._tabulate_pixels()
        noise_log_determinant = np.log(2 * np.pi * observation.sigma[mask] ** 2).sum()
        self._log_normalisation = math.log(self._unit) - noise_log_determinant / 2
        self._workspaces: dict[type, tuple[Couplings, Panels]] = {}

    def log_evidence(self, lens: Lens, strength: float) -> float:
        r"""Compute the evidence of a lens, with the source marginalised.

        Parameters
        ----------
        lens : any mass model.
        strength : the regularisation strength λ, in (image unit)⁻².

        Returns
        -------
        $\ln P(d \mid \mathrm{lens}, \lambda)$, accurate to 0.01.
        """
        terms = self._compute_terms(self._trace_rays(lens), strength)
        return terms.log_evidence + self._log_normalisation

    def best_strength(self, lens: Lens) -> float:
        """Find the regularisation strength with the highest evidence.

        Parameters
        ----------
        lens : any mass model.

        Returns
        -------
        The strength λ, in (image unit)⁻², accurate to about 5%.
        """
        rays = self._trace_rays(lens)

        def compute_loss(log_strength: float) -> float:
            return -self._compute_terms(rays, math.exp(log_strength)).log_evidence

        # The prior's difference between neighbours ranges from 3 peaks to a thirtieth of the noise.
        peak = max(np.abs(self._pixels.data).max(), 1.0) * self._unit
        length = self._measure_length_unit(rays)
        bounds = -2 * math.log(3 * peak / length), -2 * math.log(self._unit / 30 / length)
        return math.exp(minimize_scalar(compute_loss, bounds=bounds, options={"xatol": 0.05}).x)

    def reconstruct(self, lens: Lens, strength: float) -> Reconstruction:
        """Solve for the most probable source.

        Parameters
        ----------
        lens : any mass model.
        strength : the regularisation strength λ, in (image unit)⁻².

        Returns
        -------
        The source, its image and the residuals.
        """
        observation = self.observation
        rays = self._trace_rays(lens)
        terms = self._compute_terms(rays, strength)
        model = np.zeros(observation.image.shape)
        model[self._traced] = terms.model * self._unit
        x, y = (axis[terms.vertex_pixels] for axis in rays)
        row_starts = 3 * np.arange(self._x.size + 1)
        mapping = sparse.csr_array((terms.weights.ravel(), terms.vertices.ravel(), row_starts))
        rows, columns, values = terms.laplacian
        laplacian = sparse.csr_array((values, (rows, columns)))
        *_, power = REGULARISATIONS[self.regularisation]
        scaled_strength = strength / self._measure_length_unit(rays) ** 2
        return Reconstruction(
            log_evidence=terms.log_evidence + self._log_normalisation,
            source=MeshSource(x, y, terms.source * self._unit / observation.pixel_scale**2),
            model=model,
            residuals=observation.mask * (observation.image - model) / observation.sigma,
            mapping=mapping[np.lexsort(self._traced[::-1])],
            prior=scaled_strength * sparse.linalg.matrix_power(laplacian, power),
        )

    def _trace_rays(self, lens: Lens) -> tuple[Array, Array]:
        check_type("lens", lens, Lens)
        return lens.trace(self._x, self._y)

    def _measure_length_unit(self, rays: tuple[Array, Array]) -> float:
        """Return the vertices' typical spacing, which keeps K near 1; or 1 if K is scale-free."""
        _, per_vertex, _ = REGULARISATIONS[self.regularisation]
        variance = np.var(rays, axis=1).sum() if per_vertex else 0.0
        return math.sqrt(variance / self.vertex_count) if variance > 0 else 1.0

    def _compute_terms(self, rays: tuple[Array, Array], strength: float) -> EvidenceTerms:
        """Solve in float32, and again in float64 if the estimated rounding error is too large."""
        strength = convert_positive("strength", strength)
        use_cotangents, per_vertex, power = REGULARISATIONS[self.regularisation]
        length = self._measure_length_unit(rays)
        x, y = (axis / length for axis in rays)
        prior = strength * (self._unit / length) ** 2, use_cotangents, per_vertex, power
        for dtype, roundoff in ((np.float32, 2.0**-24), (np.float64, 2.0**-53)):
            workspace = self._get_workspace(dtype)
            terms = compute_evidence(x, y, *prior, self._pixels, self._tiling, *workspace)
            error = roundoff * terms.amplification * (1 + roundoff * terms.weighted_source)
            if power * error < _ROUNDING_TOLERANCE:  # each entry of K² is rounded several times
                return terms
        raise DegenerateMesh(
            f"The source's equations are singular for this lens and `strength={strength:g}`."
        )

    def _get_workspace(self, dtype: type) -> tuple[Couplings, Panels]:
        if dtype not in self._workspaces:
            couplings = Couplings.from_psf(self._tiling, self._weight, self.observation.psf, dtype)
            self._workspaces[dtype] = couplings, allocate_panels(self.vertex_count, dtype)
        return self._workspaces[dtype]

    def _tabulate_pixels(self) -> PixelTable:
        rows, columns = self._traced
        psf = self.observation.psf
        data = self.observation.image / self._unit
        dirty_image = ndimage.correlate(self._weight * data, psf, mode="constant")
        vertex_pixels = np.flatnonzero((rows % self.step == 0) & (columns % self.step == 0))
        vertex_map = np.full(data.shape, -1)
        vertex_map[rows[vertex_pixels], columns[vertex_pixels]] = np.arange(vertex_pixels.size)
        _, nearest = ndimage.distance_transform_edt(vertex_map < 0, return_indices=True)
        psf_height, psf_width = psf.shape
        stride = np.ptp(columns) + psf_width
        padded_rows = rows - rows.min() + psf_height // 2
        flat_indices = padded_rows * stride + columns - columns.min() + psf_width // 2
        psf_rows, psf_columns = np.indices(psf.shape).reshape(2, -1)
        vector_starts = [flat_indices.min()]
        for index in np.sort(flat_indices):
            if index >= vector_starts[-1] + LANES:
                vector_starts.append(index)
        return PixelTable(
            data=data[self._traced],
            weight=self._weight[self._traced],
            dirty_image=dirty_image[self._traced],
            vertex_pixels=vertex_pixels,
            nearest_vertex=vertex_map[tuple(nearest)][self._traced],
            flat_indices=flat_indices,
            vector_starts=np.array(vector_starts),
            psf_offsets=(psf_height // 2 - psf_rows) * stride + psf_width // 2 - psf_columns,
            psf=psf.flatten(),
        )
