"""A folder of results, in which a run replaces only what a run wrote."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

import pandas as pd

from .._base import InputError, file_digest, write_atomically

LEDGER = ".clsgeo-files.json"


class Output:
    """Keeps a ledger of the hash of each file written. A file that is not in it, or has changed, is the user's."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def _ledger(self) -> dict[str, list[str]]:
        try:
            return json.loads((self.folder / LEDGER).read_bytes())["files"]
        except (OSError, ValueError, KeyError):
            return {}

    def check(self, *names: str) -> None:
        """Refuse now if any of these files, or any written before, could not be replaced."""
        ledger = self._ledger()
        for name in names or ledger:
            path = self.folder / name
            if path.exists() and not (path.is_file() and file_digest(path) in ledger.get(name, ())):
                raise InputError(
                    f"{path} was {'changed after' if name in ledger else 'not written by'} a clsgeo run, so it will "
                    "not be overwritten. Move it, or choose another output folder."
                )

    def clear(self) -> None:
        """Remove the last run's files, so that none is taken for this run's."""
        self.check()
        for name in self._ledger():
            if Path(name).name == name:
                (self.folder / name).unlink(missing_ok=True)
        (self.folder / LEDGER).unlink(missing_ok=True)

    def complete(self) -> bool:
        return all((self.folder / name).is_file() for name in self._ledger())

    def write(self, name: str, content: bytes | str) -> Path:
        content = content.encode() if isinstance(content, str) else content
        self.check(name)
        path, ledger = self.folder / name, self._ledger()
        # The ledger goes first and holds both versions, so a kill between the two writes leaves it true.
        ledger[name] = [hashlib.sha256(content).hexdigest(), *([file_digest(path)] if path.exists() else [])]
        write_atomically(self.folder / LEDGER, json.dumps({"version": 1, "files": ledger}).encode())
        write_atomically(path, content)
        return path


def _as_text(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula; an apostrophe in front stops it."""
    if isinstance(value, tuple):
        return str(tuple(float(f"{number:.6g}") for number in value))
    formula = (
        isinstance(value, str)
        and re.match(r"[=+\-@\t\r]", value)
        and not re.fullmatch(r"-([\d.]+(e[+-]?\d+)?|inf)", value)
    )
    return f"'{value}" if formula else value


def csv_bytes(table: pd.DataFrame) -> bytes:
    table = table.rename(columns=_as_text)
    texts = {name: table[name].map(_as_text) for name in table.select_dtypes(exclude=["number", "bool"])}
    text = table.assign(**texts).to_csv(index=False, float_format="%.7g", lineterminator="\n")
    return text.encode("utf-8" if text.isascii() else "utf-8-sig")  # without the mark, Excel garbles accents
