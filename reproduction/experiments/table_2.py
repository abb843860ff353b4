"""Prox Table 2: the learnable layer after other blocks, on 100 classes, with every block trained."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from clsgeo.proximal import in_batches

from ..prox_paper import PLAIN
from . import _plan
from ._every_block import BATCH, Arm, head_of, trained
from ._scoring import ORDERS, paired


def _about(arm: Arm) -> dict:
    places = "all" if len(arm.after) == 12 else " ".join(map(str, arm.after))
    return {"n_epochs": arm.n_epochs, "after": "none" if arm.configuration == PLAIN else places, "fold": arm.fold}


def _tested(images: Path, arm: Arm) -> Iterator[dict]:
    """Every placement meets the same batches."""
    run = trained(images, arm)
    for order in ORDERS:
        if "logits" in run:
            logits = run["logits"][order]
        else:
            logits = in_batches(head_of(arm, run), run["states"], order=order, labels=run["labels"], batch_size=BATCH)
        right = logits.argmax(1).numpy() == run["labels"]
        yield _about(arm) | {"order": order, "hits": 1.0 * right}


def _last_loss(images: Path, arm: Arm) -> float:
    return trained(images, arm)["losses"].reshape(arm.n_epochs, -1)[-1].mean()


def run(images: Path) -> Iterator[tuple[str, pd.DataFrame]]:
    arms = _plan.table_2(images)
    results = [row for arm in arms for row in _tested(images, arm)]
    gains = [paired(results, ["n_epochs", "order"], "after", base).assign(against=base) for base in ("none", "12")]
    yield "gains", pd.concat(gains)
    yield "losses", pd.DataFrame(_about(arm) | {"last_loss": _last_loss(images, arm)} for arm in arms)
