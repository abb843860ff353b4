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
# MMD depends on its kernel. A bandwidth that is too narrow finds every point unlike every other, and one that is too
# wide finds them all alike. KME mixes several bandwidths and picks the mixture whose MMD² stands out most from its
# own noise. We carry that out by hand, for one pair of classes at one layer.
#
# You will learn
#
# - how the bootstrap measures the noise of an MMD²;
# - how to find the best weights, by the paper's gradient ascent and exactly;
# - why the winning MMD² can jump when almost nothing has changed.

# %% tags=["parameters"]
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
seed = 0  # decides every sample and resample
device = "auto"  # cpu, cuda or mps
scheduler = None  # the address of a Dask scheduler
show_images = True  # false keeps your pictures out of every output
output_dir = None  # for tables and figures; results/<notebook> by default

# %%
from functools import partial

import numpy as np
import pandas as pd
import seaborn as sns
import torch

import clsgeo
from clsgeo import plots, rkhs
from clsgeo.notebook import Run, say

run = Run("03_kernel_selection", globals())
rng = np.random.default_rng(seed)

# %% [markdown]
# ## One pair, one layer
#
# We take the first two classes. The steps by hand treat images as independent; if yours come in units, such as
# patients, the library call at the end keeps each unit whole.

# %%
states = run.states()
a, b = list(states)[:2]
depth = states[a].shape[1]
t = min(layer or (depth + 1) // 2, depth)
x, y = (torch.tensor(states[key][:, t - 1]).double() for key in (a, b))
say(f"{states.names[a]} ({len(x)} images) against {states.names[b]} ({len(y)}), at layer {t} of {depth}.")

# %% [markdown]
# Line 5 of the paper's Algorithm 1 fits a PCA to both classes together and keeps the leading components. We start
# with $\theta = 0.95$.


# %%
def project(theta):
    variances, axes = rkhs.pca(torch.cat([x, y]))
    kept = axes[:, : rkhs.retained_rank(variances, theta)]
    return x @ kept, y @ kept


px, py = project(0.95)
px.shape

# %% [markdown]
# ## A mixture of bandwidths
#
# A weighted sum of kernels is a kernel. The weights are at least 0 and sum to 1, which is to say that they lie on the
# *simplex*:
#
# $$K(x, x') = \sum_i w_i \exp\left(-\frac{\|x - x'\|^2}{2\sigma_i^2}\right) \tag{13}$$
#
# The paper centres the bandwidths on the median distance and leaves their spacing open. We double from one to the
# next. MMD² is linear in the kernel, so the mixture's is $w^\top \eta$, where $\eta_i$ is the MMD² at $\sigma_i$
# alone.

# %%
factors = 2.0 ** np.arange(-2, 3)
median = rkhs.median_distance(torch.cat([px, py]))


def each_scale(x, y):
    return np.array([rkhs.mmd2(x, y, partial(rkhs.gaussian_kernel, sigma=f * median)) for f in factors])


eta = each_scale(px, py)

# %% [markdown]
# ## The noise, by bootstrap
#
# How much would $\eta$ change with other images? We have no others, so we imitate them: draw $n$ images from each
# class's own $n$, with replacement, and compute $\eta$ again. The covariance $Q$ of many such *resamples* estimates
# the noise, and the mixture's variance is $w^\top Q w$.


# %%
def resample(sample):
    return sample[rng.integers(len(sample), size=len(sample))]


replicates = np.array([each_scale(resample(px), resample(py)) for _ in range(n_bootstrap or 100)])
q = np.cov(replicates.T)

# %% [markdown]
# The library gets all resamples from one matrix product. It also has a formula for infinitely many, which needs no
# random numbers. Its $\eta$ is ours, and its noise agrees with ours to within the luck of the draw.

# %%
eta_library, q_limit = rkhs.kernel_statistics(px, py, n_bootstrap=None)
np.testing.assert_allclose(eta_library, eta, rtol=1e-4, atol=1e-9)

scales = pd.DataFrame({"mmd2": eta, "noise": np.sqrt(q.diagonal()), "noise_limit": np.sqrt(q_limit.diagonal())})
scales = scales.assign(snr=scales.mmd2 / scales.noise, resample_mean=replicates.mean(0))
run.table("scales", scales := scales.set_index(pd.Index(factors, name="bandwidth_over_median")))
scales.round({"mmd2": 3, "noise": 3, "noise_limit": 3, "snr": 1, "resample_mean": 3})

# %% [markdown]
# The last column holds a warning. A resample contains copies, and Eq. 10 counts an image and its copy as two
# different, perfectly alike points. So resamples lie above the estimate itself. Their *spread* is useful; their
# *position* is not, and notebook 04 takes care over that when it builds intervals.
#
# ## The best weights
#
# The *signal-to-noise ratio* of a mixture is its MMD² over its noise (Eq. 15 and 16):
#
# $$\text{SNR}(w) = \frac{w^\top \eta}{\sqrt{w^\top Q w}} \tag{16}$$
#
# > The paper climbs this ratio. Each step follows the gradient, then moves to the nearest point of the simplex (Eq.
# > 17).


# %%
def gradient(w):
    variance = w @ q @ w
    return (eta * variance - (w @ eta) * (q @ w)) / variance**1.5


def onto_simplex(v):  # lower every entry by one amount, and clip at zero
    return (v - max((np.sort(v)[::-1].cumsum() - 1) / np.arange(1, len(v) + 1))).clip(0)


# %%
path, uniform = rkhs.ascend_weights(eta, q, step=0.01, n_steps=400), np.full(5, 0.2)
np.testing.assert_allclose(path[1], onto_simplex(uniform + 0.01 * gradient(uniform)), atol=1e-9)

# %% [markdown]
# The maximum can also be had exactly. The ratio does not change when $w$ is scaled, so we may drop the condition that
# the weights sum to 1, maximise $w^\top \eta - \frac{1}{2} w^\top Q w$ over $w \geq 0$, and rescale afterwards. That
# is a small non-negative least-squares problem, with no step size to choose. It is the library's default;
# `solver="ascent"` gives the paper's.

# %%
best = rkhs.best_weights(eta, q)
figure, (left, right) = plots.panels(2, size=(4.4, 2.9))
left.plot([rkhs.snr(w, eta, q) for w in path], label="ascent (Eq. 17)")
left.axhline(rkhs.snr(best, eta, q), color="k", linestyle="--", label="exact maximum")
left.set(xlabel="step", ylabel="SNR")
left.legend()
weights = pd.DataFrame({"ascent, last step": path[-1], "exact": best}, index=factors)
weights.plot.bar(ax=right, rot=0, color=["C0", "k"], xlabel="bandwidth / median distance", ylabel="weight")
run.figure("weights", figure, "Projected gradient ascent beside the exact maximum.")

# %% [markdown]
# ## How sharp is the maximum?
#
# A maximum is worth reporting if its neighbours are clearly worse. We try a few thousand random mixtures, and plot
# what each would have reported against how well it scores.

# %%
mixtures = rng.dirichlet(np.full(5, 0.3), 3000)
tried = pd.DataFrame({"mmd2": mixtures @ eta, "snr": [rkhs.snr(w, eta, q) for w in mixtures]})
near = tried.snr >= tried.snr.max() - 0.1 * abs(tried.snr.max())
low, high = tried.mmd2[near].agg(["min", "max"])
say(f"Mixtures within 10% of the best SNR report an MMD² from {low:.3f} to {high:.3f}.")

# %%
figure, [ax] = plots.panels(1, size=(5.5, 3.2))
ax.scatter(tried.mmd2[~near], tried.snr[~near], s=4, color="0.75", label="random mixtures")
ax.scatter(tried.mmd2[near], tried.snr[near], s=4, label="within 10% of the best")
ax.plot(best @ eta, rkhs.snr(best, eta, q), "k*", markersize=11, label="exact maximum")
ax.set(xlabel="the MMD² that the mixture would report", ylabel="SNR")
ax.legend(markerscale=1.5)
run.figure("flatness", figure, "The objective against the value that is reported.")

# %% [markdown]
# A wider kernel shrinks the signal and the noise together, so their ratio can stay nearly level while MMD² changes
# several times over. Where the top of this plot is flat, the bootstrap's own randomness picks the winner: a noise
# estimated from 100 resamples is itself uncertain by about 7%.
#
# ## The whole selection
#
# Algorithm 1 repeats all this for each $\theta$ and keeps the best. It also tries grids of 1 and 3 bandwidths, but
# those are mixtures of our five with some weights at zero, so the exact maximum has covered them.


# %%
def select(theta):
    eta, q = rkhs.kernel_statistics(*project(theta), n_bootstrap=n_bootstrap, seed=seed)
    w = rkhs.best_weights(eta, q)
    return {"theta": theta, "rank": project(theta)[0].shape[1], "mmd2": w @ eta, "snr": rkhs.snr(w, eta, q)}


pd.DataFrame(map(select, thetas)).round({"mmd2": 3, "snr": 1})

# %% [markdown]
# `clsgeo.separability` does this for every pair and layer. Here is our pair at all layers, under eight bootstrap
# seeds. The images are the same each time, so any gap between the lines is the bootstrap's doing.

# %%
options = {"thetas": thetas, "n_bootstrap": n_bootstrap, "device": device}
runs = [clsgeo.separability(states.select([a, b]), seed=s, **options).assign(seed=s) for s in range(seed, seed + 8)]
run.table("selection", cells := pd.concat(runs, ignore_index=True), main=True)

# %%
figure, axes = plots.panels(2, size=(4.4, 2.9))
for ax, (column, label) in zip(axes, {"snr": "best SNR", "mmd2": "MMD² reported"}.items(), strict=True):
    sns.lineplot(cells, x="layer", y=column, units="seed", estimator=None, alpha=0.6, ax=ax)
    ax.set(ylabel=label, ylim=(min(0, cells[column].min()), None))
run.figure("seeds", figure, "The best SNR, and the MMD² reported with it, under eight bootstrap seeds.")

# %% [markdown]
# ## On photographs
#
# The last figure again, with 600 photographs a class, from [our reproduction
# record](../docs/reproduction.md#separability). More images do not steady the value.
#
# ![The SNR and the tuned MMD² under eight seeds](../docs/figures/seeds.png)
#
# ## Recap
#
# - The bootstrap gives the covariance $Q$ of the MMD² at several bandwidths, and the best mixture maximises Eq. 16.
# - The maximum has an exact solution, and the bootstrap a closed form.
# - The SNR can be steady while the MMD² at its maximum is not. Two tuned values come from two different kernels, so
#   comparing them is like comparing lengths in different units.
# - **What held:** the tuning finds a high and steady SNR. But in most of the cells that we reran on photographs, the
#   MMD² changed more than twofold among three seeds.
#
# Notebook 04 therefore shows the tuned value beside one kernel that all pairs share.
