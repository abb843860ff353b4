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
# A Vision Transformer (ViT) cuts an image into patches and turns each into a vector, a *token*. It adds one more
# token, called [CLS], that belongs to no patch. The tokens then pass through a stack of *blocks*, and in each one
# [CLS] gathers information from the others. The classifier at the end reads [CLS] alone.
#
# So every image traces a path: $c_t(x)$ is its [CLS] after block $t$, and "layer $t$" means that state. All the
# images of a class $y$ make a cloud at each layer, the distribution $P_{t,y}$ of KME Eq. 11. Before we measure
# distances between these clouds, we look at them.
#
# You will learn
#
# - how to get the states, and what exactly they are;
# - how their scale changes with depth, which is why each layer needs its own bandwidth;
# - how many directions they really use, which is why the method starts with PCA.

# %% tags=["parameters"]
data = "fashion-mnist"  # a manifest, folder, archive, label table or file of states
classes = None  # the classes to use, in order; all by default
model = "google/vit-base-patch16-224"  # a Hub id or a local folder
n_per_class = 60  # images a class; None for all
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
import numpy as np
import pandas as pd
import seaborn as sns
import torch
from sklearn.decomposition import PCA

from clsgeo import plots, rkhs
from clsgeo.notebook import Run, say

run = Run("02_cls_trajectories", globals())

# %% [markdown]
# ## From images to states
#
# `run.states()` calls `clsgeo.extract` with the parameters above. The first call runs the model, which takes a few
# minutes on a laptop. Each image's states are then cached, and every later notebook starts at once.
#
# The result maps each class to an array of shape (images, layers, width).

# %%
states = run.states()
palette = plots.Palette(states)
c, labels = states.stack()
depth = c.shape[1]
states

# %% [markdown]
# Here is one image of each of the first classes, as the model sees it: resized and cropped by the model's own
# preprocessing. Check this picture whenever you bring new data. A crop that cuts off the subject, or a scan that has
# come out black, spoils all that follows.

# %%
if run.dataset:
    backbone, firsts = run.backbone(), states.select({key: [0] for key in palette.classes[:20]})
    pixels = backbone.pixels(run.images(firsts))
    say(run.dataset.credit or "The data gives no credit line.")
if run.dataset and show_images:
    pictures = ((pixels - pixels.min()) / (pixels.max() - pixels.min())).permute(0, 2, 3, 1)
    run.figure("images", plots.image_grid(pictures, list(firsts.names.values())), "Images as the model sees them.")

# %% [markdown]
# There is no magic in the extraction. We embed the patches, run the blocks one by one, and keep token 0 after each.


# %%
def trajectory(pixels):
    tokens, path = backbone.embed(pixels), []
    for t in range(1, backbone.depth + 1):
        tokens = backbone.block(t, tokens)
        path.append(tokens[:, 0])
    return torch.stack(path, dim=1)


# %%
if run.dataset:
    by_hand, cached = trajectory(pixels[:2]).numpy(), firsts.stack()[0][:2]
    say(f"The loop agrees with the cached states: {np.abs(by_hand - cached).max() < 1e-3 * np.abs(cached).max()}.")

# %% [markdown]
# > The paper records [CLS] after each block, with the remark "post-block LayerNorm".
#
# The blocks of these models end in no norm; there is a single one after the last block. We keep each block's raw
# output, which is what shows the drift of scale that the paper goes on to describe. `clsgeo.extract(...,
# final_norm=True)` applies the final norm to every layer instead.
#
# ## The clouds
#
# A state has hundreds of coordinates. For a first look we project each layer onto its two directions of greatest
# variance.

# %%
shown = np.unique(np.linspace(1, depth, 4).round().astype(int))
figure, axes = plots.panels(len(shown), size=(2.9, 2.9))
for ax, t in zip(axes, shown, strict=True):
    flat = PCA(2, svd_solver="full").fit_transform(c[:, t - 1])
    for k, key in enumerate(states):
        ax.scatter(*flat[labels == k].T, s=7, color=palette.colours[key], marker=palette.markers[key])
    ax.set(title=f"layer {t}", xlabel="component 1", ylabel="component 2")
palette.legend(figure)
run.figure("clouds", figure, "[CLS] states on the first two principal components of each layer.")

# %% [markdown]
# Two directions show only part of the story: classes that overlap here may be far apart along the others. But look at
# the numbers on the axes.
#
# ## The scale drifts
#
# We measure three things at each layer: the typical length of a state, the median distance between two states, and
# the mean cosine between two states. A cosine near 1 means that the cloud is small beside its distance from the
# origin.


# %%
def scale(x):
    direction = torch.nn.functional.normalize(x).mean(0)
    return {
        "norm": float(x.norm(dim=1).mean()),
        "median_distance": rkhs.median_distance(x),
        "mean_cosine": float(direction @ direction),
    }


some = np.random.default_rng(seed).permutation(len(c))[:3000]  # plenty for these summaries
layers = {t: torch.tensor(c[some, t - 1]).double() for t in range(1, depth + 1)}
scales = pd.DataFrame({t: scale(x) for t, x in layers.items()}).T.rename_axis("layer")

# %%
figure, (left, right) = plots.panels(2, size=(4.2, 2.8))
sns.lineplot(scales[["norm", "median_distance"]], markers=True, ax=left).set(yscale="log", ylabel="length")
sns.lineplot(scales.mean_cosine, marker="o", ax=right).set(ylabel="mean cosine between two states")
run.figure("scale", figure, "The length of the states, their distance from each other, and their mean cosine.")
say(f"Median distance: {scales.median_distance[1]:.3g} at layer 1 and {scales.median_distance[depth]:.3g} at the end.")

# %% [markdown]
# No single bandwidth can suit layers whose distances differ by a large factor. The *median heuristic* sets $\sigma$
# to the median distance of the layer at hand, which takes the scale out of the comparison.
#
# ## How many directions are in use?
#
# Principal component analysis (PCA) sorts directions by their variance, $\lambda_1 \geq \lambda_2 \geq \dots$ The
# *rank* for a threshold $\theta$ is the number needed to hold that share of the total:
#
# $$r_\theta = \min \left\{ r : \frac{\lambda_1 + \dots + \lambda_r}{\lambda_1 + \dots + \lambda_d}
# \geq \theta \right\} \tag{14}$$
#
# Try it on variances whose answer you can see: 6 and 3 out of 10 are exactly 90%. Each result gives $\theta$, our rank
# and the library's.


# %%
def rank(variances, theta):
    return int((variances.cumsum(0) < theta * variances.sum()).sum()) + 1


toy = torch.tensor([6.0, 3.0, 0.8, 0.2], dtype=torch.float64)
[(theta, rank(toy, theta), rkhs.retained_rank(toy, theta)) for theta in (0.5, 0.85, 0.95, 0.99)]

# %% [markdown]
# Two more summaries need no threshold. Scale the variances to sum to 1 and take their *entropy* $H$: then $e^H$ is
# the number of equally wide directions that would be as spread out. The *eccentricity*
# $\sqrt{1 - \lambda_2 / \lambda_1}$ is that of the cloud's widest cross-section: 0 for a disc, near 1 for a needle.


# %%
def shape(x):
    variances, _ = rkhs.pca(x)
    ranks = {f"rank_{theta}": rkhs.retained_rank(variances, theta) for theta in (0.90, 0.95, 0.97, 0.99)}
    entropy = float(torch.special.entr(variances / variances.sum()).sum())
    return ranks | {"entropy": entropy, "eccentricity": float((1 - variances[1] / variances[0]).sqrt())}


shapes = pd.DataFrame({t: shape(x) for t, x in layers.items()}).T.rename_axis("layer")
run.table("layers", scales.join(shapes), main=True)

# %%
figure, axes = plots.panels(3)
ranks = shapes.filter(like="rank_").rename(columns=lambda name: name.replace("rank_", "θ = "))
sns.lineplot(ranks, palette="crest", markers=True, dashes=False, ax=axes[0]).set(ylabel="rank (Eq. 14)")
sns.lineplot(np.exp(shapes.entropy), marker="o", ax=axes[1]).set(ylabel="effective directions, exp(entropy)")
sns.lineplot(shapes.eccentricity, marker="o", ax=axes[2]).set(ylim=(0, 1))
run.figure("shape", figure, "How many directions the states use at each layer.")
fewest, most = shapes["rank_0.9"].agg(["min", "max"])
say(f"90% of the variance takes {fewest:.0f} to {most:.0f} of the {c.shape[2]} directions.")

# %% [markdown]
# A rank can never exceed the number of images, so with a small sample the highest thresholds measure the sample as
# much as the model.
#
# > The paper projects onto the leading $r_\theta$ components before it compares two classes. It gives two reasons:
# > directions of low variance are mostly noise, and in many dimensions all distances look alike.
#
# ## On photographs
#
# The same measures on the 6,600 animal photographs of [our reproduction
# record](../docs/reproduction.md#why-the-cosine-curves-look-alike), in ViT-Base.
#
# ![Median distance, mean cosine and PCA rank by layer](../docs/figures/layers.png)
#
# ## Recap
#
# - $c_t(x)$ is token 0 after block $t$, with no norm applied.
# - The scale of the states depends on the layer, so the bandwidth must too.
# - The variance is spread unevenly over the directions, and $\theta$ decides how many to keep.
# - **What held:** on photographs the scale drifts some sixtyfold, and all states point nearly one way until the last
#   two layers.
#
# That leaves two things to choose, $\theta$ and the bandwidth. Notebook 03 lets the data choose them.
