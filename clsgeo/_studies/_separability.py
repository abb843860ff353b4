"""A whole separability study: checks the input, spreads the cells over workers, and builds the table."""

import hashlib
import math
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cache, partial
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy.stats import false_discovery_control

from .._base import (
    InputError,
    Store,
    announce,
    code_digest,
    digest,
    flops_per_second,
    on_dask,
    on_threads,
    pick_device,
    progress,
    unknown_name,
    whole_number,
)
from .._states import States, class_arrays
from ..rkhs import (
    _all_cells,
    _check_scales,
    _check_theta,
    _Columns,
    _Pair,
    _pair_cells,
    _pooled_median,
    _Sample,
    _Settings,
)

KERNELS = ("cosine", "rbf_mixture", "laplace_mixture", "rbf_shared")
MAX_EXACT_IMAGES = 40_000  # in a pair: its distances and their copy for the median then take 6.4 GB
CPU_BATCH, GPU_BATCH = 10**6, 2 * 10**8  # entries of the Gram matrices that are handled at once
TASK_FLOPS = 1.2e12  # some ten seconds: the most that a kill can lose of each worker's work
RESUME_FLOPS = 4e11  # a smaller study is not worth storing


@dataclass
class _Study:
    """All that a worker needs. Classes are sorted by name, so that their given order cannot affect a number."""

    names: list[str]
    arrays: list[np.ndarray]
    units: list[list[str]] | None
    settings: _Settings
    sigmas: list[float]
    device: Any


class _Task(NamedTuple):
    layers: tuple[int, ...]
    pairs: tuple[tuple[int, int], ...] | None  # None: every pair at once


def _run(study: _Study, task: _Task) -> tuple[_Task, _Columns]:
    device = pick_device(study.device, statistics=True)

    @cache
    def sample(k: int) -> _Sample:
        x = torch.from_numpy(study.arrays[k][:, list(task.layers)].swapaxes(0, 1).copy())
        return _Sample(study.names[k], x.to(device, torch.float32), study.units[k] if study.units else None)

    sigmas = [study.sigmas[layer] for layer in task.layers]
    if task.pairs is None:
        a, b = np.triu_indices(len(study.names), 1)
        columns = _all_cells([sample(k) for k in range(len(study.names))], study.settings, sigmas[0])
        return task, columns | {"layer": np.full(len(a), task.layers[0]), "a": a, "b": b}
    rows = [_pair_cells(_Pair(sample(a), sample(b)), study.settings, sigmas) for a, b in task.pairs]
    a, b = np.repeat(task.pairs, len(task.layers), axis=0).T
    columns = {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}
    return task, columns | {"layer": np.tile(task.layers, len(rows)), "a": a, "b": b}


def _cell_flops(n: int, width: int, s: _Settings) -> float:
    """The cost of a cell of n pooled images, as operations at the rate of a matrix product. A rough forecast."""
    blocks = math.ceil(n / (2 * (s.block_size or n)))
    n, replicates = n // blocks, s.n_bootstrap or 20

    def fixed(n: int) -> float:
        return n**2 * (1.2 * width + 1.5 * (replicates + s.n_permutations) + 100) + 2e7

    def tuned(n: int) -> float:
        k = min(n, width)
        by_theta = n**2 * (max(s.n_scales) * (1.6 * replicates + 40) + 150) + 3e7
        return 13 * k**3 + 2 * n * width * k + n**2 * k + len(s.thetas) * by_theta

    if not s.tuned:
        return blocks * fixed(n)
    held_out = tuned(n // 2) + fixed(n // 2) if (s.confidence or s.n_permutations) and blocks == 1 else 0
    return tuned(n) + held_out + (blocks - 1) * fixed(n)


def _plan(study: _Study, batch_entries: int) -> tuple[list[_Task], float]:
    """The tasks, and their total cost."""
    s, sizes, (_, depth, width) = study.settings, [len(x) for x in study.arrays], study.arrays[0].shape
    blocked = s.block_size and max(sizes) > s.block_size
    if not (s.tuned or study.units or s.n_permutations or blocked) and s.n_bootstrap:
        means = 4 * s.n_bootstrap * width * (sum(sizes) + len(sizes) ** 2)
        flops = means if s.family == "cosine" else 1.8 * sum(sizes) ** 2 * (width + s.n_bootstrap)
        return [_Task((layer,), None) for layer in range(depth)], depth * flops
    largest = sum(sorted(sizes)[-2:])
    if min(largest, 2 * (s.block_size or largest)) > MAX_EXACT_IMAGES:
        raise InputError(f"An exact cell holds {MAX_EXACT_IMAGES:,} images, not {largest:,}. Set block_size=2000.")
    # Small cells go several layers at a time, or Python's overhead would swamp them. The batch depends on the
    # pair alone, so that other classes cannot change even its rounding.
    by_batch = defaultdict(list)
    for a, b in combinations(range(len(sizes)), 2):
        by_batch[max(1, min(depth, 50, batch_entries // (sizes[a] + sizes[b]) ** 2))].append((a, b))
    tasks, cell = [], _cell_flops(2 * sum(sizes) // len(sizes), width, s)
    for batch, pairs in by_batch.items():
        chunk = max(1, min(64, int(TASK_FLOPS / (cell * batch)), len(pairs) * depth // (12 * batch)))
        for layer, start in product(range(0, depth, batch), range(0, len(pairs), chunk)):
            tasks.append(_Task(tuple(range(depth)[layer : layer + batch]), tuple(pairs[start : start + chunk])))
    return tasks, depth * math.comb(len(sizes), 2) * cell


def _compute(study: _Study, scheduler: Any) -> list[_Columns]:
    """Every task's rows: finished ones from the cache, the rest from workers."""
    device = torch.device("cpu") if scheduler else pick_device(study.device, statistics=True)
    tasks, flops = _plan(study, CPU_BATCH if device.type == "cpu" else GPU_BATCH)
    done: dict[_Task, _Columns] = {}
    store = None
    if flops > RESUME_FLOPS and os.environ.get("CLSGEO_RESUME") != "0":
        inputs = [(x.shape, hashlib.sha256(np.ascontiguousarray(x).data).hexdigest()) for x in study.arrays]
        key = digest(study.names, inputs, study.units, asdict(study.settings), code_digest(), torch.__version__)
        store = Store("cells", key[:32])
        done = {task: columns for task in tasks if (columns := store.read_arrays(digest(task)))}
    if left := [task for task in tasks if task not in done]:
        if flops > 1e11 and not scheduler:
            announce("The separability study", flops * len(left) / len(tasks) / flops_per_second(device))
        results = on_dask(_run, study, left, scheduler) if scheduler else on_threads(partial(_run, study), left, device)
        with progress(len(left), study.settings.kernel, "task") as bar:
            for task, columns in results:
                done[task] = columns
                if store:
                    store.write_arrays(digest(task), columns)
                bar.update()
    return [done[task] for task in tasks]


def _table(parts: list[_Columns], study: _Study, classes: list[str]) -> pd.DataFrame:
    """The tidy table, with classes back in the order in which they were given."""
    columns = {name: np.concatenate([part.pop(name) for part in parts]) for name in list(parts[0])}
    place = {name: i for i, name in enumerate(classes)}
    a, b = np.sort(np.array([place[name] for name in study.names])[[columns["a"], columns["b"]]], axis=0)
    order, labels = np.lexsort((b, a, columns["layer"])), pd.Index(classes)
    weights = columns["weights"][order]
    table = pd.DataFrame(
        {"layer": columns["layer"][order] + 1, "class_a": labels[a[order]], "class_b": labels[b[order]]}
    )
    table["kernel"] = study.settings.kernel
    for name in ("mmd2", "snr", "theta", "rank", "sigma"):
        table[name] = columns[name][order]
    table["weights"] = [(1.0,)] * len(order) if weights.shape[1] == 1 else list(map(tuple, weights.tolist()))
    table["estimator"] = pd.Index(["exact", "blocks"])[(columns["n_blocks"][order] > 1).astype(int)]
    for name in ("ci_centre", "ci_low", "ci_high", "p_value"):
        if name in columns:
            table[name] = columns[name][order]
    if "p_value" in table:
        table["p_adjusted"] = false_discovery_control(table["p_value"])
    return table


def _several(name: str, values: Any) -> list[Any]:
    values = list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    if not values:
        raise InputError(f"{name} is empty. Give at least one value.")
    return values


def separability(
    states: Mapping[Any, Any],
    *,
    kernel: str = "rbf_mixture",
    thetas: Sequence[float] = (0.90, 0.95, 0.97, 0.99),
    n_scales: Sequence[int] = (1, 3, 5),
    n_bootstrap: int | None = 100,
    n_permutations: int = 0,
    seed: int = 0,
    device: str | torch.device = "auto",
    scheduler: Any = None,
    confidence: float | None = None,
    solver: str = "exact",
    cosine_pca: bool = False,
    block_size: int | None = None,
) -> pd.DataFrame:
    """MMD² between every two classes at every layer (KME Eq. 18; Algorithm 1, lines 1-13).

    Args:
        states: any mapping from class to an array (images, layers, width).
        kernel: `rbf_mixture` or `laplace_mixture`, tuned for each cell; or `cosine` or `rbf_shared`, which are not.
        thetas: the shares of variance that PCA may keep (Eq. 14).
        n_scales: the sizes of bandwidth grid to try (Eq. 13); odd numbers.
        n_bootstrap: resamples behind the variance in Eq. 15. None is the closed form for infinitely many.
        n_permutations: if positive, add `p_value` and its Benjamini-Hochberg `p_adjusted`.
        seed: decides resamples, halves and permutations.
        device: where to compute.
        scheduler: a Dask `Client` or address, to spread the cells over its workers.
        confidence: a level such as 0.95, to add `ci_centre`, `ci_low` and `ci_high`.
        solver: `exact` weights, or the paper's projected `ascent` (Eq. 17).
        cosine_pca: tune a PCA for the cosine kernel too, as Algorithm 1 has it.
        block_size: average over disjoint blocks of about this many images a class, in time linear in the images.

    Returns:
        A row for each layer (from 1) and unordered pair. docs/method.md describes the columns.
    """
    for kind, value, known in [("kernel", kernel, KERNELS), ("solver", solver, ("exact", "ascent"))]:
        if value not in known:
            raise unknown_name(kind, value, known)
    if confidence is not None and not 0 < confidence < 1:
        raise InputError(f"confidence must be between 0 and 1, such as 0.95; not {confidence!r}.")
    cosine = kernel == "cosine"
    scales = sorted({_check_scales(size) for size in _several("n_scales", n_scales)})
    settings = _Settings(
        kernel=kernel,
        thetas=sorted({_check_theta(theta) for theta in _several("thetas", thetas)}),
        n_scales=[1] if cosine else scales,
        n_bootstrap=None if n_bootstrap is None else whole_number("n_bootstrap", n_bootstrap, 2),
        n_permutations=whole_number("n_permutations", n_permutations, 0),
        confidence=confidence,
        solver=solver,
        cosine_pca=cosine_pca and cosine,
        block_size=None if block_size is None else whole_number("block_size", block_size, 4),
        seed=whole_number("seed", seed, 0),
    )
    halved = settings.tuned and (confidence or n_permutations)
    arrays = class_arrays(states, least_images=4 if halved else 2, least_classes=2)
    names = sorted(arrays)
    units = [states.units[name] for name in names] if isinstance(states, States) and states.units else None
    if units and n_bootstrap is None:
        raise InputError("The closed form needs independent images, and these come in units. Use n_bootstrap=100.")
    ordered = [arrays[name] for name in names]
    layers = ([x[:, layer] for x in ordered] for layer in range(ordered[0].shape[1]))
    sigmas = [_pooled_median(layer) if kernel == "rbf_shared" else math.nan for layer in layers]
    study = _Study(names, ordered, units, settings, sigmas, device)
    return _table(_compute(study, scheduler), study, list(arrays))
