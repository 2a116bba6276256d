r"""A linearised forecast of what any estimator could learn from one LSST lens.

In units of the noise, an image is $d = J\eta + \sum_h n_h r_h + \epsilon$. The columns of $J$ are
the changes that one prior standard deviation of each host and source parameter causes, $r_h$ is the
change that one halo of a fixed catalogue causes, and the counts $n_h$ are Poisson. The forecast is
optimistic, since it knows $J$ and $r_h$, which depend on the true source.
"""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from scipy.fft import dct
from scipy.special import log_softmax, rel_entr
from scipy.stats import qmc

from lensutils.core.rng import make_rng
from lensutils.core.settings import serialised_as
from lensutils.imaging.camera import Camera
from lensutils.mocks.surveys.lsst import FIDUCIAL, Lsst
from lensutils.mocks.surveys.simulator import LensSystem
from lensutils.neural.population import F_SUB_INDEX, Grid
from lensutils.physics.filipp_subhaloes import (
    HALO_MODEL,
    HostFractionPopulation,
    compute_field_concentration,
)
from lensutils.physics.lens import Array
from lensutils.physics.mass_function import integrate_power_law
from lensutils.physics.power_law import Isothermal, PowerLaw
from lensutils.physics.sersic_mix import SersicMix
from lensutils.workflow.project import Project
from lensutils.workflow.tasks import Result, Stage, Task

_GRID = Grid(25, 16)
_HALO_COUNT = 1024
_LOG_MASS_RANGE = np.log([1e7, 1e12])  # Msun
_DISC_RADIUS = 3.0  # arcsec, twice the largest Einstein radius
_MODE_COUNT = 80  # principal components of the haloes' signals
_DRAW_COUNT = 400  # images of each lens
_STEP = 0.1  # of the finite differences, in prior standard deviations
_ANGLE_STD = 0.5  # radians; a linearised rotation by it has the variance of a random one
_CROP = slice(16, -16)
# The seeing leaves no signal at higher frequencies.
_COSINES = dct(np.eye(32), axis=0, norm="ortho")[:20]
_LENS_COUNTS = {"quick": 1, "standard": 40, "paper": 1000}


@serialised_as("RatioForecast")
@dataclass(frozen=True)
class ForecastConfig:
    """The forecast for `lens_count` hosts and sources of an `Lsst` with this `shared_centre`."""

    shared_centre: bool
    lens_count: int


def load_ratio_forecast(project: Project, shared_centre: bool = False) -> Result:
    """Load the linearised forecast.

    Parameters
    ----------
    project : supplies the profile and the stored results.
    shared_centre : whether the components of a source share one centre.

    Returns
    -------
    Arrays whose first axes are the lens, and whether each component has the magnitude of Table 1.
    `log_score` and `correlation` are further indexed by whether the mean mass is removed, and the
    latter by whether the data are Poisson and not Gaussian. `slope_divergence` is the KL divergence
    in nats that the `epl` shift causes, with the subhaloes known and then unknown.
    """
    config = ForecastConfig(shared_centre, _LENS_COUNTS[project.profile])
    return project.load([Task(FORECAST, "linearised forecast", config)])[0]


def compute_min_lens_count(divergences: Array) -> float:
    """Bound the size of a catalogue in which any calibrated 3σ region misses half of the time.

    By the data-processing inequality, the catalogue's KL divergence is at least that between
    missing with probability 0.5 and with probability 0.0027.

    Parameters
    ----------
    divergences : the KL divergence that a shift causes in each of several lenses, in nats.

    Returns
    -------
    The minimum number of lenses.
    """
    return float(rel_entr(0.5, [0.0027, 0.9973]).sum() / np.mean(divergences))


@cache
def _make_haloes() -> Any:
    """Return a quasi-random catalogue, uniform in position and in log mass."""
    u, v, w = qmc.Halton(3, scramble=False).random(_HALO_COUNT).T
    mass = np.exp(np.interp(u, (0, 1), _LOG_MASS_RANGE))
    position = _DISC_RADIUS * np.sqrt(v) * np.exp(2j * np.pi * w)
    concentration = compute_field_concentration(mass)
    return HALO_MODEL.haloes(mass, position.real, position.imag, concentration=concentration)


def compute_expected_counts(einstein_radius: float, beta: float) -> Array:
    """Return the mean number of subhaloes that each catalogue halo represents, at f_sub = 1."""
    haloes = _make_haloes()
    function = HostFractionPopulation(einstein_radius, beta).make_mass_function(1.0)
    integral = integrate_power_law(function.slope, function.lightest, function.heaviest)
    per_log_mass = function.expected_count * haloes.mass**beta / integral
    radius = 2 * einstein_radius
    exists = (np.hypot(haloes.x0, haloes.y0) < radius) & (haloes.mass < function.heaviest)
    cell_volume = np.ptp(_LOG_MASS_RANGE) * (_DISC_RADIUS / radius) ** 2 / _HALO_COUNT
    return exists * per_log_mass * cell_volume


def _compute_ray_offsets(simulator: Lsst) -> np.ndarray:
    """Return each catalogue halo's displacement of every ray in the source plane."""
    system = simulator.draw_system(0, 0)
    camera = simulator.camera
    rays = _trace_host(camera, system.host)
    offsets = np.empty((_HALO_COUNT, *rays.shape), np.float32)
    for index, halo in enumerate(_make_haloes()):
        alpha = np.array(halo.deflection(*camera.field_grid))
        # Light haloes are scaled up, so that they exceed the rounding error of the rays.
        scale = np.abs(alpha).max()
        alpha = simulator.remove_mean_mass(alpha) if simulator.mean_mass_removed else alpha
        offsets[index] = scale * (camera.trace_rays(system.host, alpha / scale, (0, 0)) - rays)
    return offsets


def _trace_host(camera: Camera, host: Any) -> np.ndarray:
    return camera.trace_rays(host, np.zeros(camera.field_grid.shape), (0.0, 0.0))


def compute_halo_signals(camera: Camera, system: LensSystem, offsets: np.ndarray) -> np.ndarray:
    """Return the first-order change of the image for each of the rays' `offsets`, in electrons."""
    rays = _trace_host(camera, system.host)
    steps = 0.01 * np.eye(2, dtype=np.float32)[..., None, None]
    brightness = system.source.brightness
    gradient = [(brightness(*rays + step) - brightness(*rays - step)) / 0.02 for step in steps]
    return camera.integrate_brightness(np.einsum("hcij,cij->hij", offsets, np.array(gradient)))


def _compute_smooth_signals(simulator: Lsst, system: LensSystem) -> tuple[Any, Any, Any]:
    """Return the smooth image, its change under the slope's scatter, and the columns of J."""
    camera = simulator.camera
    host: Any = system.host
    source: Any = system.source
    rays = _trace_host(camera, host)

    def compute_std(name: str) -> float:
        return getattr(simulator, name).quantile(np.linspace(0.001, 0.999, 500)).std()

    def render_host(lens: Any) -> np.ndarray:
        return camera.integrate_brightness(source.brightness(*_trace_host(camera, lens)))

    def render_component(column: Array) -> np.ndarray:
        light = SersicMix(column[:, None], source.smoothing_radius)
        return camera.integrate_brightness(light.brightness(*rays))

    def differentiate(render: Any, values: Array, stds: list[float]) -> list[np.ndarray]:
        steps = _STEP * np.diag(stds)[np.flatnonzero(stds)]
        return [(render(values + step) - render(values - step)) / (2 * _STEP) for step in steps]

    def render_isothermal(values: Array) -> np.ndarray:
        radius, axis_ratio, angle = values
        return render_host(Isothermal(radius, axis_ratio=axis_ratio, angle=angle))

    image = render_host(host)
    columns = [0.4 * np.log(10) * compute_std("magnitude") * image]
    values = np.array([host.kappa0, min(host.axis_ratio, 0.98), host.angle])
    stds = [compute_std("einstein_radius"), compute_std("axis_ratio"), _ANGLE_STD]
    columns += differentiate(render_isothermal, values, stds)
    stds = [0, *map(compute_std, ("sersic_radius", "sersic_index", "sersic_axis_ratio"))]
    stds += [_ANGLE_STD, *2 * [compute_std("source_position")]]
    components = np.array([differentiate(render_component, c, stds) for c in source.table.T])
    centres = components[:, -2:].sum(axis=0) if simulator.shared_centre else components[:, -2:]
    columns += [*components[:, :-2].reshape(-1, *image.shape), *centres.reshape(-1, *image.shape)]
    shallow, steep = (
        render_host(
            PowerLaw.from_einstein_radius(
                host.kappa0, slope=slope, axis_ratio=host.axis_ratio, angle=host.angle
            )
        )
        for slope in simulator.shifted("epl").slope.quantile(np.array([0.158655, 0.841345]))
    )
    return image, (steep - shallow) / 2, np.array(columns)


def _compress_signals(signals: np.ndarray, weights: Array) -> Array:
    """Return the low-frequency cosine coefficients of the weighted crop of each image."""
    coefficients = _COSINES @ (signals[:, _CROP, _CROP] * weights[_CROP, _CROP]) @ _COSINES.T
    return coefficients.reshape(len(signals), -1)


def forecast_scores(
    signals: Array, means: Array, counts: Array, rng: np.random.Generator
) -> tuple[float, list[float]]:
    """Infer (f_sub, β) from draws of the linear model, with a Gaussian likelihood.

    `signals` has a row for each halo, and `means` and `counts` one for each β, at f_sub = 1.
    Returns the log score of Gaussian draws, and the correlation with f_sub of those and of Poisson
    draws.
    """
    f_sub, _ = _GRID.axes
    rows = np.vstack([np.sqrt(counts.mean(axis=0))[:, None] * signals, means])
    modes = np.linalg.eigh(rows.T @ rows).eigenvectors[:, -_MODE_COUNT:]
    signals = signals @ modes
    means = means @ modes
    cells = rng.permutation(np.arange(_DRAW_COUNT) % len(_GRID.points))
    f_sub_cells, beta_cells = np.divmod(cells, _GRID.beta_cells)
    truth = f_sub[f_sub_cells, None]
    expected = truth * counts[beta_cells]
    fluctuations = np.array([rng.normal(0, np.sqrt(expected)), rng.poisson(expected) - expected])
    data = rng.normal(truth * means[beta_cells] + fluctuations @ signals)
    log_likelihoods = []
    for mean, count in zip(means, counts):
        eigenvalues, axes = np.linalg.eigh(signals.T * count @ signals)
        precisions = 1 / (1 + np.outer(f_sub, eigenvalues.clip(0)))
        centres = np.outer(f_sub, mean @ axes)
        rotated = data @ axes
        chi2 = rotated**2 @ precisions.T - 2 * rotated @ (precisions * centres).T
        constant = (precisions * centres**2 - np.log(precisions)).sum(axis=1)
        log_likelihoods.append(-(chi2 + constant) / 2)
    log_posterior = log_softmax(np.stack(log_likelihoods, -1).reshape(2, _DRAW_COUNT, -1), axis=-1)
    log_score = log_posterior[0, np.arange(_DRAW_COUNT), cells].mean() + np.log(len(_GRID.points))
    estimates = np.exp(log_posterior) @ _GRID.points[:, F_SUB_INDEX]
    return log_score, [np.corrcoef(estimate, truth[:, 0])[0, 1] for estimate in estimates]


def _compute_forecast(config: ForecastConfig) -> dict[str, Any]:
    simulator = Lsst(shared_centre=config.shared_centre)
    offsets = [_compute_ray_offsets(replace(simulator, mean_mass_removed=r)) for r in (False, True)]
    outputs: dict[str, list[Any]] = defaultdict(list)
    for index in range(config.lens_count):
        system = simulator.draw_system(0, index, "forecast")
        radius = system.truth["einstein_radius"]
        counts = np.array([compute_expected_counts(radius, beta) for beta in _GRID.axes[1]])
        fiducial_counts = FIDUCIAL.f_sub * compute_expected_counts(radius, FIDUCIAL.beta)
        image, slope_signal, jacobian = _compute_smooth_signals(simulator, system)
        halo_signals = [compute_halo_signals(simulator.camera, system, part) for part in offsets]
        rng = make_rng(index, "forecast", "data")
        for flux_factor in 1, system.source.table.shape[1]:  # type: ignore[attr-defined]
            weights = flux_factor / np.sqrt(simulator.variance + flux_factor * image)
            nuisances = _compress_signals(jacobian, weights)
            # Multiplying by (1 + JJᵀ)^(-1/2) marginalises the host and the source.
            eigenvalues, axes = np.linalg.eigh(nuisances.T @ nuisances)
            whitening = axes / np.sqrt(1 + eigenvalues)
            (slope,), full, removed = (
                _compress_signals(signals, weights) @ whitening
                for signals in (slope_signal[None], *halo_signals)
            )
            means = counts @ (full - removed)  # on average, subhaloes add only a monopole
            for signals, mean in (full, means), (removed, 0 * means):
                log_score, correlations = forecast_scores(signals, mean, counts, rng)
                outputs["log_score"].append(log_score)
                outputs["correlation"].append(correlations)
            covariance = np.eye(len(slope)) + full.T * fiducial_counts @ full
            snr_squared = np.array([slope, np.linalg.solve(covariance, slope)]) @ slope
            outputs["slope_divergence"].append((snr_squared - np.log1p(snr_squared)) / 2)
    shapes = {"log_score": (2, 2), "correlation": (2, 2, 2), "slope_divergence": (2, 2)}
    return {name: np.reshape(outputs[name], (-1, *shape)) for name, shape in shapes.items()}


def _check_forecast(config: ForecastConfig, _: Result) -> Array:
    """Return the logarithms of the first lens's signal amplitudes and expected halo count."""
    simulator = Lsst(shared_centre=config.shared_centre)
    signals = _compute_smooth_signals(simulator, simulator.draw_system(0, 0, "forecast"))
    return np.log([*map(np.linalg.norm, signals), compute_expected_counts(1.25, -0.9).sum()])


def _check_algorithm() -> Array:
    """Return the log divergences of one lens, and the scores of a few random signals."""
    divergences = _compute_forecast(ForecastConfig(False, 1))["slope_divergence"][0, 0]
    rng = np.random.default_rng(0)
    counts = rng.uniform(0, 50, (_GRID.beta_cells, 8))
    signals = rng.normal(size=(8, 1))  # one mode, so that no eigenvector has an arbitrary sign
    scores = forecast_scores(signals, counts @ signals / 10, counts, rng)
    return np.hstack([np.log(divergences) / 3, *scores])


FORECAST = Stage(
    "ratio-forecast",
    1,
    _compute_forecast,
    _check_forecast,
    tolerance=0.01,
    cpu_seconds=20,
    algorithm_check=_check_algorithm,
)
