# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Where should the layer go?
#
# So far the layer has come after the last block. It can follow any block: it then replaces [CLS] with its mixture,
# leaves the patch tokens alone, and the remaining blocks run on the result.
#
# > On Mini-ImageNet, Table 2 of the Prox paper finds that one layer does better the later it comes, and that several
# > layers do not beat one after the last block.
#
# You will
#
# - run all eleven placements of that table;
# - measure how much of the differences between images survives each layer;
# - try a small repair for what you find.

# %% tags=["parameters"]
data = "fashion-mnist"  # a manifest, folder, archive, label table or file of states
classes = None  # the classes to use, in order; all by default
model = "google/vit-base-patch16-224"  # a Hub id or a local folder
n_per_class = 20  # training images a class; None for all
n_test_per_class = 10  # held-out images a class; None for all
n_seeds = 2  # repeats of every training run
batch_size = 64  # images that the layer mixes
n_iterations = 10  # steps of the fixed layer; the learnable one gets half
sparsity = 0.1  # λ, as a share of the tokens' mean squared norm
n_steps = 150  # training steps for the head
n_tuning_steps = 1  # further steps through the blocks, for all the layers
trainable_blocks = 0  # how many of the last blocks learn in those steps too
mixed_precision = False  # run the blocks in bfloat16: faster if the processor has it, slower if not
try_repair = True  # also train every placement with the mean restored
image_size = 32  # the side of the square that the model sees; None for its own
crop_positions = False  # for a smaller image, crop the position embeddings instead of interpolating them
revision = None  # the model's Hub revision
preprocess = None  # for a model that carries no preprocessing
seed = 0  # decides every sample and resample
device = "auto"  # cpu, cuda or mps
scheduler = None  # the address of a Dask scheduler
show_images = True  # false keeps your pictures out of every output
output_dir = None  # for tables and figures; results/<notebook> by default

# %%
from functools import lru_cache

import numpy as np
import pandas as pd
import seaborn as sns
import torch

from clsgeo import ProximalLayer, plots
from clsgeo.notebook import Run, say
from clsgeo.proximal import ProximalViT, accuracy, in_batches, train

run = Run("10_proximal_placement", globals())
seeds = range(seed, seed + n_seeds)

# %% [markdown]
# ## The placements
#
# Every placement has to run the blocks above it again, so this is the costliest experiment. The defaults keep it to
# minutes with tiny images, few of them, and a frozen backbone. Expect low accuracies and a wide spread.

# %%
pool, held_out = run.train_and_test()
backbone = run.backbone().to(run.device)
pixels = [backbone.pixels(run.images(part)) for part in (pool, held_out)]
labels, truth = pool.stack()[1], held_out.stack()[1]

# %% [markdown]
# The paper's positions are for twelve blocks. For another depth we scale them, and drop any placement that then
# repeats another. The numbers are the paper's accuracies.

# %%
paper = {(): 95.7, (2,): 95.1, (4,): 95.5, (6,): 95.5, (8,): 96.1, (10,): 96.8, (12,): 98.1}
paper |= {(1, 6, 12): 97.6, (1, 2, 6, 7, 12): 97.6, (1, 2, 6, 7, 9, 10, 12): 97.7, tuple(range(1, 13)): 97.9}


def scaled(blocks):
    return tuple(
        range(1, backbone.depth + 1)
        if len(blocks) == 12
        else sorted({max(1, round(t * backbone.depth / 12)) for t in blocks})
    )


placements = {scaled(blocks): value for blocks, value in paper.items()}

# %% [markdown]
# Below the first layer nothing ever changes, so placements can share the tokens there. We will take them from the
# earliest to the latest, and then only one block's tokens need be kept at a time.


# %%
@lru_cache(maxsize=1)
def tokens_after(t):
    if t == 0:
        return [in_batches(backbone.embed, x) for x in pixels]
    before = tokens_after(t - 1)
    with torch.autocast(run.device.type, torch.bfloat16, enabled=mixed_precision):
        return [in_batches(lambda batch: backbone.block(t, batch.to(run.device)), x) for x in before]


# %% [markdown]
# ## What is left after a layer?
#
# Mid-network, the layer gets raw tokens, and notebook 02 showed that those can share a large mean. Then every token
# resembles every other, $W$ is nearly uniform, and each output is nearly the batch's average. We measure this as the
# *spread kept*: the tokens' distance from their mean after a layer, over the same before it.
#
# The repair is to take the batch's mean off first and put it back afterwards, so that the layer mixes only what
# differs. That is `keep_mean=True`.


# %%
def spread(z):
    return float((z - z.mean(0)).norm())


def make_layer(keep_mean):
    steps = max(1, n_iterations // 2)
    return ProximalLayer(
        learnable=True, n_iterations=steps, sparsity=sparsity, batch_size=batch_size, keep_mean=keep_mean
    )


# %%
batch = np.random.default_rng(seed).permutation(len(labels))[:batch_size]
variants = {"as in the paper": False, "mean restored": True}
raw = dict(enumerate(torch.tensor(pool.stack()[0][batch]).unbind(1), 1))
rows = [
    (name, t, spread(make_layer(keep)(z).detach()) / spread(z))
    for name, keep in variants.items()
    for t, z in raw.items()
]

figure, [ax] = plots.panels(1, size=(5.2, 3))
sns.lineplot(
    pd.DataFrame(rows, columns=["layer", "block", "kept"]), x="block", y="kept", hue="layer", marker="o", ax=ax
)
ax.set(xlabel="after block", ylabel="share of the spread kept", ylim=(0, 1))
run.figure("spread", figure, "How much of the raw [CLS] tokens' spread one untrained layer keeps.")

# %% [markdown]
# ## Training each placement
#
# Each placement gets its own head. We run the training images through the blocks once, with the layers in place, and
# train what comes after the last block on the result. Then all the layers train with the head, as gradients pass back
# through the blocks between them. That stage is slow, so the default is a single step: raise `n_tuning_steps` to let
# the inner layers learn, and `trainable_blocks` to let the blocks adapt to them, as they do in the paper.


# %%
def fit(blocks, keep_mean, s):
    training = {"trainable_blocks": trainable_blocks, "mixed_precision": mixed_precision}
    vit = ProximalViT(backbone, list(pool), layer=make_layer(keep_mean), after=blocks, **training)
    tokens, options = tokens_after(vit.to(run.device).n_frozen)[0], {"batch_size": batch_size, "seed": s}
    top = torch.nn.Sequential(*(layer for t, layer in vit.layers.items() if int(t) == backbone.depth), vit.classifier)
    states = in_batches(vit.states, tokens, **options)
    train(top, states, labels, n_steps=n_steps, learning_rate=0.01, device=device, **options)
    if n_tuning_steps:
        train(vit, tokens, labels, n_steps=n_tuning_steps, learning_rate=3e-4, device=device, **options)
    return vit


# %% [markdown]
# While a model classifies the test images, we listen in on its layers, and note the spread kept by the one that keeps
# least.


# %%
def evaluate(vit, s, order):
    kept = {t: [] for t in vit.layers}
    hooks = [
        layer.register_forward_hook(lambda _, z, out, t=t: kept[t].append((spread(out), spread(z[0]))))
        for t, layer in vit.layers.items()
    ]
    value = accuracy(vit, tokens_after(vit.n_frozen)[1], truth, order=order, batch_size=batch_size, seed=s)
    for hook in hooks:
        hook.remove()
    return 100 * value, min((np.divide(*np.sum(pairs, axis=0)) for pairs in kept.values()), default=1.0)


# %%
def results(blocks, variant, s):
    vit = fit(blocks, variants[variant], s)
    name = "none" if not blocks else "all" if len(blocks) == backbone.depth > 1 else ", ".join(map(str, blocks))
    return [(name, variant, s, order, *evaluate(vit, s, order), placements[blocks]) for order in ("shuffled", "sorted")]


entered = list(variants) if try_repair else ["as in the paper"]
earliest_first = sorted(placements, key=lambda blocks: min(blocks, default=backbone.depth))
found = {b: [row for variant in entered for s in seeds for row in results(b, variant, s)] for b in earliest_first}
rows = [row for blocks in placements for row in found[blocks]]
table = pd.DataFrame(rows, columns=["after", "variant", "seed", "order", "accuracy", "spread_kept", "paper_accuracy"])
run.table("placement", table, main=True)

# %% [markdown]
# ## Table 2
#
# Accuracy in percent on shuffled test batches, with its standard deviation over seeds, and the spread kept. The
# paper's column is from its own data and full training: compare the order of the rows.

# %%
shuffled = table[table.order == "shuffled"].groupby(["after", "variant"], sort=False)
summary = shuffled.agg(accuracy=("accuracy", "mean"), sd=("accuracy", "std"), kept=("spread_kept", "mean"))
summary = summary.round({"accuracy": 1, "sd": 1, "kept": 2}).unstack(sort=False).swaplevel(axis=1)[entered]
summary["the paper's", "accuracy"] = table.groupby("after").paper_accuracy.first()
summary

# %%
figure, axes = plots.panels(2, size=(4.7, 3.8), sharex=True, sharey=True)
for ax, (order, part) in zip(axes, table.groupby("order", sort=False), strict=True):
    style = {"hue": "variant", "errorbar": "sd", "linestyle": "", "dodge": 0.3 * try_repair, "markers": ["o", "s"]}
    sns.pointplot(part, x="accuracy", y="after", legend=ax is axes[0], ax=ax, **style)
    ax.axvline(part[part.after == "none"].accuracy.mean(), color="0.6", linewidth=0.8)
    ax.set(title=f"{order} test batches", xlabel="test accuracy, %", ylabel="layers after blocks")
plots.legend_above(figure)
run.figure(
    "placement", figure, "Accuracy by placement, with the spread over seeds. The line is the plain ViT.", main=True
)

# %%
for order, part in table[table.variant == "as in the paper"].groupby("order", sort=False):
    means = part.groupby("after", sort=False).accuracy.mean().round(6)
    best = means.drop("none").idxmax()
    say(f"Best on {order} batches: after {best}, at {means[best]:.1f}%. With no layer, {means['none']:.1f}%.")

# %% [markdown]
# An early layer can erase nearly all that sets one [CLS] apart from another and still cost little. The patch tokens
# are untouched, and the later blocks read the image from them afresh. So a placement that does no harm has not been
# shown to do any good.
#
# ## On photographs
#
# Table 2 for the 100 classes of Mini-ImageNet, from [our reproduction record](../docs/reproduction.md#placement). The
# images have 80 pixels a side, with 15 a class for training, and the blocks are frozen.
#
# ![Accuracy for each placement on Mini-ImageNet](../docs/figures/placement.png)
#
# ## Recap
#
# - Mid-network the layer changes only [CLS], and on raw tokens it mostly averages them. Restoring the mean keeps more
#   of their spread.
# - The last block is the only place where the classifier reads the mixture directly, so it is where the order of the
#   batch can matter most. With few test images a class, though, even a sorted batch holds several classes.
# - Unless blocks are trained too, this tests the paper's table only in part.
# - **What held:** on Mini-ImageNet, with frozen blocks, several layers did not beat one after the last block. That was
#   also the best place, but only on batches sorted by class. On shuffled ones, no placement beat having no layer.
#
# You have now met both methods. To run any notebook on your own images: `clsgeo run 04 --data FOLDER`.
