"""From a name or a module to a backbone."""

import copy
import json
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from .._base import InputError, warn, whole_number
from ._backbone import Backbone
from ._locate import DEFAULT_MODEL, PINNED, Checkpoint, folder_of, folder_on_disk, locate, processor_folder
from ._preprocess import HOW_TO_GIVE, Preprocess, as_function, behaviour


def _from_files(checkpoint: Checkpoint, name: str, notes: list[str]) -> nn.Module:
    config = {} if checkpoint.architecture else json.loads((checkpoint.path / "config.json").read_bytes())
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)  # decides the weights of an untrained model
        if checkpoint.architecture or "architecture" in config:
            from . import _timm

            return _timm.load(checkpoint, notes)
        from . import _transformers

        return _transformers.load(checkpoint.path, config, name, checkpoint.untrained)


def _unwrapped(module: Any) -> nn.Module:
    """The model inside torch.compile, DataParallel and its kin, or PEFT, whose adapters stay in its layers."""
    if hasattr(type(module), "get_base_model"):
        return _unwrapped(module.get_base_model())
    inside = dict(module.named_children())
    return _unwrapped(*inside.values()) if list(inside) in (["module"], ["_orig_mod"]) else module


def _adapters(module: nn.Module) -> list[object]:
    """Which of PEFT's adapters act, and how strongly. The weights alone do not say."""
    layers = [part for part in module.modules() if hasattr(part, "disable_adapters") and hasattr(part, "base_layer")]
    return [(part.active_adapters, part.disable_adapters, getattr(part, "scaling", None)) for part in layers]


def _wrapped(module: Any, image_size: int | None, crop_positions: bool) -> Backbone:
    module = getattr(module, "timm_model", module)
    if hasattr(getattr(module, "config", None), "model_type"):
        from ._transformers import TransformersBackbone

        return TransformersBackbone(module)
    from ._timm import TimmBackbone

    return TimmBackbone(module, image_size, crop_positions)


def _processor(folder: Path | None, name: object) -> Any:
    from ._transformers import default_processor, load_processor

    if folder and (place := processor_folder(folder)):
        return load_processor(place)
    if folder and folder.name == PINNED[DEFAULT_MODEL]:  # cached without that file, and the Hub is out of reach
        return default_processor()
    raise InputError(f"{name} does not say how to preprocess images. {HOW_TO_GIVE}")


def _preprocessing(backbone: Backbone, name: str, origin: object, given: Any, size: int | None) -> Preprocess:
    """`given` if there is one, else the model's own. `origin` is its folder, or the name it was loaded by, if any."""

    def own(find: Callable[[str], Path | None]) -> Preprocess:
        if not (carried := backbone._own_preprocessing()):
            carried = _processor(find(str(origin)) if origin else None, name)
        return as_function(carried, size, backbone._channels)

    if given is None:
        return own(partial(folder_of, weights=False))
    if isinstance(given, str | os.PathLike):
        given = _processor(folder_of(str(given), weights=False), given)
    chosen = as_function(given, size, backbone._channels)
    with suppress(Exception):  # its own may be missing or unusable, which is why another is given
        if behaviour(own(folder_on_disk)) != behaviour(chosen):
            backbone._notes.append(
                f"preprocess= overrides the preprocessing that {name} carries. Leave it out to use the model's own."
            )
    return chosen


def load_backbone(
    model: Any = DEFAULT_MODEL,
    *,
    revision: str | None = None,
    image_size: int | None = None,
    crop_positions: bool = False,
    preprocess: Any = None,
) -> Backbone:
    """A frozen float32 backbone on the CPU, with its own preprocessing. docs/models.md lists what `model` may be.

    A loaded module is copied, so the original keeps its mode, device and weights.
    """
    backbone = load_quietly(model, revision, image_size, crop_positions, preprocess)
    for note in backbone._notes:
        warn(note)
    return backbone


def load_quietly(
    model: Any, revision: str | None, image_size: int | None, crop_positions: bool, preprocess: Any
) -> Backbone:
    if image_size is not None:
        image_size = whole_number("image_size", image_size, 1)
    folder = None
    notes: list[str] = []
    if isinstance(model, str | os.PathLike):
        name, checkpoint = str(model), locate(str(model), revision)
        module, folder = _from_files(checkpoint, name, notes), checkpoint.path
    elif isinstance(model, nn.Module):
        module = copy.deepcopy(_unwrapped(model))
        name = type(module).__name__
    else:
        raise InputError(f"model must be a Hub id, a folder, or a transformers or timm module, not {model!r:.60}.")
    backbone = _wrapped(module.cpu().float(), image_size, crop_positions)
    backbone._notes += notes
    backbone._settings += _adapters(module)
    if image_size and image_size < backbone._patch_size:
        raise InputError(f"image_size={image_size} is smaller than one patch. Use at least {backbone._patch_size}.")
    backbone._source = {
        "model": name if folder else None,
        "revision": revision,
        "image_size": image_size,
        "preprocess": str(preprocess) if isinstance(preprocess, os.PathLike) else preprocess,
    }
    if image_size and crop_positions:
        if image_size > (largest := min(backbone._trained_size)):
            raise InputError(f"crop_positions needs an image_size of at most {largest}, not {image_size}. Lower it.")
        backbone._crops_positions = backbone._source["crop_positions"] = True
        backbone._settings.append("cropped positions")
    origin: object = folder or getattr(module, "name_or_path", "")
    # Kept out of the module tree, even if it is a Module itself.
    backbone.__dict__["_preprocess"] = _preprocessing(backbone, name, origin, preprocess, image_size)
    return backbone.eval().requires_grad_(False)
