# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # How far apart are the classes?
#
# **Which classes does the model find hard to tell apart, and at what depth do they part?** This is the KME paper's main
# experiment. For every layer $t$ and every two classes $y_i$ and $y_j$, we measure the distance between their clouds of
# [CLS] states:
#
# $$D_t(i, j) = \widehat{\text{MMD}}^2 \left[ P_{t,y_i}, P_{t,y_j} \right] \tag{18}$$
#
# > On eleven ImageNet classes the paper finds that distances grow with depth, and that related classes stay closer than
# > unrelated ones.
#
# You will learn how to draw the paper's heat maps and trajectories, how to read them against noise, and whether the
# distances recover the groups that a person would form.
#
# **Time:** 20 minutes to read, 1 to run. **Paper:** [KME](https://github.com/masonfaldet/CLS-Hidden-Geometry), Section
# 4 and Figures 1 and 2. **Before:** [choosing the kernel](03_kernel_selection.ipynb). **Next:** [how far the numbers
# can be trusted](04b_uncertainty.ipynb).

# %% tags=["parameters", "hide-input"]
# Every parameter, with its default
data = "fashion-mnist"  # a manifest, folder, archive, label table or file of states
classes = None  # the classes to use, in order; all by default
model = "google/vit-base-patch16-224"  # a Hub id or a local folder
n_per_class = 60  # images a class; None for all
kernels = ["rbf_mixture", "cosine", "laplace_mixture"]  # rbf_shared is always added
anchor = None  # the class whose distances to the rest are drawn; the first by default
thetas = [0.9, 0.95, 0.97, 0.99]  # the shares of variance that PCA may keep
n_scales = [1, 3, 5]  # the sizes of bandwidth grid to try
solver = "exact"  # for the weights of a mixture; or the paper's ascent
n_bootstrap = 100  # resamples; None for the closed form
n_permutations = 0  # if positive, add p-values
max_tuned_classes = 16  # beyond this many classes, tune only for the anchor and its nearest
block_size = None  # for very large classes: average over blocks of this many images
with_sequel = True  # also save the tables of notebook 04b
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
anchor = "cat"
with_sequel = False

# %% tags=["hide-input"]
# Imports
from functools import partial

import numpy as np
import pandas as pd
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform
from sklearn.metrics import pairwise_distances_argmin

import clsgeo
from clsgeo import plots
from clsgeo.notebook import Run, say

# %% tags=["run"]
run = Run.start("04_separability", globals())

# %% [markdown]
# ## The last layer
#
# We start with the simplest kernel that sees every difference: one Gaussian, at the median distance among all classes
# of a layer. We call it the *shared Gaussian*. It is our addition to the paper. All pairs of a layer get the same
# kernel, so their distances can be compared. One call returns a row for each layer and pair, with a 95% interval.

# %%
states = run.states()
settings = {"thetas": thetas, "n_scales": n_scales, "n_bootstrap": n_bootstrap, "solver": solver}
settings |= {"block_size": block_size, "seed": seed, "device": device}
study = partial(clsgeo.separability, confidence=0.95, n_permutations=n_permutations, scheduler=scheduler, **settings)

shared = study(states, kernel="rbf_shared")
depth = shared.layer.max()
last = shared[shared.layer == depth]


# %% tags=["hide-input"]
# Draw the last layer and its closest pairs
def tree(t):  # the root of MMD² is a distance; a negative estimate is clipped for this use only
    distances = np.sqrt(plots.square(shared[shared.layer == t], list(states)).clip(0))
    return hierarchy.linkage(squareform(distances), "average", optimal_ordering=True)


clustered = [list(states)[leaf] for leaf in hierarchy.leaves_list(tree(depth))]
palette, names = plots.Palette(states, None if states.groups else clustered), states.names
figure = plots.heatmaps(last, palette, label="MMD², shared Gaussian")
run.figure("last_layer", figure, "MMD² between classes at the last layer. Dark means close; boxes mark groups.")

closest = last.nsmallest(10, "mmd2")[["class_a", "class_b", "mmd2", "ci_low", "ci_high"]]
run.table("nearest_pairs", closest)
figure, [ax] = plots.panels(1, size=(6.5, 0.9 + 0.24 * len(closest)))
ax.errorbar(closest.mmd2, range(len(closest)), xerr=closest.ci_high - closest.mmd2, fmt="o")
ax.set_yticks(range(len(closest)), closest.class_a.map(palette.names) + " and " + closest.class_b.map(palette.names))
ax.set(xlabel="MMD² at the last layer, shared Gaussian", ylim=(len(closest) - 0.5, -0.5))
run.figure("nearest_pairs", figure, "The closest pairs of classes, with 95% intervals.", main=True)
hardest = [f"{names[pair.class_a]} and {names[pair.class_b]}" for pair in closest[:3].itertuples()]
run.answer(f"Hardest to tell apart at the last layer: {'; then '.join(hardest)}.")

# %% [markdown] tags=["worked-example"]
# **In the worked example,** cat and dog are the closest pair, then automobile and truck. Their intervals overlap, so
# that order is not certain, but both lie clearly below most other pairs. Truck and frog are the farthest apart. The two
# red boxes are the vehicles and the animals.

# %% [markdown]
# Does "close" mean "confused"? As a check, we give each image of one half of the data to the class whose mean state in
# the other half is nearest in angle, and then swap the halves.

# %% tags=["hide-input"]
# Classify by the nearest mean, and count the answers
halves, answers = states.split(0.5, seed), []
for known, unknown in (halves, halves[::-1]):
    (z, truth), means = unknown.stack(), [x[:, -1].mean(0) for x in known.values()]
    guess = pairwise_distances_argmin(z[:, -1], np.nan_to_num(means), metric="cosine")
    answers.append(pd.DataFrame({"truth": np.array([*states])[truth], "answer": np.array([*states])[guess]}))
answers = pd.concat(answers, ignore_index=True)
run.table("confusion", answers.value_counts(sort=False).sort_index().reset_index(name="images"))
figure = plots.confusion(pd.crosstab(answers.truth, answers.answer), palette)
run.figure("confusion", figure, "Held-out images, each given to the nearest class mean at the last layer.", main=True)
run.answer(f"The nearest class mean is right for {(answers.truth == answers.answer).mean():.0%} of held-out images.")

# %% [markdown] tags=["worked-example"]
# **In the worked example,** the commonest mistake is a cat taken for a dog, so the closest pair is also the most
# confused. But the mistakes are few: at the last layer even close classes hardly overlap.

# %% [markdown]
# ## Every layer, under four kernels
#
# | in figures | in code | chosen |
# | --- | --- | --- |
# | tuned Gaussian mixture | `rbf_mixture` | for each pair and layer, by Algorithm 1: the paper's main kernel |
# | tuned Laplace mixture | `laplace_mixture` | likewise, with $\exp(-r / \sigma)$ at distance $r$ |
# | cosine | `cosine` | nothing to choose; no PCA, whose centring would change every angle |
# | shared Gaussian | `rbf_shared` | once for each layer |
#
# Tuning costs time for every pair. With very many classes we keep it to one class, the *anchor*, and those nearest to
# it.

# %% tags=["hide-input"]
# Run the other kernels, and draw each at every layer
anchor = run.find_class(anchor, states)
to_anchor = pd.Series(plots.square(last, list(states))[list(states).index(anchor)], list(states)).drop(anchor)
nearest = [anchor, *to_anchor.nsmallest(max(1, max_tuned_classes - 1)).index]
tuned_states = states.select([key for key in states if key in nearest])
if len(tuned_states) < len(states):
    say(f"The mixtures are tuned for {len(tuned_states)} of the {len(states)} classes.")

studied = {kernel: tuned_states if "mixture" in kernel else states for kernel in [*kernels[:1], "rbf_shared", *kernels]}
tables = {k: shared if k == "rbf_shared" else study(part, kernel=k) for k, part in studied.items()}
run.table("separability", table := pd.concat(tables.values(), ignore_index=True), main=True)

for kernel in dict.fromkeys(["rbf_shared", *tables]):
    order, words = [key for key in palette.classes if key in studied[kernel]], plots.in_words(kernel)
    figure = plots.heatmaps(tables[kernel], plots.Palette(states, order), label=f"MMD², {words}")
    figure.suptitle(words)
    caption, shown = f"MMD² at each layer under the {words} kernel, on one log scale.", kernel in [*tables][:2]
    run.figure(f"heatmaps_{kernel}", figure, caption, main=shown, show=shown)

# %% [markdown] tags=["worked-example"]
# **In the worked example,** the shared Gaussian's panels dim slightly up to layer 5 and then brighten, and the boxes
# stay darker than what lies outside them. Cat and dog, and automobile and truck, are the last dark squares to fade. The
# paper's tuned mixture shows the same trend under a speckle: the jumps that chapter 03 explained.

# %% [markdown]
# Each panel is one $D_t$. A lone bright or dark cell that only a tuned figure has is a change of kernel, and says
# nothing about the model. (The heat maps of the other kernels are saved with the results.)
#
# ## Do distances grow with depth?
#
# We follow the mean over all pairs, beside a yardstick for noise. Split each class into two random halves, and measure
# between them: the largest MMD² found there is the *noise floor*.

# %%
floor = pd.concat(clsgeo.noise_floor(part, kernel=kernel, **settings) for kernel, part in studied.items())
growth = table.groupby(["layer", "kernel"]).mmd2.mean().unstack()[list(tables)]

# %% tags=["hide-input"]
# Draw both
run.table("noise_floor", floor := floor.sort_values(["kernel", "layer"]))
run.table("growth", growth)
curves = [table.assign(line="between classes"), floor.assign(mmd2=floor.floor, line="noise floor")]
figure = plots.lines(pd.concat(curves), "layer", "mmd2", hue="line", by="kernel", errorbar=("pi", 90))
for ax in figure.axes:
    ax.set(yscale="log")
run.figure("noise_floor", figure, "The mean over pairs, with a band for the middle 90% of them, and the noise floor.")
peak = growth.rbf_shared.idxmax()
run.answer(f"On average the classes separate best at layer {peak} of {depth}, under the shared Gaussian.")

# %% [markdown] tags=["worked-example"]
# **In the worked example,** the mean distance ends higher than it starts under all four kernels, and is always far
# above the floor. It grows over a hundredfold under the cosine, and threefold under the tuned Gaussian mixture. Under
# the shared Gaussian it first dips, to layer 5, and then more than doubles.

# %% [markdown]
# The kernels ask different questions. Cosine distances grow whenever the whole cloud widens beside its distance from
# the origin. A Gaussian's bandwidth widens with the cloud, so it grows only if the classes move apart *relative to
# their own spread*.
#
# ## One class against the rest
#
# The paper's Figure 2 follows one row of $D_t$ through the layers. The bands are 95% intervals; chapter 04b explains
# why a tuned value has none.

# %% tags=["hide-input"]
# Draw the anchor's distances
figure = plots.trajectories(table, anchor, palette)
run.figure("trajectories", figure, f"MMD² from {names[anchor]} to each other class.", main=True)

# %% [markdown] tags=["worked-example"]
# **In the worked example,** dog is the class nearest to cat at every layer under the shared Gaussian, and the two
# hardly part before layer 11. From layer 6 on the vehicles (blue) pull away. The cosine curves look as if nothing
# happened until the end, but only because the last layer dwarfs the rest. The tuned curves leap about, in ways that the
# shared Gaussian does not confirm.

# %% [markdown]
# ## When does a pair come apart?
#
# Call a pair *separated* at a layer if its whole interval lies above the noise floor. We want the first layer from
# which it stays so to the end.

# %% tags=["hide-input"]
# Find and draw that layer
judged = table.merge(floor, on=["kernel", "layer"])
judged["not_yet"] = judged.layer.where(judged.ci_low <= judged.floor, 0)
onset = (judged.groupby(["kernel", "class_a", "class_b"], sort=False).not_yet.max() + 1).reset_index(name="from_layer")
run.table("first_separated", onset.assign(from_layer=onset.from_layer.where(onset.from_layer <= depth)))
onset = onset[onset.kernel.isin(["rbf_shared", "cosine"])]
scale = {"label": f"separated from layer ({depth + 1} means never)", "log": False, "limits": (1, depth + 1)}
figure = plots.heatmaps(onset, palette, value="from_layer", by="kernel", **scale)
run.figure("first_separated", figure, "The first layer from which each pair stays separated. Here bright means late.")
first = onset[onset.kernel == "rbf_shared"].from_layer
always, never = (first == 1).sum(), (first > depth).sum()
run.answer(f"Of {len(first)} pairs, {always} are separated from layer 1 on, and {never} never.")

# %% [markdown] tags=["worked-example"]
# **In the worked example,** every vehicle is separated from every animal at layer 1, under the shared Gaussian. Most
# animals part from each other by layer 3. Automobile and truck wait until layer 10, and cat and dog until layer 11.

# %% [markdown]
# Early separation need not mean understanding. Brightness, background and even the way the files were compressed can
# set classes apart.
#
# ## Do the distances know the groups?
#
# Pick one pair of classes from the same group, and one pair from different groups. How often is the second pair the
# farther apart? That probability is an *AUC*: 1 if the distances recover the groups perfectly, and 0.5 by chance. A
# *dendrogram* shows the groups that the model forms by itself: the further left two branches join, the closer their
# classes are.

# %% tags=["hide-input"]
# Measure and draw the groups
groupings = {"groups": states.groups, "coarse groups": states.coarse_groups and states.groups | states.coarse_groups}
auc = pd.concat({name: clsgeo.group_recovery(table, groups) for name, groups in groupings.items()}, names=["grouping"])
run.table("group_recovery", auc := auc.reset_index("grouping").reset_index(drop=True))
if auc.empty:
    say("There are no groups to recover. A manifest can name some.")
else:
    figure = plots.lines(auc, "layer", "auc", hue="kernel", by="grouping")
    run.figure("group_recovery", figure, "How well the distances recover the groups. 0.5 is chance.")
trees = {f"layer {t}": tree(t) for t in sorted({1, (depth + 1) // 2, depth})}
run.figure("dendrogram", plots.dendrogram(trees, list(states), palette), "Classes clustered by the shared Gaussian.")

# %% [markdown] tags=["worked-example"]
# **In the worked example,** the cosine and the shared Gaussian recover vehicles and animals almost perfectly in layers
# 6 to 11, and the tuned Gaussian mixture does worst. The AUC drops at layer 12, where every class has moved away from
# every other. The dendrogram of layer 6 splits exactly into vehicles and animals. At layer 12, frog has left the
# animals.

# %% [markdown] tags=["worked-example"]
# ## Recap
#
# - $D_t$ is a table of MMD² between classes at each layer. Read it against the noise floor, and with its intervals.
# - Compare cells under the shared Gaussian or the cosine, or tuned cells by their `snr`. A jump in a tuned MMD² is
#   evidence about the model only if one of those shows it too.
# - On photographs, distances grow with depth and related classes stay close. [Our full-scale
#   runs](../docs/reproduction.md#groups), with 600 images of each of eleven animals, agree.
#
# ## Exercises
#
# **1.** Is growth with depth a law? Run the shared Gaussian on `clsgeo.extract("fashion-mnist", n_per_class=20)`: grey
# clothes, centred on black. Compare the first and last layers.
#
# <details><summary>Answer</summary>
#
# ```python
# clothes = clsgeo.extract("fashion-mnist", n_per_class=20)
# means = clsgeo.separability(clothes, kernel="rbf_shared").groupby("layer").mmd2.mean()
# assert means[1] > means[12] and means[1] > 2 * growth.rbf_shared[1]
# ```
#
# The distances do not grow: they start over twice as high as on the photographs, and end a little below their start.
# Outline alone tells a boot from a shirt, but not a cat from a dog. Growth with depth is a fact about the photographs
# that we and the paper tried, and no law.
#
# </details>
#
# **2.** The tuned mixture recovers the groups less well than the shared Gaussian. Rank its pairs by their `snr` in
# place of their `mmd2`. Does that help?
#
# <details><summary>Answer</summary>
#
# ```python
# tuned = tables["rbf_mixture"].query("layer >= 7")
# by_mmd2 = clsgeo.group_recovery(tuned, states.groups).auc.mean()
# by_snr = clsgeo.group_recovery(tuned.assign(mmd2=tuned.snr), states.groups).auc.mean()
# assert by_snr > by_mmd2 + 0.05
# ```
#
# Yes, by over 0.05 of AUC in layers 7 to 12. The SNR has no units, so it can be compared between cells whose kernels
# differ.
#
# </details>

# %% tags=["run", "hide-input"]
# Save the tables and figures
if with_sequel:
    run.sequel("04b_uncertainty")
run.finish()
