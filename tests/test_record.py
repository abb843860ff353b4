"""The statistics behind the record's Prox verdicts, and the pieces of their experiments."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from scipy import stats
from scipy.spatial.distance import cdist
from sklearn.neighbors import KNeighborsRegressor
from sklearn.semi_supervised import LabelSpreading

import clsgeo
from clsgeo.backbones import load_backbone
from clsgeo.proximal import configurations, in_batches
from reproduction import claims, convergence, runs, training
from reproduction.experiments import _every_block, _frozen_states, _scoring, order, search
from reproduction.prox_paper import LAYERS, PLAIN

from .conftest import make_folder


def test_intervals():
    assert claims.Estimate.share(0, 10) == pytest.approx((0, 0, 100 * (1 - 0.025**0.1)))
    for values in np.random.default_rng(0).normal(1, 1, (5, 4)):
        found = claims.Estimate.over(pd.Series(values))
        assert found[1:] == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval())


def test_paired_gains_against_a_paired_t_test():
    right = np.random.default_rng(0).random((2, 3, 40)) < 0.8
    rows = [{"set": "a", "model": m, "fold": f, "hits": right[m, f] * 1.0} for f in (2, 0, 1) for m in (1, 0)]
    found = _scoring.paired(rows, ["set"], "model", 0).set_index("model").loc[1]
    assert (found.n, found.accuracy) == pytest.approx((120, 100 * right[1].mean()))
    assert found.gain / found.error == pytest.approx(stats.ttest_rel(*right[::-1].reshape(2, -1) * 1.0).statistic)


def test_a_doubling_compares_only_the_folds_that_have_both_lengths():
    accuracy = (
        runs.result("table_1", "runs").pivot(index=["data", "configuration", "fold"], columns="n_epochs").shuffled
    )
    changes = accuracy.diff(axis=1).groupby(["data", "configuration"]).mean().stack().dropna()
    found = convergence.doublings().set_index(["data", "configuration", "n_epochs"]).value
    assert found.to_dict() == pytest.approx(changes.to_dict(), abs=2e-3)


@pytest.mark.parametrize("longest", [False, True])
@pytest.mark.parametrize("data", _every_block.SETS)
def test_gains_over_images_and_over_folds_are_of_the_same_runs(data, longest):
    folds = training.by_fold("shuffled", [data], longest)
    pooled = [training.tested(data, name, longest=longest).gain for name in LAYERS]
    assert len(folds) == 3 and pooled == pytest.approx(list(folds[LAYERS].mean() - folds[PLAIN].mean()), abs=2e-3)


def test_every_image_is_tested_once_and_never_trained_on_with_it():
    images = SimpleNamespace(folds=np.arange(23) % 5)
    folds = [_frozen_states.parts(images, fold) for fold in range(5)]
    assert all(sorted(np.concatenate(parts)) == list(range(23)) for parts in folds)
    assert sorted(np.concatenate([parts[2] for parts in folds])) == list(range(23))


def test_sortedness_runs_from_shuffled_to_sorted_batches():
    y = np.repeat(range(4), 160)

    def majority(z):
        return z.mean(0).expand_as(z)

    shuffled, half, whole = (_scoring.hits(majority, np.eye(4)[y], y, share, size=32).mean() for share in (0, 0.5, 1))
    assert shuffled < 0.4 and half == pytest.approx(0.5 + 0.5 / 4, abs=0.05) and whole == 1


def test_propagation_against_scikit_learn():
    z, seeds = torch.randn(30, 5, generator=torch.Generator().manual_seed(0)), np.arange(30) % 3

    def graph(x, _):
        nearest = cdist(x, x, "cosine").argsort(1).argsort(1)
        edges = (nearest > 0) & (nearest <= 4)
        return 1.0 * (edges | edges.T)

    expected = LabelSpreading(graph, alpha=0.6, max_iter=200, tol=1e-9).fit(z.numpy(), seeds).label_distributions_
    found = search.propagated(lambda _: 100 * torch.eye(3)[seeds], 4, 0.6, z)
    np.testing.assert_allclose(found / found.sum(1, keepdim=True), expected, atol=1e-5)


@pytest.mark.parametrize("data", _every_block.SETS)
def test_the_images_that_choose_the_rates_are_never_trained_on_or_tested(data, monkeypatch):
    sizes = _every_block.SETS[data]
    numbered = torch.arange(2 * (sizes.validation + 3 * sizes.test)).reshape(2, -1)
    monkeypatch.setattr(_every_block, "_photographs", lambda *_: numbered)
    names = "training", "validation", "test"
    folds = [[set(_every_block.part(None, data, fold, name)[0].tolist()) for name in names] for fold in range(3)]
    assert all(len(set.union(*parts)) == 2 * sum(sizes[1:]) for parts in folds)
    assert folds[0][1] == folds[1][1] == folds[2][1]
    assert len(set.union(*(test for _, _, test in folds))) == 3 * 2 * sizes.test


def test_a_kept_run_answers_as_the_model_that_was_trained(tmp_path, monkeypatch):
    small, models, train = load_backbone(timm.create_model("test_vit", depth=12, img_size=16)), [], _every_block.train
    monkeypatch.setattr(_every_block, "backbone", lambda: small)
    monkeypatch.setattr(_every_block, "KEPT", tmp_path / "kept")
    monkeypatch.setattr(_every_block, "SETS", {"mine": _every_block.Sizes("images", 32, 3, 16)})
    monkeypatch.setattr(_every_block, "train", lambda model, *a, **k: models.append(model) or train(model, *a, **k))
    make_folder(tmp_path / "images", {"cat": 51, "dog": 51})
    arm = _every_block.Arm("mine", list(configurations())[2], 1, 1e-3, 1e-2, n_epochs=5)
    _every_block.trained(tmp_path, arm)
    run, [model] = _every_block.trained(tmp_path, arm), models
    expected = in_batches(model, _every_block.part(tmp_path, "mine", 1, "test")[0])
    torch.testing.assert_close(in_batches(_every_block.head_of(arm, run), run["states"]), expected)
    assert [epoch["epoch"] for epoch in run["epochs"]] == [1, 2, 3, 4, 5] and expected.abs().min() > 0


def test_frozen_states_keep_their_labels(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(_frozen_states, "MODEL", tiny)
    folder = make_folder(tmp_path / "images", {"dog": 5, "cat": 6})
    images, states = (
        _frozen_states.encoded.func(folder),
        clsgeo.extract(folder, tiny, precision="auto", final_norm=True),
    )
    np.testing.assert_allclose(images.states[images.labels == 0].sum(0), states["cat"][:, -1].sum(0), atol=1e-4)


def test_averaging_against_scikit_learn():
    z, weights = torch.randn(35, 5, generator=torch.Generator().manual_seed(0)).split(30)
    neighbours = KNeighborsRegressor(order.N_NEIGHBOURS + 1, metric="cosine").fit(z - 1, z @ weights)
    found = order.averaged(lambda batch: batch @ weights, torch.ones(5), z)
    np.testing.assert_allclose(found, neighbours.predict(z - 1), atol=1e-5)


def test_company():
    assert order.purity(torch.tensor([0, 0, 0, 1, 1])).tolist() == [0.5, 0.5, 0.5, 0.25, 0.25]
    y = np.repeat(range(10), 14)
    for wanted, given in [(0, 0), (3, 3), (63, 14)]:
        rows = order.companions(np.random.default_rng(0), y == 2, wanted, y != 2)
        assert len(set(rows)) == 63 and (y[rows] == 2).sum() == given
