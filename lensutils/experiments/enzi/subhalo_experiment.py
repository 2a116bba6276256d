"""The lenses on which f_sub is inferred. All are variants of the analogues' smooth fits."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lensutils.core.validation import check_choice
from lensutils.experiments.enzi.smooth_experiment import SmoothExperiment
from lensutils.experiments.enzi.subhalo_trials import TRIAL_FRACTIONS, NuisanceTrialConfig
from lensutils.modelling.fit import STANDARD_BUDGET, Budget
from lensutils.modelling.substructure.accept_half import PAPER_DRAW_COUNT
from lensutils.modelling.substructure.flexible_fit import (
    DEFAULT_PRIORS,
    NO_NUISANCES,
    NuisancePriors,
)
from lensutils.modelling.substructure.likelihood import FractionLikelihood, combine
from lensutils.studies.halo.fits import FitConfig
from lensutils.studies.halo.fractions import (
    RejectionAbcConfig,
    make_fraction_task,
    restore_ranking,
)
from lensutils.studies.halo.profiles import TINY_BUDGET
from lensutils.studies.halo.scenes import Projection, Scene
from lensutils.studies.halo.twins import BestFit, ModelImage, SmoothTwin

INJECTED_F_SUB = 0.05
TRIAL_DEPTHS = 30.0, 75.0  # peak signal-to-noise ratios


@dataclass(frozen=True)
class SubhaloProfileConfig:
    """The sizes of one profile. The defaults are those of `standard`."""

    refit_budget: Budget = Budget(starts=2)  # the parent fit is a further start
    draw_count: int = 400
    iterated_size: tuple[int, int] = (1000, 16)  # the draws in each step, and the steps
    trial_count: int = 20
    multipole_amplitudes: tuple[float, ...] = (0.0, 0.01, 0.03)
    depths: tuple[float, ...] = (30.0, 60.0)  # peak signal-to-noise ratios
    smoothing_factors: tuple[float, ...] = (1.0, 2.0, 4.0)


_PROFILE_CONFIGS = {
    "quick": SubhaloProfileConfig(
        TINY_BUDGET,
        draw_count=60,
        iterated_size=(80, 2),
        trial_count=3,
        multipole_amplitudes=(0.0, 0.03),
        smoothing_factors=(1.0, 4.0),
    ),
    "standard": SubhaloProfileConfig(),
    "paper": SubhaloProfileConfig(
        STANDARD_BUDGET, draw_count=PAPER_DRAW_COUNT, iterated_size=(4000, 40), trial_count=200
    ),
}


@dataclass(frozen=True)
class TrialResults:
    """Each mock's likelihood, and `linearised` joint likelihoods by true f_sub."""

    likelihoods: list[FractionLikelihood]
    linearised: dict[float, list[FractionLikelihood]]

    @property
    def joint(self) -> FractionLikelihood:
        return combine(self.likelihoods)

    def count_covering(self, f_sub: float) -> int:
        """Return how many linearised samples have a 95% interval that holds their true `f_sub`."""
        intervals = (sample.interval() for sample in self.linearised[f_sub])
        return sum(low < f_sub < high for _, low, high in intervals)


class SubhaloExperiment:
    """The settings of the fits on which f_sub is inferred; the `load_*` methods give the results.

    Parameters
    ----------
    smooth_experiment : supplies the project and the smooth fits.
    analogues : the fits from which all others derive; by default all of its `analogues`.
    """

    def __init__(
        self, smooth_experiment: SmoothExperiment, analogues: list[FitConfig] | None = None
    ) -> None:
        self.smooth_experiment = smooth_experiment
        self.project = smooth_experiment.project
        self.config = _PROFILE_CONFIGS[self.project.profile]
        self.analogues = analogues or smooth_experiment.analogues

    @property
    def subset(self) -> "SubhaloExperiment":
        """The same experiment on the smooth experiment's `subset`."""
        return SubhaloExperiment(self.smooth_experiment, self.smooth_experiment.subset)

    @property
    def controls(self) -> list[FitConfig]:
        """The paper's control sample: each analogue's model image, with new noise."""
        return [
            self._make_refit(fit, scene=ModelImage(**vars(_derive_scene(fit, BestFit(fit), 1))))
            for fit in self.analogues
        ]

    @property
    def null_trials(self) -> dict[float, list[NuisanceTrialConfig]]:
        """The mocks of `make_trials` without subhaloes, by depth; every other one at the lesser."""
        shallow, deep = TRIAL_DEPTHS
        return {shallow: self.make_trials(shallow)[::2], deep: self.make_trials(deep)}

    @property
    def injection_trials(self) -> list[NuisanceTrialConfig]:
        """Every other mock of `make_trials`, at the greater depth and with f_sub = 0.05."""
        return self.make_trials(TRIAL_DEPTHS[-1], INJECTED_F_SUB)[::2]

    def make_power_laws(self, f_sub: float = 0.0, amplitude: float = 0.0) -> list[FitConfig]:
        """Configure fits of new mocks, whose lenses are the analogues' best power laws.

        Parameters
        ----------
        f_sub, amplitude : of the subhaloes and of the multipoles that are added to each lens.

        Returns
        -------
        One fit for each analogue. Mocks with and without subhaloes have independent noise.
        """
        seed = 3 if f_sub else 2
        refits = []
        for fit in self.analogues:
            scene = _derive_scene(fit, BestFit(fit, f_sub, amplitude), seed)
            refits.append(self._make_refit(fit, scene=scene))
        return refits

    def make_twins(self, shot_noise: bool) -> list[FitConfig]:
        """Configure fits of the analogues' elliptical controls, with the same source and noise.

        Parameters
        ----------
        shot_noise : whether to add the shot noise of the particles.

        Returns
        -------
        One fit for each analogue.
        """
        refits = []
        for fit in self.analogues:
            assert isinstance(fit.scene.deflector, Projection)
            scene = replace(fit.scene, deflector=SmoothTwin(fit.scene.deflector, shot_noise))
            refits.append(self._make_refit(fit, scene=scene))
        return refits

    def change_smoothing(self, factor: float) -> list[FitConfig]:
        """Configure fits of the analogues with longer smoothing lengths, and the same noise.

        Parameters
        ----------
        factor : multiplies every particle's smoothing length.

        Returns
        -------
        A variant of each analogue, or the analogue itself if `factor` is 1.
        """
        refits = []
        for fit in self.analogues:
            projection: Any = fit.scene.deflector
            halo = replace(projection.halo, smoothing_factor=factor)
            scene = replace(fit.scene, deflector=replace(projection, halo=halo))
            refits.append(fit if scene == fit.scene else self._make_refit(fit, scene=scene))
        return refits

    def change_depth(self, fits: list[FitConfig], peak_signal_to_noise: float) -> list[FitConfig]:
        """Configure fits of the same scenes at another depth.

        Parameters
        ----------
        fits, peak_signal_to_noise : the parent fits, and the new value for their scenes.

        Returns
        -------
        A variant of each fit, or the fit itself if it already has that depth.
        """
        refits = []
        for fit in fits:
            scene = replace(fit.scene, peak_signal_to_noise=peak_signal_to_noise)
            refits.append(fit if scene == fit.scene else self._make_refit(fit, scene=scene))
        return refits

    def load_likelihoods(
        self, fits: list[FitConfig], priors: NuisancePriors = DEFAULT_PRIORS
    ) -> list[FractionLikelihood]:
        """Load the results of our residual-power estimator.

        Parameters
        ----------
        fits : such as `analogues`.
        priors : as for `infer_f_sub`.

        Returns
        -------
        Each fit's likelihood of f_sub.
        """
        results = self.project.load([make_fraction_task(fit, priors=priors) for fit in fits])
        return [FractionLikelihood(result["log_likelihood"].astype(float)) for result in results]

    def load_abc_likelihoods(
        self, fits: list[FitConfig], interpretation: str, accepted_fraction: float = 0.5
    ) -> list[FractionLikelihood]:
        """Load the results of the paper's rejection ABC.

        Parameters
        ----------
        fits : such as `analogues`.
        interpretation : "iterated" for `iterate_accept_half`; "as drawn" or "adapted" for either
            ranking of `accept_half`.
        accepted_fraction : of the draws.

        Returns
        -------
        Each fit's likelihood of f_sub.
        """
        check_choice("interpretation", interpretation, ("iterated", "as drawn", "adapted"))
        config = self.config
        draw_count, step_count = (
            config.iterated_size if interpretation == "iterated" else (config.draw_count, None)
        )
        settings = draw_count, step_count, self.smooth_experiment.coarse_vertex_count
        results = self.project.load([RejectionAbcConfig(fit, *settings).task for fit in fits])
        rankings = [restore_ranking(result, interpretation == "adapted") for result in results]
        return [ranking.likelihood(accepted_fraction) for ranking in rankings]

    def make_trials(
        self, depth: float, f_sub: float = 0.0, is_protected: bool = True, has_errors: bool = True
    ) -> list[NuisanceTrialConfig]:
        """Configure mocks of the power laws with spiral sources and the errors of real images.

        Parameters
        ----------
        depth, f_sub : the peak signal-to-noise ratio, and the true f_sub.
        is_protected : whether the estimator has its default nuisance priors, or `NO_NUISANCES`.
        has_errors : whether the mocks have multipoles, a wrong PSF, residual lens light and
            correlated noise.

        Returns
        -------
        One mock for each analogue. Those without subhaloes, and with priors that match their
        errors, get linearised simulations too.
        """
        count = self.config.trial_count * (not f_sub and is_protected == has_errors)
        priors = DEFAULT_PRIORS if is_protected else NO_NUISANCES
        fits = self.make_power_laws(f_sub)
        return [NuisanceTrialConfig(fit, depth, count, has_errors, priors) for fit in fits]

    def load_trials(self, trials: list[NuisanceTrialConfig]) -> TrialResults:
        """Load the estimator's results for some mocks.

        Parameters
        ----------
        trials : from `make_trials`.

        Returns
        -------
        The likelihood of each mock, and the joint ones of the linearised samples.
        """
        results = self.project.load([trial.task for trial in trials])
        joint = np.sum([result["linearised"] for result in results], axis=0, dtype=float)
        return TrialResults(
            [FractionLikelihood(result["log_likelihood"].astype(float)) for result in results],
            {
                f_sub: [*map(FractionLikelihood, rows)]
                for f_sub, rows in zip(TRIAL_FRACTIONS, joint)
            },
        )

    def _make_refit(self, fit: FitConfig, **changes: Any) -> FitConfig:
        return fit.make_variant(self.config.refit_budget, **changes)


def _derive_scene(fit: FitConfig, deflector: BestFit, noise_seed: int) -> Scene:
    """Return a scene with the instrument, depth and redshifts of that of `fit`."""
    return replace(fit.scene, deflector=deflector, noise_seed=noise_seed)
