"""What each chapter says of its worked example, held to the tables that the chapter wrote."""

import re
from pathlib import Path

import jupytext
import numpy as np
import pandas as pd
import pytest

from clsgeo._batch import find_notebooks
from reproduction import accuracy, runs
from reproduction import proximal as record

VEHICLES = {"airplane", "ship", "automobile", "truck"}
VIT, DINO = "vit-base-patch16-224", "dinov2-small"


class Chapter:
    def __init__(self, name):
        [self.notebook] = find_notebooks([name])
        cells = jupytext.read(self.notebook.path).cells
        self.prose = re.sub(r"\s+", " ", " ".join(cell.source for cell in cells if cell.cell_type == "markdown"))

    def table(self, name):
        return pd.read_csv(Path(__file__).parent / "expected" / self.notebook.name / f"{name}.csv")

    def says(self, words, holds=True):
        assert words in self.prose
        assert holds, words


def by_pair(rows, value="mmd2"):
    return rows.set_index(rows.class_a + " and " + rows.class_b)[value].sort_values()


def test_00():
    c = Chapter("00")
    layers = {t: by_pair(rows) for t, rows in c.table("separability").groupby("layer")}
    close = ["cat and dog", "automobile and truck"]
    c.says("are black squares at layers 1 and 6", max(layers[t][close].max() for t in (1, 6)) < 0.01)
    c.says(f"{layers[12].index[0]} are still the closest pair", layers[12].min() > 0.05)


def test_01():
    c = Chapter("01")
    rate, seen = np.log(c.table("rate")), c.table("kernels").set_index("the blob against")
    slopes = [np.polyfit(rate.n, rate[name], 1)[0] for name in rate.columns[1:]]
    c.says("Both slopes are near their theory", np.allclose(slopes, [-0.5, -1], atol=0.1))
    c.says("The Gaussian kernel sees all three", seen.Gaussian.min() > 20)
    c.says("A change of length is invisible", abs(seen.cosine["twice as long"]) < 3 < seen.cosine["the ring"] < 15)


def test_02():
    c = Chapter("02")
    layers = c.table("layers").set_index("layer")
    growth = layers.loc[12] / layers.loc[1]
    c.says("about fiftyfold", 45 < growth.median_distance < 55)
    c.says("only sixfold", round(growth.norm) == 6)
    c.says(
        f"above 0.85 up to layer 10, and falls to {layers.mean_cosine[12]:.2f}", layers.mean_cosine[:10].min() > 0.85
    )
    rank = layers["rank_0.9"]
    c.says(f"{rank[1]:.0f} directions hold 90% of the variance at layer 1", rank.is_monotonic_increasing)
    c.says(f"about {round(rank[12], -1):.0f} at layer 12")


def test_03():
    c = Chapter("03")
    scales, cells = c.table("scales"), c.table("selection")
    c.says("with an SNR under 2", scales.snr[0] < 2)
    c.says("an SNR of about 10", np.allclose(scales.snr[1:], 10, atol=1))
    c.says("differ tenfold", 9 < scales.mmd2.max() / scales.mmd2[1:].min() < 11)
    c.says("resamples lie above the estimate", (scales.resample_mean > scales.mmd2).all())
    last = cells[cells.layer == 12].mmd2
    c.says(f"about {last.max():.2f} under some seeds and {last.min():.2f} under others")
    c.says("climbs steadily", cells.groupby("seed").snr.corr(cells.layer, method="spearman").min() > 0.95)


def test_04():
    c = Chapter("04")
    nearest, growth, cells = c.table("nearest_pairs"), c.table("growth").set_index("layer"), c.table("separability")
    shared = cells[cells.kernel == "rbf_shared"]
    first, second = by_pair(nearest).index[:2]
    c.says(f"{first} are the closest pair, then {second}", nearest.ci_high[0] > nearest.ci_low[1])
    c.says(f"{by_pair(shared[shared.layer == 12]).index[-1].capitalize()} are the farthest apart")
    worst = c.table("confusion").query("truth != answer").nlargest(1, "images").iloc[0]
    c.says(f"the commonest mistake is a {worst.truth} taken for a {worst.answer}")
    ratio, floor = growth.loc[12] / growth.loc[1], c.table("noise_floor").pivot(index="layer", columns="kernel").floor
    c.says(
        "ends higher than it starts under all four",
        (ratio > 1).all() and (growth > 3 * floor[growth.columns]).all(axis=None),
    )
    c.says("over a hundredfold under the cosine, and threefold", ratio.cosine > 100 and round(ratio.rbf_mixture) == 3)
    c.says(f"dips, to layer {growth.rbf_shared.idxmin()}", growth.rbf_shared[12] > 2 * growth.rbf_shared.min())
    cats = shared[(shared.class_a == "cat") | (shared.class_b == "cat")]
    c.says(
        "dog is the class nearest to cat",
        {by_pair(rows).index[0] for _, rows in cats.groupby("layer")} == {"cat and dog"},
    )
    onset = c.table("first_separated").query("kernel == 'rbf_shared'")
    across = onset.class_a.isin(VEHICLES) != onset.class_b.isin(VEHICLES)
    c.says("every vehicle is separated from every animal at layer 1", (onset.from_layer[across] == 1).all())
    onset = by_pair(onset, "from_layer").astype(int)
    c.says(f"wait until layer {onset['automobile and truck']}, and cat and dog until layer {onset['cat and dog']}")
    auc = c.table("group_recovery").pivot(index="layer", columns="kernel", values="auc")
    c.says("almost perfectly in layers 6 to 11", auc.loc[6:11, ["cosine", "rbf_shared"]].min(axis=None) > 0.94)
    c.says("mixture does worst", auc.mean().idxmin() == "rbf_mixture" and (auc.loc[12] < auc.loc[11]).all())


def test_04b():
    c = Chapter("04b")
    ratios, checks = c.table("seed_ratios"), c.table("calibration").set_index(["kernel", "shift"])
    c.says("over half of the cells change more than twofold", (ratios.mmd2 > 2).mean() > 0.5 and ratios.snr.max() < 2)
    c.says("about 0.05, give or take 0.03", np.allclose(checks.rejected[:, 0], 0.05, atol=0.03))
    c.says("the mixture has less", checks.rejected["rbf_mixture", 1] < checks.rejected["rbf_shared", 1])


def test_05():
    c = Chapter("05")
    facts, ties = c.table("held_out").sort_values("gap"), c.table("tie_breaking").set_index(["gap", "rule"])
    right, wrong = facts[facts["first"] == facts.truth][:3], facts[facts.second == facts.truth][:2]
    backed = {name: [(rows[f"{name}_margin"] > 0).sum() for rows in (right, wrong)] for name in ("cosine", "mixture")}
    c.says("backs two of the three right answers, but also one of the two wrong", backed["cosine"] == [2, 1])
    c.says("backs only one of the right answers, and one of the wrong ones too", backed["mixture"] == [1, 1])
    airplane = c.table("example_scores").loc[lambda rows: rows.file == facts.file[0]]
    leader = airplane.loc[airplane.groupby(["kernel", "layer"]).score.idxmax()].set_index(["kernel", "layer"])["class"]
    c.says(
        "leads under the mixture until the last layer",
        (leader["mixture"] == "airplane").tolist() == [True] * 11 + [False],
    )
    c.says("leads only from layer 7", (leader["cosine"] == "airplane").tolist() == [False] * 6 + [True] * 6)
    c.says("one query in six", round(1 / facts.cosine_leads.mean()) == 6 and facts.mixture_leads.mean() < 0.02)
    c.says("no ties under 2%, and only seven under 10%", ties.queries[:, "softmax"].tolist()[:2] == [0, 7])
    c.says("every rule does worse than softmax", ties.right["over 50%"].idxmax() == "softmax")


def test_05b():
    c = Chapter("05b")
    best = c.table("auroc").groupby(["task", "signal"]).auroc.max()
    errors, damage, unknown = best["errors"], best["corrupted images"], best["unknown classes"]
    c.says(f"{errors.softmax:.2f} against {errors.cosine:.2f} for the cosine and {errors.mixture:.2f} for the mixture")
    c.says(f"at {damage.cosine:.2f}, where softmax has {damage.softmax:.2f}", damage["mixture + residual"] > 0.97)
    c.says(
        "and so are both rivals", unknown[["softmax", "Mahalanobis", "nearest neighbours"]].min() > unknown.cosine + 0.1
    )
    risk = c.table("risk_coverage").set_index(["coverage", "signal"]).risk
    c.says("60% of the queries without one error", (risk[0.6] == 0).sum() == 3 and risk[0.6, "softmax"] == 0)
    c.says("even among its most trusted fifth", risk[0.2, "mixture"] > 0)
    effects, added = c.table("effects"), c.table("added_value").groupby("signal").gain.mean()
    c.says("near 0.7 at best", effects.auroc.max() < 0.72 and effects.accuracy.max() < 1 / 3)
    c.says("nothing gains", added.max() < 0.005 and added["layers, weighted"] > added["aggregate margin"])
    sets = c.table("conformal").groupby("calibrated_on").mean()
    c.says("six or seven of the ten classes", set(sets.set_size.round()) <= {6, 7} and sets.coverage.min() > 0.9)


def test_06():
    c = Chapter("06")
    depth = dict(list(c.table("by_depth").groupby("model")))
    untrained = depth["untrained"]
    c.says(
        "right on a fifth of the images",
        np.allclose(untrained.accuracy, 0.2, atol=0.02) and np.ptp(untrained.mmd2) < 0.01,
    )
    c.says("climb to over 90%", min(depth[name].accuracy.iloc[-1] for name in (VIT, DINO)) > 0.9)
    c.says(f"peaks at layer {depth[DINO].mmd2.argmax() + 1} and then falls")
    halfway = c.table("agreement").query("kernel == 'rbf_shared' and depth == 0.5").correlation.tolist()
    c.says(f"at {halfway[0]:.2f}, while", np.allclose(halfway[1:], 0.6, atol=0.05))
    gain = depth[DINO].mmd2.to_numpy() - depth[VIT].mmd2.to_numpy()
    c.says("farther apart than ViT-Base at three quarters", gain[8] > 0 > gain[11])
    cka = c.table("cka")
    apart = (cka.layer_a - cka.layer_b).abs()
    c.says("highest in a band along the diagonal", cka.cka[apart <= 2].mean() > cka.cka[apart > 4].mean() + 0.2)


def test_07():
    c = Chapter("07")
    shares = c.table("mixing").set_index(["tokens", "steps"])
    real = shares.loc["real tokens"]
    c.says(f"{real.within_class[1]:.0%} of its weight")
    c.says("that share is three quarters", real.within_class[10] == pytest.approx(0.75, abs=0.02))
    c.says("By step 100 the layer has all but stopped", real.on_others[100] < 0.05)
    c.says("keep the mixing alive", (shares.on_others[:, 3000] > 0.1).tolist() == [False, True, False, True])


def test_08():
    c = Chapter("08")
    means = c.table("accuracy").pivot_table("accuracy", "configuration", "order")
    gain = (means - means.loc["ViT"]).drop("ViT")
    c.says("a little over a point on sorted batches", gain["sorted"].drop("ViT+neighbours").between(1, 1.6).all())
    c.says("both lose on shuffled", (gain.shuffled < 0).all() and gain.shuffled.idxmin() == "ViT+neighbours")
    c.says("all four are within a point", np.ptp(means.single) < 1)
    sizes = c.table("batch_size").pivot_table("accuracy", ["order", "batch_size"], "configuration")
    c.says("no line rises above the plain ViT", (sizes.max(axis=1) < sizes.ViT + 0.15)["shuffled"].all())
    c.says("most of all at 16 or 32", set(sizes.loc["sorted"].drop(columns="ViT").idxmax()) <= {16, 32})
    steps = c.table("steps").query("order == 'shuffled'").pivot_table("accuracy", "steps", "configuration")
    c.says("lie on top of each other", (steps["ViT+Prox"] - steps["ViT+LearnableProx"]).abs().max() < 0.5)
    c.says("climb towards it", steps["ViT+Prox"].is_monotonic_increasing and steps["ViT+Prox"][1] < steps.ViT[1] - 5)
    others = c.table("settings").query("order == 'shuffled'").pivot_table("accuracy", "setting", "configuration")
    c.says("ahead in all three rows", (others.idxmax(axis=1) == "ViT").all())
    c.says("costs the most", (others.ViT - others["ViT+Prox"]).idxmax() == "zero diagonal")


def test_08b():
    c = Chapter("08b")
    moved = c.table("end_to_end").groupby("backbone").states_moved
    assert moved.max()["frozen"] == 0 and moved.min()["end to end"] > 0.01
    flowers, scenes = (
        record.gains(record.trained(data), "shuffled").mean().filter(like="Prox") for data in record.TRAINED
    )
    gains = [accuracy.trained(data, name).gain for data in accuracy.FULL for name in record.LAYERS]
    c.says("within half a point of the plain ViT", np.abs(gains).max() < 0.5)
    c.says("level with the plain ViT on Flowers", flowers.abs().max() < 1)
    c.says("3 to 4 points below it on 15-Scene", scenes.between(-4, -3).all())


def test_09():
    c = Chapter("09")
    means = c.table("geometry").groupby(["configuration", "order"]).mean().drop(columns="seed")
    fixed, learnable = (means.loc[name] / means.loc["ViT"] for name in ("ViT+Prox", "ViT+LearnableProx"))
    c.says("every distance nearly halves", fixed.wasserstein.between(0.5, 0.6).all())
    rising = fixed.drop(columns="wasserstein")
    c.says(
        "ignore scale all rise", (rising > 1).all(axis=None) and (rising.loc["sorted"] > rising.loc["shuffled"]).all()
    )
    c.says("The learnable layer goes further", (learnable.compactness > fixed.compactness).all())
    trained = (record.by_seed(record.trained(data), "shuffled", "compactness").mean() for data in record.TRAINED)
    c.says("the plain ViT's classes were the most compact", {rows.idxmax() for rows in trained} == {"ViT"})


def test_10():
    c = Chapter("10")
    effects = c.table("mechanism").set_index(["variant", "block"])
    paper, restored = effects.loc["as in the paper"], effects.loc["mean restored"]
    c.says("about a fifth of the spread, or less", paper.spread_kept[:8].max() < 0.22)
    c.says("Restoring the mean keeps over half", restored.spread_kept[:8].min() > 0.5)
    c.says("about a third of their spread", paper.change[:8].mean() == pytest.approx(1 / 3, abs=0.04))
    c.says("they change by three quarters", paper.change[12] == pytest.approx(0.75, abs=0.04))
    c.says("keeps *more* on the spot", paper.spread_kept[12] > paper.spread_kept[:8].max())
    gains = pd.concat(runs.result("placement", name) for name in ("frozen", "trained")).query("against == 'none'")
    c.says("No placement clearly beats having no layer", (gains.gain <= 1.96 * gains.error).all())
    c.says("at 97% where", gains.query("after == 'none'").accuracy.round().eq(97).all())


def test_classifier():
    c = Chapter("classifier")
    answers, steps = c.table("held_out").fillna(""), c.table("steps").accuracy
    wrong = (~answers.right).groupby(answers.verdict)
    c.says(f"right on {answers.right.mean():.0%} of the images")
    c.says(
        "only one trusted answer is wrong. Half of the ambiguous",
        (wrong.sum().trusted, wrong.mean().ambiguous) == (1, 0.5),
    )
    c.says("over a third of them wrong", wrong.mean().unknown > 1 / 3)
    c.says(
        "about a third of the images. One kernel for all classes doubles that",
        np.allclose(steps[:2], [1 / 3, 2 / 3], atol=0.04),
    )
    c.says("level with a logistic regression", steps[:5].is_monotonic_increasing and abs(steps[4] - steps[5]) < 0.01)
    c.says("on the last two layers alone", c.table("layer_weights").query("weight > 0").layer.tolist() == [11, 12])
    c.says(f"The sets cover {np.mean([row.truth in row.set.split(' | ') for row in answers.itertuples()]):.0%}")
    bands = answers.groupby(pd.cut(answers.probability, [0, 0.6, 0.9, 0.99, 1]), observed=True)
    c.says("matches what was claimed", np.allclose(bands.probability.mean(), bands.right.mean(), atol=0.04))


def test_label_audit():
    c = Chapter("label_audit")
    audit = c.table("audit")
    truth = audit.file.str.split("/").str[1]
    c.says("the first eighteen suspects are exactly the planted", (audit.label != truth)[:18].all())
    c.says("all but one get the true class", (audit.suggested == truth)[:18].sum() == 17)
    c.says("calls an automobile and the audit a truck", (truth[19], audit.suggested[19]) == ("automobile", "truck"))
    c.says("there are none", c.table("near_duplicates").empty)


def test_shift():
    c = Chapter("shift")
    layers, power = c.table("shift").set_index("layer"), c.table("power").set_index("change")
    found = layers.index[layers.p_adjusted <= 0.05]
    c.says(f"at layers {found.min()} to {found.max()}. The last layer sees nothing", layers.p_value[12] > 0.5)
    every, last = power["all layers"], power["last layer only"]
    c.says("neither test raises too many false alarms", power.loc["none"].max() <= 0.06)
    c.says("over four trials of five", every["noise"] > 0.8 and last["noise"] < 0.1)
    c.says("though seldom with so few images", last["blur"] <= 0.05 < every["blur"] < 0.3)
    c.says("both always catch it", power.loc["JPEG"].min() == 1)
    c.says("costs some power", every["only half of the classes"] < last["only half of the classes"])
