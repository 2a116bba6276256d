from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from lensutils.errors import InputError
from lensutils.mocks.surveys.broadened import NUISANCE_GROUPS, BroadenedLsst
from lensutils.mocks.surveys.distributions import Normal
from lensutils.mocks.surveys.lsst import TABLE_3, Lsst
from lensutils.physics.lens import LensSum
from lensutils.physics.sersic_mix import SersicMix

LENS, SOURCE = (BroadenedLsst(nuisance_groups=(group,)).at(0.02, -0.7) for group in NUISANCE_GROUPS)
NOMINAL = Lsst().at(0.02, -0.7)


def measure_statistics(simulator, count):
    """Measure the quantity that each shift of Table 3 changes; NaN where it is undefined."""
    rows = []
    for system in (simulator.draw_system(0, index) for index in range(count)):
        host, shear = system.host.parts if isinstance(system.host, LensSum) else (system.host, None)
        is_sersic = isinstance(system.source, SersicMix)
        table = system.source.table if is_sersic else np.full((7, 2), np.nan)
        _, radii, indices, axis_ratios, _, x, _ = table
        variance = simulator.variance + system.extra_variance
        rows.append(
            {
                "einstein_radius": system.truth["einstein_radius"],
                "epl": abs(host.slope - 2),
                "shear": shear.strength if shear else 0,
                "tnfw": (1 / system.subhaloes.tau).max(initial=0),
                "more_noise": variance,
                "sky_flux": variance,
                "sersic_radius": radii.mean(),
                "sersic_index": indices.mean(),
                "source_position": x.mean(),
                "sersic_count": len(radii) if is_sersic else np.nan,
                "sersic_ellipticity": axis_ratios.mean(),
                "two_centres": x.std(),
                "probes": float(not is_sersic),
            }
        )
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def test_nuisance_groups_partition_table_3():
    assert [name for group in NUISANCE_GROUPS.values() for name in group] == list(TABLE_3)[1:]


@pytest.mark.parametrize(("simulator", "group"), list(zip((LENS, SOURCE), NUISANCE_GROUPS)))
def test_broadening_covers_its_group_of_shifts_and_no_other(simulator, group):
    broadened = measure_statistics(simulator, 300)
    nominal = measure_statistics(NOMINAL, 300)
    for name in list(TABLE_3)[1:]:
        if name in NUISANCE_GROUPS[group]:
            typical = np.median(measure_statistics(NOMINAL.shifted(name), 15)[name])
            assert np.nanmin(broadened[name]) <= typical <= np.nanmax(broadened[name]), name
            assert np.nanstd(broadened[name]) > nominal[name].std(), name
        else:
            assert broadened[name].std() == pytest.approx(nominal[name].std(), rel=0.25), name
            assert (
                abs(broadened[name].mean() - nominal[name].mean()) <= 0.3 * nominal[name].std()
            ), name


def test_noise_variance_differs_between_lenses():
    blank = replace(LENS, magnitude=Normal(40, 0))
    expected = [blank.variance + blank.draw_system(0, index).extra_variance for index in range(12)]
    assert np.ptp(expected) > blank.variance
    assert blank.simulate(12)["images"].var(axis=(1, 2)) == pytest.approx(expected, rel=0.08)


def test_a_lens_does_not_depend_on_its_batch():
    assert_array_equal(
        BroadenedLsst().simulate(4)["images"][3], BroadenedLsst().simulate([3])["images"][0]
    )


def test_invalid_nuisance_groups_are_rejected():
    with pytest.raises(InputError, match="`nuisance_groups` must be.*got 'source'"):
        BroadenedLsst(nuisance_groups="source")
