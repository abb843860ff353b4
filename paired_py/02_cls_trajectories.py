# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # The path of the [CLS] token
#
# **What do a ViT's states look like, layer by layer?** Each image traces a path: $c_t(x)$ is its [CLS] token after
# block $t$. Draw an image $X$ at random from class $y$, and its state at layer $t$ is a random point. Its distribution
# is the cloud that we will measure:
#
# $$P_{t,y} = \text{the distribution of } c_t(X), \text{ for } X \text{ of class } y \tag{11}$$
#
# Before we measure distances between these clouds, we look at them. You will learn
#
# - how to get the states, and what exactly they are;
# - how their scale changes with depth, which is why each layer needs its own bandwidth;
# - how many directions they really use, which is why the method starts with PCA.
#
# **Time:** 15 minutes to read, 2 to run. **Paper:** [KME](https://github.com/masonfaldet/CLS-Hidden-Geometry),
# Section 3. **Before:** [kernel mean embeddings](01_kernel_mean_embeddings.ipynb). **Next:** [choosing the
# kernel](03_kernel_selection.ipynb).

# %% tags=["parameters", "hide-input"]
# Every parameter, with its default
data = "fashion-mnist"  # a manifest, folder, archive, label table or file of states
classes = None  # the classes to use, in order; all by default
model = "google/vit-base-patch16-224"  # a Hub id or a local folder
n_per_class = 60  # images a class; None for all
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
model = "google/vit-base-patch16-224"
n_per_class = 60

# %% tags=["hide-input"]
# Imports
import numpy as np
import pandas as pd
import torch
from sklearn.decomposition import PCA

from clsgeo import plots, rkhs
from clsgeo.notebook import Run, say

# %% tags=["run"]
run = Run.start("02_cls_trajectories", globals())

# %% [markdown]
# ## From images to states
#
# `run.states()` calls `clsgeo.extract` with the parameters above. The first call runs the model, which takes a few
# minutes on a laptop. Each image's states are then cached, and later chapters start at once.

# %%
states = run.states()  # class -> an array (images, layers, width)
c, labels = states.stack()  # all classes in one array, and each row's class
states

# %% tags=["hide-input"]
# Draw an image of each class, as the model sees it
palette, depth = plots.Palette(states), c.shape[1]
if run.dataset:
    backbone, firsts = run.backbone(), states.select({key: [0] for key in palette.classes[:20]})
    pixels = backbone.pixels(run.images(firsts))
    say(run.dataset.credit or "The data gives no credit line.")
if run.dataset and show_images:
    pictures = ((pixels - pixels.min()) / (pixels.max() - pixels.min())).permute(0, 2, 3, 1)
    run.figure("images", plots.image_grid(pictures, list(firsts.names.values())), "Images as the model sees them.")

# %% [markdown]
# These have been resized by the model's own preprocessing, which is why small pictures look soft. Check them whenever
# you bring new data: a crop that cuts off the subject, or a scan that has come out black, spoils all that follows.
#
# There is no magic in the extraction. The *backbone* is the ViT without its classifier. We make the tokens, run its
# blocks one by one, and keep token 0, which is [CLS], after each.


# %%
def trajectory(pixels):
    tokens, path = backbone.embed(pixels), []
    for t in range(1, backbone.depth + 1):
        tokens = backbone.block(t, tokens)
        path.append(tokens[:, 0])
    return torch.stack(path, dim=1)


if run.dataset:
    by_hand, cached = trajectory(pixels[:2]).numpy(), firsts.stack()[0][:2]
    say(f"The loop differs from the cached states by {np.abs(by_hand - cached).max() / np.abs(cached).max():.1%}.")

# %% [markdown]
# > The paper records [CLS] after each block, with the remark "post-block LayerNorm".
#
# A LayerNorm rescales a token to a standard size. The blocks of these models end in none; there is a single one after
# the last block, the *final norm*. We keep each block's raw output. `clsgeo.extract(..., final_norm=True)` applies the
# final norm to every layer instead.
#
# ## The clouds
#
# A state has hundreds of coordinates. Principal component analysis (PCA) finds the directions in which a cloud varies
# most, and for a first look we project each layer onto the top two.

# %% tags=["hide-input"]
# Draw four layers
shown = np.unique(np.linspace(1, depth, 4).round().astype(int))
figure, axes = plots.panels(len(shown), size=(2.9, 2.9))
for ax, t in zip(axes, shown, strict=True):
    flat = PCA(2, svd_solver="full").fit_transform(c[:, t - 1])
    for k, key in enumerate(states):
        ax.scatter(*flat[labels == k].T, s=7, color=palette.colours[key], marker=palette.markers[key])
    ax.set(title=f"layer {t}", xlabel="component 1", ylabel="component 2")
palette.legend(figure)
run.figure("clouds", figure, "[CLS] states on the first two principal components of each layer.")

# %% [markdown] tags=["worked-example"]
# **In the worked example,** layer 1 is one smear, with airplanes and ships towards one edge. By layer 8 the vehicles
# (blue) and the animals (orange) lie on two sides. At layer 12 they are separate islands, and the frogs have one of
# their own.

# %% [markdown]
# ## The scale drifts
#
# Classes that overlap in two directions may be far apart along the others, so such pictures prove little. But look at
# the numbers on their axes. We measure three things at each layer: the typical length of a state, the median distance
# between two states, and the mean cosine between two. A cosine near 1 means that all states point the same way: the
# cloud is small beside its distance from the origin.


# %%
def scale(x):
    direction = torch.nn.functional.normalize(x).mean(0)
    return {
        "norm": float(x.norm(dim=1).mean()),
        "median_distance": rkhs.median_distance(x),
        "mean_cosine": float(direction @ direction),
    }


# %% tags=["hide-input"]
# Measure and draw each layer
some = np.random.default_rng(seed).permutation(len(c))[:3000]  # plenty for these summaries
layers = {t: torch.tensor(c[some, t - 1]).double() for t in range(1, depth + 1)}
scales = pd.DataFrame({t: scale(x) for t, x in layers.items()}).T.rename_axis("layer")
words = {"norm": "length of a state", "median_distance": "median distance", "mean_cosine": "mean cosine"}
figure = plots.lines(scales.reset_index(), "layer", list(words), labels=words)
for ax in figure.axes:
    ax.set(ylim=(0, None))
run.figure("scale", figure, "The length of the states, their distance from each other, and their mean cosine.")
say(f"Median distance: {scales.median_distance[1]:.3g} at layer 1 and {scales.median_distance[depth]:.3g} at the end.")

# %% [markdown] tags=["worked-example"]
# **In the worked example,** the median distance grows about fiftyfold from the first layer to the last, while the
# length grows only sixfold. The mean cosine stays above 0.85 up to layer 10, and falls to 0.22 at the last: until the
# very end, all states point nearly one way.

# %% [markdown]
# No single bandwidth can suit layers whose distances differ by a large factor. The *median heuristic* sets $\sigma$ to
# the median distance of the layer at hand, which takes the scale out of the comparison.
#
# ## How many directions are in use?
#
# PCA sorts all $d$ directions by their variance, $\lambda_1 \geq \lambda_2 \geq \dots$ The *rank* for a threshold
# $\theta$ is the number $r$ needed to hold that share of the total:
#
# $$r_\theta = \min \left\{ r : \frac{\lambda_1 + \dots + \lambda_r}{\lambda_1 + \dots + \lambda_d} \geq \theta \right\}
# \tag{14}$$
#
# Try it on variances whose answer you can see: 6 and 3 out of 10 are 90%.


# %%
def rank(variances, theta):
    return int((variances.cumsum(0) < theta * variances.sum()).sum()) + 1


toy = torch.tensor([6.0, 3.0, 0.8, 0.2])
for theta in (0.5, 0.85, 0.95):
    say(f"θ = {theta}: rank {rank(toy, theta)} by hand, and {rkhs.retained_rank(toy, theta)} from the library.")


# %% tags=["hide-input"]
# Measure and draw the ranks of each layer
def shape(x):
    variances, _ = rkhs.pca(x)
    ranks = {f"rank_{theta}": rkhs.retained_rank(variances, theta) for theta in (0.90, 0.95, 0.97, 0.99)}
    entropy = float(torch.special.entr(variances / variances.sum()).sum())  # of the shares of variance
    return ranks | {"entropy": entropy, "eccentricity": float((1 - variances[1] / variances[0]).sqrt())}


shapes = pd.DataFrame({t: shape(x) for t, x in layers.items()}).T.rename_axis("layer")
run.table("layers", scales.join(shapes), main=True)
ranks = shapes.filter(like="rank_").rename(columns=lambda name: name.replace("rank_", "θ = "))
ranks = ranks.reset_index().melt("layer", var_name="theta", value_name="rank (Eq. 14)")
figure = plots.lines(ranks, "layer", "rank (Eq. 14)", hue="theta", palette="crest", dashes=False)
run.figure("shape", figure, "How many directions the states use at each layer.")
fewest, most = shapes["rank_0.9"].agg(["min", "max"])
say(f"90% of the variance takes {fewest:.0f} to {most:.0f} of the {c.shape[2]} directions.")

# %% [markdown] tags=["worked-example"]
# **In the worked example,** 5 directions hold 90% of the variance at layer 1, and it takes about 200 at layer 12. After
# one block [CLS] varies in only a few ways, and every later block adds more.

# %% [markdown]
# A rank can never exceed the number of images, so with a small sample the highest thresholds measure the sample as much
# as the model.
#
# > The paper projects onto the leading $r_\theta$ components before it compares two classes. It gives two reasons:
# > directions of low variance are mostly noise, and in many dimensions all distances look alike.
#
# ## Recap
#
# - $c_t(x)$ is token 0 after block $t$, with no norm applied.
# - The scale of the states depends on the layer, so the bandwidth must too.
# - The variance is spread unevenly over the directions, and $\theta$ decides how many to keep.
#
# That leaves two things to choose, $\theta$ and the bandwidth. [The next chapter](03_kernel_selection.ipynb) lets the
# data choose them.

# %% [markdown] tags=["worked-example"]
# ## Exercises
#
# **1.** Subtract its mean from layer 1, and measure its `scale` again. Which of the three numbers change?
#
# <details><summary>Answer</summary>
#
# ```python
# before, after = scale(layers[1]), scale(layers[1] - layers[1].mean(0))
# assert before["mean_cosine"] > 0.98 and after["mean_cosine"] < 0.05
# assert np.isclose(before["median_distance"], after["median_distance"]) and after["norm"] < before["norm"] / 5
# ```
#
# The length collapses and the cosine falls from nearly 1 to about 0, while the distance stays. Nearly all of an early
# state is a part that every image shares. A Gaussian kernel ignores that part; the cosine kernel does not.
#
# </details>
#
# **2.** Compute the rank at $\theta = 0.99$ of the last layer from only 50 images, `layers[12][:50]`. Has the model
# changed?
#
# <details><summary>Answer</summary>
#
# ```python
# few, all_images = (rank(rkhs.pca(x)[0], 0.99) for x in (layers[12][:50], layers[12]))
# assert few < 50 and all_images > 300
# ```
#
# No, but the rank falls from over 300 to under 50: fifty points span at most 49 directions. Compare ranks only between
# samples of one size.
#
# </details>

# %% tags=["run", "hide-input"]
# Save the tables and figures
run.finish()
