"""KME claims 7 to 9: the confidence signal on weak predictions of the 1,000-way softmax."""

from collections.abc import Iterator
from itertools import product

import pandas as pd
from scipy.stats import fisher_exact

from . import runs
from .claims import INCONCLUSIVE, Claim, Estimate, markdown, number, verdict

RULES = list(product(("paper", "code"), ("cosine", "mixture"), ("eq_20", "eq_21")))
READINGS = {"paper": "as stated", "code": "as coded"}
FEWEST_WEAK, FEWEST_TIES, RELIABLE = 100, 30, 90
HOUNDS = 166, 167  # the outputs for the Walker hound and the English foxhound
Rule = tuple[str, str, str]


def backed(rule: Rule, where: str, references: int = 100, rival: str = "the runner-up") -> tuple[int, int]:
    """How many first choices the rule backs, of how many."""
    reading, kernel, equation = rule
    rows = runs.result("near_ties", "support")
    rows = rows.query(f"{reading=} and {kernel=} and {references=} and {rival=} and {where}".replace("=", "=="))
    return rows[equation].sum(), rows.n.sum()


def _supports(rule: Rule) -> bool:
    right, wrong = backed(rule, "correct"), backed(rule, "not correct")
    p = fisher_exact([[hits, n - hits] for hits, n in (right, wrong)], alternative="greater").pvalue
    alike = [Estimate.share(*backed(rule, f"one_source and {side}")).value for side in ("correct", "not correct")]
    return Estimate.share(*right).low > 50 and p < 0.025 and alike[0] > alike[1]


def _picks(rule: Rule) -> tuple[int, int]:
    """Among gaps under 2%, how often the rule picks the true class, of how many."""
    right, wrong = backed(rule, "tie and correct"), backed(rule, "tie and not correct")
    return right[0] + wrong[1] - wrong[0], right[1] + wrong[1]


def leads(reading: str, kernel: str, references: int = 500, layer: int = 2) -> tuple[int, int]:
    rows = runs.result("near_ties", "leads").query("reading == @reading and kernel == @kernel")
    rows = rows[rows.references == references]
    return rows.n[rows.leads_from <= layer].sum(), rows.n.sum()


def _percent(counts: tuple[int, int]) -> str:
    return Estimate.share(*counts).text(0, unit="%")


def claims() -> Iterator[Claim]:
    setting = "fair: its model and softmax, but most rivals differ in the source of their images"
    passes = pd.Series({rule: _supports(rule) for rule in RULES})
    enough = backed(RULES[0], "correct")[1] >= FEWEST_WEAK
    found = verdict(passes.groupby(level=0).all().any(), passes.any()) if enough else INCONCLUSIVE
    best = max(backed(rule, "correct and one_source") for rule in RULES)
    ours = f"within one source, the best rule backs {_percent(best)} of {best[1]}"
    yield Claim("KME 7", "The scores back weak, right predictions.", ours, found, setting, "confidence")

    best = max(map(_picks, RULES))
    share, enough = Estimate.share(*best), best[1] >= FEWEST_TIES
    found = verdict(enough and share.high < RELIABLE, False, not enough or share.low <= RELIABLE)
    ours = f"the best rule is right in {_percent(best)} of {best[1]}"
    yield Claim("KME 8", "They do not reliably break ties under 2%.", ours, found, setting, "confidence")

    counts = {key: leads(*key) for key in product(READINGS, ("cosine", "mixture"))}
    lows = pd.Series({key: Estimate.share(*value).low for key, value in counts.items()})
    found = verdict((lows > 50).groupby(level=0).all().any(), (lows > 100 / 11).any())
    ours = f"at best in {_percent(max(counts.values(), key=lambda c: c[0] / c[1]))} of queries"
    says, setting = "The true class leads from layer 2 on (shown for one image).", "near: 11 animals, 500 references"
    yield Claim("KME 9", says, ours, found, setting, "confidence")


def _name(reading: str, kernel: str, equation: str = "") -> str:
    return f"{kernel}, {READINGS[reading]}" + equation.replace("eq_", ", Eq. ")


def facts() -> dict[str, object]:
    def short(counts: tuple[int, int]) -> str:
        return f"{counts[0] / counts[1]:.0%}"

    runner_up = [
        [
            _name(*rule),
            *(_percent(backed(rule, side)) for side in ("correct", "not correct")),
            *(
                ", ".join(short(backed(rule, side + extra, n)) for side in ("correct", "not correct"))
                for extra, n in [("", 25), (" and one_source", 100)]
            ),
            _percent(_picks(rule)),
        ]
        for rule in RULES
    ]
    sizes = 25, 100, 500
    mixed = [
        [
            _name(*key),
            ", ".join(short(backed((*key, "eq_21"), "correct", n, "any animal")) for n in sizes),
            *(", ".join(short(leads(*key, n, layer)) for n in sizes) for layer in (2, 7, 12)),
        ]
        for key in product(READINGS, ("cosine", "mixture"))
    ]
    header = [
        "rule",
        "backs a right choice",
        "backs a wrong one",
        "both, with 25 references",
        "both, within one source",
    ]
    pairs = runs.result("near_ties", "pairs")
    apart = runs.result("near_ties", "sources").query("layer == 6").set_index(["class_a", "class_b"]).mmd2
    return {
        "runner_up": markdown([*header, "picks the truth in a tie"], runner_up),
        "mixed": markdown(
            [
                "score",
                "Eq. 21 backs a weak, right choice",
                "the true class leads from layer 2",
                "from layer 7",
                "at layer 12",
            ],
            mixed,
        ),
        "n_right": pairs.n[pairs.correct].sum(),
        "n_wrong": pairs.n[~pairs.correct].sum(),
        "n_hounds": pairs.n[pairs[["first", "second"]].isin(HOUNDS).all(axis=1)].sum(),
        "n_alike_right": backed(RULES[0], "correct and one_source")[1],
        "n_alike_wrong": backed(RULES[0], "not correct and one_source")[1],
        "retrievers_apart": number(apart["retriever", "Imagewoof's retriever"]),
        "hounds_apart": number(apart["Walker hound", "Imagewoof's foxhound"]),
        "n_ties": _picks(RULES[0])[1],
        "n_weak": f"{backed(RULES[0], 'correct', 500, 'any animal')[1]:,}",
        "n_weak_refitted": backed(RULES[-1], "correct", 500, "any animal")[1],
        "n_refitted": leads("code", "mixture")[1],
    }
