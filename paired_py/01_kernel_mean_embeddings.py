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
# How far apart are two clouds of points? Comparing their means misses a ring drawn round a blob. This notebook builds
# a distance that misses nothing, on points in the plane, where we can see everything. Notebooks 02 to 06 then aim it
# at the inside of a Vision Transformer.
#
# You will learn
#
# - how a kernel turns a whole distribution into one function, its *embedding*;
# - how the gap between two embeddings, the *maximum mean discrepancy* (MMD), is estimated from samples;
# - why that estimate can be negative, how fast it settles, and what the cosine kernel cannot see.
#
# We follow Mason Faldet's *Kernel Mean Embeddings of [CLS] Tokens in ViTs*, "KME" for short, and use its equation
# numbers. A quotation block reports the paper, in our words. Everything else is our own account.

# %% tags=["parameters"]
seed = 0  # decides every sample and resample
output_dir = None  # for tables and figures; results/<notebook> by default

# %%
from functools import partial

import numpy as np
import pandas as pd
import seaborn as sns
import torch

from clsgeo import plots, rkhs
from clsgeo.notebook import Run, say

run = Run("01_kernel_mean_embeddings", globals())  # checks the parameters, and saves tables and figures
rng = np.random.default_rng(seed)

# %% [markdown]
# ## Two distributions with one mean
#
# Our running example is a blob $p$ and a ring $q$. Both are centred on the same point, so no comparison of means can
# tell them apart.


# %%
def blob(n):
    return torch.tensor(rng.normal(3, 0.6, (n, 2)))


def ring(n):
    angle, radius = rng.uniform(0, 2 * np.pi, n), rng.normal(1.6, 0.15, n)
    return torch.tensor(3 + np.c_[radius * np.cos(angle), radius * np.sin(angle)])


# %%
x, y = blob(150), ring(150)
say(f"The two sample means are {(x.mean(0) - y.mean(0)).norm():.2f} apart.")

# %% [markdown]
# ## A kernel is an inner product in disguise
#
# A *kernel* $K(x, y)$ says how alike two points are. The Gaussian kernel is 1 for identical points and fades to 0
# over a distance of a few $\sigma$, its *bandwidth*:
#
# $$K(x, y) = \exp\left(-\frac{\|x - y\|^2}{2\sigma^2}\right)$$


# %%
def kernel(x, y, sigma=0.7):
    return torch.exp(-(torch.cdist(x, y) ** 2) / (2 * sigma**2))


torch.testing.assert_close(kernel(x, y), rkhs.gaussian_kernel(x, y, 0.7))

# %% [markdown]
# Fix the first argument and you have a function $K_x = K(x, \cdot)$, a bump centred on $x$. Sums of such bumps form a
# vector space. We give it an inner product by declaring what it is between two bumps, and extending that to sums (Eq.
# 1 and 3):
#
# $$\langle K_x, K_y \rangle = K(x, y) \tag{1}$$
#
# $$\left\langle \sum_i \alpha_i K_{x_i}, \sum_j \beta_j K_{y_j} \right\rangle =
# \sum_{i,j} \alpha_i \beta_j K(x_i, y_j) \tag{3}$$
#
# With its limits added, this space is the *reproducing kernel Hilbert space* (RKHS) of $K$. The name comes from one
# property: the inner product with a bump reproduces a function's value, $\langle f, K_x \rangle = f(x)$. By
# Cauchy-Schwarz, a function of small norm is then small everywhere: $|f(x)| \leq \|f\| \sqrt{K(x, x)}$ (Eq. 2).
#
# All this needs squared norms never to be negative, so the matrix $K(x_i, x_j)$ must have no negative eigenvalue. We
# check that, and Eq. 2, on a random sum of bumps.

# %%
alpha = torch.tensor(rng.normal(size=len(x)))
norm = (alpha @ kernel(x, x) @ alpha).sqrt()  # Eq. 3

assert torch.linalg.eigvalsh(kernel(x, x)).min() > -1e-9
largest = (alpha @ kernel(x, torch.cat([x, y]))).abs().max()
say(f"‖f‖ is {norm:.1f}, and the largest |f| at any of our points is {largest:.1f}.")

# %% [markdown]
# ## A distribution becomes a function
#
# Put a bump on every point that $p$ can produce, and average. The result is the *kernel mean embedding*
# $\mu_p = E_{x \sim p}[K_x]$ (Eq. 4). Its value at $z$ is how alike $z$ and a typical draw from $p$ are (Eq. 5), and
# its inner product with any $f$ is the mean of $f$ under $p$ (Eq. 6). From a sample we estimate it by the plain
# average:
#
# $$\hat{\mu}_p(z) = \frac{1}{n} \sum_{i=1}^n K(x_i, z) \tag{7}$$


# %%
def embedding(sample, z):
    return kernel(sample, z).mean(0)


# %% [markdown]
# The difference $\hat{\mu}_p - \hat{\mu}_q$ is called the *witness function*. It is positive where $p$ has more mass,
# and negative where $q$ has.

# %%
axis = torch.linspace(0, 6, 80, dtype=torch.float64)
grid = torch.cartesian_prod(axis, axis)
surfaces = {"embedding of the blob": embedding(x, grid), "embedding of the ring": embedding(y, grid)}
surfaces["witness: blob − ring"] = embedding(x, grid) - embedding(y, grid)

# %%
figure, axes = plots.panels(3, size=(3.4, 3.1), sharey=True)
for ax, (title, values) in zip(axes, surfaces.items(), strict=True):
    image = ax.contourf(axis, axis, values.reshape(80, 80).T, np.linspace(-0.65, 0.65, 27), cmap="vlag")
    ax.plot(*x.T, "k.", *y.T, "k+", markersize=2.5)
    ax.set(title=title, aspect="equal", xlabel="z₁", ylabel="z₂")
figure.colorbar(image, ax=list(axes), label="value at z", ticks=[-0.5, 0, 0.5])
run.figure("witness", figure, "The embeddings of a blob (dots) and a ring (crosses), and their difference.")

# %% [markdown]
# The means agreed, but the embeddings plainly do not. For the Gaussian kernel this is a theorem: different
# distributions always have different embeddings.
#
# ## The distance between embeddings
#
# Among all functions of norm at most 1, which has the most different means under $p$ and $q$? By Eq. 6 that
# difference is $\langle f, \mu_p - \mu_q \rangle$, which is largest when $f$ points along the witness. The largest
# difference is the MMD:
#
# $$\text{MMD}[p, q] = \sup_{\|f\| \leq 1} \left( E_p[f] - E_q[f] \right) = \|\mu_p - \mu_q\| \tag{8}$$
#
# Square the norm and multiply out, and only kernel values are left (Eq. 9): likeness within $p$, plus likeness within
# $q$, minus twice the likeness across. To estimate it, average over pairs of *different* points:
#
# $$\widehat{\text{MMD}}^2 = \frac{\sum_{i \neq j} K(x_i, x_j)}{n(n-1)} + \frac{\sum_{i \neq j} K(y_i, y_j)}{m(m-1)} -
# \frac{2 \sum_{i,j} K(x_i, y_j)}{nm} \tag{10}$$


# %%
def within(sample):
    k, n = kernel(sample, sample), len(sample)
    return (k.sum() - k.trace()) / (n * (n - 1))


def mmd2(x, y):
    return float(within(x) + within(y) - 2 * kernel(x, y).mean())


# %%
say(f"By hand: {mmd2(x, y):.4f}. From the library: {rkhs.mmd2(x, y, kernel):.4f}.")

# %% [markdown]
# ## Why leave out the diagonal?
#
# A point is always exactly like itself, so the terms $K(x_i, x_i)$ say nothing about $p$. Keeping them gives the
# squared distance between the two *estimated* embeddings, which is above zero even when $p = q$. Let us draw two
# small samples of the same blob, many times, and compute both versions.


# %%
def with_diagonal(x, y):
    return float(kernel(x, x).mean() + kernel(y, y).mean() - 2 * kernel(x, y).mean())


draws = [(blob(20), blob(20)) for _ in range(2000)]
null = pd.DataFrame({"Eq. 10": [mmd2(*d) for d in draws], "with the diagonal": [with_diagonal(*d) for d in draws]})

# %%
figure, [ax] = plots.panels(1, size=(6, 2.8))
sns.histplot(null, element="step", ax=ax)
ax.axvline(0, color="k", linewidth=1)
ax.set(xlabel="estimate of MMD², whose true value is 0", ylabel="trials")
run.figure("unbiasedness", figure, "Two estimates of MMD² between samples of one distribution.")
say(f"Eq. 10 averages {null['Eq. 10'].mean():.3f} and is negative in {(null['Eq. 10'] < 0).mean():.0%} of trials.")
say(f"With the diagonal the average is {null['with the diagonal'].mean():.3f}.")

# %% [markdown]
# Eq. 10 is right on average, or *unbiased*. The price is that it must sometimes fall below a true value of zero. **A
# negative MMD² is no error.** It means "no difference found", and we keep the sign in every table.
#
# ## How fast does it settle?
#
# > The paper cites a rate of $1/\sqrt{n}$ when the distributions differ.
#
# On logarithmic axes that is a line of slope $-1/2$. When the distributions are the same, the leading term of the
# error vanishes and theory gives a slope of $-1$.

# %%
sizes = [10, 20, 40, 80, 160, 320]
cases = {"blob against ring": ring, "blob against blob": blob}
spread = {name: [np.std([mmd2(blob(n), other(n)) for _ in range(200)]) for n in sizes] for name, other in cases.items()}
rate = pd.DataFrame(spread, index=pd.Index(sizes, name="n"))
run.table("rate", rate)

# %%
figure, [ax] = plots.panels(1, size=(5, 3))
for name in rate:
    slope = np.polyfit(np.log(sizes), np.log(rate[name]), 1)[0]
    ax.loglog(rate[name], "o-", label=f"{name}: slope {slope:.2f}")
ax.set(xlabel="points in each sample", ylabel="standard deviation of Eq. 10")
ax.legend()
run.figure("rate", figure, "The error of the estimate against the size of the samples.")

# %% [markdown]
# ## What the cosine kernel cannot see
#
# The paper's other kernel is the cosine of the angle between two vectors (Eq. 12). Its embedding is nothing more than
# the mean of the vectors after scaling each to length 1. So it is blind to lengths, and nearly blind to the shape of
# a cloud that lies far from the origin.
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
seen = pd.DataFrame(seen, index=pd.Index(others, name="the blob against"))
run.table("kernels", seen, main=True)
seen.round(0)

# %% [markdown]
# The cosine kernel sees a change of mean direction. A change of length is invisible to it, and it notices the ring
# only faintly, through the slight shortening of the mean unit vector.
#
# ## On photographs
#
# This is where we are heading. Each square is Eq. 10 between two kinds of animal, from 600 photographs of each,
# inside a Vision Transformer. It comes from [our reproduction record](../docs/reproduction.md#groups), as does the
# last figure of every notebook; those are fixed, and do not follow your parameters.
#
# ![MMD² between eleven animals at four layers](../docs/figures/headline.png)
#
# ## Recap
#
# - A kernel turns a distribution into a function, the average of one bump a point (Eq. 7).
# - MMD is the distance between two such functions. Eq. 10 estimates its square without bias, and can be negative.
# - The Gaussian kernel sees every difference, given a bandwidth. The cosine kernel needs none, and sees only the mean
#   direction.
# - **What held:** with hundreds of images, Eq. 10 told every two of those animals apart, at every layer.
#
# Next, notebook 02 finds the clouds of points inside a Vision Transformer.
