"""What the rest of the library needs from a Vision Transformer."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import torch
from PIL import Image
from torch import Tensor, nn

from .._base import InputError, digest
from ._products import fast_products

Step = Callable[[Tensor], Tensor]


class BlockParts(NamedTuple):
    """The pieces of one block. `scale1` and `scale2` are LayerScale, or the identity in models without it."""

    norm1: Step
    query: Step
    key: Step
    value: Step
    n_heads: int
    output: Step
    scale1: Step
    norm2: Step
    mlp: Step
    scale2: Step


class Backbone(nn.Module):
    """Pixels to tokens, block by block. Token 0 is [CLS]. Make one with `load_backbone`."""

    width: int
    """The length of a token."""
    labels: list[str] | None
    """The name of each output of the model's own head, or a number for want of one; None if it has no head."""

    _preprocess: Callable[[Image.Image], Tensor]
    _source: dict[str, Any]  # the arguments that load this model again
    _settings: list[object]  # what decides the outputs besides the weights
    _patch_size: int
    _trained_size: tuple[int, int]  # the image that the position embeddings cover
    _head_tokens: int | None  # how many leading tokens the head reads; None for all
    _named_outputs: bool  # false if `labels` only numbers them
    _crops_positions = False
    _plain = True  # a block computes what `leading_tokens` does with its parts

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self._model: Any = model
        self._notes: list[str] = []  # what the user should be told of how the model was read

    @property
    def depth(self) -> int:
        """The number of blocks."""
        return len(self._blocks)

    def pixels(self, images: Iterable[Image.Image]) -> Tensor:
        """The model's own preprocessing: (images, 3, height, width)."""
        return torch.stack([self._preprocess(image) for image in images])

    def embed(self, pixels: Tensor) -> Tensor:
        """The input of block 1: (images, tokens, width)."""
        return self._embed_in_middle(pixels) if self._crops_positions else self._embed(pixels)

    def block(self, t: int, tokens: Tensor) -> Tensor:
        """Run block `t`, counted from 1."""
        with fast_products(tokens):
            return self._block(t, tokens)

    def parts(self, t: int) -> BlockParts:
        """The pieces of block `t`, counted from 1."""
        raise NotImplementedError

    def norm(self, tokens: Tensor) -> Tensor:
        """The final norm, through which the head reads the last block."""
        return self._norm(tokens)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor | None]:
        """Raw [CLS] after each block, (images, depth, width); and the logits, if there is a head."""
        last = partial(self._leading, self.depth, count=self._head_tokens)
        return self._through([*(partial(self.block, t) for t in range(1, self.depth)), last], pixels)

    def _through(self, blocks: Iterable[Step], pixels: Tensor) -> tuple[Tensor, Tensor | None]:
        tokens, states = self.embed(pixels), []
        for block in blocks:
            tokens = block(tokens)
            states.append(tokens[:, 0].clone())
        return torch.stack(states, dim=1), None if self.labels is None else self._logits(tokens)

    @property
    def _channels(self) -> int:
        return next((part.in_channels for part in self.modules() if isinstance(part, nn.Conv2d)), 3)

    @property
    def _blocks(self) -> nn.ModuleList:
        raise NotImplementedError

    @property
    def _norm(self) -> nn.Module:
        raise NotImplementedError

    def _embed(self, pixels: Tensor) -> Tensor:
        raise NotImplementedError

    def _embed_in_middle(self, pixels: Tensor) -> Tensor:
        """Embed a small image in the middle of a blank one of full size, and drop the blank patches' tokens."""
        p, (height, width), (h, w) = self._patch_size, self._trained_size, pixels.shape[-2:]
        grid = torch.arange((height // p) * (width // p)).view(height // p, width // p)
        top, left = (height // p - h // p) // 2, (width // p - w // p) // 2
        tokens = self._embed(nn.functional.pad(pixels, (left * p, width - w - left * p, top * p, height - h - top * p)))
        leading, patches = tokens[:, : -grid.numel()], tokens[:, -grid.numel() :]
        return torch.cat([leading, patches[:, grid[top : top + h // p, left : left + w // p].flatten()]], dim=1)

    def _module(self, t: int) -> Any:
        if not 1 <= t <= self.depth:
            raise InputError(f"There is no block {t}. Count them from 1 to {self.depth}.")
        return self._blocks[t - 1]

    def _block(self, t: int, tokens: Tensor) -> Tensor:
        return self._module(t)(tokens)

    def _leading(self, t: int, tokens: Tensor, count: int | None) -> Tensor:
        """Block `t`'s output for at least the first `count` tokens."""
        return leading_tokens(self.parts(t), tokens, count) if count and self._plain else self.block(t, tokens)

    def _cls_block(self, t: int, tokens: Tensor) -> Tensor:
        return self._leading(t, tokens, 1)

    def _logits(self, tokens: Tensor) -> Tensor:
        raise NotImplementedError

    def _own_preprocessing(self) -> Any:
        """The evaluation transform at the size that the model now takes, if the module itself carries one."""

    def _named_by_content(self) -> dict[str, nn.Parameter]:
        """Each weight under its block's number and a hash of its values. Libraries rename and reorder theirs."""
        block_of = {id(weight): t for t, block in enumerate(self._blocks, 1) for weight in block.parameters()}
        named, seen = {}, Counter[str]()
        for name, weight in self._model.named_parameters():
            if "pooler" not in name and "mask_token" not in name:
                values = hashlib.sha256(weight.detach().cpu().contiguous().numpy().data).hexdigest()[:24]
                seen[key := f"{block_of.get(id(weight), 0)}-{values}"] += 1
                named[f"{key}-{seen[key]}"] = weight
        return named

    def _weights_digest(self) -> str:
        """A hash of what the model computes, whether it came from a file or as a module."""
        return digest(sorted(self._named_by_content()), self._settings)


def leading_tokens(parts: BlockParts, tokens: Tensor, count: int) -> Tensor:
    """A block's output for the first `count` tokens. All tokens give keys and values, but only these ask."""

    def heads(x: Tensor) -> Tensor:
        return x.unflatten(-1, (parts.n_heads, -1)).transpose(1, 2)

    x = parts.norm1(tokens)
    attended = nn.functional.scaled_dot_product_attention(
        heads(parts.query(x[:, :count])), heads(parts.key(x)), heads(parts.value(x))
    )
    x = tokens[:, :count] + parts.scale1(parts.output(attended.transpose(1, 2).flatten(2)))
    return x + parts.scale2(parts.mlp(parts.norm2(x)))
