"""The baseline ratio estimator: a quadratic in the flux fractions of eight annuli and the flux."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from lensutils.imaging.observation import make_pixel_grid
from lensutils.mocks.surveys.lsst import PIXEL_SCALE
from lensutils.neural.calibration import Calibration, calibrate
from lensutils.neural.population import RAW_TERMS, evaluate_basis
from lensutils.neural.ratio import crop_images
from lensutils.physics.lens import Array

_ANNULUS_WIDTH = 0.4  # arcsec
_ANNULUS_COUNT = 8


@dataclass(frozen=True, eq=False)
class AnnulusEstimator:
    """A linear regression with the interface and the calibration of `RatioEstimator`."""

    regression: Array
    calibration: Calibration

    @classmethod
    def from_simulations(cls, crop_batches: list[np.ndarray], truth: Array) -> Self:
        """Fit to batches from `crop_images` and their true (f_sub, β)."""
        design = np.vstack([_build_design_matrix(crops) for crops in crop_batches])
        regression = np.linalg.lstsq(design, evaluate_basis(truth, RAW_TERMS))[0]
        return cls(regression, calibrate(design @ regression, truth))

    def compute_coefficients(self, images: np.ndarray) -> Array:
        """Return the calibrated coefficients of each image's log ratio."""
        return self.calibration(_build_design_matrix(crop_images(images)) @ self.regression)


def _build_design_matrix(crops: np.ndarray) -> Array:
    annulus = np.hypot(*make_pixel_grid(crops.shape[1:], PIXEL_SCALE)).ravel() // _ANNULUS_WIDTH
    masks = (annulus[:, None] == np.arange(_ANNULUS_COUNT)).astype(np.float32)
    fluxes = crops.reshape(len(crops), -1) @ masks
    total_flux = np.maximum(fluxes.sum(axis=1, keepdims=True, dtype=float), 1)
    # The fractions sum to one, so their products already span the linear and constant terms.
    features = np.hstack([fluxes / total_flux, np.log(total_flux / 1e4)])
    rows, columns = np.triu_indices(features.shape[1])
    return features[:, rows] * features[:, columns]
