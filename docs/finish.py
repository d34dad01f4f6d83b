"""Write the README from index.ipynb, make the rendered site self-contained, and check its links."""

import json
import re
import shutil
from functools import cache
from html import escape, unescape
from pathlib import Path
from posixpath import normpath
from urllib.parse import unquote

ROOT = Path(__file__).parents[1]
SITE = ROOT / "_docs"


def readme() -> str:
    cells = json.loads((ROOT / "nbs" / "index.ipynb").read_bytes())["cells"]
    text = "\n\n".join("".join(cell["source"]) for cell in cells)
    text = re.sub(
        r"\]\((?!https?:)([^)]+)\)", lambda link: f"]({normpath(f'nbs/{link[1]}')})", text
    )
    return f"<!-- Made from nbs/index.ipynb by `make export`. -->\n\n{text}\n"


def make_self_contained(page: Path) -> None:
    """Bring in the pictures of figures/, and drop the CDN scripts that no page needs."""
    html = page.read_text(encoding="utf-8")
    for picture in re.findall(r'src="[./]*\.\./(figures/[^"]+)"', html):
        (SITE / picture).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / picture, SITE / picture)
    html = re.sub(r'src="(?:\./)?\.\./((?:\.\./)*figures/)', r'src="\1', html)
    html = re.sub(r'<script[^>]* src="https?://[^>]*></script>', "", html)
    html = re.sub(r"<script[^>]*>define\('jquery'.*?</script>", "", html)
    # Quarto gives a figure's words to its caption alone.
    html = re.sub(
        r'(<img (?![^>]*alt="[^"])[^>]*)(></p>\s*<figcaption[^>]*>(.*?)</figcaption>)',
        lambda img: f'{img[1]} alt="{escape(unescape(re.sub("<.*?>", "", img[3])))}"{img[2]}',
        html,
        flags=re.DOTALL,
    )
    page.write_text(html, encoding="utf-8")


@cache
def _anchors(page: Path) -> set[str]:
    return {"", *re.findall(r' id="([^"]+)"', page.read_text(encoding="utf-8"))}


def broken_links(page: Path) -> list[str]:
    def leads_somewhere(target: str) -> bool:
        path, _, anchor = unquote(target).partition("#")
        found = Path(normpath(page.parent / path))
        return found.exists() and (not anchor or anchor in _anchors(found))

    html = page.read_text(encoding="utf-8")
    targets = re.findall(r'<\w+ (?:[^>]* )?(?:href|src)="(?!\w+:|#)([^"]+)', html)
    return [f"{page.relative_to(SITE)}: {t}" for t in targets if not leads_somewhere(t)]


def search_word_by_word() -> None:
    """Quarto looks for a query as one phrase, so "triage python" would find nothing."""
    script, option = SITE / "site_libs/quarto-search/quarto-search.js", "  ignoreLocation: true,"
    before, found, after = script.read_text(encoding="utf-8").partition(option)
    if not found:
        raise SystemExit(f"{script} has changed: it no longer sets `{option.strip()}`")
    script.write_text(f"{before}{option} useExtendedSearch: true,{after}", encoding="utf-8")


def finish_site() -> None:
    search_word_by_word()
    pages = sorted(SITE.rglob("*.html"))
    for page in pages:
        make_self_contained(page)
    if broken := [link for page in pages for link in broken_links(page)]:
        raise SystemExit("\n".join(["Broken links:", *broken]))
    print(f"{len(pages)} pages in {SITE.name}/, with no broken link.")


if __name__ == "__main__":
    import sys

    (ROOT / "README.md").write_text(readme(), encoding="utf-8")
    if "--site" in sys.argv:
        finish_site()
