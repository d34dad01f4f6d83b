"""The site's source pages, as a reader sees them."""

import json
import re
from pathlib import Path

NOTEBOOKS = Path(__file__).parents[1] / "nbs"


def notebooks(*patterns: str) -> list[Path]:
    found = (path for pattern in patterns for path in NOTEBOOKS.glob(f"{pattern}.ipynb"))
    return sorted(path for path in found if ".ipynb_checkpoints" not in path.parts)


def cells(notebook: Path) -> list[dict]:
    """Each with its source as one string."""
    stored = json.loads(notebook.read_bytes())["cells"]
    return [cell | {"source": "".join(cell["source"])} for cell in stored]


def shown_cells(notebook: Path, kind: str) -> list[str]:
    """The source of its `code` or `markdown` cells, less those that the site leaves out."""
    sources = (cell["source"] for cell in cells(notebook) if cell["cell_type"] == kind)
    return [s for s in sources if not re.search(r"^#\| (hide|echo: false)$", s, re.MULTILINE)]


def prose(notebook: Path) -> str:
    return "\n\n".join(shown_cells(notebook, "markdown"))
