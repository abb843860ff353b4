"""KME claims 1, 2 and 4: the distances between classes, from all of their images."""

from collections.abc import Iterator
from functools import cache

import pandas as pd

from clsgeo import group_recovery
from clsgeo.plots import in_words

from . import halves, runs
from .claims import Claim, markdown, number, spread, verdict
from .halves import SETTING
from .studies import COSINE, GRIDS, GROWS, LATE, growth

SETS = {"animals": "animals-seed0", "pets": "pets", "Imagewoof": "imagewoof-seed0"}
MODELS = {"vit-base-patch16-224": "ViT-Base", "dinov2-small": "DINOv2-small"}
KERNELS = ["rbf_mixture", "rbf_shared", "cosine", "laplace_mixture"]
VIT, DINO, MIXTURE = "ViT-Base", "DINOv2-small", "rbf_mixture"
JUDGED = "animals and pets"
ASCENT = "tuned Gaussian mixture, by ascent"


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


def _pets_auc() -> pd.Series:
    """Each kernel's late AUC for telling the paper's own dogs from its cats."""
    cells = runs.table("pets", "04", "separability").query("layer >= @LATE")
    return group_recovery(cells, runs.classes("pets", "04").groups, by=["kernel", "layer"]).groupby("kernel").auc.mean()


def _jumps(kernel: str) -> str:
    """The share of cells that differ more than twofold between seeds 1 and 2."""
    cells = animals().query("model == @VIT and kernel == @kernel and seed > 0")
    values = cells.groupby(["layer", "class_a", "class_b"]).mmd2
    return f"{(values.max() > 2 * values.min()).mean():.0%}"


def _tests() -> pd.DataFrame:
    """How many of the mixture's cells pass the permutation test: in the paper's kind of sets, and in Imagewoof."""
    cells = runs.stacked(SETS, "data", "04", "separability").query("kernel == @MIXTURE")
    cells = cells.assign(data=cells.data.where(cells.data == "Imagewoof", JUDGED), passing=cells.p_adjusted <= 0.05)
    cells["failing_in_last_layer"] = ~cells.passing & (cells.layer == 12)
    by_data = cells.groupby("data", sort=False)
    return by_data[["passing", "failing_in_last_layer"]].sum().assign(cells=by_data.size())


def claims() -> Iterator[Claim]:
    tests = _tests().loc[JUDGED]
    ours = f"{tests.passing} of {tests.cells} tests pass"
    found = verdict(tests.passing == tests.cells, not tests.failing_in_last_layer)
    yield Claim("KME 1", "Classes are separable.", ours, found, SETTING, "separability", "summaries/kme-tests.csv")

    study = halves.study()
    grows = [*(_growth_by_set(MIXTURE) >= GROWS), *map(study.grows, GRIDS)]
    ours = f"they do, but growth is {study.on_grids('growth')}"
    found = verdict(all(grows), any(grows))
    yield Claim("KME 2", "Distances typically grow with depth.", ours, found, SETTING, "separability", halves.TABLE)

    both = (_growth_by_set("cosine") >= GROWS).all(), study.finds_groups(COSINE)
    ours = f"growth {study.mean(COSINE, 'growth')}, AUC {halves.text(COSINE, 'late_auc_mmd2')}"
    found = verdict(all(both), any(both))
    yield Claim("KME 4", "The cosine shows the same trends.", ours, found, SETTING, "the-tuned-kernel", halves.TABLE)


def summaries() -> dict[str, pd.DataFrame]:
    by_set = pd.DataFrame({kernel: _growth_by_set(kernel) for kernel in (MIXTURE, "cosine")})
    return {"kme-tests": _tests().reset_index(), "kme-growth": by_set.reset_index()}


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
    breeds = _tests().loc["Imagewoof"]
    return {
        "growth": ", ".join(f"{number(_growth_by_set(MIXTURE)[name])} on {name}" for name in SETS),
        "breeds_failing": f"{breeds.cells - breeds.passing} of {breeds.cells}",
        **{f"pets_{kernel}": number(auc) for kernel, auc in _pets_auc().items()},
        "auc_all": number(_late(VIT, MIXTURE)[0].mean()),
        "auc_ascent": number(_late(VIT, ASCENT)[0].mean()),
        "n_tests": _tests().cells[JUDGED],
        "recovery": markdown(["model", "kernel", "growth", "late AUC", "coarse groups", "AUC at layer 12"], rows),
        "jumps": ", ".join(f"{share:.0%} on {name}" for name, share in jumps.items()),
        "jumps_exact": _jumps(MIXTURE),
        "jumps_ascent": _jumps(ASCENT),
        "snr_ratio": number(ratios.snr.median()),
        "agreement_shared": number(agreement["rbf_shared"]),
        "agreement_mixture": number(agreement[MIXTURE]),
    }
