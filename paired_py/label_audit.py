# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Which labels are wrong, and which pictures repeat?
#
# Whoever sorts photographs into folders drops a few into the wrong one. A classifier then learns from those slips, and
# is marked against them too. You could find them by looking through every folder again, but nobody does that with
# fifty thousand photographs. You would gladly look at a short list, if the mistakes were on it.
#
# Making that list is called a **label audit**. To try one, we took 600 photographs and misfiled 30 of them on purpose.
# The audit was not told which, or how many. Here is the top of its list.

# %% tags=["parameters", "hide-input"]
# The settings of the worked example
data = "cifar10-sample"  # a manifest, folder, archive, label table or file of states
classes = None  # the classes to use, in order; all by default
model = None  # a Hub id or a local folder; by default ViT-Tiny on the bundled sample, and ViT-Base on other data
n_layers = None  # run only the first blocks; all by default
n_per_class = None  # images a class; None for all
swap_share = 0.0  # to try the full study, first give this share of the images a wrong label, in memory only
seed = 0  # decides every sample and resample
output_dir = None  # for tables and figures; results/<notebook> by default

# %% tags=["setup", "hide-input"]
# Imports, and the states of the photographs of every split
import warnings

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from IPython.display import display
from PIL import ImageEnhance, ImageOps
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize

import clsgeo
from clsgeo import plots
from clsgeo.notebook import Run


def within_limits(images, n_layers):  # asked before any image is read; a class that is too small is only set aside
    large = {key: units for key, units in images.items() if len(set(units)) > 1}
    clsgeo.check_limits("label_audit", large if len(large) > 1 else images, n_layers=n_layers)


run = Run.start("label_audit", globals())
all_states = run.states(least=2, split="all", check=within_limits)


# %% tags=["setup", "hide-input"]
# Move a share of the labels, each to another class at random
def misfile(truth, share):
    rng, n_classes = np.random.default_rng(seed), truth.max() + 1
    moved = rng.permutation(len(truth))[: round(share * len(truth))]
    labels = truth.copy()
    labels[moved] = (truth[moved] + rng.integers(1, n_classes, len(moved))) % n_classes
    return labels


# %% tags=["hide-input"]
# Take 60 photographs a class, misfile one in twenty, and show the finished audit at work
states = all_states.select(dict.fromkeys(list(all_states)[:10], slice(60)))
names = np.array([plots.Palette(states).names[key] for key in states])
photos = [photo for group in run.photos(states).values() for photo in group]
paths, truth = map(np.asarray, states.stack())
labels = misfile(truth, max(0.05, 1 / len(truth)))
ORANGE, BLUE, GREY = "#d55e00", "#0072b2", "#999999"


def draw_photo(ax, photo, title, colour="white"):
    ax.imshow(ImageOps.expand(photo.convert("RGB").resize((96, 96)), 6, colour))
    ax.set(xticks=[], yticks=[], frame_on=False)
    ax.set_title(title, size="medium")


with warnings.catch_warnings(action="ignore"):  # the lesson comes to its notes later
    first_look = clsgeo.audit_labels(clsgeo.States.from_arrays(paths[:, -2:], labels, files=range(len(labels))))[:14]
figure, axes = plots.panels(len(first_look), columns=7, size=(1.35, 1.7))
for ax, row in zip(axes, first_look.itertuples(), strict=True):
    title = f"“{names[row.label]}”\n→ {names[row.suggested]}"
    draw_photo(ax, photos[int(row.file)], title, ORANGE if row.label != truth[int(row.file)] else "white")
run.show(
    figure, "The label is in quotes, and the arrow gives the audit's advice. An orange frame marks one we misfiled."
)

# %% [markdown]
# We will build such an audit from one rule: *a photograph must have no say in its own judgement.* The rule is easy to
# keep until the same picture turns up twice. Then it fails silently, and so does every accuracy that you measure. So
# the second half of the chapter finds the repeats.
#
# ## Ask the photographs that look like it
#
# The audit has no answer key. All that it has is the other photographs, most of which are labelled rightly. If a
# photograph is filed under "dog", and everything that resembles it is filed under "ship", we should doubt the label.
#
# The folded cell has stored each photograph's twelve states in `paths`, and the class that it is filed under in
# `labels`. We keep the true classes in `truth`, only to mark our work. To measure resemblance we use the Gaussian
# kernel on the last layer's states. Recall that it gives a *likeness* of 1 to identical states, which fades towards 0
# with distance. We choose a narrow bandwidth, so that only close neighbours count.


# %%
def directions(states):
    return normalize(states - states.mean(axis=0))  # centre the states, and scale each to length 1


def likeness_table(paths, bandwidth=0.2):
    points = directions(paths[:, -1])
    return np.exp(-cdist(points, points, "sqeuclidean") / (2 * bandwidth**2))


likeness = likeness_table(paths)
misfiled = labels != truth
print(f"a table of {likeness.shape} likenesses, and {misfiled.sum()} labels to find")

# %% [markdown]
# Now we hold a **poll** on each photograph. Every other photograph backs its own label, with a weight equal to its
# likeness. We add up the backing for each class, and divide by the total, which gives a probability for each class.
# The table `allowed` says who may take part in whose poll. For now that is everyone except the photograph itself.


# %%
def poll(likeness, labels, allowed):
    weights = likeness * allowed  # row i holds everyone's weight in the poll on photograph i
    backing = np.column_stack([weights[:, labels == k].sum(axis=1) for k in range(len(names))])
    return backing / backing.sum(axis=1, keepdims=True)


def everyone_else(count):
    return ~np.eye(count, dtype=bool)  # True everywhere but on the diagonal


probabilities = poll(likeness, labels, everyone_else(len(labels)))
probabilities.shape  # (photographs, classes)

# %% tags=["hide-input"]
# Draw the poll on one misfiled photograph
place_in_class = np.concatenate([np.arange(len(x)) for x in states.values()])
gets_a_copy = place_in_class < 15  # later in the lesson
candidates = np.flatnonzero(misfiled & gets_a_copy if any(misfiled & gets_a_copy) else misfiled)
suspect = candidates[probabilities[candidates, truth[candidates]].argmax()]


def draw_poll(likeness, labels, allowed, photos):
    weights = likeness[suspect] * allowed[suspect]
    shares = poll(likeness, labels, allowed)[suspect]
    figure, axes = plt.subplots(1, 8, figsize=(10.5, 2.3), width_ratios=[1.3, 0.2, 1, 1, 1, 1, 1, 1.5])
    draw_photo(axes[0], photos[suspect], f"the suspect,\nfiled as “{names[labels[suspect]]}”", ORANGE)
    for ax in axes[1:7]:
        ax.set_axis_off()
    for ax, row in zip(axes[2:7], np.argsort(-weights), strict=False):
        colour = ORANGE if labels[row] == labels[suspect] else "white"
        draw_photo(ax, photos[row], f"“{names[labels[row]]}”\n{weights[row] / weights.sum():.1%}", colour)
    colours = [ORANGE if k == labels[suspect] else BLUE for k in range(len(names))]
    axes[7].barh(range(len(names)), shares, tick_label=names, color=colours)
    axes[7].set(xlim=(0, 1), ylim=(len(names) - 0.5, -0.5), xlabel="probability")
    return figure


caption = (
    "The five photographs with the most weight in the suspect's poll, each with its label and its share of the weight."
)
run.show(draw_poll(likeness, labels, everyone_else(len(labels)), photos), f"{caption} On the right is the result.")

# %% [markdown]
# The neighbours agree with each other, and not with the suspect's label, which gets next to nothing. We will call the
# probability that a photograph's own label gets its **support**. The less support a label has, the sooner we should
# look at it. So the audit's list is simply the photographs in order of their support.


# %%
def support_of(probabilities, labels):
    return probabilities[np.arange(len(labels)), labels]  # from each row, the column of its label


support = support_of(probabilities, labels)
short_list = np.argsort(support)[: misfiled.sum()]
print(f"of the {len(short_list)} labels with the least support, {misfiled[short_list].sum()} are misfiled")

# %% [markdown] tags=["worked-example"]
# By looking at one photograph in twenty, we would catch nearly all the mistakes. It does not matter much that the
# misfiled photographs take part in the other polls, for they are few and scattered, and their neighbours outweigh them.

# %% [markdown]
# ## A photograph always agrees with itself
#
# Why did we take the trouble to leave each photograph out of its own poll? Let us allow everyone in, and see.

# %%
everyone = np.ones_like(likeness, dtype=bool)
winners = poll(likeness, labels, everyone).argmax(axis=1)
print(f"the poll disagrees with {np.sum(winners != labels)} of the {len(labels)} labels")

# %% tags=["hide-input"]
# Draw the same poll, with the suspect taking part
run.show(draw_poll(likeness, labels, everyone, photos), "The same poll, with the suspect allowed to take part.")

# %% [markdown]
# Nothing is as like a photograph as the photograph itself. It takes nearly all the weight and backs its own label, so
# every label looks perfect. Any flexible classifier does the same when you ask it about its own references: it
# remembers the mistake. This is why [the classifier](classifier.ipynb) was judged by *cross-fitting*, which measures
# each reference by a classifier that never saw it. Leaving a photograph out of its poll is the same precaution.
#
# ## How many labels are wrong?
#
# We knew that the list should be cut after 30 because we had planted the mistakes. With real folders you do not know
# whether there are three or three hundred. A tempting answer is to count the polls that disagree with the label.

# %%
disagrees = probabilities.argmax(axis=1) != labels
print(f"the poll disagrees with {disagrees.sum()} labels, of which {np.sum(disagrees & misfiled)} are misfiled")

# %% [markdown]
# That is far too many, because a disagreement has two possible causes. The label may be wrong, or the poll may be. To
# tell them apart, recall that a classifier's *sureness* is the probability of its first choice. Let us sort the
# photographs by the sureness of their polls, and see where each kind of disagreement falls.

# %% tags=["hide-input"]
# Draw the two causes of disagreement against sureness
tenths = np.array_split(np.argsort(probabilities.max(axis=1)), min(10, len(labels)))
by_label, by_poll = ([cause[rows].mean() for rows in tenths] for cause in (disagrees & misfiled, disagrees & ~misfiled))
figure, [ax] = plots.panels(1, size=(7.5, 3.3))
ax.bar(range(len(tenths)), by_label, color=ORANGE, label="the label is wrong")
ax.bar(range(len(tenths)), by_poll, bottom=by_label, color=GREY, label="the poll is wrong")
ax.axvline(len(tenths) / 2 - 0.5, color="k", linestyle=":")
ax.set_xticks(range(len(tenths)), [f"{probabilities[rows].max(axis=1).mean():.2f}" for rows in tenths])
ax.set(xlabel="average sureness of the poll", ylabel="polls that disagree with the label")
ax.yaxis.set_major_formatter("{x:.0%}")
ax.legend()
run.show(figure, "Each bar is a tenth of the photographs. The surer half lies to the right of the dotted line.")

# %% [markdown]
# The poll's own mistakes, in grey, crowd on the left, among the blurred and odd photographs. The wrong labels, in
# orange, fall on both sides, because a slip of the hand can happen to any photograph. There are only a few to a bar,
# and by luck two bars show none. So on the right, a disagreement is mostly the label's fault. Counting there estimates
# the share of all labels that are wrong, which we call the **slip rate**. It needs no answer key, and it runs a little
# high because some grey remains.


# %%
def slip_rate(probabilities, labels):
    sureness = probabilities.max(axis=1)
    surer_half = sureness >= np.median(sureness)
    disagrees = probabilities.argmax(axis=1) != labels
    return disagrees[surer_half].mean()


rate = slip_rate(probabilities, labels)
print(f"estimated slip rate: {rate:.1%}; true: {misfiled.mean():.1%}")

# %% [markdown]
# ## A label is evidence too
#
# Suppose that a photograph is filed under "cat", and its poll gives "cat" a support of only 0.1. Is the label wrong,
# nine times in ten? No, because somebody looked at this photograph and said "cat", and that person is usually right.
#
# Picture 1,000 such photographs before anyone files them, and a slip rate of 5%. By the poll, 100 are cats, and 95 of
# those get filed under "cat". The other 900 are not cats. Of them 45 get misfiled, but there are nine wrong folders to
# fall into, so only 5 land under "cat". The folder ends up with 95 right labels and 5 wrong ones. Our label is wrong
# one time in twenty!
#
# This way of weighing two pieces of evidence is **Bayes' rule**. Write $s$ for the support, $r$ for the slip rate and
# $C$ for the number of classes. The two ways of ending up with this label have the probabilities
#
# $$\text{rightly} = s \, (1 - r), \qquad \text{wrongly} = (1 - s) \, \frac{r}{C - 1}.$$
#
# The second one's share of their sum is the probability that the label is wrong. We call it the **suspicion**.


# %%
def suspicion_of(probabilities, labels):
    support, rate = support_of(probabilities, labels), slip_rate(probabilities, labels)
    rightly = support * (1 - rate)
    wrongly = (1 - support) * rate / (len(names) - 1)
    return wrongly / (rightly + wrongly)


suspicion = suspicion_of(probabilities, labels)
print(f"with {misfiled.sum()} misfiled, the suspicions add up to {suspicion.sum():.0f}")
on_true_labels = suspicion_of(poll(likeness, truth, everyone_else(len(truth))), truth)
print(f"with none misfiled, they add up to {on_true_labels.sum():.0f}")

# %% [markdown]
# Why add them up? Ten labels that are each wrong with probability 0.3 hold three mistakes on average. In the same way
# the sum of all the suspicions is the number of wrong labels to expect. It is near the truth in both cases, so the
# audit can also tell you when there is little to find.
#
# ### Your turn: how far should you read?
#
# You have time to catch most of the mistakes, but not all. Write `rows_to_read`. It gets the suspicions in any order,
# and a share such as 0.8. It returns the fewest photographs that you must look at, most suspect first, for their
# suspicions to add up to that share of the total.


# %% tags=["hide-input"]
# Checks your answer
def check_rows_to_read(rows_to_read):
    example = np.array([0.1, 0.9, 0.05, 0.6, 0.05, 0.3, 0, 0, 0, 0])  # the largest three make 1.8 of the total of 2
    if (answer := rows_to_read(example.copy(), 0.8)) is None:
        return "Not written yet."
    if not isinstance(answer, int | np.integer):
        return "Return a whole number of photographs."
    mistakes = {
        1: "Compare the running sum with the share of the total, and not with the share itself.",
        2: "You stop one short. Count the photograph that takes the sum past the mark too.",
        4: "Sort the suspicions first, or the easy finds come late.",
        8: "That is a share of the photographs. We want a share of the expected mistakes.",
        10: "You start with the least suspect. Sort from large to small.",
    }
    if answer != 3:
        return mistakes.get(answer, f"0.9, 0.6 and 0.3 reach 0.8 of a total of 2, so the answer is 3, not {answer}.")
    return "Right." if rows_to_read(example.copy(), 0.4) == 1 else "Your answer ignores the share."


# %%
def rows_to_read(suspicion, share):
    pass  # about three lines; np.cumsum gives the running sums


print(verdict := check_rows_to_read(rows_to_read))
if verdict == "Right.":
    for share in (0.5, 0.8, 0.99):
        read = np.argsort(-suspicion)[: rows_to_read(suspicion, share)]
        print(f"for {share:.0%}, read {len(read)} photographs; they hold {misfiled[read].sum()} of the misfiled")

# %% [markdown]
# <details><summary>A solution</summary>
#
# ```python
# def rows_to_read(suspicion, share):
#     most_suspect_first = np.sort(suspicion)[::-1]
#     found_so_far = np.cumsum(most_suspect_first)
#     return np.sum(found_so_far < share * suspicion.sum()) + 1
# ```
#
# For half of the mistakes you read fewer than 20 photographs, and nearly all of them are misfiled. For 99% you read
# over 150, and most of those are fine. The last few mistakes are always the dearest, so stop when the finds dry up.
# </details>
#
# ## A copy vouches for its original
#
# Real folders repeat themselves. A camera fires a burst, a web page shows the same picture at two sizes, or somebody
# saves mirrored versions to have more to train on. We call such a repeat a **near copy**: the file differs, but the
# picture is the same. Let us make near copies of 15 photographs of each class. Each inherits its original's label,
# whether that is right or wrong.


# %%
def cropped(photo):
    return ImageOps.crop(photo, min(photo.size) // 10)


def darkened(photo):
    return ImageEnhance.Brightness(photo).enhance(0.6)


changes = {"mirrored": ImageOps.mirror, "cropped": cropped, "darkened": darkened}

# %% tags=["hide-input"]
# Put the copies through the model, and add them after the originals
run.images(states)  # stops here, with advice, if we have only a file of states
row_of = {file: row for row, file in enumerate(file for key in states for file in states.files[key])}
all_paths, all_photos, originals = [paths], list(photos), []
for turn, change in enumerate(changes.values()):
    if chosen := {key: files[turn:15:3] for key, files in states.files.items() if files[turn:]}:
        made = run.extract(run.dataset.select(chosen).map(change), like=states)
        rows = [row_of[file] for key in made for file in made.files[key]]
        all_paths.append(made.stack()[0])
        all_photos += [change(photos[row]) for row in rows]
        originals += rows
all_paths, source = np.concatenate(all_paths), np.r_[np.arange(len(paths)), originals]

# %% [markdown]
# `all_paths` now holds the originals and then the copies, and `source` gives the original of every row. We hold the
# polls exactly as before, with each photograph left out of its own.

# %%
all_labels, all_likeness = labels[source], likeness_table(all_paths)
all_but_itself = everyone_else(len(source))
fooled = poll(all_likeness, all_labels, all_but_itself)

watched = np.intersect1d(np.flatnonzero(misfiled), originals)  # the misfiled photographs that got a copy
print("their support before:", support[watched].round(2))
print("their support now:   ", support_of(fooled, all_labels)[watched].round(2))

# %% tags=["hide-input"]
# Draw the suspect's poll once more
caption = "The suspect is left out of its poll, but its copy is not."
run.show(draw_poll(all_likeness, all_labels, all_but_itself, all_photos), caption)

# %% [markdown]
# We sent the suspect out of the room, and its copy stayed behind to speak for it. Wrong labels that had next to no
# support now look sound, and they drop off the list.
#
# ## Repeats flatter every test
#
# The harm goes beyond audits. To measure any classifier, we keep some photographs back as a test and learn from the
# rest. If we deal them at random, a picture often lands in the test while its copy lands among the references. This is
# called a **leak**. A leaked photograph can be answered from memory, so it does not test what we wanted to know.
#
# Our polls can show how much that matters. Take the photographs that got a copy, and measure how often the poll names
# their true class, before the copies came and after. Then do the same with labels drawn by lot. Those have nothing to
# do with the pictures, so no honest test can score much more than a guess, which is one in ten.


# %%
def accuracy(likeness, labels, allowed):
    winners = poll(likeness, labels, allowed).argmax(axis=1)
    return np.mean(winners[originals] == labels[originals])


by_lot = np.random.default_rng(1).permutation(truth)
for words, given in [("true labels  ", truth), ("labels by lot", by_lot)]:
    before = accuracy(likeness, given, everyone_else(len(given)))
    after = accuracy(all_likeness, given[source], all_but_itself)
    print(f"{words}: {before:4.0%} without the copies, and {after:4.0%} with them")

# %% [markdown]
# The copies have made a good classifier look perfect, and they do the same for labels that mean nothing. Yet it has
# learned nothing new, and on tomorrow's photographs it will do no better than before. Nothing in the number warns you
# of this. You have to look for the copies.
#
# ## Copies agree in their accidents
#
# Comparing files will not find them, since mirroring moves nearly every pixel. The last layer's states are a better
# start, but that layer was trained to make all horses alike. Two different horses can be closer there than a photograph
# and its own cropped copy.
#
# What only copies share is their accidents: this pose, that fence, the patch of sky in one corner. Such details live in
# the inner layers, and in directions along which states vary little. So we *whiten* each layer, which rescales its
# directions until they all vary equally, and the details count as much as the kind of animal. (The classifier whitened
# within each class. Here we need no labels.) Then we take the cosine of every pair, which is 1 for states that point
# the same way and about 0 for unrelated ones. Its average over the layers is the pair's **similarity**.


# %%
def whitened_cosines(states):
    n_directions = min(len(states) // 4, 150, states.shape[1])  # the faintest ones are mere noise
    whitened = PCA(n_directions, whiten=True, svd_solver="full").fit_transform(states)
    return directions(whitened) @ directions(whitened).T


depth = all_paths.shape[1]
layers = range(depth // 4, depth)  # skip the first quarter, which sees little but colour
similarity = np.mean([whitened_cosines(all_paths[:, layer]) for layer in layers], axis=0)

# %% tags=["hide-input"]
# Draw the similarity of every pair, beside the last layer's plain cosine
a, b = np.triu_indices(len(source), 1)
ours = source[a] == source[b]
plain_cosines = directions(all_paths[:, -1]) @ directions(all_paths[:, -1]).T
figure, axes = plots.panels(2, size=(4.7, 3.0), sharey=True)
for ax, table, words in zip(axes, (plain_cosines, similarity), ("cosine at the last layer", "similarity"), strict=True):
    bins = np.linspace(-0.6, 1, 65)
    ax.hist(table[a, b][~ours], bins, color=GREY, log=True, label="other pairs")
    ax.hist(table[a, b][ours], bins, color=ORANGE, alpha=0.8, log=True, label="a photograph and its copy")
    ax.set(xlabel=words)
ax.axvline(0.5, color="k", linestyle=":")
axes[0].set_ylabel("number of pairs")
axes[0].legend()
plots.legend_above(figure)
run.show(figure, "Every pair of photographs, measured in two ways. Each step up the axis is ten times as many pairs.")

# %% [markdown]
# On the left the two kinds of pair overlap, so any line would either lose copies or take in look-alikes. On the right
# the grey pairs have drawn back towards zero, because being the same kind of thing no longer counts for much. That
# opens a valley, and we draw our line in it, at 0.5.

# %%
is_copy = (similarity > 0.5) & all_but_itself
made_by_us = (source[:, None] == source) & all_but_itself
print(f"found {np.sum(is_copy & made_by_us) // 2} of our {len(originals)} copies")  # each pair is in the table twice
unexpected = np.argwhere(np.triu(is_copy)[: len(paths), : len(paths)])
print(f"and {len(unexpected)} pairs among the originals")

# %% tags=["hide-input"]
# Show a copy of each kind, and the pairs that we did not make
examples = [(source[row], row) for row in np.linspace(len(paths), len(source) - 1, 3).astype(int)]
pairs = [*examples, *sorted(unexpected.tolist(), key=lambda pair: -similarity[*pair])[:4]]
figure, axes = plt.subplots(2, len(pairs), figsize=(1.35 * len(pairs), 3.1))
for column, (one, other), words in zip(axes.T, pairs, [*changes, *["not ours"] * 4], strict=False):
    draw_photo(column[0], all_photos[one], f"{words}\n{similarity[one, other]:.2f}")
    draw_photo(column[1], all_photos[other], "")
run.show(figure, "Each column is a pair, under its similarity.")

# %% [markdown] tags=["worked-example"]
# The first three columns are copies that we made. The others were in the collection all along, and we did not know it.
# The same emu appears three times, twice with writing on it, and the same white car twice. The last column is a false
# match, two different airliners in one pose. That will cost us little, as we will now see.

# %% [markdown]
# ## Keep the copies together
#
# We need not delete anything. We only have to treat a picture and its copies as one. If A is a copy of B, and B of C,
# then all three belong together, even if A and C are less alike. Everything that such links connect is one **group**,
# and SciPy can number the groups for us. Then we mend our rule: *nobody from a photograph's group takes part in its
# poll.*

# %%
n_groups, groups = connected_components(is_copy)
other_groups = groups[:, None] != groups
print(f"{len(groups)} photographs in {n_groups} groups")

mended = poll(all_likeness, all_labels, other_groups)
print("support of the misfiled that got a copy:", support_of(mended, all_labels)[watched].round(2))
for words, given in [("true labels  ", truth), ("labels by lot", by_lot)]:
    print(f"{words}: {accuracy(all_likeness, given[source], other_groups):4.0%}")

# %% [markdown]
# The wrong labels have lost their support again, and both accuracies are back at their honest values. A false match
# merely keeps one more neighbour out of a poll, whereas a missed copy decides it. So when in doubt, join.
#
# Some photographs belong together without being copies, such as two scans of one patient. No similarity can be trusted
# to find those. If you know of them, [name them in your data](../docs/data.md#units) as one **unit**, and the library
# keeps them in one group too.
#
# ### Your turn: deal a test without a leak
#
# Write `choose_test`. It gets each photograph's group number and a random generator, and returns `True` for the
# photographs that go into the test and `False` for the references. About half should go each way, and no group may be
# on both sides.


# %% tags=["hide-input"]
# Checks your answer
def check_choose_test(choose_test):
    example = np.arange(600) % 200  # 200 groups of three, whose members lie far apart
    if (answer := choose_test(example, np.random.default_rng(0))) is None:
        return "Not written yet."
    if np.shape(answer) != example.shape or np.asarray(answer).dtype != bool:
        return "Return one True or False for each photograph, and not for each group."
    if torn := len(np.intersect1d(example[answer], example[np.logical_not(answer)])):
        return f"{torn} of 200 groups are on both sides. Toss a coin for each group, and not for each photograph."
    if not 0.35 < np.mean(answer) < 0.65:
        return f"{np.mean(answer):.0%} of the photographs are in the test. It should be about half."
    if np.array_equal(answer, choose_test(example, np.random.default_rng(1))):
        return "Choose at random, with `rng`. The groups are numbered class by class, so a fixed rule may be unfair."
    return "Right."


# %%
def choose_test(groups, rng):
    pass  # two lines; the groups are numbered from 0 to groups.max()


print(verdict := check_choose_test(choose_test))
if verdict == "Right.":
    for words, dealt in [("one by one", np.arange(len(groups))), ("group by group", groups)]:
        in_test = choose_test(dealt, np.random.default_rng(0))
        winners = poll(all_likeness, by_lot[source], ~in_test).argmax(axis=1)  # only the references take part
        print(f"labels by lot, dealt {words}: {np.mean((winners == by_lot[source])[in_test]):.0%}")

# %% [markdown]
# <details><summary>A solution</summary>
#
# ```python
# def choose_test(groups, rng):
#     coins = rng.random(groups.max() + 1) < 0.5  # one toss for each group
#     return coins[groups]  # each photograph looks up its group's toss
# ```
#
# Dealt one by one, the meaningless labels score about a quarter, because about one test photograph in five has its copy
# among the references. Dealt by group, they fall back to about one in ten. The library deals in this way whenever it
# splits or shuffles photographs, as in `states.split()`.
# </details>
#
# ## The library does it all in one call
#
# `clsgeo.near_copies` lists the similar pairs, and `clsgeo.audit_labels` makes the groups and the list. In place of our
# poll, whose bandwidth we set by hand, it cross-fits the classifier of the last chapter. It also estimates a slip rate
# for each pair of classes, since people take cats for dogs more often than for ships.
#
# Let us give it the originals and the copies, with one more slip. We file the first copy under another class than its
# original. One picture under two labels is a mistake for certain, so such a pair goes to the very top.

# %%
last_labels = all_labels.copy()
last_labels[len(paths)] = (last_labels[len(paths)] + 1) % len(names)
numbers = [f"photo {row}" for row in range(len(source))]
with run.notes():  # shows any advice from the library
    found = clsgeo.audit_labels(clsgeo.States.from_arrays(all_paths, names[last_labels], files=numbers))

print(f"it expects {found.suspicion.sum():.0f} wrong labels, and there are {np.sum(last_labels != truth[source])}")
found[["file", "label", "suggested", "suspicion", "twin"]].head(2).round(2)

# %% [markdown]
# The column `twin` names the same picture under its other label, and the suspicions say which of the two to mend.
#
# The note counts 197 joined photographs, where we joined 157 (750 in 593 groups). The library computes its similarity
# a little differently, and its line moves. Where copies are common, as we have made them, it lowers the line towards
# 0.33. That takes in some mere look-alikes, which costs little, whereas a missed copy spoils a test.
#
# > **What the paper says.** This chapter goes beyond both papers. It borrows one idea from KME, Faldet's [*Kernel Mean
# > Embeddings of [CLS] Tokens in ViTs*](https://proceedings.mlr.press/v321/faldet26a.html): a class's backing in our
# > poll is the height of its mean embedding (Eq. 19), times the size of the class. [The
# > manual](../docs/jobs.md#the-label-audit) compares the library's audit with cleanlab, another library for finding
# > wrong labels, and shows where its count falls short.
#
# ## What to take away
#
# - To find wrong labels, judge each photograph by the others, and look at those whose labels get the least support.
# - Most disagreements can be the classifier's own mistakes. Count wrong labels by adding up the suspicions.
# - A repeated picture hides its wrong label and inflates any test. Find the copies first, and deal them by group.
# - An audit finds labels that disagree with the other labels. If every cat is filed under "dog" and every dog under
#   "cat", it finds nothing. And a suspect may be merely unusual, so look before you change a label.
#
# For your own photographs, run `clsgeo run label_audit --data FOLDER`. It shows the suspects and the copies, and
# changes none of your files. It also writes `labels.csv`, which you can correct in a spreadsheet and give to any
# command in place of the folder.
#
# With the labels in order, one assumption is left: that tomorrow's photographs will be like today's. [Have the images
# changed?](shift.ipynb) tests it. For more on wrong labels, read Northcutt, Jiang and Chuang, [Confident
# Learning](https://arxiv.org/abs/1911.00068); for the repeats in these very photographs, Barz and Denzler, [Do We Train
# on Test Data?](https://arxiv.org/abs/1902.00423)

# %% [markdown] tags=["study"]
# ## The full study
#
# The lesson ends here, and you may stop. The folded cells write the report of `clsgeo run label_audit`. They audit all
# the photographs, with the labels that they came with. A mistake in a photograph that is too hard for the model goes
# uncounted, so a count near zero means that there is little to *find*. Copies are rare here, so the library draws its
# line at about 0.6, and lists fewer pairs than we found at 0.5.

# %% tags=["hide-input"]
# Audit every image, after planting any wrong labels that swap_share asks for
states, audited, show = all_states, all_states, not run.is_example
x, truth = states.stack()
files, keys = np.array([file for key in states for file in states.files[key]]), np.array(list(states))
labels = misfile(truth, swap_share or 0)
planted = files[labels != truth]
if len(planted):
    units = states.units and [unit for key in states for unit in states.units[key]]
    audited = clsgeo.States.from_arrays(x, keys[labels], files=files, units=units)
with run.notes():
    audit = clsgeo.audit_labels(audited, join_copies=run.setting("join_copies"), seed=seed)
    copies = clsgeo.near_copies(states)
audit = audit.astype({"label": str, "suggested": str})
run.table("audit", audit, main=True)

# %% tags=["hide-input"]
# Say how many images were read, and how many labels are wrong
available = sum(run.dataset.counts("all").values()) if run.dataset else None
is_sample = n_per_class in map(len, states.values()) and len(audit) != available
scope = f"{len(audit):,} of the {available:,} images" if available else f"{len(audit):,} images"
if is_sample:
    run.answer(f"This audit read only a sample, {scope}, and every count below is of that sample.")
    with run.notes():
        advice = "A pair of copies is found only if the sample holds both. Leave out n_per_class to audit every image."
        warnings.warn(f"The audit read {scope}. {advice}", clsgeo.DataWarning, stacklevel=1)
elif available and len(audit) < available:
    run.answer(f"This audit covers {scope}; the notes say which were left out.")

expected, likely, twins = audit.suspicion.sum(), (audit.suspicion > 0.5).sum(), (audit.twin != "").sum()
if audit.attrs["calibrated"]:
    count = f"about {expected:,.0f}" if expected >= 1 else "under 1"
    counted = f"Wrong labels that the model can see: {count} of {len(audit):,}."
    run.answer(f"{counted} More likely wrong than right: {likely:,}. The ranking is in audit.csv.")
else:
    run.answer(
        "The model tells these classes apart too poorly to count the wrong labels, so the list is a rough guide."
    )
if twins:
    run.answer(f"{twins} images show a picture that is also filed under another class. They come first, as twins.")
if len(planted):
    caught = audit.file[: len(planted)].isin(planted).sum()
    run.answer(f"As swap_share asks, {len(planted)} labels were made wrong. The first as many rows hold {caught}.")


# %% tags=["hide-input"]
# Show the top of the list, and the images that are farthest from every class
def contact_sheet(name, files, titles, caption):
    if run.show_images and len(files):
        pictures = [states.recipe.as_seen(run.dataset.image(file)) for file in files]
        run.figure(name, plots.image_grid(pictures, titles, columns=8), caption, main=True, show=show)


def sheet_and_table(name, rows, caption):
    titles = []
    for row in rows.itertuples():
        advice = f"→ {states.names[row.suggested]}" if row.suggested != row.label else "(keep)"
        chance = f"{row.suspicion:.0%}" if row.suspicion >= 0.01 else "under 1%"
        titles.append(f"{row.Index}. {states.names[row.label]}\n{advice}\n{chance}{', twin' if row.twin else ''}")
    contact_sheet(name, rows.file, titles, caption)
    if show:
        with pd.option_context("display.max_colwidth", None):
            display(rows[["file", "label", "suggested", "suspicion", *["twin"] * any(rows.twin)]].round(3))


numbered = audit.set_axis(pd.RangeIndex(1, len(audit) + 1, name="number"))
top = numbered[(numbered.twin != "") | (numbered.suspicion > 0.1) | (numbered.index <= 8)].head(24)
caption = "The top of the list: each image's number and label, → the suggestion, and the chance of a wrong label."
sheet_and_table("suspects", top, caption)
caption = "The images that are farthest from every class. They may belong to none."
sheet_and_table("strays", numbered.nsmallest(8, "p_known"), caption)

# %% tags=["hide-input"]
# List the near copies, and those among them that cross classes or splits
splits = run.dataset.splits if run.dataset else []
split_of = {file: split for split in splits for file in run.dataset.files(split)}
split_a, split_b = (np.array([split_of.get(file) for file in side]) for side in (copies.file_a, copies.file_b))
crosses = {"classes": (copies.label_a != copies.label_b).to_numpy(), "splits": split_a != split_b}
crossing = pd.concat([copies[rows].assign(across=kind) for kind, rows in crosses.items()]).sort_index(kind="stable")
run.table("near_copies", copies)
run.table("near_duplicates", crossing[["across", "file_a", "file_b"]].assign(cosine=crossing.similarity))
across = f"Across classes: {crosses['classes'].sum():,}." + f" Across splits: {crosses['splits'].sum():,}." * bool(
    splits
)
if len(copies):
    run.answer(f"Pairs of near copies: {len(copies):,}, listed in near_copies.csv. {across}")
else:
    run.answer("No two of these images are near copies.")

shown = copies.iloc[np.argsort(~(crosses["classes"] | crosses["splits"]), kind="stable")[:12]]
titles = [
    f"pair {row.Index + 1}: {row.similarity:.2f}\n{states.names[str(label)]}\n{split_of.get(file, '')}".strip()
    for row in shown.itertuples()
    for label, file in [(row.label_a, row.file_a), (row.label_b, row.file_b)]
]
caption = "Near copies side by side, with their place in near_copies.csv and their similarity."
caption += " Pairs that cross classes or splits come first."
contact_sheet("duplicates", shown[["file_a", "file_b"]].to_numpy().ravel(), titles, caption)

# %% tags=["hide-input"]
# Write the table of labels for you to correct, and save everything
if run.dataset and not len(planted):
    table = run.dataset.label_table()
    advice = numbered.reset_index().drop_duplicates("file").set_index("file")[["number", "suggested", "suspicion"]]
    table = table.join(advice).sort_values("number", kind="stable").astype({"number": "Int64"})
    run.table("labels", table)
    run.answer("To mend a label, edit it in labels.csv, save that under a new name, and give it as --data.")
run.finish()

# %% [markdown] tags=["contents"]
# **Previous:** [What is this, and can I trust the answer?](classifier.ipynb)
# **Next:** [Have the images changed?](shift.ipynb)
