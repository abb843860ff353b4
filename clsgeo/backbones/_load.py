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


def _from_files(checkpoint: Checkpoint, name: str) -> nn.Module:
    config = {} if checkpoint.architecture else json.loads((checkpoint.path / "config.json").read_bytes())
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)  # decides the weights of an untrained model
        if checkpoint.architecture or "architecture" in config:
            from . import _timm

            return _timm.load(checkpoint)
        from . import _transformers

        return _transformers.load(checkpoint.path, config, name, checkpoint.untrained)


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


def _preprocessing(backbone: Backbone, name: str, folder: Path | None, given: Any, size: int | None) -> Preprocess:
    """`given` if there is one, else the model's own. A loaded module's own is where it was loaded from."""
    origin = "" if folder else getattr(backbone._model, "name_or_path", "")

    def own(find: Callable[[str], Path | None]) -> Preprocess:
        return as_function(backbone._own_preprocessing() or _processor(find(origin) if origin else folder, name), size)

    if given is None:
        return own(partial(folder_of, weights=False))
    if isinstance(given, str | os.PathLike):
        given = _processor(folder_of(str(given), weights=False), given)
    chosen = as_function(given, size)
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
    if isinstance(model, str | os.PathLike):
        name, checkpoint = str(model), locate(str(model), revision)
        module, folder = _from_files(checkpoint, name), checkpoint.path
    elif isinstance(model, nn.Module):
        module = copy.deepcopy(getattr(model, "_orig_mod", model))
        name = type(module).__name__
    else:
        raise InputError(f"model must be a Hub id, a folder, or a transformers or timm module, not {model!r:.60}.")
    backbone = _wrapped(module.cpu().float(), image_size, crop_positions)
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
    # Kept out of the module tree, even if it is a Module itself.
    backbone.__dict__["_preprocess"] = _preprocessing(backbone, name, folder, preprocess, image_size)
    return backbone.eval().requires_grad_(False)
