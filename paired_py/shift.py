# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Have the images changed?
#
# **Are the new images like the old, and at what depth do they differ?** A new camera, another hospital or a change of
# season can spoil a model without any error message. This chapter, which goes beyond the papers, compares two sets of
# images at every layer. It needs no labels.
#
# You will learn
#
# - how to test twelve layers and still get one honest p-value;
# - how the layer at which two sets differ hints at the kind of change;
# - which images show the difference best.
#
# **Time:** 15 minutes to read, 2 to run. **Paper:** none; it uses Eq. 10 of
# [KME](https://github.com/masonfaldet/CLS-Hidden-Geometry). **Before:** [which labels are wrong](label_audit.ipynb).

# %% tags=["parameters", "hide-input"]
# Every parameter, with its default
data = "fashion-mnist"  # a manifest, folder, archive, label table or file of states
classes = None  # the classes to use, in order; all by default
new_data = None  # the new images, in any form that data takes; by default, half of data with a slight blur
model = "google/vit-base-patch16-224"  # a Hub id or a local folder
n_per_class = None  # images a class; None for all, which keeps the classes' shares
n_permutations = 999  # shuffles behind the p-values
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
n_per_class = 20
n_permutations = 999

# %% tags=["hide-input"]
# Imports
import io

import numpy as np
import pandas as pd
from PIL import Image, ImageFilter

import clsgeo
from clsgeo import plots, rkhs
from clsgeo.data import Dataset
from clsgeo.notebook import Run, say

# %% tags=["run"]
run = Run.start("shift", globals())


# %% tags=["hide-input"]
# Load both sets of images
def blur(image):
    return image.filter(ImageFilter.GaussianBlur(0.012 * min(image.size)))


sources = {"old": run.dataset or data, "new": new_data and run.open(new_data)}
old = run.extract(sources["old"], classes=None if run.dataset else classes, n_per_class=n_per_class)
if new_data:
    new = run.extract(sources["new"], n_per_class=n_per_class, like=old)
else:
    old, new = clean_old, clean_new = old.split(0.5, seed)
    say("No new_data was given. As a demonstration, we compare one half of the data with the other.")
    if run.dataset:
        sources["new"] = run.dataset.select(new.files).map(blur)
        new = run.extract(sources["new"])
        say("The new half has been slightly blurred.")

# %% [markdown]
# ## The answer
#
# At each layer we pool the two sets, take one Gaussian kernel at their median distance, and estimate MMD² between old
# and new. Then we shuffle the words "old" and "new" among the images many times. If nothing has changed, the real MMD²
# is like the shuffled ones. `z` says how many of their standard deviations it lies above them.

# %%
table = clsgeo.shift(old, new, n_permutations=n_permutations, seed=seed)
run.table("shift", table, main=True)

# %% tags=["hide-input"]
# Draw the profile by layer
p, peak, differing = table.p_adjusted.min(), table.layer[table.z.idxmax()], table.layer[table.p_adjusted <= 0.05]
subject = "the new images" if new_data else "the two halves of this demonstration"
if p <= 0.05:
    run.answer(f"A shift was found in {subject} (p = {p:.3f} over all layers).")
    run.answer(f"It is clearest at layer {peak}, and shows in {len(differing)} of {len(table)} layers.")
else:
    run.answer(f"No shift was found in {subject} (p = {p:.2f} over all layers). A small one may need more images.")
figure = plots.lines(
    table, "layer", ["z", "p_adjusted"], labels={"z": "z: MMD² over its noise", "p_adjusted": "adjusted p"}
)
figure.axes[1].set(yscale="log", ylim=(0.5 / (1 + n_permutations), 1.3))
figure.axes[1].axhline(0.05, color="0.5", linestyle="--")
run.figure("profile", figure, "The shift at each layer. Points under the dashed line are significant at 5%.", main=True)

# %% [markdown] tags=["worked-example"]
# **In the worked example,** the blur is found, at layers 4 to 8. The last layer sees nothing at all: it has learned to
# ignore sharpness. A detector that read only that layer would have stayed silent. (These two halves have exactly the
# same number of each class, which makes them even more alike at the last layer than chance would.)

# %% [markdown]
# Early layers respond to texture, colour and sharpness, and late ones to content. So a shift that fades with depth
# suggests a change of camera or processing, and one that grows suggests a change of subject.
#
# ## One p-value for all layers
#
# Twelve tests at 5% each would raise a false alarm far more often than 5% of the time. So we use the same shuffles at
# every layer, and note each shuffle's *largest* $z$ over the layers. With $B$ shuffles, the adjusted p-value of layer
# $t$ is
#
# $$p_t = \frac{1 + \text{the number of shuffles whose largest } z \text{ reaches } z_t}{1 + B}$$
#
# If nothing has changed, the real division into old and new is just one more shuffle. So the chance that *any* $p_t$
# falls to 0.05 is at most 5%, and the smallest is the p-value over all layers. Images of one unit, such as a patient,
# are shuffled together.
#
# ## What does the change look like?
#
# Chapter 01's *witness function* is the difference of the two embeddings, $\hat{\mu}_{\text{new}} -
# \hat{\mu}_{\text{old}}$. It is highest at the images most typical of the new set, and lowest at those most typical of
# the old. We evaluate it at the layer with the largest $z$.

# %%
a, b = (side.stack()[0][:, peak - 1] for side in (old, new))
pooled = np.vstack([a, b])
sigma = rkhs.median_distance(np.random.default_rng(seed).permutation(pooled)[:2000]) or 1
witness = rkhs.gaussian_kernel(pooled, b, sigma).mean(1) - rkhs.gaussian_kernel(pooled, a, sigma).mean(1)

# %% tags=["hide-input"]
# Show the most typical images of each side
rows = [(name, file) for name, side in {"old": old, "new": new}.items() for key in side for file in side.files[key]]
typical = pd.DataFrame(rows, columns=["side", "file"]).assign(witness=witness.numpy())
run.table("witness", typical)
shown = pd.concat([typical[: len(a)].nsmallest(8, "witness"), typical[len(a) :].nlargest(8, "witness")])
if show_images and all(isinstance(source, Dataset) for source in sources.values()):
    pictures = [sources[row.side].image(row.file) for row in shown.itertuples()]
    figure = plots.image_grid(
        pictures, [f"{row.side}\n{row.file.split('/')[-1][-15:]}" for row in shown.itertuples()], columns=8
    )
    run.figure("witness", figure, f"The images most typical of each side, at layer {peak}.", main=p <= 0.05)

# %% [markdown] tags=["worked-example"]
# **In the worked example,** the most typical old images are crisp, with hard edges, and the most typical new ones are
# soft. The classes are mixed in both rows. So the pictures point to sharpness, and not to subject matter.

# %% [markdown] tags=["worked-example"]
# ## Is it worth looking at every layer?
#
# Drift detectors usually read only a model's last layer. We compare that with our test over all layers, for five kinds
# of new image: unchanged, blurred, noisy, saved as JPEG, or from only half of the classes. Each trial draws 30 old and
# 30 new images from the two halves, and we count how often each test raises the alarm at 5%. With no change that share
# is the test's *level*, and should be about 5%. Otherwise it is its *power*.


# %% tags=["worked-example"]
def noise(image):
    grain = np.random.default_rng(list(image.tobytes()[:64])).normal(0, 4, (image.height, image.width, 1))
    return Image.fromarray((np.asarray(image) + grain).clip(0, 255).astype(np.uint8))


def jpeg(image):
    image.save(file := io.BytesIO(), "JPEG", quality=75)
    return Image.open(file)


def alarms(old_rows, new_rows):
    tests = clsgeo.shift(old_rows[:30], new_rows[:30], n_permutations=99, seed=seed)
    return {"all layers": tests.p_adjusted.min() <= 0.05, "last layer only": tests.p_value.iloc[-1] <= 0.05}


# %% tags=["worked-example", "hide-input"]
# Run the trials
if run.dataset and not new_data and min(len(a), len(b)) >= 60 and len(old) > 1:
    rng, (before, _), (after, labels) = np.random.default_rng(seed), clean_old.stack(), clean_new.stack()
    pools = {"blur": new.stack()[0]}
    for name, change in {"noise": noise, "JPEG": jpeg}.items():
        pools[name] = run.extract(run.dataset.select(clean_new.files).map(change)).stack()[0]
    pools["only half of the classes"] = after[labels >= len(old) // 2]
    halves = (np.array_split(rng.permutation(np.vstack([before, after])), 2) for _ in range(200))
    trials = [{"change": "none"} | alarms(*pair) for pair in halves]
    for name, pool in pools.items():
        trials += [{"change": name} | alarms(rng.permutation(before), rng.permutation(pool)) for _ in range(50)]
    run.table("power", power := pd.DataFrame(trials).groupby("change", sort=False).mean())
    print(power.map("{:.0%}".format).to_string())

# %% [markdown] tags=["worked-example"]
# **In the worked example,** neither test raises too many false alarms. Faint noise is caught in over four trials of
# five by the test over all layers, and hardly ever by the last layer. The blur too is seen only by the test over all
# layers, though seldom with so few images. JPEG is coarse on such tiny pictures, and both always catch it. A change in
# the classes' shares lives in the last layer, and there testing all twelve costs some power. There are 200 trials with
# no change and 50 of each other kind, and they share their images, so these shares are rough.

# %% [markdown]
# ## Recap
#
# - Test every layer, and adjust by the largest $z$ of each shuffle, to get one valid p-value.
# - The profile says at what depth the sets differ, and the witness shows how.
# - A shift need not harm your model, and with enough images the smallest one is significant. Treat an alarm as a reason
#   to look.
#
# To test your own: `clsgeo run shift --data OLD -p new_data NEW`. This is the end of the book.

# %% [markdown] tags=["worked-example"]
# ## Exercises
#
# **1.** Compare the two halves without the blur: `clsgeo.shift(clean_old, clean_new)`. What do you expect?
#
# <details><summary>Answer</summary>
#
# ```python
# assert clsgeo.shift(clean_old, clean_new).p_adjusted.min() > 0.05
# ```
#
# No alarm. One split in twenty would raise one all the same: that is what a level of 5% means.
#
# </details>
#
# **2.** Compare the old cats with the new, unblurred trucks, ten images each, and then with the new dogs. Which layers
# tell each pair apart?
#
# <details><summary>Answer</summary>
#
# ```python
# trucks, dogs = (clsgeo.shift(clean_old["cat"], clean_new[key]) for key in ("truck", "dog"))
# assert (dogs.p_adjusted[:6] > 0.05).all() and dogs.p_adjusted.iloc[-1] <= 0.05
# assert (trucks.p_adjusted <= 0.05).sum() > (dogs.p_adjusted <= 0.05).sum()
# ```
#
# Trucks differ at many layers, but dogs at none of the first six, and clearly at the last. Subjects that look alike
# part only late. Trucks also differ in colour and background, so they part sooner.
#
# </details>

# %% tags=["run", "hide-input"]
# Save the tables and figures
run.finish()
