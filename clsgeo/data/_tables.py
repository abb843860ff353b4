"""A CSV, TSV or xlsx table of paths and labels."""

import csv
import io
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .._base import InputError, composed_unicode, local_path, read_text
from ._source import Item, Source, listed, on_disk, split_name

SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm")
COLUMNS = ("path", "label", "split", "unit")
Rows = list[list[str]]


def _cell_text(cell: Any) -> str:
    """What a spreadsheet shows: 7 in the format 000 is the label 007."""
    value = cell.value
    if isinstance(value, int | float) and not isinstance(value, bool) and value == int(value):
        return str(int(value)).zfill(len(cell.number_format) if re.fullmatch("0+", cell.number_format) else 0)
    return "" if value is None else str(value)


def _readings(path: Path) -> Iterator[Rows]:
    """The file's rows under each way of reading it: each sheet, or each separator."""
    if zipfile.is_zipfile(path):
        import openpyxl

        for sheet in openpyxl.load_workbook(io.BytesIO(path.read_bytes()), data_only=True).worksheets:
            yield [[_cell_text(cell) for cell in row] for row in sheet.iter_rows()]
        return
    text = read_text(path)
    for separator in ",;\t|":
        try:
            yield list(csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True))
        except csv.Error:
            continue


def _records(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """Line numbers and rows, below the first line that names both `path` and `label`."""
    for rows in _readings(path):
        for start, row in enumerate(rows, 1):
            header = [cell.strip().casefold() for cell in row]
            if "path" not in header or "label" not in header:
                continue
            if twice := [name for name in COLUMNS if header.count(name) > 1]:
                raise InputError(f"{path} has two columns named {twice[0]!r}. Rename one.")
            for line, cells in enumerate(rows[start:], start + 1):
                cells = [cell.strip() for cell in cells]
                if any(cells[len(header) :]):
                    raise InputError(f"{path}, line {line} has more cells than the header. Quote text with separators.")
                if any(cells) and [cell.casefold() for cell in cells] != header:
                    yield line, dict.fromkeys(header, "") | dict(zip(header, cells, strict=False))
            return
    raise InputError(f"{path} needs a header row with the columns `path` and `label` (and optionally `split`, `unit`).")


def _locate(text: str, base: Path) -> Path:
    """A path from the table. One that names a Windows drive is sought below the table, by its last folders."""
    path = local_path(text, base)
    if re.match(r"[A-Za-z]:[\\/]|\\\\", text) and not path.exists():
        parts = [part for part in re.split(r"[\\/]", text) if part]
        tails = (base.joinpath(*parts[start:]) for start in range(1, len(parts)))
        return next((tail for tail in tails if tail.exists()), path)
    return path


def from_table(path: Path) -> Source:
    items: dict[tuple[str, str, str], Item] = {}
    skipped = {}
    for line, row in _records(path):
        name = composed_unicode(row["path"].replace("\\", "/")).removeprefix("./")
        if empty := [column for column in COLUMNS if row.get(column) == "" and column != "unit"]:
            skipped[name or f"line {line}"] = f"no {empty[0]} on line {line}"
        elif not (file := _locate(row["path"], path.parent)).is_file():
            skipped[name] = "no such file; relative paths start at the table"
        else:
            label, split = composed_unicode(row["label"]), split_name(row.get("split", ""))
            item = on_disk(name, label, file, split or None, composed_unicode(row.get("unit", "")) or None)
            if items.setdefault((name, label, split), item) is not item:
                skipped[f"{name} (line {line})"] = "repeats an earlier row"
    return listed(list(items.values()), skipped)
