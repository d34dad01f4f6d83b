"""Which of a notebook's code the site shows. pyproject.toml hands this to nbdev."""

import ast
import re
from itertools import groupby
from pathlib import Path

from fastcore.nbio import NbCell
from nbdev.process import Processor

_OUR_DIRECTIVES = re.compile(r"^#\| *(export[si]?|hide|slow|default_exp)\b.*\n?", re.MULTILINE)


def _only_imports(cell: NbCell) -> bool:
    statements = cell.cell_type == "code" and cell.parsed_()
    return bool(statements) and all(isinstance(s, ast.Import | ast.ImportFrom) for s in statements)


def _summary(cell: NbCell) -> str:
    defined = [s for s in cell.parsed_() or () if isinstance(s, ast.FunctionDef | ast.ClassDef)]
    public = [f"`{s.name}`" for s in defined if not s.name.startswith("_")]
    return f"The code of {', '.join(public)}" if public else "Set-up"


class ShowCode(Processor):
    """Exported code is shown as written, with its imports. A chapter folds its plumbing and hides
    nothing, so that its blocks run in order when they are copied."""

    def begin(self) -> None:
        is_chapter = Path(self.nb.path_).parent.name[0].isdigit()
        shown = [cell for cell in self.nb.cells if self._prepare(cell, is_chapter)]
        self.nb.cells = []
        for are_imports, (first, *rest) in groupby(shown, _only_imports):
            if are_imports:
                first.set_source("\n".join(cell.source for cell in (first, *rest)))
            self.nb.cells += [first] if are_imports else [first, *rest]

    @staticmethod
    def _prepare(cell: NbCell, is_chapter: bool) -> bool:
        if cell.cell_type != "code":
            return True
        asked = cell.directives_.keys()
        if "hide" in asked and not is_chapter:
            return False
        cell.set_source(_OUR_DIRECTIVES.sub("", cell.source))
        if is_chapter and asked & {"hide", "export", "exporti"} and not _only_imports(cell):
            cell.set_source(
                f'#| code-fold: true\n#| code-summary: "{_summary(cell)}"\n{cell.source}'
            )
            cell.outputs = []
        return bool(cell.source.strip())
