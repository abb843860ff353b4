"""Describing a model without loading it again."""

import json
import os
import re
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from torch import nn

from .._base import InputError, Store, digest, file_digest, warn
from . import _load
from ._backbone import Backbone
from ._locate import locate
from ._preprocess import behaviour


@dataclass(frozen=True)
class ModelSummary:
    """What extraction must know of a model before it knows whether anything is left to compute."""

    weights: str
    """A hash of the weights and the input size: the same on any machine."""
    preprocessing: str
    """A hash of what the preprocessing does, to the last bit."""
    labels: list[str] | None
    named_outputs: bool
    depth: int
    width: int
    tokens: int
    norm: dict[str, Any] | None
    """The weight, bias and eps of the final norm, if that is a LayerNorm."""
    notes: list[str]


def _layer_norm(norm: nn.Module) -> dict[str, Any] | None:
    if not isinstance(norm, nn.LayerNorm):
        return None
    return {name: values.tolist() for name, values in norm.named_parameters()} | {"eps": norm.eps}


def describe(backbone: Backbone) -> ModelSummary:
    preprocessing, shape = behaviour(backbone._preprocess)
    if (channels := backbone._channels) != shape[0]:
        fix = (
            f"{{'size': {shape[1]}, 'mean': 0.5, 'std': 0.5}} with its own mean and std"
            if channels == 1
            else "a transform"
        )
        raise InputError(
            f"The model takes {channels} channel(s), and its preprocessing gives {shape[0]}. Give preprocess={fix}."
        )
    try:
        with torch.no_grad():
            tokens = backbone.embed(torch.zeros(1, *shape, device=next(backbone.parameters()).device)).shape[1]
    except (AssertionError, RuntimeError, ValueError) as error:
        raise InputError(
            f"The model cannot take images of shape {shape} ({error}). Set image_size to match."
        ) from error
    return ModelSummary(
        weights=digest(backbone._weights_digest(), shape)[:32],
        preprocessing=preprocessing,
        labels=backbone.labels,
        named_outputs=backbone._named_outputs,
        depth=backbone.depth,
        width=backbone.width,
        tokens=tokens,
        norm=_layer_norm(backbone._norm),
        notes=backbone._notes,
    )


def open_model(model: Any, revision: str | None, **options: Any) -> tuple[ModelSummary, Callable[[], Backbone]]:
    """The model's summary, and a function that loads the model. Files seen before are described from the cache."""
    load = cache(lambda: _load.load_quietly(model, revision, **options))
    if isinstance(model, str | os.PathLike) and isinstance(options["preprocess"], dict | None):
        code = [file_digest(path) for path in sorted(Path(__file__).parent.glob("*.py"))]
        libraries = [version(name) for name in ("transformers", "timm", "torchvision", "pillow")]
        key = digest(str(model), locate(str(model), revision).digest(), options, libraries, code)
        if (known := (summaries := Store("models")).read_json(key)) is None:
            summaries.write_json(key, known := asdict(describe(load())))
        summary = ModelSummary(**known)
    else:
        summary = describe(load())
    for note in summary.notes:
        warn(note)
    return summary, load


def portable(model: Any, preprocess: Any) -> dict[str, Any] | None:
    """These two arguments as JSON that means the same in any working directory; None if either is a live object."""

    def anchored(name: object) -> str:
        _, prefix, rest = re.split(r"^((?:untrained:)?(?:timm:[^:]+:)?)", str(name), maxsplit=1)
        return prefix + (str(path.absolute()) if (path := Path(rest).expanduser()).exists() else rest)

    if isinstance(preprocess, str | os.PathLike):
        preprocess = anchored(preprocess)
    if not isinstance(model, str | os.PathLike) or not isinstance(preprocess, str | dict | None):
        return None
    return {"model": anchored(model), "preprocess": json.loads(json.dumps(preprocess, default=lambda x: x.tolist()))}
