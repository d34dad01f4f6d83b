"""How the site shows a notebook's definitions. pyproject.toml hands these to nbdev."""

import inspect
from itertools import groupby

from IPython.display import Markdown
from nbdev.process import Processor
from nbdev.showdoc import BasicMarkdownRenderer


def definition(symbol: type, name: str | None = None, title_level: int = 3) -> object:
    """nbdev shows a class by its __init__, which for a NamedTuple says only *args, **kwargs."""
    if not (inspect.isclass(symbol) and symbol.__init__ is object.__init__):
        return BasicMarkdownRenderer(symbol, name=name, title_level=title_level)
    fields = [
        f"    {field}: {getattr(kind, '__forward_arg__', kind)}"
        for field, kind in inspect.get_annotations(symbol).items()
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
