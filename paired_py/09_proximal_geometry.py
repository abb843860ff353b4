# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # What the layer does to the geometry
#
# > The Prox paper argues with two kinds of picture. Its t-SNE maps (Figure 3) show tighter classes after the layer,
# > and its matrices of Wasserstein distances (Figures 4 and 5) grow brighter: from the plain ViT, to the fixed layer,
# > to the learnable one.
#
# We draw both on held-out images, for shuffled and for class-sorted batches. You will learn
#
# - what t-SNE and the Wasserstein distance measure;
# - why a larger distance need not mean better separation;
# - how the same features look through the MMD of the first paper.

# %% tags=["parameters"]
data = "fashion-mnist"  # a manifest, folder, archive, label table or file of states
classes = None  # the classes to use, in order; all by default
model = "google/vit-base-patch16-224"  # a Hub id or a local folder
n_per_class = 60  # training images a class; None for all
n_test_per_class = 30  # held-out images a class; None for all
n_seeds = 3  # repeats of every training run
batch_size = 64  # images that the layer mixes
n_iterations = 10  # steps of the fixed layer; the learnable one gets half
sparsity = 0.1  # λ, as a share of the tokens' mean squared norm
n_steps = 150  # training steps on the frozen backbone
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
from itertools import permutations

import numpy as np
import pandas as pd
import seaborn as sns
import torch
from sklearn.manifold import TSNE

import clsgeo
from clsgeo import plots, proximal
from clsgeo.notebook import Run, say

run = Run("09_proximal_geometry", globals())
seeds = range(seed, seed + n_seeds)

# %% [markdown]
# ## The features
#
# We train the three configurations on the frozen backbone, as in notebook 08, and keep what their classifiers read. A
# seed decides the training batches and the test batches. The plain ViT's features depend on neither.

# %%
pool, held_out = run.train_and_test(final_norm=True)
(z, labels), (z_test, truth) = ((torch.tensor(x[:, -1]), y) for x, y in (pool.stack(), held_out.stack()))
palette, keys = plots.Palette(pool), np.array(list(pool))

layer = partial(clsgeo.ProximalLayer, n_iterations=n_iterations, sparsity=sparsity, batch_size=batch_size)
layers = {
    "ViT": None,
    "ViT+Prox": layer(),
    "ViT+LearnableProx": layer(learnable=True, n_iterations=max(1, n_iterations // 2)),
}


# %%
def features_of(name, s):
    head = proximal.ProximalViT(z.shape[1], list(pool), layer=layers[name])
    proximal.train(head, z, labels, n_steps=n_steps, batch_size=batch_size, seed=s, device=device)
    return partial(proximal.in_batches, head.features, z_test, labels=truth, batch_size=batch_size, seed=s)


trained = {(name, s): features_of(name, s) for name in layers for s in seeds}
features = {(order, *key): f(order=order).numpy() for order in ("shuffled", "sorted") for key, f in trained.items()}

# %% [markdown]
# ## t-SNE
#
# t-SNE draws points in the plane so that neighbours stay neighbours. It turns distances between features into
# probabilities $p_{ij}$ with a Gaussian about each point (Eq. 14), and distances in the drawing into probabilities
# $q_{ij}$ with the heavier-tailed $1 / (1 + d^2)$ (Eq. 15). It then moves the drawn points to make the two agree:
#
# $$\text{KL}(P \| Q) = \sum_{i \neq j} p_{ij} \log \frac{p_{ij}}{q_{ij}} \tag{16}$$
#
# Each Gaussian's width adapts to the crowding about its point, so the sizes of clusters and the gaps between them
# mean little. Trust only who is next to whom.

# %%
tsne = TSNE(perplexity=min(30, (len(truth) - 1) / 3), max_iter=500, random_state=seed)
maps = {(order, name): tsne.fit_transform(x) for (order, name, s), x in features.items() if s == seed}
points = {key: pd.DataFrame(flat, pd.Index(keys[truth], name="class"), ["x", "y"]) for key, flat in maps.items()}
run.table("tsne", pd.concat(points, names=["order", "configuration"]))

# %%
figure, axes = plots.panels(6, columns=3, size=(3.3, 2.9))
for ax, ((order, name), flat) in zip(axes, maps.items(), strict=True):
    for k, key in enumerate(keys):
        ax.scatter(*flat[truth == k].T, s=8, color=palette.colours[key], marker=palette.markers[key])
    ax.set(title=f"{name}, {order}", xticks=[], yticks=[], xlabel="t-SNE 1", ylabel="t-SNE 2")
palette.legend(figure)
run.figure(
    "tsne", figure, "t-SNE of held-out features, from shuffled (top) and class-sorted (bottom) batches.", main=True
)

# %% [markdown]
# ## The Wasserstein distance
#
# Think of one class as piles of earth and the other as holes. A *plan* $T_{ij}$ says how much to carry from pile
# $i$ to hole $j$, and must empty every pile and fill every hole (Eq. 18 and 19). The distance is the cost of the
# cheapest plan:
#
# $$\text{Wasserstein distance} = \min_{T \geq 0} \sum_{i,j} T_{ij} \|x_i - y_j\| \tag{17}$$
#
# (The usual letters, $W$ and $\gamma$, are taken: they are the layer's coefficients and its step.) With equally many
# points on both sides, some cheapest plan pairs them one to one. For five points we can try every pairing.

# %%
x, y = np.random.default_rng(seed).normal(size=(2, 5, 2))
cheapest = min(np.linalg.norm(x - y[list(order)], axis=1).mean() for order in permutations(range(5)))
say(f"By trying all 120 pairings: {cheapest:.4f}. From the library: {proximal.wasserstein_distance(x, y):.4f}.")
say(f"With every coordinate doubled: {proximal.wasserstein_distance(2 * x, 2 * y):.4f}.")

# %% [markdown]
# That last line is the trap. Doubling all features doubles every distance, and makes no class easier to recognise. So
# we also give each distance *relative* to the mean distance between members of the same class.

# %%
names = ["order", "configuration", "seed"]
tables = {key: proximal.class_distances(x, keys[truth]) for key, x in features.items()}
distances = pd.concat(tables, names=[*names, "row"]).droplevel("row").reset_index()
run.table("wasserstein", distances)

# %%
averaged = distances.assign(panel=distances.configuration + ", " + distances.order)
averaged = (
    averaged.groupby(["panel", "class_a", "class_b"], sort=False)[["wasserstein", "relative"]].mean().reset_index()
)
for value, label in {"wasserstein": "Wasserstein distance", "relative": "distance / spread within the classes"}.items():
    figure = plots.heatmaps(averaged, palette, value=value, by="panel", label=label, log=False, columns=3)
    run.figure(value, figure, f"For every two classes: {label}. Averaged over seeds, on one colour scale.")

# %% [markdown]
# ## The two papers meet
#
# MMD with the median bandwidth ignores scale by construction, so it is a natural second judge. We pass the features
# before and after the layer to `clsgeo.separability`, as if they were one more layer of the network. We add one
# measure of *compactness*: the share of all variance that lies between classes, which is 1 if every class is a single
# point.


# %%
def measures(key):
    x, rows = features[key], tables[key]
    as_states = clsgeo.States({name: x[truth == k, None] for k, name in enumerate(pool)})
    mmd2 = clsgeo.separability(as_states, kernel="rbf_shared", seed=seed, device=device).mmd2.mean()
    return *key, rows.wasserstein.mean(), rows.relative.mean(), proximal.compactness(x, truth), mmd2


columns = ["wasserstein", "relative", "compactness", "mmd2"]
run.table("geometry", geometry := pd.DataFrame(map(measures, features), columns=names + columns), main=True)
geometry.groupby(names[:2], sort=False)[columns].agg(["mean", "std"]).round(2)

# %%
titles = [
    "mean Wasserstein distance",
    "the same, relative to the spread",
    "variance between classes, share",
    "mean MMD², rbf_shared",
]
figure, axes = plots.panels(4, size=(2.8, 3))
for ax, column, title in zip(axes, columns, titles, strict=True):
    sns.barplot(geometry, x="order", y=column, hue="configuration", errorbar="sd", legend=False, ax=ax)
    ax.set(xlabel="test batches", ylabel=title)
figure.legend(axes[0].containers[:3], list(layers), loc="outside upper center", ncols=3)
run.figure("geometry", figure, "Four measures of separation before and after the layer, with the spread over seeds.")

# %%
means = geometry.groupby(names[:2])[columns].mean()
for order in ("shuffled", "sorted"):
    ratio = means.loc[order, "ViT+Prox"] / means.loc[order, "ViT"]
    say(f"ViT+Prox over ViT, {order} batches: " + ", ".join(f"{name} × {value:.2f}" for name, value in ratio.items()))

# %% [markdown]
# A Wasserstein ratio below 1 is the opposite of the paper's Figures 4 and 5. On a frozen backbone it is what to
# expect, since the layer shrinks and averages its tokens. The three measures that ignore scale are the fairer test.
#
# Tighter classes do not guarantee better predictions. Averaging pulls every token towards its neighbours, and a token
# whose neighbours are of the wrong class is pulled firmly into the wrong cluster. All these measures are averages,
# which can improve while the few images near a boundary, the ones that decide accuracy, do not. After mixing, the
# features of one batch are also no longer independent, so we give no interval for their MMD².
#
# ## On photographs
#
# The paper's Figure 3, for the 100 classes of Mini-ImageNet, from [our reproduction
# record](../docs/reproduction.md#geometry).
#
# ![t-SNE of 100 classes before and after the layer](../docs/figures/tsne.png)
#
# ## Recap
#
# - Wasserstein distance grows and shrinks with the features. Judge separation relative to the spread within classes.
# - The order of the batches shapes the geometry, as it did the accuracy.
# - The backbone was frozen here. One that is trained with the layer could also change the scale of its features.
# - **What held:** on three of the paper's data sets the classes got more compact. Their Wasserstein distances fell,
#   and rose only relative to the spread.
#
# Notebook 10 moves the layer to other places in the network.
