"""One run of ViT-Tiny with every block trained, and the images that it gets. A finished run is not repeated."""

from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor, nn

from clsgeo.backbones import Backbone, load_backbone
from clsgeo.data import open_dataset
from clsgeo.proximal import ProximalViT, class_distances, compactness, configurations, in_batches, train

MODEL, SIDE, BATCH, N_FOLDS = "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k", 112, 64, 3
SHORT_EPOCHS, N_EPOCHS, LONG_EPOCHS = 5, 10, 20
"""The short runs choose the rates, and they alone pay for a validation after every epoch."""
KEPT = Path("results/record/every-block")


class Sizes(NamedTuple):
    """Images a class."""

    folder: str
    training: int
    validation: int
    test: int


SETS = {
    "15-Scene": Sizes("scene15", 43, 20, 60),
    "Flowers": Sizes("flowers", 128, 60, 180),
    "CIFAR-10": Sizes("cifar10", 64, 30, 90),
    "Mini-ImageNet": Sizes("mini-imagenet", 10, 4, 15),
}


class Arm(NamedTuple):
    """All that sets one run apart from another. `after` lists the blocks that a layer follows."""

    data: str
    configuration: str
    fold: int
    block_rate: float
    head_rate: float
    n_epochs: int = N_EPOCHS
    after: tuple[int, ...] = (12,)

    @property
    def path(self) -> Path:
        return KEPT / ("_".join(map(str, [*self[:-1], *self.after])) + ".pt")


@cache
def backbone() -> Backbone:
    return load_backbone(MODEL, image_size=SIDE)


@lru_cache(2)
def _photographs(images: Path, data: str) -> Tensor:
    """Pixels (classes, images, 3, side, side), in a random order within a class. Identical images are used once."""
    sizes, rng = SETS[data], np.random.default_rng(0)
    folder, wanted = images / sizes.folder, sizes.validation + N_FOLDS * sizes.test
    whole = open_dataset(folder)
    repeats = {file for same in whole.audit()[1] for file in same[1:]}
    pixels = []
    for key in sorted(whole.classes):
        files = sorted(set(open_dataset(folder, classes=[key]).files("all")) - repeats)
        pixels.append(backbone().pixels(whole.image(file) for file in rng.permutation(files)[:wanted]))
    return torch.stack(pixels)


def part(images: Path, data: str, fold: int, name: str) -> tuple[Tensor, np.ndarray]:
    """Pixels and labels. No fold tests or trains on the validation images, and no two folds share a test image."""
    sizes = SETS[data]
    folds = sizes.validation + np.arange(N_FOLDS * sizes.test).reshape(N_FOLDS, -1)
    others = np.roll(folds, -fold, axis=0)[1:].ravel()
    columns = {"training": others[: sizes.training], "validation": np.arange(sizes.validation), "test": folds[fold]}
    pixels = _photographs(images, data)[:, columns[name]]
    return pixels.flatten(0, 1), np.repeat(range(len(pixels)), pixels.shape[1])


def _measures(model: ProximalViT, x: Tensor, y: np.ndarray) -> dict[str, float]:
    """Accuracy, loss and geometry on shuffled batches."""
    features = in_batches(model.features, x, batch_size=BATCH)
    logits = model.classifier(features).detach()
    return {
        "accuracy": 100 * (logits.argmax(1).numpy() == y).mean(),
        "loss": nn.functional.cross_entropy(logits, torch.from_numpy(y)).item(),
        "compactness": compactness(features, y),
        **class_distances(features, y)[["wasserstein", "relative"]].mean(),
    }


def trained(images: Path, arm: Arm) -> dict[str, Any]:
    """The run's `losses` by step and its validation `epochs`, with the test `labels` and what is needed to judge them.

    That is the `states` before the layer and the weights of the `head` behind them. Where an earlier block mixes, the
    states depend on the batches, so it is the `logits` of each order.
    """
    if arm.path.exists():
        return torch.load(arm.path, weights_only=False)
    (x, y), validation, (test, labels) = (
        part(images, arm.data, arm.fold, name) for name in ("training", "validation", "test")
    )
    layer, classes = configurations()[arm.configuration], [str(k) for k in np.unique(y)]
    model = ProximalViT(backbone(), classes, layer=layer, after=arm.after, trainable_blocks="all")
    per_epoch, epochs = len(y) // BATCH, []

    def validate(step: int) -> None:
        if step % per_epoch == 0 and arm.after == (12,) and arm.n_epochs == SHORT_EPOCHS:
            epochs.append({"epoch": step // per_epoch} | _measures(model, *validation))

    history = train(
        model,
        x,
        y,
        n_steps=arm.n_epochs * per_epoch,
        batch_size=BATCH,
        learning_rate=arm.head_rate,
        backbone_learning_rate=arm.block_rate,
        after_step=validate,
        seed=arm.fold,
        device="cpu",
    )
    found = {"losses": history.loss.to_numpy(), "epochs": epochs, "labels": labels}
    if arm.after == (12,):
        found["states"] = in_batches(model.states, test)
        found["head"] = {"classifier": model.classifier.state_dict(), "layers": model.layers.state_dict()}
    else:
        batches: dict[str, Any] = {"labels": labels, "batch_size": BATCH}
        found["logits"] = {order: in_batches(model, test, order=order, **batches) for order in ("shuffled", "sorted")}
    KEPT.mkdir(parents=True, exist_ok=True)
    torch.save(found, unfinished := arm.path.with_suffix(".part"))
    unfinished.replace(arm.path)
    return found


def head_of(arm: Arm, run: dict[str, Any]) -> ProximalViT:
    """The trained layer and classifier, as a model of the run's `states`."""
    classes = [str(k) for k in np.unique(run["labels"])]
    model = ProximalViT(run["states"].shape[1], classes, layer=configurations()[arm.configuration])
    model.classifier.load_state_dict(run["head"]["classifier"])
    weights = {name.removeprefix("12."): weight for name, weight in run["head"]["layers"].items()}
    for layer in model.layers.values():
        layer.load_state_dict(weights)
    return model.eval()


def probed(images: Path, data: str) -> np.ndarray:
    """Which test images (folds, images) a probe of the frozen blocks gets right. Validation sets its penalty."""
    path = KEPT / f"{data}_probe.npy"
    if not path.exists():
        frozen, right = ProximalViT(backbone(), ["any"]), []
        for fold in range(N_FOLDS):
            parts = (part(images, data, fold, name) for name in ("training", "validation", "test"))
            training, validation, (z, y) = ((in_batches(frozen.states, x).numpy(), y) for x, y in parts)
            probes = [LogisticRegression(C=c, max_iter=1000).fit(*training) for c in (0.001, 0.01, 0.1, 1, 10)]
            right.append(max(probes, key=lambda probe: probe.score(*validation)).predict(z) == y)
        KEPT.mkdir(parents=True, exist_ok=True)
        np.save(path, right)
    return np.load(path)
