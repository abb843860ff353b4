# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # A tour of both methods
#
# **What happens to an image inside a Vision Transformer, and can we improve on it?** This book follows two papers.
# Mason Faldet's *Kernel Mean Embeddings of [CLS] Tokens in ViTs* ("KME") *measures* how far apart classes are at each
# layer. Haoyu Yun and Hamid Krim's *Proximal Vision Transformer* ("Prox") adds a layer that *moves* them. You need
# linear algebra, some probability and Python, and neither paper.
#
# You will learn what a [CLS] token is, and see each method work once. The later chapters build both from nothing.
#
# **Time:** 10 minutes to read, 1 to run. **Papers:** [KME](https://github.com/masonfaldet/CLS-Hidden-Geometry) (the
# author's repository) and [Prox, Section 1](https://arxiv.org/html/2508.17081v1#S1). **Next:** [kernel mean
# embeddings](01_kernel_mean_embeddings.ipynb).

# %% tags=["parameters", "hide-input"]
# Every parameter, with its default
data = "fashion-mnist"  # a manifest, folder, archive, label table or file of states
classes = None  # the classes to use, in order; all by default
model = "google/vit-base-patch16-224"  # a Hub id or a local folder
n_per_class = 20  # images a class; None for all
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
n_per_class = 20

# %% tags=["hide-input"]
# Imports
import numpy as np
import torch
from matplotlib.colors import PowerNorm
from matplotlib.patches import Rectangle

import clsgeo
from clsgeo import plots
from clsgeo.notebook import Run, say

# %% tags=["run"]
run = Run.start("00_tour", globals())

# %% [markdown]
# ## One vector for each image, at each layer
#
# A Vision Transformer (ViT) cuts an image into square patches, and turns each into a vector called a *token*. It adds
# one more token, [CLS], which belongs to no patch. The tokens pass through a stack of *blocks*. In each block, every
# token gathers information from the others. At the end a classifier reads [CLS] alone, so all that the model knows
# about the image has to end up there.
#
# | symbol | meaning | in ViT-Base |
# | --- | --- | --- |
# | $L$ | the number of blocks | 12 |
# | $d$ | the *width*: the length of a token | 768 |
# | $c_t(x)$ | the *state* of image $x$ at *layer* $t$: its [CLS] token after block $t$ | 768 numbers |
# | $P_{t,y}$ | the cloud of states that the images of class $y$ make at layer $t$ | |
# | $K(a, b)$ | a *kernel*: a number that says how alike two states are | |
# | $Z$, $W$ | the last states of a batch of images, and the weights that mix them | |

# %% tags=["hide-input"]
# Draw a ViT
figure, [ax] = plots.panels(1, size=(9.5, 3.2))
ax.imshow(np.arange(9).reshape(3, 3) % 4, cmap="Greys", vmin=-1, vmax=8, extent=(-2.3, -0.9, 0.3, 1.7))
ax.text(-1.6, 0.1, "an image x,\nin patches", ha="center", va="top")
box, arrow = {"boxstyle": "round,pad=0.35", "edgecolor": "0.4"}, {"arrowstyle": "->", "color": "0.3"}
for x, state in zip((0, 2.4, 4.8, 7.8), ("[CLS]", "$c_1(x)$", "$c_2(x)$", "$c_L(x)$"), strict=True):
    ax.text(x, 2.5, state, ha="center", va="center", bbox=box | {"facecolor": "#f6c9a8"})
    ax.scatter([x] * 4, [1.75, 1.25, 0.75, 0.25], s=190, marker="s", color="0.85", edgecolor="0.4")
for x, name in [(1.2, "block 1"), (3.6, "block 2"), (6.6, "block L")]:
    ax.add_patch(Rectangle((x - 0.3, 0), 0.6, 2.8, facecolor="#cfe5f3", edgecolor="0.4"))
    ax.text(x, 1.4, name, rotation=90, ha="center", va="center")
    for start, y in [(x - 0.75, 1), (x + 0.35, 1), (x - 0.75, 2.5), (x + 0.35, 2.5)]:
        ax.annotate("", (start + 0.4, y), (start, y), arrowprops=arrow)
ax.annotate("", (-0.3, 1), (-0.8, 1), arrowprops=arrow)
ax.annotate("", (8.75, 2.5), (8.3, 2.5), arrowprops=arrow)
ax.text(8.9, 2.5, "classifier", va="center", bbox=box | {"facecolor": "w"})
ax.text(5.45, 1.4, "…", size=16, ha="center")
ax.text(0, -0.1, "patch tokens", ha="center", va="top")
ax.set(xlim=(-2.4, 10.2), ylim=(-0.6, 3))
ax.set_axis_off()
run.figure("vit", figure, "A Vision Transformer. This book is about the orange row.")

# %% [markdown]
# ## Part I: measure
#
# We run some images of each class through a ViT and keep every state. Each class is then a cloud of points at each
# layer. The *maximum mean discrepancy*, or MMD, is a distance between two clouds: zero if they are alike in every way,
# and larger the less they overlap. One call measures its square for every two classes at every layer, here with a
# Gaussian kernel, which code calls `rbf`, for radial basis function.

# %%
states = run.states()  # class -> an array (images, layers, width)
table = clsgeo.separability(states, kernel="rbf_shared", seed=seed, device=device)
run.table("separability", table, main=True)
states

# %% tags=["hide-input"]
# Draw an image of each class, and the distances at three layers
palette, depth = plots.Palette(states), table.layer.max()
if run.dataset and show_images:
    firsts = states.select({key: [0] for key in palette.classes[:20]})
    run.figure("images", plots.image_grid([*run.images(firsts)], [*firsts.names.values()]), "One image of each class.")
figure = plots.heatmaps(table[table.layer.isin([1, (depth + 1) // 2, depth])], palette)
run.figure("headline", figure, "MMD² between classes at three layers. Dark means close; boxes mark groups.", main=True)

# %% [markdown] tags=["worked-example"]
# **In the worked example,** cat and dog, and automobile and truck, are black squares at layers 1 and 6: the model has
# yet to tell them apart. By layer 12 they have parted, though automobile and truck are still the closest pair. At layer
# 1 airplanes and ships stand apart, while automobiles and trucks lie nearer the animals; the two boxed groups have
# formed by layer 6. (A value slightly below zero is noise, as chapter 01 explains.)

# %% [markdown]
# ## Part II: move
#
# A ViT sees one image at a time. The *proximal layer* looks across a batch. It replaces each image's last state by a
# weighted sum of the states in its batch. With one state in each column of $Z$, that is $Z \to ZW$. It finds the
# weights $W$ by asking which other images help to rebuild this one. It is given no labels. If images draw mostly on
# their own kind, each class is pulled together.

# %%
batch = states.select({key: slice(6) for key in palette.classes[:10]})
z, labels = batch.stack()
w = clsgeo.ProximalLayer().coefficients(torch.tensor(z[:, -1])).numpy()

# %% tags=["hide-input"]
# Draw the weights
others, same_class = w * (1 - np.eye(len(w))), labels[:, None] == labels
figure, [ax] = plots.panels(1, size=(5.6, 4.6))
figure.colorbar(
    ax.imshow(np.ma.masked_array(w, np.eye(len(w))), cmap="mako", norm=PowerNorm(0.5)), label="weight", shrink=0.8
)
middles = [np.flatnonzero(labels == k).mean() for k in range(len(batch))]
ax.set_xticks(middles, [palette.names[key] for key in batch], rotation=90)
ax.set_yticks(middles, [palette.names[key] for key in batch])
ax.set(xlabel="image rebuilt", ylabel="image used")
run.figure("weights", figure, "The weights W in one batch. Each image's weight on itself is left blank.")
say(f"{others[same_class].sum() / max(others.sum(), 1e-12):.0%} of the weight on other images stays within the class.")

# %% [markdown] tags=["worked-example"]
# **In the worked example,** the weights gather in squares along the diagonal. Birds are rebuilt mostly from birds and
# deer from deer, although the layer was told nothing. The four vehicles also lean on each other. Whether such mixing
# helps a classifier is the question of Part II.

# %% [markdown]
# ## How to read on
#
# | part | chapters | what you will find |
# | --- | --- | --- |
# | I. Kernel mean embeddings | 01 to 06 | Distances grow with depth. They tell little about which answers to trust. |
# | II. The proximal layer | 07 to 10 | It gains accuracy in our runs only if test batches are sorted by class. |
# | III. Putting it to work | three jobs | Beyond the papers: a classifier, a label audit and a test for shift. |
#
# Each chapter runs alone. The short cell at its top holds the settings of its *worked example*; change them, and the
# figures and printed sentences follow. Paragraphs that begin "In the worked example" do not. A quotation block reports
# a paper, in our words, and equation numbers are the papers'. Code that only draws or saves is folded away: click it to
# look. The last cell saves every table and figure under `results/`.
#
# To study your own images, with one folder for each class: `clsgeo run 04 --data FOLDER`.

# %% tags=["run", "hide-input"]
# Save the tables and figures
run.finish()
