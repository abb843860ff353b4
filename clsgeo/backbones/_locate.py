"""From a model's name to its files, without importing transformers."""

import os
import re
from contextlib import suppress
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
_ADAPTER = "adapter_config.json"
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
    return _download(name, revision or PINNED.get(name), weights)


def folder_on_disk(name: str, revision: str | None = None) -> Path | None:
    """A local folder, or what is cached of a Hub repository, whole or not."""
    from huggingface_hub import try_to_load_from_cache

    if Path(name).is_dir():
        return Path(name)
    config = try_to_load_from_cache(name, "config.json", revision=revision)
    return Path(config).parent if isinstance(config, str) else None


def _download(name: str, revision: str | None, weights: bool) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import disable_progress_bars

    if os.environ.get("CLSGEO_PROGRESS") == "0":
        disable_progress_bars()

    def snapshot(offline: bool) -> Path:
        for patterns in [*_WEIGHTS, [_ADAPTER]] if weights else [_CONFIGS]:
            wanted = _CONFIGS + patterns
            folder = Path(snapshot_download(name, revision=revision, allow_patterns=wanted, local_files_only=offline))
            if not weights or any(folder.glob(patterns[0])):
                return folder
        raise FileNotFoundError(f"{name} has no PyTorch weights")

    if re.fullmatch("[0-9a-f]{40}", revision or ""):  # a commit never changes, but other programs fetch only a part
        with suppress(OSError):
            if processor_folder(folder := snapshot(offline=True)):
                return folder
    try:
        return snapshot(offline=False)
    except Exception as error:  # the client's transport errors share no base class
        if (part := folder_on_disk(name, revision)) and (_has_weights(part) or not weights):
            return part
        raise InputError(
            f"The model {name!r} is not a local folder, is not cached, and could not be downloaded. Check the name and "
            f"the network; or run `hf download {name} --local-dir FOLDER` on another machine and give model=FOLDER."
        ) from error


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
    if (folder / _ADAPTER).is_file() and not _has_weights(folder):
        raise InputError(
            f"{name} holds a PEFT (LoRA) adapter, not a whole model. Load it with peft and give the module; "
            "or merge it first: model.merge_and_unload().save_pretrained(FOLDER)."
        )
    if not (folder / "config.json").is_file():
        steps = [path.name for path in folder.glob("checkpoint-*") if path.is_dir()]
        latest = max(steps, key=lambda step: [int(number) for number in re.findall(r"\d+", step)], default=None)
        fix = (
            f"Give one of its checkpoints, such as {Path(name, latest)}."
            if latest
            else "Save it with save_pretrained()."
        )
        raise InputError(f"The model folder {name} has no config.json. {fix}")
    return Checkpoint(folder, untrained=untrained)
