"""Hub data sets in Parquet. Only the row groups that hold the wanted labels are fetched, and each only once."""

import json
import re
from collections.abc import Callable, Collection
from functools import partial
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq
from huggingface_hub import HfApi, HfFileSystem, errors

from .._base import InputError, Store, digest, quoted_names
from ._images import UnreadableImage
from ._manifest import Location
from ._source import SPLITS, Item, Source, split_name

T = TypeVar("T")
ATTEMPTS = 3


class _Repository:
    def __init__(self, where: Location) -> None:
        self.where, self.name = where, str(where.hub)
        self.store = Store("data", "hub")
        self.footers: dict[str, Any] = {}
        self.commit, files = self._listing()
        self.shards = [
            f for f in files if f.endswith(".parquet") and (not where.config or where.config in f.split("/"))
        ]
        if not self.shards:
            raise InputError(f"The Hub data set {self.name!r} has no Parquet files under that name and config.")

    def _online(self, request: Callable[[], T]) -> T:
        for attempt in range(1, ATTEMPTS + 1):
            try:
                return request()
            except InputError:
                raise
            except Exception as error:  # the client's transport errors share no base class
                causes = (error, error.__cause__)
                if any(isinstance(cause, errors.GatedRepoError) for cause in causes):
                    raise InputError(
                        f"The Hub data set {self.name!r} is gated. Accept its terms on its page, then `hf auth login`."
                    ) from error
                if attempt == ATTEMPTS or any(isinstance(cause, errors.HfHubHTTPError) for cause in causes):
                    raise InputError(
                        f"Cannot read the Hub data set {self.name!r} ({type(error).__name__}). Check the name and the "
                        "network and run again, which resumes; or set the manifest's source to a local copy."
                    ) from error
        raise AssertionError

    def _listing(self) -> tuple[str, list[str]]:
        key = digest(self.name, self.where.revision)
        try:
            info = self._online(lambda: HfApi().dataset_info(self.name, revision=self.where.revision, timeout=20))
        except InputError:
            if known := self.store.read_json(key):  # offline, with what was fetched before
                return known
            raise
        found = str(info.sha), sorted(sibling.rfilename for sibling in info.siblings or [])
        self.store.write_json(key, found)
        return found

    def _key(self, *what: object) -> str:
        return digest(self.name, self.commit, self.where.label_column, self.where.image_column, what)

    def _read(self, shard: str, reader: Callable[[pq.ParquetFile], T]) -> T:
        def request() -> T:
            path = f"datasets/{self.name}@{self.commit}/{shard}"
            with HfFileSystem().open(path, "rb", cache_type="none") as stream:
                file = pq.ParquetFile(stream, metadata=self.footers.get(shard), page_checksum_verification=True)
                self.footers[shard] = file.metadata
                return reader(file)

        return self._online(request)

    def _remembered(self, shard: str, what: object, reader: Callable[[pq.ParquetFile], Any]) -> Any:
        key = self._key(shard, what)
        if (value := self.store.read_json(key)) is None:
            self.store.write_json(key, value := self._read(shard, reader))
        return value

    def footer(self, shard: str) -> dict[str, Any]:
        """The label names, if labels are indices, and each row group's lowest and highest label."""
        column = self.where.label_column

        def reader(file: pq.ParquetFile) -> dict[str, Any]:
            columns = file.schema_arrow.names
            if column not in columns or self.where.image_column not in columns:
                raise InputError(
                    f"{self.name!r} has the columns {quoted_names(columns)}. Set image_column and label_column."
                )
            about = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", b"{}"))
            position = [file.schema.column(i).path for i in range(len(file.schema))].index(column)
            stats = [file.metadata.row_group(g).column(position).statistics for g in range(file.num_row_groups)]
            return {
                "names": about.get("info", {}).get("features", {}).get(column, {}).get("names"),
                "ranges": [[s.min, s.max] if s and s.has_min_max else None for s in stats],
            }

        return self._remembered(shard, "footer", reader)

    def labels(self, shard: str, group: int) -> list[Any]:
        column = self.where.label_column
        return self._remembered(shard, group, lambda file: file.read_row_group(group, [column])[column].to_pylist())

    def image(self, shard: str, group: int, row: int) -> bytes:
        if (content := self.store.read(self._key(shard, group, row))) is None:
            content = self._fetch_images(shard, group)[row]
        if not content:
            raise UnreadableImage("the row holds no image")
        return content

    def _fetch_images(self, shard: str, group: int) -> list[bytes]:
        column = self.where.image_column
        cells: pa.ChunkedArray = self._read(shard, lambda file: file.read_row_group(group, [column])[column])
        images = [(cell["bytes"] if isinstance(cell, dict) else cell) or b"" for cell in cells.to_pylist()]
        for row, content in enumerate(images):
            self.store.write(self._key(shard, group, row), content)
        return images


def _split_of(shard: str) -> str | None:
    words = [word for word in re.split(r"[^a-z]+", shard.casefold()) if word in SPLITS]
    return split_name(words[-1]) if words else None


def from_hub(where: Location, vocabulary: list[str] | None) -> Source:
    """`vocabulary` names integer labels, in place of the names that the data set carries."""
    repository = _Repository(where)
    groups = [(s, g, span) for s in repository.shards for g, span in enumerate(repository.footer(s)["ranges"])]
    names = repository.footer(repository.shards[0])["names"]
    if vocabulary and (names is None or len(names) == len(vocabulary)):
        names = vocabulary
    if names:
        label_of = dict(enumerate(names))
    else:
        label_of = {v: str(v) for s, g, _ in groups for v in repository.labels(s, g) if v is not None and v != -1}

    def items(wanted: Collection[str]) -> list[Item]:
        values = {value for value, label in label_of.items() if label in wanted}
        return [
            Item(
                f"{shard}/{group}/{row}",
                label_of[v],
                partial(repository.image, shard, group, row),
                _split_of(shard),
                origin=repository.commit,
            )
            for shard, group, span in groups
            if span is None or any(span[0] <= value <= span[1] for value in values)
            for row, v in enumerate(repository.labels(shard, group))
            if v in values
        ]

    return Source(sorted(set(label_of.values())), items)
