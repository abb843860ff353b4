"""KME claims 1, 2, 4, 6 and 10: the distances between classes, from all of their images."""

from collections.abc import Iterator
from functools import cache

import pandas as pd

from clsgeo import group_recovery
from clsgeo.plots import in_words

from . import halves, runs
from .claims import INCONCLUSIVE, Claim, markdown, number, spread, verdict
from .halves import LATE, NEAR, RECOVERS, growth

SETS = {"animals": "animals-seed0", "pets": "pets", "Imagewoof": "imagewoof-seed0"}
MODELS = {"vit-base-patch16-224": "ViT-Base", "dinov2-small": "DINOv2-small"}
KERNELS = ["rbf_mixture", "rbf_shared", "cosine", "laplace_mixture"]
VIT, DINO, MIXTURE = "ViT-Base", "DINOv2-small", "rbf_mixture"
ASCENT = "tuned Gaussian mixture, by ascent"
GROWS = 0.9


@cache
def animals() -> pd.DataFrame:
    """Every cell of the animals, by `model` and `seed`."""
    first = runs.table(SETS["animals"], "04", "separability").assign(model=VIT, seed=0)
    rest = runs.stacked({seed: f"animals-seed{seed}" for seed in (1, 2)}, "seed", "06", "separability")
    ascent = runs.stacked({seed: f"animals-ascent-seed{seed}" for seed in (1, 2)}, "seed", "06", "separability")
    later = pd.concat([rest, ascent[ascent.kernel == MIXTURE].assign(kernel=ASCENT)])
    return pd.concat([first, later.assign(model=later.model.map(MODELS))], ignore_index=True)


@cache
def recovery() -> pd.DataFrame:
    """The AUC with which each layer's distances tell pairs within a group from pairs across groups."""
    about, by = runs.classes(SETS["animals"], "04"), ["model", "kernel", "seed", "layer"]
    groupings = {"groups": about.groups, "coarse groups": about.groups | about.coarse_groups}
    tables = [group_recovery(animals(), groups, by=by).assign(grouping=name) for name, groups in groupings.items()]
    return pd.concat(tables, ignore_index=True)


def _auc(model: str, kernel: str, grouping: str = "groups") -> pd.DataFrame:
    """A row for each layer and a column for each seed."""
    rows = recovery().query("model == @model and kernel == @kernel and grouping == @grouping")
    return rows.pivot(index="layer", columns="seed", values="auc")


def _late(model: str, kernel: str, first: int = LATE) -> list[pd.Series]:
    """For groups and for coarse groups, each seed's mean AUC from layer `first` on."""
    return [_auc(model, kernel, grouping).loc[first:].mean() for grouping in ("groups", "coarse groups")]


def _growth_by_seed(model: str, kernel: str) -> pd.Series:
    return animals().query("model == @model and kernel == @kernel").groupby("seed").apply(growth)


def _growth_by_set(kernel: str) -> pd.Series:
    return runs.stacked(SETS, "data", "04", "separability").query("kernel == @kernel").groupby("data").apply(growth)


def _jumps(kernel: str) -> str:
    """The share of cells that differ more than twofold between seeds 1 and 2."""
    cells = animals().query("model == @VIT and kernel == @kernel and seed > 0")
    values = cells.groupby(["layer", "class_a", "class_b"]).mmd2
    return f"{(values.max() > 2 * values.min()).mean():.0%}"


def claims() -> Iterator[Claim]:
    cells = runs.stacked(SETS, "data", "04", "separability").query("kernel == @MIXTURE and data != 'Imagewoof'")
    found = cells.p_adjusted <= 0.05
    ours = f"{found.sum():,} of {len(found):,} cells pass a permutation test"
    passes = found.all(), found[cells.layer == 12].all()
    yield Claim("KME 1", "Classes are separable.", ours, verdict(*passes), NEAR, "separability")

    grows, ours = _growth_by_set(MIXTURE) >= GROWS, f"rank correlation {halves.text(halves.growth_of(halves.PAPER))}"
    yield Claim("KME 2", "Distances grow with depth.", ours, verdict(grows.all(), grows.any()), NEAR, "separability")

    both = (_growth_by_set("cosine") >= GROWS).all(), all(auc.mean() >= RECOVERS for auc in _late(VIT, "cosine"))
    ours = f"AUC {halves.text(halves.late('cosine'))}"
    yield Claim("KME 4", "The cosine shows the same trends.", ours, verdict(all(both), any(both)), NEAR, "groups")

    ours = f"AUC {spread(_late(DINO, MIXTURE)[0], 2)} in {DINO}"
    yield Claim("KME 6", "DeiT behaves alike.", ours, INCONCLUSIVE, "far: another model", "another-backbone")
    yield Claim("KME 10", "A study takes an hour on a GPU.", "not measured", INCONCLUSIVE, "far: no GPU", "cost")


def facts() -> dict[str, object]:
    """The page's other numbers."""
    rows = [
        [
            model * (kernel == KERNELS[0]),
            in_words(kernel),
            number(_growth_by_seed(model, kernel).mean()),
            *(
                spread(values, 2) if "mixture" in kernel else number(values.mean())  # no seed moves an untuned kernel
                for values in [*_late(model, kernel), _late(model, kernel, 12)[0]]
            ),
        ]
        for model, kernels in {VIT: [MIXTURE, ASCENT, *KERNELS[1:]], DINO: KERNELS}.items()
        for kernel in kernels
    ]
    ratios = runs.stacked(SETS, "data", "04", "seed_ratios")
    jumps = (ratios.mmd2 > 2).groupby(ratios.data, sort=False).mean()
    agreement = runs.table("animals-seed1", "06", "agreement").query("depth == 1").set_index("kernel").correlation
    breeds = runs.table(SETS["Imagewoof"], "04", "separability").query("kernel == @MIXTURE").p_adjusted
    return {
        "growth": ", ".join(f"{number(_growth_by_set(MIXTURE)[name])} on {name}" for name in SETS),
        "breeds_failing": f"{(breeds > 0.05).sum()} of {len(breeds)}",
        "recovery": markdown(["model", "kernel", "growth", "late AUC", "coarse groups", "AUC at layer 12"], rows),
        "jumps": ", ".join(f"{share:.0%} on {name}" for name, share in jumps.items()),
        "jumps_exact": _jumps(MIXTURE),
        "jumps_ascent": _jumps(ASCENT),
        "snr_ratio": number(ratios.snr.median()),
        "agreement_shared": number(agreement["rbf_shared"]),
        "agreement_mixture": number(agreement[MIXTURE]),
    }
