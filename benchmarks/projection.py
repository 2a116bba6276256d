"""Time smoothing and projection against pynbody and SciPy's KDTree. Use one thread."""

import argparse
import resource
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
import numpy as np
import pynbody
from scipy.spatial import KDTree

from lensutils import Geometry
from lensutils.mocks.analogues import compute_enclosed_masses
from lensutils.mocks.particles import (
    Particles,
    Species,
    evaluate_spline_kernel,
    project,
    smoothing_lengths,
)
from lensutils.mocks.table1 import HALOES, REDSHIFT
from lensutils.physics.lens import make_pixel_centres
from lensutils.studies.halo.haloes import HALO, Cutout

GEOMETRY = Geometry(REDSHIFT, 0.6)
KPC = GEOMETRY.kpc_per_arcsec


def make_halo(count):
    """Sample halo 28's profiles, flattened, with a twentieth of the particles in satellites."""
    rng = np.random.default_rng(0)
    radii, enclosed = compute_enclosed_masses(HALOES[28])
    weights = {s: m[-1] * (1 if s == Species.DARK_MATTER else 5) for s, m in enclosed.items()}
    components = []
    for species, mass in enclosed.items():
        species_count = round(count * weights[species] / sum(weights.values()))
        points = rng.normal(size=(species_count, 3))
        radius = np.interp(rng.uniform(0, mass[-1], species_count), mass, radii)
        points *= (radius / np.linalg.norm(points, axis=1))[:, None] * [1.25, 1, 0.8]
        satellite_count = species_count // 20
        satellite_centres = np.random.default_rng(1).normal(0, 150, (50, 3))
        points[:satellite_count] = (
            points[:satellite_count] / 10
            + satellite_centres[rng.integers(50, size=satellite_count)]
        )
        points += rng.normal(0, 0.5, points.shape)
        components.append(
            (
                points,
                np.full(species_count, mass[-1] / species_count),
                np.full(species_count, species, np.int8),
            )
        )
    return Particles(*map(np.concatenate, zip(*components)), REDSHIFT)


def time_call(function, *arguments):
    start = time.process_time()
    return function(*arguments), time.process_time() - start


def time_halo_stage(particles):
    """Time `lensutils halo` up to its first fit: from the file to three sets of maps."""
    with TemporaryDirectory() as directory:
        path = Path(directory) / "cutout.hdf5"
        with h5py.File(path, "w") as file:
            header = {"BoxSize": 75e3, "HubbleParam": 0.704, "Omega0": 0.2726, "Redshift": REDSHIFT}
            file.create_group("Header").attrs.update(header | {"MassTable": np.zeros(6)})
            for species in np.unique(particles.species):
                selected = particles[particles.species == species]
                file[f"PartType{species}/Coordinates"] = (
                    selected.positions * 0.704 * (1 + REDSHIFT) % 75e3
                )
                file[f"PartType{species}/Masses"] = selected.masses * 0.704 / 1e10
        _, seconds = time_call(HALO.compute, Cutout(path))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"reading, smoothing and three projections with noise: {seconds:.1f} s, {peak:.0f} MB")


def smooth_with_pynbody(particles):
    """Return a snapshot for each species. pynbody counts a particle as its own neighbour."""
    pynbody.config["number_of_threads"] = 1
    pynbody.config["sph"]["smooth-particles"] = 65
    snapshots = []
    for species in np.unique(particles.species):
        selected = particles[particles.species == species]
        snapshot = pynbody.new(dm=len(selected))
        snapshot["pos"] = pynbody.array.SimArray(selected.positions, "kpc")
        snapshot["mass"] = pynbody.array.SimArray(selected.masses, "Msol")
        # Its length is half of the distance. A density cancels in a projection, so any will do.
        snapshot["smooth"] = 2 * snapshot["smooth"]
        snapshot["rho"] = pynbody.array.SimArray(np.ones(len(selected)), "Msol kpc^-3")
        snapshots.append(snapshot)
    return snapshots


def project_with_pynbody(snapshots, size, scale):
    options = {"width": size * scale * KPC, "resolution": size, "out_units": "Msol kpc^-2"}
    images = [
        pynbody.sph.render_image(snapshot, threaded=False, **options) for snapshot in snapshots
    ]
    return np.sum(images, axis=0) * KPC**2 / GEOMETRY.critical_density


def compute_direct_sum(particles, lengths, x, y):
    """Return κ at one point, with each kernel integrated along the line of sight."""
    support = 2 * lengths / KPC
    q = np.hypot(*(particles.positions[:, :2] / KPC - (x, y)).T) / support
    radii = np.linspace(0, 1, 2000)
    depth = (np.arange(500) + 0.5) / 500
    column = 2 * evaluate_spline_kernel(np.hypot(radii[:, None], depth)).mean(axis=1)
    overlaps = q < 1
    weights = particles.masses[overlaps] / support[overlaps] ** 2 / GEOMETRY.critical_density
    return weights @ np.interp(q[overlaps], radii, column)


def query_kdtree(particles):
    """Find the same distances with SciPy. Queries in the tree's order have the best locality."""
    for species in np.unique(particles.species):
        points = particles.positions[particles.species == species]
        tree = KDTree(points, leafsize=32, balanced_tree=False)
        tree.query(points[tree.indices], k=[65])


def compare_with_peers(particles):
    lengths, smoothing_seconds = time_call(smoothing_lengths, particles)
    snapshots, peer_smoothing_seconds = time_call(smooth_with_pynbody, particles)
    maps, projection_seconds = time_call(project, particles, GEOMETRY, lengths)
    grids = zip(map(len, maps.kappa), maps.pixel_scales)
    peer_maps, seconds = zip(*(time_call(project_with_pynbody, snapshots, *grid) for grid in grids))
    for label, ours, peer in [
        ("smoothing lengths", smoothing_seconds, peer_smoothing_seconds),
        (f"{len(peer_maps)} nested maps", projection_seconds, sum(seconds)),
        ("both", smoothing_seconds + projection_seconds, peer_smoothing_seconds + sum(seconds)),
        (
            "both, if pynbody draws one map",
            smoothing_seconds + projection_seconds,
            peer_smoothing_seconds + seconds[0],
        ),
    ]:
        print(f"{label:32} pynbody {peer:6.1f} s, ours {ours:5.1f} s, ratio {peer / ours:4.1f}")
    _, kdtree_seconds = time_call(query_kdtree, particles)
    print(f"smoothing lengths with SciPy's KDTree: {kdtree_seconds:.1f} s")
    peer_lengths = np.concatenate([snapshot["smooth"] for snapshot in snapshots])
    sorted_lengths = lengths[np.argsort(particles.species, kind="stable")]
    print(f"lengths differ by at most {abs(sorted_lengths / peer_lengths - 1).max():.1g}")
    rows, columns = np.random.default_rng(0).integers(40, 120, (2, 20))
    x = make_pixel_centres(160, 0.04)
    exact = [compute_direct_sum(particles, lengths, *point) for point in zip(x[columns], x[rows])]
    for name, kappa in ("pynbody", peer_maps[0]), ("ours", maps.kappa[0]):
        errors = kappa[rows, columns] / exact - 1
        print(
            f"{name} against a direct sum: mean {errors.mean():+.2%}, worst {abs(errors).max():.2%}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--particles", type=int, default=5_000_000)
    small_halo = make_halo(2000)
    large_halo = make_halo(parser.parse_args().particles)
    project(small_halo, GEOMETRY, smoothing_lengths(small_halo))  # compiles
    time_halo_stage(large_halo)
    compare_with_peers(large_halo)
