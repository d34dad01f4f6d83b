"""Write nbs/reference/ from the code: `python -m docs.reference`.

A name is public if `vlmuq` exports it, the guide imports it, or it is listed in `ALSO_PUBLIC`.
"""

import argparse
import ast
import inspect
import re
import sys
import tomllib
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import vlmuq
from docs.pages import NOTEBOOKS, notebooks, prose, shown_cells
from docs.signatures import Argument, arguments, is_ours, is_record, methods, returned
from vlmuq.cli import _parser
from vlmuq.experiments.run import STUDIES
from vlmuq.experiments.runs.parameters import Parameters
from vlmuq.function_space.classifier import METHODS

FOLDER = NOTEBOOKS / "reference"
ALSO_PUBLIC = """
from vlmuq.check.findings import check_labels
from vlmuq.check.folder import check_folder
from vlmuq.experiments.run import redraw
from vlmuq.export.labels import export_labels
from vlmuq.review.folder import Review
from vlmuq.small_model.onnx import save_onnx
from vlmuq.small_model.teaching import train
from vlmuq.triage.folder import triage_folder
"""

# A page for each package, in this order. Any other package gets a page under its own name.
TITLES = {
    "belief": "The belief",
    "triage": "Triage",
    "check": "Check and export",
    "small_model": "Train and predict",
    "function_space": "Small networks",
    "context": "Context sets",
    "laplace": "CLIP's variances",
    "failure": "CLIP's errors",
    "encoders": "Encoders",
    "data": "Data",
    "experiments": "Experiments",
}
SHARES_A_PAGE = {"loading": "belief", "review": "triage", "export": "check"}

# Of these classes and their subclasses, the other methods serve vlmuq itself.
OFFERS_ONLY = {
    "CachedEncoder": {"encode_images", "encode_texts"},
    "ImageFinder": set(),
    "Protocol": set(),
    "Reading": set(),
    "Method": {"objective", "with_weights"},
    "Study": {"inputs", "measure", "draw", "run"},
}
NEVER_LISTED = {"assess", "cases", "get_params", "set_params"}
ONLY_RETURNED = {"Review"}

MEANINGS = tomllib.loads(Path(__file__).with_name("meanings.toml").read_text("utf-8"))


def _imported(code: str) -> Iterator[Any]:
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "vlmuq":
            yield from (getattr(import_module(node.module), alias.name) for alias in node.names)


def offered(thing: Any) -> dict[str, Any]:
    """The thing and its methods, by the names that a user writes."""
    found = methods(thing) if inspect.isclass(thing) else {}
    for base in getattr(thing, "__mro__", ()):
        allowed = OFFERS_ONLY.get(base.__name__, found)
        found = {name: method for name, method in found.items() if name in allowed}
    if thing in METHODS.values():  # `Method` has them
        found = {}
    listed = {f"{thing.__name__}.{n}": m for n, m in found.items() if n not in NEVER_LISTED}
    return {thing.__name__: thing} | listed


def _results(thing: Any) -> Iterator[Any]:
    """The named tuples that it, or a method of it, hands back."""
    for function in offered(thing).values():
        for word in re.findall(r"\w+", returned(function)):
            kind = getattr(sys.modules[function.__module__], word, None)
            if is_record(kind) and issubclass(kind, tuple):
                yield kind


def public() -> list[Any]:
    codes = [ALSO_PUBLIC]
    for page in notebooks("guide/*"):
        codes += shown_cells(page, "code") + re.findall(r"(?s)```python\n(.*?)```", prose(page))
    named = [getattr(vlmuq, name) for name in vlmuq.__all__]
    named += [thing for code in codes for thing in _imported(code)] + [*METHODS.values()]
    things = [thing for thing in named if inspect.isclass(thing) or inspect.isfunction(thing)]
    return [*dict.fromkeys(each for thing in things for each in (thing, *_results(thing)))]


def explained(name: str, thing: Any) -> list[tuple[Argument, str]]:
    """The arguments that a user gives, each with its meaning."""
    usual = MEANINGS | MEANINGS.get(name.partition(".")[0], {})
    given = [] if name in ONLY_RETURNED else arguments(thing)
    return [(a, a.comment or usual.get(a.name, "")) for a in given if a.name != "*"]


def _text(words: str) -> str:
    """Prose from the code, with nothing outside backticks that Markdown would take for markup."""
    parts = " ".join(words.split()).split("`")
    parts[::2] = [re.sub(r"([*<$@]|--)", r"\\\1", part) for part in parts[::2]]
    return "`".join(parts)


def _call(name: str, thing: Any) -> str:
    def written(argument: Argument) -> str:
        value = getattr(sys.modules[thing.__module__], argument.default, None)
        default = repr(value) if isinstance(value, str | int | float) else argument.default
        return f"{argument.name}={default}" if default else argument.name

    words, result = [*map(written, arguments(thing))], returned(thing)
    end = f") -> {result}" if result not in ("", "None") else ")"
    line = f"{name}({', '.join(words)}{end}"
    return line if len(line) <= 80 else "\n".join([f"{name}(", *(f"    {w}," for w in words), end])


def _entry(name: str, thing: Any) -> Iterator[str]:
    yield f"## {name}"
    home = "vlmuq" if name in vlmuq.__all__ else thing.__module__
    imports = "" if "." in name else f"from {home} import {name}\n\n"
    if name not in ONLY_RETURNED:
        yield f"```python\n{imports}{_call(name, thing)}\n```"
    about = inspect.getdoc(thing) or ""
    yield "" if about.startswith(f"{name}(") else _text(about)  # a named tuple gets such a one
    yield "\n".join(
        f"- `{a.name}`{f' (`{a.kind}`)' * (a.kind not in ('', 'Any'))}: {_text(meaning)}"
        for a, meaning in explained(name, thing)
    )


def commands() -> dict[str, argparse.ArgumentParser]:
    (group,) = (a for a in _parser()._actions if isinstance(a, argparse._SubParsersAction))
    return group.choices


def options(command: argparse.ArgumentParser) -> dict[str, str]:
    """The help on each option, by its spellings. Those with `_` are for papermill's users."""
    described = {}
    for action in command._actions:
        if action.dest != "help" and action.help != argparse.SUPPRESS:
            flags = [flag for flag in action.option_strings if "_" not in flag]
            name = ", ".join(flags) or action.metavar or action.dest.upper()
            described[name] = (action.help or "") % vars(action)
    return described


def _command_page() -> Iterator[str]:
    yield "# Commands"
    for name, command in commands().items():
        yield f"## vlmuq {name}"
        yield f"{_text(command.description[0].upper() + command.description[1:].rstrip('.'))}."
        yield "\n".join(f"- `{flag}`: {_text(about)}" for flag, about in options(command).items())


def _study_page() -> Iterator[str]:
    yield "# Studies"
    yield "Each study's methods, and the [parameters](../guide/07_experiments.ipynb) that it takes."
    rows = ["| `study` | `methods` | Parameters |", "| --- | --- | --- |"]
    for name, study in STUDIES.items():
        taken = sorted({*study.options, *study.also_uses, *study.own_parameters})
        lists = [name], study(Parameters(study=name)).known, taken
        rows.append(f"| {' | '.join(', '.join(f'`{w}`' for w in words) for words in lists)} |")
    yield "\n".join(rows)


def _package(thing: Any) -> str:
    package = thing.__module__.split(".")[1]
    return SHARES_A_PAGE.get(package, package)


def pages() -> dict[str, str]:
    """Each file's name and text."""
    by_package: dict[str, list[Any]] = {package: [] for package in TITLES}
    for thing in filter(is_ours, public()):
        by_package.setdefault(_package(thing), []).append(thing)
    blocks = {"commands.md": [*_command_page()], "studies.md": [*_study_page()]}
    rows = [f"| [Commands](commands.md) | {', '.join(f'`vlmuq {c}`' for c in commands())} |"]
    rows.append("| [Studies](studies.md) | The methods and parameters of each |")
    for package, things in by_package.items():
        title = TITLES.get(package, package.capitalize())
        entries = [_entry(*named) for thing in things for named in offered(thing).items()]
        blocks[f"{package}.md"] = [f"# {title}, in Python", *(b for each in entries for b in each)]
        names = ", ".join(f"`{thing.__name__}`" for thing in things)
        rows.append(f"| [{title}]({package}.md) | {names} |")
    blocks["index.md"] = [
        "# API reference",
        "Every public name and command, with its methods and arguments. "
        "[The guide](../guide/09_python.ipynb) shows them at work.",
        "\n".join(["| Page | Names |", "| --- | --- |", *rows]),
    ]
    note = "<!-- Made from the code by `make export`. -->"
    return {name: "\n\n".join(filter(None, [*page, note])) + "\n" for name, page in blocks.items()}


if __name__ == "__main__":
    written = pages()
    FOLDER.mkdir(exist_ok=True)
    for stale in FOLDER.glob("*.md"):
        stale.unlink()
    for name, text in written.items():
        (FOLDER / name).write_text(text, encoding="utf-8")
