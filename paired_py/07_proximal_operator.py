# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # The proximal layer
#
# A ViT looks at one image at a time. Haoyu Yun and Hamid Krim's *Proximal Vision Transformer*, "Prox" for short, adds
# a layer that looks across a *batch*: it rewrites each image's [CLS] token as a mixture of the batch's tokens. If
# images mix mostly with their own kind, each class draws together.
#
# Equation numbers and letters now follow this paper. So $\lambda$ is a penalty and no longer a variance, and $K$ is
# no longer a kernel.
#
# You will learn
#
# - what one transformer block computes;
# - what a proximity operator is, and how it solves a problem with a sharp corner;
# - what the layer converges to, and why it does its work by stopping early.

# %% tags=["parameters"]
data = "fashion-mnist"  # a manifest, folder, archive, label table or file of states
classes = None  # the classes to use, in order; all by default
model = "google/vit-base-patch16-224"  # a Hub id or a local folder
n_per_class = 60  # images a class; None for all
n_iterations = 10  # steps of the fixed layer
sparsity = 0.1  # λ, as a share of the tokens' mean squared norm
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
import numpy as np
import pandas as pd
import seaborn as sns
import torch

from clsgeo import ProximalLayer, plots
from clsgeo.notebook import Run, say

run = Run("07_proximal_operator", globals())
rng = np.random.default_rng(seed)

# %% [markdown]
# ## The plan
#
# The layer sits between the ViT and its classifier (the paper's Figure 1). Inside, it repeats one small step a fixed
# number of times (Figure 2). An algorithm laid out as a chain like this is said to be *unrolled*, and gradients flow
# through it as through any layer.


# %%
def chain(ax, title, boxes, coloured):
    for k, text in enumerate(boxes):
        style = {"boxstyle": "round,pad=0.6", "facecolor": "#cfe5f3" if k in coloured else "0.95", "edgecolor": "0.4"}
        ax.text(k, 0, text, ha="center", va="center", bbox=style)
        if k:
            ax.annotate("", (k - 0.38, 0), (k - 0.62, 0), arrowprops={"arrowstyle": "->", "color": "k"})
    ax.set(xlim=(-0.5, len(boxes) - 0.5), ylim=(-1, 1), title=title)
    ax.set_axis_off()


# %%
backbone_parts = ["a batch of\nm images", "patches\nand [CLS]", "L blocks, each\nimage alone", "Z: the m\n[CLS] tokens"]
unrolled = [f"gradient step\nwith Z, γ{k}, R{k};\nthreshold" for k in "₀₁"]

figure, (top, bottom) = plots.panels(2, columns=1, size=(10, 1.2))
chain(top, "the model", [*backbone_parts, "proximal layer\nZ → ZW", "classifier"], [4])
chain(bottom, "inside the layer", ["start\nW₀ = 0", *unrolled, "… and so on", "output\nZW"], [1, 2, 3])
run.figure("architecture", figure, "The Proximal ViT, and the unrolled steps of its layer.")

# %% [markdown]
# ## One block, by hand
#
# First the part that every ViT has. Each patch is multiplied by one matrix (Eq. 1), and [CLS] is put in front (Eq.
# 2), which gives a matrix with a row for each token. The real model also adds a learned vector for each position,
# which the paper's equations leave out.

# %%
states, backbone = run.states(final_norm=True), run.backbone()
tokens = backbone.embed(backbone.pixels([next(run.images(states))]))[0]
tokens.shape

# %% [markdown]
# In *attention*, each token makes a query, a key and a value (Eq. 3). It then collects the values of all tokens,
# weighted by how well their keys match its query:
#
# $$H = \text{softmax}\left(\frac{Q K^\top}{\sqrt{d_k}}\right) V \tag{4}$$
#
# Several *heads* do this side by side on slices of the vectors, and one more matrix joins their results (Eq. 5).


# %%
def attention(z, block):
    q, k, v = (
        part(z).unflatten(1, (block.n_heads, -1)).transpose(0, 1) for part in (block.query, block.key, block.value)
    )
    heads = torch.softmax(q @ k.mT / q.shape[-1] ** 0.5, dim=-1) @ v  # Eq. 4
    return block.output(heads.transpose(0, 1).flatten(1))  # Eq. 5


# %% [markdown]
# The result is added to the tokens (Eq. 6). Each token is then normalised and passed through a small two-layer
# network, and that is added too (Eq. 7-9). The real block also normalises *before* attention, and has biases; we
# restore both. Some models scale each addition as well.


# %%
def block_by_hand(z, block):
    z = z + block.scale1(attention(block.norm1(z), block))  # Eq. 6
    return z + block.scale2(block.mlp(block.norm2(z)))  # Eq. 7-9


agrees = torch.allclose(block_by_hand(tokens, backbone.parts(1)), backbone.block(1, tokens[None])[0], atol=1e-3)
say(f"Our block equals the model's: {agrees}.")

# %% [markdown]
# Nothing here lets one image affect another. That is what the new layer adds.
#
# ## The proximity operator
#
# We will want mixtures that use few images, and the usual way to get exact zeros is a penalty $\lambda |w|$. It has a
# corner at 0, where gradient descent has no gradient to follow. The *proximity operator* of a penalty $g$ steps round
# that. It finds the point that best trades being near $u$ against a small penalty:
#
# $$\text{prox}_g(u) = \arg\min_w \left( \frac{1}{2} (w - u)^2 + g(w) \right)$$
#
# For $\lambda |w|$ the answer is *soft thresholding*: move $u$ towards zero by $\lambda$, and stop there. If $w$ must
# not be negative either, it is $\max(0, u - \lambda)$, a shifted ReLU. We check both by brute force.

# %%
u, w = torch.linspace(-3, 3, 25), torch.linspace(-3, 3, 601)[:, None]
cost = (w - u) ** 2 / 2 + w.abs()
searched = {"penalty |w|": w[cost.argmin(0), 0], "and w ≥ 0": w[cost.where(w >= 0, torch.inf).argmin(0), 0]}
formulas = [u.sign() * (u.abs() - 1).relu(), (u - 1).relu()]

figure, axes = plots.panels(2, size=(3.4, 2.5), sharey=True)
for ax, (title, found), formula in zip(axes, searched.items(), formulas, strict=True):
    ax.plot(u, formula, u, found, "k.")
    ax.set(title=title, xlabel="u", ylabel="prox(u)")
run.figure("thresholding", figure, "Proximity operators by formula (line) and by search (dots), for λ = 1.")

# %% [markdown]
# ## Self-expression
#
# Stack the batch's $m$ [CLS] tokens as the *columns* of $Z$. We look for an $m \times m$ matrix $W$ such that $ZW$ is
# close to $Z$: column $j$ of $W$ is the recipe that rebuilds token $j$ from the batch.
#
# $$\min_{W \geq 0} \frac{1}{2} \|Z - ZW\|^2 + \lambda \sum_{i,j} |W_{ij}| \tag{10}$$
#
# (The paper's Eq. 10 has no $\frac{1}{2}$, but its gradient, Eq. 11, does assume one.) The *proximal gradient* method
# takes a gradient step on the first term, then applies the proximity operator of the second:
#
# $$W_{k+1} = \max\left(0, W_k - \gamma Z^\top Z (W_k - I) - \gamma \lambda\right) \tag{12}$$
#
# The paper gives no values for $W_0$, $\gamma$ or $\lambda$. We start from zero, take for $\gamma$ the reciprocal of
# the largest eigenvalue of $Z^\top Z$, at which the objective can never rise, and set $\lambda$ in proportion to the
# tokens' squared length. In code, a token is a row.


# %%
def coefficients(z, n_steps):
    gram, identity = z @ z.T, torch.eye(len(z))
    gamma, penalty = 1 / torch.linalg.eigvalsh(gram)[-1], sparsity * gram.diagonal().mean()
    w = torch.zeros_like(gram)
    for _ in range(n_steps):
        w = torch.relu(w - gamma * gram @ (w - identity) - gamma * penalty)  # Eq. 11 and 12
    return w


# %% [markdown]
# Our toy is three classes of twelve points. Each class lies in its own plane within 30 dimensions, with a little
# noise, and every point has length 1.

# %%
planes = rng.normal(size=(3, 2, 30))
toy = np.vstack([rng.uniform(0.2, 1, (12, 2)) @ plane for plane in planes]) + rng.normal(0, 0.25, (36, 30))
toy, toy_labels = torch.nn.functional.normalize(torch.tensor(toy)), np.repeat(range(3), 12)

layer = ProximalLayer(n_iterations=n_iterations, sparsity=sparsity)
torch.testing.assert_close(coefficients(toy, n_iterations), layer.coefficients(toy))


# %%
def draw_coefficients(z, steps):
    figure, axes = plots.panels(len(steps), size=(2.7, 2.5))
    for ax, k in zip(axes, steps, strict=True):
        w = coefficients(z, k)
        figure.colorbar(ax.imshow(w, cmap="mako", vmin=0, vmax=max(w.max(), 1e-9)), shrink=0.7)
        ax.set(
            title=f"W after {k} step{'s' * (k > 1)}", xlabel="token rebuilt", ylabel="token used", xticks=[], yticks=[]
        )
    return figure


run.figure(
    "toy_coefficients",
    draw_coefficients(toy, [1, 10, 100, 3000]),
    "W on three toy subspaces. Each panel has its own scale.",
)

# %% [markdown]
# After a few steps $W$ is *block-diagonal*: each point is rebuilt from its own class, although the layer never saw a
# label. Then the blocks fade, and only the diagonal is left.
#
# ## Where it is heading
#
# The cheapest way to rebuild a token is from itself. Try $W_{jj} = \max(0, 1 - \lambda / \|z_j\|^2)$ and zero
# elsewhere. What is left to rebuild of token $j$ is then $\lambda z_j / \|z_j\|^2$, and bringing in token $i$ pays
# only if its inner product with that remainder exceeds the price $\lambda$. So **this diagonal matrix is the
# minimiser whenever $z_i \cdot z_j \leq \|z_j\|^2$ for all pairs**, which always holds for tokens of equal length.
# The converged layer then mixes nothing, and only shrinks.

# %%
limit = torch.diag((1 - sparsity * toy.square().sum(1).mean() / toy.square().sum(1)).relu())
say(
    f"After 3000 steps W is within 0.001 of that diagonal: {torch.allclose(coefficients(toy, 3000), limit, atol=1e-3)}."
)

# %% [markdown]
# The mixing comes from stopping early. The first step gives $W_1 = \gamma \max(0, Z^\top Z - \lambda)$: each token
# becomes an average of those that resemble it. Two things keep mixing alive for good. Tokens of unequal length make
# it cheaper to rebuild a short token from a long one. And `zero_diagonal=True` forbids self-use, as in sparse
# subspace clustering.
#
# ## On real tokens
#
# We take a batch of real [CLS] tokens, after the model's final norm, and follow two shares of $W$'s total weight: how
# much goes to *other* images, and how much of that stays within the class.

# %%
batch = states.select({key: slice(8) for key in plots.Palette(states).classes[:8]})
real, real_labels = torch.tensor(batch.stack()[0][:, -1]).double(), batch.stack()[1]
run.figure("real_coefficients", draw_coefficients(real, [1, 10, 100, 3000]), "W on real tokens, sorted by class.")


# %%
def mixing(z, labels, k, **options):
    w = ProximalLayer(n_iterations=k, sparsity=sparsity, **options).coefficients(z).numpy()
    others = w * (1 - np.eye(len(w)))
    own_class = others[labels[:, None] == labels].sum() / others.sum() if others.sum() > 1e-3 else np.nan
    return {"steps": k, "on_others": others.sum() / max(w.sum(), 1e-12), "within_class": own_class}


uneven = toy * torch.tensor(rng.uniform(0.5, 2, (36, 1)))
cases = {"toy": (toy, toy_labels), "toy, unequal lengths": (uneven, toy_labels), "real tokens": (real, real_labels)}
steps = [1, 3, 10, 30, 100, 300, 1000, 3000]
rows = [{"tokens": name} | mixing(*case, k) for name, case in cases.items() for k in steps]
rows += [{"tokens": "real, zero diagonal"} | mixing(real, real_labels, k, zero_diagonal=True) for k in steps]
run.table("mixing", shares := pd.DataFrame(rows), main=True)

# %%
figure, axes = plots.panels(2, size=(4.6, 3), sharey=True)
for ax, (column, label) in zip(
    axes, {"on_others": "weight on other images", "within_class": "of which within the class"}.items(), strict=True
):
    sns.lineplot(shares, x="steps", y=column, hue="tokens", style="tokens", markers=True, legend=ax is axes[0], ax=ax)
    ax.set(xscale="log", title=label, ylabel="share")
plots.legend_above(figure)
run.figure("mixing", figure, "How much the layer mixes, and with whom, against its number of steps.")
now = mixing(real, real_labels, n_iterations)
say(f"After {n_iterations} steps on real tokens, {now['on_others']:.0%} of the weight goes to other images.")
say(f"Of that, {now['within_class']:.0%} stays within the class.")

# %% [markdown]
# Whatever weight crosses between classes blurs them together. Whether the layer helps will depend on who else is in
# the batch.
#
# ## The learnable layer
#
# > The paper's second version learns a step size $\gamma_k$ and a matrix $R_k$ for each step, and likens $R_k$ to the
# > curvature estimate of a quasi-Newton method.
#
# $$W_{k+1} = \max\left(0, W_k - \gamma_k Z^\top Z (W_k - I) R_k - \gamma_k \lambda\right) \tag{13}$$
#
# We start it as the fixed layer, with $R_k = I$. Notice that $R_k$ is $m \times m$: its entries belong to *places in
# the batch*, not to images or features. A shorter batch gets its top left corner. And once $R_k$ has moved, shuffling
# the batch changes the answer, which it never does for the fixed layer.

# %%
learnable = ProximalLayer(n_iterations=n_iterations, sparsity=sparsity, learnable=True, batch_size=36).double()
torch.testing.assert_close(learnable(toy), layer(toy))

learnable.preconditioners.data += torch.tensor(rng.normal(0, 0.05, (n_iterations, 36, 36)))  # as training might
order = rng.permutation(36)
for name, f in {"fixed": layer, "learnable": learnable}.items():
    say(f"The {name} layer ignores the order of the batch: {torch.allclose(f(toy[order]), f(toy)[order])}.")

# %% [markdown]
# ## The geometric reading
#
# > The paper pictures the images as lying on a curved surface, a manifold. Each attention head supplies a tangent
# > space, the heads together a tangent bundle, and the proximal step picks a section of the bundle and projects it to
# > the base space.
#
# That is an interpretation. The paper defines no map from heads to tangent spaces, and nothing in Algorithm 1 depends
# on one: the layer sees only the inner products between [CLS] tokens. What can be proved is more modest, and enough
# to reason with.
#
# ## On photographs
#
# How much the layer mixes, and with whom, in a batch of photographs of flowers, from [our reproduction
# record](../docs/reproduction.md#accuracy).
#
# ![How much the layer mixes, and with whom, against its number of steps](../docs/figures/mixing.png)
#
# ## Recap
#
# - The layer takes a few proximal-gradient steps on a non-negative Lasso, and with fixed steps the objective never
#   rises.
# - Each output is a non-negative mixture of the batch's tokens, weighted at first by their likeness.
# - For tokens of nearly equal length, the limit only shrinks each token. The mixing comes from stopping early.
# - An image's output depends on the other images in its batch.
# - **What held:** on those photographs, the layer mixes mostly within the class, and less the longer it runs.
#
# Notebook 08 trains the model, and follows up that last point.
