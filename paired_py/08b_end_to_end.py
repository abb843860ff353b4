# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Can the blocks learn to use the layer?
#
# In [Does mixing help, or leak the labels?](08_proximal_vit.ipynb) the proximal layer gained nothing on shuffled
# batches. But the lesson there kept the ViT's blocks frozen, and they had been trained for a world in which every
# photograph is alone. Perhaps they only need the chance to adapt. Training the blocks, the layer and the head all
# together is called training **end to end**, and it is what the paper does.
#
# The layer does change what the blocks are taught. A model learns by tracing each error back to the numbers that could
# have made it smaller, and changing those. We will say that they get the *blame*. Below, we count the error on the
# first photograph of a batch, and on no other. Without the layer, only that photograph's token is blamed. With it, the
# blocks are told to change other photographs' tokens too. We will see why the blame spreads, and then whether it
# teaches the blocks anything useful.

# %% tags=["parameters", "hide-input"]
# The settings of the worked example
data = "cifar10-sample"  # a manifest, folder, archive, label table or file of states
classes = None  # the classes to use, in order; all by default
model = None  # a Hub id or a local folder; by default ViT-Tiny on the bundled sample, and ViT-Base on other data
n_per_class = 60  # training images a class; None for all
n_test_per_class = 30  # for the full study, as is the rest: held-out images a class; None for all
n_seeds = 1  # repeats of every training run
batch_size = 64  # images that the layer mixes
n_iterations = 10  # steps of the fixed layer; the learnable one gets half
sparsity = 0.1  # the penalty, as a share of the tokens' mean squared length
n_steps = 150  # updates of the head, with the blocks frozen
learning_rates = [0.001, 0.003, 0.01]  # for the heads; tried on the validation images
head_rates = None  # to skip that search: the heads' learning rate, or one for each configuration
n_tuning_steps = 4  # updates of everything; a comparison needs 100 or so
train_image_size = 160  # the side of the square that the model sees here; None for its own
trainable_blocks = "all"  # or how many of the last blocks to train
backbone_learning_rate = 0.00003  # for end-to-end training
recompute = False  # activation checkpointing, if memory is short
mixed_precision = False  # run the blocks in bfloat16: faster if the processor has it, slower if not
checkpoint_dir = None  # if given, end-to-end runs resume from here, and leave their models here
seed = 0  # decides every sample and resample
output_dir = None  # for tables and figures; results/<notebook> by default

# %% tags=["setup", "hide-input"]
# Imports, and `run`, the book's helper, which puts the photographs through the model
from functools import partial
from itertools import cycle, product
from pathlib import Path

import numpy as np
import pandas as pd
import seaborn as sns
import torch
from torch.nn.functional import cross_entropy

from clsgeo import ProximalLayer, plots, proximal
from clsgeo.notebook import Run, say

run = Run.start("08b_end_to_end", globals())

# %% tags=["hide-input"]
# Train a head on frozen tokens, take a batch of eight photographs, and draw the blame
states = run.states(final_norm=True)
paths, all_labels = states.stack()
frozen = proximal.ProximalViT(paths.shape[-1], list(states))
proximal.train(frozen, paths[:, -1], all_labels, n_steps=50, device="cpu")
head = frozen.classifier.requires_grad_(False)

keys = [key for key in ("truck", "frog") if key in states]
eight = states.select({key: slice(4) for key in (keys if len(keys) == 2 else list(states)[:2])})
tokens = torch.tensor(eight.stack()[0][:, -1])
labels = torch.tensor([list(states).index(key) for key in eight]).repeat_interleave(4)
photos = [photo.convert("RGB").resize((64, 64)) for some in run.photos(eight).values() for photo in some]

figure, [ax] = plots.panels(1, size=(8.5, 3.3))
drawn = {"with no layer": torch.nn.Identity(), "with the proximal layer": ProximalLayer()}
for shift, (words, mixer) in zip((-0.2, 0.2), drawn.items(), strict=True):
    scores_of = torch.nn.Sequential(mixer, head)
    sizes = torch.func.grad(lambda z, f=scores_of: cross_entropy(f(z)[0], labels[0]))(tokens).norm(dim=1)
    ax.bar_label(ax.bar(np.arange(8) + shift, sizes / sizes.sum(), 0.38, label=words), fmt="{:.0%}")
for k, photo in enumerate(photos):
    ax.imshow(photo, extent=(k - 0.42, k + 0.42, -0.5, -0.03), aspect="auto")
ax.set(xlim=(-0.5, 7.5), ylim=(-0.5, 1.1), xticks=[], yticks=[], frame_on=False)
ax.legend(fontsize="large")
run.show(figure, "Each photograph's share of the blame for the model's loss on the first one.")

# %% [markdown]
# ## The blame goes back to the donors
#
# Recall that the layer replaces each photograph's last [CLS] token by a *blend* of the batch's tokens, and that the
# head, a linear classifier, reads the blend. The *loss* says how badly the head did.
#
# Training runs this chain backwards. For each number on the way, PyTorch works out how fast the loss would change if
# that number changed. The list of these rates is the **gradient**. The blocks can learn from a photograph only through
# the gradient at its token, so we use that gradient's length as the photograph's blame.
#
# The folded cell has left us the `tokens` and `labels` of the eight photographs, and a trained `head`.


# %%
def blame(layer):
    watched = tokens.clone().requires_grad_()  # ask PyTorch for the gradient at these numbers
    scores = head(layer(watched))
    loss = cross_entropy(scores[0], labels[0])  # the first photograph alone
    loss.backward()
    lengths = watched.grad.norm(dim=1)
    return lengths / lengths.sum()


def percentages(shares):
    return " ".join(f"{share:4.0%}" for share in shares)


no_layer, layer = torch.nn.Identity(), ProximalLayer()
print("no layer:  ", percentages(blame(no_layer)))
print("with it:   ", percentages(blame(layer)))

weights = layer.coefficients(tokens)[:, 0]  # what the first blend is made of
print("its donors:", percentages(weights / weights.sum()))

# %% [markdown]
# These are the bars of the picture. Without the layer, the other seven photographs had no part in the answer, and get
# exactly none of the blame. With it, a quarter of the blame goes to others, and nearly all of that to the three trucks
# that went into the blend, its *donors*. (The last two rows match only roughly, because a token also has a say in how
# the weights are chosen.)
#
# So the blocks now learn two things from every truck: to make its token look like a truck, and to make it a good donor
# to the photographs that borrow from it. That is a real change, and it might pay.
#
# ## The batch has become part of the model
#
# It has a price too. Here is a ViT in which every block can learn, and the gradient of the whole batch's loss for all
# of its millions of numbers. This is the direction in which one update would move them.

# %%
backbone = run.backbone()
pixels = backbone.pixels(run.images(eight))


def unfrozen(layer):
    vit = proximal.ProximalViT(backbone, list(states), layer=layer, trainable_blocks="all")
    vit.classifier = head
    return vit


def gradient(vit, pixels, labels):
    loss = cross_entropy(vit(pixels), labels)
    learning = [numbers for numbers in vit.parameters() if numbers.requires_grad]
    parts = torch.autograd.grad(loss, learning, allow_unused=True)
    return torch.cat([part.flatten() for part in parts if part is not None])


vits = {"ViT": unfrozen(None), "ViT+Prox": unfrozen(layer)}
whole = {name: gradient(vit, pixels, labels) for name, vit in vits.items()}
print(f"{len(whole['ViT']):,} numbers")

# %% [markdown]
# To work backwards, PyTorch must remember all that it computed on the way forwards, for every photograph of the batch.
# With 64 photographs and a large model, a laptop runs out of memory. The usual cure is to take the batch a few
# photographs at a time, and average the gradients.
#
# ### Your turn: take the batch in pieces
#
# Write `in_pieces`, which cuts `pixels` and `labels` into pieces of `size` photographs, and returns the average of the
# pieces' gradients. `pixels.split(size)` does the cutting. Before you run it, predict for which of our two models the
# result will equal the whole batch's gradient.


# %% tags=["hide-input"]
# Checks your answer
def check_in_pieces(in_pieces):
    toy = torch.nn.Linear(2, 2)
    toy.load_state_dict({"weight": torch.eye(2), "bias": torch.zeros(2)})
    x, y, seen = torch.arange(12.0).reshape(6, 2).sin(), torch.tensor([0, 0, 1, 0, 1, 1]), []
    toy.register_forward_hook(lambda module, given, scores: seen.append(len(scores)))
    found = in_pieces(toy, x, y, 2)
    if found is None:
        return "Not written yet."
    if seen != [2, 2, 2]:
        return "Give the model each piece once, with `size` photographs in it."
    right = gradient(toy, x, y)
    if np.shape(found) != right.shape:
        return "Return one gradient. Stack the pieces' gradients, and average with dim=0."
    if torch.allclose(found, 3 * right, atol=1e-5):
        return "That is the sum of the gradients. We want their average."
    return "Right." if torch.allclose(found, right, atol=1e-5) else "Not yet. Pair each piece with its own labels."


# %%
def in_pieces(vit, pixels, labels, size):
    pass  # two or three lines


def error_from_cutting(name):
    difference = in_pieces(vits[name], pixels, labels, 2) - whole[name]
    return (difference.norm() / whole[name].norm()).item()


print(verdict := check_in_pieces(in_pieces))
if verdict == "Right.":
    for name in vits:
        print(f"{name}: the gradient is off by {error_from_cutting(name):.0%} of its length")

# %% [markdown]
# <details><summary>A solution</summary>
#
# ```python
# def in_pieces(vit, pixels, labels, size):
#     pieces = zip(pixels.split(size), labels.split(size))
#     return torch.stack([gradient(vit, x, y) for x, y in pieces]).mean(dim=0)
# ```
#
# For the plain ViT the cure is exact. With the layer, the gradient is off by about a fifth of its length, because in a
# piece of two each photograph has lost most of its donors. You would be training a different model. If memory is short,
# give `ProximalViT` the option `recompute=True`. It keeps the batch whole, and saves memory by computing each block
# again on the way back.
# </details>

# %% [markdown] tags=["worked-example"]
# ## The blocks learn more slowly, and no better
#
# To see what all this teaches the blocks takes hours, so we show our long runs. We trained every block of this ViT
# three ways: with no layer, with the fixed layer, and with the learnable one, which can tune its own steps. The loop
# is that of the earlier lesson, except that it starts from the pixels, and each update moves the blocks' numbers too.
# Each model had the same choice of *learning rates*, which set how far an update moves.
#
# The figure follows them on 15-Scene, a collection of fifteen kinds of place, in shuffled batches. Each line averages
# three runs on different parts of the collection, and its band reaches from the lowest to the highest. An **epoch** is
# one pass through the training photographs. These runs have five, and we repeated them with ten.

# %% tags=["worked-example", "hide-input"]
# Show the long runs, epoch by epoch
run.from_record(
    "epochs", "Training with every block. All but the loss are measured on photographs that were set aside."
)

# %% [markdown] tags=["worked-example"]
# Start with the loss. It falls for all three, but the plain ViT is ahead at every epoch. That fits what we saw above: a
# photograph's lesson is shared out among its donors, and the head must read it through a blend that changes with every
# batch. The accuracy tells the same story. The layers start behind and close in, and with ten epochs they drew about
# level.
#
# The last two measures are those of [What does mixing do to the clouds?](09_proximal_geometry.ipynb) With a layer the
# classes are more compact, and the distances between them shorter. But that is so from the first epoch, as it was with
# frozen blocks, so the averaging alone is enough to explain it.
#
# Has the dependence on the batch gone away, at least? We tested the same photographs again and again, and changed only
# their companions.

# %% tags=["worked-example", "hide-input"]
# Show the same photographs in different company
run.from_record("companions", "The trained models' answers, as the rest of the batch changes.")

# %% [markdown] tags=["worked-example"]
# It has not. Each line is one collection of photographs. In the left panel, they are named rightly most often among
# their classmates, and least often among *rivals*, from the class that they are most easily taken for. Even the few
# classmates in a random batch matter: take them away, and the accuracy falls clearly on three collections.
# (Mini-ImageNet has so many classes that a random batch holds hardly any.)
#
# The right panel compares the layer with the plain ViT, which is the line at zero. The more classmates a batch holds,
# the more mistakes the layer removes. A random batch, at the left end of each line, holds only enough to bring it
# about level. (These are the models that had ten epochs.)
#
# So the answer is no. The blocks learn to put up with the layer, but we saw no sign that they learn to profit from it.

# %% [markdown]
# > **What the paper says.** Prox trains end to end (Section 4.1), and says that the learnable layer both raises the
# > accuracy and speeds up training. With a smaller ViT and smaller photographs, we find [no gain on shuffled
# > batches](../docs/reproduction.md#accuracy), and [slower training](../docs/reproduction.md#training-and-geometry).
#
# ## What to take away
#
# - With the layer, one photograph's loss trains the blocks through all of its donors.
# - So the size of the batch is part of the model. Do not cut a batch up to save memory.
# - In our runs, training the blocks did not turn the layer into a gain on shuffled batches. A trained model still needs
#   a shuffled test.
#
# To try it on your own photographs, run `clsgeo run 08b --data FOLDER -p n_tuning_steps 100 -p n_seeds 3`. On a laptop,
# add `--model timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k`. With `-p checkpoint_dir SAVED`, an interrupted run
# resumes, and `ProximalViT.load` opens the models that it leaves there.

# %% [markdown] tags=["study"]
# ## The full study
#
# You can stop here. The folded cells are what that command runs. For each of the three models they train a head on
# frozen blocks, then train everything, and test both stages. A few updates would show nothing, so with this page's own
# settings they train nothing.

# %% tags=["hide-input"]
# Load the photographs, and choose each head's learning rate on validation images
layers = proximal.configurations(n_iterations, sparsity=sparsity, batch_size=batch_size)
seeds = range(seed, seed + n_seeds)


def validation_accuracy(name, rate, s):
    rows, options = training_rows[s], {"batch_size": batch_size, "seed": s}
    vit = proximal.ProximalViT(z.shape[1], list(pool), layer=layers[name])
    proximal.train(vit, z[rows], y[rows], n_steps=n_steps, learning_rate=rate, device=run.device, **options)
    return proximal.accuracy(vit, z[~rows], y[~rows], **options)


def best_rate(name):
    means = [np.mean([validation_accuracy(name, rate, s) for s in seeds]) for rate in sorted(learning_rates)]
    return sorted(learning_rates)[np.round(means, 8).argmax()]


if not run.is_example:
    backbone = run.backbone(image_size=train_image_size)
    pool, held_out = run.train_and_test(final_norm=True, image_size=train_image_size)
    x, test_x = (backbone.pixels(run.images(part)) for part in (pool, held_out))
    (z, y), (test_z, test_y) = ((torch.tensor(a[:, -1]), torch.tensor(b)) for a, b in (pool.stack(), held_out.stack()))
    kept = {s: pool.split(0.8, s, run.setting("join_copies"))[0].files for s in seeds}
    training_rows = {s: np.concatenate([np.isin(pool.files[key], kept[s][key]) for key in pool]) for s in seeds}
    rates = dict(zip(layers, cycle(head_rates or map(best_rate, layers)), strict=False))
    say(f"The model sees each image at {x.shape[-1]} pixels a side; train_image_size sets that.")


# %% tags=["hide-input"]
# The two stages of training, and what is measured after each
def stages(vit, name, s):
    rows = training_rows[s]
    fit = partial(proximal.train, vit, labels=y[rows], batch_size=batch_size, seed=s, device=run.device)
    yield "frozen", fit(z[rows], n_steps=n_steps, learning_rate=rates[name])

    gently = {"learning_rate": rates[name] / 10, "backbone_learning_rate": backbone_learning_rate}
    checks = {"validation": (x[~rows], y[~rows]), "n_validations": min(10, 1 + n_tuning_steps // 4)}
    yield "end to end", fit(x[rows], n_steps=n_tuning_steps, checkpoint_dir=checkpoint_dir, **gently, **checks)


def measures(vit, below, s, order):  # `below` holds the test images' tokens, before the layer
    batches = {"order": order, "batch_size": batch_size, "seed": s}
    features = proximal.in_batches(vit.features, below, labels=test_y, **batches)
    return {
        "accuracy": 100 * proximal.accuracy(vit, below, test_y, **batches),
        **proximal.class_distances(features, test_y)[["wasserstein", "relative"]].mean(),
        "compactness": proximal.compactness(features, test_y),
        "states_moved": float((below - test_z).norm() / test_z.norm()),
    }


# %% tags=["hide-input"]
# Train each model
results, histories = [], []
for name, s in [] if run.is_example else product(layers, seeds):
    options = {"trainable_blocks": trainable_blocks, "recompute": recompute, "mixed_precision": mixed_precision}
    vit = proximal.ProximalViT(backbone, list(pool), layer=layers[name], **options)
    for stage, curve in stages(vit, name, s):
        below = test_z if stage == "frozen" else proximal.in_batches(vit.states, test_x)
        case = {"configuration": name, "seed": s, "backbone": stage}
        for order in ("shuffled", "sorted", "single"):
            results.append(case | {"order": order} | measures(vit, below, s, order))
        if stage != "frozen":
            histories.append(curve.assign(configuration=name, seed=s))
    if checkpoint_dir:
        vit.save(Path(checkpoint_dir) / f"{name}-seed{s}.safetensors")

# %% tags=["hide-input"]
# Give the answer, and draw the runs
if results:
    tuned, history = pd.DataFrame(results), pd.concat(histories, ignore_index=True)
    run.table("end_to_end", tuned, main=True)
    run.table("learning_curves", history)
    means = tuned[tuned.backbone == "end to end"].pivot_table("accuracy", "order", "configuration")
    for order, note in {"shuffled": "as in use", "sorted": "which leak the labels"}.items():
        listed = ", ".join(f"{name} {means.loc[order, name]:.1f}%" for name in layers)
        run.answer(f"After {n_tuning_steps} updates end to end, on {order} batches, {note}: {listed}.")
    if n_tuning_steps < 20 or n_seeds < 2:
        run.answer("That is too little training to rank the models. Try -p n_tuning_steps 100 -p n_seeds 3.")

    figure, axes = plots.panels(2, size=(4.4, 2.9), sharey=True)
    for ax, (stage, part) in zip(axes, tuned.groupby("backbone", sort=False), strict=True):
        style = {"hue": "configuration", "dodge": True, "jitter": False, "size": 7, "alpha": 0.7}
        sns.stripplot(part, x="order", y="accuracy", legend=ax is axes[0], ax=ax, **style)
        ax.set(title=stage, xlabel="test batches", ylabel="test accuracy, %")
    plots.legend_above(figure)
    run.figure("end_to_end", figure, "Accuracy before and after the blocks learn. Each dot is a seed.", main=True)

    words = {"step": "update", "loss": "training loss", "validation_accuracy": "validation accuracy"}
    figure = plots.lines(history, "step", ["loss", "validation_accuracy"], hue="configuration", labels=words)
    run.figure("learning_curves", figure, "End-to-end training, with the spread over seeds.", main=True)

# %% tags=["worked-example", "hide-input"]
# Keep the lesson's own numbers
shares = {"no_layer": blame(no_layer), "with_layer": blame(layer), "donor": weights / weights.sum()}
run.table("blame", pd.DataFrame({name: column.numpy() for name, column in shares.items()}))

# %% tags=["hide-input"]
# Save the tables and figures
run.finish()

# %% [markdown] tags=["contents"]
# **Previous:** [Is it the same in another model?](06_compare_backbones.ipynb)
# **Next:** [Where should the layer go?](10_proximal_placement.ipynb)
