"""The site's sources; and, marked slow, the built site in a browser."""

import functools
import http.server
import re
import shutil
import subprocess

import pytest
from fastcore.nbio import read_nb
from nbdev.processors import FilterDefaults

from docs import reference
from docs.headlines import FRONT_PAGE, front_page
from docs.pages import NOTEBOOKS, cells, notebooks, prose

ROOT = NOTEBOOKS.parent


def links():
    texts = {page: prose(page) for page in notebooks("**/*")}
    texts |= {page: page.read_text() for page in [*ROOT.glob("*.md"), *NOTEBOOKS.glob("*/*.md")]}
    for page, text in texts.items():
        words = re.sub(r"(?s)```.*?```|\$\$.*?\$\$", "", text)
        for mark, label, target in re.findall(r"(!?)\[([^\[\]]*)\]\(([^)\s]+)\)", words):
            yield page, bool(mark), label, target


def test_the_headlines_are_the_stored_results():
    assert front_page() == FRONT_PAGE.read_text("utf-8"), "Run `make export`."


def test_the_reference_explains_every_argument():
    entries = (entry for thing in reference.public() for entry in reference.offered(thing).items())
    bare = [
        f"{name}: {argument.name}"
        for name, thing in entries
        for argument, meaning in reference.explained(name, thing)
        if not meaning
    ]
    assert bare == []


def test_every_picture_has_words():
    bare = [f"{page}: {to}" for page, is_picture, label, to in links() if is_picture and not label]
    for page in notebooks("**/*"):
        for cell in cells(page):
            drawn = any("image/png" in out.get("data", {}) for out in cell.get("outputs", ()))
            bare += [f"{page}: {cell['id']}"] * (drawn and "#| fig-alt: " not in cell["source"])
    assert bare == []


def test_every_link_leads_somewhere():
    local = [(page, to.partition("#")[0]) for page, *_, to in links() if ":" not in to]
    assert [f"{page}: {to}" for page, to in local if not (page.parent / to).exists()] == []


@pytest.mark.parametrize("page", notebooks("[1-9]*/*"), ids=lambda page: page.stem)
def test_a_chapter_page_shows_all_its_code_in_order(page):
    def code(cells):
        lines = (line for c in cells if c.cell_type == "code" for line in c.source.splitlines())
        return [line for line in lines if line.strip() and not line.startswith(("#|", "%"))]

    FilterDefaults()(shown := read_nb(page))
    assert code(shown.cells) == code(read_nb(page).cells)


@pytest.fixture(scope="module")
def built():
    if shutil.which("quarto") is None:
        pytest.skip("No quarto on PATH.")
    subprocess.run(["make", "docs"], cwd=ROOT, check=True)
    return ROOT / "_docs"


@pytest.fixture
def address(built, serve):
    return serve(functools.partial(http.server.SimpleHTTPRequestHandler, directory=built))


@pytest.mark.slow
def test_every_page_fits_a_phone_and_describes_its_pictures(built, address, browser):
    page, faults = browser.new_page(viewport={"width": 390, "height": 800}), []
    for file in sorted(built.rglob("*.html")):
        page.goto(f"{address}/{file.relative_to(built)}")
        if (width := page.evaluate("document.documentElement.scrollWidth")) > 390:
            faults.append(f"{file} is {width} pixels wide")
        if bare := page.locator("img:not([alt]), img[alt='']").count():
            faults.append(f"{file} has {bare} pictures with no alt text")
    assert faults == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("query", "entry"),
    [("triage python", "reference/triage.html"), ("Triage.fit", "#triage.fit")],
)
def test_search_finds_the_reference(address, browser, query, entry):
    page = browser.new_page()
    page.goto(address)
    page.locator("#quarto-search button").click()
    page.locator(".aa-Input").fill(query)
    page.locator(".search-result-link").first.wait_for()
    best = page.locator(".search-result-link").evaluate_all("links => links.map(a => a.href)")[:3]
    assert any(entry in link for link in best), best
