import json
from pathlib import Path

import numpy as np
import pytest
from astropy.cosmology import FlatLambdaCDM, LambdaCDM, Planck18
from numpy.testing import assert_allclose

from lensutils.errors import InputError
from lensutils.physics.cosmology import (
    ILLUSTRIS,
    Geometry,
    compute_virial_concentration,
    compute_virial_overdensity,
    compute_virial_radius,
)

REFERENCE = json.loads(Path(__file__).with_name("cosmology_reference.json").read_text())
COSMOLOGIES = {
    "illustris": ILLUSTRIS,
    "planck18_astropy": Planck18,
    "planck18_matter_only": FlatLambdaCDM(67.66, 0.3111),
}


@pytest.mark.parametrize("case", REFERENCE["geometry"])
def test_geometry_matches_mpmath(case):
    geometry = Geometry(case["z_l"], case["z_s"], COSMOLOGIES[case["cosmology"]])
    assert_allclose(geometry.kpc_per_arcsec, case["kpc_per_arcsec"], rtol=1e-8)
    assert_allclose(geometry.source_kpc_per_arcsec, case["D_s"] * np.pi / 648, rtol=1e-8)
    assert_allclose(geometry.critical_density, case["sigma_crit_msun_arcsec2"], rtol=1e-8)
    assert_allclose(geometry.days_per_arcsec2, case["days_per_arcsec2"], rtol=1e-8)


def test_delays_in_an_empty_open_universe():
    """Milne: the transverse distance between two redshifts is sinh of ln(1 + z)'s difference."""
    milne = LambdaCDM(70, 0, 0)
    lens = np.log(1.5)
    source = np.log(3)
    days = milne.hubble_time.to_value("day") * np.sinh(lens) * np.sinh(source)
    expected = days / np.sinh(source - lens) * (np.pi / 648_000) ** 2
    assert_allclose(Geometry(0.5, 2, milne).days_per_arcsec2, expected, rtol=1e-7)


@pytest.mark.parametrize("name", sorted({case["cosmology"] for case in REFERENCE["haloes"]}))
def test_arrays_of_haloes_match_mpmath(name):
    cases = [case for case in REFERENCE["haloes"] if case["cosmology"] == name]
    column = {key: np.array([case[key] for case in cases]) for key in cases[0]}
    mass = column["mass"]
    z = column["z_l"]
    cosmology = COSMOLOGIES[name]
    assert_allclose(compute_virial_overdensity(z, cosmology), column["delta_crit"], rtol=1e-8)
    assert_allclose(compute_virial_radius(mass, z, cosmology), column["r_halo"], rtol=1e-8)
    assert_allclose(
        compute_virial_concentration(mass, z, cosmology), column["concentration"], rtol=1e-8
    )


@pytest.mark.parametrize("redshifts", [(0.6, 0.2), (0.2, 0.2), (0, 1), (0.2, np.nan)])
def test_source_redshift_must_exceed_lens_redshift(redshifts):
    with pytest.raises(InputError, match="`z_source"):
        Geometry(*redshifts)
