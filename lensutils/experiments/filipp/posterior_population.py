"""Hierarchical inference of the population of Σ_sub from a network's stored posteriors."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from lensutils.mocks.surveys.hubble import POPULATION
from lensutils.neural.abundance import AbundanceHierarchy, AbundancePosteriors
from lensutils.neural.hierarchy import Hierarchy
from lensutils.neural.posterior import PRIOR_MEAN, PRIOR_SIGMA, SIGMA_SUB_INDEX, GaussianPosteriors
from lensutils.physics.lens import Array
from lensutils.workflow.tasks import Result


def make_posteriors(result: Mapping[str, Array]) -> GaussianPosteriors:
    """Restore a network's posteriors from their stored arrays.

    Parameters
    ----------
    result : `mean` and `sigma` by lens and parameter, and optionally `coefficients` by lens.

    Returns
    -------
    The posteriors, which are not Gaussian in Σ_sub if there are `coefficients`.
    """
    if "coefficients" in result:
        return AbundancePosteriors(result["mean"], result["sigma"], result["coefficients"])
    return GaussianPosteriors(result["mean"], result["sigma"])


def select_abundance(result: Mapping[str, Array]) -> list[Array]:
    """Select the arguments of `make_hierarchy` from a network's posteriors.

    Parameters
    ----------
    result : `mean` and `sigma` by lens and parameter, and optionally `coefficients` by lens.

    Returns
    -------
    The means and standard deviations of Σ_sub, and any coefficients.
    """
    moments = [result[name][:, SIGMA_SUB_INDEX] for name in ("mean", "sigma")]
    return [*moments, result["coefficients"]] if "coefficients" in result else moments


def make_hierarchy(mean: Array, sigma: Array, coefficients: Array | None = None) -> Hierarchy:
    """Combine posteriors of Σ_sub that were obtained under the training prior.

    Parameters
    ----------
    mean, sigma : each lens's posterior mean and standard deviation, in kpc⁻².
    coefficients : from `AbundanceCalibration`. Without them, the posteriors are Gaussian.

    Returns
    -------
    The posterior of the population.
    """
    prior = PRIOR_MEAN[SIGMA_SUB_INDEX], PRIOR_SIGMA[SIGMA_SUB_INDEX]
    if coefficients is not None:
        return AbundanceHierarchy(mean, sigma, prior, coefficients=coefficients)
    return Hierarchy(mean.astype(float), sigma.astype(float), prior)


@dataclass(frozen=True, eq=False)
class PopulationEstimates:
    """Posteriors of the population's mean Σ_sub, with one element for each catalogue.

    Parameters
    ----------
    mean, sigma : the posterior's mean and standard deviation, in kpc⁻².
    credible_level : that of the true mean and scatter.
    cdf_at_truth : the probability that the mean is below the true one.
    lens_sigma, lens_mean : the single lenses' median standard deviation and average mean, in kpc⁻².
    """

    mean: Array
    sigma: Array
    credible_level: Array
    cdf_at_truth: Array
    lens_sigma: Array
    lens_mean: Array

    @classmethod
    def from_predictions(cls, result: Result, catalogue_size: int) -> Self:
        """Divide lenses into consecutive catalogues, and infer the population from each.

        Parameters
        ----------
        result : each lens's `mean` and `sigma`, and optionally its `coefficients`.
        catalogue_size : the number of lenses in a catalogue.

        Returns
        -------
        The estimates of all catalogues.
        """
        columns = [
            values.reshape(-1, catalogue_size, *values.shape[1:])
            for values in select_abundance(result)
        ]
        rows = []
        for hierarchy in map(make_hierarchy, *columns):
            level = hierarchy.level(POPULATION.mean, POPULATION.sigma)
            cdf = hierarchy.share_below(POPULATION.mean)
            rows.append((*hierarchy.estimate, level, cdf, np.median(hierarchy.sigma)))
        return cls(*np.vstack([np.transpose(rows), columns[0].mean(axis=1)]))

    @property
    def bias(self) -> Array:
        """The posterior means minus the true mean."""
        return self.mean - POPULATION.mean
