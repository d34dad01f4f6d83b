"""Read from the source what a function or class takes, with the comment beside each argument."""

import ast
import dataclasses
import inspect
import io
import sys
import tokenize
from collections.abc import Iterator
from functools import cache
from itertools import zip_longest
from typing import Any, NamedTuple


class Argument(NamedTuple):
    name: str  # with its stars, if it has any
    kind: str
    default: str  # empty if it must be given
    comment: str


@cache
def _source(module: str) -> tuple[ast.Module, dict[int, str]]:
    """A module's tree, and its comments by line."""
    text = inspect.getsource(sys.modules[module])
    tokens = tokenize.generate_tokens(io.StringIO(text).readline)
    comments = {t.start[0]: t.string.lstrip("# ") for t in tokens if t.type == tokenize.COMMENT}
    return ast.parse(text), {
        n: c for n, c in comments.items() if not c.startswith(("type:", "noqa"))
    }


def _node(thing: Any) -> Any:
    node: Any = _source(thing.__module__)[0]
    for name in thing.__qualname__.split("."):
        node = [n for n in node.body if getattr(n, "name", None) == name][-1]
    return node


def _argument(thing: Any, name: str, node: Any, default: ast.expr | None) -> Argument:
    comment = _source(thing.__module__)[1].get((default or node).end_lineno, "")
    return Argument(
        name, *(ast.unparse(n) if n else "" for n in (node.annotation, default)), comment
    )


def is_ours(thing: Any) -> bool:
    return getattr(thing, "__module__", "").startswith("vlmuq.")


def is_record(thing: Any) -> bool:
    """Whether it is a class that is made from its fields."""
    return inspect.isclass(thing) and (dataclasses.is_dataclass(thing) or hasattr(thing, "_fields"))


def _fields(record: type) -> Iterator[Argument]:
    declared = {
        node.target.id: _argument(base, node.target.id, node, node.value)
        for base in filter(is_ours, reversed(record.__mro__))
        for node in _node(base).body
        if isinstance(node, ast.AnnAssign)
    }
    return (declared[name] for name in inspect.signature(record).parameters if name[0] != "_")


def _parameters(function: Any) -> Iterator[Argument]:
    given = _node(function).args
    named = reversed([*given.posonlyargs, *given.args])
    for node, default in reversed([*zip_longest(named, reversed(given.defaults))]):
        if node.arg not in ("self", "cls"):
            yield _argument(function, node.arg, node, default)
    if given.vararg:
        yield _argument(function, f"*{given.vararg.arg}", given.vararg, None)
    elif given.kwonlyargs:
        yield Argument("*", "", "", "")
    for node, default in zip(given.kwonlyargs, given.kw_defaults, strict=True):
        yield _argument(function, node.arg, node, default)
    if given.kwarg:
        yield _argument(function, f"**{given.kwarg.arg}", given.kwarg, None)


def arguments(thing: Any) -> list[Argument]:
    """In order, with a bare * before those that must be named."""
    if is_record(thing):
        return [*_fields(thing)]
    function = thing.__init__ if inspect.isclass(thing) else thing
    return [*_parameters(function)] if is_ours(function) else []


def returned(function: Any) -> str:
    kind = None if inspect.isclass(function) else _node(function).returns
    return ast.unparse(kind) if kind else ""


def methods(kind: type) -> dict[str, Any]:
    """The public methods that have a docstring, inherited ones included."""
    found = {}
    for base in filter(is_ours, kind.__mro__):
        for name, member in vars(base).items():
            function = getattr(member, "__func__", member)
            if inspect.isfunction(function) and is_ours(function) and name[0] != "_":
                found.setdefault(name, function)
    return {name: function for name, function in found.items() if inspect.getdoc(function)}
