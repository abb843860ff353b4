"""Which outputs of a model's own head belong to which class."""

import json

from .._base import imagenet, unknown_name, warn
from ..data import Dataset


def _ask_for_outputs(keys: list[str], n_outputs: int) -> None:
    """Where an unnamed head looks made for these classes, say how to use it. Its order is not ours to guess."""
    if len(keys) > 1 and (len(keys) == n_outputs or all(key.isdecimal() for key in keys)):
        example = json.dumps({key: i for i, key in enumerate(sorted(keys)[:12])}, ensure_ascii=False)
        warn(
            "The model's head has no label names, so its outputs are not matched to the classes. To use it, give each "
            f"class's index in a manifest. If torchvision's ImageFolder numbered these classes, that is "
            f"outputs: {example}{' and so on' if len(keys) > 12 else ''}."
        )


def model_outputs(dataset: Dataset, labels: list[str] | None, named: bool) -> dict[str, list[int]] | None:
    """Each class's outputs of the head: by the manifest, else by the head's own labels, else through ImageNet."""
    if labels is None:
        return None
    if not named and not all(dataset._classes.outputs.get(key) for key in dataset.classes):
        _ask_for_outputs(dataset.classes, len(labels))
        return None
    is_imagenet = len(labels) == 1000 and labels[0].startswith(("tench", "n01440764"))

    def find(text: str) -> list[int]:
        found = [i for i, label in enumerate(labels) if label.casefold() == text.casefold()]
        if is_imagenet and not text.isdecimal():  # a folder named 7 is not ImageNet's class 7
            found = [imagenet.synsets().index(synset) for synset in imagenet.matches(text)]
        return found if len(found) == 1 else []

    outputs = {}
    for key, members in dataset._classes.labels.items():
        if given := dataset._classes.outputs.get(key):
            parts = [[int(text)] if text.isdecimal() and int(text) < len(labels) else find(text) for text in given]
            if not all(parts):
                raise unknown_name("model output", given[parts.index([])], labels)
        elif not all(parts := [find(member) for member in members]):
            parts = [find(key) or find(dataset.names[key])]
        outputs[key] = [i for part in parts for i in part]
    used = [i for columns in outputs.values() for i in columns]
    return outputs if all(outputs.values()) and len(set(used)) == len(used) else None
