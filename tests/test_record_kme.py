"""The statistics behind the record's verdicts on the KME paper, and the pieces of its experiments."""

from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist, pdist
from sklearn.decomposition import PCA

from clsgeo import States
from reproduction import confidence, halves, runs, separability, ties
from reproduction.claims import Estimate
from reproduction.experiments import near_ties
from reproduction.studies import AUTHOR, COSINE, PAPER, Study


def test_the_interval_from_halves_covers_a_known_mean():
    rng, covered = np.random.default_rng(0), []
    for sample in rng.normal(size=(300, 100)):
        means = {(s, h): part.mean() for s in range(3) for h, part in enumerate(np.split(rng.permutation(sample), 2))}
        found = halves.estimate(pd.Series(means))
        covered.append(found.low < 0 < found.high)
    assert np.mean(covered) == pytest.approx(0.95, abs=0.03)


def test_group_recovery_by_counting_pairs():
    groups = runs.classes("animals-seed0", "04").groups.values()
    cells = runs.table("animals-seed0", "04", "separability").query("kernel == 'cosine' and layer == 6")
    together = np.array([any({a, b} <= set(keys) for keys in groups) for a, b in cells[["class_a", "class_b"]].values])
    counted = (cells.mmd2.values[together, None] < cells.mmd2.values[~together]).mean()
    assert separability._auc("ViT-Base", "cosine").loc[6, 0] == pytest.approx(counted)


def test_the_common_curves_share_of_the_variance():
    scores = np.random.default_rng(0).normal(size=(50, 4)) + np.arange(4)
    curve = pd.DataFrame({"mean": scores.mean(0), "sd": scores.std(0)})
    assert confidence._common_share(curve) == pytest.approx(1 - (scores - scores.mean(0)).var() / scores.var())


def test_every_rule_is_counted_on_the_same_ties():
    pairs = runs.result("near_ties", "pairs")
    assert set(ties.backed(ties.ALL, correct=False).n) == {pairs.n[~pairs.correct].sum()}


def test_the_refitted_score_against_scikit_learn():
    x = np.random.default_rng(0).normal(size=(31, 50)) * np.geomspace(1, 0.01, 50)
    options = []
    for theta in near_ties.THETAS:
        points = PCA(theta, svd_solver="full").fit_transform(x)
        sigma, d2 = np.sqrt(np.median(pdist(points) ** 2)), cdist(points[-1:], points[:-1])[0] ** 2
        k = sum(np.exp(-d2 / (2 * s**2)) for s in (sigma / 2, sigma, 2 * sigma)) / 3
        options.append((k.mean() / k.std(), k.mean()))
    assert near_ties.refitted_score(x[:-1], x[-1]) == pytest.approx(max(options)[1])


def test_contests_against_the_literal_cosine_score():
    rng, keys = np.random.default_rng(0), range(3)
    x = {str(k): rng.normal(size=(12, 5, 8)) + np.eye(8)[k] for k in keys}
    logits = {str(k): rng.normal(size=(12, 3)) + np.eye(3)[k] for k in keys}
    states = States(x)
    states.logits, states.outputs = logits, {str(k): [k] for k in keys}
    plan = dict.fromkeys(near_ties.PLAN, near_ties.Contest((10,), 1))
    found = near_ties.contested({"animals": states}, plan).query("kernel == 'cosine' and reading == 'code'")

    unit = np.stack(list(x.values()))
    unit /= np.linalg.norm(unit, axis=-1, keepdims=True)
    assert sorted(found.index[found.rival == "all animals"]) == list(range(36))
    assert not found.query("rival == 'the runner-up'").correct.all()
    for row in found.itertuples():
        truth, i = divmod(row.Index, 12)
        references = unit[:, np.arange(12) % 6 != i % 6]
        scores = np.einsum("kntd,td->tk", references, unit[truth, i]) / 10
        if row.rival == "all animals":
            assert row.leads_from == min(t + 1 for t in range(6) if (scores[t:].argmax(1) == truth).all())
        else:
            margins = scores[:, row.first] - scores[:, row.second]
            assert row.margin == pytest.approx(margins.mean(), abs=1e-6)
            assert (row.eq_20, row.eq_21) == ((margins > 0).sum() >= 3, margins.sum() > 0)


def test_a_tables_shares_equal_scipys_exact_intervals():
    counts = pd.DataFrame({"hits": [0, 3, 13], "n": [10, 10, 13]})
    expected = [Estimate.share(hits, n) for hits, n in counts.to_numpy()]
    np.testing.assert_allclose(ties._with_shares(counts)[["percent", "ci_low", "ci_high"]], expected, atol=1e-6)


@pytest.mark.parametrize(("cosine", "expected"), [(12, "reproduced"), (8, "in part"), (2, "not reproduced")])
def test_a_study_finds_the_layer_at_which_planted_groups_part(cosine, expected):
    rows = []
    for tuning, first in {PAPER: 5, AUTHOR: 9, COSINE: cosine}.items():
        for layer, (a, b) in product(range(1, 13), combinations("abcd", 2)):
            apart = layer >= first and a + b not in ("ab", "cd")
            rows.append((tuning, 0, layer, a, b, layer + apart / 2, 1))
    cells = pd.DataFrame(rows, columns=["tuning", "seed", "layer", "class_a", "class_b", "mmd2", "snr"])
    study = Study(cells, {"first": ["a", "b"], "second": ["c", "d"]}, {}, ["seed"])
    assert [study.first_layers(tuning) for tuning in (PAPER, AUTHOR, COSINE)] == ["5", "9", str(cosine)]
    assert study.of(AUTHOR, "late_auc_mmd2").item() == pytest.approx((2 * 0.5 + 4 * 1) / 6)
    assert study.grows(PAPER) and study.finds_groups(PAPER) and not study.finds_groups(PAPER, "snr")
    assert study.mixture_is_earlier() == expected
    assert study.of(PAPER, "rise").item() == pytest.approx(12 + 4 / 6 / 2)
