"""What every notebook needs around its method: parameters in; tables, figures and a record out."""

import html
import io
import json
import os
import platform
import textwrap
import warnings
from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager
from functools import cached_property
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import pandas as pd
import torch
from IPython import display as ipython
from IPython.utils.capture import capture_output
from matplotlib.figure import Figure
from PIL import Image as Pillow

from . import __version__
from ._base import DataWarning, InputError, bundled, code_digest, digest, pick_device, quoted_names
from ._batch import STAGING, Output, csv_bytes, find_notebooks
from ._states import States, extract, holds_states, train_and_test
from .backbones import Backbone, load_backbone
from .data import Dataset, _Catalogue, open_dataset
from .plots import _saved, _with_palette, use_style

__all__ = ["Run", "say"]

_LIBRARIES = ("torch", "torchvision", "transformers", "timm", "numpy", "scipy", "scikit-learn", "pandas", "pillow")
_NEEDS_IMAGES = "This notebook needs images, and `data` is a file of states. Give the images instead."
_MODEL_OPTIONS = ("model", "revision", "image_size", "crop_positions", "preprocess")
_EXTRACT_OPTIONS = (*_MODEL_OPTIONS, "seed", "device", "scheduler", "precision")
_NOT_IN_A_SEQUEL = {"parameters", "injected-parameters", "run", "lesson", "worked-example"}


def say(text: str) -> None:
    """Print a computed statement, wrapped."""
    print(textwrap.fill(text, 110))


class Run:
    """One run of the notebook `name`. Notebooks make theirs with `Run.start`; one made directly saves as it goes.

    `namespace` is the notebook's `globals()`. Its parameters are checked and given their types in place, because
    papermill delivers `false` and `0.9,0.95` as text. Results go to `output_dir`, by default `results/<name>`.
    """

    output_dir: Path
    """Where the tables, figures and record go."""

    def __init__(self, name: str, namespace: MutableMapping[str, Any]) -> None:
        [notebook] = find_notebooks([name])
        self._parameters = notebook.settings(namespace)
        namespace.update(self._parameters)
        default = Path(os.environ.get("CLSGEO_RESULTS", "results")) / notebook.name
        self.output_dir = Path(self._parameters["output_dir"] or default).expanduser()
        self._output = Output(Path(os.environ.get(STAGING) or self.output_dir))
        self._output.check()
        self._files: dict[str, bytes] = {}
        self._holds_back = False
        versions = {"clsgeo": __version__, "python": platform.python_version(), **{k: version(k) for k in _LIBRARIES}}
        self._record: dict[str, Any] = {"version": 1, "notebook": notebook.name, "parameters": self._parameters}
        self._record |= {"versions": versions, "code": code_digest(), "data": self._data_name()}
        self._record |= {"inputs": [], "answers": [], "notes": [], "tables": {}, "figures": {}}
        with warnings.catch_warnings(action="ignore"):  # it asks for widgets, which nothing here uses
            import_module("tqdm.auto")
        use_style()
        pd.set_option("display.html.use_mathjax", False, "display.width", 120, "display.max_columns", 20)

    @classmethod
    def start(cls, name: str, namespace: MutableMapping[str, Any]) -> Self:
        """Say which data the run is on. Results are held back until `finish`, so a failure costs no earlier ones."""
        run = cls(name, namespace)
        run._holds_back = True
        say(f"This run is on {run._record['data'] or 'toy data, drawn below'}.")
        return run

    def finish(self) -> None:
        """Replace the last run's results in `output_dir` by this run's. Later ones are saved at once."""
        self._holds_back = False
        record = json.dumps(self._record, indent=1, ensure_ascii=False).encode()
        self._output.write(self._files | {"run.json": record}, drop_others=True)

    def sequel(self, name: str, **changes: Any) -> None:
        """Run another notebook unseen, with these parameters, and keep its tables and figures among this run's."""
        import jupytext

        [notebook], before = find_notebooks([name]), self._record["answers"][:]
        namespace = notebook.settings(self._parameters | changes) | {"run": self, "__name__": "__main__"}
        with capture_output(stderr=False):
            for cell in jupytext.read(notebook.path).cells:
                if cell.cell_type == "code" and not _NOT_IN_A_SEQUEL & {*cell.metadata.get("tags", ())}:
                    exec(cell.source, namespace)
        self._record["answers"] = before

    def _data_name(self) -> str | None:
        data, models = self._parameters.get("data"), self._parameters.get("models")
        return ", ".join(models) if models and all(map(holds_states, models)) else data and str(data)

    def _keep(self, files: dict[str, bytes]) -> None:
        self._files |= files
        if self._files and not self._holds_back:
            self.finish()

    def _note(self, text: str) -> None:
        if text not in self._record["notes"]:
            say(f"Note: {text}")
            self._record["notes"].append(text)
            self._keep({})

    @contextmanager
    def notes(self) -> Iterator[None]:
        """Print and record the `DataWarning`s of a block."""
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", DataWarning)
            yield
        for warning in caught:
            if warning.category is DataWarning:
                self._note(str(warning.message))
            else:
                warnings.showwarning(warning.message, warning.category, warning.filename, warning.lineno)

    @cached_property
    def dataset(self) -> Dataset | None:
        """The images behind `data` and `classes`; None if `data` is a file of states."""
        data = self._parameters["data"]
        return None if holds_states(data) else self.open(data, classes=self._parameters["classes"])

    def open(self, data: Any, *, classes: Any = None) -> Any:
        """`open_dataset`, with its notes recorded. A file of states is returned as it is."""
        with self.notes():
            return data if holds_states(data) else open_dataset(data, classes=classes)

    @property
    def device(self) -> torch.device:
        """Where the parameter `device` says that models should run."""
        return pick_device(self._parameters.get("device", "auto"))

    def backbone(self, **changes: Any) -> Backbone:
        """The model of the parameters, loaded. `changes` override `load_backbone`'s arguments."""
        with self.notes():
            return load_backbone(**{k: v for k, v in self._parameters.items() if k in _MODEL_OPTIONS} | changes)

    def extract(self, data: Any, **changes: Any) -> States:
        """`clsgeo.extract` on any `data`, recorded. `changes` override its arguments.

        The model is this run's or, given `like=states`, the one that made those.
        """
        like = changes.pop("like", None)
        options = {k: v for k, v in self._parameters.items() if k in _EXTRACT_OPTIONS} | ((like and like._source) or {})
        with self.notes():
            states = extract(data, **options | changes)
        counts = {key: len(x) for key, x in states.items()}
        self._record["inputs"].append(
            {"model": states.model, "fingerprint": states.fingerprint, "split": changes.get("split"), "images": counts}
            | {"images_digest": digest(states.digests), "skipped": states.skipped}
            | {
                "credit": data.credit if isinstance(data, Dataset) else "",
                "precision": states.precision,
            }
        )
        about = {"names": states.names, "groups": states.groups, "coarse_groups": states.coarse_groups}
        self._record.setdefault("classes", about)
        self._keep({})
        return states

    def _sample(self, split: str | None, size: int | None, **changes: Any) -> States:
        saved = changes.pop("model") if holds_states(changes.get("model")) else None
        if not saved and self.dataset:
            return self.extract(self.dataset, split=split, n_per_class=size, **changes)
        if changes.keys() & {"model", "image_size"}:
            raise InputError(_NEEDS_IMAGES)
        return self.extract(
            saved or self._parameters["data"], classes=self._parameters["classes"], n_per_class=size, **changes
        )

    def _large_enough(self, *needs: tuple[States, int]) -> list[str]:
        def size(states: States, key: str) -> int:
            return len(set(states.units[key])) if states.units else len(states[key])

        keys = list(needs[0][0])
        small = [key for key in keys if any(size(states, key) < least for states, least in needs)]
        need = " training and ".join(str(least) for _, least in needs) + (" held-out" if len(needs) > 1 else "")
        need += " units" if needs[0][0].units else " images"
        if len(keys) - len(small) < 2:
            short = f" Too small: {quoted_names(small)}." if small else f" There is only {quoted_names(keys)}."
            raise InputError(
                f"This notebook needs two classes with at least {need} each.{short} Add images or classes."
            )
        if small:
            self._note(f"Set aside {quoted_names(small, len(small))}: a class needs at least {need} here.")
        return [key for key in keys if key not in small]

    def states(self, *, least: int = 4, **changes: Any) -> States:
        """The states that the parameters ask for. A class with under `least` images or units is set aside by name."""
        states = self._sample(changes.pop("split", None), self._parameters["n_per_class"], **changes)
        return states.select(self._large_enough((states, least)))

    def train_and_test(self, *, least: tuple[int, int] = (4, 2), **changes: Any) -> tuple[States, States]:
        """`n_per_class` training and `n_test_per_class` held-out images, which share no image and no unit."""
        sizes = [self._parameters[name] for name in ("n_per_class", "n_test_per_class", "seed")]
        dataset = None if holds_states(changes.get("model")) else self.dataset
        with self.notes():
            train, test, origin = train_and_test(lambda *which: self._sample(*which, **changes), dataset, *sizes)
        keys = self._large_enough((train, least[0]), (test, least[1]))
        train, test = train.select(keys), test.select(keys)
        n_train, n_test = (sum(map(len, part.values())) for part in (train, test))
        say(f"{len(keys)} classes: {n_train} training images, and {n_test} held out from {origin}.")
        return train, test

    def each_model(self, *, least: tuple[int, int] = (4, 2)) -> dict[str, tuple[States, States]]:
        """`train_and_test` for each of `models`, and for the `untrained_control`, by a short name."""
        data, models, preprocess = (self._parameters[name] for name in ("data", "models", "preprocess"))
        models = [data] if holds_states(data) and not any(map(holds_states, models)) else models
        each = self._parameters["preprocess_each"] or [preprocess] * len(models)
        if len(each) != len(models):
            raise InputError(
                f"preprocess_each has {len(each)} entries for {len(models)} models. Use None for a model's own."
            )
        short = [Path(model).name for model in models]
        sources = dict(
            zip(short if len(set(short)) == len(short) else models, zip(models, each, strict=True), strict=True)
        )
        if self._parameters["untrained_control"] and not holds_states(models[0]):
            sources["untrained"] = f"untrained:{models[0]}", each[0]
        sets = {name: self.train_and_test(least=least, model=m, preprocess=p) for name, (m, p) in sources.items()}
        keys = list(next(iter(sets.values()))[0])
        if others := [name for name, (train, _) in sets.items() if set(train) != set(keys)]:
            raise InputError(
                f"{quoted_names(others)} and the first model have different classes. Name some with `classes`."
            )
        return {name: (train.select(keys), test.select(keys)) for name, (train, test) in sets.items()}

    def images(self, states: States) -> Iterator[Any]:
        """The image behind each row of `states.stack()`."""
        if self.dataset is None:
            raise InputError(_NEEDS_IMAGES)
        return map(self.dataset.image, (file for key in states for file in states.files[key]))

    def find_class(self, name: str | None, states: States) -> str:
        """The key of the class that a parameter names; the first class if it is None."""
        return (
            next(iter(states)) if name is None else _Catalogue({k: [k] for k in states}, names=states.names).find(name)
        )

    def answer(self, text: str) -> None:
        """Print a computed statement, and put it at the top of the report."""
        say(text)
        self._record["answers"] += [text] * (text not in self._record["answers"])
        self._keep({})

    def table(self, name: str, table: pd.DataFrame, *, main: bool = False) -> None:
        """Save `name`.csv. The first `main` table is the one that a sweep combines."""
        indexed = any(level is not None for level in table.index.names)
        self._record["tables"][name] = {"main": bool(main)}
        self._keep({f"{name}.csv": csv_bytes(table.reset_index() if indexed else table)})

    def figure(self, name: str, figure: Figure, caption: str, *, main: bool = False, show: bool = True) -> None:
        """Save `name`.png and `name`.pdf, and show the figure and its caption. A `main` figure is in the report."""
        saved = _saved(figure, pdf=True)
        self._record["figures"][name] = {"caption": caption, "main": bool(main)}
        self._keep({f"{name}.{suffix}": content for suffix, content in saved.items()})
        if show:
            _show(saved["png"], caption)

    def from_record(self, name: str, caption: str) -> None:
        """Show a figure of the reproduction record. It is fixed, and does not follow the parameters."""
        _show((bundled("docs") / "figures" / f"{name}.png").read_bytes(), f"From our full-scale runs. {caption}")


def _show(png: bytes, caption: str) -> None:
    picture = Pillow.open(io.BytesIO(png))
    width = min(960, round(90 * picture.width / picture.info.get("dpi", [120])[0]))
    ipython.display(ipython.Image(_with_palette(png), width=width, alt=caption))
    styled = f'<p class="tex2jax_ignore mathjax_ignore"><em>{html.escape(caption)}</em></p>'  # a $ is no formula
    ipython.display({"text/plain": caption, "text/html": styled}, raw=True)
