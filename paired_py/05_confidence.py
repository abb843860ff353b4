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
# **When a classifier hesitates, can its inner layers settle the matter?** One that says 48% "cat" and 46% "dog" is
# close to guessing. But its [CLS] token has passed through many layers on the way there. If it resembled the cats at
# most of them, should we be more confident?
#
# > The paper scores an image against each class at each layer, and shows five narrow, correct predictions that these
# > scores support. It says that they did not reliably settle gaps under 2%.
#
# You will learn how the scores are computed, how to read the paper's Figures 3 and 6, and how to check a few good
# examples by counting all of them.
#
# **Time:** 20 minutes to read, 1 to run. **Paper:** [KME](https://github.com/masonfaldet/CLS-Hidden-Geometry), Section
# 4 and Figures 3 and 6. **Before:** [how far the numbers can be trusted](04b_uncertainty.ipynb). **Next:** [the second
# opinion on trial](05b_confidence_on_trial.ipynb).

# %% tags=["parameters", "hide-input"]
# Every parameter, with its default
data = "fashion-mnist"  # a manifest, folder, archive, label table or file of states
classes = None  # the classes to use, in order; all by default
model = "google/vit-base-patch16-224"  # a Hub id or a local folder
n_per_class = 60  # training images a class; None for all
n_test_per_class = 30  # held-out images a class; None for all
queries = None  # your own images to score: files or folders
theta = 0.95  # the share of variance that each class's PCA keeps
tie_measure = "softmax gap"  # how to find near ties: softmax gap, logit gap or entropy
level = 0.9  # the coverage asked of prediction sets
with_sequel = True  # also save the tables and figures of notebook 05b
revision = None  # the model's Hub revision
image_size = None  # the side of the square that the model sees; its own by default
crop_positions = False  # for a smaller image, crop the position embeddings instead of interpolating them
preprocess = None  # for a model that carries no preprocessing
precision = "float32"  # of the extraction; or bfloat16, or auto for the fastest that the device does natively
seed = 0  # decides every sample and resample
device = "auto"  # cpu, cuda or mps
scheduler = None  # the address of a Dask scheduler
show_images = True  # false keeps your pictures out of every output
output_dir = None  # for tables and figures; results/<notebook> by default

# %% tags=["injected-parameters"]
# The worked example. papermill replaces this cell, and the defaults above then apply.
data = "cifar10-sample"
n_per_class = 60
n_test_per_class = 30
with_sequel = False

# %% tags=["hide-input"]
# Imports
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import entr, softmax
from scipy.stats import binomtest

import clsgeo
from clsgeo import plots, rkhs
from clsgeo.notebook import Run, say

# %% tags=["run"]
run = Run.start("05_confidence", globals())

# %% [markdown]
# ## The first opinion
#
# *References* are labelled images that stand for their class. We use two thirds of the training images, and spare the
# rest for the next chapter. *Queries* are the held-out images that we ask about.
#
# We need a classifier to be second to. It gives each class $u$ a raw number $\ell_u$, its *logit*. *Softmax* turns
# these into probabilities, $e^{\ell_u} / \sum_v e^{\ell_v}$. If the model's own classifier knows all our classes, we
# use that. Otherwise we fit a logistic regression, a *probe*, to the references' last layer. Its *gap* is the
# probability of its first choice minus that of its second.

# %%
train, test = run.train_and_test(least=(5, 2))
references, spare = train.split(2 / 3, seed)
z, truth = test.stack()  # the queries' states, and their classes

logits = clsgeo.class_logits(references, test)
first, second = np.argsort(-logits, axis=1)[:, :2].T
correct = first == truth
say(f"Softmax comes from {'the head of the model itself' if references.outputs else 'a probe on the references'}.")
say(f"It is right on {correct.sum()} of {len(z)} queries.")

# %% [markdown]
# ## The score
#
# In chapter 01, a class's embedding $\hat{\mu}$ at a point was that point's mean likeness to the class's sample.
# Evaluate it at the state $c_t(z)$ of a query $z$, and you have a *score* for class $u$ at layer $t$. The paper first
# projects onto the class's own principal components, a map that it calls $\pi_u$:
#
# $$S_{t,u}(z) = \hat{\mu}_{t,u}\left(\pi_u(c_t(z))\right) \tag{19}$$
#
# This is the end of Algorithm 1, still inside its loop over layers:
#
# ```text
# 14  for each class u and query z:
# 15      fit a PCA to the references of u alone
# 16      project z onto it, and evaluate the embedding there     Eq. 7
# ```
#
# With no second class to tune against, our mixture weights three bandwidths equally. The cosine score skips the PCA, as
# in chapter 04.


# %%
def score_by_hand(x, queries):  # one class's references and some queries, at one layer
    variances, axes = rkhs.pca(x)
    kept = axes[:, : rkhs.retained_rank(variances, theta)].numpy()  # line 15
    x, queries = x @ kept, queries @ kept
    median = rkhs.median_distance(x)
    return np.mean([rkhs.gaussian_kernel(x, queries, f * median).mean(0) for f in (0.5, 1, 2)], axis=0)  # line 16


# %%
embed = partial(clsgeo.ClassEmbeddings, references, theta=theta, device=device)
fitted = {"cosine": embed(kernel="cosine"), "mixture": embed(kernel="rbf_mixture")}
scores = {name: embeddings.score(z) for name, embeddings in fitted.items()}  # (queries, layers, classes)

keys = list(references)
[by_hand] = score_by_hand(references[keys[0]][:, -1], z[:1, -1])
say(f"By hand: {by_hand:.3f}. From the library: {scores['mixture'][0, -1, 0]:.3f}.")

# %% [markdown]
# ## Two ways to back a choice
#
# Let $y_1$ and $y_2$ be the classifier's first and second choices. The layers can *vote*: they back $y_1$ if
#
# $$S_{t,y_1}(z) > S_{t,y_2}(z) \quad \text{for most of the } L \text{ layers } t \tag{20}$$
#
# Or we can average them into an *aggregate*, and back $y_1$ if its aggregate is the larger:
#
# $$\text{Agg}_u(z) = \frac{1}{L} \sum_{t=1}^L S_{t,u}(z) \tag{21}$$
#
# Both rest on the *margin*: the first choice's value minus the second's.


# %%
def margin(values):  # the last axis counts the classes
    every = np.arange(len(z))
    return values[every, ..., first] - values[every, ..., second]


gap = margin(softmax(logits, axis=1))
votes = {name: (margin(s) > 0).mean(1) for name, s in scores.items()}  # Eq. 20, as a share of the layers
margins = {name: margin(s).mean(1) for name, s in scores.items()}  # Eq. 21

# %% [markdown]
# ## Near ties
#
# The paper's Figure 3 shows close calls that were right. We show the three closest that were right, and the two closest
# that were wrong, where the second choice was right. A good second opinion would put the solid line on top in the first
# three rows, and the dashed line on top in the last two.

# %% tags=["hide-input"]
# Draw five near ties
palette, depth, files = plots.Palette(train), z.shape[1], [file for key in test for file in test.files[key]]
clearness = {"softmax gap": gap, "logit gap": margin(logits), "entropy": -entr(softmax(logits, axis=1)).sum(1)}
ties, layers = np.argsort(clearness[tie_measure]), range(1, depth + 1)
examples = [*ties[correct[ties]][:3], *ties[(second == truth)[ties]][:2]] or [0]
shown = [*examples, *ties[~correct[ties]][:2], 0]  # whose scores are saved

figure, axes = plots.panels(3 * len(examples), columns=3, size=(3.3, 2.1), width_ratios=[1.3, 2, 2])
for (picture, *row), i in zip(axes.reshape(-1, 3), examples, strict=True):
    if show_images and run.dataset:
        picture.imshow(run.dataset.image(files[i]))
    verdict = f"{palette.names[keys[truth[i]]]}: {'right' if correct[i] else 'wrong'}, gap {gap[i]:.0%}"
    picture.set_title(f"{verdict}\n{plots.plain(files[i][-32:])}", size="small")
    picture.set_axis_off()
    for ax, name in zip(row, scores, strict=True):
        low, high = np.quantile(fitted[name].bootstrap(z[[i]], seed=seed)[:, 0], [0.025, 0.975], axis=0)
        for k, style, colour, rank in [(first[i], "-", "C0", "1st"), (second[i], "--", "C1", "2nd")]:
            ax.plot(layers, scores[name][i, :, k], style, color=colour, label=f"{rank}: {palette.names[keys[k]]}")
            ax.fill_between(layers, low[:, k], high[:, k], color=colour, alpha=0.2, linewidth=0)
        title = f"{name}: {round(votes[name][i] * depth)} of {depth} votes, margin {margins[name][i]:+.3f}"
        ax.set(title=title, xlabel="layer", ylabel="score")
        ax.legend(fontsize="small", labelspacing=0.2)
caption = "Near ties: the scores of the first and second choice, with 95% bands from resampling the references."
run.figure("near_ties", figure, caption, main=True)

# %% [markdown] tags=["worked-example"]
# **In the worked example,** the second opinion is no help. The cosine's aggregate backs two of the three right answers,
# but also one of the two wrong ones. The mixture's backs only one of the right answers, and one of the wrong ones too.
# And in every row the two cosine curves all but coincide.

# %% [markdown]
# > The paper remarks that its cosine curves look alike for every image and class, and cannot say why.
#
# Chapter 02 has the answer. Until the last layers *all* states point nearly one way, so every cosine is nearly the same
# number. That common curve belongs to the model, and not to the image or the class. We can measure how much of the
# scores it is.

# %% tags=["hide-input"]
# Measure the common curve
curves = {name: pd.DataFrame({"mean": s.mean((0, 2)), "sd": s.std((0, 2))}, layers) for name, s in scores.items()}
for name, curve in curves.items():
    common = 1 - (curve.sd**2).mean() / scores[name].var()
    say(f"{name}: one curve, the same for every image and class, accounts for {common:.0%} of the scores' variance.")
run.table("common_curve", pd.concat(curves, names=["kernel", "layer"]))

# %% [markdown]
# ## One image against every class
#
# > In the paper's Figure 6, the true class of one image leads from layer 2 onwards.
#
# We draw our first query, and then count how typical such a lead is.

# %% tags=["hide-input"]
# Draw the first query, and count the leads
figure, axes = plots.panels(2, size=(4.7, 3.2))
for ax, (name, values) in zip(axes, scores.items(), strict=True):
    for k, key in enumerate(keys):
        ax.plot(layers, values[0, :, k], **palette.line(key) | ({"linewidth": 3} if k == truth[0] else {}))
    ax.set(title=name, xlabel="layer", ylabel=f"score of one {palette.names[keys[truth[0]]]}")
palette.legend(figure)
run.figure("all_classes", figure, "One image against every class. The thick line is its true class.")

choices = {"truth": truth, "first": first, "second": second}
facts = pd.DataFrame({"file": files, **{name: np.array(keys)[k] for name, k in choices.items()}, "gap": gap})
for name, values in scores.items():
    facts[f"{name}_votes"], facts[f"{name}_margin"] = votes[name], margins[name]
    facts[f"{name}_leads"] = (values.argmax(2) == truth[:, None])[:, 1:].all(1)
    say(f"{name}: the true class leads from layer 2 on for {facts[f'{name}_leads'].sum()} of {len(z)} queries.")
run.table("held_out", facts)

shown = list(dict.fromkeys(shown))
index = pd.MultiIndex.from_product([scores, np.array(files)[shown], layers, keys])
paths = pd.DataFrame({"score": np.ravel([values[shown] for values in scores.values()])}, index)
run.table("example_scores", paths.rename_axis(["kernel", "file", "layer", "class"]))

# %% [markdown] tags=["worked-example"]
# **In the worked example,** our first query, an airplane, leads under the mixture until the last layer, where it falls
# nearly to the bottom. Under the cosine it leads only from layer 7. An unbroken lead like the paper's is the exception:
# one query in six has it under the cosine, and hardly any under the mixture.

# %% [markdown]
# ## Does it break ties?
#
# Five examples prove little, so we count. Take every query whose true class is one of the top two, and sort them by the
# gap. How often does each rule pick the right one of the two? The rule to beat is softmax itself, which always keeps
# its first choice.

# %%
backs_first = {"softmax": np.ones(len(z), dtype=bool)}
for name in scores:
    backs_first[f"{name} vote"] = votes[name] > 0.5
    backs_first[f"{name} aggregate"] = margins[name] > 0

in_top_two = correct | (second == truth)
picks_right = {rule: backs == correct for rule, backs in backs_first.items()}

# %% tags=["hide-input"]
# Count by the size of the gap, with exact 95% intervals
gaps, tallies = pd.cut(gap, [-1, 0.02, 0.1, 0.5, 1], labels=["under 2%", "2-10%", "10-50%", "over 50%"]), []
for size in gaps.categories:
    for rule, right in picks_right.items():
        right = right[(gaps == size) & in_top_two]
        interval = binomtest(int(right.sum()), len(right)).proportion_ci() if len(right) else (0, 1)
        tallies.append((size, rule, right.sum(), len(right), *interval))
tallies = pd.DataFrame(tallies, columns=["gap", "rule", "right", "queries", "low", "high"])
run.table("tie_breaking", tallies, main=not with_sequel)
tallies["result"] = [f"{t.right}/{t.queries} ({t.low:.0%}-{t.high:.0%})" for t in tallies.itertuples()]
tallies.pivot(index="rule", columns="gap", values="result").loc[list(picks_right), list(gaps.categories)]

# %% [markdown] tags=["worked-example"]
# **In the worked example,** there are no ties under 2%, and only seven under 10%: too few to decide anything, as the
# wide intervals say. Where there are enough queries, in the last column, every rule does worse than softmax. So this
# run is inconclusive about real ties, and shows that the rules should not overrule a confident classifier.

# %% [markdown]
# ## Your own images
#
# Give the parameter `queries` some files or folders, and each image gets a row here, with the p-values that the next
# chapter explains. For real work, use [the classifier of Part III](classifier.ipynb) instead.

# %% tags=["hide-input"]
# Score the queries
if queries:
    own = run.extract(queries, like=references)
    aggregates, p_values = fitted["mixture"].aggregate(own), embed(residual=True).calibrate(spare).p_values(own)
    guess = np.array(keys)[clsgeo.class_logits(references, own).argmax(1)]
    answers = pd.DataFrame({"file": own.files["unlabelled"], "softmax_class": guess})
    known = [digest for digests in (references.digests or {}).values() for digest in digests]
    answers["is_reference"] = np.isin(own.digests["unlabelled"], known)  # it would only be scored against itself
    for k, key in enumerate(keys):
        answers[f"score_{key}"] = np.where(answers.is_reference, np.nan, aggregates[:, k])
        answers[f"p_{key}"] = np.where(answers.is_reference, np.nan, p_values[:, k])
    run.table("queries", answers)
    print(answers.iloc[:20, :9].round(2).to_string())

# %% [markdown]
# ## Recap
#
# - A score is a query's mean likeness to a class's references, at one layer (Eq. 19). The layers vote (Eq. 20) or are
#   averaged (Eq. 21).
# - Every layer counts equally, although the early ones know little about the class.
# - A few chosen examples cannot show that a signal works. Count, and compare with softmax.
# - In [our full-scale runs](../docs/reproduction.md#confidence) the scores back most weak, right predictions among
#   mixed animals, and only about half among dog breeds.
#
# [The next chapter](05b_confidence_on_trial.ipynb) does so for other jobs, and finds one at which the scores are good.

# %% [markdown] tags=["worked-example"]
# ## Exercises
#
# **1.** Classify each query by its highest cosine score, once at layer 1 and once at layer 12. What does that say about
# a vote among the layers?
#
# <details><summary>Answer</summary>
#
# ```python
# accuracy = (scores["cosine"].argmax(2) == truth[:, None]).mean(0)
# assert accuracy[0] < 0.35 and accuracy[-1] > 0.85
# ```
#
# The first layer is right on under 35% of the queries, and the last on over 85%. Eq. 20 gives these two voters equal
# say.
#
# </details>
#
# **2.** Count the classes that the mixture's aggregate picks: `np.bincount(scores["mixture"].mean(1).argmax(1))`. Each
# class has 30 queries. Are the answers as even?
#
# <details><summary>Answer</summary>
#
# ```python
# counts = np.bincount(scores["mixture"].mean(1).argmax(1), minlength=10)
# assert counts.max() > 60 and counts.min() < 15
# ```
#
# Far from it: one class gets over twice its share, and another under half. Each class has its own PCA and bandwidth, so
# scores for two classes are not on one scale.
#
# </details>

# %% tags=["run", "hide-input"]
# Save the tables and figures
if with_sequel:
    run.sequel("05b_confidence_on_trial")
run.finish()
