"""Training and evaluation, for models whose output depends on who shares the batch."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from .._base import InputError, native_bfloat16, pick_device, progress, stored, unknown_name, whole_number
from ._checkpoint import Checkpoint
from ._layer import as_tensor

ORDERS = ("shuffled", "sorted", "single")
WEIGHT_DECAY = 0.01


def _device_of(function: Any) -> torch.device:
    module = getattr(function, "__self__", function)
    parameter = next(module.parameters(), None) if isinstance(module, nn.Module) else None
    return torch.device("cpu") if parameter is None else parameter.device


def _one_each(labels: Any, n: int) -> np.ndarray:
    """Labels of shape (n,) or (n, 1), as (n,)."""
    array = np.asarray(labels.cpu() if isinstance(labels, Tensor) else labels)
    if array.shape not in [(n,), (n, 1)] or not n:
        raise InputError(f"There are {n} inputs and labels of shape {array.shape}. Give one label for each input.")
    return array.reshape(n)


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
    inputs = as_tensor(inputs)
    rows = np.random.default_rng(seed).permutation(len(inputs))
    if order == "sorted":
        if labels is None:
            raise InputError("Sorting batches by class needs labels=.")
        rows = rows[np.argsort(_one_each(labels, len(rows))[rows], kind="stable")]
    batches = torch.from_numpy(rows).split(1 if order == "single" else whole_number("batch_size", batch_size, 1))
    with torch.no_grad(), warnings.catch_warnings():
        if order == "single":  # asked for as a control, so it is no accident
            warnings.filterwarnings("ignore", "With zero_diagonal")
        outputs = [function(inputs[batch].to(_device_of(function))).cpu() for batch in batches]
    return torch.cat(outputs)[np.argsort(rows)]


def accuracy(
    model: nn.Module, inputs: Any, labels: Any, *, order: str = "shuffled", batch_size: int = 64, seed: int = 0
) -> float:
    """The share of `inputs` classified correctly, with batches formed as in `in_batches`."""
    was_training = model.training
    labels = _one_each(np.full(len(inputs), labels) if np.shape(labels) in [(), (1,)] else labels, len(inputs))
    logits = in_batches(model.eval(), inputs, order=order, labels=labels, batch_size=batch_size, seed=seed)
    model.train(was_training)
    return float((logits.argmax(1) == as_tensor(labels)).double().mean())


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
    inputs, labels = as_tensor(inputs), as_tensor(_one_each(labels, len(inputs))).long()
    n_steps = whole_number("n_steps", n_steps, 1)
    batch_size = min(whole_number("batch_size", batch_size, 1), len(inputs))
    where, per_epoch = pick_device(device), len(inputs) // batch_size
    optimiser = _optimiser(model.to(where).train(), learning_rate, backbone_learning_rate)
    validate_after = set(np.linspace(0, n_steps, n_validations + 1).round().astype(int)[1:])
    checkpoint = None
    if checkpoint_dir is not None:
        settings = [len(optimiser.param_groups), n_steps, batch_size, learning_rate, backbone_learning_rate, seed]
        data = [inputs, labels, *map(torch.as_tensor, validation or ())]
        checkpoint = Checkpoint(checkpoint_dir, model, data, settings, n_validations)
    history = checkpoint.restore(optimiser) if checkpoint else []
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
                checkpoint.save(optimiser, history, finished=step + 1 == n_steps)
            bar.update()
    model.eval()
    return pd.DataFrame(history, columns=["step", "loss", "validation_accuracy"]).astype({"step": int})
