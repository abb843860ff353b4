# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Letting the data choose the kernel
#
# **Which bandwidth should we use?** One that is too narrow finds every point unlike every other, and one that is too
# wide finds them all alike. KME mixes several, and picks the mixture whose MMD² stands out most from its own noise. We
# carry that out by hand for one pair of classes at one layer, and end with the paper's Algorithm 1.
#
# You will learn
#
# - how the bootstrap measures the noise of an MMD²;
# - how to find the best weights, by the paper's gradient ascent and exactly;
# - why the winning MMD² can jump when almost nothing has changed.
#
# **Time:** 30 minutes to read, under 1 to run. **Paper:** [KME](https://github.com/masonfaldet/CLS-Hidden-Geometry),
# Sections 3 and 4. **Before:** [the path of the [CLS] token](02_cls_trajectories.ipynb). **Next:** [how far apart the
# classes are](04_separability.ipynb).

# %% tags=["parameters", "hide-input"]
# Every parameter, with its default
data = "fashion-mnist"  # a manifest, folder, archive, label table or file of states
classes = None  # the classes to use, in order; all by default
model = "google/vit-base-patch16-224"  # a Hub id or a local folder
n_per_class = 60  # images a class; None for all
layer = None  # the layer to study; the middle one by default
thetas = [0.9, 0.95, 0.97, 0.99]  # the shares of variance that PCA may keep
n_bootstrap = 100  # resamples; None for the closed form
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
classes = "cat,truck"
n_per_class = 60
layer = 6

# %% tags=["hide-input"]
# Imports
import inspect
from functools import partial

import numpy as np
import pandas as pd
import torch
from IPython.display import Markdown

import clsgeo
from clsgeo import plots, rkhs
from clsgeo.notebook import Run, say

# %% tags=["run"]
run = Run.start("03_kernel_selection", globals())

# %% [markdown]
# ## One pair, one layer
#
# We take the first two classes, $x$ and $y$, fit one PCA to both together, and keep the components that hold a share
# $\theta = 0.95$ of the variance.

# %%
states = run.states()
a, b = list(states)[:2]
t = min(layer or (states[a].shape[1] + 1) // 2, states[a].shape[1])
x, y = (torch.tensor(states[key][:, t - 1]).double() for key in (a, b))

variances, axes = rkhs.pca(torch.cat([x, y]))
kept = axes[:, : rkhs.retained_rank(variances, 0.95)]
x, y = x @ kept, y @ kept
say(f"{states.names[a]} against {states.names[b]} at layer {t}, in {x.shape[1]} dimensions.")

# %% [markdown]
# ## A mixture of bandwidths
#
# A weighted sum of kernels is a kernel. Take Gaussians of bandwidths $\sigma_i$, with weights $w_i$ that are at least 0
# and sum to 1. The set of all such weights is called the *simplex*.
#
# $$K(x, x') = \sum_i w_i \exp\left(-\frac{\|x - x'\|^2}{2\sigma_i^2}\right) \tag{13}$$
#
# The paper centres the bandwidths on the median distance and leaves their spacing open. We take five, and double from
# one to the next. MMD² is linear in the kernel, so the mixture's is $w^\top \eta$, where $\eta_i$ is the MMD² at
# $\sigma_i$ alone.

# %%
factors = 2.0 ** np.arange(-2, 3)
median = rkhs.median_distance(torch.cat([x, y]))


def each_scale(x, y):
    return np.array([rkhs.mmd2(x, y, partial(rkhs.gaussian_kernel, sigma=f * median)) for f in factors])


eta = each_scale(x, y)

# %% [markdown]
# ## The noise, by bootstrap
#
# How much would $\eta$ change with other images? We have no others, so we imitate them: draw $n$ images from each
# class's own $n$, with replacement, and compute $\eta$ again. This is the *bootstrap*. The covariance matrix $Q$ of $B$
# such *resamples* estimates the noise, and the mixture's variance is $w^\top Q w$. A kernel's *signal-to-noise ratio*
# is its MMD² over its standard deviation:
#
# $$\text{SNR} = \frac{\widehat{\text{MMD}}^2}{\sqrt{\text{Var}(\widehat{\text{MMD}}^2)}} \tag{15}$$

# %%
rng = np.random.default_rng(seed)


def resample(sample):
    return sample[rng.integers(len(sample), size=len(sample))]


replicates = np.array([each_scale(resample(x), resample(y)) for _ in range(n_bootstrap or 100)])
q = np.cov(replicates.T)

# %% tags=["hide-input"]
# Check against the library, and show each bandwidth
eta_library, q_limit = rkhs.kernel_statistics(x, y, n_bootstrap=None)
np.testing.assert_allclose(eta_library, eta, rtol=1e-4, atol=1e-9)
scales = pd.DataFrame({"mmd2": eta, "noise": np.sqrt(q.diagonal()), "noise_limit": np.sqrt(q_limit.diagonal())})
scales = scales.assign(snr=scales.mmd2 / scales.noise, resample_mean=replicates.mean(0))
run.table("scales", scales := scales.set_index(pd.Index(factors, name="bandwidth_over_median")))
words = ["MMD², η", "noise", "noise, B = ∞", "SNR", "mean of the resamples"]
scales.round(3).round({"snr": 1}).set_axis(words, axis=1).rename_axis("bandwidth / median")

# %% [markdown] tags=["worked-example"]
# **In the worked example,** the narrowest bandwidth is useless, with an SNR under 2. The other four all have an SNR of
# about 10, although their MMD² differ tenfold. Keep that in mind.

# %% [markdown]
# The third column comes from [a formula](../docs/method.md#the-closed-form-covariance) for infinitely many resamples,
# which needs no random numbers. The last holds a warning. A resample contains copies, and Eq. 10 counts an image and
# its copy as two different, perfectly alike points. So resamples lie above the estimate itself: their *spread* is
# useful, and their *position* is not.
#
# ## The best weights
#
# For a mixture, the ratio and its gradient are
#
# $$\text{SNR}(w) = \frac{w^\top \eta}{\sqrt{w^\top Q w}}, \qquad \nabla \text{SNR}(w) = \frac{(w^\top Q w)\, \eta -
# (w^\top \eta)\, Q w}{(w^\top Q w)^{3/2}} \tag{16}$$
#
# > The paper climbs this ratio. Each step adds $\alpha$ times the gradient, and then moves to the nearest point of the
# > simplex, which is written $\Pi_\Delta$.
#
# $$w_{\text{next}} = \Pi_\Delta\left(w + \alpha \nabla \text{SNR}(w)\right) \tag{17}$$


# %%
def gradient(w):
    variance = w @ q @ w
    return (variance * eta - (w @ eta) * (q @ w)) / variance**1.5


def onto_simplex(v):  # lower all entries by the one amount that leaves a sum of 1 after clipping at zero
    return (v - max((np.sort(v)[::-1].cumsum() - 1) / np.arange(1, len(v) + 1))).clip(0)


path = rkhs.ascend_weights(eta, q, step=0.01, n_steps=400)  # from equal weights
np.testing.assert_allclose(path[1], onto_simplex(path[0] + 0.01 * gradient(path[0])), atol=1e-9)

# %% [markdown]
# The maximum can also be had exactly. The ratio does not change when $w$ is scaled, so we may drop the condition that
# the weights sum to 1. Now consider the quadratic $g(w) = w^\top \eta - \frac{1}{2} w^\top Q w$. Scale any $w$ with
# $w^\top \eta > 0$ by the factor that makes $g$ largest, which is $w^\top \eta / w^\top Q w$, and $g$ becomes
# $\frac{1}{2} \text{SNR}(w)^2$. So we can maximise $g$ over $w \geq 0$, and then divide $w$ by its sum. That is a
# standard small problem, with no step size to choose. That is `rkhs.best_weights`, and the library's default.
#
# A maximum is worth reporting if its neighbours are clearly worse, so we also try some thousands of random mixtures.

# %%
best = rkhs.best_weights(eta, q)
mixtures = rng.dirichlet(np.full(5, 0.3), 3000)
tried = pd.DataFrame({"mmd2": mixtures @ eta, "snr": [rkhs.snr(w, eta, q) for w in mixtures]})

# %% tags=["hide-input"]
# Draw the ascent, and the random mixtures
figure, (left, right) = plots.panels(2, size=(4.4, 2.9))
left.plot([rkhs.snr(w, eta, q) for w in path], label="ascent (Eq. 17)")
left.axhline(rkhs.snr(best, eta, q), color="k", linestyle="--", label="exact maximum")
left.set(xlabel="step", ylabel="SNR")
left.legend()
weights = pd.DataFrame({"ascent, last step": path[-1], "exact": best}, index=factors)
weights.plot.bar(ax=right, rot=0, color=["C0", "k"], xlabel="bandwidth / median distance", ylabel="weight")
run.figure("weights", figure, "Projected gradient ascent beside the exact maximum.")

near = tried.snr >= tried.snr.max() - 0.1 * abs(tried.snr.max())
figure, [ax] = plots.panels(1, size=(5.5, 3.2))
ax.scatter(tried.mmd2[~near], tried.snr[~near], s=4, color="0.75", label="random mixtures")
ax.scatter(tried.mmd2[near], tried.snr[near], s=4, label="within 10% of the best")
ax.plot(best @ eta, rkhs.snr(best, eta, q), "k*", markersize=11, label="exact maximum")
ax.set(xlabel="the MMD² that the mixture would report", ylabel="SNR")
ax.legend(markerscale=1.5)
run.figure("flatness", figure, "The objective against the value that is reported.")
low, high = tried.mmd2[near].agg(["min", "max"])
say(f"Mixtures within 10% of the best SNR report an MMD² from {low:.3f} to {high:.3f}.")

# %% [markdown] tags=["worked-example"]
# **In the worked example,** the ascent gets close to the maximum in a few steps, and then crawls: after 400 it still
# has weight on the widest bandwidth, which the exact answer does not use. The second figure shows why. The top is flat.
# Mixtures that score within 10% of the best report values of MMD² that differ tenfold.

# %% [markdown]
# A change of bandwidth shrinks the signal and the noise together, so their ratio can stay nearly level while MMD²
# changes several times over. Where the top is flat, the bootstrap's own randomness picks the winner: a noise estimated
# from 100 resamples is itself uncertain by about 7%.
#
# ## Algorithm 1
#
# The paper repeats all this for each threshold $\theta$, each pair of classes and each layer. In outline, with its line
# numbers:
#
# ```text
# 1   for each layer t:
# 2       for each pair of classes:
# 3           pool their states at layer t
# 4           for each threshold θ:
# 5               fit a PCA to the pool, and project onto it     Eq. 14
# 6               for each kernel K (a mixture, by Eq. 16):
# 7                   compute MMD²                               Eq. 10
# 8                   estimate its variance from B resamples
# 9                   record the SNR                             Eq. 15
# 12          report the MMD² of the θ and K with the best SNR
# ```
#
# Its last lines score single images, and wait for chapter 05. The library keeps the algorithm in just this form, to
# test its fast version against. Its helpers do the steps that you have just seen: `grams` are the three kernel matrices
# of Eq. 10, and `draws` are the resamples, drawn once.

# %% tags=["hide-input"]
# Show the source of rkhs.algorithm_1
Markdown(f"```python\n{inspect.getsource(rkhs.algorithm_1)}```")

# %% [markdown]
# `clsgeo.separability` gives the same answers, much faster. We check that on our pair, at our layer. (It also tries the
# paper's smaller grids of 1 and 3 bandwidths, but those are mixtures of our five with some weights at zero.)

# %%
pair = {key: states[key][:200, [t - 1]] for key in (a, b)}
[plain] = rkhs.algorithm_1(pair, thetas=thetas, seed=seed)
[fast] = clsgeo.separability(pair, thetas=thetas, seed=seed, device=device).to_dict("records")
for name, row in {"As written": plain, "Fast": fast}.items():
    say(f"{name}: θ = {row['theta']}, SNR {row['snr']:.2f}, MMD² {row['mmd2']:.3f}.")

# %% [markdown]
# ## The luck of the bootstrap
#
# Now our pair at all layers, under eight seeds. The images are the same each time, so any gap between the lines is the
# bootstrap's doing.

# %%
measure = partial(clsgeo.separability, states.select([a, b]), thetas=thetas, n_bootstrap=n_bootstrap, device=device)
cells = pd.concat([measure(seed=s).assign(seed=s) for s in range(seed, seed + 8)], ignore_index=True)

# %% tags=["hide-input"]
# Draw a line for each seed
run.table("selection", cells, main=True)
words = {"snr": "best SNR", "mmd2": "MMD² reported"}
figure = plots.lines(cells, "layer", list(words), labels=words, units="seed", estimator=None, alpha=0.6)
run.figure("seeds", figure, "The best SNR, and the MMD² reported with it, under eight bootstrap seeds.")

# %% [markdown] tags=["worked-example"]
# **In the worked example,** the SNR climbs steadily with depth under every seed. The MMD² that comes with it is steady
# in the middle layers, but at layer 12 it is about 0.29 under some seeds and 0.03 under others. Read alone, such a line
# would say that cats and trucks come together again at the end. They do not: the kernel has changed.

# %% [markdown]
# ## Recap
#
# - The bootstrap gives the covariance $Q$ of the MMD² at several bandwidths, and the best mixture maximises Eq. 16.
# - The SNR can be steady while the MMD² at its maximum is not. How far it can jump depends on how wide the grid of
#   bandwidths is. The paper's author's code has only three, which [jump far
#   less](../docs/reproduction.md#the-tuned-kernel).
# - Two tuned values come from two different kernels, so comparing them is like comparing lengths in different units.
#   Their SNRs have no units, and can be compared.
#
# [The next chapter](04_separability.ipynb) therefore shows the tuned value beside one kernel that all pairs share.

# %% [markdown] tags=["worked-example"]
# ## Exercises
#
# **1.** Run `measure` under two seeds with `n_bootstrap=None`, the closed form. Do the lines still differ?
#
# <details><summary>Answer</summary>
#
# ```python
# one, other = (measure(seed=s, n_bootstrap=None).mmd2 for s in (0, 1))
# assert np.allclose(one, other)
# ```
#
# No: nothing random is left. But the top is as flat as before, so other *images* can still move the winner.
#
# </details>
#
# **2.** Narrow the grid with `n_scales=[3]`, and repeat the eight seeds. What happens to the largest jump?
#
# <details><summary>Answer</summary>
#
# ```python
# def largest_jump(cells):
#     by_layer = cells.groupby("layer").mmd2
#     return (by_layer.max() / by_layer.min()).max()
#
# narrow = pd.concat([measure(seed=s, n_scales=[3]) for s in range(8)])
# assert largest_jump(narrow) < largest_jump(cells) / 2
# ```
#
# It falls to less than half. The two outer bandwidths report the smallest values, and without them the tuning has less
# room to wander.
#
# </details>

# %% tags=["run", "hide-input"]
# Save the tables and figures
run.finish()
