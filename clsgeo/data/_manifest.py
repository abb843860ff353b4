"""Manifests: a data set or class subset described in YAML. docs/data.md lists the fields."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

from .._base import InputError, bundled, local_path, quoted_names, read_yaml, validated

VERSION = 1
SUFFIXES = (".yaml", ".yml")
Labels = Annotated[list[str], BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])]


class Location(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    path: str | None = None
    url: str | None = Field(default=None, pattern="^https?://")
    sha256: str | None = Field(default=None, pattern="^[0-9a-fA-F]{64}$")
    hub: str | None = None
    revision: str | None = None
    config: str | None = None
    image_column: str = "image"
    label_column: str = "label"

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if sum(place is not None for place in (self.path, self.url, self.hub)) != 1:
            raise ValueError("give exactly one of path, url and hub")
        if self.url and not self.sha256:
            raise ValueError("a url needs its sha256")
        return self


class Manifest(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    version: int = VERSION
    extends: str | None = None
    description: str = ""
    credit: str = ""
    source: Location | None = None
    vocabulary: Literal["imagenet"] | None = None
    splits: dict[str, str] = {}
    classes: dict[str, Labels] | list[str] | None = None
    names: dict[str, str] = {}
    aliases: dict[str, str] = {}
    groups: dict[str, Labels] = {}
    coarse_groups: dict[str, Labels] = {}
    outputs: dict[str, Labels] = {}
    unit: re.Pattern[str] | None = None
    intensity_range: tuple[float, float] | None = None

    @field_validator("version")
    @classmethod
    def _known_version(cls, version: int) -> int:
        if version > VERSION:
            raise ValueError(f"{version} needs a newer clsgeo")
        return version

    @field_validator("source", mode="before")
    @classmethod
    def _bare_source(cls, source: Any) -> Any:
        if isinstance(source, str | Path):
            return {"url" if re.match("https?://", str(source)) else "path": str(source)}
        return source

    @field_validator("intensity_range")
    @classmethod
    def _rises(cls, limits: tuple[float, float] | None) -> tuple[float, float] | None:
        if limits and not limits[0] < limits[1]:
            raise ValueError("give [black, white], with black below white")
        return limits


def shipped() -> dict[str, Path]:
    return {path.stem: path for path in sorted(bundled("data_manifests").glob("*.yaml"))}


def load_chain(what: Path | Mapping[str, Any], seen: tuple[Path, ...] = ()) -> list[Manifest]:
    """A manifest after all those that it extends, with every source's path made absolute."""
    if isinstance(what, Path):
        if what.resolve() in seen:
            raise InputError(f"The manifests {quoted_names(seen)} extend each other in a circle. Remove one `extends`.")
        content, base, where, seen = read_yaml(what), what.parent, str(what), (*seen, what.resolve())
    else:
        content, base, where = dict(what), Path.cwd(), "The manifest"
    manifest = validated(Manifest, {k: v for k, v in content.items() if v is not None}, where)
    if manifest.source and manifest.source.path:
        manifest.source.path = str(local_path(manifest.source.path, base).absolute())
    if manifest.extends is None:
        return [manifest]
    beside = [local_path(manifest.extends + suffix, base) for suffix in ("", *SUFFIXES)]
    # A file may take the name of the shipped manifest that it extends.
    files = [path for path in beside if path.is_file() and not (path.resolve() in seen[-1:] and path.stem in shipped())]
    if (parent := files[0] if files else shipped().get(manifest.extends)) is None:
        raise InputError(
            f"{where} extends {manifest.extends!r}, which is no file and none of {quoted_names(shipped())}."
        )
    return [*load_chain(parent, seen), manifest]


def merged(chain: list[Manifest]) -> Manifest:
    """Each field from the last manifest that sets it."""
    return Manifest().model_copy(update={name: getattr(m, name) for m in chain for name in m.model_fields_set})
