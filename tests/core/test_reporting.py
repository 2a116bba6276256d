from xml.etree import ElementTree

from lensutils.core.reporting import make_table


def test_text_in_a_table_stays_text():
    text = "<script>alert(1)</script> & $x$ | *y*"
    cells = ElementTree.fromstring(make_table([{"<b>": text}])._repr_html_())
    assert [cell.text for cell in (*cells.iter("th"), *cells.iter("td"))] == ["<b>", text]
