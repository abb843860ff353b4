"""From a model's name to its files, without importing transformers."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from .._base import InputError, digest, file_digest

DEFAULT_MODEL = "google/vit-base-patch16-224"
PINNED = {
    DEFAULT_MODEL: "3f49326eb077187dfe1c2a2bb15fbd74e6ab91e3",
    "google/vit-base-patch16-224-in21k": "b4569560a39a0f1af58e3ddaf17facf20ab919b0",
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
}
_CONFIGS = ["config.json", "preprocessor_config.json", "processor_config.json"]
_WEIGHTS = [
    ["model*.safetensors", "model.safetensors.index.json"],
    ["pytorch_model*.bin", "pytorch_model.bin.index.json"],
]


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    """A folder; or, with `architecture`, a timm weights file."""
    architecture: str | None = None
    untrained: bool = False

    def digest(self) -> str:
        """A hash of the content of every file that loading reads."""
        patterns = _CONFIGS + [pattern for group in _WEIGHTS for pattern in group]
        files = [self.path] if self.architecture else sorted(f for p in patterns for f in self.path.glob(p))
        if not self.architecture and (beside := processor_folder(self.path)):
            files += [beside / name for name in _CONFIGS[1:] if (beside / name).is_file()]
        return digest(self.architecture, self.untrained, [file_digest(file) for file in files])


def processor_folder(folder: Path) -> Path | None:
    """Where the preprocessing is. A Trainer often leaves it beside its checkpoint folders."""
    places = [folder, folder.parent] if folder.name.startswith("checkpoint-") else [folder]
    return next((place for place in places if any((place / name).is_file() for name in _CONFIGS[1:])), None)


def _has_weights(folder: Path) -> bool:
    return any(any(folder.glob(group[0])) for group in _WEIGHTS)


def folder_of(name: str, revision: str | None = None, *, weights: bool = True) -> Path:
    """A local folder as it is, or a Hub repository once downloaded."""
    path = Path(name).expanduser()
    if path.is_dir():
        return path.absolute()
    if path.is_file():
        raise InputError(
            f"The model {name} is a file. Give its folder, or 'timm:ARCHITECTURE:{name}' for timm weights."
        )
    if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", name):
        raise InputError(
            f"There is no model folder {name!r}. Check the path, or give a Hub id such as {DEFAULT_MODEL}."
        )
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import disable_progress_bars

    if os.environ.get("CLSGEO_PROGRESS") == "0":
        disable_progress_bars()
    revision = revision or PINNED.get(name)
    pinned = bool(re.fullmatch("[0-9a-f]{40}", revision or ""))  # a commit never changes: no need to ask the Hub
    failure: Exception | None = None
    for offline in [True, False] if pinned else [False]:
        for patterns in _WEIGHTS if weights else [[]]:
            try:
                found = snapshot_download(
                    name, revision=revision, allow_patterns=_CONFIGS + patterns, local_files_only=offline
                )
            except Exception as error:  # the client's transport errors share no base class
                failure = error
                break
            if not weights or _has_weights(Path(found)):
                return Path(found)
    raise InputError(
        f"The model {name!r} is not a local folder, is not cached, and could not be downloaded. Check the name and the "
        f"network; or run `hf download {name} --local-dir FOLDER` on another machine and give model=FOLDER."
    ) from failure


def locate(name: str, revision: str | None) -> Checkpoint:
    untrained = name.startswith("untrained:")
    name = name.removeprefix("untrained:")
    if name.startswith("timm:") or (re.fullmatch(r"[a-z0-9]+_[\w.]+", name) and not Path(name).exists()):
        architecture, _, weights = name.removeprefix("timm:").partition(":")
        if weights:
            if not (file := Path(weights).expanduser()).is_file():
                raise InputError(f"There is no weights file {weights!r}. Check the path.")
            return Checkpoint(file, architecture, untrained)
        from . import _timm

        name = _timm.hub_id(architecture)
    folder = folder_of(name, revision, weights=not untrained)
    if not (folder / "config.json").is_file():
        inside = sorted(path.name for path in folder.glob("checkpoint-*"))
        fix = f"Give one of its checkpoints, such as {inside[-1]}." if inside else "Save it with save_pretrained()."
        raise InputError(f"The model folder {name} has no config.json. {fix}")
    return Checkpoint(folder, untrained=untrained)
