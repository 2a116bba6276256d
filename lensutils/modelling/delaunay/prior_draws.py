"""Sampling the source prior that the regularisation defines."""

from dataclasses import replace

import numpy as np

from lensutils.modelling.delaunay.source import MeshSource
from lensutils.modelling.fit import Fit


def draw_source(fit: Fit, rng: np.random.Generator) -> MeshSource:
    """Draw a source from a fit's prior.

    Parameters
    ----------
    fit : supplies the mesh, the regularisation and its strength.
    rng : source of all random draws.

    Returns
    -------
    A source on the fit's mesh. Its mean, which the prior does not constrain, is zero.
    """
    precisions, modes = np.linalg.eigh(fit.reconstruction.prior.toarray())
    # The first mode is constant. A symmetric square root is independent of the modes' signs.
    covariance_root = modes[:, 1:] / np.sqrt(precisions[1:]) @ modes[:, 1:].T
    values = covariance_root @ rng.standard_normal(len(modes)) / fit.observation.pixel_scale**2
    return replace(fit.reconstruction.source, values=values)
