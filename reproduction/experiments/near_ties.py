"""KME Eq. 19-21 on weak predictions of the 1,000-way softmax, as the paper and as its author's code have them.

Six folds make every image a query once, against references from the other five.
"""

import io
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image
from scipy.special import softmax

import clsgeo
from clsgeo._base import on_threads
from clsgeo.data import open_dataset

from .tuned_kernel import animals

N_FOLDS, WEAK = 6, 0.5
THETAS, SCALES = (0.90, 0.95, 0.97, 0.99), (0.5, 1, 2)
READINGS = {  # and ("mixture", "code"), which is `refitted_score`
    ("cosine", "paper"): {"kernel": "cosine", "cosine_pca": True},
    ("cosine", "code"): {"kernel": "cosine"},
    ("mixture", "paper"): {},
}
MOST_REFITS = {"any animal": 15, "all animals": 6}  # queries a fold: a refit for each is slow


def refitted_score(references: np.ndarray, query: np.ndarray) -> float:
    """Eq. 19 with the PCA and the median fitted on the references and the query together.

    Of the thresholds θ, it takes the one at which the mean similarity is largest against its spread.
    """
    x = torch.from_numpy(np.vstack([references, query]))
    x = x - x.mean(0)
    variances, axes = (part.flip(-1) for part in torch.linalg.eigh(x @ x.T))
    points, shares = axes * variances.clamp_min(0).sqrt(), variances.cumsum(0) / variances.sum()
    options, above = [], np.triu_indices(len(x), 1)
    for theta in THETAS:
        kept = points[:, : int((shares < theta).sum()) + 1]
        d2 = torch.cdist(kept, kept).square().numpy()
        relative = d2[-1, :-1] / np.median(d2[above])
        options.append(np.mean([np.exp(-relative / (2 * scale**2)) for scale in SCALES], 0))
    return float(max(options, key=lambda k: k.mean() / k.std()).mean())


def _like_the_animals(image: Image.Image) -> Image.Image:
    """Their size and their JPEG quality, so that these cannot tell a rival from the true class."""
    image.resize((84, 84)).save(file := io.BytesIO(), "JPEG", quality=90)
    return Image.open(file)


def _queries(sources: dict[str, clsgeo.States]) -> tuple[pd.DataFrame, np.ndarray]:
    """A row for each image, and its states. Classes are numbered as the model's outputs."""
    parts = []
    for source, states in sources.items():
        assert states.logits and states.outputs
        for key, logits in states.logits.items():
            p, [truth] = softmax(logits, 1), states.outputs[key]
            first, second = np.argsort(-p, 1)[:, :2].T
            part = pd.DataFrame({"source": source, "truth": truth, "first": first, "second": second, "p": list(p)})
            parts.append(part.assign(gap=np.ptp(np.sort(p, 1)[:, -2:], axis=1), fold=part.index % N_FOLDS))
    return pd.concat(parts, ignore_index=True), np.vstack([states.stack()[0] for states in sources.values()])


def _scores(
    references: dict[int, np.ndarray], z: np.ndarray, classes: np.ndarray, refits: int | None
) -> Iterator[tuple[str, str, np.ndarray]]:
    """For each kernel and reading, the scores (queries, layers, k) of each query against its k `classes`."""
    keys = np.unique(classes)
    for (kernel, reading), options in READINGS.items():
        scores = clsgeo.ClassEmbeddings({str(key): references[key] for key in keys}, **options).score(z)  # type: ignore[arg-type]
        yield kernel, reading, np.take_along_axis(scores, keys.searchsorted(classes)[:, None], 2)
    refitted = np.empty((len(z[:refits]), z.shape[1], classes.shape[1]))

    def one(i: int) -> None:
        for t, (k, key) in product(range(z.shape[1]), enumerate(classes[i])):
            refitted[i, t, k] = refitted_score(references[key][:, t], z[i, t])

    list(on_threads(one, range(len(refitted)), torch.device("cpu")))
    yield "mixture", "code", refitted


def _contests(images: pd.DataFrame) -> Iterator[tuple[str, tuple[int, ...], pd.DataFrame, np.ndarray]]:
    """Each contest's name, numbers of references, queries, and the classes that they are scored against."""
    known, mixed = images.truth.unique(), images[images.source == "animals"]
    weak, kinds = images[images.gap < WEAK], mixed.truth.unique()
    pair = weak[["first", "second"]]
    ties = weak[pair.isin(known).all(axis=1) & pair.eq(weak.truth, axis=0).any(axis=1)]
    yield "the runner-up", (25, 100), ties, ties[["first", "second"]].to_numpy()

    right = weak.query("source == 'animals' and first == truth")
    yield "any animal", (25, 100, 500), right, np.array([kinds[np.argsort(-p[kinds])[:2]] for p in right.p])
    yield "all animals", (25, 100, 500), mixed, np.array([[key, *kinds[kinds != key]] for key in mixed.truth])


def run(images: Path) -> Iterator[tuple[str, pd.DataFrame]]:
    breeds = open_dataset({"extends": "imagewoof", "source": str(images / "imagewoof" / "train")})
    mixed, dogs = animals(images), clsgeo.extract(breeds.map(_like_the_animals), precision="auto")
    [both_have] = set(mixed) & set(dogs)
    clouds = {"retriever": mixed[both_have], "Imagewoof's retriever": dogs[both_have]}
    clouds |= {"Walker hound": mixed["n02089867"], "Imagewoof's foxhound": dogs["n02089973"]}
    yield "sources", clsgeo.separability(clouds, kernel="rbf_shared")[["layer", "class_a", "class_b", "mmd2"]]

    sources = {"animals": mixed, "imagewoof": dogs.select([key for key in dogs if key != both_have])}
    table, z = _queries(sources)
    table = table.sample(frac=1, random_state=0)  # so that the first few of anything are a random sample
    source_of, pairs, leads = dict(zip(table.truth, table.source, strict=True)), [], []
    for (rival, sizes, queries, classes), fold in product(_contests(table), range(N_FOLDS)):
        rows, against = queries[queries.fold == fold], classes[queries.fold == fold]
        for size in sizes:
            references = {key: z[part.index[:size]] for key, part in table[table.fold != fold].groupby("truth")}
            for kernel, reading, scores in _scores(references, z[rows.index], against, MOST_REFITS.get(rival)):
                about = {"references": size, "kernel": kernel, "reading": reading}
                margins = scores[..., 0] - scores[..., 1:].max(-1)
                part = rows[: len(scores)].assign(**about, rival=rival)
                if rival == "all animals":
                    last_layers = (margins[:, ::-1] > 0).cumprod(1).sum(1)
                    leads.append(part.assign(leads_from=z.shape[1] + 1 - last_layers))
                else:
                    part["one_source"] = [source_of[a] == source_of[b] for a, b in against[: len(scores)]]
                    pairs.append(part.assign(eq_20=(margins > 0).mean(1) > 0.5, eq_21=margins.mean(1) > 0))
        print(rival, fold, len(rows), flush=True)
    both = pd.concat(pairs).assign(correct=lambda t: t["first"] == t.truth, tie=lambda t: t.gap < 0.02)
    by = ["references", "kernel", "reading"]
    counts = both.groupby(["rival", *by, "correct", "tie", "one_source"])
    yield "support", counts.agg(n=("gap", "size"), eq_20=("eq_20", "sum"), eq_21=("eq_21", "sum")).reset_index()
    yield "leads", pd.concat(leads).groupby([*by, "leads_from"]).size().reset_index(name="n")
    tied = both.query("rival == 'the runner-up' and references == 25 and kernel == 'cosine' and reading == 'code'")
    yield "pairs", tied.groupby(["first", "second", "correct"]).size().reset_index(name="n")
