"""`clsgeo inspect`: how the data was read, without loading a model."""

from collections import Counter
from pathlib import Path

import pandas as pd

from .._base import quoted_names
from ..data import open_dataset


def inspect(data: str, classes: str | None, decode: bool | None) -> None:
    dataset = open_dataset(data, classes=classes)
    counts = pd.DataFrame({split: dataset.counts(split) for split in dataset.splits} or {"images": dataset.counts()})
    print(f"Read as {dataset._reading}")
    splits = quoted_names(dataset.splits) or "none"
    print(f"{len(dataset.classes)} classes, {counts.to_numpy().sum()} images, splits: {splits}")
    if list(dataset.names.values()) != dataset.classes:
        counts.insert(0, "name", dataset.names)
    print(counts.to_string())
    if units := {item.unit for item in dataset._items} - {None}:
        print(f"{len(units)} units")
    if decode is None:  # by default, download nothing
        decode = all(isinstance(item.origin, Path) for item in dataset._items)
    unreadable, duplicates = dataset.audit() if decode else ({}, [])
    skipped = dataset.skipped | unreadable
    print(f"\nSkipped files: {len(skipped)}")
    for reason, count in Counter(skipped.values()).most_common():
        print(f"  {count} {reason}: {quoted_names((name for name in skipped if skipped[name] == reason), 50)}")
    print(
        f"\nSets of identical images: {len(duplicates)}"
        if decode
        else "\nUse --decode to find damaged and identical images."
    )
    lines = []
    for names in duplicates:
        wanted = set(names)
        items = [item for item in dataset._items if item.name in wanted]
        spans: dict[str, set] = {"classes": {item.label for item in items}, "splits": {item.split for item in items}}
        across = " and ".join(kind for kind, values in spans.items() if len(values) > 1)
        lines.append(f"  {f'across {across}' if across else 'within a class'}: {quoted_names(names, len(names))}")
    print(*sorted(lines), sep="\n")
