"""The chapters stay a book: few pages, in reading order, each with a picture."""

import re

import grimp
import pytest

from docs.pages import NOTEBOOKS, cells, notebooks, prose, shown_cells

CHAPTERS = notebooks("[1-9]_*/*")
each_page = pytest.mark.parametrize("page", CHAPTERS, ids=lambda p: f"{p.parent.name[0]}.{p.stem}")


def code(page):
    return [cell for cell in cells(page) if cell["cell_type"] == "code"]


def module_of(page):
    (name,) = re.findall(r"^#\| default_exp (\S+)$", "\n".join(shown_cells(page, "code")), re.M)
    return f"vlmuq.{name}"


def later_than(page):
    return {module_of(other) for other in CHAPTERS if other > page}


@pytest.fixture(scope="module")
def imports():
    return grimp.build_graph("vlmuq", exclude_type_checking_imports=True, cache_dir=None)


def test_there_are_seven_chapters_and_at_most_32_pages():
    assert len({page.parent for page in CHAPTERS}) == 7 and len(CHAPTERS) <= 32


@each_page
def test_a_page_opens_with_a_question_and_ends_with_its_limits(page):
    assert "?" in cells(page)[0]["source"]
    assert re.findall(r"^## (.+)", prose(page), re.M)[-1] == "Limits"


@each_page
def test_a_page_stores_pictures_and_describes_each(page):
    descriptions = []
    for cell in code(page):
        for data in (output.get("data", {}) for output in cell["outputs"]):
            if "image/png" in data:
                descriptions.append(re.search(r"^#\| fig-alt: \S", cell["source"], re.M))
            for tag in re.findall(r"<img [^>]*>", "".join(data.get("text/html", ""))):
                descriptions.append(re.search(r'alt="[^"]', tag))
    assert descriptions and all(descriptions)


@each_page
def test_no_cell_is_over_80_lines(page):
    assert max(len(cell["source"].splitlines()) for cell in cells(page)) <= 80


@each_page
def test_a_page_needs_no_later_one(page, imports):
    source = "\n".join(cell["source"] for cell in code(page))
    named = set(re.findall(r"^\s*(?:from|import) (vlmuq\S*)", source, re.M))
    # What a page exports may not reach a later page even by way of the internals.
    assert not (named | imports.find_upstream_modules(module_of(page))) & later_than(page)


def test_the_glossary_holds_every_term_that_a_chapter_puts_in_bold():
    glossary = re.findall(r"\*+([^*|]+)\*+", prose(NOTEBOOKS / "glossary.ipynb").casefold())
    text = "\n".join(map(prose, CHAPTERS))
    # A term has one or two words. Bold that starts like a sentence is a run-in heading.
    terms = re.findall(r"\*\*(?![A-Z][a-z])(\w[\w-]*(?: [\w-]+)?)\*\*", text)
    assert len(terms) > 40 and {term.casefold() for term in terms} - {*glossary} == set()
