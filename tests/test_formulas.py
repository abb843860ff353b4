"""Each short function of the two methods, against a value worked by hand or another library's."""

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist, pdist
from sklearn.decomposition import PCA

from clsgeo import ClassEmbeddings, ProximalLayer, proximal, rkhs, separability
from clsgeo.proximal import ProximalViT, train

X, Y = np.random.default_rng(0).normal(size=(2, 6, 4))


def test_kernels():
    np.testing.assert_allclose(rkhs.laplace_kernel(X, Y, 3), np.exp(-cdist(X, Y) / 3))
    np.testing.assert_allclose(rkhs.gaussian_kernel(X, Y, 3), np.exp(-cdist(X, Y, "sqeuclidean") / 18))


def test_variances_and_rank():
    np.testing.assert_allclose(rkhs.pca(X)[0], PCA().fit(X).explained_variance_)
    assert [rkhs.retained_rank([2, 1, 1, 0], theta) for theta in (0.5, 0.51, 0.75, 1)] == [1, 2, 2, 3]


def test_one_step_of_the_ascent():
    # At w = (½, ½) the gradient of (w₁ + 3w₂) / ‖w‖ is (−√2, √2), which already lies in the simplex's plane.
    path = rkhs.ascend_weights(np.array([1.0, 3.0]), np.eye(2), step=0.1, n_steps=1)
    np.testing.assert_allclose(path[1], [0.5 - 0.1 * 2**0.5, 0.5 + 0.1 * 2**0.5])


def test_a_tie_counts_against_significance():
    # Of the three ways to halve four points, the real one has the largest MMD², and a third of shuffles repeat it.
    states = {"a": X[:2, None], "b": X[2:4, None] + 9}
    assert separability(states, kernel="rbf_shared", n_permutations=999).p_value[0] == pytest.approx(1 / 3, abs=0.05)


def test_a_score_keeps_its_digits_far_from_the_origin():
    x, z = (X + 3000).astype(np.float32), (Y + 3000).astype(np.float32)
    expected = np.exp(-cdist(z, x, "sqeuclidean") / (2 * np.median(pdist(x)) ** 2)).mean(1)
    scores = ClassEmbeddings({"a": x[:, None]}, theta=None, n_scales=1).score(z[:, None])
    np.testing.assert_allclose(scores.ravel(), expected, rtol=1e-4)


def test_relative_distance_uses_both_spreads():
    table = proximal.class_distances([[0], [2], [10], [16]], list("aabb"))
    assert (table.wasserstein[0], table.relative[0]) == (12, 3)


def test_training_is_adamw_under_a_cosine_schedule():
    z, labels = torch.tensor(X), torch.arange(6) % 2
    layer = ProximalLayer(learnable=True, n_iterations=2, batch_size=3)
    ours, theirs = (ProximalViT(4, "ab", layer=layer).double() for _ in range(2))
    train(ours, z, labels, n_steps=6, batch_size=3, learning_rate=0.1, seed=4, device="cpu")
    groups = [
        {"params": [theirs.classifier.weight], "weight_decay": 0.01},
        {"params": [theirs.classifier.bias, theirs.layers["0"].log_steps]},
        {"params": [theirs.layers["0"].preconditioners], "lr": 0.01},
    ]
    optimiser = torch.optim.AdamW(groups, lr=0.1, weight_decay=0)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 6)
    for epoch in range(3):
        for rows in np.random.default_rng([4, epoch]).permutation(6).reshape(2, 3):
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(theirs(z[rows]), labels[rows]).backward()
            optimiser.step()
            schedule.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
