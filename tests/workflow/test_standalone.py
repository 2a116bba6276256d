import nbformat
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from myst_nb import glue
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

from lensutils.core import quote
from lensutils.workflow.standalone import resolve_roles

VALUE = "it's <b>*0.5″*"


def capture_outputs(function):
    InteractiveShell.instance()
    try:
        with capture_output() as captured:
            function()
    finally:
        InteractiveShell.clear_instance()
    return [new_output("display_data", out.data, metadata=out.metadata) for out in captured.outputs]


def test_quote_writes_what_glue_does_and_nothing_outside_ipython(capsys):
    expected = capture_outputs(lambda: glue("size", VALUE, display=False))
    assert len(expected) == 1 and capture_outputs(lambda: quote(size=VALUE)) == expected
    quote(size=VALUE)
    assert capsys.readouterr().out == ""


def test_roles_become_escaped_text_and_captions_become_cells(tmp_path):
    bibliography = tmp_path / "references.bib"
    bibliography.write_text(
        "@misc{a, author={Ash, A and Birch, B}, year={2001}}"
        "@misc{b, author={van Cedar, C and Ash, A and Birch, B}, year={2002}}"
    )
    cells = [
        new_markdown_cell("(label)=\n{cite:t}`a` find {glue:text}`size` {cite:p}`a,b`."),
        new_code_cell(
            outputs=capture_outputs(lambda: quote(size=VALUE, count=3)),
            metadata={"mystnb": {"figure": {"caption": "{glue:text}`count` lenses."}}},
        ),
    ]
    path = tmp_path / "chapter.ipynb"
    nbformat.write(new_notebook(cells=cells), path)
    resolve_roles(path, bibliography)
    prose, _, caption = nbformat.read(path, 4).cells
    assert prose.source.strip() == (
        r"Ash and Birch (2001) find it's \<b\>\*0.5″\* "
        "[Ash and Birch (2001); van Cedar et al. (2002)]."
    )
    assert caption.source == "3 lenses." and "glue:text" not in path.read_text()
