"""A training run's file, from which the same call resumes."""

import hashlib
import time
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from .._base import digest, stored, warn
from ._layer import ProximalLayer

CHECKPOINT_SECONDS = 60.0


class Checkpoint:
    """Its name is a hash of the starting weights, the data and the settings."""

    def __init__(
        self, folder: stored.PathLike, model: nn.Module, data: list[Tensor], settings: list, n_validations: int
    ) -> None:
        content = hashlib.sha256()
        for tensor in [*model.parameters(), *data]:
            content.update(tensor.detach().cpu().contiguous().numpy().data)
        layers = {name: part._settings() for name, part in model.named_modules() if isinstance(part, ProximalLayer)}
        precision = ["bfloat16"] if getattr(model, "_mixed_precision", False) else []
        key = [content.hexdigest(), [[layers, *settings, *precision], n_validations]]
        self.path = self.older = Path(folder).expanduser() / f"training-{digest(*key)[:16]}.safetensors"
        # Only at another image size can positions be cropped or interpolated. Version 0.1 gave both one name.
        source = getattr(getattr(model, "_backbone", None), "_source", {})
        if source.get("image_size"):
            self.path = self.path.with_stem(f"training-{digest(*key, bool(source.get('crop_positions')))[:16]}")
        self.saved_at = time.monotonic()

    def restore(self, optimiser: torch.optim.AdamW) -> list[list[float]]:
        """Put back the weights and the optimiser's state, and return the history so far."""
        path = self.path if self.path.exists() else self.older
        if not path.exists():
            return []
        if path != self.path:
            warn(f"Resuming from {path}, which does not record crop_positions. Delete it if that has changed.")
        arrays, state = stored.read(path, "training")[0], optimiser.state_dict()
        for i, group in enumerate(optimiser.param_groups):
            group["params"][0].data.copy_(torch.from_numpy(arrays[f"{i}/value"]))
            if f"{i}/step" in arrays:
                state["state"][i] = {k: torch.from_numpy(arrays[f"{i}/{k}"]) for k in ("step", "exp_avg", "exp_avg_sq")}
        optimiser.load_state_dict(state)
        return arrays["history"].tolist()

    def save(self, optimiser: torch.optim.AdamW, history: list[list[float]], finished: bool) -> None:
        if finished or time.monotonic() - self.saved_at >= CHECKPOINT_SECONDS:
            arrays = {"history": np.array(history)}
            for i, [parameter] in enumerate(group["params"] for group in optimiser.param_groups):
                state = {"value": parameter} | ({} if finished else optimiser.state.get(parameter, {}))
                arrays |= {f"{i}/{name}": tensor.detach().cpu().numpy() for name, tensor in state.items()}
            stored.write(self.path, "training", arrays, {})
            self.saved_at = time.monotonic()
