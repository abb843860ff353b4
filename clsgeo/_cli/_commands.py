"""What `run` does, once the command line is parsed."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .._batch import assign, find_notebooks


def list_notebooks(wanted: Sequence[str]) -> None:
    for notebook in find_notebooks(wanted):
        print(f"{notebook.name}: {notebook.title}")
        for name, parameter in notebook.parameters.items():
            print(f"    {f'{name} = {parameter.default!r}':<44} {parameter.help}")


def run(wanted: Sequence[str], given: Mapping[str, Any], root: Path, example: bool) -> tuple[Path, dict[str, str]]:
    """Run notebooks into a folder each. Returns the index page, and the error of each that failed."""
    notebooks = find_notebooks(wanted or (() if example else range(1, 11)))
    shares = [
        (n.example if example else {}) | share for n, share in zip(notebooks, assign(notebooks, given), strict=True)
    ]
    from .._batch import Entry, Output, run_notebook, write_index
    from ..data import open_dataset

    share = next((share for share in shares if "data" in share or "classes" in share), {})
    if share and not str(share.get("data")).lower().endswith((".npz", ".safetensors")):  # fail before any kernel starts
        open_dataset(share.get("data", "fashion-mnist"), classes=share.get("classes"))
    errors: dict[str, str] = {}

    def finished() -> set[str]:
        return {n.name for n in find_notebooks() if (root / n.name / f"{n.name}.html").exists()}

    with Output(root).locked():
        Output(root).check("index.html")
        for notebook, share in zip(notebooks, shares, strict=True):
            try:
                run_notebook(notebook, share, root / notebook.name, finished() | {n.name for n in notebooks})
            except (ValueError, OSError) as error:
                errors[notebook.name] = str(error)
            present = [n for n in find_notebooks() if n.name in finished() | errors.keys()]
            index = write_index(root, [Entry(n.heading, root / n.name, errors.get(n.name)) for n in present])
            if notebook is notebooks[0] and len(notebooks) > 1:
                print(f"Start reading while the rest run: {index.absolute()}", file=sys.stderr, flush=True)
    return index, errors
