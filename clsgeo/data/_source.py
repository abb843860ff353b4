"""What every kind of source gives: a list of files, each with a label."""

import re
import unicodedata
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path

UNLABELLED = "unlabelled"
SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
SPLITS |= {"val": "val", "valid": "val", "validation": "val", "dev": "val"}


def split_name(text: str) -> str:
    return SPLITS.get(unicodedata.normalize("NFKC", text).casefold().rstrip("."), text)


def split_in(name: str) -> str | None:
    """The last split that is a word of a name, as in `seg_train`, `TestSet` or `data/val-0.parquet`."""
    words = [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
    return next((SPLITS[word] for word in reversed(words) if word in SPLITS), None)


@dataclass(frozen=True)
class Item:
    """One image. `name` is its path within the source."""

    name: str
    label: str
    read: Callable[[], bytes]
    split: str | None = None
    unit: str | None = None
    origin: Path | str = ""  # its file, or the version of a remote source: what tells whether it has changed


@dataclass
class Source:
    """`items(labels)` lists the images with those labels; a remote source fetches no more than that needs."""

    labels: list[str]
    items: Callable[[Collection[str]], list[Item]]
    reading: str  # how it was read, for a user to check
    skipped: dict[str, str] = field(default_factory=dict)


def listed(items: list[Item], skipped: dict[str, str], reading: str) -> Source:
    labels = sorted({item.label for item in items})
    return Source(labels, lambda wanted: [item for item in items if item.label in wanted], reading, skipped)
