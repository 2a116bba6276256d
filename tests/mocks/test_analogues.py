from dataclasses import replace

import numpy as np
import pytest
from numpy.random import default_rng
from numpy.testing import assert_allclose, assert_array_equal

from lensutils.mocks.analogues import (
    analogue_halo,
    compute_contracted_radii,
    compute_enclosed_masses,
    draw_particles,
    draw_structure,
)
from lensutils.mocks.particles import Species, project, smoothing_lengths
from lensutils.mocks.table1 import HALOES
from lensutils.physics.cosmology import Geometry
from lensutils.physics.mass_map import circular_einstein_radius

STRUCTURE = draw_structure(HALOES[91], default_rng(3))
SMOOTH_STRUCTURE = replace(STRUCTURE, twist=0, debris=())


def measure_principal_axes(halo, species, inner=0.0, outer=np.inf):
    """Return the axis ratios and the major axis, from the second moments within a shell."""
    radius = np.linalg.norm(halo.positions, axis=1)
    selected = (halo.species == species) & (inner < radius) & (radius < outer)
    values, vectors = np.linalg.eigh(np.cov(halo.positions[selected].T))
    return np.sqrt(values[1::-1] / values[2]), vectors[:, 2]


@pytest.mark.parametrize("row", HALOES.values(), ids=HALOES)
def test_masses_and_half_mass_radius_match_table_1(row):
    rng = default_rng(row.fof_id)
    halo = draw_particles(replace(draw_structure(row, rng), baryon_softening=0), rng, thinning=5)
    assert_allclose(halo.sum_mass(Species.DARK_MATTER), row.dark_mass, rtol=0.05)
    assert_allclose(halo.sum_mass(Species.STARS), row.stellar_mass, rtol=0.03)
    assert_allclose(halo.sum_mass(Species.GAS), row.gas_mass, rtol=0.3)  # few, heavy particles
    # Flattening, debris and softening each enlarge the galaxy, so only a smooth sphere must match.
    spherical = replace(
        draw_structure(row, rng), baryon_softening=0, stellar_axes=(1, 1), debris=()
    )
    sphere = draw_particles(spherical, rng, thinning=5)
    half_mass_radius = sphere[sphere.species == Species.STARS].half_mass_radius()
    assert_allclose(half_mass_radius, row.stellar_radius, rtol=0.04)


def test_inner_particles_have_illustris_masses_times_the_thinning():
    halo = draw_particles(STRUCTURE, default_rng(0), thinning=10)
    inner = np.linalg.norm(halo.positions, axis=1) < 15
    expected = np.where(halo.species[inner] == Species.DARK_MATTER, 6.3e7, 1.3e7)
    assert_allclose(halo.masses[inner], expected, rtol=0.02)


def test_contraction_matches_its_two_closed_forms():
    """Baryons that stay mixed move nothing; a point mass gives r M / (M_dark + M_baryons)."""
    radii = np.geomspace(0.01, 500, 3000)
    assert_allclose(compute_contracted_radii(radii, radii, 0.2 * radii), radii)
    inside = 0.85 * 500 * (radii / 500) ** 0.8
    expected = radii * 1.2 * inside / (inside + 100)
    assert_allclose(compute_contracted_radii(radii, radii, np.full(3000, 100.0)), expected)


def test_particles_follow_the_contracted_profile():
    sphere = replace(SMOOTH_STRUCTURE, dark_axes=(1, 1), dark_softening=0)
    halo = draw_particles(sphere, default_rng(0), thinning=2)
    radii, enclosed = compute_enclosed_masses(SMOOTH_STRUCTURE.row)
    radius = np.linalg.norm(halo.positions, axis=1)
    for edge in 5, 40, 200:
        mass = halo.masses[(halo.species == Species.DARK_MATTER) & (radius < edge)].sum()
        assert_allclose(mass, np.interp(edge, radii, enclosed[Species.DARK_MATTER]), rtol=0.04)


@pytest.mark.parametrize("thinning", [2, 6])
def test_the_inertia_tensor_returns_the_shape_at_any_thinning(thinning):
    halo = analogue_halo(HALOES[91], default_rng(3), thinning)
    ratios, _ = measure_principal_axes(halo, Species.DARK_MATTER)
    assert_allclose(ratios, STRUCTURE.dark_axes, atol=0.05)
    smooth = draw_particles(SMOOTH_STRUCTURE, default_rng(0), thinning)
    ratios, major = measure_principal_axes(smooth, Species.STARS)
    assert_allclose(ratios, SMOOTH_STRUCTURE.stellar_axes, atol=0.05)
    assert abs(major @ SMOOTH_STRUCTURE.orientation.apply([1, 0, 0])) > 0.97


def test_major_axis_rotates_with_radius():
    prolate = replace(SMOOTH_STRUCTURE, dark_axes=(0.5, 0.5), twist=0.8)
    halo = draw_particles(prolate, default_rng(0), thinning=2)
    row = prolate.row
    for radius in 15, 200:
        _, major = measure_principal_axes(halo, Species.DARK_MATTER, 0.8 * radius, 1.25 * radius)
        angle = np.arccos(abs(major @ prolate.orientation.apply([1, 0, 0])))
        log_radius = np.log1p(radius / row.stellar_radius)
        log_virial_radius = np.log1p(row.virial_radius / row.stellar_radius)
        assert_allclose(angle, 0.8 * log_radius / log_virial_radius, atol=0.05)


def test_softening_displaces_particles_by_the_kernel_width():
    """The cubic spline of support H = 2.8ε has a variance of 3H²/40 along each axis."""
    unsoftened = replace(SMOOTH_STRUCTURE, dark_softening=0, baryon_softening=0)
    soft, cusp = (
        draw_particles(s, default_rng(0), thinning=10) for s in (SMOOTH_STRUCTURE, unsoftened)
    )
    for species, softening in (Species.DARK_MATTER, 1.4), (Species.STARS, 0.7):
        offsets = (soft.positions - cusp.positions)[soft.species == species]
        assert_allclose(offsets.std(axis=0), 2.8 * softening * np.sqrt(3 / 40), rtol=0.02)


def test_softening_factor_scales_the_displacements():
    cusp, soft = (analogue_halo(HALOES[140], default_rng(0), 50, factor) for factor in (0, 0.5))
    offsets = (soft.positions - cusp.positions)[soft.species == Species.DARK_MATTER]
    assert_allclose(offsets.std(axis=0), 2.8 * 0.7 * np.sqrt(3 / 40), rtol=0.03)


def test_debris_moves_stars_to_its_radius_and_leaves_dark_matter_unchanged():
    shell = replace(STRUCTURE.debris[0], fraction=0.1, radius=20.0)
    without_shell, with_shell = (
        draw_particles(replace(SMOOTH_STRUCTURE, debris=debris), default_rng(0), thinning=5)
        for debris in ((), (shell,))
    )

    def measure_shell_fraction(halo):
        in_shell = abs(np.linalg.norm(halo.positions, axis=1) - 20) < 3
        return (
            halo.masses[in_shell & (halo.species == Species.STARS)].sum()
            / SMOOTH_STRUCTURE.row.stellar_mass
        )

    assert_allclose(
        measure_shell_fraction(with_shell),
        0.1 + 0.9 * measure_shell_fraction(without_shell),
        atol=0.005,
    )
    assert_array_equal(
        *(h.positions[h.species == Species.DARK_MATTER] for h in (without_shell, with_shell))
    )


def test_einstein_radius_of_a_thinned_halo_matches_its_projected_mass():
    geometry = Geometry(0.2, 0.6)
    halo = analogue_halo(HALOES[28], default_rng(0), thinning=25)
    radius = circular_einstein_radius(project(halo, geometry, smoothing_lengths(halo)).lens)
    inside = np.hypot(*halo.positions[:, :2].T) < radius * geometry.kpc_per_arcsec
    expected = np.pi * radius**2 * geometry.critical_density
    assert_allclose(halo.masses[inside].sum(), expected, rtol=0.08)
