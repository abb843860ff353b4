"""What the KME criteria measure in a study of the distances between classes, for each way of tuning the kernel."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from clsgeo import group_recovery

from .claims import markdown, number, verdict

PAPER, AUTHOR, SHARED, COSINE = "the paper's grid", "the author's grid", "one shared Gaussian", "cosine"
GRIDS = PAPER, AUTHOR
SHORT = {"paper": PAPER, "author": AUTHOR, "shared": SHARED, "cosine": COSINE}  # in the names of the pages' facts
GROWS, FINDS, LATE, DEPTH = 0.9, 0.8, 7, 12
Groups = Mapping[str, Sequence[str]]


def growth(rows: pd.DataFrame) -> float:
    """The rank correlation between the layer and the mean distance."""
    means = rows.groupby("layer").mmd2.mean()
    return means.corr(means.index.to_series(), method="spearman")


def rise(rows: pd.DataFrame) -> float:
    """The mean distance at the last layer, as a multiple of the first layer's."""
    means = rows.groupby("layer").mmd2.mean()
    return means.iloc[-1] / means.iloc[0]


@dataclass
class Study:
    cells: pd.DataFrame
    groups: Groups
    coarse_groups: Groups
    repeats: list[str]  # the columns that tell one run of a tuning from another

    def auc(self, value: str = "mmd2", coarse: bool = False, first_layer: int = 1) -> pd.DataFrame:
        """By tuning, repeat and layer, how well pairs ranked by `value` fall into the groups."""
        groups = {**self.groups, **self.coarse_groups} if coarse else self.groups
        cells = self.cells[self.cells.layer >= first_layer]
        return group_recovery(cells.assign(mmd2=cells[value]), groups, by=["tuning", *self.repeats, "layer"])

    @cached_property
    def measures(self) -> pd.DataFrame:
        """A row for each tuning and repeat. `first_layer` is the first with an AUC of 0.8, or 13 if none has it."""
        by = ["tuning", *self.repeats]
        found = self.cells.groupby(by).apply(growth).to_frame("growth")
        found["rise"] = self.cells.groupby(by).apply(rise)
        for value in ("mmd2", "snr"):
            found[f"late_auc_{value}"] = self.auc(value, False, LATE).groupby(by).auc.mean()
            found[f"late_coarse_auc_{value}"] = self.auc(value, True, LATE).groupby(by).auc.mean()
        layers = self.auc().set_index(by)
        found["first_layer"] = layers.layer.where(layers.auc >= FINDS, DEPTH + 1).groupby(by).min()
        return found

    def of(self, tuning: str, measure: str) -> pd.Series:
        return self.measures.loc[tuning, measure]

    def mean(self, tuning: str, measure: str) -> str:
        return number(self.of(tuning, measure).mean())

    def on_grids(self, measure: str, digits: int = 2) -> str:
        return " and ".join(number(self.of(grid, measure).mean(), digits) for grid in GRIDS)

    def grows(self, tuning: str) -> bool:
        return self.of(tuning, "growth").mean() >= GROWS

    def finds_groups(self, tuning: str, value: str = "mmd2") -> bool:
        return all(self.of(tuning, f"{name}_{value}").mean() >= FINDS for name in ("late_auc", "late_coarse_auc"))

    def groups_found(self) -> tuple[bool, bool]:
        """Whether the mixture finds the groups, and whether its SNR or the shared kernel does."""
        by_snr = any(self.finds_groups(grid, "snr") for grid in GRIDS)
        return any(map(self.finds_groups, GRIDS)), by_snr or self.finds_groups(SHARED)

    def groups_text(self) -> str:
        """The numbers behind `groups_found`."""
        return f"AUC {self.on_grids('late_auc_mmd2')}; by the SNR {self.on_grids('late_auc_snr')}"

    def first_layers(self, tuning: str) -> str:
        first = self.of(tuning, "first_layer")
        return " to ".join(dict.fromkeys("none" if layer > DEPTH else str(layer) for layer in (min(first), max(first))))

    def mixture_is_earlier(self) -> str:
        """The verdict on whether the mixture finds the groups early, and the cosine only in the last layer."""
        cosine = self.of(COSINE, "first_layer")
        mixture = min((self.of(grid, "first_layer") for grid in GRIDS), key=pd.Series.mean)
        passes = cosine.min() >= DEPTH, (mixture < cosine).all()
        return verdict(all(passes), any(passes))

    def summary(self) -> pd.DataFrame:
        """Each measure's mean and range over the repeats."""
        long = self.measures.rename_axis(columns="measure").stack()
        return long.groupby(["tuning", "measure"], sort=False).agg(["mean", "min", "max"]).reset_index()

    def table(self) -> str:
        """The summary for a page."""

        def ranged(values: pd.Series) -> str:
            low, high = number(values.min()), number(values.max())
            return low if low == high else f"{number(values.mean())} [{low}, {high}]"

        rows = [
            [
                tuning,
                *(ranged(self.of(tuning, measure)) for measure in ("growth", "late_auc_mmd2", "late_auc_snr")),
                ", ".join(self.mean(tuning, f"late_coarse_auc_{value}") for value in ("mmd2", "snr")),
                self.first_layers(tuning),
            ]
            for tuning in self.cells.tuning.unique()
        ]
        header = ["tuning", "growth", "late AUC by MMD²", "by SNR", "coarse groups, by each", "first layer at 0.8"]
        return markdown(header, rows)
