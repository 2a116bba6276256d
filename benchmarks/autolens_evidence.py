"""The PyAutoLens child process of evidence.py. It does not import lensutils.

This is the fastest route through PyAutoLens that we know: its Numba operator for the PSF, its
inversion called without a `Tracer` or a `FitImaging`, no positivity constraint, and no model image.
"""

import json
import os
import sys
from importlib.metadata import version
from time import process_time
from typing import Any

import numpy as np


class Evidence:
    """Prepared for one observation; called with the fields of `PowerLaw` and `Shear`."""

    def __init__(self, problem_path: str, step: int, strength: float) -> None:
        import autolens as al

        with np.load(problem_path) as file:
            scale = float(file["pixel_scale"])
            used = file["mask"]
            image, sigma, psf = (
                al.Array2D.no_mask(file[name], scale) for name in ("image", "sigma", "psf")
            )
        self.al = al
        self.mask = al.Mask2D(~used, scale)
        imaging = al.Imaging(
            image,
            sigma,
            psf=al.Convolver(psf, use_fft=True),
            over_sample_size_lp=1,
            over_sample_size_pixelization=1,
        )
        self.imaging = imaging.apply_mask(self.mask).apply_sparse_operator_cpu()
        self.grid = self.imaging.grids.pixelization
        self.pixels = al.Grid2DIrregular(self.grid.array)
        self.vertex_pixels = np.flatnonzero((np.argwhere(used) % step == 0).all(axis=1))
        self.mesh = al.mesh.Delaunay(pixels=self.vertex_pixels.size, zeroed_pixels=0)
        self.prior = al.reg.Constant(coefficient=strength**0.5)
        self.settings = al.Settings(
            use_positive_only_solver=False, use_border_relocator=False, lazy_sparse_operator="off"
        )
        data = self.imaging.data.array
        noise = self.imaging.noise_map.array
        self.constant = np.sum((data / noise) ** 2 + np.log(2 * np.pi * noise**2))

    def trace_rays(self, parameters: list[float]) -> Any:
        """Trace the pixels. PyAutoLens orders coordinates as (y, x), with y reversed."""
        kappa0, slope, q, angle, x0, y0, core, shear, shear_angle = parameters
        ellipticity = (1 - q) / (1 + q) * np.exp(-2j * angle)
        gamma = shear * np.exp(-2j * shear_angle)
        amplitude = kappa0 * (1 - slope / 4) / q**0.5
        shape = {
            "centre": (-y0, x0),
            "ell_comps": (ellipticity.imag, ellipticity.real),
            "einstein_radius": (amplitude * (1 + q) / (3 - slope)) ** (1 / (slope - 1)),
            "slope": slope,
        }
        mass = self.al.mp
        rays = self.pixels.array
        galaxy = mass.PowerLawCore(core_radius=core, **shape) if core else mass.PowerLaw(**shape)
        for part in galaxy, mass.ExternalShear(gamma.real, gamma.imag):
            rays = rays - part.deflections_yx_2d_from(self.pixels).array
        return rays

    def __call__(self, parameters: list[float]) -> float:
        al = self.al
        rays = self.trace_rays(parameters)
        traced = al.Grid2D(
            rays,
            self.mask,
            over_sample_size=1,
            over_sampler=self.grid.over_sampler,
            over_sampled=al.Grid2DIrregular(rays),
        )
        interpolator = self.mesh.interpolator_from(
            source_plane_data_grid=traced,
            source_plane_mesh_grid=al.Grid2DIrregular(rays[self.vertex_pixels]),
        )
        mapper = al.Mapper(interpolator, regularization=self.prior, settings=self.settings)
        inversion = al.Inversion(self.imaging, [mapper], settings=self.settings)
        # At the best source, χ² and the penalty sum to the χ² of a zero source, minus this.
        chi2_reduction = inversion.reconstruction @ inversion.data_vector
        occam_term = inversion.log_det_curvature_reg_matrix_term
        occam_term -= inversion.log_det_regularization_matrix_term
        return float(chi2_reduction - occam_term - self.constant) / 2

    def time_evidence(self, parameters: list[float]) -> tuple[float, float]:
        start = process_time()
        log_evidence = self(parameters)
        return process_time() - start, log_evidence


def main() -> None:
    # PyAutoLens logs to standard output, which must carry only the responses.
    responses = sys.stdout
    sys.stdout = sys.stderr
    os.environ.update(JAX_PLATFORMS="cpu", PYAUTO_SKIP_WORKSPACE_VERSION_CHECK="1")
    for request in map(json.loads, sys.stdin):
        if "problem_path" in request:
            evidence = Evidence(**request)
            response: Any = version("autolens")
        else:
            response = [evidence.time_evidence(parameters) for parameters in request["lenses"]]
        print(json.dumps(response), file=responses, flush=True)


if __name__ == "__main__":
    main()
