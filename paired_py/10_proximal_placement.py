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
# The proximal layer replaces each [CLS] token by a blend of those in its batch. So far it has come after the ViT's last
# block. But there is a [CLS] token after every block, so it could go anywhere. If photographs compared notes early, the
# later blocks might build on what they had learned.
#
# Here is one truck's blend when the layer comes after block 2, and when it comes after block 12. The late layer finds
# other trucks. The early one borrows the same small amount from everybody. We will find out why, and why it does so
# little harm.

# %% tags=["parameters", "hide-input"]
# The settings of the worked example
data = "cifar10-sample"  # a manifest, folder, archive, label table or file of states
classes = None  # the classes to use, in order; all by default
model = None  # a Hub id or a local folder; by default ViT-Tiny on the bundled sample, and ViT-Base on other data
n_per_class = 20  # for the full study, as is most of the rest: training images a class; None for all
n_test_per_class = 10  # held-out images a class; None for all
n_seeds = 1  # repeats of every training run
batch_size = 64  # images that the layer mixes
n_iterations = 10  # steps of the fixed layer; the learnable one gets half
sparsity = 0.1  # the penalty, as a share of the tokens' mean squared length
n_steps = 150  # updates of the head
n_tuning_steps = 1  # further updates through the blocks, of the head and all the layers
trainable_blocks = 0  # how many of the last blocks learn in those updates too
mixed_precision = False  # run the blocks in bfloat16: faster if the processor has it, slower if not
try_repair = False  # also train every placement with layers that leave the batch's mean alone
image_size = 160  # the side of the square that the model sees; None for its own
seed = 0  # decides every sample and resample
output_dir = None  # for tables and figures; results/<notebook> by default

# %% tags=["setup", "hide-input"]
# Imports, and `run`, the book's helper, which puts the photographs through the model
from functools import lru_cache
from itertools import product

import numpy as np
import pandas as pd
import seaborn as sns
import torch

from clsgeo import ProximalLayer, plots, proximal
from clsgeo.notebook import Run

run = Run.start("10_proximal_placement", globals())
backbone = run.backbone().requires_grad_(False)
depth = backbone.depth

# %% tags=["hide-input"]
# Take a batch of thirty photographs, and draw one's largest donors after an early block and after the last
states = run.states(n_per_class=6)
keys = [key for key in ("truck", "ship", "frog", "cat", "dog") if key in states]
batch = states.select(keys if len(keys) > 1 else list(states)[:5])
paths, labels = batch.stack()
names = [plots.plain(name) for name in batch.names.values()]
photos = [photo.convert("RGB").resize((64, 64)) for some in run.photos(batch).values() for photo in some]
early, middle = min(2, depth), (depth + 1) // 2

figure, axes = plots.panels(2, columns=1, size=(9.5, 1.8))
for ax, block in zip(axes, (early, depth), strict=True):
    weights = ProximalLayer().coefficients(paths[:, block - 1]).numpy()[:, 0]
    lenders = [i for i in np.argsort(-weights) if i and weights[i] > 0]
    for k, i in enumerate([0, *lenders[:6]]):
        ax.imshow(photos[i], extent=(k, k + 0.8, 0, 0.8))
        ax.text(k + 0.4, 0.85, f"{weights[i]:.2f} ×", ha="center", size=11)
        ax.text(k + 0.4, -0.06, names[labels[i]] if k else "itself", ha="center", va="top", size=10)
    ax.text(7, 0.4, f"+ {len(lenders[6:])} more,\n   {weights[lenders[6:]].sum():.2f} in all", va="center", size=10)
    ax.set(xlim=(0, 8), ylim=(-0.3, 1.05), xticks=[], yticks=[], frame_on=False)
    ax.set_title(f"After block {block}", loc="left", size="large")
run.show(figure, "One photograph's largest donors, in a batch of thirty, for two places of the layer.")

# %% [markdown]
# ## Early tokens all point the same way
#
# Let us run the ViT one block at a time on this batch, and keep all that it computes. Each photograph has many tokens:
# [CLS] comes first, and the patches follow. (To save time the photographs are a little smaller than usual, with 100
# patches.)

# %%
pixels = backbone.pixels(run.images(batch))

plain = {0: backbone.embed(pixels)}  # plain[t] holds all the tokens after block t
for t in range(1, depth + 1):
    plain[t] = backbone.block(t, plain[t - 1])
plain[depth].shape  # (photographs, tokens, numbers in a token)

# %% [markdown]
# The layer picks a token's *donors*, the tokens that go into its blend, by whether they point its way. So let us see
# how much the directions differ. We scale each [CLS] token to length 1, and take the dot product of every pair: 1 means
# the same direction, and 0 a right angle.
#
# We also measure how much of the differences between the photographs survives the layer. Here we measure the
# **spread** of a batch as the average distance from its [CLS] tokens to their centre.


# %%
def agreement(cls):
    directions = cls / cls.norm(dim=1, keepdim=True)
    return (directions @ directions.T).mean().item()


def spread(cls):
    return (cls - cls.mean(dim=0)).norm(dim=1).mean().item()


layer = ProximalLayer()
for t in (early, middle, max(1, depth - 2), depth):
    cls = plain[t][:, 0]
    kept = spread(layer(cls)) / spread(cls)
    print(f"block {t:2}: the average dot product is {agreement(cls):.2f}, and the layer keeps {kept:.0%} of the spread")

# %% [markdown]
# [CLS] starts out the same for every photograph, and the first blocks add only a little to it. So early tokens all
# point nearly the same way, and each is as good a donor as any other. Every blend is then close to the batch's
# average, but about a tenth shorter: the layer's penalty holds the weights down, and in the opening picture they add
# up to about 0.9. An early layer does not let the photographs compare notes: it rubs their notes out.
#
# A blend can help only if it is made of the right photographs. So for each place, let us ask how much of all that is
# borrowed comes from *classmates*, the other photographs of the borrower's own class. We leave out what a photograph
# keeps of itself. A layer that chose its donors blindly would still hit some classmates, so we work that share out too.


# %%
def from_classmates(weights):
    borrowed = weights.clone().fill_diagonal_(0)  # column j holds what photograph j takes from the others
    same_class = torch.tensor(labels[:, None] == labels[None, :])
    return (borrowed[same_class].sum() / borrowed.sum()).item()


blind = torch.ones(len(labels), len(labels))
print(f"blindly:  {from_classmates(blind):.0%} comes from classmates")
for t in (early, middle, max(1, depth - 2), depth):
    weights = layer.coefficients(plain[t][:, 0])
    print(f"block {t:2}: {from_classmates(weights):.0%} comes from classmates")

# %% [markdown] tags=["worked-example"]
# The opening picture was typical. After block 2 the layer chooses no better than blindly, and only at the very end does
# it borrow mostly from classmates.

# %% [markdown]
# ## The later blocks read the photograph again
#
# That sounds fatal. To see whether it is, we put the layer in after one block, and let the remaining blocks run. The
# layer changes only [CLS], and leaves the patches' tokens as they are. After each block we measure how far [CLS] is
# from where it would have been without the layer, in units of the spread.


# %%
def damage_after(place, layer):
    tokens = plain[place].clone()
    tokens[:, 0] = layer(tokens[:, 0])
    damage = {}
    for t in range(place, depth + 1):
        if t > place:
            tokens = backbone.block(t, tokens)
        moved = (tokens[:, 0] - plain[t][:, 0]).norm(dim=1).mean().item()
        damage[t] = moved / spread(plain[t][:, 0])
    return damage


damages = {place: damage_after(place, layer) for place in sorted({early, middle, max(1, depth - 2), depth})}
for place, damage in damages.items():
    print(f"layer after block {place:2}: {damage[place]:.2f} at once, and {damage[depth]:.2f} at the end")

# %% tags=["hide-input"]
# Draw the damage, block by block
figure, [ax] = plots.panels(1, size=(7.5, 3.4))
for place, damage in damages.items():
    [line] = ax.plot(list(damage), list(damage.values()), "o-", label=f"layer after block {place}")
    ax.plot(place, damage[place], "*", markersize=16, color=line.get_color())
ax.set(xlabel="block", ylabel="how far [CLS] has moved, in spreads", xticks=range(1, depth + 1), ylim=(0, None))
ax.legend()
plots.legend_above(figure)
run.show(figure, "Each line starts at a star, where the layer acts, and follows its effect through the later blocks.")

# %% [markdown]
# Moving every token to the batch's average would count as exactly 1. After block 2 the layer does more than that,
# because it also shortens the tokens by a tenth. They are so alike there that a tenth of their length is about a whole
# spread.
#
# But the damage heals. In each block, attention lets [CLS] read the patches afresh, and the patches still know what
# they show. What the new blocks write soon outweighs what the layer rubbed out. The earlier the layer, the more blocks
# there are to undo its work.
#
# Block 10 leaves the largest mark, since the layer there still rubs out much, and only two blocks remain. After block
# 12 nothing is undone. But by then the tokens point different ways, so the layer picks its donors well and moves the
# tokens less.
#
# ### Your turn: rub it all out
#
# If that is right, the early [CLS] token should hardly matter at all. Write `forget`, a layer that is given the batch's
# [CLS] tokens, one in each row, and replaces every one of them by their average. Guess first how much damage it will
# have done by the end.


# %% tags=["hide-input"]
# Checks your answer
def check_forget(forget):
    found = forget(torch.tensor([[0.0, 2.0], [1.0, 6.0], [5.0, 1.0]]))
    if found is None:
        return "Not written yet."
    if np.shape(found) != (3, 2):
        return "Return a row for each photograph. expand_as(cls) repeats one row to fill the shape of cls."
    if not torch.equal(found[0], found[1]):
        return "Every photograph should get the same token. Average over the photographs, with dim=0."
    return "Right." if found[0].tolist() == [2, 3] else "Not yet. Each row should be the average of all the rows."


# %%
def forget(cls):
    pass  # one line


print(verdict := check_forget(forget))
if verdict == "Right.":
    for place in (early, depth):
        print(f"forgetting after block {place:2}: {damage_after(place, forget)[depth]:.2f} at the end")

# %% [markdown]
# <details><summary>A solution</summary>
#
# ```python
# def forget(cls):
#     return cls.mean(dim=0).expand_as(cls)
# ```
#
# After block 2 the damage at the end is under a tenth of the spread, although [CLS] had lost all that it knew about
# its photograph. That is even less than the proximal layer left, for `forget` does not shorten the average. After
# block 12 it is exactly 1, for no block is left to repair it. So when an early layer does no harm, that is no sign
# that it does any good. Forgetting everything does no harm either.
# </details>

# %% [markdown] tags=["worked-example"]
# ## The layer pays only at the end, and only on sorted batches
#
# We can now make a prediction. An early layer should neither help nor hurt, since its work is undone. Only a layer
# after block 12 both chooses its donors well and hands its blends straight to the head. And we know from [Does mixing
# help, or leak the labels?](08_proximal_vit.ipynb) when such a layer helps: only if the test batches are sorted by
# class, which gives the labels away. So on fairly shuffled batches, no placement should gain.
#
# To check that takes a thousand test photographs or more, and a trained model for each placement, so here are our long
# runs. They use Mini-ImageNet, a collection of a hundred kinds of animal and object.
#
# Each row is one placement, named by its blocks: "1 6 12" has a layer after each of those three, and "all" has one
# after every block. The triangle is our gain, and its bar, a 95% interval, shows how far luck in the test photographs
# could have moved it. The cross is the gain that the paper reports. It does not say how its test batches were formed,
# so the same crosses appear in both panels.

# %% tags=["worked-example", "hide-input"]
# Show the long runs
run.from_record("placement", "Each placement's gain over the plain ViT on Mini-ImageNet, with 95% intervals.")

# %% [markdown] tags=["worked-example"]
# Start with the shuffled batches, on the left, where a mark to the right of zero would be a gain. The early layers sit
# near zero, as we predicted, and so does block 12. We did not predict that block 10 would do harm, although it left the
# largest mark in our small trial above. Training has not mended that, and many layers together do more harm still.
#
# Now look at the sorted batches, on the right. The early layers have not moved: the labels are there to be taken, but
# whatever an early layer takes is lost on the way. Every large gain has a layer after block 12.
#
# The paper's largest gains come from the rows with block 12 too, though they are only about two points, and its model
# leaves fewer mistakes to mend. The match goes no further. At block 10 it gains a little where we lose, and it keeps
# its gain with a layer after every block, where ours all but vanishes.

# %% [markdown]
# > **What the paper says.** Prox's Table 2 finds that one layer does better the later it comes, and that several layers
# > do not beat one after the last block. Its large gains all come from placements that include block 12. [We find
# > that pattern](../docs/reproduction.md#placement) on sorted test batches, and not on shuffled ones.
#
# ## What to take away
#
# - Early [CLS] tokens all point nearly the same way, so an early layer only averages them.
# - Later blocks rebuild [CLS] from the patches, and undo most of what was done to it. To learn whether a change inside
#   a ViT matters, follow it to the end.
# - If you have a real reason to mix, such as batches of photographs that belong together, put the layer after the last
#   block.
#
# In your own code, `ProximalViT(..., after=[2, 6])` puts a layer after blocks 2 and 6. To compare the paper's eleven
# placements on your own photographs, run `clsgeo run 10 --data FOLDER`. Add `-p trainable_blocks all -p n_tuning_steps
# 100` to let the blocks learn too.

# %% [markdown] tags=["study"]
# ## The full study
#
# You can stop here. The folded cells are what that command runs. For each placement they train a head, and then the
# head and the learnable layers together. A hundred test photographs cannot rank placements, so with this page's own
# settings they train nothing.

# %% tags=["hide-input"]
# The paper's placements, scaled to this model's depth, and the tokens below each
in_paper = [(), (2,), (4,), (6,), (8,), (10,), (12,), (1, 6, 12), (1, 2, 6, 7, 12), (1, 2, 6, 7, 9, 10, 12)]
scaled = [tuple(sorted({max(1, round(t * depth / 12)) for t in after})) for after in in_paper]
placements = list(dict.fromkeys([*scaled, tuple(range(1, depth + 1))]))
variants = {"as in the paper": False} | ({"mean restored": True} if try_repair else {})
if not run.is_example:
    backbone = backbone.to(run.device)
    pool, held_out = run.train_and_test()
    y, test_y = pool.stack()[1], held_out.stack()[1]


@lru_cache(maxsize=1)  # taken from the earliest placement to the latest, only one block's tokens are kept
def tokens_after(t):
    if t == 0:
        return [proximal.in_batches(backbone.embed, backbone.pixels(run.images(part))) for part in (pool, held_out)]
    before = tokens_after(t - 1)
    with torch.autocast(run.device.type, torch.bfloat16, enabled=mixed_precision):
        return [proximal.in_batches(lambda some: backbone.block(t, some.to(run.device)), x) for x in before]


# %% tags=["hide-input"]
# How to train one placement
def fit(after, keep_mean, s):
    layers = proximal.configurations(n_iterations, sparsity=sparsity, batch_size=batch_size, keep_mean=keep_mean)
    training = {"trainable_blocks": trainable_blocks, "mixed_precision": mixed_precision}
    vit = proximal.ProximalViT(backbone, list(pool), layer=layers["ViT+LearnableProx"], after=after, **training)
    x, batches = tokens_after(vit.to(run.device).n_frozen)[0], {"batch_size": batch_size, "seed": s}

    top = torch.nn.Sequential(*(part for t, part in vit.layers.items() if int(t) == depth), vit.classifier)
    z = proximal.in_batches(vit.states, x, **batches)
    proximal.train(top, z, y, n_steps=n_steps, learning_rate=0.01, device=run.device, **batches)
    if n_tuning_steps:
        proximal.train(vit, x, y, n_steps=n_tuning_steps, learning_rate=3e-4, device=run.device, **batches)
    return vit


# %% tags=["hide-input"]
# Train and test every placement
found = {after: [] for after in placements}
earliest_first = [] if run.is_example else sorted(placements, key=lambda after: min(after, default=depth))
for after, variant, s in product(earliest_first, variants, range(seed, seed + n_seeds)):
    vit = fit(after, variants[variant], s)
    name = "none" if not after else "all" if len(after) == depth > 1 else ", ".join(map(str, after))
    for order in ("shuffled", "sorted"):
        batches = {"order": order, "batch_size": batch_size, "seed": s}
        right = proximal.accuracy(vit, tokens_after(vit.n_frozen)[1], test_y, **batches)
        found[after].append({"after": name, "variant": variant, "seed": s, "order": order, "accuracy": 100 * right})

# %% tags=["hide-input"]
# Give the answer, and draw the accuracies
if not run.is_example:
    table = pd.DataFrame([row for rows in found.values() for row in rows])
    run.table("placement", table, main=True)
    means = table[table.order == "shuffled"].groupby(["after", "variant"], sort=False).accuracy.mean()
    with_layer = means.drop("none", level="after")
    best = " (".join(with_layer.idxmax()) + ")"
    run.answer(
        f"On shuffled batches the plain ViT is right for {means['none'].mean():.1f}% of held-out images. With layers, "
        f"the accuracy runs from {with_layer.min():.1f}% to {with_layer.max():.1f}%, highest after blocks: {best}."
    )
    luck = 100 / len(test_y) ** 0.5
    run.answer(f"With {len(test_y)} test images, luck can move an accuracy by up to {luck:.0f} points either way.")

    figure, axes = plots.panels(2, size=(4.7, 3.8), sharex=True, sharey=True)
    for ax, (order, part) in zip(axes, table.groupby("order", sort=False), strict=True):
        style = {"hue": "variant", "dodge": True, "jitter": False, "size": 7, "alpha": 0.7}
        sns.stripplot(part, x="accuracy", y="after", legend=try_repair and ax is axes[0], ax=ax, **style)
        ax.axvline(part[part.after == "none"].accuracy.mean(), color="0.6", linewidth=0.8)
        ax.set(title=f"{order} test batches", xlabel="test accuracy, %", ylabel="layers after blocks")
    plots.legend_above(figure)
    run.figure("placement", figure, "Accuracy by placement. A dot is a seed, and the line the plain ViT.", main=True)

# %% tags=["worked-example", "hide-input"]
# Keep the lesson's own numbers
rows = [(place, t, value) for place, damage in damages.items() for t, value in damage.items()]
run.table("damage", pd.DataFrame(rows, columns=["after", "block", "damage"]))

# %% tags=["hide-input"]
# Save the tables and figures
run.finish()

# %% [markdown] tags=["contents"]
# **Previous:** [Can the blocks learn to use the layer?](08b_end_to_end.ipynb)
