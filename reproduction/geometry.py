"""Prox claims 4 and 5: each layer's test features against the plain ViT's, on shuffled batches."""

from collections.abc import Iterator
from itertools import product

from .claims import Claim, markdown, number, spread, verdict
from .prox_paper import CONFIGURATIONS, FIXED, LABELS, LAYERS, LEARNABLE, PLAIN, TABLE_1
from .training import SETTING, by_fold, ratio, steady

MEASURES = {"compactness": "compactness", "wasserstein": "Wasserstein distance", "relative": "relative to the spread"}
DRAWN = ("Flowers", "15-Scene")  # the sets of the paper's Figures 4 and 5
WHERE = SETTING, "training-and-geometry", "summaries/prox-ratios.csv"


def _more_compact(longest: bool) -> str:
    compactness = by_fold("compactness", longest=longest)
    always = compactness[LAYERS].gt(compactness[PLAIN], axis=0).all(axis=None)
    ratios = [ratio("compactness", name, longest=longest) for name in LAYERS]
    return verdict(always, any(r.low > 1 for r in ratios), all(r.high >= 1 for r in ratios))


def _farther(longest: bool) -> str:
    ratios = [ratio("wasserstein", name, PLAIN, DRAWN, longest) for name in LAYERS]
    in_order = ratios[0].low > 1 and ratio("wasserstein", LEARNABLE, FIXED, DRAWN, longest).low > 1
    return verdict(in_order, all(r.low > 1 for r in ratios), all(r.high >= 1 for r in ratios))


def claims() -> Iterator[Claim]:
    mini = ratio("compactness", LEARNABLE, sets=["Mini-ImageNet"])
    ours = f"compactness × {ratio('compactness', LEARNABLE).text(2)}, but × {mini.value:.2f} on Mini-ImageNet"
    yield Claim("Prox 4", "Classes get more compact.", ours, steady(_more_compact), *WHERE)
    distance, relative = (ratio(measure, LEARNABLE, sets=DRAWN) for measure in ("wasserstein", "relative"))
    ours = f"distance × {distance.text(2)}, but × {relative.value:.2f} relative to the spread"
    yield Claim("Prox 5", "Classes move apart.", ours, steady(_farther), *WHERE)


def facts() -> dict[str, object]:
    rows = []
    for data, name in product(TABLE_1, CONFIGURATIONS):
        shuffled = [spread(by_fold(measure, [data])[name], 2) for measure in MEASURES]
        in_order = [number(by_fold(f"sorted_{measure}", [data])[name].mean()) for measure in MEASURES]
        rows.append([data * (name == PLAIN), LABELS[name], *shuffled, ", ".join(in_order)])
    return {
        "geometry": markdown(["data", "model", *MEASURES.values(), "the three, sorted"], rows),
        "compactness": ratio("compactness", LEARNABLE).text(2),
        "wasserstein": ratio("wasserstein", LEARNABLE, sets=DRAWN).text(2),
        "sorted_wasserstein": number(ratio("sorted_wasserstein", LEARNABLE, sets=DRAWN).value),
        "sorted_compactness": number(ratio("sorted_compactness", LEARNABLE, sets=["Mini-ImageNet"]).value),
        "mini_compactness": number(ratio("compactness", LEARNABLE, sets=["Mini-ImageNet"]).value),
        "relative": ratio("relative", LEARNABLE, sets=DRAWN).text(2),
    }
