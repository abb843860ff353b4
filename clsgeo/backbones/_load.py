"""Loading a backbone, and describing one without loading it again."""

import copy
import json
import os
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from torch import nn

from .._base import InputError, Store, digest, file_digest, whole_number
from ._backbone import Backbone
from ._locate import DEFAULT_MODEL, PINNED, Checkpoint, folder_of, locate, processor_folder
from ._preprocess import HOW_TO_GIVE, as_function, behaviour


def _from_files(checkpoint: Checkpoint, name: str) -> nn.Module:
    if checkpoint.architecture:
        from . import _timm

        if checkpoint.untrained:
            return _timm.load(checkpoint.architecture, untrained=True)
        return _timm.load_weights_file(checkpoint.architecture, checkpoint.path)
    config = json.loads((checkpoint.path / "config.json").read_bytes())
    if "architecture" in config:
        from . import _timm

        return _timm.load(f"local-dir:{checkpoint.path}", checkpoint.untrained)
    from . import _transformers

    return _transformers.load(checkpoint.path, config, name, checkpoint.untrained)


def _wrapped(module: Any, image_size: int | None, crop_positions: bool) -> tuple[Backbone, Any]:
    """The backbone, and the preprocessing that the module itself carries, if any."""
    module = getattr(module, "timm_model", module)
    if hasattr(getattr(module, "config", None), "model_type"):
        from ._transformers import TransformersBackbone

        return TransformersBackbone(module), None
    from ._timm import TimmBackbone

    backbone = TimmBackbone(module, image_size, crop_positions)
    return backbone, backbone.own_preprocessing()


def _processor(folder: Path | None, name: object) -> Any:
    from ._transformers import default_processor, load_processor

    if folder and (place := processor_folder(folder)):
        return load_processor(place)
    if folder and folder.name == PINNED[DEFAULT_MODEL]:  # cached without that file, and the Hub is out of reach
        return default_processor()
    raise InputError(f"{name} does not say how to preprocess images. {HOW_TO_GIVE}")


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
    backbone, own = _wrapped(module.cpu().float(), image_size, crop_positions)
    if image_size and image_size < backbone._patch_size:
        raise InputError(f"image_size={image_size} is smaller than one patch. Use at least {backbone._patch_size}.")
    named = isinstance(preprocess, str | os.PathLike)
    backbone._source = {
        "model": name if folder else None,
        "revision": revision,
        "image_size": image_size,
        "preprocess": str(preprocess) if named else preprocess,
    }
    if image_size and crop_positions:
        if image_size > (largest := min(backbone._trained_size)):
            raise InputError(f"crop_positions needs an image_size of at most {largest}, not {image_size}. Lower it.")
        backbone._crops_positions = backbone._source["crop_positions"] = True
        backbone._settings.append("cropped positions")
    if named:
        preprocess = _processor(folder_of(str(preprocess), weights=False), preprocess)
    if preprocess is None and own is None:
        if folder is None and (origin := getattr(module, "name_or_path", "")):
            folder = folder_of(origin, weights=False)
        own = _processor(folder, name)
    # Kept out of the module tree, even if it is a Module itself.
    backbone.__dict__["_preprocess"] = as_function(own if preprocess is None else preprocess, image_size)
    return backbone.eval().requires_grad_(False)


@dataclass(frozen=True)
class ModelSummary:
    """What extraction must know of a model before it knows whether anything is left to compute."""

    fingerprint: str
    """The same for the same weights and input size, on any machine."""
    cache_key: str
    """The fingerprint and the exact preprocessing."""
    labels: list[str] | None
    depth: int
    width: int
    tokens: int


def describe(backbone: Backbone) -> ModelSummary:
    preprocessing, shape = behaviour(backbone._preprocess)
    try:
        with torch.no_grad():
            tokens = backbone.embed(torch.zeros(1, *shape, device=next(backbone.parameters()).device)).shape[1]
    except (AssertionError, RuntimeError, ValueError) as error:
        raise InputError(
            f"The model cannot take images of shape {shape} ({error}). Set image_size to match."
        ) from error
    fingerprint = digest(backbone._weights_digest(), shape)[:32]
    key = digest(fingerprint, preprocessing)[:32]
    return ModelSummary(fingerprint, key, backbone.labels, backbone.depth, backbone.width, tokens)


def open_model(model: Any, revision: str | None, **options: Any) -> tuple[ModelSummary, Callable[[], Backbone]]:
    """The model's card, and a function that loads the model. Files seen before are described from the cache."""
    load = cache(lambda: load_backbone(model, revision=revision, **options))
    if not isinstance(model, str | os.PathLike) or not isinstance(options.get("preprocess"), dict | None):
        return describe(load()), load
    code = [file_digest(path) for path in sorted(Path(__file__).parent.glob("*.py"))]
    libraries = [version(name) for name in ("transformers", "timm", "torchvision", "pillow")]
    key, summaries = digest(locate(str(model), revision).digest(), options, libraries, code), Store("models")
    if (known := summaries.read_json(key)) is None:
        summaries.write_json(key, known := asdict(describe(load())))
    return ModelSummary(**known), load
