"""Tables as CSV files in which text stays text."""

import re
from typing import Any

import pandas as pd

_FORMULA = re.compile(r"[=+@\t\r]|-(?!([\d.]+(e[+-]?\d+)?|inf)\Z)")  # a negative number is none


def _as_cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula; an apostrophe in front stops it."""
    if isinstance(value, tuple):
        return str(tuple(float(f"{number:.6g}") for number in value))
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def csv_bytes(table: pd.DataFrame) -> bytes:
    table = table.rename(columns=_as_cell)
    texts = {name: table[name].map(_as_cell) for name in table.select_dtypes(exclude=["number", "bool"])}
    text = table.assign(**texts).to_csv(index=False, float_format="%.7g", lineterminator="\n")
    return text.encode("utf-8" if text.isascii() else "utf-8-sig")  # without the mark, Excel garbles accents
