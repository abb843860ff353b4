"""Preprocessing as one function from an image to a tensor, whichever way it was given."""

import copy
import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from .._base import InputError

Preprocess = Callable[[Image.Image], Tensor]
HOW_TO_GIVE = (
    "Give preprocess= the Hub id or folder of the model that it was fine-tuned from, an image processor, a transform, "
    "or {'size': 224, 'mean': [...], 'std': [...]}."
)


@dataclass
class _Processor:
    processor: Any
    grey: bool

    def __call__(self, image: Image.Image) -> Tensor:
        if self.grey:
            return self.processor(image.convert("L"), return_tensors="pt", do_convert_rgb=False)["pixel_values"][0]
        return self.processor(image, return_tensors="pt")["pixel_values"][0]


def _resized(processor: Any, side: int) -> Any:
    """A transformers processor for another image size, keeping the share of the image that it crops."""
    processor = copy.deepcopy(processor)
    size = {key: value for key, value in dict(processor.size).items() if value}
    if getattr(processor, "do_center_crop", False):
        scale = side / processor.crop_size["height"]
        size = {key: round(value * scale) for key, value in size.items()}
        processor.crop_size = type(processor.crop_size)(height=side, width=side)
    else:
        size = {"height": side, "width": side}
    processor.size = type(processor.size)(**size)
    return processor


def as_function(given: Any, image_size: int | None, channels: int) -> Preprocess:
    """Numbers and processors with one mean serve a one-channel model in grey. A function is left as it is."""
    grey = channels == 1
    if isinstance(given, Mapping):
        from torchvision import transforms

        try:
            side = image_size or int(given["size"])
            mean, std = (
                np.broadcast_to(np.asarray(given[key], float), 1 if grey else 3).tolist() for key in ("mean", "std")
            )
            if set(given) - {"size", "mean", "std"}:
                raise KeyError
        except (KeyError, ValueError, TypeError) as error:
            fix = "The model takes one channel, so give a size, one mean and one std." if grey else HOW_TO_GIVE
            raise InputError(f"Cannot use preprocess={given!r}. {fix}") from error
        steps = [transforms.Resize((side, side)), transforms.ToTensor(), transforms.Normalize(mean, std)]
        return transforms.Compose([transforms.Grayscale(), *steps] if grey else steps)
    given = getattr(given, "image_processor", given)
    if hasattr(given, "image_mean"):
        return _Processor(_resized(given, image_size) if image_size else given, grey and np.size(given.image_mean) == 1)
    if not callable(given):
        raise InputError(f"Cannot use preprocess={given!r}. {HOW_TO_GIVE}")
    return given


def behaviour(preprocess: Preprocess) -> tuple[str, list[int]]:
    """A hash of what `preprocess` does to some test images, which identifies any function; and its output's shape."""
    rng = np.random.RandomState(0)
    sizes = [(29, 37), (301, 263), (1100, 1500)]
    probes = [Image.fromarray(rng.randint(256, size=(*size, 3), dtype=np.uint8)) for size in sizes]
    first, again = ([preprocess(probe) for probe in probes] for _ in range(2))
    if not all(isinstance(x, Tensor) and x.ndim == 3 and x.shape == first[0].shape for x in first):
        raise InputError("preprocess must turn any image into a tensor (3, height, width) of one size. Add a resize.")
    if not all(map(torch.equal, first, again)):
        raise InputError("preprocess is random. Give the evaluation transform, without augmentation.")
    return hashlib.sha256(torch.stack(first).float().numpy().tobytes()).hexdigest(), list(first[0].shape)
