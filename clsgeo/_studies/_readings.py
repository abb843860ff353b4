"""Two yardsticks for a separability table: how large a distance means nothing, and whether it knows the groups."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from sklearn.metrics import roc_auc_score

from .._base import InputError
from .._states import States
from ._separability import separability


def noise_floor(states: States, *, kernel: str = "rbf_mixture", seed: int = 0, **options: Any) -> pd.DataFrame:
    """The largest |MMD²| between two random halves of one class: a row for each layer, with `kernel`, `layer`, `floor`.

    It errs on the high side, since halves are noisier than whole classes. `options` go to `separability`.
    """
    states = states if isinstance(states, States) else States(states)
    sides = dict(zip("12", states.split(0.5, seed), strict=True))
    keys = [key for key in states if min(len(set((side.units or side.files)[key])) for side in sides.values()) >= 2]
    tables = []
    for together in (
        [keys] if keys and kernel == "rbf_shared" else [[key] for key in keys]
    ):  # its bandwidth needs all classes
        halves = {number + key: (side, key) for key in together for number, side in sides.items()}
        units = {name: side.units[key] for name, (side, key) in halves.items() if side.units} or None
        halved = States({name: side[key] for name, (side, key) in halves.items()}, units=units)
        tables.append(separability(halved, kernel=kernel, seed=seed, **options))
    if not tables:
        raise InputError("A noise floor needs a class of at least 4 images or units. Add more.")
    rows = pd.concat(tables)
    rows = rows[rows.class_a.str[1:] == rows.class_b.str[1:]]
    return rows.mmd2.abs().groupby([rows.kernel, rows.layer]).max().reset_index(name="floor")


def group_recovery(
    table: pd.DataFrame, groups: Mapping[str, Sequence[str]], *, by: Sequence[str] = ("kernel", "layer")
) -> pd.DataFrame:
    """The chance that two classes of one group are closer than two of different groups: the columns `by`, and `auc`.

    A class in no group is in one of its own. Where all pairs, or none, share a group, there is no row.
    """
    group_of, found = {key: name for name, keys in groups.items() for key in keys}, []
    for key, rows in table.groupby(list(by), sort=False):
        apart = rows.class_a.map(group_of).to_numpy() != rows.class_b.map(group_of).to_numpy()
        if apart.any() and not apart.all():
            found.append((*key, roc_auc_score(apart, rows.mmd2)))
    return pd.DataFrame(found, columns=[*by, "auc"]).astype({**table.dtypes[list(by)], "auc": float})
