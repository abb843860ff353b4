"""Prox Table 2 on every fifth class of Mini-ImageNet. Each half of the images trains the models that test the other.

Nothing is tuned. A batch never mixes the halves.
"""

from collections.abc import Iterator, Sequence
from itertools import chain, product
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from clsgeo._base import on_threads
from clsgeo.proximal import ProximalLayer

from ._fine_tuning import FROZEN_HEAD_RATE, fine_tuned
from ._folds import head, in_parallel, paired
from ._tokens import CPU, Images, backbone, blocks, embedded, encoded, kept, listed

Places = tuple[int, ...]
BATCH, ORDERS = 125, ("shuffled", "sorted")
FROZEN_PLACES: list[Places] = [
    (),
    *((t,) for t in range(2, 13, 2)),
    (1, 6, 12),
    (1, 2, 6, 7, 12),
    (1, 2, 6, 7, 9, 10, 12),
    tuple(range(1, 13)),
]
TRAINED_PLACES: list[Places] = [(), (10,), (12,)]
N_STEPS, BACKBONE_RATE = 8, 1e-4


def _name(places: Places) -> str:
    return "all" if len(places) == 12 else " ".join(map(str, places)) or "none"


def _images(folder: Path) -> Images:
    return listed(folder, n_folds=2, every=5)


def _batches(images: Images, half: int, order: str = "shuffled") -> list[np.ndarray]:
    rows = np.random.default_rng(half).permutation(np.flatnonzero(images.folds == half))
    rows = rows[np.argsort(images.labels[rows], kind="stable")] if order == "sorted" else rows
    return np.split(rows, range(BATCH, len(rows), BATCH))


def last_states(tokens: Tensor, t: int, wanted: Sequence[Places]) -> dict[Places, Tensor]:
    """From the tokens after block t, each placement's last state before any layer there. Common starts run once."""
    if t == backbone().depth:
        return dict.fromkeys(wanted, backbone().norm(tokens[:, 0]))
    found: dict[Places, Tensor] = {}
    for mixes in (False, True):
        if part := [places for places in wanted if (t in places) == mixes]:
            x = tokens.clone()
            x[:, 0] = ProximalLayer()(x[:, 0]) if mixes else x[:, 0]
            x = torch.cat([blocks()[t + 1](few) for few in x.split(8)])
            found |= last_states(x, t + 1, part)
    return found


@kept
def _frozen_states(folder: Path) -> dict[Places, np.ndarray]:
    images, _ = _images(folder), blocks()
    states = {places: np.empty((len(images.files), backbone().width), np.float32) for places in FROZEN_PLACES}

    @torch.no_grad()
    def one(rows: np.ndarray) -> None:
        for places, z in last_states(embedded(folder, [images.files[i] for i in rows]), 0, FROZEN_PLACES).items():
            states[places][rows] = z

    list(on_threads(one, [*_batches(images, 0), *_batches(images, 1)], CPU))
    return states


@torch.no_grad()
def _tested(model: torch.nn.Module, inputs: np.ndarray, images: Images, half: int, order: str) -> dict:
    right = [
        model(torch.from_numpy(inputs[rows])).argmax(1).numpy() == images.labels[rows]
        for rows in _batches(images, half, order)
    ]
    return {"order": order, "fold": half, "hits": np.concatenate(right).astype(float)}


def _frozen(folder: Path) -> Iterator[dict]:
    images, states = _images(folder), _frozen_states(folder)
    for places, half in product(FROZEN_PLACES, (0, 1)):
        layer, rows = ProximalLayer() if 12 in places else None, images.folds != half
        z, y = states[places][rows], images.labels[rows]
        model = head(layer, z, y, learning_rate=FROZEN_HEAD_RATE, batch_size=BATCH, seed=half)
        yield _tested(model, states[places], images, half, "shuffled") | {"after": _name(places)}


@kept
def _trained(folder: Path, places: Places, half: int) -> list[dict]:
    images = _images(folder)
    tokens, rows = encoded(folder, images.files)[0], images.folds != half
    z = _frozen_states(folder)[tuple(t for t in places if t < 12)]
    layer = ProximalLayer() if places else None
    options = {"n_steps": N_STEPS, "batch_size": BATCH, "backbone_learning_rate": BACKBONE_RATE, "seed": half}
    model, _ = fine_tuned(layer, places, torch.from_numpy(tokens[rows]), z[rows], images.labels[rows], **options)
    return [_tested(model, tokens, images, half, order) | {"after": _name(places)} for order in ORDERS]


def _table(results: list[dict]) -> pd.DataFrame:
    """Gains over no layer, and over the layer after block 12."""
    return pd.concat([paired(results, ["order"], "after", base).assign(against=base) for base in ("none", "12")])


def run(images: Path) -> Iterator[tuple[str, pd.DataFrame]]:
    folder = images / "mini-imagenet"
    yield "frozen", _table([*_frozen(folder)])
    encoded(folder, _images(folder).files)
    yield "trained", _table([*chain(*in_parallel(_trained, product([folder], TRAINED_PLACES, (0, 1))))])
