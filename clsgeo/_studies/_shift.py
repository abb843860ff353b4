"""A two-sample test at every layer, with one p-value over them all."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from .._base import InputError, warn, whole_number
from .._states import States, as_layers, fingerprint_of
from ..rkhs import _Pair, _Sample, gaussian_kernel, median_distance

MAX_IMAGES, MAX_PERMUTATIONS = 20_000, 10_000
STRIP = 1024  # rows of the Gram matrix at a time


def _side(states: Any, name: str) -> _Sample:
    """All of one side's images, whatever their classes. An image in no unit is a unit of its own."""
    states = States(states) if isinstance(states, Mapping) and not isinstance(states, States) else states
    x = as_layers(states.stack()[0] if isinstance(states, States) else states, f"{name} states")
    named = isinstance(states, States) and states.units
    units = [u for key in states for u in named[key]] if named else [f"\0{name}{i}" for i in range(len(x))]
    if len(set(units)) < 2:
        raise InputError(f"The {name} side has {len(set(units))} image(s) or unit(s), and needs 2. Add more.")
    return _Sample(name, torch.tensor(x).transpose(0, 1), units)


def _permuted_mmd2(x: Tensor, is_old: Tensor, units: Tensor) -> Tensor:
    """Eq. 10, over pairs from different units, for each labelling: `is_old` is (images, labellings)."""
    sigma = median_distance(x[np.random.default_rng(0).permutation(len(x))[:2000]]) or 1  # it sees no label
    sums = x.new_zeros(3, is_old.shape[1])
    pairs = torch.zeros_like(sums)
    in_unit = x.new_zeros(int(units.max()) + 1, is_old.shape[1]).index_add_(0, units, is_old)
    for rows in torch.arange(len(x)).split(STRIP):
        apart, old = units[rows, None] != units, is_old[rows]
        k = (gaussian_kernel(x[rows], x, sigma) - 1) * apart  # MMD ignores the constant
        counts = is_old.sum(0) - in_unit[units[rows]], apart.sum(1, keepdim=True)
        for total, (to_old, to_all) in [(sums, (k @ is_old, k.sum(1, keepdim=True))), (pairs, counts)]:
            total += torch.stack([old * to_old, (1 - old) * (to_all - to_old), (1 - old) * to_old]).sum(1)
    within_old, within_new, across = sums / pairs
    return within_old + within_new - 2 * across


def shift(old: Any, new: Any, *, n_permutations: int = 999, seed: int = 0) -> pd.DataFrame:
    """Do two sets of images differ, and at which layers? Labels are ignored, and units are kept whole.

    Each side is `States`, or an array (images, width) or (images, layers, width). The kernel is one Gaussian at each
    layer's pooled median distance.

    Returns:
        A row for each layer: `layer`, `mmd2`, `z` (MMD² in standard deviations of its permuted values), `p_value` and
        `p_adjusted`. The last controls the family-wise error, so its minimum is the p-value over all layers.
    """
    fingerprint_of([old, new])
    if len({getattr(side, "precision", None) for side in (old, new)} - {None}) > 1:
        warn("The two sides were extracted in different precisions, which alone can look like a shift. Use one.")
    pair = _Pair(_side(old, "old"), _side(new, "new"))
    if pair.a.x.shape[::2] != pair.b.x.shape[::2]:
        shapes = " and ".join(str(tuple(side.x.shape[::2])) for side in (pair.a, pair.b))
        raise InputError(f"The old and new states have (layers, width) {shapes}. Extract both with one model.")
    if len(pair.units) > MAX_IMAGES or whole_number("n_permutations", n_permutations, 1) > MAX_PERMUTATIONS:
        raise InputError(f"shift takes up to {MAX_IMAGES:,} images and {MAX_PERMUTATIONS:,} permutations. Use fewer.")
    # One shuffle serves every layer, so the shuffles keep the layers' dependence.
    is_old = torch.from_numpy(pair.permutations(n_permutations, whole_number("seed", seed, 0)).T).double()
    mmd2 = np.stack([_permuted_mmd2(x.double(), is_old, torch.from_numpy(pair.units)).numpy() for x in pair.x])
    z = (mmd2 - mmd2.mean(1, keepdims=True)) / mmd2.std(1, keepdims=True).clip(1e-12)
    observed = z[:, :1] - 1e-6  # rounding must not break a tie in our favour
    table = {"layer": np.arange(1, len(z) + 1), "mmd2": mmd2[:, 0], "z": z[:, 0]}
    # Each layer is compared with the largest z of any layer under each shuffle (Westfall and Young).
    return pd.DataFrame(table | {"p_value": (z >= observed).mean(1), "p_adjusted": (z.max(0) >= observed).mean(1)})
