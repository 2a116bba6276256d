from lensutils.experiments.filipp import make_shift_table
from lensutils.mocks.surveys import Lsst


def test_table_3_is_printed_as_in_the_paper():
    table = make_shift_table(Lsst.shifts)
    rows = {row.split(" | ")[-1]: row.split(" | ")[1:3] for row in table.text.splitlines()}
    assert rows["tnfw"] == ["Truncation scale τ", "5"]
    assert rows["two_centres"][1] == "N(0, 0.1) and N(-0.2, 0.1)"
    assert [name for name, (_, new) in rows.items() if not new] == ["none"]
    assert "θ<sub>E</sub>" in table.html and "_{" not in table.html
