"""Reads a built book in Chromium, offline: `pytest tests/browser/read_book.py`.

LENSUTILS_HTML names its directory, by default _build/html. Plain `pytest` skips this file.
"""

import os
import re
import shutil
import socket
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urldefrag

import pytest
from playwright.sync_api import sync_playwright

HTML = Path(os.environ.get("LENSUTILS_HTML", "_build/html")).resolve()
FAULTS = Path(__file__).with_name("faults.js").read_text(encoding="utf-8")
VIEWS = {"light": 360, "dark": 1280}  # a phone and a desktop
LABELS = {"enzi-fig": 6, "enzi-table": 1, "filipp-fig": 7, "filipp-table": 4}
BROWSERS = ("chromium-headless-shell", "chromium", "google-chrome")
FLAGS = ["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-gpu", "--disable-software-rasterizer"]


@dataclass
class PageReport:
    """What one page holds, and what is wrong with it."""

    faults: list[str] = field(default_factory=list)
    ids: list[str] = field(default_factory=list)
    links: list[str] = field(default_factory=list)
    formula_count: int = 0
    citation_count: int = 0


@pytest.fixture(scope="module")
def tab():
    chromium = next(filter(None, map(shutil.which, BROWSERS)), None)
    if not chromium:
        assert not os.environ.get("CI"), "CI must have a browser."
        pytest.skip(f"put one of {', '.join(BROWSERS)} on the PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=FLAGS)
        page = browser.new_page(offline=True, reduced_motion="reduce")
        page.set_default_timeout(120_000)
        yield page


def inspect_page(tab, file: Path) -> PageReport:
    report = PageReport()

    # Offline, a request that would leave the machine fails, as does one for a missing file.
    def record_failure(request):
        if request.failure != "net::ERR_ABORTED":  # by leaving the page before
            report.faults.append(f"asks for {request.url}")

    tab.on("requestfailed", record_failure)
    tab.goto(file.as_uri())
    tab.evaluate("async () => { await window.MathJax?.startup?.promise }")
    tab.add_style_tag(content="*, ::before, ::after { transition: none !important }")
    for theme, width in VIEWS.items():
        tab.set_viewport_size({"width": width, "height": 400})
        tab.evaluate("theme => document.documentElement.dataset.theme = theme", theme)
        report.faults += [f"{theme}, {width} px: {fault}" for fault in tab.evaluate(FAULTS)]
    report.ids = tab.evaluate("[...document.querySelectorAll('[id]')].map(element => element.id)")
    report.links = tab.evaluate("[...document.links].map(link => link.href)")
    report.formula_count = tab.evaluate("document.querySelectorAll('mjx-container').length")
    report.citation_count = tab.evaluate(
        "document.querySelectorAll('[role=doc-biblioentry]').length"
    )
    tab.remove_listener("requestfailed", record_failure)
    return report


def find_broken_links(pages: dict[Path, PageReport]) -> list[str]:
    broken = []
    for file, page in pages.items():
        for link in filter(lambda link: link.startswith("file://"), page.links):
            path, anchor = map(unquote, urldefrag(link.removeprefix("file://")))
            target = Path(path)
            if not target.exists() or (
                anchor and target in pages and anchor not in pages[target].ids
            ):
                broken.append(f"{file.name}: {link}")
    return broken


@pytest.fixture(scope="module")
def pages(tab) -> dict[Path, PageReport]:
    files = [*HTML.glob("notebooks/*.html"), *HTML.glob("book/*.html")]
    assert files, f"There is no built book in {HTML}."
    return {file: inspect_page(tab, file) for file in sorted(files)}


def test_every_page_is_legible_and_asks_for_nothing_outside(pages):
    faults = [f"{file.name}: {fault}" for file, page in pages.items() for fault in page.faults]
    assert not faults, "\n".join(faults)
    assert sum(page.formula_count for page in pages.values()) > 0


def test_each_figure_and_table_of_the_papers_is_there_once(pages):
    expected = [f"{kind}-{n}" for kind, count in LABELS.items() for n in range(1, count + 1)]
    actual = [name for page in pages.values() for name in page.ids if name in expected]
    assert sorted(actual) == sorted(expected)


def test_links_and_citations_resolve(pages):
    assert find_broken_links(pages) == []
    assert sum(page.citation_count for page in pages.values()) > 0


def test_search_leads_from_the_first_page_to_a_chapter(tab):
    tab.set_viewport_size({"width": 1280, "height": 800})
    tab.goto((HTML / "index.html").as_uri(), wait_until="commit")
    tab.wait_for_url("**/findings.html")
    tab.locator("button.search-button-field:visible").first.click()
    tab.locator("input[type=search]:visible").fill("subhaloes")
    tab.keyboard.press("Enter")
    tab.wait_for_url("**/search.html*")
    tab.locator("ul.search a[href*='enzi_limits.html']").first.click()
    tab.wait_for_url("**/enzi_limits.html*")


@pytest.mark.parametrize("query", ["H0", "Hubble constant"])
def test_search_finds_the_hubble_constant_with_prose_snippets(tab, query):
    tab.goto(f"{(HTML / 'search.html').as_uri()}?q={query}")
    tab.locator("ul.search a[href*='enzi_bias.html']").first.wait_for()
    snippet = tab.locator("ul.search li:has(a[href*='primer.html']) p").first.inner_text()
    assert "Hubble constant, H₀" in snippet and "\\" not in snippet


def test_downloaded_notebooks_have_no_unresolved_roles():
    files = list(HTML.glob("_sources/notebooks/*.ipynb"))
    assert files
    assert [file.name for file in files if re.search("{glue|{cite", file.read_text("utf-8"))] == []


def test_planted_faults_are_found(tab, tmp_path):
    file = tmp_path / "planted.html"
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        port = unused_socket.getsockname()[1]
    file.write_text(
        "<!doctype html><style>[data-theme=dark] i { color: #eee }</style>"
        r"<article><span class=math>\(x\)</span><p style='width: 500px'>wide</p><i>pale</i>"
        f"<img src=http://127.0.0.1:{port}/far.png><a href=#nowhere>a</a><a href=gone.html>b</a>"
        "<table class=results style='margin-left: 400px'><td><strong>holds</strong></table>"
    )
    report = inspect_page(tab, file)
    planted = "not typeset", "360 px: runs off", "360 px: is hidden", "1280 px: too faint"
    for fault in *planted, "missing", "asks for", "does not link":
        assert fault in "\n".join(report.faults)
    assert len(find_broken_links({file: report})) == 2
