"""The table of redshifts, as programs and spreadsheets save it."""

import pytest
from astropy.table import Table

from lensutils import InputError
from lensutils.studies.image.redshifts import read_redshifts

NAMES = "0946", "J1204+0358", "absent"
EXPECTED = {"0946": (0.222, 0.609), "J1204+0358": (0.164, None)}


@pytest.mark.parametrize(
    "text",
    [
        "name,band,z_lens,z_source\n0946,F814W,0.222,0.609\nJ1204+0358,F606W,0.164,\n",
        "\ufeffTitle\r\n\r\nName;Z Lens;Z Source\r\n0946;0,222;0,609\r\n;;\r\nJ1204+0358;0,164;NaN",
        "# zs zl file\n0.609  0.222 data/0946.fits\n# a comment\n-99 0.164 j1204+0358.FITS.gz\n",
        'name\tz_lens\tz_source\n"0946"\t 0.222\t6.09E-1\nJ1204+0358 \t0.164\t\nother\tx\ty\n',
    ],
)
def test_text_layouts_give_the_same_redshifts(text, tmp_path):
    (path := tmp_path / "z.csv").write_bytes(text.encode())
    assert read_redshifts(path, NAMES) == EXPECTED


@pytest.mark.parametrize("suffix", [".ecsv", ".fits"])
def test_astropy_formats_give_the_same_redshifts(suffix, tmp_path):
    columns = {"NAME": NAMES[:2], "Z_LENS": [0.222, 0.164], "Z_SOURCE": [0.609, 1.0]}
    table = Table(columns, masked=True)
    table["Z_SOURCE"].mask[1] = True
    table.write(path := tmp_path / f"z{suffix}")
    assert read_redshifts(path, NAMES) == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"name,z\n0946,0.2", "columns name, z_lens and z_source"),
        (b"label,z_lens,z_source\n0946,0.2,0.6", "no column name"),
        (b"name,z_lens,z_source\n946,0.2,0.6", "No name in .* matches"),
        (b"name,z_lens,z_source\n0946,0.6,0.2", "0946 z_lens=0.6 and z_source=0.2"),
        (b"name,z_lens,z_source\n0946,0.2,>1", "'>1', not a number"),
        (b"name,z_lens,z_source\n0946,0.2,0.6\n0946,0.2,2", "2 different pairs"),
        (b"name,z_lens,z_source\n0946,0,2,0,6", "not a table"),
        ("name,z_lens,z_source".encode("utf-16"), "not UTF-8"),
    ],
)
def test_an_ambiguous_table_is_refused_with_its_cause(content, message, tmp_path):
    (path := tmp_path / "z.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_redshifts(path, NAMES)


@pytest.mark.real_data
def test_the_table_of_tan_et_al_is_read_as_it_is(real_data):
    names = [path.stem for path in (real_data / "dinos").glob("*.fits")]
    redshifts = read_redshifts(real_data / "dinos" / "published.csv", names)
    assert set(redshifts) == set(names)
    assert redshifts["SDSSJ0029-0055"] == (0.227, 0.931)
