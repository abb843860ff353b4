"""Where things are on disk, and how they get there whole."""

import hashlib
import json
import os
import uuid
from functools import cache
from pathlib import Path

import platformdirs

PACKAGE = Path(__file__).resolve().parents[1]


def bundled(folder: str) -> Path:
    """`paired_py`, `data_manifests` or `docs`: the checkout's if this is one, else the wheel's."""
    checkout = PACKAGE.parent
    in_checkout = (checkout / "pyproject.toml").is_file() and (checkout / folder).is_dir()
    return checkout / folder if in_checkout else PACKAGE / "_bundled" / folder


def cache_root() -> Path:
    return Path(os.environ.get("CLSGEO_CACHE") or platformdirs.user_cache_dir("clsgeo")).expanduser()


def cache_part(part: str) -> Path:
    """One part of the cache. The suffix is the version of its format."""
    return cache_root() / f"{part}-v1"


def write_atomically(path: Path, content: bytes) -> None:
    """Readers see the old file or the new one, never a part, even if the writer is killed or the disk fills."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def digest(*parts: object) -> str:
    """A hash of JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@cache
def code_digest() -> str:
    """A hash of the library's source, so that no result outlives the code that made it."""
    return digest([file_digest(path) for path in sorted(PACKAGE.rglob("*.py"))])
