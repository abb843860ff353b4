"""timm's ViT family."""

from typing import Any

import timm
from timm.models.vision_transformer import Attention, Block, VisionTransformer
from torch import Tensor, nn
from torchvision.transforms import Compose, Grayscale

from .._base import InputError, imagenet, unknown_name
from . import _weights_file
from ._backbone import Backbone, BlockParts, Step
from ._locate import Checkpoint


def _is_plain(block: Any) -> bool:
    """Whether this is the original block, with no norm of queries and keys, gate or other extra in its attention."""
    if type(block) is not Block or type(block.attn) is not Attention:
        return False
    working = {name for name, part in block.attn.named_children() if not isinstance(part, nn.Identity | nn.Dropout)}
    return working == {"qkv", "proj"} and block.attn.proj.in_features == block.attn.qkv.in_features


class TimmBackbone(Backbone):
    def __init__(self, model: Any, image_size: int | None, crop_positions: bool) -> None:
        name = getattr(model, "pretrained_cfg", {}).get("architecture", type(model).__name__)
        if getattr(model, "cls_token", None) is None:
            inside = (
                key for key, part in model.named_modules() if hasattr(part, "config") or hasattr(part, "cls_token")
            )
            fix = f"Give the model inside it, {key!r}." if (key := next(inside, "")) else "Use a ViT that has one."
            raise InputError(f"{name} has no [CLS] token. {fix}")
        if not isinstance(model, VisionTransformer):
            raise InputError(f"{name} is not of timm's ViT family. Use one that is, or give states as an .npz file.")
        super().__init__(model)
        self._trained_size = self._model.patch_embed.img_size
        self._input_size = (image_size, image_size) if image_size else self._trained_size
        if image_size and not crop_positions:
            self._model.set_input_size(img_size=self._input_size)
        self.width, self._patch_size = self._model.embed_dim, self._model.patch_embed.patch_size[0]
        block = self._model.blocks[0]
        activation = type(getattr(block.mlp, "act", None)).__name__ if hasattr(block, "mlp") else None
        heads = next(part.num_heads for part in block.modules() if hasattr(part, "num_heads"))
        self._settings = ["timm", heads, getattr(self._norm, "eps", None), activation, self._model.global_pool]
        self._plain = all(map(_is_plain, self._model.blocks))
        n_outputs = getattr(self._model.head, "out_features", 0)
        names = getattr(model, "pretrained_cfg", {}).get("label_names") or []
        if len(names) != n_outputs:
            names = imagenet.synsets() if n_outputs == 1000 else []
        self.labels, self._named_outputs = [str(name) for name in names or range(n_outputs)] or None, bool(names)
        reads_prefix = model.global_pool == "token" and type(model).__module__.startswith("timm.")
        self._head_tokens = model.num_prefix_tokens if reads_prefix or not self.labels else None

    @property
    def _blocks(self) -> nn.ModuleList:
        return self._model.blocks

    @property
    def _norm(self) -> nn.Module:
        return self._model.fc_norm if isinstance(self._model.norm, nn.Identity) else self._model.norm

    def _embed(self, pixels: Tensor) -> Tensor:
        model = self._model  # no public call of timm stops before the first block; a test watches `_pos_embed`
        return model.norm_pre(model.patch_drop(model._pos_embed(model.patch_embed(pixels))))

    def parts(self, t: int) -> BlockParts:
        block = self._module(t)
        if not all(hasattr(block, name) for name in ("attn", "ls1", "ls2")):
            raise InputError(f"A {type(block).__name__} is not one attention and one MLP in turn. Use a plain ViT.")

        def third(i: int) -> Step:
            return lambda x: block.attn.qkv(x).chunk(3, dim=-1)[i]

        attention = (third(0), third(1), third(2), block.attn.num_heads, block.attn.proj)
        return BlockParts(block.norm1, *attention, block.ls1, block.norm2, block.mlp, block.ls2)

    def _logits(self, tokens: Tensor) -> Tensor:
        return self._model.forward_head(self._model.norm(tokens))

    def _own_preprocessing(self) -> Any:
        if "mean" not in getattr(self._model, "pretrained_cfg", {}):
            return None
        config = timm.data.resolve_model_data_config(self._model)
        transform = timm.data.create_transform(**config | {"input_size": (3, *self._input_size)})
        return Compose([Grayscale(), transform]) if len(config["mean"]) == self._channels == 1 else transform


def _checked(architecture: str) -> str:
    if not timm.is_model(architecture):
        raise unknown_name("model folder or timm architecture", architecture, timm.list_models("*it_*"))
    return architecture


def hub_id(architecture: str) -> str:
    if repository := timm.get_pretrained_cfg(_checked(architecture)).hf_hub_id:
        return repository
    raise InputError(f"timm has no weights for {architecture!r}. Give yours as 'timm:{architecture}:FILE'.")


def load(checkpoint: Checkpoint, notes: list[str]) -> Any:
    if not checkpoint.architecture:
        return timm.create_model(f"local-dir:{checkpoint.path}", pretrained=not checkpoint.untrained)
    if checkpoint.untrained:
        return timm.create_model(_checked(checkpoint.architecture))
    return _weights_file.load(_checked(checkpoint.architecture), checkpoint.path, notes)
