"""KME claims 1 to 6 and 10: the distances between classes."""

from collections.abc import Iterable, Iterator
from functools import cache

import pandas as pd

from clsgeo import group_recovery
from clsgeo.plots import in_words

from . import runs
from .claims import INCONCLUSIVE, NOT_TESTABLE, Claim, markdown, number, spread, verdict

SETS = {"animals": "animals-seed0", "pets": "pets", "Imagewoof": "imagewoof-seed0"}
MODELS = {"vit-base-patch16-224": "ViT-Base", "dinov2-small": "DINOv2-small"}
KERNELS = ["rbf_mixture", "rbf_shared", "cosine", "laplace_mixture"]
VIT, DINO, MIXTURE = "ViT-Base", "DINOv2-small", "rbf_mixture"
ASCENT = "tuned Gaussian mixture, by ascent"
GROWS, RECOVERS, LATE = 0.9, 0.8, 7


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


def _recovers(model: str, kernel: str, first: int = LATE) -> bool:
    return all(values.mean() >= RECOVERS for values in _late(model, kernel, first))


def _recovers_in_part(model: str) -> bool:
    return _recovers(model, MIXTURE, 12) or _recovers(model, "rbf_shared")


def _growth(cells: pd.DataFrame, kernel: str) -> float:
    means = cells[cells.kernel == kernel].groupby("layer").mmd2.mean()
    return means.corr(means.index.to_series(), method="spearman")


def _growth_by_seed(model: str, kernel: str) -> pd.Series:
    cells = animals().query("model == @model and kernel == @kernel")
    return pd.Series([_growth(part, kernel) for _, part in cells.groupby("seed")])


def _first_layers(kernel: str) -> list[int]:
    """For each seed, the first layer that recovers the groups; 13 if none does."""
    return [min(auc.index[auc >= RECOVERS], default=13) for _, auc in _auc(VIT, kernel).items()]


def _jumps(kernel: str) -> str:
    """The share of cells that differ more than twofold between seeds 1 and 2."""
    cells = animals().query("model == @VIT and kernel == @kernel and seed > 0")
    values = cells.groupby(["layer", "class_a", "class_b"]).mmd2
    return f"{(values.max() > 2 * values.min()).mean():.0%}"


def _listed(values: Iterable[object]) -> str:
    return ", ".join(map(str, values))


def claims() -> Iterator[Claim]:
    tables = {name: runs.table(run, "04", "separability") for name, run in SETS.items()}
    cells = pd.concat([tables["animals"], tables["pets"]]).query("kernel == @MIXTURE")
    found = cells.p_adjusted <= 0.05
    yield Claim(
        "KME 1",
        "Classes are detectably separable.",
        f"{found.sum():,} of {len(found):,} cells of the animals and pets pass a permutation test",
        verdict(found.all(), found[cells.layer == 12].all()),
        "separability",
    )

    growth = {k: pd.Series({name: _growth(table, k) for name, table in tables.items()}) for k in KERNELS}
    grows = {kernel: values >= GROWS for kernel, values in growth.items()}
    yield Claim(
        "KME 2",
        "Distances grow with depth.",
        "rank correlation " + _listed([f"{number(value)} on {name}" for name, value in growth[MIXTURE].items()]),
        verdict(grows[MIXTURE].all(), grows[MIXTURE].any()),
        "separability",
    )

    fine, coarse = (spread(values, 2) for values in _late(VIT, MIXTURE))
    shared = " and ".join(number(values.mean()) for values in _late(VIT, "rbf_shared"))
    yield Claim(
        "KME 3",
        "Semantic groups form blocks, coarse ones too.",
        f"AUC in layers 7–12: {fine}, coarse {coarse}; with one shared kernel {shared}",
        verdict(_recovers(VIT, MIXTURE), _recovers_in_part(VIT)),
        "groups",
    )

    passes = [grows["cosine"].all(), _recovers(VIT, "cosine")]
    fine, coarse = (number(values.mean()) for values in _late(VIT, "cosine"))
    yield Claim(
        "KME 4",
        "The cosine kernel shows the same trends.",
        f"rank correlation {number(growth['cosine'].min())} or more; AUC {fine}, coarse {coarse}",
        verdict(all(passes), any(passes)),
        "groups",
    )

    cosine, mixture = _first_layers("cosine"), _first_layers(MIXTURE)
    passes = [min(cosine) >= 12, max(mixture) < min(cosine)]
    yield Claim(
        "KME 5",
        "Cosine stays entangled until the last layer; the mixture separates groups earlier.",
        f"AUC reaches {RECOVERS} at layer {_listed(sorted(set(cosine)))} with cosine; with the mixture at "
        f"{_listed([layer if layer <= 12 else 'none' for layer in mixture])}, by seed",
        verdict(all(passes), any(passes)),
        "groups",
    )

    fine, coarse = (spread(values, 2) for values in _late(DINO, MIXTURE))
    yield Claim(
        "KME 6",
        "Another backbone (DeiT) behaves alike.",
        f"{DINO}: rank correlation {number(_growth_by_seed(DINO, MIXTURE).mean())}; AUC {fine}, coarse {coarse}",
        INCONCLUSIVE,
        "another-backbone",
    )


def cost() -> Claim:
    ours = "no GPU was measured; [on two CPU cores](performance.md#a-separability-study) it takes minutes"
    return Claim("KME 10", "A study takes an hour on a GPU.", ours, NOT_TESTABLE, "cost")


def facts() -> dict[str, object]:
    """The page's other numbers."""
    rows = [
        [
            model,
            in_words(kernel),
            spread(_growth_by_seed(model, kernel), 2),
            *(spread(values, 2) for values in _late(model, kernel)),
            spread(_late(model, kernel, 12)[0], 2),
        ]
        for model, kernels in {VIT: [MIXTURE, ASCENT, *KERNELS[1:]], DINO: KERNELS}.items()
        for kernel in kernels
    ]
    ratios = runs.stacked(SETS, "data", "04", "seed_ratios")
    jumps = (ratios.mmd2 > 2).groupby(ratios.data, sort=False).mean()
    agreement = runs.table("animals-seed1", "06", "agreement").query("depth == 1").set_index("kernel").correlation
    tuned = animals().query("model == @VIT and kernel == @MIXTURE and layer >= @LATE")
    by_snr = group_recovery(
        tuned.assign(mmd2=tuned.snr), runs.classes(SETS["animals"], "04").groups, by=["seed", "layer"]
    )
    breeds = runs.table(SETS["Imagewoof"], "04", "separability").query("kernel == @MIXTURE").p_adjusted
    return {
        "auc_by_snr": number(by_snr.auc.mean()),
        "breeds_failing": f"{(breeds > 0.05).sum()} of {len(breeds)}",
        "recovery": markdown(["model", "kernel", "growth", "late AUC", "coarse groups", "AUC at layer 12"], rows),
        "jumps": _listed([f"{share:.0%} on {name}" for name, share in jumps.items()]),
        "jumps_exact": _jumps(MIXTURE),
        "jumps_ascent": _jumps(ASCENT),
        "first_ascent": _listed(_first_layers(ASCENT)),
        "snr_ratio": number(ratios.snr.median()),
        "agreement_shared": number(agreement["rbf_shared"]),
        "agreement_mixture": number(agreement[MIXTURE]),
    }
