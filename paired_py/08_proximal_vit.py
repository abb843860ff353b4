# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Training the Proximal ViT
#
# > Table 1 of the Prox paper reports that the layer raises accuracy by about two points on three data sets, and by
# > less on CIFAR-10. The learnable version does at least as well, with about half the steps.
#
# Notebook 07 showed that the layer's output depends on who shares the batch. That makes "the accuracy" a slippery
# thing, because a test set can be cut into batches in many ways. The paper does not say which it used, so we measure
# three:
#
# - **shuffled**: batches drawn at random, as images would arrive in use;
# - **sorted**: one class after another, as a loader gives them when it walks class folders without shuffling;
# - **single**: one image at a time.
#
# You will
#
# - train the paper's three configurations, first on a frozen backbone and then end to end;
# - test each with all three orders;
# - find out where any gain comes from.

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
learning_rates = [0.001, 0.003, 0.01]  # tried on the validation images
try_corruption = True  # also test on blurred, noisy copies, which must be extracted
n_tuning_steps = 4  # end-to-end training steps; 0 skips that part
train_image_size = 32  # the image size for end-to-end training; None for the model's own
trainable_blocks = "all"  # or how many of the last blocks to train
backbone_learning_rate = 0.00003  # for end-to-end training
recompute = False  # activation checkpointing, if memory is short
mixed_precision = False  # run the blocks in bfloat16: faster if the processor has it, slower if not
checkpoint_dir = None  # if given, end-to-end runs resume from here, and leave their models here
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
from pathlib import Path
from timeit import repeat

import numpy as np
import pandas as pd
import seaborn as sns
import torch

from clsgeo import ProximalLayer, plots
from clsgeo.data import corrupt
from clsgeo.notebook import Run, say
from clsgeo.proximal import ProximalViT, accuracy, class_distances, compactness, in_batches, train

run = Run("08_proximal_vit", globals())
seeds, orders = range(seed, seed + n_seeds), ["shuffled", "sorted", "single"]

# %% [markdown]
# ## A frozen backbone
#
# If the backbone does not learn, its last [CLS] token can be computed once, and training takes a moment. Each seed
# sets aside its own fifth of the training images for *validation*. Every choice in this notebook is made on those, and
# the test images are only scored.


# %%
def last_layer(states):
    z, labels = states.stack()
    return torch.tensor(z[:, -1]), torch.tensor(labels)


pool, held_out = run.train_and_test(final_norm=True)
splits = {s: pool.split(0.8, s) for s in seeds}
test = last_layer(held_out)

# %% [markdown]
# Beside the paper's three configurations we enter a control with no optimisation in it at all. It averages each token
# with the nearest sixteenth of its batch: four neighbours in a batch of 64. If that does what the layer does, we know
# what the layer is doing.


# %%
class NeighbourMean(torch.nn.Module):
    def forward(self, z):
        nearest = torch.cdist(z, z).topk(1 + len(z) // 16, largest=False).indices  # itself included
        return z[nearest].mean(1)


proximal = partial(ProximalLayer, n_iterations=n_iterations, sparsity=sparsity, batch_size=batch_size)
layers = {
    "ViT": None,
    "ViT+Prox": proximal(),
    "ViT+LearnableProx": proximal(learnable=True, n_iterations=max(1, n_iterations // 2)),
}
entrants = layers | {"ViT+neighbours": NeighbourMean()}

# %% [markdown]
# All get the same head, starting from zero, the same shuffled training batches and the same schedule.


# %%
def fit(layer, rate, s, states=None):
    z, labels = last_layer(splits[s][0] if states is None else states)
    head = ProximalViT(z.shape[1], list(pool), layer=layer)
    train(head, z, labels, n_steps=n_steps, batch_size=batch_size, learning_rate=rate, seed=s, device=device)
    return head


def score(head, data, s, order="shuffled", size=batch_size):
    return 100 * accuracy(head, *data, order=order, batch_size=size, seed=s)


# %% [markdown]
# Each configuration gets the learning rate that does best on validation, with shuffled batches. The matrices $R_k$
# always learn ten times more slowly than the head. That ratio is fixed in the library, and was set after seeing test
# curves on the bundled sample, so it may flatter the learnable layer on that data.

# %%
heads = {
    (name, rate, s): fit(layer, rate, s) for name, layer in entrants.items() for rate in learning_rates for s in seeds
}
tried = [(name, rate, s, score(head, last_layer(splits[s][1]), s)) for (name, rate, s), head in heads.items()]
run.table("validation", tried := pd.DataFrame(tried, columns=["configuration", "learning_rate", "seed", "accuracy"]))

rates = tried.pivot_table("accuracy", "configuration", "learning_rate", sort=False).round(6).idxmax(axis=1).to_dict()
heads = {(name, s): heads[name, rates[name], s] for name in entrants for s in seeds}
rates

# %% [markdown]
# ## Table 1, three ways
#
# Accuracy on the test images, in percent: the mean and standard deviation over seeds. The seeds share one test set,
# so its own sampling error comes on top.


# %%
def summary(rows, index, columns):
    groups = rows.groupby([index, columns], sort=False).accuracy
    cells = groups.mean().map("{:.1f}".format) + groups.std().map(lambda sd: "" if np.isnan(sd) else f" ± {sd:.1f}")
    return cells.unstack(sort=False)


rows = [(name, s, order, score(head, test, s, order)) for (name, s), head in heads.items() for order in orders]
frozen = pd.DataFrame(rows, columns=["configuration", "seed", "order", "accuracy"])
run.table("accuracy", frozen, main=True)
summary(frozen, "configuration", "order")

# %% [markdown]
# For comparison, these are the paper's own figures. They come from its data sets and from training end to end, so
# compare the *differences* between rows and not the values.
#
# | the paper's Table 1 | Flowers | 15-Scene | Mini-ImageNet | CIFAR-10 |
# | --- | --- | --- | --- | --- |
# | ViT | 98.1 | 97.4 | 95.7 | 97.8 |
# | +Prox | 99.9 | 99.6 | 97.8 | 98.2 |
# | +LearnableProx | 99.9 | 99.8 | 98.1 | 98.5 |

# %%
means = frozen.groupby(["configuration", "order"]).accuracy.mean()
for name in list(entrants)[1:]:
    say(f"{name} against ViT: " + ", ".join(f"{means[name, o] - means['ViT', o]:+.1f} {o}" for o in orders) + ".")

# %% [markdown]
# Why should the order matter? In a sorted batch nearly all of an image's neighbours have its label, so mixing pulls a
# doubtful image towards the right answer. But someone had to know the labels to sort the images. A gain that appears
# only there is information from the labels, and is not available on new images.
#
# If that is the mechanism, the batch size should matter too: a batch of one has nobody to mix with.

# %%
sizes = sorted({min(2**k, batch_size) for k in range(batch_size.bit_length() + 1)})
rows = [
    (name, s, o, size, score(head, test, s, o, size))
    for (name, s), head in heads.items()
    for o in orders[:2]
    for size in sizes
]
run.table(
    "batch_size", by_size := pd.DataFrame(rows, columns=["configuration", "seed", "order", "batch_size", "accuracy"])
)


# %%
def curves(rows, x, label):
    figure, axes = plots.panels(rows.order.nunique(), size=(4.2, 3), sharey=True)
    for ax, (order, part) in zip(axes, rows.groupby("order", sort=False), strict=True):
        style = {"hue": "configuration", "style": "configuration", "markers": True, "errorbar": "sd"}
        sns.lineplot(part, x=x, y="accuracy", legend=ax is axes[-1], ax=ax, **style)
        ax.set(xscale="log", xlabel=label, ylabel="test accuracy, %", title=f"{order} test batches")
        ax.set_xticks(part[x].unique(), part[x].unique())
        ax.minorticks_off()
    plots.legend_above(figure)
    return figure


# %%
run.figure(
    "batch_size",
    curves(by_size, "batch_size", "test batch size"),
    "Accuracy by the size and order of test batches, with the spread over seeds.",
    main=True,
)

# %% [markdown]
# ## Half the steps?
#
# If learning $\gamma_k$ and $R_k$ lets the layer do the same work in half the steps, its curve should be the fixed
# layer's moved to the left.


# %%
def with_steps(name, k, s):
    head = (
        heads[name, s]
        if name == "ViT"
        else fit(proximal(n_iterations=k, learnable="Learnable" in name), rates[name], s)
    )
    return [(name, k, s, order, score(head, test, s, order)) for order in orders]


rows = [row for name in layers for k in (1, 2, 5, 10, 20) for s in seeds for row in with_steps(name, k, s)]
run.table("steps", by_steps := pd.DataFrame(rows, columns=["configuration", "steps", "seed", "order", "accuracy"]))
run.figure("steps", curves(by_steps, "steps", "steps of the layer"), "Accuracy against the number of unrolled steps.")

# %% [markdown]
# Recall that more steps mean *less* mixing. A curve that climbs towards the plain ViT is a layer that is learning to
# do nothing. The learnable layer trains on full batches only, and can fail outright on single images: a very wide
# band there is a seed that did.
#
# ## What the layer costs
#
# The fixed layer has no parameters. The learnable one has $m^2 + 1$ a step. The times are for one batch, forwards, on
# this machine's CPU; a backbone needs seconds there.

# %%
batch = test[0][np.arange(batch_size) % len(test[0])]
added = {name: layer for name, layer in entrants.items() if layer is not None}
cost = pd.DataFrame({"parameters": {name: sum(p.numel() for p in layer.parameters()) for name, layer in added.items()}})
cost["milliseconds"] = [1000 * min(repeat(partial(layer, batch), number=1, repeat=30)) for layer in added.values()]
run.table("cost", cost.rename_axis("configuration"))

figure, [ax] = plots.panels(1, size=(5.5, 1.7))
ax.bar_label(ax.barh(cost.index, cost.milliseconds), [f" {n:,} parameters" for n in cost.parameters])
ax.set(xlabel="milliseconds a batch", xlim=(0, 1.6 * cost.milliseconds.max()))
run.figure("cost", figure, "The layer's cost in time and parameters.")

# %% [markdown]
# ## Three more chances
#
# Averaging removes noise, so the layer might help on shuffled batches where there is more noise to remove. We try a
# head trained on only five images a class; test images that are blurred and noisy; and a layer that may not use a
# token to rebuild itself.


# %%
def chances(name, s):
    few = splits[s][0].select(dict.fromkeys(pool, slice(5)))
    yield "five labels a class", fit(layers[name], rates[name], s, few), test
    if damaged:
        yield "corrupted images", heads[name, s], damaged
    strict = layers[name] and proximal(
        n_iterations=layers[name].n_iterations, learnable=layers[name].learnable, zero_diagonal=True
    )
    yield "zero diagonal", fit(strict, rates[name], s), test


half = held_out.select({key: slice((len(x) + 1) // 2) for key, x in held_out.items()})
damaged = None
if try_corruption and run.dataset:
    damaged = last_layer(run.extract(run.dataset.select(half.files).map(corrupt), final_norm=True))

# %%
rows = [
    (setting, name, s, o, score(head, given, s, o))
    for name in layers
    for s in seeds
    for setting, head, given in chances(name, s)
    for o in orders
]
run.table("settings", settings := pd.DataFrame(rows, columns=["setting", "configuration", "seed", "order", "accuracy"]))
summary(settings.assign(case=settings.setting + ", " + settings.order), "case", "configuration")

# %% [markdown]
# Look at the shuffled rows. (With a zero diagonal, a single image has nothing to be rebuilt from, and the answer is a
# guess.)
#
# ## End to end
#
# So far the backbone could not adapt to the layer. The paper trains everything together, and so do we now: gradients
# pass through the layer into the blocks and the patch embedding. To fit a CPU, the defaults shrink the images to a
# few patches and take only a few steps. That costs much accuracy, so the fair comparison is with a frozen backbone
# *at the same size*, which is also where each run starts.

# %%
end_to_end = n_tuning_steps > 0 and run.dataset is not None
if end_to_end:
    backbone = run.backbone(image_size=train_image_size)
    small = dict(zip(["pool", "test"], run.train_and_test(final_norm=True, image_size=train_image_size), strict=True))
    pixels = {name: backbone.pixels(run.images(part)) for name, part in small.items()}
    tokens = {name: last_layer(part)[0] for name, part in small.items()}
    labels, files = last_layer(pool)[1], [file for key in pool for file in pool.files[key]]


# %% [markdown]
# A run has two stages. Given states, a `ProximalViT` skips its backbone, so the first stage trains only the head and
# the layer. Given pixels, it trains everything, more gently.


# %%
def stages(vit, name, s):
    rows = np.isin(files, [file for names in splits[s][0].files.values() for file in names])
    fit = partial(train, vit, labels=labels[rows], batch_size=batch_size, seed=s, device=device)
    yield "frozen", fit(tokens["pool"][rows], n_steps=n_steps, learning_rate=rates[name])
    options = {"n_steps": n_tuning_steps, "checkpoint_dir": checkpoint_dir}
    options |= {"learning_rate": rates[name] / 10, "backbone_learning_rate": backbone_learning_rate}
    options |= {"validation": (pixels["pool"][~rows], labels[~rows]), "n_validations": min(10, 1 + n_tuning_steps // 4)}
    yield "end to end", fit(pixels["pool"][rows], **options)


# %% [markdown]
# After each stage we score the test images. We also note how the features lie, by measures that notebook 09 explains.


# %%
def measures(vit, z, s, order):
    x = in_batches(vit.features, z, order=order, labels=test[1], batch_size=batch_size, seed=s)
    distances = class_distances(x, test[1])[["wasserstein", "relative"]].mean()
    return {"accuracy": score(vit, (z, test[1]), s, order), **distances, "compactness": compactness(x, test[1])}


# %%
def fine_tune(name, s):
    options = {"trainable_blocks": trainable_blocks, "recompute": recompute, "mixed_precision": mixed_precision}
    vit = ProximalViT(backbone, list(pool), layer=layers[name], **options)
    results, curves = [], []
    for stage, curve in stages(vit, name, s):
        curves.append(curve.assign(configuration=name, seed=s))
        z = tokens["test"] if stage == "frozen" else in_batches(vit.states, pixels["test"])  # below the layer
        case = {"configuration": name, "seed": s, "backbone": stage}
        results += [case | {"order": order} | measures(vit, z, s, order) for order in orders]
    if checkpoint_dir:
        vit.save(Path(checkpoint_dir) / f"{name}-seed{s}.safetensors")
    return results, curves[-1]


# %%
if end_to_end:
    results, histories = zip(*(fine_tune(name, s) for name in layers for s in seeds), strict=True)
    run.table("end_to_end", tuned := pd.DataFrame([row for rows in results for row in rows]))
    run.table("learning_curves", history := pd.concat(histories, ignore_index=True))

# %% [markdown]
# Training a whole network magnifies rounding errors, so on another machine these accuracies can move by a point or
# two. We draw them, and leave their digits to the table `end_to_end.csv`.

# %%
if end_to_end:
    figure, axes = plots.panels(2, size=(4.4, 2.9), sharey=True)
    for ax, (stage, part) in zip(axes, tuned.groupby("backbone", sort=False), strict=True):
        style = {"hue": "configuration", "errorbar": "sd", "linestyle": "", "dodge": 0.3, "markers": ["o", "s", "^"]}
        sns.pointplot(part, x="order", y="accuracy", legend=ax is axes[0], ax=ax, **style)
        ax.set(title=stage, xlabel="test batches", ylabel="test accuracy, %")
    plots.legend_above(figure)
    run.figure("end_to_end", figure, "Accuracy before and after end-to-end training, with the spread over seeds.")

# %%
if end_to_end:
    figure, axes = plots.panels(2, size=(4.4, 2.9))
    shown = {"training loss": history.loss, "validation accuracy, %": 100 * history.validation_accuracy}
    for ax, (label, values) in zip(axes, shown.items(), strict=True):
        sns.lineplot(history, x="step", y=values, hue="configuration", errorbar="sd", marker="o", ax=ax)
        ax.set(ylabel=label)
        ax.locator_params("x", integer=True)
    plots.legend_above(figure)
    run.figure("learning_curves", figure, "End-to-end training, with the spread over seeds.")

# %% [markdown]
# A few steps on tiny images show only that the machinery runs. The head starts out fitted and each step sees another
# batch, so the loss can even rise. To see what long training at full size would do, raise `n_tuning_steps`, set
# `train_image_size` to `None`, and give a `checkpoint_dir` so that an interrupted run resumes. `ProximalViT.load`
# opens the models left there.
#
# ## On photographs
#
# The gain over the plain ViT on samples of the paper's four data sets, with five seeds and a frozen backbone at 224
# pixels. See [our reproduction record](../docs/reproduction.md#accuracy) for the tables and the end-to-end runs.
#
# ![The gain on four data sets, for three orders of test batches](../docs/figures/gains.png)
#
# ## Recap
#
# - A model that mixes its batch has no single accuracy. Report the order and size of the test batches.
# - Shuffled and single batches say what to expect on new images. Sorted batches also carry the labels.
# - Before crediting the optimisation, compare it with plain averaging of neighbours.
# - **What held:** frozen, gains of 1 to 4 points appeared on all four data sets, but only on batches sorted by
#   class. After brief end-to-end training, shuffled batches still showed no gain on Flowers, and a loss on 15-Scene.
#
# Notebook 09 looks at what the layer does to the features themselves.
