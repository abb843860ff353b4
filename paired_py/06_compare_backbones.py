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
# Nearly everything in this book was measured in one model, and you may well work with another. In ours, cats lie close
# to dogs and far from ships, and it takes the late layers to sort them well. Can you count on that in your model, or is
# it an accident of the one that we happened to download?
#
# So let us ask a second model. Here "ViT" will mean our own ViT-Tiny. Its rival, DeiT-Tiny, has the same design, but
# another team trained it, from other random weights and by another recipe. We also ask an *untrained control*, a model
# whose weights are still random. Below, each of the three picks the photographs whose last states lie nearest to that
# of the one on the left.

# %% tags=["parameters", "hide-input"]
# The settings of the worked example
data = "cifar10-sample"  # a manifest, folder, archive, label table or file of states
classes = None  # the classes to use, in order; all by default
models = None  # Hub ids, folders or files of states; by default two tiny models on the sample, larger ones elsewhere
untrained_control = True  # add the first model with random weights
n_per_class = 30  # training images a class; None for all
n_test_per_class = 10  # held-out images a class, which the full study scores; None for all
anchor = None  # the class whose distances to the rest the full study draws; the first by default
kernels = ["rbf_mixture", "cosine"]  # for the full study, beside rbf_shared
solver = "exact"  # for the weights of a mixture; or the paper's ascent
preprocess_each = None  # one preprocessing for each of the models, where None keeps a model's own
seed = 0  # decides every sample and resample
output_dir = None  # for tables and figures; results/<notebook> by default

# %% tags=["setup", "hide-input"]
# Imports, and the states of the same photographs in each model
from itertools import combinations
from warnings import catch_warnings

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist, pdist
from sklearn.decomposition import PCA

import clsgeo
from clsgeo import plots
from clsgeo.notebook import Run

run = Run.start("06_compare_backbones", globals())
sets = run.each_model(least=(4, 1))  # each model's training states and held-out states
studied = {name: train for name, (train, _) in sets.items()}
first = next(iter(studied.values()))
palette = plots.Palette(first)

# %% tags=["hide-input"]
# Name the three models, and draw the neighbours that each picks
trained = [name for name in studied if name != "untrained"]
roles = [trained[0], trained[:2][-1], list(studied)[-1]]  # with fewer than three models, one takes two parts
vit, deit, untrained = (studied[name].select(dict.fromkeys(list(first)[:12], slice(60))) for name in roles)
titles = ["ViT", "DeiT", "untrained"] if run.is_example else ["first model", "second model", "last model"]
depth = min(next(iter(states.values())).shape[1] for states in (vit, deit, untrained))
photos = run.photos(vit)
BLUE, ORANGE, GREEN, GREY = "#0072b2", "#d55e00", "#009e73", "0.55"

tiles = [photo.convert("RGB").resize((96, 96)) for key in photos for photo in photos[key]]
labels = [palette.names[key] for key in photos for _ in photos[key]]
followed = 146 if run.is_example else 0
figure, axes = plots.panels(3, columns=1, size=(8.2, 1.45))
for ax, title, states in zip(axes, titles, (vit, deit, untrained), strict=True):
    last = states.stack()[0][: len(tiles), -1]
    for place, row in enumerate(np.argsort(cdist(last[[followed]], last)[0])[:7]):
        x = place + 0.4 * (place > 0)
        ax.imshow(tiles[row], extent=(x, x + 0.94, 0, 0.94))
        ax.text(x + 0.47, -0.17, labels[row], ha="center", size="small")
    ax.set(xlim=(0, 7.4), ylim=(-0.22, 0.95), xticks=[], yticks=[], frame_on=False)
    ax.set_ylabel(title, size="large")
run.show(figure, "One photograph, and its six nearest neighbours in each model.")

# %% [markdown]
# The two trained models agree that what matters in this picture is the bird, while the untrained one seems to go by
# something else. But we chose this photograph because it shows that so well. In this appendix we turn the impression
# into a number, and use it to find out which of our findings belong to both models, and which need no training at all.
#
# ## We cannot compare states, but we can ask which classes are close
#
# The folded cells have put the same photographs, thirty of each class, through all three models, and stored the states
# in `vit`, `deit` and `untrained`. The obvious plan is to lay one photograph's two states side by side. Each has 192
# numbers, of which these are the first five.

# %%
name = next(iter(vit))  # the first class
print(vit[name][0, -1, :5].round(1))  # its first photograph, at the last layer
print(deit[name][0, -1, :5].round(1))

# %% [markdown]
# They have nothing in common, and why should they? Nothing in training says what the first number of a state must mean,
# so each model settles that in its own way. They are like two maps of one country, drawn at different scales and with
# north in different directions. The coordinates of a town will differ. But if both maps are good, then towns that are
# close on one will be close on the other.
#
# Our towns are the classes, and we know how to measure their distances. Recall that the *gap* between two clouds of
# states, or MMD², is the likeness within one, plus the likeness within the other, minus twice the likeness across. We
# give each layer of each model a Gaussian kernel with its own median distance as the bandwidth, because their scales
# differ. But gaps under different kernels are read off different rulers. So we will not ask whether a gap is larger in
# one model, only whether the same pairs are close in both. Ten classes make 45 pairs, and so 45 gaps.


# %%
def all_gaps(clouds):
    bandwidth = np.median(pdist(np.vstack(list(clouds.values()))))

    def likeness(distances):
        return np.exp(-(distances**2) / (2 * bandwidth**2)).mean()

    def gap(x, y):
        return likeness(pdist(x)) + likeness(pdist(y)) - 2 * likeness(cdist(x, y))

    return pd.Series({(a, b): gap(clouds[a], clouds[b]) for a, b in combinations(clouds, 2)})


def gaps_at(states, layer):
    return all_gaps({name: paths[:, layer - 1] for name, paths in states.items()})


last_gaps = pd.DataFrame({"ViT": gaps_at(vit, depth), "DeiT": gaps_at(deit, depth)})  # `depth` is 12, the last layer
last_gaps.nsmallest(4, "ViT").round(2)

# %% [markdown]
# Those are ViT's four closest pairs, and DeiT finds them close too. To see all 45 at once, we draw each pair as a mark,
# with its gap in ViT across and its gap in another model upwards. If the two models agree, the marks will rise along a
# line. We do so at the first layer, halfway, and at the last.


# %% tags=["hide-input"]
# Draw each pair's gap in one model against its gap in another
group_of = {key: group for group, keys in first.groups.items() for key in keys}
is_related = np.array([group_of.get(a, a) == group_of.get(b, b) for a, b in last_gaps.index])
kinds = ("two vehicles, or two animals", "a vehicle and an animal") if run.on_sample else ("of one group", "the others")
figure, axes = plots.panels(6, columns=3, size=(3.1, 2.8))
for row, other, title in zip(axes.reshape(2, 3), (deit, untrained), titles[1:], strict=True):
    for ax, layer in zip(row, (1, (depth + 1) // 2, depth), strict=True):
        across, up = gaps_at(vit, layer), gaps_at(other, layer)
        ax.plot(across[is_related], up[is_related], "o", color=GREEN, alpha=0.8, label=kinds[0])
        ax.plot(across[~is_related], up[~is_related], "^", color="#7b3294", alpha=0.8, label=kinds[1])
        ax.set(title=f"After layer {layer}", xlabel=f"gap in {titles[0]}", ylabel=f"gap in {title}")
axes[0].legend()
plots.legend_above(figure)
run.show(
    figure, "Each mark is a pair of classes. The top row compares two trained models, and the bottom row does not."
)

# %% [markdown] tags=["worked-example"]
# In the top row the marks rise together at every layer: tell me a pair's gap in ViT, and I can guess its gap in DeiT.
# In the bottom row the last panel is a shapeless swarm, as you would expect of random weights. But look at the first.
# After one layer, the untrained model agrees with ViT too! We will come back to that.

# %% [markdown]
# ## The two trained models put the pairs in the same order
#
# We want one number for how well the marks line up. We do not mind if one model's gaps are all larger than the other's,
# so we keep only their order. Give the closest pair the rank 1, the next the rank 2, and so on up to 45. Then take the
# correlation between the two lists of ranks, which measures how nearly they rise together along a straight line. This
# **rank correlation** is 1 if the orders are the same, about 0 if they are unrelated, and −1 if one is the reverse of
# the other.


# %%
def agreement(gaps, other_gaps):
    ranks = pd.DataFrame({"one": gaps.rank(), "other": other_gaps.rank()})
    return ranks.corr().loc["one", "other"]


layers = range(1, depth + 1)
with_deit = [agreement(gaps_at(vit, layer), gaps_at(deit, layer)) for layer in layers]
with_untrained = [agreement(gaps_at(vit, layer), gaps_at(untrained, layer)) for layer in layers]

# %% tags=["hide-input"]
# Draw both through the layers
figure, [ax] = plots.panels(1, size=(7.5, 3.2))
ax.plot(layers, with_deit, "o-", color=ORANGE, label=f"{titles[0]} and {titles[1]}")
ax.plot(layers, with_untrained, "s-", color=GREY, label=f"{titles[0]} and {titles[2]}")
ax.fill_between(layers, with_untrained, with_deit, color=ORANGE, alpha=0.1, linewidth=0)
ax.set(xlabel="layer", ylabel="rank correlation of the gaps", xticks=layers, ylim=(min(0, *with_untrained), 1.02))
ax.legend(loc="lower left")
run.show(figure, "The shaded part is the agreement that an untrained model does not reach.")

# %% [markdown] tags=["worked-example"]
# ViT and DeiT agree at about 0.8 or more at every layer. If we had drawn only that line, we would have concluded that
# they have learned the same things from the very first layer. The grey line shows why that would be hasty. Early on, a
# model that has learned nothing agrees with ViT almost as well. Only as the grey line falls does the agreement become a
# finding: the two models leave the untrained order behind, and they leave it *together*.

# %% [markdown]
# ### Your turn: where do they disagree?
#
# A correlation says how much two models differ, but not about what. Write `most_disputed`, which gets two Series of
# gaps and returns the pair whose rank differs most between them, in either direction. You could use it just as well on
# one model before and after you train it further.


# %% tags=["hide-input"]
# Checks your answer
def check_most_disputed(most_disputed):
    pairs = list(combinations("abcd", 2))
    one, other = pd.Series([1, 2, 3, 4, 5, 6], pairs), pd.Series([3, 4, 5, 1, 7, 90], pairs)
    if (answer := most_disputed(one, other)) is None:
        return "Not written yet."
    if not isinstance(answer, tuple):
        return "Return the pair itself. A Series' idxmax() gives the label of its largest value."
    if answer == pairs[5]:
        return "That pair's gap changes most, but it is the farthest in both models. Compare the ranks."
    if answer == most_disputed(other, one) == pairs[3]:
        return "Right."
    return "A pair can move up the order or down it. Take the absolute difference of the ranks."


# %%
def most_disputed(gaps, other_gaps):
    pass  # about two lines


print(verdict := check_most_disputed(most_disputed))
if verdict == "Right.":
    pair = most_disputed(last_gaps["ViT"], last_gaps["DeiT"])
    print(pair, "has these ranks at the last layer:", last_gaps.rank().loc[pair].to_dict())

# %% [markdown]
# <details><summary>A solution</summary>
#
# ```python
# def most_disputed(gaps, other_gaps):
#     moves = (gaps.rank() - other_gaps.rank()).abs()
#     return moves.idxmax()
# ```
#
# The models differ most over horses and cats. They are the tenth closest pair for DeiT, and only about the thirtieth
# for ViT. Horses and dogs come next, so DeiT seems to keep its horses nearer to the pets. Treat such a pair as a lead,
# and check it on other photographs: among 45 noisy gaps, one has to move the most.
# </details>
#
# ## The untrained model sees the average colour
#
# How can random weights put the classes in any sensible order? Look at the last row of our opening picture. Those
# neighbours show all sorts of things, but in much the same greens and browns. An untrained model has no reason to
# attend to one patch more than to another, so its [CLS] token gathers something like their average.
#
# We can test that guess with the crudest model imaginable. Its whole "state" is three numbers: the photograph's average
# red, green and blue.


# %%
def average_colour(photo):
    return np.array(photo.convert("RGB")).mean(axis=(0, 1))


colours = {name: np.array([average_colour(photo) for photo in photos[name]]) for name in photos}

# %% tags=["hide-input"]
# Draw every photograph as its average colour
figure, [ax] = plots.panels(1, size=(8, 0.6 + 0.27 * len(colours)))
for row, cloud in enumerate(colours.values()):
    by_blueness = cloud[np.argsort(cloud[:, 0] - cloud[:, 2], kind="stable")]
    ax.imshow(by_blueness[None] / 255, extent=(0, 1, row + 0.45, row - 0.45), aspect="auto", interpolation="nearest")
ax.set_yticks(range(len(colours)), [palette.names[key] for key in colours])
ax.set(ylim=(len(colours) - 0.5, -0.5), xticks=[], xlabel="photographs, from the bluest to the reddest", frame_on=False)
run.show(figure, "Each little square is one whole photograph, averaged.")

# %% [markdown]
# Even like this the classes differ. Airplanes and ships have sky and water round them, and deer and frogs have earth
# and leaves. So these little clouds have gaps too, and we can ask how well each model agrees with them.

# %%
colour_gaps = all_gaps(colours)
three_models = {"ViT": vit, "DeiT": deit, "untrained": untrained}

for name, states in three_models.items():
    early, late = (agreement(gaps_at(states, layer), colour_gaps) for layer in (1, depth))
    print(f"{name:9} agrees with colour at {early:.2f} after the first layer, and {late:.2f} after the last")

# %% [markdown] tags=["worked-example"]
# The guess was good. After twelve layers of arithmetic, the untrained model orders the pairs almost exactly as three
# averages do. The trained models also start out close to colour, which explains why all three agreed at first. By the
# end they have all but let go of it.

# %% [markdown]
# ## A larger gap does not mean a better model
#
# It is tempting to forget about the different rulers, and compare models by the size of their gaps. Let us see what
# goes wrong, by checking the size against something that we care about directly: how often a linear classifier, or
# *probe*, names a photograph rightly from that layer's state. The library trains such a probe for each layer, and tests
# it on photographs that it has not seen.

# %%
mean_gap, accuracy = {}, {}
for name, states in three_models.items():
    mean_gap[name] = [gaps_at(states, layer).mean() for layer in layers]
    probed = clsgeo.accuracy_by_layer(states, join_copies=False)  # so all three meet the same splits
    accuracy[name] = probed.accuracy[:depth]

# %% tags=["hide-input"]
# Draw both for each model
figure, (left, right) = plots.panels(2, size=(4.6, 3.2))
for name, title, colour, marker in zip(three_models, titles, (BLUE, ORANGE, GREY), "o^s", strict=True):
    left.plot(layers, mean_gap[name], marker=marker, color=colour, label=title)
    right.plot(layers, accuracy[name], marker=marker, color=colour)
left.set(xlabel="layer", ylabel="average gap", ylim=(0, None))
right.set(xlabel="layer", ylabel="accuracy of a probe", ylim=(0, 1))
right.yaxis.set_major_formatter("{x:.0%}")
left.legend()
plots.legend_above(figure)
run.show(figure, "The size of the gaps, and how well the classes can really be sorted.")

# %% [markdown] tags=["worked-example"]
# Look at layers 3 to 6. On the left, ViT's gaps are a little *smaller* than those of the untrained model, as if
# training had done harm. On the right, at those same layers, ViT sorts about twice as many photographs rightly.
#
# Both pictures are true. Imagine two classes that differ in colour, and add a hundred numbers to each state that have
# nothing to do with class. All the distances grow, and so does the bandwidth. Against that longer ruler the same
# difference in colour makes a smaller gap, although it is still there for a probe to find. So how many things do vary?
# PCA finds the directions in which states spread most, and we can ask how much of the spread lies in the first three.
# We count it as variance, the square of the standard deviation, because variances add up over directions.

# %%
for name, states in three_models.items():
    halfway = np.vstack([paths[:, (depth - 1) // 2] for paths in states.values()])  # layer 6
    share = PCA(3, svd_solver="full").fit(halfway).explained_variance_ratio_.sum()
    print(f"{name:9} has {share:.0%} of its spread in three directions")

# %% [markdown] tags=["worked-example"]
# The untrained model records little more than three things, as a colour does, so the classes' colours stand out. ViT's
# middle layers record many more, and most of them vary within a class too. They dilute the gap. A probe can learn to
# ignore them and pick out the useful ones, which our kernel cannot.
#
# Judged by the probe, the two trained models climb almost in step, and both need their late layers. So the answer to
# our question is yes: what we found in ViT holds in DeiT. Both learned from ImageNet's labelled photographs, though, so
# a model that learned from something else would be worth a test of its own.

# %% [markdown]
# ### Your turn: is it a feat to keep related classes close?
#
# In both trained models, two vehicles or two animals tend to be closer than a vehicle and an animal. That sounds like
# understanding. Before you credit it to training, measure it in the control.
#
# Write `related_are_closer`. It gets the gaps, and an array that is True for the related pairs. Compare every related
# pair with every unrelated one, and return the share of those comparisons in which the related pair has the smaller
# gap.


# %% tags=["hide-input"]
# Checks your answer
def check_related_are_closer(related_are_closer):
    answer = related_are_closer(np.array([1.0, 2, 4, 3, 5]), np.array([True, True, True, False, False]))
    if answer is None:
        return "Not written yet."
    if np.ndim(answer):
        return "Return one number: the share of the comparisons."
    verdicts = {
        5 / 6: "Right.",
        1 / 6: "That is the share in which the related pair is further apart. Turn the comparison round.",
        5: "That is the count. Divide it by the number of comparisons.",
    }
    found = [words for value, words in verdicts.items() if np.isclose(answer, value)]
    return found[0] if found else "Three related pairs and two unrelated ones make six comparisons. Make them all."


# %%
def related_are_closer(gaps, is_related):
    pass  # about three lines


print(verdict := check_related_are_closer(related_are_closer))
if verdict == "Right.":
    for name, states in three_models.items():
        print(f"{name:9} {related_are_closer(gaps_at(states, depth).to_numpy(), is_related):.0%}")

# %% [markdown]
# <details><summary>A solution</summary>
#
# ```python
# def related_are_closer(gaps, is_related):
#     related, unrelated = gaps[is_related], gaps[~is_related]
#     return np.mean([near < far for near in related for far in unrelated])
# ```
#
# Chance would give 50%. At the last layer ViT scores 86%, and DeiT 94%. But the untrained model already scores 73%,
# which is over half of the way from chance to either. Vehicles stand against sky and road, and animals against grass,
# so colour alone goes a long way. You may recognise this share as the AUROC of [the previous
# appendix](05b_confidence_on_trial.ipynb).
# </details>
#
# > **What the paper says.** Faldet's [*Kernel Mean Embeddings of [CLS] Tokens in
# > ViTs*](https://proceedings.mlr.press/v321/faldet26a.html) repeats its study of ViT-Base in DeiT-Base, the larger
# > versions of our two models (Figures 4 to 6). It finds in both that the gaps grow with depth, and that related
# > classes stay closer than unrelated ones. We see the second in both small models, but the first only roughly: ViT's
# > average gap dips in the middle layers, and falls again at the last. The paper has no untrained control.

# %% tags=["worked-example", "hide-input"]
# Show the paper's two models
run.from_record("backbones", "ViT-Base and DeiT-Base on eleven animals. Each dot is one pair of classes.")

# %% [markdown] tags=["worked-example"]
# These are [our full-scale runs](../docs/reproduction.md#another-backbone) of the paper's own two models, with 300
# photographs a class. In both, the average gap creeps for ten layers and then leaps. Until that leap the dots lie near
# a line, so the two models order the pairs alike. After it they agree far less: at layer 12 the rank correlation is
# only 0.29, against 0.80 for our small models on their ten classes.

# %% [markdown]
# ## What to take away
#
# - Two models' states cannot be compared number by number. Put the same photographs through both, and compare the order
#   of the gaps between classes.
# - ViT and DeiT were trained apart, and still part the classes at the same layers, and mostly order them alike. That
#   can fail at the end: the paper's larger models agree little at their last layer.
# - Agreement counts only beyond what an untrained model reaches. Random weights see colour, and colour alone tells a
#   good deal about a class.
# - The sizes of gaps can be compared only under one kernel, and each model needs its own. To rank models, use the
#   accuracy of a probe.
#
# To compare models on your own photographs, run `clsgeo run 06 --data FOLDER -p models FIRST,SECOND`. For a way to
# compare layers that needs no labels, read Kornblith and others, [Similarity of Neural Network Representations
# Revisited](https://arxiv.org/abs/1905.00414).

# %% [markdown] tags=["study"]
# ## The full study
#
# The lesson ends here. The folded cells write the report of `clsgeo run 06`, for any models and under the paper's
# kernels too. Models may have different numbers of layers, so the study lines them up by *relative depth*, the share
# of its layers that a model has run. It also computes Kornblith's *centred kernel alignment*, or CKA, which is 1 when
# two layers arrange the same photographs alike, and near 0 when their arrangements are unrelated.

# %% tags=["hide-input"]
# Every gap in every model
kernels, depths, parts = list(dict.fromkeys([*kernels[:1], "rbf_shared", *kernels])), [0.25, 0.5, 0.75, 1.0], []
for name, states in studied.items():
    for kernel in kernels:
        # The search for near copies mistakes an untrained model's like colours for copies.
        with catch_warnings(action="ignore") if name == "untrained" else run.notes():
            rows = clsgeo.separability(states, kernel=kernel, **run.tuning)
        parts.append(rows.assign(model=name, depth=rows.layer / rows.layer.max()))
table = pd.concat(parts, ignore_index=True)
run.table("separability", table, main=True)


# %% tags=["hide-input"]
# The agreement between each two models
def at_depth(name, share, kernel="rbf_shared"):
    rows = table[(table.model == name) & (table.kernel == kernel)]
    return rows[rows.layer == max(1, round(share * rows.layer.max()))].reset_index(drop=True)


found = []
for kernel in kernels:
    for a, b in combinations(studied, 2):
        for share in depths:
            both = pd.DataFrame({name: at_depth(name, share, kernel).mmd2 for name in (a, b)})
            found.append((kernel, a, b, share, both.corr("spearman").loc[a, b]))
found = pd.DataFrame(found, columns=["kernel", "model_a", "model_b", "depth", "correlation"])
run.table("agreement", found)

short = {name: name.split(".")[0] for name in studied}  # timm's tags do not fit in a panel
short = short if len(set(short.values())) == len(short) else {name: name for name in studied}
for row in found[(found.kernel == "rbf_shared") & (found.depth == 1)].dropna().itertuples():
    words = f"At their last layers, the gaps of {short[row.model_a]} and {short[row.model_b]}"
    run.answer(f"{words} have a rank correlation of {row.correlation:.2f}.")

# %% tags=["hide-input"]
# How well does each model sort the classes?
curves = []
for name, states in studied.items():
    joins = run.setting("join_copies") and name != "untrained"
    with run.notes():
        probed = clsgeo.accuracy_by_layer(states, seed=seed, join_copies=joins)
    means = table[(table.model == name) & (table.kernel == "rbf_shared")].groupby(["model", "depth"]).mmd2.mean()
    curves.append(means.reset_index().assign(accuracy=probed.accuracy))
    end = probed.iloc[-1]
    words = f"{end.accuracy:.0%} of held-out images (95% interval {end.ci_low:.0%} to {end.ci_high:.0%})"
    run.answer(f"On the last layer of {short[name]}, a linear probe is right for {words}.")
run.table("by_depth", by_depth := pd.concat(curves))

show = not run.is_example
words = {"depth": "share of the layers", "mmd2": "mean MMD², shared Gaussian", "accuracy": "accuracy of a probe"}
figure = plots.lines(by_depth.replace({"model": short}), "depth", ["accuracy", "mmd2"], hue="model", labels=words)
caption = "Each model by depth. Rank models by the accuracy, and not by the size of MMD²."
run.figure("by_depth", figure, caption, main=True, show=show)

# %% tags=["hide-input"]
# Draw each model's gaps at four depths
anchor = run.find_class(anchor, first)


def save_heatmaps(kernel, **where):
    parts = [at_depth(name, d, kernel).assign(panel=f"{short[name]}, {d:.0%}") for name in studied for d in depths]
    figure = plots.heatmaps(pd.concat(parts), palette, by="panel", label=f"MMD², {plots.in_words(kernel)}")
    caption = f"MMD² under the {plots.in_words(kernel)} kernel: a row for each model, and a column for each depth."
    run.figure(f"heatmaps_{kernel}", figure, caption, **where)


save_heatmaps("rbf_shared", main=True, show=show)

# %% tags=["hide-input"]
# Away from the worked example, save the paper's Figures 4 to 6 too
if not run.is_example:
    for kernel in (kernel for kernel in kernels if kernel != "rbf_shared"):
        save_heatmaps(kernel, show=False)

    rows = table.assign(panel=table.model.map(short) + ", " + table.kernel.map(plots.in_words))
    caption = f"MMD² from {first.names[anchor]} to each other class, under the model and kernel that each panel names."
    run.figure("trajectories", plots.trajectories(rows, anchor, palette, by="panel"), caption, show=False)

    figure, axes = plots.panels(2 * len(studied), columns=2, size=(4.7, 2.6))
    for (name, (train, test)), row in zip(sets.items(), axes.reshape(-1, 2), strict=True):
        for ax, kernel in zip(row, ("cosine", "rbf_mixture"), strict=True):
            scores = clsgeo.ClassEmbeddings(train, kernel=kernel, device=run.device).score(test[anchor][:1])[0]
            for key, curve in zip(train, scores.T, strict=True):
                style = palette.line(key) | ({"linewidth": 3} if key == anchor else {})
                ax.plot(np.arange(1, len(curve) + 1) / len(curve), curve, **style)
            ax.set(title=plots.plain(f"{short[name]}, {plots.in_words(kernel)}"), xlabel="depth", ylabel="score")
    palette.legend(figure)
    caption = f"One image of {first.names[anchor]} (thick line) against every class."
    run.figure("all_classes", figure, caption, show=False)


# %% tags=["hide-input"]
# What differs between the first two models? Their gaps, and Kornblith's CKA between every two layers
def cka(x, y):
    x, y = x - x.mean(axis=0), y - y.mean(axis=0)
    return np.linalg.norm(x.T @ y) ** 2 / (np.linalg.norm(x.T @ x) * np.linalg.norm(y.T @ y))


for a, b in list(combinations(studied, 2))[:1]:
    changes = pd.concat(
        at_depth(a, d).assign(mmd2=at_depth(b, d).mmd2 - at_depth(a, d).mmd2, panel=f"depth {d:.0%}") for d in depths
    )
    reach = max(changes.mmd2.abs().max(), 1e-9)
    figure = plots.heatmaps(changes, palette, by="panel", label="change in MMD²", limits=(-reach, reach))
    caption = f"{short[b]} minus {short[a]}, under the shared Gaussian. Red pairs are farther apart in {short[b]}."
    run.figure("difference", figure, caption, main=True, show=show)

    files = [[file for names in studied[name].files.values() for file in names] for name in (a, b)]
    _, in_a, in_b = np.intersect1d(*files, return_indices=True)  # the images that both have
    xs, ys = (studied[name].stack()[0][rows].swapaxes(0, 1).astype(float) for name, rows in [(a, in_a), (b, in_b)])
    if len(in_a) > 2:
        alike = pd.DataFrame([[cka(x, y) for y in ys] for x in xs], range(1, len(xs) + 1), range(1, len(ys) + 1))
        run.table("cka", alike.stack().rename_axis(["layer_a", "layer_b"]).to_frame("cka"))
        figure, [ax] = plots.panels(1, size=(4.6, 3.7))
        figure.colorbar(ax.pcolormesh(alike.columns, alike.index, alike, vmin=0, vmax=1, cmap="mako"), label="CKA")
        ax.set(ylabel=plots.plain(f"layer of {short[a]}"), xlabel=plots.plain(f"layer of {short[b]}"))
        caption = "Linear centred kernel alignment (CKA) is 1 where one layer is a rotated, rescaled copy of another."
        run.figure("cka", figure, f"{caption} It is measured on {len(in_a)} images.", main=True, show=show)

# %% tags=["hide-input"]
# Save the tables and figures
run.finish()

# %% [markdown] tags=["contents"]
# **Previous:** [What trouble can the inner layers spot?](05b_confidence_on_trial.ipynb)
# **Next:** [Can the blocks learn to use the layer?](08b_end_to_end.ipynb)
