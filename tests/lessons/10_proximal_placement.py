# %%
assert check_forget(forget) == "Right."
for wrong, advice in [
    (lambda cls: None, "Not written"),
    (lambda cls: cls.mean(dim=0), "a row for each"),
    (lambda cls: cls.mean(dim=1, keepdim=True).expand_as(cls), "dim=0"),
    (lambda cls: cls.mean().expand_as(cls), "Not yet"),
]:
    assert advice in check_forget(wrong), advice
assert damage_after(2, forget)[12] < 0.1 and np.isclose(damage_after(12, forget)[12], 1)

# %%
# An early layer averages, and a late one finds classmates.
assert np.allclose(plain[12][:, 0], paths[:, -1], atol=1e-2) and plain[0].shape[1] == 101
assert agreement(plain[2][:, 0]) > 0.95 and spread(layer(plain[2][:, 0])) < 0.15 * spread(plain[2][:, 0])
assert layer.coefficients(plain[2][:, 0])[:, 0].std() < 0.005 and labels[lenders[:3]].tolist() == [0] * 3

# %%
# The damage heals, and block 10 leaves the most. The library's model mixes as the lesson does.
assert all(damage[12] < damage[place] for place, damage in damages.items() if place < 12)
assert damages[2][12] < damages[6][12] < damages[12][12] < damages[10][12]
by_hand = plain[10].clone()
by_hand[:, 0] = layer(by_hand[:, 0])
by_hand = backbone.norm(backbone.block(12, backbone.block(11, by_hand))[:, 0])
assert torch.allclose(
    proximal.ProximalViT(backbone, names, layer=layer, after=[10]).features(plain[10]), by_hand, atol=1e-3
)

# %%
# Only the last place borrows mostly from classmates. Each of the thirty has five among its 29 companions.
shares = {t: from_classmates(layer.coefficients(plain[t][:, 0])) for t in (2, 10, 12)}
assert np.isclose(from_classmates(blind), 5 / 29) and abs(shares[2] - 5 / 29) < 0.02 and shares[10] < 0.5 < shares[12]
