"""Prox Table 1 and Figures 3 to 5, with every block trained: accuracy, the course of training, and geometry."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
from sklearn.manifold import TSNE

from clsgeo.proximal import class_distances, compactness, in_batches

from ..prox_paper import CONFIGURATIONS, PLAIN
from . import _plan
from ._every_block import BATCH, SHORT_EPOCHS, Arm, head_of, probed, trained
from ._scoring import hits, paired

ORDERS = {"shuffled": {}, "single": {"size": 1}, "sorted": {"sortedness": 1}}
PROBE = "frozen probe"


def _about(arm: Arm) -> dict[str, Any]:
    return {name: value for name, value in arm._asdict().items() if name != "after"}


def _trials(images: Path) -> Iterator[dict]:
    """The search for the rates, as it ended on the validation images."""
    for data in _plan.GRIDS:
        for name in CONFIGURATIONS:
            best = _plan.chosen(images, data, name, 0)._replace(n_epochs=SHORT_EPOCHS)
            for arm in _plan.trials(data, name):
                yield _about(arm) | trained(images, arm)["epochs"][-1] | {"chosen": arm == best}


def _tested(images: Path, arm: Arm) -> list[dict]:
    run = trained(images, arm)
    model, z, y = head_of(arm, run), run["states"], run["labels"]
    return [_about(arm) | {"order": order, "hits": hits(model, z, y, **how)} for order, how in ORDERS.items()]


def _features(images: Path, arm: Arm, order: str = "shuffled") -> tuple[Any, Any]:
    """What the classifier reads of the test images, and their labels."""
    run = trained(images, arm)
    features = in_batches(
        head_of(arm, run).features, run["states"], order=order, labels=run["labels"], batch_size=BATCH
    )
    return features.numpy(), run["labels"]


def _geometry(images: Path, arm: Arm, order: str) -> pd.Series:
    features, y = _features(images, arm, order)
    distances = class_distances(features, y)[["wasserstein", "relative"]].mean()
    return pd.Series({"compactness": compactness(features, y), **distances})


def _summary(images: Path, arm: Arm, tested: list[dict]) -> dict[str, Any]:
    losses = trained(images, arm)["losses"]
    return {
        **_about(arm),
        "steps": len(losses),
        "mean_loss": losses.mean(),
        "last_loss": losses.reshape(arm.n_epochs, -1)[-1].mean(),
        **{row["order"]: 100 * row["hits"].mean() for row in tested},
        **_geometry(images, arm, "shuffled"),
        **_geometry(images, arm, "sorted").add_prefix("sorted_"),
    }


def _epochs(images: Path, arm: Arm) -> pd.DataFrame:
    run = trained(images, arm)
    losses = run["losses"].reshape(arm.n_epochs, -1).mean(1)
    return pd.DataFrame(run["epochs"]).assign(training_loss=losses, **_about(arm))


def _doublings(tested: dict[Arm, list[dict]]) -> pd.DataFrame:
    """Each run against that of half as many epochs, on the same images."""
    rows = []
    for arm in tested:
        if (half := arm._replace(n_epochs=arm.n_epochs // 2)) in tested:
            rows += [row | {"n_epochs": arm.n_epochs, "doubled": False} for row in tested[half]]
            rows += [row | {"doubled": True} for row in tested[arm]]
    changes = paired(rows, ["data", "n_epochs", "configuration", "order"], "doubled", False)
    return changes[changes.pop("doubled")]


def _map(images: Path, arm: Arm) -> pd.DataFrame:
    features, y = _features(images, arm)
    points = TSNE(random_state=0).fit_transform(features)
    return pd.DataFrame(points.round(1), columns=["x", "y"]).assign(label=y, configuration=arm.configuration)


def run(images: Path) -> Iterator[tuple[str, pd.DataFrame]]:
    yield "trials", pd.DataFrame(_trials(images))
    arms = _plan.table_1(images)
    short, longest = [arm._replace(n_epochs=SHORT_EPOCHS) for arm in arms], [_plan.longest(arm) for arm in arms]
    tested = {arm: _tested(images, arm) for arm in dict.fromkeys(short + arms + longest)}
    yield "runs", pd.DataFrame(_summary(images, arm, tested[arm]) for arm in tested)
    yield "epochs", pd.concat(_epochs(images, arm) for arm in short)

    plain = [arm for arm in arms if arm.configuration == PLAIN]
    probes = [{"hits": 1.0 * probed(images, arm.data)[arm.fold]} | _about(arm) for arm in plain]
    results = [row | {"configuration": PROBE, "order": "shuffled"} for row in probes]
    results += [row for rows in tested.values() for row in rows]
    yield "gains", paired(results, ["data", "n_epochs", "order"], "configuration", PLAIN)
    yield "longest", paired([row for arm in longest for row in tested[arm]], ["data", "order"], "configuration", PLAIN)
    yield "doublings", _doublings(tested)

    first = [arm for arm in arms if arm.fold == 0]
    few_classes = [arm for arm in first if arm.data in ("Flowers", "15-Scene")]
    distances = [class_distances(*_features(images, arm)).assign(**_about(arm)) for arm in few_classes]
    yield "wasserstein", pd.concat(distances)[["data", "configuration", "class_a", "class_b", "wasserstein"]]
    yield "tsne", pd.concat(_map(images, arm) for arm in first if arm.data == "Mini-ImageNet")
