"""A folder of results, in which a run replaces only what a run wrote, and only once its own results are whole."""

import hashlib
import json
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from .._base import InputError, file_digest, write_atomically

LEDGER = ".clsgeo-files.json"
STAGING = "CLSGEO_STAGING"  # tells a notebook's kernel where the runner collects its results


class Output:
    """Keeps a ledger of the hash of each file written. A file that is not in it, or has changed, is the user's."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def _ledger(self) -> dict[str, list[str]]:
        try:
            return json.loads((self.folder / LEDGER).read_bytes())["files"]
        except (OSError, ValueError, KeyError):
            return {}

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other runs out of the folder, after waiting for any that is in it."""
        lock = FileLock(self.folder / ".clsgeo-lock", is_singleton=True)
        try:
            held = lock.acquire(blocking=False)
        except Timeout:
            print(f"Waiting for another run to finish with {self.folder}.", file=sys.stderr, flush=True)
            held = lock.acquire()
        with held:
            yield

    def check(self, *names: str) -> None:
        """Refuse now if any of these files, or with none named any written before, could not be replaced."""
        ledger = self._ledger()
        for name in names or ledger:
            path = self.folder / name
            if path.exists() and not (path.is_file() and file_digest(path) in ledger.get(name, ())):
                raise InputError(
                    f"{path} was {'changed after' if name in ledger else 'not written by'} a clsgeo run, so it will "
                    "not be overwritten. Move it, or choose another output folder."
                )

    def complete(self) -> bool:
        return all((self.folder / name).is_file() for name in self._ledger())

    def write(self, files: Mapping[str, bytes], *, drop_others: bool = False) -> None:
        """Write all of `files` or none. `drop_others` removes what earlier runs wrote besides."""
        with self.locked(), tempfile.TemporaryDirectory(prefix=".partial-", dir=self.folder) as scratch:
            ledger = self._ledger()
            others = [name for name in ledger if drop_others and name not in files and Path(name).name == name]
            self.check(*files, *others)
            for name, content in files.items():
                Path(scratch, name).write_bytes(content)
                # The ledger goes first and holds both versions, so a kill among the renames leaves it true.
                old = [file_digest(self.folder / name)] if (self.folder / name).exists() else []
                ledger[name] = [hashlib.sha256(content).hexdigest(), *old]
            self._save(ledger)
            for name in files:
                Path(scratch, name).replace(self.folder / name)
            for name in others:
                (self.folder / name).unlink(missing_ok=True)
            self._save({name: hashes for name, hashes in ledger.items() if name not in others})

    def _save(self, ledger: Mapping[str, list[str]]) -> None:
        write_atomically(self.folder / LEDGER, json.dumps({"version": 1, "files": ledger}).encode())
