# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # A second opinion from the inner layers
#
# A classifier that says 48% "shirt" and 46% "coat" is close to guessing. But its [CLS] token has passed through many
# layers on the way there. If it resembled the shirts at most of them, should we be more confident?
#
# > The paper scores an image against each class at each layer, and shows five narrow, correct predictions that these
# > scores support. It says that they did not reliably settle gaps under 2%, and leaves calibration and intervals
# > open.
#
# You will
#
# - compute the scores, and redraw the paper's Figures 3 and 6, with mistakes included;
# - test on every held-out image whether the scores find errors, strangers and damage better than simpler signals do;
# - turn them into p-values with a guarantee, and see whether they add anything to softmax.

# %% tags=["parameters"]
data = "fashion-mnist"  # a manifest, folder, archive, label table or file of states
classes = None  # the classes to use, in order; all by default
model = "google/vit-base-patch16-224"  # a Hub id or a local folder
n_per_class = 60  # training images a class; None for all
n_test_per_class = 30  # held-out images a class; None for all
queries = None  # your own images to score: files or folders
theta = 0.95  # the share of variance that each class's PCA keeps
tie_measure = "softmax gap"  # how to find near ties: softmax gap, logit gap or entropy
level = 0.9  # the coverage asked of prediction sets
revision = None  # the model's Hub revision
image_size = None  # the side of the square that the model sees; its own by default
crop_positions = False  # for a smaller image, crop the position embeddings instead of interpolating them
preprocess = None  # for a model that carries no preprocessing
seed = 0  # decides every sample and resample
device = "auto"  # cpu, cuda or mps
scheduler = None  # the address of a Dask scheduler
show_images = True  # false keeps your pictures out of every output
output_dir = None  # for tables and figures; results/<notebook> by default

# %%
from functools import partial

import numpy as np
import pandas as pd
import seaborn as sns
from scipy.special import entr, logsumexp, softmax
from scipy.stats import binomtest
from sklearn.covariance import LedoitWolf
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import pairwise_distances, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import clsgeo
from clsgeo import plots, rkhs
from clsgeo.data import corrupt
from clsgeo.notebook import Run, say

run = Run("05_confidence", globals())
rng = np.random.default_rng(seed)

# %% [markdown]
# ## References and queries
#
# Two thirds of the training images become *references*, which stand for their class. The other third is kept for
# calibration. The *queries* are held-out images, and share no picture with either.

# %%
train, test = run.train_and_test(least=(5, 2))
references, spare = train.split(2 / 3, seed)
palette, keys = plots.Palette(train), list(train)
z, truth = test.stack()
depth, everyone = z.shape[1], np.arange(len(z))

# %% [markdown]
# ## The score
#
# A class's embedding, evaluated at a query, is the query's mean likeness to that class's references (Eq. 7). Each
# class $u$ first projects onto its own principal components, $\pi_u$:
#
# $$S_{t,u}(z) = \hat{\mu}_{t,u}\left(\pi_u(c_t(z))\right) \tag{19}$$
#
# As Algorithm 1 says, the PCA and the bandwidths are fitted on the class alone, once. With no second class to tune
# against, we weight three bandwidths equally. Here is one score by hand.


# %%
def score_by_hand(x, query):
    variances, axes = rkhs.pca(x)
    kept = axes[:, : rkhs.retained_rank(variances, theta)].numpy()
    median = rkhs.median_distance(x @ kept)
    return np.mean([rkhs.gaussian_kernel(x @ kept, query @ kept, f * median).numpy() for f in (0.5, 1, 2)])


# %%
embed = partial(clsgeo.ClassEmbeddings, theta=theta, device=device)
fitted = {"cosine": embed(references, kernel="cosine"), "mixture": embed(references)}
scores = {name: embeddings.score(z) for name, embeddings in fitted.items()}  # (queries, layers, classes)

by_hand = score_by_hand(references[keys[0]][:, -1], z[:1, -1])
say(f"By hand: {by_hand:.3f}. From the library: {scores['mixture'][0, -1, 0]:.3f}.")

# %% [markdown]
# Let $y_1$ and $y_2$ be the classifier's first and second choices. The paper offers two ways to back $y_1$: a *vote*,
# if it outscores $y_2$ at most layers (Eq. 20), and a positive *margin* between their aggregates,
#
# $$\text{Agg}_u(z) = \frac{1}{L} \sum_{t=1}^L S_{t,u}(z) \tag{21}$$
#
# ## The first opinion
#
# We need a classifier to be second to. If the model's own head knows all our classes, we use its logits for those
# classes. Otherwise we fit a logistic regression, a *probe*, to the references' last layer.


# %%
def logits_of(found, references):
    if references.outputs:
        logits = np.concatenate(list(found.logits.values()))
        return np.stack([logsumexp(logits[:, columns], axis=1) for columns in references.outputs.values()], axis=1)
    x, y = references.stack()
    probe = make_pipeline(StandardScaler(), LogisticRegression(C=0.1, solver="newton-cg", tol=1e-8))
    return np.log(
        probe.fit(x[:, -1].astype(float), y).predict_proba(found.stack()[0][:, -1].astype(float)).clip(1e-300)
    )


# %%
logits = logits_of(test, references)
p, (first, second) = softmax(logits, axis=1), np.argsort(-logits, axis=1)[:, :2].T
correct = first == truth
say(f"Softmax comes from {'the head of the model itself' if references.outputs else 'a probe on the references'}.")
say(f"It is right on {correct.sum()} of {len(z)} queries.")


# %%
def margin(values):  # first choice minus second, over the last axis
    return values[everyone, ..., first] - values[everyone, ..., second]


clearness = {"softmax gap": margin(p), "logit gap": margin(logits), "entropy": -entr(p).sum(1)}[tie_measure]
ties = np.argsort(clearness)
examples = [*ties[correct[ties]][:3], *ties[~correct[ties]][:2]]

# %% [markdown]
# ## Near ties
#
# Figure 3 of the paper shows the closest calls that were right. We show the three closest that were right and the two
# closest that were wrong. The bands are 95% intervals from resampling the references, and so is the range after each
# margin. The legends give the aggregates.


# %%
def draw_top_two(ax, name, i):
    replicates = fitted[name].bootstrap(z[[i]], seed=seed)[:, 0]
    for k, style in [(first[i], "-"), (second[i], "--")]:
        label = f"{palette.names[keys[k]]} ({scores[name][i, :, k].mean():.3f})"
        ax.plot(range(1, depth + 1), scores[name][i, :, k], style, label=" " + label, **palette.line(keys[k]))
        band = np.quantile(replicates[..., k], [0.025, 0.975], axis=0)
        ax.fill_between(range(1, depth + 1), *band, color=palette.colours[keys[k]], alpha=0.2, linewidth=0)
    low, high = np.quantile((replicates[..., first[i]] - replicates[..., second[i]]).mean(1), [0.025, 0.975])
    ax.set(
        title=f"{name}: margin {margin(scores[name])[i].mean():+.3f} ({low:+.3f}, {high:+.3f})",
        xlabel="layer",
        ylabel="score",
    )
    ax.set_ylim(top=ax.get_ylim()[1] + 0.4 * np.ptp(ax.get_ylim()))  # room for the legend
    ax.legend(loc="upper left", fontsize="small", labelspacing=0.2, borderaxespad=0)


# %%
files = [file for key in test for file in test.files[key]]
figure, axes = plots.panels(3 * len(examples), columns=3, size=(3.3, 2.1), width_ratios=[1, 2, 2])
for (picture, left, right), i in zip(axes.reshape(-1, 3), examples, strict=True):
    if show_images and run.dataset:
        picture.imshow(run.dataset.image(files[i]))
    picture.set_title(f"{palette.names[keys[truth[i]]]}\n{'right' if correct[i] else 'wrong'}, gap {margin(p)[i]:.1%}")
    picture.set_axis_off()
    draw_top_two(left, "cosine", i)
    draw_top_two(right, "mixture", i)
run.figure("near_ties", figure, "Near ties: scores of the first (solid) and second (dashed) choice.", main=True)

# %% [markdown]
# Five examples prove little, so we keep the same facts about every query, and count them in what follows.

# %%
choices = {"truth": truth, "first": first, "second": second}
facts = pd.DataFrame({"file": files, **{name: np.array(keys)[k] for name, k in choices.items()}, "gap": margin(p)})
for name, values in scores.items():
    facts[f"{name}_votes"] = (margin(values) > 0).mean(1)  # Eq. 20, as a share of the layers
    facts[f"{name}_margin"] = margin(values).mean(1)  # Eq. 21
    facts[f"{name}_leads"] = (values.argmax(2) == truth[:, None])[:, 1:].all(1)  # the true class, from layer 2 on
run.table("held_out", facts)

# %%
shown = list(dict.fromkeys([*examples, 0]))
index = pd.MultiIndex.from_product([scores, np.array(files)[shown], range(1, depth + 1), keys])
paths = pd.DataFrame({"score": np.ravel([values[shown] for values in scores.values()])}, index)
run.table("example_scores", paths.rename_axis(["kernel", "file", "layer", "class"]))

# %% [markdown]
# > The paper remarks that its cosine curves look alike for every image and class, and cannot say why.
#
# A cosine score is the inner product of the query's direction with the class's mean direction. Notebook 02 measured
# how closely *all* states of a layer share one direction. That common part depends on neither the image nor the
# class, and it can be most of the curve. We can measure how much.

# %%
curves = {name: pd.DataFrame({"mean": s.mean((0, 2)), "sd": s.std((0, 2))}) for name, s in scores.items()}
for name, curve in curves.items():
    curve.index, common = range(1, depth + 1), 1 - (curve.sd**2).mean() / scores[name].var()
    say(f"{name}: one curve, the same for every image and class, accounts for {common:.0%} of the scores' variance.")
run.table("common_curve", pd.concat(curves, names=["kernel", "layer"]))

# %% [markdown]
# ## One image against every class
#
# > In Figure 6 of the paper, the true class of one image leads from layer 2 onwards.
#
# We draw our first query, and then count how typical such a lead is.

# %%
figure, axes = plots.panels(2, size=(4.7, 3.2))
for ax, (name, values) in zip(axes, scores.items(), strict=True):
    for k, key in enumerate(keys):
        ax.plot(range(1, depth + 1), values[0, :, k], **palette.line(key) | ({"linewidth": 3} if k == truth[0] else {}))
    ax.set(title=name, xlabel="layer", ylabel=f"score of one {palette.names[keys[truth[0]]]}")
palette.legend(figure)
run.figure("all_classes", figure, "One image against every class. The thick line is its true class.")
for name in scores:
    say(f"{name}: the true class leads from layer 2 on for {facts[f'{name}_leads'].sum()} of {len(z)} queries.")

# %% [markdown]
# ## Does it break ties?
#
# Take the queries whose true class is one of the top two, and sort them by the softmax gap. How often does each rule
# pick the right one of the two? The intervals are exact, and they are wide wherever there are few queries.

# %%
rules = {"softmax": np.ones(len(z), dtype=bool)}  # true where the rule backs the first choice
for name in scores:
    rules |= {f"{name} vote": facts[f"{name}_votes"] > 0.5, f"{name} aggregate": facts[f"{name}_margin"] > 0}
gaps = pd.cut(margin(p), [-1, 0.02, 0.1, 0.5, 1], labels=["under 2%", "2-10%", "10-50%", "over 50%"])


def tally(gap, rule):
    right = (rules[rule] == correct)[(gaps == gap) & (correct | (second == truth))]
    interval = binomtest(int(right.sum()), len(right)).proportion_ci() if len(right) else (0, 1)
    return gap, rule, right.sum(), len(right), *interval


# %%
tallies = [tally(gap, rule) for gap in gaps.categories for rule in rules]
run.table("tie_breaking", tallies := pd.DataFrame(tallies, columns=["gap", "rule", "right", "queries", "low", "high"]))
tallies["result"] = [f"{t.right}/{t.queries} ({t.low:.0%}-{t.high:.0%})" for t in tallies.itertuples()]
tallies.pivot(index="rule", columns="gap", values="result").loc[list(rules), list(gaps.categories)]

# %% [markdown]
# Read down a column. A rule helps with ties only if it beats the softmax row, which always keeps the first choice.
#
# ## A blind spot
#
# After the projection $\pi_u$, whatever sets a query apart from the subspace of class $u$ is gone. Take a class that
# lies along a line, and one query on the line and one far from it. Eq. 19 cannot tell them apart. Skipping the PCA
# repairs that, and so does adding the lost distance, the *residual*, back.

# %%
line = {"line": rng.normal(size=(100, 1, 2)) * [1, 0.05]}
on_and_off = np.array([[[0.0, 0.0]], [[0.0, 5.0]]])
variants = {"mixture": {}, "mixture, no PCA": {"theta": None}, "mixture + residual": {"residual": True}}

toy = {name: clsgeo.ClassEmbeddings(line, **options).score(on_and_off).ravel() for name, options in variants.items()}
pd.DataFrame(toy, index=["on the line", "far from it"]).astype(float).round(2)

# %% [markdown]
# ## A fair contest
#
# We enter those three, the cosine kernel, softmax, and two standard rivals that use the last layer of the same
# references: the Mahalanobis distance to each class's mean, and the distance to its five nearest references. Each
# gives a value for every query and class, where higher means more alike.


# %%
def rivals(references, z):
    members = [x[:, -1].astype(float) for x in references.values()]
    precision = LedoitWolf().fit(np.vstack([x - x.mean(0) for x in members])).precision_
    offsets = (z[:, -1] - x.mean(0) for x in members)
    nearest = (np.sort(pairwise_distances(z[:, -1], x, "cosine"))[:, :5].mean(1) for x in members)
    return {
        "Mahalanobis": -np.array([(v @ precision * v).sum(1) for v in offsets]).T,
        "nearest neighbours": -np.array([*nearest]).T,
    }


# %% [markdown]
# Each value can be read two ways: its *level* for the first choice, or its *margin* over the second. For softmax
# these are the familiar maximum probability and gap.


# %%
def signals(found, references):
    z, logits = found.stack()[0], logits_of(found, references)
    values = {"softmax": softmax(logits.astype(float), axis=1), **rivals(references, z)}
    values["cosine"] = embed(references, kernel="cosine").aggregate(z)
    values |= {name: embed(references, **options).aggregate(z) for name, options in variants.items()}
    top_two = np.argsort(-logits, axis=1)[:, :2]
    table = {}
    for name, value in values.items():
        best, runner_up = np.take_along_axis(value, top_two, axis=1).T
        table[name, "level"], table[name, "margin"] = best, best - runner_up
    return pd.DataFrame(table), top_two[:, 0]


# %% [markdown]
# A signal is judged by its *AUROC*: the chance that it ranks a good case above a bad one. The interval comes from
# resampling the queries, a whole unit at a time.


# %%
def resample_counts(*parts):  # how often each image is drawn in each of 500 resamples
    units = [u for part in parts for key in part for u in (part.units or part.files)[key]]
    names, unit = np.unique(units, return_inverse=True)
    return np.random.default_rng(seed).multinomial(len(names), np.ones(len(names)) / len(names), 500)[:, unit]


# %%
def auroc(task, table, good, *parts):
    counts = resample_counts(*parts).astype(float)
    goods, bads = counts[:, good], counts[:, ~good]
    pairs = goods.sum(1) * bads.sum(1)
    if not pairs.any():
        say(f"Nothing to measure for '{task}': every case is of one kind.")
        return
    for name, signal in table.items():
        wins = (1 + np.sign(signal.to_numpy()[good, None] - signal.to_numpy()[~good])) / 2  # a tie counts half
        resampled = (goods @ wins * bads).sum(1)[pairs > 0] / pairs[pairs > 0]
        yield task, *name, wins.mean(), *np.quantile(resampled, [0.025, 0.975])


# %% [markdown]
# The first task is to spot the classifier's errors. The next two use half of the queries after a blur and some noise:
# to spot errors among those, and to tell them from their clean originals.

# %%
clean, _ = signals(test, references)
results = list(auroc("errors", clean, correct, test))

if run.dataset:
    half = test.select({key: slice((len(x) + 1) // 2) for key, x in test.items()})
    damaged = run.extract(run.dataset.select(half.files).map(corrupt))
    noisy, guess = signals(damaged, references)
    results += auroc("errors on corrupted images", noisy, guess == damaged.stack()[1], damaged)
    both = pd.concat([signals(half, references)[0], noisy])
    results += auroc("corrupted images", both, np.arange(len(both)) < len(both) - len(noisy), half, damaged)

# %% [markdown]
# The last task is to spot strangers. We drop every third class from the references and from the classifier, and ask
# which queries belong to a class that is gone.

# %%
known = [key for k, key in enumerate(keys) if k % 3 != 2]
table, _ = signals(test, references.select(known))
results += auroc("unknown classes", table, np.isin(np.array(keys)[truth], known), test)

results = pd.DataFrame(results, columns=["task", "signal", "reading", "auroc", "low", "high"])
run.table("auroc", results, main=True)

# %%
figure, axes = plots.panels(max(1, results.task.nunique()), size=(2.8, 3.2), sharex=True, sharey=True)
for ax, (task, rows) in zip(axes, results.groupby("task", sort=False), strict=False):
    for (reading, part), nudge, marker in zip(rows.groupby("reading"), (-0.15, 0.15), "os", strict=True):
        place = np.arange(len(part)) + nudge
        ax.hlines(place, part.low, part.high, color=ax.plot(part.auroc, place, marker, label=reading)[0].get_color())
    ax.axvline(0.5, color="0.6", linewidth=0.8)
    ax.set_yticks(range(len(part)), part.signal)
    ax.set(title=f"spotting {task}", xlabel="AUROC", ylim=(len(part) - 0.5, -0.5))
figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
run.figure("auroc", figure, "How well each signal spots trouble, with 95% intervals. 0.5 is chance.", main=True)

# %% [markdown]
# Further right is better, and a signal left of the grey line points the wrong way.
#
# In practice a signal is used to abstain: answer the queries that it trusts most, and pass the rest to a person. The
# *risk-coverage* curve shows the error rate among the answered, against the share answered. Lower is better.


# %%
def risk(signal, rows):
    errors = ~correct[rows][np.argsort(-signal.to_numpy()[rows], kind="stable")]  # most trusted first
    answered = np.ceil(share * len(rows)).astype(int)
    return errors.cumsum()[answered - 1] / answered


# %%
share, curves = np.linspace(0.05, 1, 20), []
resamples = [np.repeat(everyone, counts) for counts in resample_counts(test)]
for name, signal in clean.xs("margin", axis=1, level=1).items():
    low, high = np.quantile([risk(signal, rows) for rows in resamples], [0.025, 0.975], axis=0)
    curve = {"signal": name, "coverage": share, "risk": risk(signal, everyone), "low": low, "high": high}
    curves.append(pd.DataFrame(curve))
run.table("risk_coverage", pd.concat(curves))

# %%
figure, axes = plots.panels(len(curves) - 1, columns=3, size=(3, 2.2), sharex=True, sharey=True)
for ax, curve in zip(axes, curves[1:], strict=True):
    for rows, colour in [(curves[0], "0.3"), (curve, "C0")]:
        ax.plot(rows.coverage, rows.risk, color=colour)
        ax.fill_between(rows.coverage, rows.low, rows.high, color=colour, alpha=0.18, linewidth=0)
    ax.set(title=curve.signal[0], xlabel="share answered", ylabel="error rate")
run.figure("risk_coverage", figure, "Risk against coverage for each margin (blue), beside the softmax gap (grey).")

# %% [markdown]
# ## What do the settings change?
#
# We vary one thing at a time: the number of references (three draws of each), $\theta$, and the first layer that the
# aggregate includes. This is a description only. Nothing else in the notebook is chosen by it.


# %%
def judge(setting, value, scores):
    aggregate = scores.mean(1)
    spots_errors = roc_auc_score(correct, margin(aggregate)) if 0 < correct.mean() < 1 else np.nan
    return {
        "setting": setting,
        "value": value,
        "auroc": spots_errors,
        "accuracy": (aggregate.argmax(1) == truth).mean(),
    }


# %%
smallest = min(map(len, references.values()))
sizes = [n for n in (smallest // 8, smallest // 4, smallest // 2, smallest) if n >= 4] * 3
draws = ({key: rng.permutation(x)[:n] for key, x in references.items()} for n in sizes)
effects = [judge("references a class", n, embed(draw).score(z)) for n, draw in zip(sizes, draws, strict=True)]
effects += [judge("θ", value, embed(references, theta=value).score(z)) for value in (0.5, 0.7, 0.9, 0.95, 0.99)]
effects += [judge("first layer used", t + 1, scores["mixture"][:, t:]) for t in range(depth)]
run.table("effects", effects := pd.DataFrame(effects))

# %%
figure, axes = plots.panels(effects.setting.nunique(), sharey=True)
for ax, (setting, rows) in zip(axes, effects.groupby("setting", sort=False), strict=True):
    for column, label in {
        "auroc": "AUROC of the margin, for errors",
        "accuracy": "accuracy of the top aggregate",
    }.items():
        sns.lineplot(
            rows, x="value", y=column, errorbar=("pi", 100), marker="o", label=label, legend=ax is axes[0], ax=ax
        )
    ax.set(xlabel=setting, ylabel="")
run.figure("effects", figure, "The mixture's score under other settings.")

# %% [markdown]
# A curve that still rises at the right of the first panel asks for more references. One that rises with $\theta$ is
# the blind spot again: the less the PCA discards, the better.
#
# ## Scores with a guarantee
#
# Each class has its own PCA and bandwidth, so a score of 0.6 for one class and 0.6 for another are not the same
# thing. To put them on one scale, ask where a query ranks among $n$ held-out *members* of the class:
#
# $$p_u(z) = \frac{1 + \text{the number of members that score no higher than } z}{1 + n}$$
#
# This is a *conformal p-value*. If the query is one more member, drawn as the others were, every rank is equally
# likely. So the *prediction set* of classes with $p_u > \alpha$ holds the true class with probability at least
# $1 - \alpha$.
#
# "Drawn as the others were" is the catch. A model may have been trained on our training images, as this notebook's
# default was on ImageNet's, and then they are not like new ones. So we calibrate twice, on the spare training images
# and on half of the queries, and test on the other half, over five splits.


# %%
def conformal(k):
    held_out, rest = test.split(0.5, seed + k)
    for origin, members in {"training images": spare, "held-out images": held_out}.items():
        sets = calibrated.calibrate(members).prediction_sets(rest, level=level)
        yield {
            "calibrated_on": origin,
            "split": k,
            "coverage": sets[np.arange(len(sets)), rest.stack()[1]].mean(),
            "set_size": sets.sum(1).mean(),
        }


# %%
calibrated = embed(references, residual=True)
with run.notes():
    coverage = pd.DataFrame(row for k in range(5) for row in conformal(k))
run.table("conformal", coverage)
coverage.groupby("calibrated_on")[["coverage", "set_size"]].agg(["mean", "std"]).round(2)

# %% [markdown]
# The scores here include the residual. Coverage should be at least `level`, up to sampling noise, and the sets' size
# is the price. Large sets mean that the scores rule out little.
#
# ## Does it add anything to softmax?
#
# A signal that loses alone might still help in company. On one half of the queries we fit a logistic regression that
# predicts whether the classifier is right, and we measure its AUROC on the other half. It gets either the margin at
# each layer, so that it can weight the layers, or the logit gap together with the two aggregate margins.

# %%
inputs = {
    "softmax gap": margin(p)[:, None],
    "aggregate margin": margin(scores["mixture"]).mean(1, keepdims=True),
    "layers, weighted": margin(scores["mixture"]),
    "logit gap + margins": np.c_[margin(logits), *(margin(values).mean(1) for values in scores.values())],
}


# %%
def learned(k):
    fit = np.isin(files, [file for names in test.split(0.5, seed + k)[0].files.values() for file in names])
    for name, x in inputs.items() if min(len(set(correct[side])) for side in (fit, ~fit)) == 2 else ():
        judge = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-8)).fit(x[fit].astype(float), correct[fit])
        signal = judge.decision_function(x[~fit].astype(float)) if x.shape[1] > 1 else x[~fit, 0]
        yield k, name, roc_auc_score(correct[~fit], signal)


added = pd.DataFrame([row for k in range(10) for row in learned(k)], columns=["split", "signal", "auroc"])
added["gain"] = added.auroc - added.groupby("split").auroc.transform("first")
run.table("added_value", added)
added.groupby("signal", sort=False)[["auroc", "gain"]].agg(["mean", "std"]).round(2)

# %% [markdown]
# `gain` is the change from the softmax gap on the same split. A gain smaller than its own spread is no gain. (The
# table is empty if there were too few errors to learn from.)
#
# ## Your own images
#
# Give `queries` some files or folders, and each gets a row here. `clsgeo score` does the same from the command line.

# %%
if queries:
    own = run.extract(queries)
    aggregates, p_values = fitted["mixture"].aggregate(own), calibrated.calibrate(spare).p_values(own)
    answers = pd.DataFrame(
        {"file": own.files["unlabelled"], "softmax_class": np.array(keys)[logits_of(own, references).argmax(1)]}
    )
    answers["is_reference"] = np.isin(
        own.digests["unlabelled"], [d for v in (references.digests or {}).values() for d in v]
    )
    for k, key in enumerate(keys):  # a reference would only be scored against itself
        answers[f"score_{key}"], answers[f"p_{key}"] = (
            np.where(answers.is_reference, np.nan, v[:, k]) for v in (aggregates, p_values)
        )
    run.table("queries", answers)
    print(answers.iloc[:20, :9].round(2).to_string())

# %% [markdown]
# ## On photographs
#
# The paper's Figure 3 for ten dog breeds, from [our reproduction record](../docs/reproduction.md#confidence): the
# three closest calls of 500 that were right, and the two closest that were wrong.
#
# ![Scores by layer for the top two classes of five near ties](../docs/figures/near-ties.png)
#
# ## Recap
#
# Here is the best signal for each task in this run, beside the best reading of softmax and of the paper's two scores.

# %%
for task, rows in results.groupby("task", sort=False):
    best, peaks = rows.loc[rows.auroc.idxmax()], rows.groupby("signal").auroc.max()
    beside = ", ".join(f"{name} {peaks[name]:.2f}" for name in ("softmax", "cosine", "mixture"))
    say(f"Spotting {task}: {best.signal} {best.reading}, {best.auroc:.2f} ({beside}).")

# %% [markdown]
# Our advice:
#
# - **To spot errors or break ties, start with the softmax gap.** It is free. Replace it only if the tables above show
#   a clear gain on your data.
# - **To notice that images have changed, try the level of the score.** Blur and noise move the early layers, which
#   softmax never sees. This is the most promising use.
# - **To spot strangers, do not use Eq. 19 as it stands.** Its PCA discards evidence. Add the residual, and even then
#   compare it with softmax and the two rivals.
# - **To compare scores across classes, calibrate them**, on images that the model has not been trained on.
# - **Use the trajectories to look**, for instance at the layer where an image starts to resemble the wrong class. A
#   few chosen examples cannot show that a signal works.
# - **What held:** on those dog breeds, the rules backed about half of the weak predictions, right or wrong, and the
#   true class seldom led from layer 2 on. The scores did spot corrupted images better than softmax.
#
# Notebook 06 asks whether any of this depends on the model.
