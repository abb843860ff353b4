# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Is it the same in another model?
#
# A pattern seen in one network may be an accident of its training. Here we run the study of notebook 04 on several
# models, with the same images.
#
# > The paper repeats its figures with DeiT-Base (Figures 4-6), and finds the same picture: distances grow with depth,
# > and related classes stay closer.
#
# By default we compare ViT-Base, which learned from labels, with DINOv2-small, which learned without any. To use the
# paper's second model, add `facebook/deit-base-patch16-224` to `models`. We also add a control that the paper lacks:
# the first model's architecture with random weights. Whatever that separates was never learned.
#
# You will
#
# - line up models of different depths and widths;
# - measure how far their distances agree;
# - see how much separation needs no learning at all.

# %% tags=["parameters"]
data = "fashion-mnist"  # a manifest, folder, archive, label table or file of states
classes = None  # the classes to use, in order; all by default
models = ["google/vit-base-patch16-224", "facebook/dinov2-small"]  # Hub ids or local folders
untrained_control = True  # add the first model with random weights
n_per_class = 30  # training images a class; None for all
n_test_per_class = 3  # held-out images a class; None for all
anchor = None  # the class whose distances to the rest are drawn; the first by default
kernels = ["rbf_mixture", "cosine"]  # rbf_shared is always added
solver = "exact"  # for the weights of a mixture; or the paper's ascent
image_size = None  # the side of the square that the model sees; its own by default
crop_positions = False  # for a smaller image, crop the position embeddings instead of interpolating them
preprocess = None  # for a model that carries no preprocessing
seed = 0  # decides every sample and resample
device = "auto"  # cpu, cuda or mps
scheduler = None  # the address of a Dask scheduler
show_images = True  # false keeps your pictures out of every output
output_dir = None  # for tables and figures; results/<notebook> by default

# %%
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import seaborn as sns

import clsgeo
from clsgeo import plots
from clsgeo.notebook import Run

run = Run("06_compare_backbones", globals())

# %% [markdown]
# ## The same images through each model
#
# Each model uses its own preprocessing. States of different widths cannot be compared with each other, but tables of
# distances between the same classes can.

# %%
short = [Path(model).name for model in models]
sources = dict(zip(short if len(set(short)) == len(short) else models, models, strict=True))
if untrained_control:
    sources["untrained"] = f"untrained:{models[0]}"

sets = {name: run.train_and_test(least=(4, 1), model=source) for name, source in sources.items()}
states = {name: train for name, (train, _) in sets.items()}
states

# %% [markdown]
# A model with 24 blocks is halfway at block 12, where another has finished. So we align layers by *relative depth*:
# the layer's number over the number of blocks.


# %%
def study(name, kernel):
    rows = clsgeo.separability(
        states[name], kernel=kernel, solver=solver, seed=seed, device=device, scheduler=scheduler
    )
    return rows.assign(model=name, depth=rows.layer / rows.layer.max())


kernels = list(dict.fromkeys([*kernels[:1], "rbf_shared", *kernels]))
table = pd.concat([study(name, kernel) for name in states for kernel in kernels], ignore_index=True)
run.table("separability", table, main=True)


# %%
def at_depth(rows, depth):
    return rows[rows.layer == max(1, round(depth * rows.layer.max()))]


first = next(iter(states.values()))
palette, anchor, depths = plots.Palette(first), run.find_class(anchor, first), [0.25, 0.5, 0.75, 1.0]

# %% [markdown]
# ## Heat maps, side by side
#
# This is the paper's Figure 4, with a row for each model and a column for each quarter of the way through.

# %%
for kernel, rows in table.groupby("kernel", sort=False):
    parts = [
        at_depth(part, d).assign(panel=f"{name}, {d:.0%}")
        for name, part in rows.groupby("model", sort=False)
        for d in depths
    ]
    figure = plots.heatmaps(pd.concat(parts), palette, by="panel", label=f"MMD², {kernel}")
    figure.suptitle(kernel)
    run.figure(
        f"heatmaps_{kernel}", figure, f"MMD² with {kernel}, by model and relative depth.", main=kernel == "rbf_shared"
    )

# %% [markdown]
# And its Figure 5: one class against the rest, with a panel for each model and kernel.

# %%
rows = table.assign(panel=table.model + ", " + table.kernel)
figure = plots.trajectories(rows, anchor, palette, by="panel")
run.figure("trajectories", figure, f"MMD² from {first.names[anchor]} to each other class, in each model.")

# %% [markdown]
# ## How far do they agree?
#
# Two models agree if they put the pairs of classes in the same order, from closest to farthest. The rank correlation
# of their distances is 1 if so, and near 0 if the orders are unrelated. It needs at least three classes.


# %%
def agreement(kernel, a, b, depth):
    x, y = (at_depth(table[(table.kernel == kernel) & (table.model == name)], depth).mmd2.to_numpy() for name in (a, b))
    return kernel, a, b, depth, pd.Series(x).corr(pd.Series(y), method="spearman") if len(x) > 1 else np.nan


found = [agreement(kernel, *pair, d) for kernel in kernels for pair in combinations(states, 2) for d in depths]
run.table("agreement", found := pd.DataFrame(found, columns=["kernel", "model_a", "model_b", "depth", "correlation"]))
found.set_index(["kernel", "model_a", "model_b", "depth"]).correlation.unstack().round(2)

# %% [markdown]
# Read the rows with the untrained model first. They show how much agreement comes from the pixels alone, and two
# trained models have something more in common only where they beat that.
#
# ## What does learning add?
#
# Two summaries follow each model through its depth. One is the mean distance between classes. The other is stricter:
# how often a held-out image scores highest with its own class (Eq. 19, cosine kernel).

# %%
embeddings = {
    name: {k: clsgeo.ClassEmbeddings(train, kernel=k, device=device) for k in ("cosine", "rbf_mixture")}
    for name, train in states.items()
}


def summary(name):
    z, truth = sets[name][1].stack()
    rows = table[(table.model == name) & (table.kernel == "rbf_shared")].groupby(["model", "depth"]).mmd2.mean()
    return rows.reset_index().assign(accuracy=(embeddings[name]["cosine"].score(z).argmax(2) == truth[:, None]).mean(0))


run.table("by_depth", by_depth := pd.concat(map(summary, states)))

# %%
figure, axes = plots.panels(2, size=(4.6, 3))
labelled = by_depth.assign(model=by_depth.model.map(plots.plain))
for ax, (column, label) in zip(
    axes, {"mmd2": "mean MMD², rbf_shared", "accuracy": "true class scores highest"}.items(), strict=True
):
    sns.lineplot(
        labelled, x="depth", y=column, hue="model", style="model", markers=True, legend=column == "mmd2", ax=ax
    )
    ax.set(xlabel="relative depth", ylabel=label, ylim=(0, None))
run.figure("by_depth", figure, "Separation by relative depth. The right panel rests on few images unless you add more.")

# %% [markdown]
# ## One image against every class
#
# Last, the paper's Figure 6: one held-out image of the anchor class, scored against every class in every model.

# %%
figure, axes = plots.panels(2 * len(states), columns=2, size=(4.7, 2.6))
for (name, (_, test)), row in zip(sets.items(), axes.reshape(-1, 2), strict=True):
    for ax, (kernel, fitted) in zip(row, embeddings[name].items(), strict=True):
        for key, path in zip(fitted.classes, fitted.score(test[anchor][:1])[0].T, strict=True):
            ax.plot(
                np.arange(1, len(path) + 1) / len(path),
                path,
                **palette.line(key) | ({"linewidth": 3} if key == anchor else {}),
            )
        ax.set(title=plots.plain(f"{name}, {kernel}"), xlabel="relative depth", ylabel="score")
palette.legend(figure)
run.figure("all_classes", figure, f"One image of {first.names[anchor]} (thick line) against every class.")

# %% [markdown]
# ## On photographs
#
# How well each model's distances recover the groups of eleven animals, with about 600 photographs of each, from [our
# reproduction record](../docs/reproduction.md#another-backbone).
#
# ![The AUC for recovering the groups, by layer, model and kernel](../docs/figures/groups.png)
#
# ## Recap
#
# - Models are compared through their tables of distances, at equal relative depth, with a kernel that all cells
#   share.
# - Classes that differ in their pixels are separable in a network with random weights. "Separable" is a low bar; look
#   at how the distances *change* with depth, against that control.
# - **What held:** in DINOv2-small too, distances between photographs grow with depth and the groups form. We could
#   not run DeiT.
#
# That ends the first paper, which measured the geometry of [CLS]. The second, from notebook 07 on, tries to change
# it.
