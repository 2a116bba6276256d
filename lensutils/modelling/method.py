"""The switches of the ABC fit of Enzi et al., and the initial proposals that they select."""

from dataclasses import dataclass

import numpy as np

from lensutils.core.settings import serialised_as
from lensutils.core.validation import check_choice, convert_boolean, convert_positive, set_fields
from lensutils.errors import InputError
from lensutils.inference.densities import Gaussian
from lensutils.modelling.macro_model import CORE_MEDIAN, MacroModel
from lensutils.modelling.posterior import Posterior
from lensutils.physics.lens import Array


@serialised_as("Method")
@dataclass(frozen=True)
class AbcMethod:
    """A fit by ABC on the mesh's evidence. The defaults favour finding a large core.

    Parameters
    ----------
    restart : whether the search tries large cores, and a blind fit is optimised again in the other
        core regime. Otherwise only `start` is optimised or, without it, the best small-core lens.
    scale_free : whether the source's prior is invariant to its size. Otherwise the regularisation
        "gradient" becomes "vertex_gradient", which is per arcsec.
    strength_refit : when the regularisation parameter is fitted again, after the initial lens:
        "once", between the ABC runs; "each_phase", also before them; "each_regime", also before
        each core regime is optimised. It is frozen in between.
    core_median : the median of the core's log-normal prior, in arcsec.
    """

    restart: bool = True
    scale_free: bool = True
    strength_refit: str = "each_phase"
    core_median: float = CORE_MEDIAN

    def __post_init__(self) -> None:
        set_fields(self, restart=convert_boolean("restart", self.restart))
        set_fields(self, scale_free=convert_boolean("scale_free", self.scale_free))
        set_fields(self, core_median=convert_positive("core_median", self.core_median, "arcsec"))
        check_choice("strength_refit", self.strength_refit, ("once", "each_phase", "each_regime"))

    def select_regularisation(self, regularisation: str) -> str:
        """Apply `scale_free` to a regularisation.

        Parameters
        ----------
        regularisation : the argument of `fit_lens`.

        Returns
        -------
        The argument of `Inversion`.
        """
        if self.scale_free:
            return regularisation
        if regularisation not in ("gradient", "vertex_gradient"):
            raise InputError(
                f"`scale_free=False` needs `regularisation='gradient'`, got {regularisation!r}."
            )
        return "vertex_gradient"


# The paper gives no numbers for its core prior. An unconstrained core stays at the prior's median,
# so we take the core that the paper reports. That value is therefore an input, and not a result.
PAPER_METHOD = AbcMethod(restart=False, scale_free=False, strength_refit="once", core_median=5e-4)


def has_small_core(point: Array, model: MacroModel) -> bool:
    """Return whether the core at `point` is below a tenth of the ring radius."""
    return np.exp(point[model.get_index("log_core")]) < model.ring_radius / 10


def propose_alternative_core(proposal: Gaussian, model: MacroModel) -> list[Gaussian]:
    """Replace a small core by a large one, or the reverse, if the prior allows.

    The evidence is flat in a small core, so no gradient leads to a large one that fits better.
    """
    index = model.get_index("log_core")
    mean = proposal.mean.copy()
    core = model.ring_radius / 4 if has_small_core(mean, model) else model.core_median
    mean[index] = np.log(core)
    sigmas = np.linalg.norm(proposal.cholesky_factor, axis=1)
    scales = np.where(np.arange(mean.size) == index, 0.1 / sigmas, 1)
    return _keep_if_allowed(Gaussian(mean, proposal.cholesky_factor * scales[:, None]), model)


def propose_from_posterior(
    start: Posterior, model: MacroModel, rng: np.random.Generator, relative_width: float
) -> list[Gaussian]:
    """Fit a Gaussian to `start`, if the prior allows.

    A coordinate that `start` lacks gets its prior's mean, and `relative_width` times its sigma.
    """
    coordinates = start.model.split_coordinates(start.points)
    for name, (mean, sigma) in model.gaussian_priors.items():
        coordinates.setdefault(name, rng.normal(mean, sigma * relative_width, len(start.points)))
    return _keep_if_allowed(Gaussian.from_points(model.stack_coordinates(coordinates)), model)


def _keep_if_allowed(proposal: Gaussian, model: MacroModel) -> list[Gaussian]:
    return [proposal] if model.is_allowed(proposal.mean[None])[0] else []
