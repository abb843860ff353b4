"""KME claims 7 to 9: the confidence signal on weak predictions of the 1,000-way softmax."""

from collections.abc import Iterator
from functools import cache
from itertools import product

import numpy as np
import pandas as pd
from scipy.stats import beta, fisher_exact

from . import runs
from .claims import INCONCLUSIVE, Claim, Estimate, markdown, number, verdict

VIT, DEIT = "ViT-Base", "DeiT-Base"
EXPERIMENTS = {VIT: "near_ties", DEIT: "deit"}
READINGS = {"paper": "as stated", "code": "as coded"}
EQUATIONS = ("eq_20", "eq_21")
RULES = list(product(READINGS, ("cosine", "mixture"), EQUATIONS))
FEWEST_WEAK, FEWEST_TIES, RELIABLE = 100, 30, 90
HOUNDS = 166, 167  # the outputs for the Walker hound and the English foxhound
RUNNER_UP, ALL, ONE_SOURCE = "the runner-up", "all", "one source"
LEADS = "summaries/kme-leads.csv"
Rule = tuple[str, str, str]


def _of_both_models(name: str) -> pd.DataFrame:
    return pd.concat(runs.result(experiment, name).assign(model=model) for model, experiment in EXPERIMENTS.items())


def _with_shares(counts: pd.DataFrame) -> pd.DataFrame:
    """`Estimate.share` for a whole table of `hits` among `n`."""
    hits, misses = counts.hits, counts.n - counts.hits
    low = np.where(hits > 0, beta.ppf(0.025, hits, misses + 1), 0)
    high = np.where(misses > 0, beta.ppf(0.975, hits + 1, misses), 1)
    return counts.assign(percent=100 * hits / counts.n, ci_low=100 * low, ci_high=100 * high)


@cache
def _by_rule() -> pd.DataFrame:
    """The experiments' counts, with a row for each rule. `hits` is how many first choices it backs."""
    rows = _of_both_models("support")
    return rows.melt(rows.columns.drop(list(EQUATIONS)), EQUATIONS, "equation", "hits")


@cache
def support() -> pd.DataFrame:
    """How many right and wrong first choices each rule backs, in all contests and in those within one source."""
    rows = pd.concat([_by_rule().assign(contests=ALL), _by_rule().query("one_source").assign(contests=ONE_SOURCE)])
    by = ["model", "rival", "references", "contests", "correct", "reading", "kernel", "equation"]
    return _with_shares(rows.groupby(by)[["hits", "n"]].sum())


@cache
def picks() -> pd.DataFrame:
    """Among gaps under 2%, how often each rule picks the true class."""
    rows = _by_rule().query("tie and rival == @RUNNER_UP and references == 100")
    rows = rows.assign(hits=rows.hits.where(rows.correct, rows.n - rows.hits))
    return _with_shares(rows.groupby(["model", "reading", "kernel", "equation"])[["hits", "n"]].sum())


@cache
def leads() -> pd.DataFrame:
    """In how many queries the true class has the top score at every layer from `from_layer` on."""
    rows = _of_both_models("leads").merge(pd.Series([2, 7, 12], name="from_layer"), how="cross")
    rows["hits"] = rows.n.where(rows.leads_from <= rows.from_layer, 0)
    return _with_shares(rows.groupby(["model", "references", "from_layer", "reading", "kernel"])[["hits", "n"]].sum())


def backed(contests: str, correct: bool, references: int = 100, model: str = VIT) -> pd.DataFrame:
    """A row for each rule, against the runner-up."""
    return support().loc[model, RUNNER_UP, references, contests, correct]


def _supports(contests: str) -> pd.Series:
    """Whether each rule clearly backs over half of the right choices, and clearly more of them than of the wrong."""
    right, wrong = backed(contests, True), backed(contests, False)

    def p_value(rule: Rule) -> float:
        counts = [[side.hits[rule], side.n[rule] - side.hits[rule]] for side in (right, wrong)]
        return fisher_exact(counts, alternative="greater").pvalue

    return (right.ci_low > 50) & (right.index.map(p_value) < 0.025)


def percent(row: pd.Series) -> str:
    return Estimate(row.percent, row.ci_low, row.ci_high).text(0, unit="%")


def _span(rows: pd.DataFrame) -> str:
    """From the lowest rule to the highest, which all count the same queries."""
    return f"{rows.percent.min():.0f} to {rows.percent.max():.0f}% of {rows.n.max():,}"


def leads_verdict(model: str, references: int) -> tuple[str, str]:
    """The shares of the scores that were tried on every query, and the verdict."""
    rows = leads().loc[model, references, 2]
    both_kernels = (rows.ci_low > 50).groupby("reading").sum() == 2
    ours = f"{_span(rows[rows.n == rows.n.max()])} queries, depending on the kernel and its reading"
    return ours, verdict(both_kernels.any(), (rows.ci_low > 100 / 11).any())


def claims() -> Iterator[Claim]:
    setting = "far: few references"
    right, wrong = backed(ONE_SOURCE, True), backed(ONE_SOURCE, False)
    one_reading = _supports(ONE_SOURCE).groupby("reading").all().any()
    one_rule = (_supports(ALL) & (right.percent > wrong.percent)).any()
    found = verdict(one_reading, one_rule) if backed(ALL, True).n.max() >= FEWEST_WEAK else INCONCLUSIVE
    says, ours = (
        "The scores back weak, right predictions.",
        f"they back {_span(backed(ALL, True))}, mostly of one pair of hounds; within one source, {_span(right)}",
    )
    yield Claim("KME 7", says, ours, found, setting, "confidence", "summaries/kme-support.csv")

    rules = picks().loc[VIT]
    best = rules.nlargest(1, "percent").iloc[0]
    enough = best.n >= FEWEST_TIES
    found = verdict(enough and best.ci_high < RELIABLE, False, not enough or best.ci_low <= RELIABLE)
    says, ours = "They do not reliably break ties under 2%.", f"right in {_span(rules)} ties"
    yield Claim("KME 8", says, ours, found, setting, "confidence", "summaries/kme-ties.csv")

    ours, found = leads_verdict(VIT, 500)
    says = "In one image the true class leads from layer 2 on. Our extension: it usually does."
    yield Claim("KME 9", says, f"in a minority: {ours}", found, "fair", "confidence", LEADS)


def summaries() -> dict[str, pd.DataFrame]:
    tables = {"kme-support": support(), "kme-ties": picks(), "kme-leads": leads()}
    return {name: table.reset_index() for name, table in tables.items()}


def name(reading: str, kernel: str, equation: str = "") -> str:
    return f"{kernel}, {READINGS[reading]}" + equation.replace("eq_", ", Eq. ")


def _short(*parts: pd.DataFrame, key: tuple[str, ...]) -> str:
    return ", ".join(f"{part.percent[key]:.0f}%" for part in parts)


def _mixed_table(model: str, sizes: tuple[int, ...]) -> str:
    weak = [support().loc[model, "any animal", n, ALL, True] for n in sizes]
    rows = [
        [
            name(*key),
            *(_short(*weak, key=(*key, equation)) for equation in EQUATIONS),
            *(_short(*(leads().loc[model, n, layer] for n in sizes), key=key) for layer in (2, 7, 12)),
        ]
        for key in leads().loc[model, sizes[0], 2].index
    ]
    header = ["score", "Eq. 20 backs a weak, right choice", "Eq. 21 does", "the true class leads from layer 2"]
    return markdown([*header, "from layer 7", "at layer 12"], rows)


def _runner_up_table() -> str:
    rows = [
        [
            name(*rule),
            *(percent(backed(contests, side).loc[rule]) for contests in (ALL, ONE_SOURCE) for side in (True, False)),
            _short(backed(ALL, True, 25), backed(ALL, False, 25), key=rule),
            percent(picks().loc[VIT].loc[rule]),
        ]
        for rule in RULES
    ]
    header = ["rule", "backs a right choice", "a wrong one", "a right one, within one source", "a wrong one, within it"]
    return markdown([*header, "both, with 25 references", "picks the truth in a tie"], rows)


def facts() -> dict[str, object]:
    pairs = runs.result("near_ties", "pairs")
    apart = runs.result("near_ties", "sources").query("layer == 6").set_index(["class_a", "class_b"]).mmd2
    weak, refitted = support().loc[VIT, "any animal", 500, ALL, True], ("code", "mixture")
    sides = {"right": True, "wrong": False}
    tied = _by_rule().query("model == @VIT and tie and rival == @RUNNER_UP and references == 100")
    return {
        "runner_up": _runner_up_table(),
        "mixed": _mixed_table(VIT, (25, 100, 500)),
        "deit_mixed": _mixed_table(DEIT, (250,)),
        **{f"deit_{side}": _span(backed(ALL, correct, model=DEIT)) for side, correct in sides.items()},
        "n_contests": pairs.n.sum(),
        "n_two_sources": pairs.n.sum() - sum(backed(ONE_SOURCE, correct).n.max() for correct in sides.values()),
        "n_hounds": pairs.n[pairs[["first", "second"]].isin(HOUNDS).all(axis=1)].sum(),
        "n_rules_all": _supports(ALL).sum(),
        "n_rules_alike": _supports(ONE_SOURCE).sum(),
        "retrievers_apart": number(apart["retriever", "Imagewoof's retriever"]),
        "hounds_apart": number(apart["Walker hound", "Imagewoof's foxhound"]),
        "n_ties": picks().loc[VIT].n.max(),
        "n_ties_two_sources": tied[~tied.one_source].n.sum() // len(RULES),
        "n_weak": f"{weak.n.max():,}",
        "n_weak_refitted": weak.n[refitted].max(),
        "n_weak_deit": f"{support().loc[DEIT, 'any animal'].n.max():,}",
        "leads_refitted": percent(leads().loc[VIT, 500, 2, *refitted]),
        "n_refitted": leads().n[VIT, 500, 2, *refitted],
    }
