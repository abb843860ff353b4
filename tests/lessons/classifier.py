# %%
assert check_coverage_and_size(coverage_and_size) == "Right."
for wrong, advice in [
    (lambda sets, truth: None, "Not written"),
    (lambda sets, truth: (of_true_class(sets, truth), sets.sum(1)), "two numbers"),
    (lambda sets, truth: coverage_and_size(sets, truth)[::-1], "wrong order"),
    (lambda sets, truth: (of_true_class(sets, truth).sum(), 1.6), "take the mean"),
    (lambda sets, truth: (sets[:, truth].mean(), 1.6), "column of the true class"),
    (lambda sets, truth: (0.8, sets.mean()), "axis=1"),
]:
    assert advice in check_coverage_and_size(wrong), advice

measured = {asked: coverage_and_size(query_probabilities >= bars_at(asked), truth) for asked in (0.8, 0.9, 0.95, 0.99)}
assert all(abs(coverage - asked) < 0.04 for asked, (coverage, _) in measured.items()), measured
assert measured[0.8][1] < 1 < measured[0.95][1] < measured[0.99][1] - 0.5 and not bars_at(0.999).any(), measured

# %%
assert check_p_known(p_known) == "Right."
for wrong, advice in [
    (lambda distance, usual: None, "Not written"),
    (lambda distance, usual: usual >= distance, "one number"),
    (lambda distance, usual: np.mean(usual >= distance), "could be 0"),
    (lambda distance, usual: (np.sum(usual >= distance) + 1) / len(usual), "in the total"),
    (lambda distance, usual: (np.sum(usual > distance) + 1) / (len(usual) + 1), "exactly as far"),
    (lambda distance, usual: p_known(-distance, -usual), "lie nearer"),
    (lambda distance, usual: 0, "Not yet"),
]:
    assert advice in check_p_known(wrong), advice

of_queries, of_strangers = (
    np.array([p_known(distance, usual) for distance in table.min(axis=1)])
    for table in (query_distances, stranger_distances)
)
assert abs(np.median(of_queries) - 0.5) < 0.1 and np.median(of_strangers) < 0.05
assert np.mean((of_queries <= 0.05) != (ours == "unknown")) < 0.01
assert (pd.Series(ours).value_counts() - counts.queries).abs().max() <= 10
assert np.mean(query_sets[ours == "ambiguous"].sum(axis=1) == 1) > 0.3

# %%
# What is built by hand is the library's, which takes one constant off the distances to classes of equal size.
from clsgeo._studies._classifier import class_bars
from clsgeo._studies._cross_fit import fit_layer

[by_library] = fit_layer(np.asarray(reference_states), labels, 6, (0.3,))
assert np.allclose(by_library.distances(np.asarray(query_states)) + by_library.excess, query_distances, atol=1e-5)
true_odds = logit(of_true_class(held_out_probabilities, labels))
assert np.allclose(class_bars(true_odds, labels, np.bincount(labels), 0.95), logit(bars))

# %%
# The prose, from the nearest centre to the bars.
assert (len(labels), len(truth), len(stranger_distances)) == (600, 180, 120)
assert round(100 * accuracy(plain_distances, truth)) == 91 and round(1 / (1 - right.mean())) == 12
known, new = reference_paths[:, 9], query_paths[:, 9]
gain = accuracy(learn(known, labels)(new), truth) - accuracy(cdist(new, centres_of(known, labels)), truth)
assert round(100 * gain) == 9 and right.mean() - accuracy(plain_distances, truth) < 0.02
seen, rehearsed = (of_true_class(table, labels).mean() for table in (seen_distances, held_out_distances))
assert abs(rehearsed - of_true_class(query_distances, truth).mean()) < 0.01 < rehearsed - seen
assert 0 < right.mean() - sureness.mean() < 0.05 and abs(np.mean(sureness[~right] <= 0.7) - 2 / 3) < 0.05
assert names[query_sets[doubtful]].tolist() == ["cat", "dog"]
assert np.median(held_out_probabilities[labels == 4, 4]) > 0.9 and round(bars[4], 1) == 0.1

# %%
# The prose on strangers and verdicts.
assert names[guess] == "bird" and abs(np.mean(of_strangers <= 0.05) - 0.7) < 0.04
assert counts.queries.trusted > 90 and counts.named_rightly.trusted >= 0.98 * counts.queries.trusted
assert abs(counts.strangers.unknown / 120 - 0.7) < 0.04 and counts.strangers.trusted <= 5
assert list(zip(names[truth[mistakes.index]], mistakes["class"], strict=True)) == [("cat", "bird"), ("frog", "cat")]
assert round(100 * answers.right.mean()) == 91 and answers.right.mean() <= right.mean()
assert named.mean() < 0.7 and in_set.mean() > named.mean() + 0.25
taken_for = fooled["class"][fooled.verdict == "trusted"]
assert 4 <= (fooled.verdict == "unknown").sum() <= 6 < len(taken_for) and (taken_for == "cat").mean() > 0.5

# %%
# The prose of the full study. By the slots, a count of misses is beta-binomial.
from scipy.stats import betabinom

missed = held_out[(held_out.truth == "ship") & ~held_out.covered]
assert by_class.coverage.idxmin() == "ship" and by_class.recall.ship > 0.9 and (missed["set"] == "").mean() > 0.7
assert (len(missed), round(30 * (1 - by_class.coverage.airplane)), verdicts.unknown) == (9, 8, 25)
one_class, as_many_unknown = betabinom.sf(8, 30, 10, 91), betabinom.sf(24, 300, 50, 951)
assert np.allclose([1 / one_class, 1 / (1 - (1 - one_class) ** 10), 1 / as_many_unknown], [150, 15, 50], rtol=0.05)

# %%
# The twenty fresh divisions.
pooled, kinds = (np.concatenate(parts) for parts in zip(train.stack(), test.stack(), strict=True))
dealer, coverages, n_unknown = np.random.default_rng(0), [], []
for _ in range(20):
    tested = np.concatenate([dealer.permutation(np.flatnonzero(kinds == k))[:30] for k in range(10)])
    afresh = clsgeo.MeanEmbeddingClassifier().fit(np.delete(pooled, tested, axis=0), np.delete(kinds, tested))
    coverages.append(afresh.predict_set(pooled[tested])[np.arange(300), kinds[tested]].reshape(10, 30).mean(axis=1))
    n_unknown.append((afresh.p_known(pooled[tested]) <= 0.05).sum())
each_class = np.mean(coverages, axis=0)
assert np.allclose([each_class.mean(), each_class.min(), each_class.max()], [0.91, 0.88, 0.93], atol=0.01)
assert np.min(coverages) < 0.74 and np.allclose([np.mean(n_unknown), max(n_unknown)], [16, 29], atol=1)
