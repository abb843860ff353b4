"""A folder or an unpacked archive, labelled by its folders or by a table in it; and a list of images."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from functools import partial
from pathlib import Path

from PIL import Image

from .._base import InputError, quoted_names, warn
from . import _tables
from ._files import File, is_litter, masks, on_disk, readable_name, sift, walk
from ._images import encode
from ._layout import Layout, read_layout
from ._rows import SUFFIXES
from ._source import UNLABELLED, Item, Source, listed

_MOST_TABLES = 10  # more in one folder are notes on single images


def _label_tables(names: Iterable[str]) -> list[str]:
    """The files that may be label tables. Text and JSON files are mostly something else, so their names must say so."""
    telling = re.compile("label|annot|truth|metadata|train|val|test")
    tables = [
        name
        for name in names
        if (last := name.rpartition("/")[2].lower()).endswith(SUFFIXES)
        and "submission" not in last
        and (telling.search(last) or not last.endswith((".txt", ".json")))
    ]
    counts = Counter(name.rpartition("/")[0] for name in tables)
    return [name for name in tables if counts[name.rpartition("/")[0]] <= _MOST_TABLES]


def _by_tables(
    where: Path, tables: Mapping[str, File], images: Mapping[str, File], columns: _tables.Named
) -> tuple[dict[str, _tables.Table], list[str]]:
    """The tables that sort these images into classes, and what is wrong with the others."""
    usable, faults = {}, []
    for name, file in tables.items():
        try:
            table = _tables.within(where, name, file, images, columns)
        except (InputError, OSError) as error:
            faults.append(str(error))
            continue
        if len({item.label for item in table.items}) > 1:
            usable[name] = table
    return usable, faults


def _agree(table: _tables.Table, layout: Layout) -> bool:
    """Whether a table groups the images as their folders do. What the groups are called does not matter."""
    pairs = {(item.label, layout.places[item.name][1]) for item in table.items if item.name in layout.places}
    return all(len(set(side)) == len(pairs) for side in zip(*pairs, strict=True))


def from_files(where: Path, files: Mapping[str, File], columns: _tables.Named, asked: Collection[str]) -> Source:
    """Label the `files` of the folder or archive `where`: by their folders, or if those will not do, by a table."""
    images, skipped = sift(files)
    for name in masks(images):
        del images[name]
        skipped[name] = "taken for a mask; to use masks, list them in a table"
    layout = read_layout(images, asked, packed=not where.is_dir())
    found = _label_tables(skipped)
    tables, faults = _by_tables(where, {name: files[name] for name in found}, images, columns)
    settled = bool(asked) and layout.labels.issuperset(asked)
    needs_table = bool(columns) or (not settled and (len(layout.labels) < 2 or bool(layout.doubt)))
    labelled = Counter(name for table in tables.values() for name in {item.name for item in table.items})
    if needs_table and set(labelled.values()) == {1}:
        return _tables.joined(where, list(tables.values()), images, skipped)

    advice = " ".join(faults[:1]) if not tables else f"To use a table, give it as the data: {where / min(tables)}."
    if columns:
        raise InputError(f"The manifest names columns, but no one table in {where} labels its images. {advice}".strip())
    read_as = f"Read {where.name} as {layout.pattern}"
    if layout.doubt:
        warn(
            f"{read_as}, with the classes {quoted_names(sorted(layout.labels), 6)}, but {layout.doubt}. If these are "
            f"the classes, name them in `classes`. If not, give the folder that holds one folder a class, or a table."
        )
    unplaced = {name: "not inside a class folder" for name in images if name not in layout.places}
    agreeing = [] if needs_table or unplaced else [name for name, table in tables.items() if _agree(table, layout)]
    if not settled and (unused := [name for name in found if name not in agreeing]):
        warn(f"{read_as}, and did not take labels from {quoted_names(unused, 4)}. {advice}".strip())
    items = [images[file].item(*place) for file, place in layout.places.items()]
    if where.is_dir():
        used = {name.partition("/")[0] for name in images}
        folders = (readable_name(path.name) for path in sorted(where.glob("*/")) if not is_litter(path.name))
        skipped |= {f"{name}/": "no usable image in this folder" for name in folders if name not in used}
    reading = layout.pattern + (f"; not used: {quoted_names(found, 4)}" if found else "")
    return listed(items, skipped | unplaced, reading)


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
        below = {f"{path}/{name}": file for name, file in walk(path).items()} if path.is_dir() else None
        images, others = sift({str(path): on_disk(path)} if below is None else below)
        items += [file.item(name, UNLABELLED) for name, file in images.items()]
        skipped |= others
    return listed(items, skipped, "unlabelled images")
