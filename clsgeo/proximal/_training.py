"""Training and evaluation, for models whose output depends on who shares the batch."""

import hashlib
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from .._base import InputError, digest, native_bfloat16, pick_device, progress, stored, unknown_name, whole_number
from ._layer import ProximalLayer

ORDERS = ("shuffled", "sorted", "single")
CHECKPOINT_SECONDS = 60.0
WEIGHT_DECAY = 0.01


def _device_of(function: Any) -> torch.device:
    module = getattr(function, "__self__", function)
    parameter = next(module.parameters(), None) if isinstance(module, nn.Module) else None
    return torch.device("cpu") if parameter is None else parameter.device


def in_batches(
    function: Callable[[Tensor], Tensor],
    inputs: Any,
    *,
    order: str = "shuffled",
    labels: Any = None,
    batch_size: int = 64,
    seed: int = 0,
) -> Tensor:
    """Apply a model, or one of its methods, batch by batch. Results come back in the order of `inputs`.

    `order` decides who shares a batch: `shuffled`; `sorted` by `labels`, as a loader walks class folders; or `single`.
    """
    if order not in ORDERS:
        raise unknown_name("order", order, ORDERS)
    inputs = torch.as_tensor(inputs)
    rows = np.random.default_rng(seed).permutation(len(inputs))
    if order == "sorted":
        if labels is None:
            raise InputError("Sorting batches by class needs labels=.")
        rows = rows[np.argsort(np.asarray(labels)[rows], kind="stable")]
    batches = torch.from_numpy(rows).split(1 if order == "single" else whole_number("batch_size", batch_size, 1))
    with torch.no_grad():
        outputs = [function(inputs[batch].to(_device_of(function))).cpu() for batch in batches]
    return torch.cat(outputs)[np.argsort(rows)]


def accuracy(
    model: nn.Module, inputs: Any, labels: Any, *, order: str = "shuffled", batch_size: int = 64, seed: int = 0
) -> float:
    """The share of `inputs` classified correctly, with batches formed as in `in_batches`."""
    was_training = model.training
    logits = in_batches(model.eval(), inputs, order=order, labels=labels, batch_size=batch_size, seed=seed)
    model.train(was_training)
    return float((logits.argmax(1) == torch.as_tensor(labels)).double().mean())


def _optimiser(model: nn.Module, learning_rate: float, backbone_learning_rate: float) -> torch.optim.AdamW:
    groups = []
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            rate = backbone_learning_rate if name.startswith("_backbone") else learning_rate
            if name.endswith("preconditioners"):  # Adam moves all m² entries at once, which soon swamps R's diagonal
                rate /= 10
            decays = parameter.ndim == 2  # so not biases, norms, or R, which must not be pulled from I towards 0
            groups.append({"params": [parameter], "peak": rate, "weight_decay": WEIGHT_DECAY * decays})
    return torch.optim.AdamW(groups, fused=_device_of(model).type != "mps")


class _Checkpoint:
    """One training run's file. Its name is a hash of the starting weights, the data and the settings."""

    def __init__(
        self, folder: stored.PathLike, optimiser: torch.optim.AdamW, tensors: list[Tensor], settings: object
    ) -> None:
        content = hashlib.sha256()
        for tensor in tensors:
            content.update(tensor.detach().cpu().contiguous().numpy().data)
        self.path = Path(folder).expanduser() / f"training-{digest(content.hexdigest(), settings)[:16]}.safetensors"
        self.optimiser, self.saved_at = optimiser, time.monotonic()
        self.parameters = [group["params"][0] for group in optimiser.param_groups]

    def restore(self) -> list[list[float]]:
        if not self.path.exists():
            return []
        arrays, _ = stored.read(self.path, "training")
        state = self.optimiser.state_dict()
        for i, parameter in enumerate(self.parameters):
            parameter.data.copy_(torch.from_numpy(arrays[f"{i}/value"]))
            if f"{i}/step" in arrays:
                state["state"][i] = {k: torch.from_numpy(arrays[f"{i}/{k}"]) for k in ("step", "exp_avg", "exp_avg_sq")}
        self.optimiser.load_state_dict(state)
        return arrays["history"].tolist()

    def save(self, history: list[list[float]], finished: bool) -> None:
        if finished or time.monotonic() - self.saved_at >= CHECKPOINT_SECONDS:
            arrays = {"history": np.array(history)}
            for i, parameter in enumerate(self.parameters):
                state = {"value": parameter} | ({} if finished else self.optimiser.state.get(parameter, {}))
                arrays |= {f"{i}/{name}": tensor.detach().cpu().numpy() for name, tensor in state.items()}
            stored.write(self.path, "training", arrays, {})
            self.saved_at = time.monotonic()


def _step(model: nn.Module, optimiser: torch.optim.AdamW, x: Tensor, y: Tensor, step: int) -> float:
    try:
        with torch.autocast("cuda", torch.bfloat16) if x.is_cuda and native_bfloat16(x.device) else torch.enable_grad():
            loss = nn.functional.cross_entropy(model(x), y)
        if not loss.isfinite():
            raise InputError(
                f"Training diverged: the loss is {loss.item()} at step {step + 1}. Lower the learning rate."
            )
        loss.backward()
    except torch.OutOfMemoryError as error:
        raise InputError(
            f"A batch of {len(x)} does not fit in memory, and splitting it would change the method. "
            "Use recompute=True, fewer trainable blocks or a smaller image_size."
        ) from error
    optimiser.step()
    optimiser.zero_grad()
    return loss.item()


def train(
    model: nn.Module,
    inputs: Any,
    labels: Any,
    *,
    n_steps: int = 200,
    batch_size: int = 64,
    learning_rate: float = 3e-3,
    backbone_learning_rate: float = 2e-5,
    validation: tuple[Any, Any] | None = None,
    n_validations: int = 5,
    checkpoint_dir: stored.PathLike | None = None,
    seed: int = 0,
    device: str | torch.device = "auto",
) -> pd.DataFrame:
    """Train in place by AdamW on shuffled batches, under a cosine schedule; in bfloat16 on CUDA.

    `labels` are class indices, and `validation` is `(inputs, labels)`. With `checkpoint_dir`, progress is saved every
    minute, and the same call made again resumes. Returns a row a step: `step`, `loss`, `validation_accuracy`.
    """
    inputs, labels = torch.as_tensor(inputs), torch.as_tensor(labels).long()
    if len(inputs) != len(labels) or not len(labels):
        raise InputError(f"There are {len(inputs)} inputs and {len(labels)} labels. Give one label for each input.")
    n_steps, batch_size = (
        whole_number("n_steps", n_steps, 1),
        min(whole_number("batch_size", batch_size, 1), len(inputs)),
    )
    where, per_epoch = pick_device(device), len(inputs) // batch_size
    optimiser = _optimiser(model.to(where).train(), learning_rate, backbone_learning_rate)
    validate_after = set(np.linspace(0, n_steps, n_validations + 1).round().astype(int)[1:])
    checkpoint = None
    if checkpoint_dir is not None:
        layers = {name: part._settings() for name, part in model.named_modules() if isinstance(part, ProximalLayer)}
        settings = [
            layers,
            len(optimiser.param_groups),
            n_steps,
            batch_size,
            learning_rate,
            backbone_learning_rate,
            seed,
        ]
        if getattr(model, "_mixed_precision", False):
            settings.append("bfloat16")
        tensors = [*model.parameters(), inputs, labels, *map(torch.as_tensor, validation or ())]
        checkpoint = _Checkpoint(checkpoint_dir, optimiser, tensors, [settings, n_validations])
    history = checkpoint.restore() if checkpoint else []
    with progress(n_steps - len(history), "training", "step") as bar:
        for step in range(len(history), n_steps):
            epoch, position = divmod(step, per_epoch)
            rows = np.random.default_rng([seed, epoch]).permutation(len(inputs))[position * batch_size :][:batch_size]
            for group in optimiser.param_groups:
                group["lr"] = group["peak"] * (1 + math.cos(math.pi * step / n_steps)) / 2
            loss = _step(model, optimiser, inputs[rows].to(where), labels[rows].to(where), step)
            due = validation is not None and step + 1 in validate_after
            score = accuracy(model, *validation, batch_size=batch_size, seed=seed) if validation and due else math.nan
            history.append([step + 1, loss, score])
            if checkpoint:
                checkpoint.save(history, finished=step + 1 == n_steps)
            bar.update()
    model.eval()
    return pd.DataFrame(history, columns=["step", "loss", "validation_accuracy"]).astype({"step": int})
