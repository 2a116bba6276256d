"""The default `fit_lens`, on images that another code rendered, and its sampler on known peaks."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from lenstronomy.LensModel.lens_model import LensModel
from scipy.integrate import cumulative_trapezoid
from scipy.signal import fftconvolve
from scipy.stats import norm

from lensutils import Observation, PowerLaw, Shear, fit_lens
from lensutils.imaging import make_pixel_grid
from lensutils.mocks import clumpy_galaxy, observe
from lensutils.modelling import Budget
from lensutils.modelling.macro_model import CORE_MEDIAN, CORE_SIGMA, MacroModel
from lensutils.modelling.smooth_posterior import _draw_samples, _FixedCoreModel
from lensutils.physics import Multipole

BUDGET = Budget(starts=6)
POINT = np.array([1.0, 1.5, 0.1, 0.05, 0.06, -0.04, 0.0, 0.0])  # in the prior at every core used


def compute_z_score(fit, name, truth):
    median, low, high = fit.interval(name)
    return (median - truth) / (high - low) * 2


def test_intervals_contain_the_lens_that_lenstronomy_rendered():
    size, scale, oversampling = 60, 0.05, 5
    x, y = make_pixel_grid((size * oversampling,) * 2, scale / oversampling)
    power_law = {"theta_E": 0.8, "gamma": 2.1, "e1": 0.1, "e2": -0.06}
    rays = LensModel(["EPL", "SHEAR"]).ray_shooting(
        x, y, [power_law, {"gamma1": 0.03, "gamma2": 0.02}]
    )
    rng = np.random.default_rng(3)
    brightness = clumpy_galaxy(rng, 0.1).shifted(0.07, 0.04).brightness(*rays)
    psf = np.exp(
        -np.sum(np.square(make_pixel_grid((55, 55), scale / oversampling)), 0) / 0.05**2 / 2
    )
    image, kernel = (
        array.reshape(len(array) // oversampling, oversampling, -1, oversampling).sum(axis=(1, 3))
        for array in (fftconvolve(brightness, psf, "same"), psf)
    )
    image = rng.normal(30 * image / image.max())
    fit = fit_lens(Observation(image, 1.0, kernel, scale), core=0.0, budget=BUDGET)
    assert fit.flags == []
    ellipticity = np.hypot(power_law["e1"], power_law["e2"])
    truths = {"einstein_radius": 0.8, "slope": 2.1, "axis_ratio": 2 / (1 + ellipticity) - 1}
    for name, truth in truths.items():
        assert abs(compute_z_score(fit, name, truth)) < 3
    assert fit.samples["slope"].std() < 0.1  # a fifth of the prior's


def test_core_and_multipole_are_recovered():
    lens = PowerLaw.from_einstein_radius(0.7, axis_ratio=0.8, angle=0.4, core=0.15) + Shear(0.03, 1)
    lens += Multipole(4, 0.02, 0.0, 0.7)
    rng = np.random.default_rng(4)
    mock = observe(lens, clumpy_galaxy(rng, 0.1).shifted(0.05, 0.0), rng, side=56)
    fit = fit_lens(mock.observation, multipoles=True, budget=BUDGET)
    assert fit.interval("core")[0] == pytest.approx(0.15, abs=0.02)
    assert abs(compute_z_score(fit, "cos4", 0.02)) < 3
    assert fit.interval("cos4")[1] > 0.01


@pytest.mark.parametrize(("peak", "width"), [(0.0, 0.03), (0.12, 0.04), (0.3, 0.02)])
def test_samples_of_the_core_follow_the_quadrature_of_its_posterior(peak, width):
    """The other coordinates are so narrow that only the prior at their mean weights each core."""
    model = MacroModel(1.0)
    fixed = _FixedCoreModel(1.0, 0.0)
    nodes = []
    for core in np.linspace(0, 0.4, 9):
        log_evidence = norm.logpdf(core, peak, width)
        nodes.append(
            SimpleNamespace(
                model=replace(fixed, core=core),
                point=POINT,
                precision=1e8 * np.eye(8),
                log_posterior=log_evidence,
                solution=SimpleNamespace(log_evidence=log_evidence),
            )
        )
    rng = np.random.default_rng(0)
    posteriors = [_draw_samples(nodes, model, np.zeros(8), rng) for _ in range(20)]
    interval = np.mean([np.log(posterior.interval("core")) for posterior in posteriors], axis=0)
    log_cores = np.linspace(np.log(CORE_MEDIAN) - 5 * CORE_SIGMA, np.log(0.4), 5000)
    points = np.column_stack([np.tile(POINT, (log_cores.size, 1)), log_cores])
    density = np.exp(model.compute_log_density(points)) * norm.pdf(np.exp(log_cores), peak, width)
    cumulative = cumulative_trapezoid(density, log_cores, initial=0)
    levels = np.interp(interval, log_cores, cumulative / cumulative[-1])
    assert levels == pytest.approx([0.5, 0.1587, 0.8413], abs=0.02)
