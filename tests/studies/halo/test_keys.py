"""Task keys equal those of the first release, so that users' caches and outputs stay valid.

The expected keys were computed with commit 8d35b60. A key contains its stage's version and the keys
of its upstream tasks, so stages whose numbers have changed since are given their old versions here.
"""

from dataclasses import replace

import pytest

from lensutils.experiments.enzi import smooth_experiment
from lensutils.experiments.enzi.illustris_experiment import PaperHalo
from lensutils.experiments.enzi.smooth_experiment import make_mock_task
from lensutils.experiments.enzi.subhalo_trials import NuisanceTrialConfig
from lensutils.physics import Geometry
from lensutils.studies.halo import PROFILE_CONFIGS, HaloStudy, create_scene, fits, fractions
from lensutils.studies.halo.biases import make_bias_task
from lensutils.studies.halo.fits import ChainConfig, FitConfig
from lensutils.studies.halo.fractions import (
    RejectionAbcConfig,
    make_fraction_task,
)
from lensutils.studies.halo.haloes import Analogue, Cutout, make_halo_task
from lensutils.studies.halo.profiles import TINY_BUDGET
from lensutils.studies.halo.scenes import GalaxyFile, Projection, RandomPowerLaw, Scene
from lensutils.studies.halo.twins import BestFit, ModelImage, SmoothTwin
from lensutils.studies.halo.user_lenses import ConvergenceFile, MapTwin

OLD_VERSIONS = (fits, "FIT", 2), (fractions, "REJECTION_ABC", 1), (smooth_experiment, "MOCK", 1)
EXPECTED_TASK_KEYS = {
    "analogue": "18f7692de54456ca56c5",
    "cutout": "fcf7c17a9d33a7e729f3",
    "moved cutout": "1d37d4369139b3aae491",
    "paper halo": "b00e6f079dada28d4aaa",
    "paper halo mock": "5f7685810695ac639be5",
    "cutout fit": "8e54a5ec5584492f9ea5",
    "noise twin": "62d1a8a4122637582735",
    "map": "b5a0bdf59db970ea6c59",
    "map with index and centre": "abe5143dfba520b14d37",
    "map twin": "6fad9b53ef29fdcc4713",
    "map noise twin": "89b7cf4a6230147f124a",
    "galaxy and PSF files": "7403391835647eb78cca",
    "smaller source offset": "57f3d8e7f9b440898fb0",
    "fit options": "9650aa5a36055d060563",
    "model image": "a6ba788d089068bcaf7d",
    "bias": "2d579d9b7de24165ed69",
    "default redshifts": "de4e216aa81d47678a5e",
    "other redshifts": "24d01209d4e316021707",
    "chain": "768e5501816c4e87227e",
    "rejection ABC": "2913f9575ded055d5d1e",
    "trials": "bb7772dc66d92159f073",
}


@pytest.fixture
def path(tmp_path):
    (tmp_path / "input.npy").write_bytes(b"only the content is hashed")
    return tmp_path / "input.npy"


def configure_fit(deflector, **scene_fields):
    return FitConfig(Scene("lens", deflector, **scene_fields), TINY_BUDGET)


def test_task_keys_match_the_release(path, monkeypatch):
    for module, name, version in OLD_VERSIONS:
        monkeypatch.setattr(module, name, replace(getattr(module, name), version=version))
    map_file = ConvergenceFile(path, 0.07)
    projection = Projection(Cutout(path), "y")
    paper_halo = PaperHalo(path, fof_id=140)
    power_law = RandomPowerLaw(1, core=0.3)
    fit = configure_fit(power_law)
    perturbed = Scene("lens", BestFit(fit, f_sub=0.01, multipole_amplitude=0.03), noise_seed=2)
    host = fit.make_variant(TINY_BUDGET, scene=perturbed, multipoles=True)
    model_image = ModelImage("lens", BestFit(fit), noise_seed=1)
    files = {"galaxy": GalaxyFile(path, 2), "psf": path}
    options = {"step": 4, "regularisation": "curvature", "core": 0.1, "multipoles": True}
    tasks = {
        "analogue": make_halo_task(Analogue(140, seed=1, thinning=10.0, z_source=1.5)),
        "cutout": make_halo_task(Cutout(path)),
        "moved cutout": make_halo_task(Cutout(path, z_source=1.5, z_lens=0.4)),
        "paper halo": make_halo_task(paper_halo),
        "paper halo mock": make_mock_task(Scene("140x", Projection(paper_halo, "x"))),
        "cutout fit": configure_fit(projection).task,
        "noise twin": configure_fit(SmoothTwin(projection, shot_noise=True)).task,
        "map": configure_fit(map_file).task,
        "map with index and centre": configure_fit(
            ConvergenceFile(path, 0.07, index="kappa", centre=(12.5, 70.0))
        ).task,
        "map twin": configure_fit(MapTwin(map_file)).task,
        "map noise twin": configure_fit(MapTwin(map_file, particle_mass=1e-5, smoothing=0.1)).task,
        "galaxy and PSF files": configure_fit(
            power_law, peak_signal_to_noise=15.0, noise_seed=1, **files
        ).task,
        "smaller source offset": configure_fit(projection, max_source_offset=0.05).task,
        "fit options": FitConfig(fit.scene, TINY_BUDGET, include_centre=True, **options).task,
        "model image": fit.make_variant(TINY_BUDGET, scene=model_image).task,
        "bias": make_bias_task(fit),
        "default redshifts": make_fraction_task(fit),
        "other redshifts": make_fraction_task(fit, Geometry(0.5, 1.5)),
        "chain": ChainConfig(fit, step_count=30).task,
        "rejection ABC": RejectionAbcConfig(fit, draw_count=60).task,
        "trials": NuisanceTrialConfig(host, 75.0, trial_count=3).task,
    }
    assert {name: task.key for name, task in tasks.items()} == EXPECTED_TASK_KEYS


@pytest.mark.parametrize(
    ("profile", "expected"),
    [
        ("quick", "f8da43131ceb5e5481e6"),
        ("standard", "48159a36528e7b59dd4a"),
        ("paper", "f5410458efdc40e66692"),
    ],
)
def test_run_key_matches_the_release(path, profile, expected):
    config = PROFILE_CONFIGS[profile]
    scene, _ = create_scene(config, kappa_map=path, index="0", pixel_scale=0.07)
    options = {"particle_mass": 1e6, "smoothing": 0.3, "mask_centre": False, "core": 0.1}
    assert HaloStudy({"map": scene}, config, z_lens=0.5, z_source=1.5, **options).key == expected
