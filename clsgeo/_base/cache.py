"""The cache: one small checksummed file an entry, so that runs can share it and damage stays local."""

import hashlib
import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load, save

from ._errors import warn
from ._files import cache_part, write_atomically

PARTS = {
    "states": "[CLS] states and logits",
    "models": "descriptions of models",
    "cells": "finished cells of separability studies",
    "data": "downloads and unpacked archives",
}


class Store:
    """Entries under one folder of the cache. A missing or damaged entry reads as None."""

    def __init__(self, part: str, *folders: str) -> None:
        self.folder = cache_part(part).joinpath(*folders)
        self._warned = False

    def _path(self, key: str) -> Path:
        return self.folder / key[:2] / key

    def read(self, key: str) -> bytes | None:
        try:
            content = self._path(key).read_bytes()
        except OSError:
            return None
        return content[32:] if hashlib.sha256(content[32:]).digest() == content[:32] else None

    def write(self, key: str, content: bytes) -> None:
        try:
            write_atomically(self._path(key), hashlib.sha256(content).digest() + content)
        except OSError as error:
            if not self._warned:
                warn(
                    f"Cannot write to the cache ({error.strerror}), so this work will not be kept for later runs. "
                    "Free some space, or set CLSGEO_CACHE to another folder."
                )
            self._warned = True

    def read_arrays(self, key: str) -> dict[str, np.ndarray] | None:
        content = self.read(key)
        return None if content is None else load(content)

    def write_arrays(self, key: str, arrays: Mapping[str, np.ndarray]) -> None:
        self.write(key, save({name: np.ascontiguousarray(array) for name, array in arrays.items()}))

    def read_json(self, key: str) -> Any:
        content = self.read(key)
        return None if content is None else json.loads(content)

    def write_json(self, key: str, value: object) -> None:
        self.write(key, json.dumps(value).encode())


def usage(part: str) -> tuple[int, int]:
    """The number of files in a part of the cache, and their bytes."""
    sizes = [path.stat().st_size for path in cache_part(part).rglob("*") if path.is_file()]
    return len(sizes), sum(sizes)


def clear(part: str) -> None:
    """Delete one part, and nothing else that shares the cache's folder."""
    if cache_part(part).exists():
        shutil.rmtree(cache_part(part))
