"""Many runs from one YAML file. docs/batch-runs.md describes the format."""

import json
import re
import sys
from collections.abc import Iterator, Mapping
from itertools import product
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import pandas as pd
from pydantic import BaseModel, ConfigDict, Field

from .._base import InputError, code_digest, digest, file_digest, local_path, read_yaml, validated
from .._states import holds_states
from ..backbones import _find_checkpoint, _folder_of
from ..data import _Labels, open_dataset
from ._output import Output, csv_bytes
from ._parameters import Notebook, assign, find_notebooks
from ._report import Entry, read_record, write_index
from ._runner import run_notebook

VERSION = 1
_PATHS = ("data", "model", "models", "preprocess", "queries", "source", "extends", "path")


class _File(BaseModel):
    model_config = ConfigDict(extra="forbid")

    version: int = Field(VERSION, le=VERSION)
    notebooks: _Labels = ["04"]
    parameters: dict[str, Any] = {}
    grid: dict[str, Annotated[list[Any], Field(min_length=1)]] = {}
    runs: list[dict[str, Any]] = Field([{}], min_length=1)


class _Job(NamedTuple):
    name: str
    notebook: Notebook
    parameters: dict[str, Any]
    varied: dict[str, Any]


def _anchored(value: Any, bases: list[Path], name: str = "") -> Any:
    """A relative path starts in the first of `bases` that has it. A source that none has is missed in the first."""
    if isinstance(value, dict):
        return {key: _anchored(part, bases, key) for key, part in value.items()}
    if isinstance(value, list):
        return [_anchored(part, bases, name) for part in value]
    if name not in _PATHS or not isinstance(value, str) or not value or "://" in value:
        return value
    paths = [local_path(value, base).absolute() for base in bases]
    # A folder of images may well have the name of the manifest that describes it.
    found = [path for path in paths if (path.is_file() if name == "extends" else path.exists())]
    if not found and name in ("source", "path") and not local_path(value, Path()).exists():
        found = paths
    return str(found[0]) if found else value


def _short(value: Any) -> str:
    return "+".join(map(_short, value)) if isinstance(value, list) else Path(str(value)).name


def _jobs(file: Path, overrides: Mapping[str, Any], images: Path | None = None) -> Iterator[_Job]:
    if images and not images.expanduser().is_dir():
        raise InputError(f"There is no folder {images}. Give --images the folder that holds the sweep's data sets.")
    bases = [images.expanduser(), file.parent] if images else [file.parent]
    sweep = validated(_File, {k: v for k, v in read_yaml(file).items() if v is not None}, file)
    for run, values in product(sweep.runs, product(*sweep.grid.values())):
        own, point = dict(run), dict(zip(sweep.grid, values, strict=True))
        name, wanted = own.pop("name", None), own.pop("notebooks", sweep.notebooks)
        words = [name] if name else [_short(value) for value in own.values()]
        label = ", ".join([*map(str, words), *(f"{k} {_short(v)}" for k, v in point.items())]) or "run"
        if not name or point:  # two values may shorten to the same words
            label += f" {digest(own if not name else None, point)[:4]}"
        given = _anchored(sweep.parameters | own | point, bases) | dict(overrides)
        if "output_dir" in given:
            raise InputError(f"{file}: a sweep chooses each run's output_dir. Use --out.")
        notebooks = find_notebooks(wanted if isinstance(wanted, list) else [wanted])
        # A parameter common to the whole sweep need not apply to a run that picks its own notebooks.
        shares = assign([*notebooks, *find_notebooks(sweep.notebooks)], given)
        yield from (
            _Job(label, notebook, share, own | point) for notebook, share in zip(notebooks, shares, strict=False)
        )


def _folder_name(label: str) -> str:
    safe = re.sub(r"[^\w+]+", "-", label).strip("-")[:50]
    return safe if re.fullmatch(r"[a-z0-9_-]{1,50}", label) else f"{safe}-{digest(label)[:6]}"


def _key(job: _Job) -> str:
    """A hash of the job's code, settings, images and weights."""
    values = {name: parameter.default for name, parameter in job.notebook.parameters.items()} | job.parameters
    inputs = []
    if data := values.get("data"):
        saved = holds_states(data)
        inputs.append(file_digest(Path(data)) if saved else open_dataset(data, classes=values["classes"])._stamp())
        for model in [] if saved else values.get("models") or [values["model"]]:
            inputs.append(_find_checkpoint(model, values.get("revision")).digest())
    if isinstance(values.get("preprocess"), str):
        inputs += map(
            file_digest, sorted(_folder_of(values["preprocess"], weights=False).glob("*processor_config.json"))
        )
    if values.get("queries"):
        inputs.append(open_dataset(values["queries"])._stamp())
    return digest(code_digest(), file_digest(job.notebook.path), values, inputs)


def _run(job: _Job, folder: Path) -> str:
    stamp, output = json.dumps({"version": VERSION, "key": _key(job)}), Output(folder)
    if (folder / "done.json").is_file() and (folder / "done.json").read_text() == stamp and output.complete():
        return "up to date"
    output.clear()
    run_notebook(job.notebook, job.parameters, folder)
    output.write("done.json", stamp)
    return "done"


def _main_table(job: _Job, folder: Path) -> pd.DataFrame:
    name = next(name for name, about in read_record(folder)["tables"].items() if about["main"])
    table = pd.read_csv(folder / f"{name}.csv", dtype=str, keep_default_na=False)
    varied = {key: ",".join(map(str, v)) if isinstance(v, list) else str(v) for key, v in job.varied.items()}
    front = {"run": job.name, "notebook": job.notebook.name, **{k: v for k, v in varied.items() if k not in table}}
    return table.assign(**front)[[*front, *table.columns]]


def sweep(file: Path, root: Path, overrides: Mapping[str, Any], images: Path | None = None) -> tuple[Path, list[Entry]]:
    """Run whatever is missing or out of date. Returns the index page and every run's outcome."""
    jobs, output = list(_jobs(file, overrides, images)), Output(root)
    folders = [root / _folder_name(job.name) / job.notebook.name for job in jobs]
    if twice := [job.name for job, folder in zip(jobs, folders, strict=True) if folders.count(folder) > 1]:
        raise InputError(f"{file} has two runs called {twice[0]!r}. Give each its own name.")
    output.check("index.html", "combined.csv")
    entries, tables = [], []
    for number, (job, folder) in enumerate(zip(jobs, folders, strict=True), 1):
        title, error = f"{job.name}: {job.notebook.name}", None
        try:
            outcome = _run(job, folder)
            tables.append(_main_table(job, folder))
        except (ValueError, OSError) as failure:
            outcome, error = f"failed: {failure}", str(failure)
        print(f"[{number}/{len(jobs)}] {title}: {outcome}", file=sys.stderr, flush=True)
        entries.append(Entry(title, folder, error))
    output.write("combined.csv", csv_bytes(pd.concat(tables) if tables else pd.DataFrame(columns=["run", "notebook"])))
    return write_index(root, entries, ["combined.csv"]), entries
