"""The notebooks: their names, their parameters, and the settings of their worked examples."""

import ast
import re
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from .._base import InputError, bundled, unknown_name
from ._parameters import parse

_CHANGE_NO_RESULT = {"output_dir", "device", "scheduler", "show_images", "checkpoint_dir"}


class Parameter(NamedTuple):
    default: Any
    help: str


class Notebook(NamedTuple):
    name: str
    path: Path
    title: str
    parameters: dict[str, Parameter]
    example: dict[str, Any]

    @property
    def heading(self) -> str:
        """The title, after the chapter's number if it has one."""
        return f"{self.name.split('_')[0]} {self.title}" if self.name[0].isdigit() else self.title

    def settings(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Every parameter's value, with its type: the one given, or else its default."""
        return {name: parse(name, given.get(name, parameter.default)) for name, parameter in self.parameters.items()}

    def is_example(self, given: Mapping[str, Any]) -> bool:
        """Whether these parameters give the results that the cells tagged `worked-example` speak of."""
        ours, theirs = self.settings(self.example), self.settings(given)
        return all(ours[name] == theirs[name] for name in ours.keys() - _CHANGE_NO_RESULT)


def _assignments(text: str, tag: str) -> list[tuple[str, str, str]]:
    """The name, value and comment on each line of the cell with this tag."""
    cell = text.split(f'# %% tags=["{tag}"')[1].split("\n# %%")[0]
    return re.findall(r"(?m)^(\w+) = (.*?)(?:  # (.*))?$", cell)


def _read(path: Path) -> Notebook:
    text = path.read_text("utf-8")
    listed = {
        name: Parameter(ast.literal_eval(value), about) for name, value, about in _assignments(text, "parameters")
    }
    example = {name: ast.literal_eval(value) for name, value, _ in _assignments(text, "injected-parameters")}
    return Notebook(path.stem, path, re.findall(r"(?m)^# # (.*)$", text)[0], listed, example)


@cache
def _book() -> list[Notebook]:
    return [_read(path) for path in sorted(bundled("paired_py").glob("*.py"))]


def find_notebooks(wanted: Sequence[object] = ()) -> list[Notebook]:
    """Notebooks by number or name; all of them, in reading order, if none is named."""
    known = {n.name: n for n in _book()}
    known |= {alias: n for n in _book() if n.name[0].isdigit() for alias in n.name.split("_", 1)}
    names = [Path(str(name)).stem.zfill(2) for name in wanted]
    if strangers := [name for name in names if name not in known]:
        raise unknown_name("notebook", strangers[0], known)
    return list({known[name].name: known[name] for name in names}.values()) or _book()


def assign(notebooks: Sequence[Notebook], given: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Each notebook's share of the `given` parameters. One that none of them takes is refused."""
    taken = {name for notebook in notebooks for name in notebook.parameters}
    if "model" in given and "models" in taken:
        given = {"models": [given["model"]], **given}
        taken.add("model")
    for name in given:
        if name not in taken:
            raise InputError(f"{unknown_name('parameter', name, sorted(taken))} `clsgeo run --list` shows them all.")
    parsed = {name: parse(name, value) for name, value in given.items()}
    return [{name: value for name, value in parsed.items() if name in notebook.parameters} for notebook in notebooks]
