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
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
import torch
from matplotlib.figure import Figure

from . import __version__
from ._base import DataWarning, InputError, code_digest, digest, pick_device, quoted_names
from ._batch import Output, csv_bytes, find_notebooks, parse
from ._states import States, extract, holds_states, train_and_test
from .backbones import Backbone, load_backbone
from .data import Dataset, _Catalogue, open_dataset
from .plots import use_style

__all__ = ["Run", "say"]

_LIBRARIES = ("torch", "torchvision", "transformers", "timm", "numpy", "scipy", "scikit-learn", "pandas", "pillow")
_NEEDS_IMAGES = "This notebook needs images, and `data` is a file of states. Give the images instead."
_MODEL_OPTIONS = ("model", "revision", "image_size", "crop_positions", "preprocess")
_EXTRACT_OPTIONS = (*_MODEL_OPTIONS, "seed", "device", "scheduler")


def say(text: str) -> None:
    """Print a computed statement, wrapped."""
    print(textwrap.fill(text, 110))


class Run:
    """One run of the notebook `name`.

    `namespace` is the notebook's `globals()`. Its parameters are checked and given their types in place, because
    papermill delivers `false` and `0.9,0.95` as text. Results go to `output_dir`, by default `results/<name>`.
    """

    output_dir: Path
    """Where the tables, figures and record go."""

    def __init__(self, name: str, namespace: MutableMapping[str, Any]) -> None:
        [notebook] = find_notebooks([name])
        self._parameters = {key: parse(key, namespace.get(key, p.default)) for key, p in notebook.parameters.items()}
        namespace.update(self._parameters)
        default = Path(os.environ.get("CLSGEO_RESULTS", "results")) / notebook.name
        self.output_dir = Path(self._parameters["output_dir"] or default).expanduser()
        self._output = Output(self.output_dir)
        self._output.clear()
        self._record: dict[str, Any] = {
            "version": 1,
            "notebook": notebook.name,
            "parameters": self._parameters,
            "versions": {
                "clsgeo": __version__,
                "python": platform.python_version(),
                **{k: version(k) for k in _LIBRARIES},
            },
            "code": code_digest(),
            "inputs": [],
            "notes": [],
            "tables": {},
            "figures": {},
        }
        self._save_record()
        with warnings.catch_warnings(action="ignore"):  # it asks for widgets, which nothing here uses
            import_module("tqdm.auto")
        use_style()
        pd.set_option("display.html.use_mathjax", False, "display.width", 120, "display.max_columns", 20)

    def _save_record(self) -> None:
        self._output.write("run.json", json.dumps(self._record, indent=1, ensure_ascii=False))

    def _note(self, text: str) -> None:
        if text not in self._record["notes"]:
            say(f"Note: {text}")
            self._record["notes"].append(text)
            self._save_record()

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
        return None if holds_states(data) else open_dataset(data, classes=self._parameters["classes"])

    @property
    def device(self) -> torch.device:
        """Where the parameter `device` says that models should run."""
        return pick_device(self._parameters.get("device", "auto"))

    def backbone(self, **changes: Any) -> Backbone:
        """The model of the parameters, loaded. `changes` override `load_backbone`'s arguments."""
        return load_backbone(**{k: v for k, v in self._parameters.items() if k in _MODEL_OPTIONS} | changes)

    def extract(self, data: Any, **changes: Any) -> States:
        """`clsgeo.extract` on any `data` with this run's model, recorded. `changes` override its arguments."""
        options = {k: v for k, v in self._parameters.items() if k in _EXTRACT_OPTIONS}
        with self.notes():
            states = extract(data, **options | changes)
        counts = {key: len(x) for key, x in states.items()}
        self._record["inputs"].append(
            {"model": states.model, "fingerprint": states.fingerprint, "split": changes.get("split"), "images": counts}
            | {"images_digest": digest(states.digests), "skipped": states.skipped}
            | {"credit": self.dataset.credit if self.dataset else ""}
        )
        about = {"names": states.names, "groups": states.groups, "coarse_groups": states.coarse_groups}
        self._record.setdefault("classes", about)
        self._save_record()
        return states

    def _sample(self, split: str | None, size: int | None, **changes: Any) -> States:
        if self.dataset:
            return self.extract(self.dataset, split=split, n_per_class=size, **changes)
        if changes.keys() & {"model", "image_size"}:
            raise InputError(_NEEDS_IMAGES)
        changes.pop("final_norm", None)  # saved states are used as they are
        return self.extract(self._parameters["data"], classes=self._parameters["classes"], n_per_class=size, **changes)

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
        states = self._sample(None, self._parameters["n_per_class"], **changes)
        return states.select(self._large_enough((states, least)))

    def train_and_test(self, *, least: tuple[int, int] = (4, 2), **changes: Any) -> tuple[States, States]:
        """`n_per_class` training and `n_test_per_class` held-out images, which share no image and no unit."""
        sizes = [self._parameters[name] for name in ("n_per_class", "n_test_per_class", "seed")]
        with self.notes():
            train, test, origin = train_and_test(lambda *which: self._sample(*which, **changes), self.dataset, *sizes)
        keys = self._large_enough((train, least[0]), (test, least[1]))
        train, test = train.select(keys), test.select(keys)
        n_train, n_test = (sum(map(len, part.values())) for part in (train, test))
        say(f"{len(keys)} classes: {n_train} training images, and {n_test} held out from {origin}.")
        return train, test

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

    def table(self, name: str, table: pd.DataFrame, *, main: bool = False) -> None:
        """Save `name`.csv. The `main` table is the one that a sweep combines."""
        indexed = any(level is not None for level in table.index.names)
        self._output.write(f"{name}.csv", csv_bytes(table.reset_index() if indexed else table))
        self._record["tables"][name] = {"main": main}
        self._save_record()

    def figure(self, name: str, figure: Figure, caption: str, *, main: bool = False) -> None:
        """Save `name`.png and `name`.pdf, and show the figure and its caption. A `main` figure opens the report."""
        from IPython.display import Image, display
        from PIL import Image as Pillow

        pdf, png, small = io.BytesIO(), io.BytesIO(), io.BytesIO()
        figure.savefig(png, format="png", dpi=150, bbox_inches="tight")
        figure.set_layout_engine("none")  # laid out once is enough
        figure.savefig(pdf, format="pdf", bbox_inches="tight", metadata={"CreationDate": None})
        plt.close(figure)
        self._output.write(f"{name}.png", png.getvalue())
        self._output.write(f"{name}.pdf", pdf.getvalue())
        self._record["figures"][name] = {"caption": caption, "main": main}
        self._save_record()
        # The copy inside the notebook has a palette, which makes it a third of the size.
        Pillow.open(png).convert("RGB").quantize(256, Pillow.Quantize.MAXCOVERAGE).save(small, "PNG")
        display(Image(small.getvalue(), width=min(960, round(90 * figure.get_figwidth())), alt=caption))
        styled = f'<p class="tex2jax_ignore mathjax_ignore"><em>{html.escape(caption)}</em></p>'  # a $ is no formula
        display({"text/plain": caption, "text/html": styled}, raw=True)
