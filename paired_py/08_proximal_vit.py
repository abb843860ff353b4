# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Does mixing help, or leak the labels?
#
# Our ViT gets about one photograph in eight wrong. Here are some of its mistakes.
#
# In this chapter we give it the proximal layer, which lets each photograph borrow from the others in its batch. We will
# train it, test it on photographs that it has never seen, and watch almost every mistake disappear. Then you will have
# to decide whether to believe it. Read the code as you would a colleague's, because all the evidence will be on the
# page.

# %% tags=["parameters", "hide-input"]
# The settings of the worked example
data = "cifar10-sample"  # a manifest, folder, archive, label table or file of states
classes = None  # the classes to use, in order; all by default
model = None  # a Hub id or a local folder; by default ViT-Tiny on the sample and ViT-Base on other data
n_per_class = 60  # training images a class; None for all
n_test_per_class = 30  # held-out images a class; None for all
n_seeds = 3  # for the full study, as are the next five: repeats of every training run
batch_size = 64  # images that the layer mixes
n_iterations = 10  # steps of the fixed layer; the learnable one gets half
sparsity = 0.1  # the penalty, as a share of the tokens' mean squared length
n_steps = 150  # updates in training
learning_rates = [0.001, 0.003, 0.01]  # tried on the validation images
seed = 0  # decides every sample and shuffle
output_dir = None  # for tables and figures; results/<notebook> by default

# %% tags=["setup", "hide-input"]
# Imports, and `run`, the book's helper, which puts the photographs through the model
from itertools import product

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
import torch
from PIL import ImageOps

from clsgeo import ProximalLayer, plots, proximal
from clsgeo.notebook import Run

run = Run.start("08_proximal_vit", globals())
pool, held_out = run.train_and_test(final_norm=True)


def last_tokens(states):
    paths, labels = states.stack()
    return torch.tensor(paths[:, -1]), torch.tensor(labels)


train_tokens, train_labels = last_tokens(pool)
test_tokens, test_labels = last_tokens(held_out)

# %% tags=["hide-input"]
# Train a head with no proximal layer, as the lesson will, and draw some of its mistakes
names = [plots.plain(name) for name in pool.names.values()]
photos = [photo.convert("RGB").resize((64, 64)) for some in run.photos(held_out).values() for photo in some]
COLOURS = np.array([*plots.Palette({key: pool[key] for key in pool}).colours.values()])
RED, GREEN = "#d55e00", "#009e73"

before = proximal.ProximalViT(train_tokens.shape[1], names)
proximal.train(before, train_tokens, train_labels, batch_size=30, device="cpu")
first_opinion = before(test_tokens).detach().softmax(dim=1)
mistakes = np.flatnonzero(first_opinion.argmax(dim=1) != test_labels)

figure, [ax] = plots.panels(1, size=(9.5, 1.7))
for k, row in enumerate(mistakes[3::4][:8]):
    ax.imshow(photos[row], extent=(k, k + 0.9, 0, 0.9))
    ax.text(k + 0.45, 0.95, names[test_labels[row]], ha="center", size=11)
    ax.text(k + 0.45, -0.06, f"“{names[first_opinion[row].argmax()]}”", ha="center", va="top", color=RED, size=11)
ax.set(xlim=(0, 8), ylim=(-0.25, 1.1), xticks=[], yticks=[], frame_on=False)
run.show(figure, "Above each photograph is what it shows, and below it is what the model says.")

# %% [markdown]
# ## A head learns to read the blends
#
# Recall what the proximal layer does. It takes the last [CLS] tokens of a batch, and replaces each by a *blend*: a
# weighted sum of itself and of *donors*, the tokens that point its way. Behind the layer comes the *head*, a linear
# classifier that turns a blend into one score for each class.
#
# We leave the ViT's twelve blocks **frozen**, which means that training does not change them. Then each photograph's
# token need be computed only once, and the folded cells have done so. We have 600 photographs of ten classes to train
# on, and 300 others to test on. They are PyTorch's arrays, with a token in each row.

# %%
BATCH = 30  # photographs that go through the layer together
print(train_tokens.shape, test_tokens.shape)

# %% [markdown]
# To train the head we need a number that says how badly it is doing. Softmax turns its scores into probabilities. We
# take the probability that it gave to the true class, and use minus the logarithm of that, averaged over the batch, as
# the **loss**. A head that is sure and right has a loss of 0. One that spreads its bets evenly over ten classes has
# 2.3.
#
# Training is gradient descent again, this time on the loss. We draw a batch, let PyTorch work out which way each of
# the head's numbers should move, and move them a little. We call that an *update*, and keep the word "step" for what
# happens inside the layer.
#
# How far an update moves is set by the **learning rate**, `lr` in the code. The moving is done by *Adam*, a popular
# form of gradient descent that adjusts each number's move by how that number has been pushed lately.

# %%
layer = ProximalLayer()  # ten steps, as in the last chapter
head = torch.nn.Linear(train_tokens.shape[1], len(names))
torch.nn.init.zeros_(head.weight)
torch.nn.init.zeros_(head.bias)
optimiser = torch.optim.Adam(head.parameters(), lr=0.003)  # lr is the learning rate

rng, losses = np.random.default_rng(0), []
for _ in range(200):
    batch = rng.permutation(len(train_tokens))[:BATCH]
    scores = head(layer(train_tokens[batch]))
    loss = torch.nn.functional.cross_entropy(scores, train_labels[batch])  # PyTorch's name for our loss
    optimiser.zero_grad()
    loss.backward()  # which way should each number move?
    optimiser.step()  # move it
    losses.append(loss.item())
print(f"the loss at the first update: {losses[0]:.1f}, and over the last twenty: {np.mean(losses[-20:]):.1f}")

# %% [markdown]
# The head has learned. The layer has not, since it has nothing to learn, and so we call it the *fixed* layer.
#
# ## The layer can learn too
#
# The layer is only a chain of sums and products, so PyTorch can just as well work out how a number *inside* it should
# move. The paper's **learnable layer** puts two new things into each step. One is a factor on the step size. The other
# is a matrix `R`, of 30 by 30, with a row and a column for each place in the batch.
#
# Until now, each token chose its donors to fill its own leftover. With `R`, it aims at a weighted sum of all the
# leftovers. If `R[3, 0]` is 0.1, the token in place 0 also goes after a tenth of the leftover in place 3. You may
# wonder what that can learn, when photographs take their places at random. No pair of places is special, so it can
# usefully learn only what holds for all of them, such as "go harder after your own leftover". Here is the last
# chapter's function with those two changes.


# %%
def learnable_blends(tokens, factors, matrices):
    Z = tokens.T  # a token in each column
    step_size = 1 / torch.linalg.matrix_norm(Z, 2) ** 2
    penalty = 0.1 * (Z**2).sum(dim=0).mean()
    W = torch.zeros(len(tokens), len(tokens))
    for factor, R in zip(factors, matrices, strict=True):  # one of each for every step
        usefulness = Z.T @ (Z - Z @ W) @ R  # new: R
        W = torch.relu(W + factor * step_size * (usefulness - penalty))  # new: factor. relu is max(0, ...)
    return (Z @ W).T


# %% [markdown]
# Each factor starts at 1, and each `R` as the identity matrix, which changes nothing. So it begins as the fixed layer,
# and training takes it from there. The hope is that better steps can be fewer, and it gets five in place of ten.
#
# That makes three models to compare, which the paper calls ViT (no layer), ViT+Prox (the fixed layer) and
# ViT+LearnableProx. The library's `configurations` lists their layers, `ProximalViT` puts a head behind a layer, and
# `train` is our loop, with updates that grow gentler towards the end. (Its `n_steps` counts updates. The library calls
# the layer's steps `n_iterations`.)

# %%
models = {}
for name, its_layer in proximal.configurations(batch_size=BATCH).items():
    vit = proximal.ProximalViT(train_tokens.shape[1], names, layer=its_layer)
    proximal.train(vit, train_tokens, train_labels, n_steps=200, batch_size=BATCH, device="cpu")
    models[name] = vit.requires_grad_(False)  # training is over

[learned] = models["ViT+LearnableProx"].layers.values()
# The library stores the factors as logarithms, and calls the matrices R preconditioners
factors, matrices = learned.log_steps.exp(), learned.preconditioners
ours = learnable_blends(test_tokens[:BATCH], factors, matrices)
print("the five factors:", [round(factor, 1) for factor in factors.tolist()])
print("our function agrees with the library:", torch.allclose(ours, learned(test_tokens[:BATCH]), atol=1e-3))

# %% [markdown]
# The factors have grown, so the layer has learned to take longer steps, as if to make up for having fewer.
#
# ## The mistakes all but vanish
#
# Now for the test. We cut the 300 test photographs into batches, collect each model's guesses, and count how many are
# right.


# %%
def guesses(vit, tokens):
    scores = [vit(batch) for batch in tokens.split(BATCH)]
    return torch.cat(scores).argmax(dim=1)


def accuracy(vit, tokens, labels):
    return (guesses(vit, tokens) == labels).float().mean().item()


for name, vit in models.items():
    print(f"{name:18} {accuracy(vit, test_tokens, test_labels):.1%}")

# %% tags=["hide-input"]
# Draw every mistake of the plain ViT, and what the fixed layer makes of it
second_opinion = guesses(models["ViT+Prox"], test_tokens)
figure, [ax] = plots.panels(1, size=(9.6, 3.1))
for k, row in enumerate(mistakes[:36]):
    mended, left, bottom = second_opinion[row] == test_labels[row], k % 12, -1.25 * (k // 12)
    tile = ImageOps.expand(photos[row], 6, GREEN if mended else RED)
    ax.imshow(tile, extent=(left, left + 0.9, bottom, bottom + 0.9))
    ax.text(left + 0.45, bottom - 0.2, f"{'✓' if mended else '✗'} {names[second_opinion[row]]}", ha="center", size=8)
ax.set(xlim=(0, 12), ylim=(-2.8, 0.95), xticks=[], yticks=[], frame_on=False)
run.show(figure, "The plain ViT's mistakes, each with the answer of ViT+Prox. A tick and a green frame mean right.")

# %% [markdown]
# This is a spectacular result. The fixed layer has removed nine mistakes in ten, and the learnable one does better
# still, with half the steps. Some of these photographs are hard even for a person.
#
# ## Stop here, and ask why
#
# When a result is this good, the next job is to try to break it. Here is what we know. No test photograph was used in
# training. The function `guesses` is never given a label. All three models read the very same tokens, and the fixed
# layer adds no learned numbers at all. So where did the new knowledge come from?
#
# Take a minute over it before you read on.
#
# <details><summary>A hint</summary>
#
# A photograph's blend depends on which others share its batch. Who decided that, in training? And who decided it in the
# test?
# </details>
#
# ## One doubtful cat gives it away
#
# When an average is puzzling, look at one case. We take a cat that the plain ViT calls a dog, though not by much. The
# folded cell has found one, in row `doubtful` of the test photographs.

# %% tags=["hide-input"]
# Find the cat that most narrowly passes for a dog
cat, dog = (names.index("cat"), names.index("dog")) if {"cat", "dog"} <= set(names) else (0, 1)
cats = np.flatnonzero(test_labels == cat)
doubtful = max(cats, key=lambda row: (first_opinion[row].argmax().item() == dog, first_opinion[row, cat].item()))

# %% [markdown]
# Let us find the batch in which it was tested, and ask the model about it there. The figure adds its largest donors,
# from its column of the layer's weights.


# %%
def batch_of(row, order):  # the rows that share a batch, when the photographs are tested in this order
    return next(batch for batch in order.split(BATCH) if row in batch)


def opinion(vit, row, batch):
    probabilities = vit(test_tokens[batch]).softmax(dim=1)
    return probabilities[batch == row][0]


as_stored = torch.arange(len(test_tokens))  # 0, 1, 2, ...: the order that we used
its_batch = batch_of(doubtful, as_stored)
for name in ("ViT", "ViT+Prox"):
    p = opinion(models[name], doubtful, its_batch)
    print(f"{name:9} {names[cat]} {p[cat]:.0%}, {names[dog]} {p[dog]:.0%}")


# %% tags=["hide-input"]
# Draw its donors, and its whole batch
def draw_case(batch):
    place = batch.tolist().index(doubtful)
    weights = ProximalLayer().coefficients(test_tokens[batch])[:, place]
    largest = [place, *(i for i in weights.argsort(descending=True).tolist() if i != place and weights[i] > 0)][:8]
    figure, (top, bottom) = plt.subplots(2, figsize=(9.5, 3.9), height_ratios=(1, 1.05))
    for k, i in enumerate(largest):
        top.imshow(ImageOps.expand(photos[batch[i]], 4, "black" if k else "gold"), extent=(k, k + 0.8, 0, 0.8))
        top.text(k + 0.4, 0.85, f"{weights[i]:.2f} ×", ha="center", size=11)
        top.text(k + 0.4, -0.06, names[test_labels[batch[i]]] if k else "itself", ha="center", va="top", size=11)
    for k, row in enumerate(batch.tolist()):
        frame = "gold" if k == place else "black" if k in largest else "white"
        bottom.imshow(
            ImageOps.expand(photos[row], 7, frame), extent=(k % 15, k % 15 + 0.97, -(k // 15), 0.97 - k // 15)
        )
    top.set(xlim=(0, 7.8), ylim=(-0.3, 1.05), xticks=[], yticks=[], frame_on=False)
    bottom.set(xlim=(0, 15), ylim=(-1, 1), xticks=[], yticks=[], frame_on=False)
    top.set_title("Its largest donors", loc="left", size="large")
    bottom.set_title("Its whole batch", loc="left", size="large")
    return figure


run.show(draw_case(its_batch), "The doubtful photograph is framed in gold, and its largest donors in black.")

# %% [markdown]
# Every donor is a cat. At first that looks like good judgement, until you see the rest of the batch. *There was nobody
# else to borrow from.*
#
# Our test photographs are stored class by class, thirty of each, and `tokens.split(30)` cut them up as they lay. Each
# batch held one class. We will call such batches **sorted**. Someone had to know every label to sort them, so the
# labels did reach the model after all, through the order of the photographs. When information about the answers gets
# into a test by a side door, it is called a **leak**.
#
# It is an easy slip to make. Photographs are usually kept in one folder for each class, and the usual advice is to
# shuffle them for training and not to bother for testing. For an ordinary model that is harmless, since it treats each
# photograph alone.
#
# Photographs that really need naming do not arrive sorted. Let us put the same cat in a **shuffled** batch, whose
# members are drawn at random.

# %%
shuffled = torch.tensor(np.random.default_rng(0).permutation(len(test_tokens)))
fair_batch = batch_of(doubtful, shuffled)

p = opinion(models["ViT+Prox"], doubtful, fair_batch)
print(f"ViT+Prox  {names[cat]} {p[cat]:.0%}, {names[dog]} {p[dog]:.0%}")

# %% tags=["hide-input"]
# Draw its donors in that batch
run.show(draw_case(fair_batch), "The same photograph and the same model, among companions drawn at random.")

# %% [markdown]
# Now the layer has a real choice, and it chooses by the token, which is all that it can see. This token lies between
# cat and dog, so it borrows from cats and dogs alike. Its doubt is left as it was, and it is called a dog again.
#
# ## Shuffle the test, and the gain is gone
#
# One cat could be a fluke. So we repeat the whole test with the photographs shuffled, twenty times over, since the
# result now depends on the luck of the deal.

# %%
rng = np.random.default_rng(0)
orders = [rng.permutation(len(test_tokens)) for _ in range(20)]

for name, vit in models.items():
    fair = [accuracy(vit, test_tokens[order], test_labels[order]) for order in orders]
    print(f"{name:18} {np.mean(fair):.0%} on average; worst {min(fair):.0%}, best {max(fair):.0%}")

# %% [markdown]
# The plain ViT does not care about the order. Both layers have lost their whole gain: here the fixed one is about
# level with it, and the learnable one a little below. We changed neither the models nor the photographs.
#
# The slider shows the way down. Each row is one batch, each square a photograph in the colour of its class, and each
# cross a mistake. Drag it to shuffle more and more of the photographs.


# %% tags=["hide-input"]
# Draw the batches, from sorted to shuffled
def partly_shuffled(percent):
    order, moved = as_stored.clone(), shuffled[: len(shuffled) * percent // 100]
    order[moved.sort().values] = moved
    return order


def draw_batches(percent):
    figure, axes = plt.subplots(1, 2, figsize=(9.6, 2.3), layout="none")
    figure.subplots_adjust(left=0.04, right=0.99, bottom=0.1, top=0.86, wspace=0.06)
    order = partly_shuffled(percent)
    down, across = np.divmod(np.arange(len(order)), BATCH)
    for ax, name in zip(axes, ("ViT", "ViT+Prox"), strict=True):
        wrong = (guesses(models[name], test_tokens[order]) != test_labels[order]).numpy()
        ax.scatter(across, down, s=85, marker="s", c=COLOURS[test_labels[order]], alpha=0.45, linewidth=0)
        ax.plot(across[wrong], down[wrong], "kx", markersize=6, markeredgewidth=1.8)
        ax.set(xticks=[], yticks=[], frame_on=False, xlim=(-0.6, BATCH - 0.4), ylim=(down[-1] + 0.5, -0.5))
        ax.set_title(f"{name}: {wrong.sum()} mistakes with {percent}% shuffled", size="large")
    axes[0].set_ylabel("a batch in each row")
    return figure


caption = "The test batches, without the layer and with it. A colour is a class, and a cross is a mistake."
run.slider(draw_batches, [0, 10, 25, 50, 75, 100], "percent shuffled", caption, start=25)

# %% [markdown]
# On the left the same mistakes just move about. On the right they come back as the rows get mixed. While most of a row
# is one class, its members are pulled towards that class. That rescues those who belong to it, and so most of the
# crosses that remain are on the strays.
#
# ### Your turn: cheat without the layer
#
# If the gain comes from the sorting, we should be able to get it with no proximal layer at all. Write
# `follow_the_crowd`. It is given the plain ViT's guesses for one batch, and returns the same number of guesses, all
# changed to the commonest one. `torch.bincount` counts how often each number occurs.


# %% tags=["hide-input"]
# Checks your answer
def check_follow_the_crowd(follow_the_crowd):
    found = follow_the_crowd(torch.tensor([7, 2, 2, 9, 2, 8, 7]))
    if found is None:
        return "Not written yet."
    if not isinstance(found, torch.Tensor) or found.shape != (7,):
        return "Return a tensor with one guess for each photograph. torch.full_like can make it."
    if len(found.unique()) > 1:
        return "Every photograph of the batch should get the same guess."
    sentences = {
        2: "Right.",
        3: "That is how often the commonest guess occurs. Use argmax to find which guess it is.",
        7: "That is the first guess, or the middle one. We want the one that occurs most often.",
    }
    return sentences.get(found[0].item(), "Not yet. Count the guesses, and take the argmax of the counts.")


# %%
def follow_the_crowd(batch_guesses):
    pass  # two lines


def crowd_accuracy(order):
    plain = guesses(models["ViT"], test_tokens[order])
    changed = torch.cat([follow_the_crowd(batch) for batch in plain.split(BATCH)])
    return (changed == test_labels[order]).float().mean().item()


print(verdict := check_follow_the_crowd(follow_the_crowd))
if verdict == "Right.":
    print(f"sorted: {crowd_accuracy(as_stored):.0%}, shuffled: {crowd_accuracy(shuffled):.0%}")

# %% [markdown]
# <details><summary>A solution</summary>
#
# ```python
# def follow_the_crowd(batch_guesses):
#     commonest = torch.bincount(batch_guesses).argmax()
#     return torch.full_like(batch_guesses, commonest)
#
#
# print(f"sorted: {crowd_accuracy(as_stored):.0%}, shuffled: {crowd_accuracy(shuffled):.0%}")
# ```
#
# On sorted batches your two lines score 100%, and beat both layers. On shuffled ones they get about one photograph in
# five. A test that gives full marks to so useless a rule cannot tell us that any rule is good.
# </details>
#
# ## The model can name a photograph that is not there
#
# Here is the plainest proof. We make a blank token, the average of all the training tokens, which belongs to no class.
# We slip it into each sorted batch in place of the first photograph, and ask the model what it shows.

# %%
blank = train_tokens.mean(dim=0)

for tokens, labels in zip(test_tokens.split(BATCH), test_labels.split(BATCH), strict=True):
    with_blank = torch.vstack([blank, tokens[1:]])
    guess = guesses(models["ViT+Prox"], with_blank)[0]
    print(f"batch: {names[labels[0]]:12} the blank is called: {names[guess]}")

# %% [markdown]
# Ten out of ten, without seeing the photograph. The answer came from the company.
#
# Could we keep the gain, and sort the batches honestly? We do not know the labels of new photographs, but we do have
# the plain ViT's guesses, and most of those are right. Let us sort by them.

# %%
by_guess = guesses(models["ViT"], test_tokens).argsort(stable=True)
for name, vit in models.items():
    print(f"{name:18} {accuracy(vit, test_tokens[by_guess], test_labels[by_guess]):.0%}")

# %% [markdown]
# We are back within a point or so of where we began. A cat that was guessed to be a dog is now filed with the dogs, who
# will hardly talk it out of that. Sorting helped only because it knew what the model did not.
#
# There is a general reason to expect this. Companions that were drawn at random have nothing to do with our photograph,
# so they hold no news about its label. At best they are a few more examples of what photographs look like, and training
# has already shown the model hundreds of those. It is different when photographs arrive together *because* they belong
# together, like the frames of one video. Then the company is real evidence, and it is fair to use it.
#
# ### Your turn: a test for any model
#
# You will not always know what is inside a model. Write `minds_its_company`, which is given a model and some tokens. It
# returns `True` if the scores that the model gives to the whole batch differ from those that it gives to each token in
# a batch of its own. Rounding causes tiny differences in any model, so compare with `torch.allclose(a, b, atol=1e-3)`.


# %% tags=["hide-input"]
# Checks your answer
def check_minds_its_company(minds_its_company):
    tokens, shapes = torch.tensor([[0.0, 1.0], [2.0, 0.0], [1.0, 5.0]]), []
    if minds_its_company(lambda z: shapes.append(z.ndim) or z, tokens) is None:
        return "Not written yet."
    if set(shapes) != {2}:
        return "A batch of one is still a table, with one row. tokens.split(1) makes such batches."
    alone, rounding, mixing = (lambda z: 2 * z), (lambda z: z + 1e-5 * len(z)), (lambda z: z + z.mean(dim=0))
    sentences = {
        (False, False, True): "Right.",
        (True, True, False): "That is the wrong way round. Return True when the scores are not close.",
        (False, True, True): "You took rounding for mixing. Allow a difference of 1e-3.",
        (False, False, False): "A model that mixes got past you. Compare its scores, batched and one at a time.",
    }
    found = tuple(bool(minds_its_company(vit, tokens)) for vit in (alone, rounding, mixing))
    return sentences.get(found, "Not yet. Join the single scores with torch.cat, and compare them with vit(tokens).")


# %%
def minds_its_company(vit, tokens):
    pass  # about three lines


print(verdict := check_minds_its_company(minds_its_company))
if verdict == "Right.":
    print({name: minds_its_company(vit, test_tokens[:BATCH]) for name, vit in models.items()})

# %% [markdown]
# <details><summary>A solution</summary>
#
# ```python
# def minds_its_company(vit, tokens):
#     together = vit(tokens)
#     alone = torch.cat([vit(one) for one in tokens.split(1)])
#     return not torch.allclose(together, alone, atol=1e-3)
# ```
#
# It clears the plain ViT, and catches both layers. It would also catch a commoner culprit: batch normalisation, a part
# of many image models, mixes its batch if you forget to switch the model from training to testing. Whenever this
# function says `True`, shuffle your test.
# </details>
#
# ## With every block trained, the story is the same
#
# Our lesson was small, and its blocks were frozen. Perhaps a ViT that can adapt to the layer would find a real use for
# it. So we also made long runs in which every block learns, on photographs from the paper's four collections.
# *Flowers* has kinds of flower, *15-Scene* has fifteen kinds of place, *Mini-ImageNet* has a hundred kinds of animal
# and object, and *CIFAR-10* is the source of our own photographs.
#
# Beside sorted and shuffled batches we tested **single** ones, of one photograph each, where nothing can mix. The bar
# through each mark is a *95% interval*: the range of gains that fit the result, allowing for luck in which photographs
# were tested. If it crosses zero, there may be no gain at all.

# %% tags=["worked-example", "hide-input"]
# Show the result of the long runs
run.from_record(
    "table-1", "Each layer's gain over the plain ViT, with 95% intervals, for three ways to batch the test."
)

# %% [markdown] tags=["worked-example"]
# The solid line at zero is the plain ViT, and the dotted line is the gain that the paper reports. With shuffled or
# single batches, the layers stay within a point of the plain ViT, and every interval crosses zero. On three collections
# the intervals also end well below the paper's gain. On CIFAR-10 its gain is so small that we could not have seen it.
#
# Now sort the same photographs, and give them to the same trained models. A large gain appears on all four, just as in
# our lesson.
#
# > **What the paper says.** Prox's Eq. 13 is the learnable layer, and its Algorithm 1 the whole model. Its Table 1
# > reports that both layers raise the accuracy of a larger ViT by about two points on three collections, to nearly 100%
# > on two of them, and by less on CIFAR-10. [We find gains](../docs/reproduction.md#accuracy) on sorted test batches,
# > and not on shuffled ones. The paper does not say how its test batches were formed. So [the
# > order](../docs/reproduction.md#why-the-order-matters) is one possible explanation of its table, and we do not know
# > that it is the true one.
#
# ## What to take away
#
# - If a model lets the members of a batch meet, the order of the test is part of its input. Sorted batches hand it the
#   labels.
# - Test such a model on batches like those that it will meet in use. Usually that means shuffled, or single. Say which
#   you used.
# - On shuffled batches, the proximal layer gave us no gain, whether fixed or learned.
# - When a result looks too good, follow one example through the model, and try a blank input. If the blank is named
#   rightly, the answer is coming from somewhere else.
#
# The library's `proximal.accuracy` shuffles unless you ask for another `order`. To test the layer on your own
# photographs, run `clsgeo run 08 --data FOLDER`.
#
# Next, [What does mixing do to the clouds?](09_proximal_geometry.ipynb) asks how classes can draw together and yet be
# no easier to tell apart. The appendix [Can the blocks learn to use the layer?](08b_end_to_end.ipynb) unfreezes the
# ViT. For the many other side doors, read Kapoor and Narayanan, [*Leakage and the Reproducibility Crisis in ML-based
# Science*](https://arxiv.org/abs/2207.07048).

# %% [markdown] tags=["study"]
# ## The full study
#
# You can stop here. The folded cells write the report of `clsgeo run 08`, which repeats the comparison more carefully.
# Each model is trained three times, each time with another *seed*, the number that decides the random draws. It takes
# the learning rate that does best on *validation images*, a fifth of the training photographs that is set aside for
# making choices. The batches hold 64, as in the paper.

# %% tags=["hide-input"]
# Train each model at each learning rate, and keep the rate that does best on the validation images
layers = proximal.configurations(n_iterations, sparsity=sparsity, batch_size=batch_size)
seeds = range(seed, seed + n_seeds)
trained, rows = {}, []
for s in seeds:
    training, validation = map(last_tokens, pool.split(0.8, s, run.setting("join_copies")))
    for name, rate in product(layers, learning_rates):
        trained[name, rate, s] = vit = proximal.ProximalViT(train_tokens.shape[1], list(pool), layer=layers[name])
        batches = {"batch_size": batch_size, "seed": s}
        proximal.train(vit, *training, n_steps=n_steps, learning_rate=rate, device=run.device, **batches)
        rows.append((name, rate, s, 100 * proximal.accuracy(vit, *validation, **batches)))
tried = pd.DataFrame(rows, columns=["configuration", "learning_rate", "seed", "accuracy"])
rates = tried.pivot_table("accuracy", "configuration", "learning_rate").round(6).idxmax(axis=1)

# %% tags=["hide-input"]
# Test each on shuffled, single and sorted batches
rows = []
for name, s, order in product(layers, seeds, ("shuffled", "single", "sorted")):
    batches = {"order": order, "batch_size": batch_size, "seed": s}
    rows.append(
        (name, s, order, 100 * proximal.accuracy(trained[name, rates[name], s], test_tokens, test_labels, **batches))
    )
results = pd.DataFrame(rows, columns=["configuration", "seed", "order", "accuracy"])
run.table("accuracy", results, main=True)
run.table("validation", tried)

by_seed = results.pivot_table("accuracy", ["order", "seed"], "configuration")[list(layers)]
gains = by_seed.sub(by_seed["ViT"], axis=0)
run.answer(f"The plain ViT is right for {by_seed['ViT'].mean():.0f}% of {len(test_labels)} held-out images.")
for order, note in {"shuffled": "as in use", "sorted": "which leak the labels"}.items():
    changes = []
    for name, gain in gains.loc[order].drop(columns="ViT").items():
        spread = f" ({gain.min():+.1f} to {gain.max():+.1f} over {n_seeds} seeds)" if n_seeds > 1 else ""
        changes.append(f"{gain.mean():+.1f} points for {name}{spread}")
    run.answer(f"On {order} batches, {note}, the change is {', and '.join(changes)}.")

# %% tags=["hide-input"]
# Draw the accuracies
figure, [ax] = plots.panels(1, size=(6.5, 3))
sns.stripplot(results, x="order", y="accuracy", hue="configuration", dodge=True, jitter=False, size=7, alpha=0.7, ax=ax)
ax.set(xlabel="test batches", ylabel="test accuracy, %")
plots.legend_above(figure)
run.figure("accuracy", figure, "Accuracy with frozen blocks. Each dot is a seed; all share one test set.", main=True)

# %% [markdown] tags=["worked-example"]
# On shuffled batches both layers now lose a point or so. The fixed one, which drew level in the lesson, is behind with
# every seed.
#
# The sorted gain is smaller than in the lesson, because a batch of 64 spans three of our small classes. In a test set
# with hundreds of photographs a class, most sorted batches hold one class, as ours of thirty did.

# %% tags=["hide-input"]
# Save the tables and figures
run.finish()

# %% [markdown] tags=["contents"]
# **Previous:** [Can images rebuild each other?](07_proximal_operator.ipynb)
# **Next:** [What does mixing do to the clouds?](09_proximal_geometry.ipynb)
