"""Part I's test on real convergence maps of TNG100 galaxies (Adam et al. 2023).

    python benchmarks/tng_maps.py kappa_maps.npz

Each map that a power law can fit lenses each of the three sources. The mock is fitted by default,
and by the paper's method as in the book. Prints a Markdown table, and the reason for each refusal.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from lensutils.errors import Refusal
from lensutils.experiments.enzi import PaperExperiment, SmoothExperiment
from lensutils.studies.halo import create_scene
from lensutils.studies.halo.fits import FitConfig
from lensutils.studies.halo.scenes import SOURCE_KINDS
from lensutils.studies.halo.screening import require_power_law_fit
from lensutils.studies.halo.study import require_fittable_radius
from lensutils.workflow import Project

PIXEL_SCALE = 0.07  # arcsec


def configure_fits(path, index, config):
    """Return a blind fit for each source, or raise `Refusal` as `lensutils halo` would."""
    scene, _ = create_scene(config, kappa_map=path, index=index, pixel_scale=PIXEL_SCALE)
    lens = scene.deflector.build_lens()
    require_fittable_radius(lens)
    scenes = [
        replace(scene, name=f"map {index}, {kind}", source_kind=kind) for kind in SOURCE_KINDS
    ]
    fits = [FitConfig(scene.ensure_multiple_images(lens), config.blind_budget) for scene in scenes]
    require_power_law_fit(lens, fits[0].simulate_observation())
    return fits


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("maps", type=Path, help="an .npz file with one stack of maps")
    path = parser.parse_args().maps
    (maps,) = np.load(path).values()
    book = SmoothExperiment(Project("standard", Path(__file__).parents[1]))
    fits = []
    for index in range(len(maps)):
        try:
            fits += configure_fits(path, index, book.config)
        except Refusal as refusal:
            print(f"Map {index}: {refusal}")
    print("| Lens | Method | True core | Fitted core | Size ratio | Delay ratio | Reduced χ² |")
    print("|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as directory:
        experiment = SmoothExperiment(Project("quick", directory))  # computes, and stores nothing
        methods = {"default": fits, "the paper's": PaperExperiment(book).make_fits(fits)}
        for method, configs in methods.items():
            biases = experiment.load_biases(configs)
            for name, row in zip(biases.names, biases.results):
                print(
                    f"| {name} | {method} | {row['true_core']:.2f}″ | {row['core'][0]:.2g}″ "
                    f"| {row['size_ratio']:.2f} | {row['delay_ratio']:.2f} "
                    f"| {row['reduced_chi2']:.2f} |"
                )


if __name__ == "__main__":
    main()
