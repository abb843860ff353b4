"""References and held-out images that share no image and no unit."""

from collections.abc import Callable

import numpy as np

from .._base import warn
from ..data import Dataset
from ._container import States


def _without(test: States, train: States) -> States:
    """`test`, less any image whose content or unit is also in `train`."""
    keep = {key: np.ones(len(x), dtype=bool) for key, x in test.items()}
    for ours, theirs in [(test.digests, train.digests), (test.units, train.units)]:
        if ours and theirs:
            seen = {mark for marks in theirs.values() for mark in marks}
            keep = {key: mask & np.array([mark not in seen for mark in ours[key]], bool) for key, mask in keep.items()}
    if dropped := sum(int((~mask).sum()) for mask in keep.values()):
        warn(f"Left out {dropped} held-out image(s) that repeat a training image or share its unit.")
    return test.select(keep)


def train_and_test(
    extract: Callable[[str | None, int | None], States],
    dataset: Dataset | None,
    n_train: int | None,
    n_test: int | None,
    seed: int,
) -> tuple[States, States, str]:
    """The two sets, and a phrase that says where the second came from. `extract` takes a split and a sample size."""
    splits = dataset.splits if dataset else []
    held_out = next((name for name in ("test", "val") if name in splits), None)
    if "train" in splits and held_out:
        train = extract("train", n_train)
        return train, _without(extract(held_out, n_test), train), f"the {held_out} split"
    total = n_train + n_test if n_train and n_test else None
    train, test = extract(None, total).split(n_train / total if n_train and total else 0.7, seed)
    train, test = (part.select(dict.fromkeys(part, slice(n))) for part, n in [(train, n_train), (test, n_test)])
    return train, test, "a seeded split"
