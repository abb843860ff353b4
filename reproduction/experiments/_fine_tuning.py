"""Training the last two blocks with a layer, from the cached tokens."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from clsgeo.proximal import ProximalLayer, ProximalViT, train

from ._folds import head
from ._tokens import BFLOAT16, FROZEN, backbone

HEAD_RATE, FROZEN_HEAD_RATE = 1e-3, 1e-2  # during the fine-tuning, and before it


def fine_tuned(
    layer: ProximalLayer | None, after: Sequence[int], tokens: Tensor, z: np.ndarray, y: np.ndarray, **options: Any
) -> tuple[ProximalViT, pd.DataFrame]:
    """The model and its history. Its head, and a layer after the last block, first learn on the frozen states `z`."""
    depth = backbone().depth
    first = head(
        layer if depth in after else None,
        z,
        y,
        learning_rate=FROZEN_HEAD_RATE,
        batch_size=options["batch_size"],
        seed=options["seed"],
    )
    model = ProximalViT(
        backbone(), first.classes, layer=layer, after=after, trainable_blocks=depth - FROZEN, mixed_precision=BFLOAT16
    )
    model.classifier = first.classifier
    for learned in first.layers.values():
        model.layers[str(depth)] = learned
    model.register_forward_pre_hook(lambda _, inputs: inputs[0].float())  # the tokens are kept in half precision
    return model, train(model, tokens, y, learning_rate=HEAD_RATE, device="cpu", **options)


@torch.no_grad()
def states_of(model: ProximalViT, tokens: Tensor, batch_size: int = 16) -> Tensor:
    return torch.cat([model.states(batch.float()) for batch in tokens.split(batch_size)])
