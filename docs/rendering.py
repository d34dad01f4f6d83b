"""How the site shows a notebook's definitions. pyproject.toml hands these to nbdev."""

import inspect
import re
from annotationlib import Format, get_annotations
from itertools import groupby

from IPython.display import Markdown
from nbdev.process import Processor
from nbdev.showdoc import BasicMarkdownRenderer


def _without_modules(text: str) -> str:
    return re.sub(r"\b(__main__|collections\.abc|vlmuq(\.[a-z_]+)+)\.(?=_?[A-Z])", "", text)


def definition(symbol: type, name: str | None = None, title_level: int = 3) -> object:
    """nbdev shows a class by its __init__, which for a NamedTuple says only *args, **kwargs."""
    if not (inspect.isclass(symbol) and symbol.__init__ is object.__init__):
        shown = BasicMarkdownRenderer(symbol, name=name, title_level=title_level)._repr_markdown_()
        return Markdown(_without_modules(shown))
    fields = [
        f"    {field}: {_without_modules(kind)}"
        for field, kind in get_annotations(symbol, format=Format.STRING).items()
    ]
    code = "\n".join(["```python", f"class {symbol.__name__}{':' * bool(fields)}", *fields, "```"])
    about = f"*{' '.join(symbol.__doc__.split())}*" if "." in (symbol.__doc__ or "") else ""
    return Markdown(f"---\n\n{'#' * title_level} {name or symbol.__name__}\n\n{code}\n\n{about}")


class InSourceOrder(Processor):
    """nbdev lists a cell's definitions last to first, even where the page shows their source."""

    def begin(self) -> None:
        cells: list = []
        for added, run in groupby(self.nb.cells, lambda cell: getattr(cell, "has_sd", False)):
            if not added:
                cells += run
            elif "exports" not in cells[-1].directives_:
                cells += reversed([*run])
        self.nb.cells = cells
