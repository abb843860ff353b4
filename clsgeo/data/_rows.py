"""A table's header and rows, as text: CSV and its kin, xlsx, JSON Lines, or an image folder's Parquet metadata."""

import contextlib
import csv
import io
import json
import re
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from .._base import InputError, as_text

SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".jsonl", ".ndjson", ".json", "metadata.parquet")
Row = list[str]
Numbered = list[tuple[int, Row]]


def _cell_text(cell: Any) -> str:
    """What a spreadsheet shows: 7 in the format 000 is the label 007."""
    value = cell.value
    if isinstance(value, int | float) and not isinstance(value, bool) and value == int(value):
        return str(int(value)).zfill(len(cell.number_format) if re.fullmatch("0+", cell.number_format) else 0)
    return "" if value is None else str(value)


def _value_text(value: Any) -> str:
    """A list of one stands for that one. Any other list or mapping is no single value."""
    value = value[0] if isinstance(value, list) and len(value) == 1 else value
    return "" if value is None or isinstance(value, list | dict) else str(value)


def _from_records(records: list[tuple[int, dict[str, Any]]]) -> Numbered:
    header = list(dict.fromkeys(key for _, record in records for key in record))
    return [(0, header), *((line, [_value_text(record.get(key)) for key in header]) for line, record in records)]


def _json_records(path: Path, text: str) -> list[tuple[int, dict[str, Any]]]:
    """One object a line, or one list of them."""
    records: list[tuple[int, Any]] = []
    line = 0
    try:
        for line, part in enumerate([text] if text.lstrip().startswith("[") else text.split("\n"), 1):
            if part.strip():
                records += enumerate(value, 1) if isinstance(value := json.loads(part), list) else [(line, value)]
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}, line {line} is not a JSON record ({error}). Write one record a line.") from error
    return [(line, record) for line, record in records if isinstance(record, dict)]


def _readings(path: Path, content: bytes) -> Iterator[Numbered]:
    """The file's rows under each way of reading it: each sheet, or each separator."""
    if zipfile.is_zipfile(stream := io.BytesIO(content)) or path.suffix == ".parquet":
        import openpyxl
        import pyarrow.parquet

        try:
            if path.suffix == ".parquet":
                yield _from_records(list(enumerate(pyarrow.parquet.read_table(stream).to_pylist(), 1)))
                return
            for sheet in openpyxl.load_workbook(stream, data_only=True).worksheets:
                yield list(enumerate(([_cell_text(cell) for cell in row] for row in sheet.iter_rows()), 1))
        except (KeyError, ValueError, OSError, SyntaxError, zipfile.BadZipFile) as error:
            raise InputError(f"Cannot read the table {path} ({error}). Save it as CSV.") from error
    elif "json" in path.suffix.lower():
        yield _from_records(_json_records(path, as_text(content, path)))
    else:
        text = as_text(content, path)
        for separator in ",;\t|":
            with contextlib.suppress(csv.Error):
                yield list(enumerate(csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True), 1))


def read_rows(path: Path, content: bytes, *tests: Callable[[Row, Row], bool]) -> tuple[Row, Numbered]:
    """The first row that passes the first test that any passes, as the header; and the numbered rows below it.

    A test is given a row and the one after it.
    """
    readings = []
    for rows in _readings(path, content):
        readings.append(
            [(line, [cell.strip().rstrip("\0") for cell in row]) for line, row in rows if any(map(str.strip, row))]
        )
    for is_header in tests:
        for rows in readings:
            for start, (_, header) in enumerate(rows):
                if is_header(header, rows[start + 1][1] if start + 1 < len(rows) else []):
                    return header, _below(path, header, rows[start + 1 :])
    return max((rows[0][1] for rows in readings if rows), key=len, default=[]), []


def _below(path: Path, header: Row, rows: Numbered) -> Numbered:
    for line, row in rows:
        if any(row[len(header) :]):
            raise InputError(f"{path}, line {line} has more cells than the header. Quote text with separators.")
    repeat = [cell.casefold() for cell in header]
    padded = ((line, row + [""] * (len(header) - len(row))) for line, row in rows)
    return [(line, row) for line, row in padded if [cell.casefold() for cell in row] != repeat]
