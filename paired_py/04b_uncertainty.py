# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # How far can the numbers be trusted?
#
# **Would another sample, or another seed, have told another story?** The last chapter drew intervals and read them.
# Here we check those promises where the truth is known. The paper gives neither intervals nor tests, so this chapter is
# our own.
#
# You will learn
#
# - how much of a tuned value is the luck of the bootstrap;
# - how to build an interval and a test for MMD², and two ways to get them wrong;
# - why pictures of one patient, or one burst of a camera, must be kept together.
#
# **Time:** 15 minutes to read, under 1 to run. **Paper:** [KME](https://github.com/masonfaldet/CLS-Hidden-Geometry),
# Section 5, on its limits. **Before:** [how far apart the classes are](04_separability.ipynb). **Next:** [a second
# opinion from the inner layers](05_confidence.ipynb).

# %% tags=["parameters", "hide-input"]
# Every parameter, with its default
data = "fashion-mnist"  # a manifest, folder, archive, label table or file of states
classes = None  # the classes to use, in order; all by default
model = "google/vit-base-patch16-224"  # a Hub id or a local folder
n_per_class = 60  # images a class; None for all
thetas = [0.9, 0.95, 0.97, 0.99]  # the shares of variance that PCA may keep
n_scales = [1, 3, 5]  # the sizes of bandwidth grid to try
solver = "exact"  # for the weights of a mixture; or the paper's ascent
n_bootstrap = 100  # resamples; None for the closed form
block_size = None  # for very large classes: average over blocks of this many images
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
n_per_class = 60
n_bootstrap = 100

# %% tags=["hide-input"]
# Imports
from functools import partial

import numpy as np
import pandas as pd

import clsgeo
from clsgeo import rkhs
from clsgeo.notebook import Run, say

# %% tags=["run"]
run = Run.start("04b_uncertainty", globals())

# %% [markdown]
# ## The luck of the bootstrap
#
# Chapter 03 showed one pair's tuned MMD² jumping from seed to seed. How common is that? A *cell* is one pair at one
# layer. We rerun up to six classes under three seeds, and divide each cell's largest result by its smallest. An untuned
# kernel would give exactly 1.

# %%
states = run.states()
settings = {"thetas": thetas, "n_scales": n_scales, "solver": solver, "block_size": block_size, "device": device}
measure = partial(clsgeo.separability, states.select(list(states)[:6]), n_bootstrap=n_bootstrap or 100, **settings)

cells = pd.concat(measure(seed=seed + k) for k in range(3)).groupby(["layer", "class_a", "class_b"])[["mmd2", "snr"]]
ratios = (cells.max() / cells.min())[cells.min().mmd2 > 0]
run.table("seed_ratios", ratios, main=True)
say(f"Of {len(ratios)} positive cells, {(ratios.mmd2 > 2).mean():.0%} change their tuned MMD² more than twofold.")
say(f"The SNR changes more than twofold in {(ratios.snr > 2).mean():.0%}.")

# %% [markdown] tags=["worked-example"]
# **In the worked example,** over half of the cells change more than twofold, while their SNR never does. That share
# belongs to our wide grid of five bandwidths: chapter 03's second exercise shows a narrower one jumping less.

# %% [markdown]
# ## Intervals and tests
#
# Our 95% *interval* is the estimate, plus or minus about two bootstrap standard deviations.
#
# A *permutation test* asks whether two classes differ at all. If they do not, their labels mean nothing, and shuffling
# the labels should give an MMD² like the real one. If $k$ of $B$ shuffles give one at least as large, the p-value is
#
# $$p = \frac{1 + k}{1 + B}$$
#
# There is a trap. A kernel that was *chosen* to make two samples look different will flatter those samples. So for a
# tuned mixture the library tunes on one half of the images, and measures on the other. Its interval belongs to that
# held-out estimate, the column `ci_centre`, and not to the paper's `mmd2`. That is why the tuned trajectories of the
# last chapter had no bands.
#
# To check all this we draw two Gaussian clouds whose centres are `shift` apart, 200 times over. The library treats each
# layer separately, so we pass the trials off as layers. For such clouds in $d$ dimensions, and one Gaussian kernel,
# each term of Eq. 9 is a Gaussian integral. With bandwidth $\sigma$ and shift $s$ they come to
#
# $$\text{MMD}^2 = 2 \left(\frac{\sigma^2}{\sigma^2 + 2}\right)^{d/2} \left(1 - \exp\left(-\frac{s^2}{2(\sigma^2 +
# 2)}\right)\right)$$

# %%
rng, n, d = np.random.default_rng(seed), 30, 10


def trials(shift):
    return {"p": rng.normal(size=(n, 200, d)), "q": rng.normal(size=(n, 200, d)) + shift / np.sqrt(d)}


def true_mmd2(shift, sigma):
    return 2 * (sigma**2 / (sigma**2 + 2)) ** (d / 2) * (1 - np.exp(-(shift**2) / (2 * (sigma**2 + 2))))


# %%
def check(kernel, shift):
    rows = clsgeo.separability(
        trials(shift), kernel=kernel, thetas=[0.9], confidence=0.95, n_permutations=99, seed=seed
    )
    held = true_mmd2(shift, rows.sigma).between(rows.ci_low, rows.ci_high)
    coverage = held.mean() if kernel == "rbf_shared" or shift == 0 else np.nan  # else the truth is unknown
    return {"kernel": kernel, "shift": shift, "coverage": coverage, "rejected": (rows.p_value <= 0.05).mean()}


checks = pd.DataFrame(check(kernel, shift) for kernel in ("rbf_shared", "rbf_mixture") for shift in (0, 1, 2))
run.table("calibration", checks)
checks

# %% [markdown]
# *Coverage* is how often the 95% interval held the truth. Near zero the intervals are wider than they need be.
# *Rejected* is how often the test found a difference at the 5% level. At shift 0 it should be about 0.05, give or take
# 0.03. Beyond that it is the test's *power*, and the mixture has less, as it tests on half the images.
#
# ## A recipe that fails
#
# The usual bootstrap interval is the middle 95% of the resamples. But chapter 03 showed that resamples lie too high,
# since they pair images with their own copies. See how rarely that interval holds a true zero when the kernel is
# narrow:


# %% tags=["lesson"]
def percentile_interval_holds_zero(sigma):
    x, y, kernel = rng.normal(size=(n, d)), rng.normal(size=(n, d)), partial(rkhs.gaussian_kernel, sigma=sigma)
    resampled = [rkhs.mmd2(rng.choice(x, n), rng.choice(y, n), kernel) for _ in range(100)]
    return np.quantile(resampled, 0.025) <= 0


say(f"The percentile interval held zero in {sum(percentile_interval_holds_zero(1.5) for _ in range(40))} of 40 trials.")

# %% [markdown]
# ## Images that come in units
#
# Everything so far assumes independent images. Several pictures of one patient, or one burst of a camera, are not: they
# form a *unit*. Below, both classes have the same distribution, but each image comes with two near copies. Naming the
# units makes every resample, split and shuffle keep them together.

# %% tags=["lesson"]
bursts = {key: np.repeat(x[:12], 3, axis=0) + rng.normal(0, 0.2, (36, 200, d)) for key, x in trials(0).items()}
named = clsgeo.States(bursts, units={key: [f"{key}{i // 3}" for i in range(36)] for key in bursts})
for name, given in {"ignored": bursts, "named": named}.items():
    p = clsgeo.separability(given, kernel="rbf_shared", n_permutations=99, seed=seed).p_value
    say(f"Units {name}: the test at 5% finds a difference that is not there in {(p <= 0.05).mean():.1%} of trials.")

# %% [markdown]
# With units ignored, the test counts three copies as three witnesses, and is nearly always fooled. For your own images,
# [a manifest](../docs/data.md) names the units.
#
# ## Many tests at once
#
# Ten classes and twelve layers make 540 tests, and if no two classes differed, some 27 would still pass at 5%. With
# `n_permutations` you also get a column `p_adjusted`, which controls the share of such false discoveries in the whole
# table, by the method of Benjamini and Hochberg. It can multiply a p-value by as much as the number of cells, and no
# p-value is below $1 / (1 + B)$. So a lone discovery among 540 cells needs over ten thousand shuffles.
#
# ## Recap
#
# - A tuned MMD² can depend on the seed. Its SNR, and the untuned kernels, hardly do.
# - Intervals and tests stay honest if the kernel is chosen on other images, and if units are kept whole.
#
# So far we have compared class with class. [The next chapter](05_confidence.ipynb) compares one image with a class.

# %% [markdown] tags=["worked-example"]
# ## Exercises
#
# **1.** Try the percentile interval with a wide kernel, `sigma=10`. Why does it now hold zero?
#
# <details><summary>Answer</summary>
#
# ```python
# assert sum(percentile_interval_holds_zero(10) for _ in range(20)) >= 12
# ```
#
# Under a wide kernel all points are much alike, so a copy counts for little more than any other point, beside the
# noise. The recipe fails only sometimes, which is what makes it dangerous.
#
# </details>
#
# **2.** Run `check("rbf_shared", 0.5)`. If the test finds nothing, are the classes the same?
#
# <details><summary>Answer</summary>
#
# ```python
# assert check("rbf_shared", 0.5)["rejected"] < 0.3
# ```
#
# No. These clouds do differ, and with 30 points each the test misses that in most trials. "Not separated" says as much
# about the sample as about the model.
#
# </details>

# %% tags=["run", "hide-input"]
# Save the tables and figures
run.finish()
