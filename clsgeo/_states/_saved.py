"""Saved states in place of images: sampled alike, and given the final norm alike."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .._base import digest, warn
from ..data import _Catalogue
from ._container import SUFFIXES, States
from ._fingerprints import NORMED


def holds_states(data: Any) -> bool:
    return isinstance(data, States) or (isinstance(data, str | os.PathLike) and Path(data).suffix.lower() in SUFFIXES)


def sampled(data: Any, classes: Any, size: int | None, seed: int) -> States:
    states = data if isinstance(data, States) else States.load(data)
    keys = list(states) if classes is None else _Catalogue({k: [k] for k in states}, names=states.names).select(classes)
    if size is None:
        return states.select(keys)
    return states.select({k: np.argsort([digest(seed, name) for name in states.files[k]])[:size] for k in keys})


def normed(states: States, norm: Callable[[torch.Tensor], torch.Tensor]) -> States:
    states._arrays = {key: norm(torch.tensor(array)).numpy() for key, array in states._arrays.items()}
    states.final_norm, states.fingerprint = True, f"{states.fingerprint}{NORMED}"
    states._source = states._source and states._source | {"final_norm": True}
    return states


def layer_norm(values: dict[str, Any], x: torch.Tensor) -> torch.Tensor:
    weight, bias = (torch.tensor(values[name]) if name in values else None for name in ("weight", "bias"))
    return torch.nn.functional.layer_norm(x, x.shape[-1:], weight, bias, values["eps"])


def as_asked(states: States, final_norm: bool) -> States:
    """Saved states with or without the final norm, or a warning that they cannot be made so."""
    if final_norm and not states.final_norm:
        if states._norm:
            return normed(states, partial(layer_norm, states._norm))
        warn(
            "These saved states do not carry their model's final norm, so they are used as they are. Unless it was "
            "applied before saving, results differ from those on the images: extract them again with final_norm=True."
        )
    elif states.final_norm and not final_norm:
        warn(
            "These states were saved with final_norm=True, which cannot be undone, so they are used as they are. "
            "For the blocks' raw outputs, extract and save them without it."
        )
    return states
