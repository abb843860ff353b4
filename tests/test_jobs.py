"""The classifier, the label audit and the test for shift, and features from anywhere."""

import io
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from scipy.linalg import fractional_matrix_power
from sklearn.utils.estimator_checks import check_estimator

import clsgeo
from clsgeo import DataWarning, InputError, MeanEmbeddingClassifier, States, rkhs
from clsgeo._studies._class_distances import fit_layer

from .conftest import assert_links_work, gaussians, make_folder, save_tiny_vit
from .test_cli import clsgeo as command
from .test_cli import shows_a_picture

MEANS = np.random.default_rng(0).normal(size=(5, 24))


def blobs(n, classes=4, noise=2.0, seed=0):
    """Layer 1 is noise; layer 2 knows the class."""
    rng, y = np.random.default_rng(seed + 1), np.repeat(range(classes), n)
    x = rng.normal(5, noise, (len(y), 2, 24))
    x[:, 1] += MEANS[y]
    return x, y


@pytest.mark.filterwarnings("ignore")
def test_it_is_a_scikit_learn_estimator():
    check_estimator(MeanEmbeddingClassifier())


@pytest.mark.parametrize("n", [3, 30])
def test_distances_are_those_of_the_kernel(n):
    (x, y), z = blobs(n), blobs(2, seed=1)[0][:, 1]
    [layer], x = fit_layer(x[:, 1], y, 4, (0.3,)), x[:, 1]
    u, v = ((a - x.mean(0)) / np.linalg.norm(a - x.mean(0), axis=1)[:, None] for a in (x, z))
    scatter = sum(np.cov(u[y == c].T) * (n - 1) for c in range(4))
    root = fractional_matrix_power(np.eye(24) + scatter / (0.3 * np.trace(scatter @ scatter) / np.trace(scatter)), -0.5)
    for c in range(4):
        members = u[y == c] @ root
        expected = 1 - 2 * rkhs.cosine_kernel(v @ root, members).mean(1) + rkhs.cosine_kernel(members, members).mean()
        np.testing.assert_allclose(layer.distances(z)[:, c], expected, atol=1e-9)


def test_the_promises_hold_on_new_images():
    model, (z, truth) = MeanEmbeddingClassifier().fit(*blobs(150)), blobs(1000, seed=1)
    p, right = model.predict_proba(z), model.predict(z) == truth
    bayes = ((z[:, 1, None] - 5 - MEANS[:4]) ** 2).sum(2).argmin(1) == truth
    assert right.mean() > bayes.mean() - 0.02 and model.layer_weights_[1] > 4 * model.layer_weights_[0]
    assert p.max(1).mean() == pytest.approx(right.mean(), abs=0.03)
    for level in (0.8, 0.95):
        assert model.predict_set(z, level)[range(len(z)), truth].mean() == pytest.approx(level, abs=0.03)
    assert (model.p_known(z) <= 0.1).mean() == pytest.approx(0.1, abs=0.03)


def test_verdicts():
    model, (z, truth) = MeanEmbeddingClassifier().fit(*blobs(40, noise=0.4)), blobs(60, 5, noise=0.4, seed=1)
    verdicts = model.judge(z).verdict
    assert (verdicts[truth == 4] == "unknown").all() and (verdicts[truth < 4] == "trusted").mean() > 0.9
    hard = MeanEmbeddingClassifier().fit(*blobs(40, noise=4)).judge(blobs(20, noise=4, seed=1)[0])
    assert (hard.verdict[hard["set"].str.contains("|", regex=False)] != "trusted").all() and "ambiguous" in {
        *hard.verdict
    }


def test_copies_in_a_unit_do_not_vouch_for_each_other():
    x, y = np.repeat(np.random.default_rng(0).normal(size=(20, 64)), 5, axis=0), np.repeat([0, 1], 50)
    named, ignored = States.from_arrays(x, y, units=np.arange(100) // 5), States.from_arrays(x, y)
    assert (clsgeo.audit_labels(ignored).suspicion < 0.5).all()
    assert (clsgeo.audit_labels(named).suspicion >= 0.5).mean() > 0.2
    assert MeanEmbeddingClassifier().fit(named).predict_proba(x).max() < 0.999


def test_unusable_references_and_queries(folder, tiny, tmp_path):
    x, y = blobs(3)
    with pytest.raises(InputError, match="only 1 class"):
        MeanEmbeddingClassifier().fit(x[:3], y[:3])
    for fit in (MeanEmbeddingClassifier().fit, lambda *given: clsgeo.audit_labels(States.from_arrays(*given))):
        with pytest.raises(InputError, match="'3' has 1 image"):
            fit(x[:10], y[:10])
    with pytest.warns(DataWarning, match="too few"):
        assert MeanEmbeddingClassifier().fit(x[:6], y[:6]).predict_set(x).all()
    ours, theirs = (clsgeo.extract(folder, model) for model in (tiny, save_tiny_vit(tmp_path / "other", seed=1)))
    with pytest.raises(InputError, match="another model"):
        MeanEmbeddingClassifier().fit(ours).predict(theirs["cat"])
    with pytest.raises(InputError, match="different models"):
        clsgeo.shift(ours, theirs)


def test_version_1_of_a_saved_classifier():
    stored = MeanEmbeddingClassifier.load(Path(__file__).parent / "data" / "classifier-v1" / "classifier.safetensors")
    expected = pd.read_csv(Path(__file__).parent / "data" / "classifier-v1" / "judged.csv", dtype={"set": str})
    pd.testing.assert_frame_equal(stored.judge(blobs(2, seed=1)[0]), expected.fillna(""), atol=1e-6, check_dtype=False)


def test_fit_then_score(tiny, tmp_path, capsysbinary):
    folder, file = make_folder(tmp_path / "images", {"cat": 12, "dog": 12}), tmp_path / "pets.safetensors"
    queries = make_folder(tmp_path / "new", {"x": 1, "y": 1}, first_seed=500)
    assert command("fit", folder, "--out", file, "--model", tiny, "--image-size", 16) == 0
    assert "will not be overwritten" in command("fit", folder, "--out", file)
    capsysbinary.readouterr()
    assert command("score", queries, "--with", file) == 0  # the file knows the model and the size
    table = pd.read_csv(io.BytesIO(capsysbinary.readouterr().out))
    assert list(table)[:5] == ["file", "class", "probability", "set", "verdict"] and list(table["class"]) == [
        "cat",
        "dog",
    ]
    assert "--with FILE" in command("score", queries)


def test_a_classifier_scales_deep_pixels_as_its_references_were(tiny, tmp_path):
    rng = np.random.default_rng(0)
    for name, level in {"dim": 3000, "bright": 30000}.items():
        (tmp_path / "data" / name).mkdir(parents=True)
        for i in range(10):
            Image.fromarray(rng.integers(level // 2, level, (32, 32)).astype(np.uint16)).save(
                tmp_path / f"data/{name}/{i}.png"
            )
    (tmp_path / "m.yaml").write_text("source: data\nintensity_range: [0, 30000]")
    assert command("fit", tmp_path / "m.yaml", "--out", tmp_path / "c", "--model", tiny) == 0
    assert command("score", tmp_path / "data/dim", "--with", tmp_path / "c", "--out", tmp_path / "s.csv") == 0
    assert set(pd.read_csv(tmp_path / "s.csv")["class"]) == {"dim"}


def test_the_papers_score_takes_its_own_references_and_the_recorded_model(folder, tiny, tmp_path):
    clsgeo.extract(folder, tiny).save(saved := tmp_path / "s.npz")
    with pytest.warns(DataWarning, match="Left out 18"):
        assert command("score", folder, "--data", saved, "--kernel", "cosine", "--out", tmp_path / "s.csv") == 0
    table = pd.read_csv(tmp_path / "s.csv")
    assert table["class"].tolist() == [Path(file).parent.name for file in table.file] and len(table) == 18


def test_the_audit_puts_swapped_labels_first():
    x, truth = blobs(30, noise=0.7)
    y = np.where(np.arange(120) % 20 == 0, (truth + 1) % 4, truth)
    states = States.from_arrays(x, y, files=range(120))
    audit = clsgeo.audit_labels(states)
    assert sorted(audit.file[:6].astype(int)) == list(range(0, 120, 20)) and (audit.suspicion[6:] < 0.5).all()
    assert (audit.suggested.astype(int) == truth[audit.file.astype(int)]).all()
    assert [states.files[row.label][row.index] for row in audit.itertuples(index=False)] == audit.file.tolist()


def test_shift_is_eq_10_and_finds_the_layer():
    old, new = gaussians([30, 25], layers=4, shift=0).values()
    new[:, 2] += 0.4
    table = clsgeo.shift(old, torch.tensor(new), n_permutations=199)
    for t in range(4):
        kernel = partial(rkhs.gaussian_kernel, sigma=rkhs.median_distance(np.vstack([old[:, t], new[:, t]])))
        assert table.mmd2[t] == pytest.approx(rkhs.mmd2(old[:, t], new[:, t], kernel), abs=1e-6)
    assert (table.p_adjusted <= 0.05).tolist() == [False, False, True, False] and table.p_value[2] == 1 / 200
    assert (table.p_adjusted >= table.p_value).all()


def test_shift_keeps_its_level_over_layers_and_units():
    rng, alarms = np.random.default_rng(0), []
    for trial in range(100):
        sides = [np.repeat(rng.normal(size=(8, 6, 3)), 3, axis=0) + rng.normal(0, 0.1, (24, 6, 3)) for _ in range(2)]
        named = [States.from_arrays(x, [0] * 24, units=np.arange(24) // 3 + 100 * k) for k, x in enumerate(sides)]
        table, ignored = (clsgeo.shift(*given, n_permutations=99, seed=trial) for given in (named, sides))
        alarms.append([table.p_adjusted.min() <= 0.1, table.p_value.min() <= 0.1, ignored.p_adjusted.min() <= 0.1])
    adjusted, unadjusted, without_units = np.mean(alarms, axis=0)
    assert 0.02 < adjusted < 0.19 and unadjusted > 0.3 and without_units > 0.7


def test_shift_refuses_what_it_cannot_test():
    x = np.zeros((5, 3))
    assert clsgeo.shift(x, x).p_adjusted.tolist() == [1]
    for new, options, words in [
        (x[:1], {}, "needs 2"),
        (x[:, :2], {}, "one model"),
        (x, {"n_permutations": 10**8}, "up to"),
    ]:
        with pytest.raises(InputError, match=words):
            clsgeo.shift(x, new, **options)


@pytest.mark.parametrize(("x_name", "y_name"), [("X", "y"), ("features", "labels")])
def test_features_from_anywhere(x_name, y_name, tmp_path):
    x, y = np.arange(12).reshape(4, 3), [10, 2, 10, 2]
    np.savez(tmp_path / "f.npz", **{x_name: x, y_name: y, "files": list("abcd")})
    given = States.from_arrays(
        torch.tensor(x).bfloat16(), torch.tensor(y)[:, None], files=list("abcd"), logits=x[:, :2]
    )
    for states in (clsgeo.extract(tmp_path / "f.npz"), given):
        assert states.files == {"2": ["b", "d"], "10": ["a", "c"]} and states["2"].tolist() == [
            [[3, 4, 5]],
            [[9, 10, 11]],
        ]
    assert given.logits["10"].tolist() == [[0, 1], [6, 7]]
    for labels, words in [(y[:3], "each of the 4 rows"), ([1, np.nan, 1, 2], "Row 1"), (np.eye(4), "shape")]:
        with pytest.raises(InputError, match=words):
            States.from_arrays(x, labels)


@pytest.mark.slow
def test_each_job_is_one_command_on_a_folder(tiny, tmp_path):
    folder, out = make_folder(tmp_path / "old", {"train/a": 14, "train/b": 14}), tmp_path / "out"
    make_folder(folder, {"test/a": 3, "test/b": 3}, first_seed=100)
    (folder / "test/b/twin.png").write_bytes((folder / "train/a/0.png").read_bytes())
    new = make_folder(tmp_path / "new", {"x": 0, "y": 0, "z": 12}, first_seed=5000) / "z"
    options = ["--data", folder, "--model", tiny, "--out", out, "-p", "new_data", new, "-p", "show_images", "false"]
    assert command("run", "classifier", "label_audit", "shift", *options) == 0
    assert pd.read_csv(out / "label_audit/audit.csv").file[0] == "test/b/twin.png"
    twins = pd.read_csv(out / "label_audit/near_duplicates.csv").query("cosine > 0.99999")
    assert set(twins.across) == {"classes", "splits"} and set(twins.file_b) == {"test/b/twin.png"}
    assert "A shift was found in the new images" in (out / "index.html").read_text()
    assert not any(map(shows_a_picture, out.glob("*/*.png")))
    assert_links_work(out / "index.html")


@pytest.mark.slow
def test_notebook_06_compares_saved_features(tmp_path):
    x, y = blobs(12, classes=3)
    np.savez(tmp_path / "before.npz", X=x, y=y)
    np.savez(tmp_path / "after.npz", X=3 * x[:, ::-1], y=y)
    assert command("run", "06", "-p", "models", f"{tmp_path}/before.npz,{tmp_path}/after.npz", "--out", tmp_path) == 0
    cka = pd.read_csv(tmp_path / "06_compare_backbones/cka.csv")
    assert np.isclose(cka.cka, 1).tolist() == [False, True, True, False]
    assert "fashion" not in (tmp_path / "index.html").read_text()
