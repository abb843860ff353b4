"""What every kind of source gives: a list of files, each with a label."""

import unicodedata
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from ._images import UnreadableImage

UNLABELLED = "unlabelled"
SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
SPLITS |= {"val": "val", "valid": "val", "validation": "val", "dev": "val"}


def split_name(text: str) -> str:
    return SPLITS.get(unicodedata.normalize("NFKC", text).casefold().rstrip("."), text)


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
    skipped: dict[str, str] = field(default_factory=dict)


def listed(items: list[Item], skipped: dict[str, str]) -> Source:
    labels = sorted({item.label for item in items})
    return Source(labels, lambda wanted: [item for item in items if item.label in wanted], skipped)


def on_disk(name: str, label: str, path: Path, split: str | None = None, unit: str | None = None) -> Item:
    return Item(name, label, partial(_read_file, path), split, unit, path)


def _read_file(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise UnreadableImage(str(error.strerror).lower()) from error
