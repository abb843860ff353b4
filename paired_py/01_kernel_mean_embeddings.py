# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Kernel mean embeddings
#
# **How far apart are two clouds of points?** Comparing their means misses a ring drawn round a blob. This chapter
# builds a distance that misses nothing, on points in the plane, where we can see everything. The next ones aim it at
# the inside of a Vision Transformer.
#
# You will learn
#
# - how a kernel turns a whole distribution into one function, its *embedding*;
# - how the gap between two embeddings, the *maximum mean discrepancy* (MMD), is estimated from samples;
# - why that estimate can be negative, how fast it settles, and what the cosine kernel cannot see.
#
# **Time:** 25 minutes to read, seconds to run. **Paper:** [KME](https://github.com/masonfaldet/CLS-Hidden-Geometry),
# Section 2. **Before:** [the tour](00_tour.ipynb). **Next:** [the path of the [CLS] token](02_cls_trajectories.ipynb).

# %% tags=["parameters", "hide-input"]
# Every parameter, with its default
seed = 0  # decides every sample and resample
output_dir = None  # for tables and figures; results/<notebook> by default

# %% tags=["injected-parameters"]
# The worked example. papermill replaces this cell, and the defaults above then apply.
seed = 0

# %% tags=["hide-input"]
# Imports
from functools import partial

import numpy as np
import pandas as pd
import seaborn as sns
import torch

from clsgeo import plots, rkhs
from clsgeo.notebook import Run, say

# %% tags=["run"]
run = Run.start("01_kernel_mean_embeddings", globals())

# %% [markdown]
# ## Two distributions with one mean
#
# Our running example is a blob $p$ and a ring $q$. Both are centred on the same point, so no comparison of means can
# tell them apart.

# %%
rng = np.random.default_rng(seed)


def blob(n):
    return torch.tensor(rng.normal(3, 0.6, (n, 2)))


def ring(n):
    angle, radius = rng.uniform(0, 2 * np.pi, n), rng.normal(1.6, 0.15, n)
    return torch.tensor(3 + np.c_[radius * np.cos(angle), radius * np.sin(angle)])


x, y = blob(150), ring(150)
say(f"The two sample means are {(x.mean(0) - y.mean(0)).norm():.2f} apart.")

# %% [markdown]
# ## A distribution becomes a function
#
# A *kernel* $K(x, y)$ says how alike two points are. The Gaussian kernel is 1 for identical points, and fades to 0 over
# a distance of a few $\sigma$, its *bandwidth*:
#
# $$K(x, y) = \exp\left(-\frac{\|x - y\|^2}{2\sigma^2}\right)$$
#
# Fix the first argument and you have a function $K_x = K(x, \cdot)$: a bump centred on $x$. Put a bump on every point
# that $p$ can produce, and take their mean $E$. The result is the *kernel mean embedding* of $p$:
#
# $$\mu_p = E_{x \sim p}[K_x] \tag{4}$$
#
# Its value at a point $z$ is how alike $z$ and a typical draw from $p$ are. From a sample $x_1, \dots, x_n$ we estimate
# it by the plain average; a hat always marks an estimate.
#
# $$\hat{\mu}_p(z) = \frac{1}{n} \sum_{i=1}^n K(x_i, z) \tag{7}$$


# %%
def kernel(x, y, sigma=0.7):  # for every row of x and every row of y
    return torch.exp(-(torch.cdist(x, y) ** 2) / (2 * sigma**2))


def embedding(sample, z):
    return kernel(sample, z).mean(0)


torch.testing.assert_close(kernel(x, y), rkhs.gaussian_kernel(x, y, 0.7))

# %% tags=["hide-input"]
# Draw both embeddings and their difference
axis = torch.linspace(0, 6, 80, dtype=torch.float64)
grid = torch.cartesian_prod(axis, axis)
surfaces = {"embedding of the blob": embedding(x, grid), "embedding of the ring": embedding(y, grid)}
surfaces["witness: blob − ring"] = embedding(x, grid) - embedding(y, grid)
figure, axes = plots.panels(3, size=(3.4, 3.1), sharey=True)
for ax, (title, values) in zip(axes, surfaces.items(), strict=True):
    image = ax.contourf(axis, axis, values.reshape(80, 80).T, np.linspace(-0.65, 0.65, 27), cmap="vlag")
    ax.plot(*x.T, "k.", *y.T, "k+", markersize=2.5)
    ax.set(title=title, aspect="equal", xlabel="z₁", ylabel="z₂")
figure.colorbar(image, ax=list(axes), label="value at z", ticks=[-0.5, 0, 0.5])
run.figure("witness", figure, "The embeddings of a blob (dots) and a ring (crosses), and their difference.")

# %% [markdown]
# The means agreed, but the embeddings plainly do not: one is a peak and the other a low ridge. Their difference, on the
# right, is called the *witness function*. It is red where the blob has more mass and faintly blue along the ring's
# outer edge, where the ring has. For the Gaussian kernel it is a theorem that different distributions always have
# different embeddings.
#
# ## Measuring a function
#
# To turn the witness into one number we need its length. Sums of bumps form a vector space, and we give it an inner
# product by declaring what it is between two bumps. For sums with coefficients $\alpha_i$ and $\beta_j$, the rest
# follows by multiplying out:
#
# $$\langle K_x, K_y \rangle = K(x, y) \tag{1}$$
#
# $$\left\langle \sum_i \alpha_i K_{x_i}, \sum_j \beta_j K_{y_j} \right\rangle = \sum_{i,j} \alpha_i \beta_j K(x_i, y_j)
# \tag{3}$$
#
# The length, or *norm*, of a function $f$ is $\|f\| = \sqrt{\langle f, f \rangle}$. Together with the functions that
# such sums can approach, this space is the *reproducing kernel Hilbert space* (RKHS) of $K$. The name comes from one
# property: the inner product with a bump reproduces a function's value, $\langle f, K_x \rangle = f(x)$. Average that
# over $x$, and the inner product with an embedding gives a function's mean:
#
# $$\langle f, \mu_p \rangle = E_{x \sim p}[f(x)] \tag{6}$$
#
# All this needs squared norms never to be negative, so the matrix $K(x_i, x_j)$ must have no negative eigenvalue. We
# check that, and take the norm of a random sum of bumps.

# %%
assert torch.linalg.eigvalsh(kernel(x, x)).min() > -1e-9

alpha = torch.tensor(rng.normal(size=len(x)))
say(f"This sum of {len(x)} bumps has the norm {(alpha @ kernel(x, x) @ alpha).sqrt():.1f}.")  # Eq. 3

# %% [markdown]
# ## The distance between embeddings
#
# The MMD is the norm of the witness. It has a second meaning. Among all functions of norm at most 1, which has the most
# different means under $p$ and $q$? By Eq. 6 that difference is $\langle f, \mu_p - \mu_q \rangle$, which is largest
# when $f$ points along the witness. So
#
# $$\text{MMD}[p, q] = \|\mu_p - \mu_q\| = \sup_{\|f\| \leq 1} \left( E_p[f] - E_q[f] \right) \tag{8}$$
#
# Square the norm and multiply out, and only kernel values are left. With $x, x'$ drawn independently from $p$, and $y,
# y'$ from $q$:
#
# $$\text{MMD}^2[p, q] = E[K(x, x')] + E[K(y, y')] - 2 E[K(x, y)] \tag{9}$$
#
# In words: likeness within $p$, plus likeness within $q$, minus twice the likeness across. To estimate it from $n$
# points $x_i$ and $m$ points $y_j$, average over pairs of *different* points:
#
# $$\widehat{\text{MMD}}^2 = \frac{\sum_{i \neq j} K(x_i, x_j)}{n(n-1)} + \frac{\sum_{i \neq j} K(y_i, y_j)}{m(m-1)} -
# \frac{2 \sum_{i,j} K(x_i, y_j)}{nm} \tag{10}$$


# %%
def within(sample):
    k, n = kernel(sample, sample), len(sample)
    return (k.sum() - k.trace()) / (n * (n - 1))


def mmd2(x, y):
    return float(within(x) + within(y) - 2 * kernel(x, y).mean())


say(f"By hand: {mmd2(x, y):.4f}. From the library: {rkhs.mmd2(x, y, kernel):.4f}.")

# %% [markdown]
# ## Why leave out the diagonal?
#
# A point is always exactly like itself, so the terms $K(x_i, x_i)$ say nothing about $p$. Keeping them gives the
# squared distance between the two *estimated* embeddings, which is above zero even when $p = q$. Let us draw two small
# samples of the same blob, many times, and compute both versions.


# %%
def with_diagonal(x, y):
    return float(kernel(x, x).mean() + kernel(y, y).mean() - 2 * kernel(x, y).mean())


draws = [(blob(20), blob(20)) for _ in range(2000)]
null = pd.DataFrame({"Eq. 10": [mmd2(*d) for d in draws], "with the diagonal": [with_diagonal(*d) for d in draws]})

# %% tags=["hide-input"]
# Draw both estimates
figure, [ax] = plots.panels(1, size=(6, 2.8))
sns.histplot(null, element="step", ax=ax)
ax.axvline(0, color="k", linewidth=1)
ax.set(xlabel="estimate of MMD², whose true value is 0", ylabel="trials")
run.figure("unbiasedness", figure, "Two estimates of MMD² between samples of one distribution.")
say(f"Eq. 10 averages {null['Eq. 10'].mean():.3f} and is negative in {(null['Eq. 10'] < 0).mean():.0%} of trials.")
say(f"With the diagonal the average is {null['with the diagonal'].mean():.3f}.")

# %% [markdown]
# The blue histogram straddles zero, and the orange one lies wholly to its right. Eq. 10 is right on average, or
# *unbiased*. The price is that it must sometimes fall below a true value of zero. **A negative MMD² is no error.** It
# means "no difference found", and we keep the sign in every table.
#
# ## How fast does it settle?
#
# > The paper cites an error that falls as $1/\sqrt{n}$ when the distributions differ.
#
# On logarithmic axes that is a line of slope $-1/2$. In fact the error has two parts: one of size $1/\sqrt{n}$, in
# proportion to the witness, and one of size $1/n$. When $p = q$ only the second is left, with a slope of $-1$. We
# repeat the estimate 200 times at each size, and take its standard deviation.

# %%
sizes = [10, 20, 40, 80, 160, 320]
cases = {"blob against ring": ring, "blob against blob": blob}
spread = {name: [np.std([mmd2(blob(n), other(n)) for _ in range(200)]) for n in sizes] for name, other in cases.items()}

# %% tags=["hide-input"]
# Draw the error against the size
run.table("rate", rate := pd.DataFrame(spread, index=pd.Index(sizes, name="n")))
figure, [ax] = plots.panels(1, size=(5, 3))
for name in rate:
    slope = np.polyfit(np.log(sizes), np.log(rate[name]), 1)[0]
    ax.loglog(rate[name], "o-", label=f"{name}: slope {slope:.2f}")
ax.set(xlabel="points in each sample", ylabel="standard deviation of Eq. 10")
ax.legend()
run.figure("rate", figure, "The error of the estimate against the size of the samples.")

# %% [markdown]
# Both slopes are near their theory. To halve the error of a real distance, you need four times the points.
#
# ## What the cosine kernel cannot see
#
# The paper's other kernel is the cosine of the angle between two vectors:
#
# $$K_{\cos}(x, x') = \left\langle \frac{x}{\|x\|}, \frac{x'}{\|x'\|} \right\rangle \tag{12}$$
#
# Its embedding is nothing more than the mean of the vectors after scaling each to length 1. So it is blind to lengths,
# and nearly blind to the shape of a cloud that lies far from the origin.
#
# We test both kernels on three differences. To put them on one scale, each MMD² is divided by its standard deviation
# between two samples of the blob: values within about 3 are noise.

# %%
kernels = {"cosine": rkhs.cosine_kernel, "Gaussian": partial(rkhs.gaussian_kernel, sigma=0.7)}
others = {
    "turned about the origin": blob(150) + torch.tensor([0.7, -0.7]),
    "twice as long": 2 * blob(150),
    "the ring": y,
}
noise = {name: np.std([rkhs.mmd2(blob(150), blob(150), k) for _ in range(100)]) for name, k in kernels.items()}
seen = {name: [rkhs.mmd2(x, other, k) / noise[name] for other in others.values()] for name, k in kernels.items()}

# %% tags=["hide-input"]
# Show the table
run.table("kernels", seen := pd.DataFrame(seen, index=pd.Index(others, name="the blob against")), main=True)
seen.round().astype(int)

# %% [markdown]
# The Gaussian kernel sees all three. The cosine kernel sees a change of mean direction. A change of length is invisible
# to it, and it notices the ring only faintly, through the slight shortening of the mean unit vector.
#
# ## Recap
#
# - A kernel turns a distribution into a function: the average of a bump on each point (Eq. 7).
# - MMD is the distance between two such functions. Eq. 10 estimates its square without bias, and can be negative.
# - The Gaussian kernel sees every difference, given a bandwidth. The cosine kernel needs none, and sees only the mean
#   direction.
#
# [Next](02_cls_trajectories.ipynb), we find the clouds of points inside a Vision Transformer.

# %% [markdown] tags=["worked-example"]
# ## Exercises
#
# **1.** Measure the blob against the ring with `sigma=0.01` and with `sigma=100`. Why do both fail?
#
# <details><summary>Answer</summary>
#
# ```python
# narrow, good, wide = (rkhs.mmd2(x, y, partial(kernel, sigma=s)) for s in (0.01, 0.7, 100))
# assert abs(narrow) < good / 100 and abs(wide) < good / 100
# ```
#
# Both are under a hundredth of the value at 0.7. With a narrow kernel no two points are alike, so all three terms of
# Eq. 9 are 0. With a wide one all are alike, so the terms are 1 + 1 − 2. Chapter 03 lets the data choose.
#
# </details>
#
# **2.** Use the *linear* kernel, `lambda a, b: a @ b.T`. What does its MMD measure?
#
# <details><summary>Answer</summary>
#
# ```python
# linear = rkhs.mmd2(x, y, lambda a, b: a @ b.T)
# moved = rkhs.mmd2(x, y + torch.tensor([2.0, 0.0]), lambda a, b: a @ b.T)
# assert abs(linear) < 0.1 and 3 < moved < 5
# ```
#
# Only the squared distance between the means: about 0 here, and about 4 once the ring is moved by 2. Its "bump" is a
# plane, and an average of planes remembers nothing but the mean.
#
# </details>

# %% tags=["run", "hide-input"]
# Save the tables and figures
run.finish()
