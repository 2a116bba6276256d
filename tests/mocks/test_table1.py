import pytest
from numpy.testing import assert_allclose

from lensutils.mocks.table1 import HALOES, REDSHIFT
from lensutils.physics.cosmology import compute_virial_radius


@pytest.mark.parametrize("fof_id", [28, 40, 51, 55, 65, 84, 91, 95, 121, 140])
def test_virial_mass_and_radius_agree_in_physical_units(fof_id):
    """With the Bryan & Norman overdensity, to the table's four digits."""
    row = HALOES[fof_id]
    assert_allclose(row.virial_radius, compute_virial_radius(row.virial_mass, REDSHIFT), rtol=4e-4)
    assert 0.8 < (row.dark_mass + row.stellar_mass + row.gas_mass) / row.virial_mass < 1
