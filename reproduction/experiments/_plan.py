"""Which runs the two Prox tables need, and at which learning rates."""

from itertools import product
from pathlib import Path

from ..prox_paper import CONFIGURATIONS, FIXED, LEARNABLE
from ._every_block import LONG_EPOCHS, N_EPOCHS, N_FOLDS, SETS, SHORT_EPOCHS, Arm, trained

GRIDS = {"15-Scene": list(product((1e-4, 3e-4), (2e-3, 1e-2))), "Mini-ImageNet": [(1e-4, 1e-2), (1e-4, 2e-3)]}
"""The rates of the blocks and of the head that every model tries. Flowers and CIFAR-10 take 15-Scene's choice."""
PLACES = [(2,), (4,), (6,), (8,), (10,), (1, 6, 12), (1, 2, 6, 7, 12), (1, 2, 6, 7, 9, 10, 12), tuple(range(1, 13))]
LONG_FOLDS = {"15-Scene": 2, "Mini-ImageNet": 3}
"""How many folds of a set have long runs."""
PLACED_FOLDS = {SHORT_EPOCHS: 1, N_EPOCHS: 1}
"""How many folds every placement has, by the length of training."""


def trials(data: str, configuration: str) -> list[Arm]:
    return [Arm(data, configuration, 0, *rates, SHORT_EPOCHS) for rates in GRIDS[data]]


def chosen(images: Path, data: str, configuration: str, fold: int) -> Arm:
    """The run at the rates whose first fold ended with the lowest validation loss."""
    tried = trials(data if data in GRIDS else "15-Scene", configuration)
    best = min(tried, key=lambda arm: trained(images, arm)["epochs"][-1]["loss"])
    return best._replace(data=data, fold=fold, n_epochs=N_EPOCHS)


def table_1(images: Path) -> list[Arm]:
    return [chosen(images, data, name, fold) for data, fold, name in product(SETS, range(N_FOLDS), CONFIGURATIONS)]


def longest(arm: Arm) -> Arm:
    """The long run in the place of this one, if its fold has any."""
    return arm._replace(n_epochs=LONG_EPOCHS) if arm.fold < LONG_FOLDS.get(arm.data, 0) else arm


def table_2(images: Path) -> list[Arm]:
    """Every placement takes the rates that the learnable layer chose after the last block."""
    usual = [arm for arm in table_1(images) if arm.data == "Mini-ImageNet"]
    arms = [arm._replace(n_epochs=n) for n, n_folds in PLACED_FOLDS.items() for arm in usual if arm.fold < n_folds]
    moved = [arm._replace(after=places) for arm in arms if arm.configuration == LEARNABLE for places in PLACES]
    return [arm for arm in arms if arm.configuration != FIXED] + moved
