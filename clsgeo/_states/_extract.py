"""From images to [CLS] states, through the cache."""

import hashlib
import os
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from .._base import (
    MARK,
    InputError,
    Store,
    digest,
    native_bfloat16,
    on_dask,
    on_threads,
    pick_device,
    progress,
    quoted_names,
    unknown_name,
    warn,
    whole_number,
)
from ..backbones import _DEFAULT_MODEL, Backbone, _ModelSummary, _open_model, _portable
from ..data import (
    Dataset,
    _decode,
    _Item,
    _pixels_key,
    _Range,
    _scale_of,
    _UnreadableImage,
    _warn_if_scales_differ,
    open_dataset,
)
from ._container import States
from ._encoder import PRECISIONS, Encoder, Entry, choose_precision
from ._outputs import model_outputs
from ._saved import as_asked, holds_states, layer_norm, normed, sampled

MAX_STATE_BYTES = 16 * 10**9
TOKENS_A_BATCH = {"float32": 800, "bfloat16": 1600, "gpu": 12800}
LONG = 500 * 12 * 197 * 768**2  # images x blocks x tokens x width²: a minute or two of a laptop
_HINT = (
    "Extracting {:,} images in float32. With precision='auto' this device would use bfloat16, which on a CPU saves "
    "over half the time, and moves ViT-Base's states by under 1% of their spread."
)


def _encode(shared: tuple[Encoder, _Range | None], contents: dict[str, bytes]) -> dict[str, Entry | str]:
    """For each image its entry, or the reason why it has none."""
    encoder, intensity_range = shared
    results: dict[str, Entry | str] = {}
    pixels = {}
    for key, content in contents.items():
        try:
            pixels[key] = encoder.backbone.pixels([_decode(content, intensity_range)])
        except _UnreadableImage as error:
            results[key] = str(error)
    if pixels:
        results |= zip(pixels, encoder(torch.cat(list(pixels.values()))), strict=True)
    return results


@dataclass
class _Extraction:
    """Entries by image content: from the cache where they are, computed where they are not."""

    summary: _ModelSummary
    load: Callable[[], Backbone]
    dataset: Dataset
    device: Any
    precision: str
    scheduler: Any

    def __post_init__(self) -> None:
        model = digest(self.summary.weights, self.summary.preprocessing)[:32]
        self.store = Store("states", model if self.precision == "float32" else f"{model}-{self.precision}")
        self.entries: dict[str, Entry] = {}
        self.keys: dict[str, str] = {}
        self.stored_as: dict[str, str] = {}
        self.scales: dict[_Range | None, str] = {}
        self.failed: dict[str, str] = {}

    def sample(self, queues: dict[str, list[_Item]], size: int | None) -> dict[str, list[_Item]]:
        """The first `size` readable images of each queue."""
        while True:
            chosen = {key: [i for i in queue if i.name not in self.failed][:size] for key, queue in queues.items()}
            new = [item for items in chosen.values() for item in items if item.name not in self.keys]
            if not new:
                _warn_if_scales_differ(self.scales)
                return chosen
            self._compute(self._look_up(new))

    def _look_up(self, items: list[_Item]) -> dict[str, list[_Item]]:
        missing = defaultdict(list)
        for item in items:
            try:
                key = hashlib.sha256(content := item.read()).hexdigest()
            except _UnreadableImage as error:
                self.failed[item.name] = str(error)
                continue
            self.keys[item.name] = key
            self.stored_as[key] = _pixels_key(content, key, self.dataset._intensity_range)
            self.scales[self.dataset._intensity_range or _scale_of(content)] = item.name
            if entry := self.entries.get(key) or self.store.read_arrays(self.stored_as[key]):
                self.entries[key] = entry
            else:
                missing[key].append(item)
        return missing

    def _could_be_faster(self, count: int, device: torch.device) -> bool:
        work = count * self.summary.depth * self.summary.tokens * self.summary.width**2
        long = work >= LONG * (1 if device.type == "cpu" else 50)
        return long and self.precision == "float32" and not self.scheduler and native_bfloat16(device)

    def _compute(self, missing: dict[str, list[_Item]]) -> None:
        if not missing:
            return
        summary, keys = self.summary, list(missing)
        device = torch.device("cpu") if self.scheduler else pick_device(self.device)
        size = max(1, TOKENS_A_BATCH[self.precision if device.type == "cpu" else "gpu"] // summary.tokens)
        shared = Encoder(self.load(), self.device, self.precision, size), self.dataset._intensity_range
        tasks = ({key: missing[key][0].read() for key in keys[i : i + size]} for i in range(0, len(keys), size))
        results: Iterator[dict[str, Entry | str]]
        if self.scheduler:
            results = on_dask(_encode, shared, tasks, self.scheduler)
        else:
            results = on_threads(partial(_encode, shared), tasks, device)
        with progress(len(keys), "extracting", "image") as bar:
            if not bar.disable and self._could_be_faster(len(keys), device):
                bar.write(MARK + _HINT.format(len(keys)), file=sys.stderr)
            for result in results:
                for key, entry in result.items():
                    if isinstance(entry, str):
                        self.failed |= {item.name: entry for item in missing[key]}
                    else:
                        self.entries[key] = entry
                        self.store.write_arrays(self.stored_as[key], entry)
                bar.update(len(result))


def _report(states: States, asked: int | None) -> None:
    """Say what was skipped, which classes fell short, and which images are there twice."""
    if lost := {name: reason for name, reason in states.skipped.items() if reason != "not an image"}:
        first = {reason: name for name, reason in reversed(lost.items())}
        common = Counter(lost.values()).most_common(5)
        details = "; ".join(f"{first[why]!r}{f' and {n - 1} more' if n > 1 else ''}: {why}" for why, n in common)
        warn(f"Skipped {len(lost)} file(s). {details}.")
    if short := [f"{key} ({len(x)})" for key, x in states.items() if len(x) < (asked or 1)]:
        warn(f"Fewer than {asked or 1} image(s) in {quoted_names(short)}: using what there is.")
    copies = defaultdict(list)
    for key, digests in (states.digests or {}).items():
        for name, content in zip(states.files[key], digests, strict=True):
            copies[content].append((key, name))
    if twins := sorted((c for c in copies.values() if len(c) > 1), key=lambda c: -len(dict(c))):
        across = sum(len(dict(c)) > 1 for c in twins)
        warn(
            f"{len(twins)} set(s) of identical images, {across} of them across classes, such as "
            f"{quoted_names(name for _, name in twins[0])}. `clsgeo inspect` lists them all."
        )


def extract(
    data: Any,
    model: Any = _DEFAULT_MODEL,
    *,
    classes: Any = None,
    n_per_class: int | None = None,
    split: str | None = None,
    seed: int = 0,
    revision: str | None = None,
    image_size: int | None = None,
    crop_positions: bool = False,
    preprocess: Any = None,
    device: str | torch.device = "auto",
    precision: str = "float32",
    final_norm: bool = False,
    scheduler: Any = None,
) -> States:
    """The [CLS] state c_t(x) of every image x after every block t, by class.

    Args:
        data: anything that `open_dataset` takes, or saved states (`.npz`, `.safetensors`).
        model: a Hub id, a local folder, or a loaded transformers or timm module.
        classes: the classes to use, in order; all by default.
        n_per_class: the size of a seeded sample of each class. A larger sample contains a smaller one.
        split: by default `train` if there is one, else all. `"all"` is every split.
        seed: decides the sample.
        revision: the Hub revision. The models that the notebooks use are pinned by default.
        image_size: the side of the square that the model sees, if not its own.
        crop_positions: give a smaller `image_size` the middle of the position embeddings, and do not interpolate them.
        preprocess: preprocessing for a model that carries none. Overriding a model's own gives a warning.
        device: where the model runs.
        precision: `"float32"`; `"bfloat16"`, which is faster and a little less exact, and is refused on a device that
            would emulate it; or `"auto"`, the fastest that the device does natively. The states are float32 arrays.
        final_norm: apply the model's final norm to every layer. By default the states are the blocks' raw outputs.
            Saved states carry the norm, so this works on them too.
        scheduler: a Dask `Client` or address, to spread the work over its workers.
    """
    size = None if n_per_class is None else whole_number("n_per_class", n_per_class, 1)
    seed = whole_number("seed", seed, 0)
    if precision not in PRECISIONS:
        raise unknown_name("precision", precision, PRECISIONS)
    if holds_states(data):
        if split not in (None, "all"):
            raise InputError("Saved states have no splits. Leave out `split`.")
        states = as_asked(sampled(data, classes, size, seed), final_norm)
        _report(states, size)
        return states
    precision = choose_precision(precision, device, scheduler)
    dataset = open_dataset(data, classes=classes)
    queues = dataset._queues(split, seed)
    summary, load = _open_model(
        model, revision, image_size=image_size, crop_positions=crop_positions, preprocess=preprocess
    )
    count = sum(len(queue[:size]) for queue in queues.values())
    if 4 * count * summary.depth * summary.width > MAX_STATE_BYTES:
        raise InputError(f"The states of {count:,} images need over {MAX_STATE_BYTES // 10**9} GB. Lower n_per_class.")
    work = _Extraction(summary, load, dataset, device, precision, scheduler)
    chosen = work.sample(queues, size)
    if not any(chosen.values()):
        raise InputError(
            f"No image could be read ({quoted_names(f'{k}: {v}' for k, v in work.failed.items())}). Check the data."
        )
    keys = {key: [work.keys[item.name] for item in items] for key, items in chosen.items()}

    def column(name: str, *shape: int) -> dict[str, np.ndarray]:
        return {c: np.array([work.entries[k][name] for k in keys[c]], np.float32).reshape(-1, *shape) for c in keys}

    arrays = column("states", summary.depth, summary.width)
    has_units = any(item.unit for items in chosen.values() for item in items)
    units = {key: [item.unit or item.name for item in items] for key, items in chosen.items()} if has_units else None
    about = dataset._classes
    states = States(arrays, units=units, names=about.names, groups=about.groups, coarse_groups=about.coarse_groups)
    states.files, states.digests = {key: [item.name for item in items] for key, items in chosen.items()}, keys
    states.logits = column("logits", len(summary.labels)) if summary.labels else None
    states.outputs = model_outputs(dataset, summary.labels, summary.named_outputs)
    states.model = str(model) if isinstance(model, str | os.PathLike) else type(model).__name__
    states.fingerprint = f"{summary.weights}.{summary.preprocessing[:12]}"
    states.final_norm, states.precision, states._norm = False, precision, summary.norm
    if source := _portable(model, preprocess):
        states._source = source | {
            "revision": revision,
            "image_size": image_size and int(image_size),
            "crop_positions": bool(crop_positions),
            "precision": "auto" if precision == "bfloat16" else precision,  # the next machine may have none
            "final_norm": False,
        }
    states.skipped = dataset.skipped | work.failed
    if final_norm:
        states = normed(states, partial(layer_norm, summary.norm) if summary.norm else load().cpu().norm)
    _report(states, size)
    return states
