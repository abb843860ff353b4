"""Class folders, with or without a level of splits above them."""

import os
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path

from PIL import Image

from .._base import InputError, composed_unicode
from ._images import SUFFIXES, encode, why_not_an_image
from ._source import SPLITS, UNLABELLED, Item, Source, listed, on_disk, split_name

_LITTER = {"__macosx", "__pycache__", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "icon\r", "lost+found"}


def is_litter(name: str) -> bool:
    """Whether an operating system or a tool left this file or folder behind."""
    return name.startswith((".", "~$")) or name.casefold() in _LITTER or name.endswith(":Zone.Identifier")


def _readable(name: str) -> str:
    return composed_unicode(os.fsencode(name).decode(errors="backslashreplace"))


def walk(folder: Path, above: frozenset[Path] = frozenset()) -> dict[str, Path]:
    """Every file below `folder`, by relative name. Links are followed, except round a loop."""
    files: dict[str, Path] = {}
    real = folder.resolve()
    if real in above:
        return files
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if is_litter(entry.name):
            continue
        name = _readable(entry.name)
        if entry.is_dir():
            files |= {f"{name}/{rest}": path for rest, path in walk(Path(entry), above | {real}).items()}
        elif entry.is_file() or entry.is_symlink():
            files[name] = Path(entry)
    return files


def _sift(files: Mapping[str, Path]) -> tuple[dict[str, Path], dict[str, str]]:
    """The images, and a reason for leaving out each of the other files."""
    images, skipped = {}, {}
    for name, path in files.items():
        head = b""
        if Path(name).suffix.lower() not in SUFFIXES and os.access(path, os.R_OK):
            with path.open("rb") as file:
                head = file.read(132)
        if reason := why_not_an_image(name, head):
            skipped[name] = reason
        else:
            images[name] = path
    return images, skipped


def from_files(files: Mapping[str, Path], *, unwrap: bool = False) -> Source:
    """Read labels and splits off relative file names. With `unwrap`, skip folders that only hold one folder."""
    images, skipped = _sift(files)
    parts = {name: name.split("/") for name in images}
    while unwrap and len(top := {p[0] for p in parts.values()}) == 1 and min(map(len, parts.values())) > 2:
        if top.pop().casefold() in SPLITS:
            break
        parts = {name: p[1:] for name, p in parts.items()}
    # A folder called train is a class, not a split, if it and the other folders hold their images directly.
    direct = {p[0].casefold() for p in parts.values() if len(p) == 2}
    nested = {p[0].casefold() for p in parts.values() if len(p) > 2} & SPLITS.keys()
    has_splits = bool(nested) and not (nested <= direct and direct - SPLITS.keys())
    flat = all(len(p) == 1 for p in parts.values())
    items = []
    for name, p in parts.items():
        if flat or len(p) > 1 + has_splits:
            label, split = UNLABELLED if flat else p[has_splits], split_name(p[0]) if has_splits else None
            items.append(on_disk("/".join(p), label, images[name], split))
        else:
            skipped[name] = "not inside a class folder"
    return listed(items, skipped)


def from_folder(folder: Path) -> Source:
    source = from_files(walk(folder))
    used = {item.name.partition("/")[0] for item in source.items(set(source.labels))}
    for path in sorted(folder.iterdir()):
        if path.is_dir() and not is_litter(path.name) and _readable(path.name) not in used:
            source.skipped[f"{_readable(path.name)}/"] = "no usable image in this folder"
    return source


def from_list(entries: Iterable[object]) -> Source:
    """Unlabelled images in the order given: files, folders of them, or Pillow images."""
    items: list[Item] = []
    skipped: dict[str, str] = {}
    for index, entry in enumerate(entries):
        if isinstance(entry, Image.Image):
            items.append(Item(f"image {index}", UNLABELLED, partial(encode, entry)))
            continue
        if not isinstance(entry, str | os.PathLike) or not (path := Path(entry).expanduser()).exists():
            raise InputError(f"There is no image or folder at {entry!r}. Check the path.")
        files = {f"{path}/{name}": file for name, file in walk(path).items()} if path.is_dir() else {str(path): path}
        images, others = _sift(files)
        items += [on_disk(name, UNLABELLED, file) for name, file in images.items()]
        skipped |= others
    return listed(items, skipped)
