"""Many runs from one YAML file. docs/batch-runs.md describes the format."""

import json
import math
import re
import sys
from collections import Counter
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
from ._csv import csv_bytes
from ._notebooks import Notebook, assign, find_notebooks
from ._output import Output
from ._overlay import overlays
from ._report import Entry, read_record, write_index
from ._runner import run_notebook

VERSION = 1
MAX_RUNS = 10_000
_PATHS = (
    "data",
    "new_data",
    "model",
    "models",
    "preprocess",
    "preprocess_each",
    "queries",
    "source",
    "extends",
    "path",
)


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
    if (count := len(sweep.runs) * math.prod(map(len, sweep.grid.values()))) > MAX_RUNS:
        raise InputError(
            f"{file} asks for {count:,} runs, and a sweep takes {MAX_RUNS:,}. Shorten its grid, or split it."
        )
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
    values = job.notebook.settings(job.parameters)
    inputs = []

    def stamp(data: Any, classes: Any = None) -> str:
        return file_digest(Path(data)) if holds_states(data) else open_dataset(data, classes=classes)._stamp()

    if data := values.get("data"):
        inputs.append(stamp(data, values["classes"]))
        for model in [] if holds_states(data) else values.get("models") or [values["model"]]:
            inputs.append(
                stamp(model) if holds_states(model) else _find_checkpoint(model, values.get("revision")).digest()
            )
    for given in [values.get("preprocess"), *(values.get("preprocess_each") or ())]:
        if isinstance(given, str):
            inputs += map(file_digest, sorted(_folder_of(given, weights=False).glob("*processor_config.json")))
    inputs += [stamp(values[name]) for name in ("queries", "new_data") if values.get(name)]
    sources = sorted(job.notebook.path.parent.glob(f"{job.notebook.name[:2]}*.py"))  # with its sequel
    return digest(code_digest(), list(map(file_digest, sources)), values, inputs)


def _run(job: _Job, folder: Path) -> str:
    stamp, done = json.dumps({"version": VERSION, "key": _key(job)}).encode(), folder / "done.json"
    if done.is_file() and done.read_bytes() == stamp and Output(folder).complete():
        return "up to date"
    run_notebook(job.notebook, job.parameters, folder, stamp=stamp)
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
    counts = Counter(folders)
    if twice := [job.name for job, folder in zip(jobs, folders, strict=True) if counts[folder] > 1]:
        raise InputError(f"{file} has two runs called {twice[0]!r}. Give each its own name.")
    entries, tables = [], []
    with output.locked():
        output.check("index.html", "combined.csv")
        for number, (job, folder) in enumerate(zip(jobs, folders, strict=True), 1):
            title, error = f"{job.name}: {job.notebook.name}", None
            try:
                outcome = _run(job, folder)
                tables.append(_main_table(job, folder))
            except (ValueError, OSError) as failure:
                outcome, error = f"failed: {failure}", str(failure)
            print(f"[{number}/{len(jobs)}] {title}: {outcome}", file=sys.stderr, flush=True)
            entries.append(Entry(title, folder, error))
        table = pd.concat(tables or [pd.DataFrame(columns=["run", "notebook"])])
        keep_old = not tables and (root / "combined.csv").exists()
        combined = {} if keep_old else dict(overlays(table)) | {"combined.csv": csv_bytes(table)}
        return write_index(root, entries, combined), entries
