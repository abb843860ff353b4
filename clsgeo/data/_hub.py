"""Hub data sets in Parquet. Only the row groups that hold the wanted labels are fetched, and each only once."""

import json
import time
from collections.abc import Callable, Collection
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq
from huggingface_hub import HfApi, HfFileSystem, errors

from .._base import InputError, Store, digest, quoted_names, unknown_name, warn
from ._images import UnreadableImage
from ._manifest import Location
from ._source import SPLITS, Item, Source, split_in

T = TypeVar("T")
ATTEMPTS = 4


class _Repository:
    def __init__(self, where: Location) -> None:
        self.where, self.name = where, str(where.hub)
        self.store = Store("data", "hub")
        self.footers: dict[str, Any] = {}
        self.wanted: set[Any] = set()  # the labels whose images are worth keeping
        self.commit, files, declared = self._listing()
        self.shards = [file for file in files if file.endswith(".parquet")]
        if not self.shards:
            raise InputError(f"The Hub data set {self.name!r} has no Parquet files. Download it, and give the folder.")
        self.configs = _configs(self.shards, declared)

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
                statuses = [cause.response.status_code for cause in causes if isinstance(cause, errors.HfHubHTTPError)]
                if attempt == ATTEMPTS or any(status < 500 and status not in (408, 429) for status in statuses):
                    raise InputError(
                        f"Cannot read the Hub data set {self.name!r} ({type(error).__name__}). Check the name and the "
                        "network and run again, which resumes; or set the manifest's source to a local copy."
                    ) from error
                time.sleep(2**attempt if statuses else 0)  # a busy server needs time
        raise AssertionError

    def _listing(self) -> tuple[str, list[str], list[dict[str, Any]]]:
        """The commit, its files, and the configs that its card declares."""
        key = digest(self.name, self.where.revision)
        try:
            info = self._online(lambda: HfApi().dataset_info(self.name, revision=self.where.revision, timeout=20))
        except InputError:
            if known := self.store.read_json(key):  # offline, with what was fetched before
                return known[0], known[1], self.store.read_json(digest(key, "configs")) or []
            raise
        found = str(info.sha), sorted(sibling.rfilename for sibling in info.siblings or [])
        declared = (info.card_data.get("configs") if info.card_data else None) or []
        self.store.write_json(key, found)
        self.store.write_json(digest(key, "configs"), declared)
        return *found, declared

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
        for row, label in enumerate(self.labels(shard, group)):
            if label in self.wanted:
                self.store.write(self._key(shard, group, row), images[row])
        return images


def _patterns(data_files: Any) -> list[str]:
    """A card gives a config's files as a pattern, as `{split, path}`, or as a list of either."""
    if isinstance(data_files, list):
        return [pattern for entry in data_files for pattern in _patterns(entry)]
    return _patterns(data_files.get("path")) if isinstance(data_files, dict) else [str(data_files)]


def _configs(shards: list[str], declared: list[dict[str, Any]]) -> dict[str, list[str]]:
    """The shards of each config: as the card declares, or else by their folders."""
    configs: dict[str, list[str]] = {}
    for config in (config for config in declared if isinstance(config, dict)):
        patterns = _patterns(config.get("data_files") or f"{config.get('data_dir')}/*")
        if files := [shard for shard in shards if any(fnmatchcase(shard, pattern) for pattern in patterns)]:
            configs[str(config.get("config_name", "default"))] = files
    for shard in [] if configs else shards:
        folders = [folder for folder in shard.split("/")[:-1] if folder.casefold() not in {"data", *SPLITS}]
        configs.setdefault(folders[0] if folders else "default", []).append(shard)
    return configs


def _choose_shards(repository: _Repository) -> tuple[str, list[str]]:
    """The config that is read, and its shards."""
    name, configs, config = repository.name, repository.configs, repository.where.config
    if config is None and len(configs) > 1:
        advice = f"Choose one in the manifest, as in `source: {{hub: {name}, config: {min(configs)}}}`."
        has = f"The Hub data set {name!r} has the configs {quoted_names(configs)}"
        if "default" in configs:
            warn(f"{has}, and 'default' was read. {advice}")
            return "default", configs["default"]
        if len({str(repository.footer(shards[0])["names"]) for shards in configs.values()}) > 1:
            raise InputError(f"{has}, whose labels differ. {advice}")
        warn(f"{has}, which were pooled. {advice}")
        return " + ".join(configs), sorted(set().union(*configs.values()))
    if config is None or (config == "default" and len(configs) == 1):
        return next(iter(configs.items()))
    if not (shards := configs.get(config) or [shard for shard in repository.shards if config in shard.split("/")]):
        raise InputError(f"The Hub data set {name!r}: {unknown_name('config', config, configs)}")
    return config, shards


def from_hub(where: Location, vocabulary: list[str] | None) -> Source:
    """`vocabulary` names integer labels, in place of the names that the data set carries."""
    repository = _Repository(where)
    config, shards = _choose_shards(repository)
    groups = [(s, g, span) for s in shards for g, span in enumerate(repository.footer(s)["ranges"])]
    names = repository.footer(shards[0])["names"]
    if vocabulary and (names is None or len(names) == len(vocabulary)):
        names = vocabulary
    if names:
        label_of = dict(enumerate(names))
    else:
        label_of = {v: str(v) for s, g, _ in groups for v in repository.labels(s, g) if v is not None and v != -1}

    def items(wanted: Collection[str]) -> list[Item]:
        values = {value for value, label in label_of.items() if label in wanted}
        repository.wanted |= values
        return [
            Item(
                f"{shard}/{group}/{row}",
                label_of[v],
                partial(repository.image, shard, group, row),
                split_in(shard.casefold()),
                origin=repository.commit,
            )
            for shard, group, span in groups
            if span is None or any(span[0] <= value <= span[1] for value in values)
            for row, v in enumerate(repository.labels(shard, group))
            if v in values
        ]

    columns = f"images from {where.image_column!r}, labels from {where.label_column!r}"
    return Source(sorted(set(label_of.values())), items, f"the config {config!r} of {where.hub}, with {columns}")
