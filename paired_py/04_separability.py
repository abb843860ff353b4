# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # How far apart are the classes, layer by layer?
#
# This is the KME paper's main experiment. For every layer $t$ and every two classes, measure the distance between
# their clouds of [CLS] states:
#
# $$D_t(i, j) = \widehat{\text{MMD}}^2 \left[ P_{t,y_i}, P_{t,y_j} \right] \tag{18}$$
#
# > On eleven ImageNet classes the paper finds that distances grow with depth, that related classes stay closer than
# > unrelated ones, and that the tuned Gaussian mixture pulls groups apart at particular layers while the cosine
# > kernel does so only at the end.
#
# You will
#
# - draw the paper's heat maps (Figures 1 and 7-10) and trajectories (Figure 2) for the data at hand;
# - ask when each pair comes apart, and whether the distances recover the groups that a person would form;
# - find out how far the pictures can be believed.

# %% tags=["parameters"]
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
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform
from sklearn.metrics import roc_auc_score

import clsgeo
from clsgeo import plots, rkhs
from clsgeo.notebook import Run, say

run = Run("04_separability", globals())

# %%
states = run.states()
anchor = run.find_class(anchor, states)
depth = states[anchor].shape[1]
states

# %% [markdown]
# ## Four kernels
#
# | name | kernel | chosen |
# | --- | --- | --- |
# | `rbf_mixture` | the Gaussian mixture of Eq. 13, after PCA | for each pair and layer, as in notebook 03 |
# | `laplace_mixture` | the same, with $\exp(-d / \sigma)$ at distance $d$ | likewise |
# | `cosine` | Eq. 12 | nothing to choose |
# | `rbf_shared` | one Gaussian, with no PCA | once a layer: the median distance among all classes |
#
# The last is our addition. Its values within a layer are squared distances in one space, so they can be compared with
# each other, which tuned values cannot. Algorithm 1 applies PCA before the cosine kernel too. We do not, because
# centring moves the origin that angles are measured from; `cosine_pca=True` follows it to the letter.
#
# One call runs lines 1-13 of Algorithm 1, and returns a row for each layer and pair.

# %%
settings = {"thetas": thetas, "n_scales": n_scales, "n_bootstrap": n_bootstrap, "block_size": block_size}
measure = partial(clsgeo.separability, **settings, solver=solver, seed=seed, device=device)
study = partial(measure, confidence=0.95, n_permutations=n_permutations, scheduler=scheduler)

shared = study(states, kernel="rbf_shared")
shared[["layer", "class_a", "class_b", "mmd2", "ci_low", "ci_high"]].tail(3).round(2)

# %% [markdown]
# The root of MMD² is a distance, so we can cluster the classes with it. (A negative estimate is clipped to zero here,
# and only here.) Where the data names no groups, the clustering also orders the classes in our figures.


# %%
def distances(layer):
    return np.sqrt(plots.square(shared[shared.layer == layer], list(states)).clip(0))


def tree(layer):
    return hierarchy.linkage(squareform(distances(layer)), "average", optimal_ordering=True)


clustered = [list(states)[leaf] for leaf in hierarchy.leaves_list(tree(depth))]
palette = plots.Palette(states, None if states.groups else clustered)

# %% [markdown]
# Now the other kernels. Tuning costs time for every pair, so when there are very many classes it is kept to the
# anchor and those nearest to it.

# %%
by_distance = [list(states)[k] for k in np.argsort(distances(depth)[list(states).index(anchor)], kind="stable")]
nearest = list(dict.fromkeys([anchor, *by_distance]))[: max(2, max_tuned_classes)]
tuned_states = states.select([key for key in states if key in nearest])
say(f"The mixtures are tuned for {len(tuned_states)} of the {len(states)} classes.")

# %%
studied = {kernel: tuned_states if "mixture" in kernel else states for kernel in [*kernels[:1], "rbf_shared", *kernels]}
tables = {k: shared if k == "rbf_shared" else study(part, kernel=k) for k, part in studied.items()}
table = pd.concat(tables.values(), ignore_index=True)
run.table("separability", table, main=True)

# %% [markdown]
# ## The heat maps
#
# Each panel is one $D_t$. Dark means close. All panels of a figure share one logarithmic colour scale, so growth with
# depth shows as brightening. If the data names groups, solid boxes mark them and dashed boxes mark coarser ones: a
# dark box is a group that the model also sees as one.

# %%
for kernel, rows in tables.items():
    order = [key for key in palette.classes if key in studied[kernel]]
    figure = plots.heatmaps(rows, plots.Palette(states, order), label=f"MMD², {kernel}")
    figure.suptitle(kernel)
    caption = f"MMD² between classes at each layer, with the kernel {kernel}."
    run.figure(f"heatmaps_{kernel}", figure, caption, main=kernel in ("rbf_mixture", "rbf_shared"))

# %% [markdown]
# Compare a tuned figure with the shared one. A lone bright or dark cell that only the tuned figure has is a change of
# kernel, and says nothing about the model.
#
# Do distances grow with depth? A rank correlation of 1 between the layer and the mean distance would say "at every
# step".

# %%
growth = table.groupby(["layer", "kernel"]).mmd2.mean().unstack()[list(tables)]
run.table("growth", growth)
growth.corrwith(growth.index.to_series(), method="spearman").round(2).to_frame("rank correlation with depth")

# %% [markdown]
# The kernels can disagree here. Cosine distances grow whenever the cloud widens beside its distance from the origin.
# A Gaussian's bandwidth widens with the cloud, so it grows only if the classes move apart *relative to their own
# spread*. Classes that already differ in their pixels, as the bundled silhouettes do, start far apart on that scale,
# and need not show the growth that the paper reports for photographs.
#
# ## One class against the rest
#
# Figure 2 of the paper follows one row of $D_t$ through the layers. The bands are 95% intervals. A tuned value has
# none of its own, for a reason that we come to below.

# %%
figure = plots.trajectories(table, anchor, palette)
run.figure("trajectories", figure, f"MMD² from {states.names[anchor]} to each other class.", main=True)

# %% [markdown]
# On a linear axis, a large last layer flattens all the others. Cosine curves that look entangled may be as well
# ordered as any: the section on groups, below, checks.
#
# These are the pairs that the last layer finds hardest to tell apart.

# %%
closest = shared[shared.layer == depth].nsmallest(10, "mmd2")[["class_a", "class_b", "mmd2", "ci_low", "ci_high"]]
run.table("nearest_pairs", closest)
closest.assign(class_a=closest.class_a.map(states.names), class_b=closest.class_b.map(states.names)).head(5).round(2)

# %% [markdown]
# ## The noise floor
#
# How large is an MMD² that means nothing? Split each class into two random halves and measure between them. The
# largest size found at a layer is our *noise floor*. It errs on the high side, since halves are noisier than whole
# classes.


# %%
def between_halves(kernel):
    sides = dict(zip("12", studied[kernel].split(0.5, seed), strict=True))
    keys = [key for key in sides["1"] if min(len(set((s.units or s.files)[key])) for s in sides.values()) >= 2]
    for together in [keys] if kernel == "rbf_shared" else [[key] for key in keys]:  # its bandwidth needs all classes
        halves = {side + key: (part, key) for key in together for side, part in sides.items()}
        units = states.units and {name: part.units[key] for name, (part, key) in halves.items()}
        rows = measure(
            clsgeo.States({name: part[key] for name, (part, key) in halves.items()}, units=units), kernel=kernel
        )
        yield rows[rows.class_a.str[1:] == rows.class_b.str[1:]]


# %%
nulls = pd.concat(rows for kernel in tables for rows in between_halves(kernel))
floor = nulls.mmd2.abs().groupby([nulls.kernel, nulls.layer]).max().rename("floor")
run.table("noise_floor", floor.reset_index())

# %%
figure, axes = plots.panels(len(tables), size=(2.8, 2.8))
for ax, (kernel, rows) in zip(axes, tables.items(), strict=True):
    sns.lineplot(rows, x="layer", y="mmd2", estimator="median", errorbar=("pi", 90), label="between classes", ax=ax)
    ax.plot(floor[kernel], "k--", label="noise floor")
    ax.set(title=kernel, yscale="log", ylabel="MMD²")
    ax.legend()
plots.legend_above(figure)
run.figure("noise_floor", figure, "The median pair, and the middle 90% of pairs, above the noise floor.")

# %% [markdown]
# ## When does a pair come apart?
#
# Call a pair *separated* at a layer if its whole interval lies above the floor. We want the first layer from which it
# stays so to the end, which is one past the last layer at which it is not.

# %%
judged = table.join(floor, on=["kernel", "layer"])
judged["not_yet"] = judged.layer.where(judged.ci_low <= judged.floor, 0)
onset = (judged.groupby(["kernel", "class_a", "class_b"], sort=False).not_yet.max() + 1).reset_index(name="from_layer")
run.table("first_separated", onset.assign(from_layer=onset.from_layer.where(onset.from_layer <= depth)))

# %%
onset = onset[onset.kernel.isin(["rbf_shared", "cosine"])]
figure = plots.heatmaps(
    onset, palette, value="from_layer", by="kernel", label=f"from layer ({depth + 1}: never)", log=False
)
run.figure("first_separated", figure, "The first layer from which each pair stays separated.")
first = onset[onset.kernel == "rbf_shared"].from_layer
say(f"rbf_shared: {(first == 1).sum()} of {len(first)} pairs are always separated, and {(first > depth).sum()} never.")

# %% [markdown]
# Separation in the first layers need not mean understanding. Brightness, background and even the way the files were
# compressed can set classes apart. Notebook 06 measures how much an untrained model separates.
#
# ## Do the distances know the groups?
#
# Pick one pair of classes from the same group and one pair from different groups. How often is the second pair the
# farther apart? That probability is an *AUC*: 1 if the distances recover the groups perfectly, 0.5 by chance.


# %%
def recovery(groups):
    group_of = {key: name for name, keys in groups.items() for key in keys}
    for (kernel, layer), rows in table.groupby(["kernel", "layer"], sort=False):
        apart = rows.class_a.map(group_of).to_numpy() != rows.class_b.map(group_of).to_numpy()
        if apart.any() and not apart.all():
            yield kernel, layer, roc_auc_score(apart, rows.mmd2)


groupings = {
    "groups": states.groups,
    "coarse groups": states.groups | states.coarse_groups if states.coarse_groups else {},
}
found = [(name, *row) for name, groups in groupings.items() if groups for row in recovery(groups)]
run.table("group_recovery", auc := pd.DataFrame(found, columns=["grouping", "kernel", "layer", "auc"]))

# %%
if auc.empty:
    say("There are no groups to recover. A manifest can name some.")
else:
    figure, axes = plots.panels(auc.grouping.nunique(), size=(4.6, 3), sharey=True)
    for ax, (name, rows) in zip(axes, auc.groupby("grouping", sort=False), strict=True):
        sns.lineplot(rows, x="layer", y="auc", hue="kernel", style="kernel", markers=True, legend=ax is axes[0], ax=ax)
        ax.axhline(0.5, color="0.6", linewidth=0.8)
        ax.set(title=name, ylabel="AUC", ylim=(0, 1.03))
    run.figure("group_recovery", figure, "How well the distances recover the groups.")

# %% [markdown]
# A dendrogram shows which groups the model forms by itself. The further left two branches join, the closer their
# classes are.

# %%
trees = {f"layer {t}": tree(t) for t in sorted({1, (depth + 1) // 2, depth})}
run.figure("dendrogram", plots.dendrogram(trees, list(states), palette), "Classes clustered by their rbf_shared MMD.")

# %% [markdown]
# ## How much is the luck of the bootstrap?
#
# Notebook 03 showed that the tuned value can depend on the bootstrap's seed. We rerun up to six classes under three
# seeds, and take the ratio of the largest result to the smallest in each cell. The untuned kernels would give exactly
# 1.

# %%
few = states.select(list(states)[:6])
reruns = pd.concat(measure(few, n_bootstrap=n_bootstrap or 100, seed=seed + k) for k in range(3))
extremes = reruns.groupby(["layer", "class_a", "class_b"])[["mmd2", "snr"]]
ratios = (extremes.max() / extremes.min())[extremes.min().mmd2 > 0]
run.table("seed_ratios", ratios)
say(f"Of {len(ratios)} positive cells, {(ratios.mmd2 > 2).mean():.0%} change their tuned MMD² more than twofold.")
say(f"The SNR changes more than twofold in {(ratios.snr > 2).mean():.0%}.")

# %% [markdown]
# ## Can the intervals and tests be trusted?
#
# A kernel that was chosen to make two samples look different will flatter those samples. So for a mixture, the
# library tunes on one half of the images and measures on the other. The interval, `ci_low` to `ci_high`, belongs to
# that held-out estimate, `ci_centre`, and not to the paper's `mmd2`.
#
# With `n_permutations` you also get a p-value: shuffle the class labels of the held-out images, and count how often
# the MMD² comes out as large as the real one. `p_adjusted` then controls the share of false discoveries in the whole
# table (Benjamini and Hochberg).
#
# Such promises should be checked where the truth is known. We draw two Gaussian clouds a distance `shift` apart, 200
# times, and pass the trials off as layers.

# %%
rng, n, d = np.random.default_rng(seed), 30, 10


def trials(shift):
    return {"p": rng.normal(size=(n, 200, d)), "q": rng.normal(size=(n, 200, d)) + shift / np.sqrt(d)}


def true_mmd2(shift, sigma):  # of one Gaussian kernel between these two clouds
    return 2 * (sigma**2 / (sigma**2 + 2)) ** (d / 2) * (1 - np.exp(-(shift**2) / (2 * (sigma**2 + 2))))


# %%
def check(kernel, shift):
    rows = clsgeo.separability(
        trials(shift), kernel=kernel, thetas=[0.9], confidence=0.95, n_permutations=99, seed=seed
    )
    truth = true_mmd2(shift, rows.sigma)
    covered = (
        ((rows.ci_low <= truth) & (truth <= rows.ci_high)).mean() if kernel == "rbf_shared" or not shift else np.nan
    )
    return {"kernel": kernel, "shift": shift, "coverage": covered, "rejected": (rows.p_value <= 0.05).mean()}


checks = pd.DataFrame(check(kernel, shift) for kernel in ("rbf_shared", "rbf_mixture") for shift in (0, 1, 2))
run.table("calibration", checks)
checks

# %% [markdown]
# *Coverage* is how often the 95% interval held the truth. (The truth for a mixture is known only at shift 0.) Near
# zero the intervals are wider than they need be. *Rejected* is how often the test found a difference at the 5% level:
# it should be about 0.05 at shift 0, give or take 0.03, and beyond that it is the test's *power*. The mixture has
# less, as it tests on half the images.
#
# Our interval is the estimate plus or minus about two bootstrap standard deviations. The usual recipe, the middle 95%
# of the resamples, fails here because resamples lie too high. See how rarely it holds a true zero when the kernel is
# narrow:


# %%
def percentile_interval_holds_zero():
    x, y, narrow = rng.normal(size=(n, d)), rng.normal(size=(n, d)), partial(rkhs.gaussian_kernel, sigma=1.5)
    resampled = [rkhs.mmd2(rng.choice(x, n), rng.choice(y, n), narrow) for _ in range(100)]
    return np.quantile(resampled, 0.025) <= 0


say(f"The percentile interval held zero in {sum(percentile_interval_holds_zero() for _ in range(40))} of 40 trials.")

# %% [markdown]
# Everything so far assumes independent images. Several pictures of one patient, or one burst of a camera, are not.
# Below, both classes have the same distribution, but each image comes with two near copies. Naming the *units* makes
# every resample, split and shuffle keep them together.

# %%
bursts = {key: np.repeat(x[:12], 3, axis=0) + rng.normal(0, 0.2, (36, 200, d)) for key, x in trials(0).items()}
named = clsgeo.States(bursts, units={key: [f"{key}{i // 3}" for i in range(36)] for key in bursts})
for name, given in {"ignored": bursts, "named": named}.items():
    p = clsgeo.separability(given, kernel="rbf_shared", n_permutations=99, seed=seed).p_value
    say(f"Units {name}: the test at 5% rejects {(p <= 0.05).mean():.1%} of true nulls.")

# %% [markdown]
# One limit remains. With $B$ shuffles no p-value can be below $1 / (1 + B)$, and the adjustment can multiply it by as
# much as the number of cells.

# %%
shuffles = n_permutations or 999
say(f"With {shuffles} shuffles the smallest p is {1 / (1 + shuffles):.2g}.")
needed = np.ceil(len(shared) / (1 + shuffles) / 0.05)
say(f"For any of these {len(shared)} cells to pass at 5%, at least {needed:.0f} must be discoveries together.")
if n_permutations:
    print((table.p_adjusted <= 0.05).groupby(table.kernel, sort=False).mean().round(2).to_string(name=False))

# %% [markdown]
# ## On photographs
#
# The paper's Figure 1 for eleven animals, with 600 photographs of each, in ViT-Base. See [our reproduction
# record](../docs/reproduction.md#groups) for the other kernels.
#
# ![Twelve heat maps of the tuned MMD² between eleven animals](../docs/figures/animals-rbf_mixture.png)
#
# ## Recap
#
# - $D_t$ is a table of MMD² between classes at each layer. Read it against the noise floor, and with its intervals.
# - Compare cells with `rbf_shared` or `cosine`. A jump in a tuned trajectory is evidence about the model only if one
#   of those shows it too.
# - Intervals and tests stay honest if the kernel is chosen on other images, and if units are kept whole.
# - **What held:** on photographs, distances grow with depth and related classes stay close. The mixture did not
#   separate the groups earlier than the cosine kernel: it showed them later, and less well.
#
# So far we have compared class with class. Notebook 05 compares one image with a class.
