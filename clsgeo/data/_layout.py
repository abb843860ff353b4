"""Classes and splits from the names of folders."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from .._base import quoted_names
from ._files import PICTURES
from ._source import SPLITS, UNLABELLED, split_in, split_name

Parts = list[str]


@dataclass
class Layout:
    """Where each image belongs. One that is in no class folder is absent."""

    places: dict[str, tuple[str, str, str | None]]
    """Each file's name below the wrapper folders, its class and its split."""
    pattern: str
    """Such as `SPLIT/CLASS/image`."""
    doubt: str | None = None
    """Why these may not be the classes that were meant."""

    @property
    def labels(self) -> set[str]:
        return {label for _, label, _ in self.places.values()}


def _subfolders(paths: Iterable[Parts]) -> dict[str, set[str]]:
    """The folders inside each first-level folder."""
    inside = defaultdict(set)
    for parts in paths:
        if len(parts) > 1:
            inside[parts[0]].update(parts[1:-1][:1])
    return inside


def _shared(inside: dict[str, set[str]]) -> list[str]:
    """The names of subfolders that most first-level folders have, and at least two."""
    counts = Counter(name for names in inside.values() for name in names)
    return sorted(name for name, count in counts.items() if count > max(1, len(inside) / 2))


def _wrapper(paths: Collection[Parts]) -> Parts:
    """The folders that do nothing but hold the rest. A few pictures may lie beside them."""
    tops = {parts[0] for parts in paths if len(parts) > 1}
    if len(tops) != 1 or tops.copy().pop().casefold() in SPLITS or 2 * sum(len(p) > 2 for p in paths) <= len(paths):
        return []
    return [*tops, *_wrapper([parts[1:] for parts in paths if len(parts) > 1])]


def _without_fillers(paths: dict[str, Parts]) -> dict[str, Parts]:
    """Pass over the only folder inside a split, if it is called `images` or repeats the split."""
    fillers = {
        top
        for top, (only, *others) in ((top, names) for top, names in _subfolders(paths.values()).items() if names)
        if not others and (PICTURES.fullmatch(only) or only == top or split_in(only) == (split_in(top) or top))
    }
    shorter = {name: [p[0], *p[2:]] if p[0] in fillers and len(p) > 2 else p for name, p in paths.items()}
    return _without_fillers(shorter) if fillers else paths


def _splits(paths: Collection[Parts]) -> dict[str, str]:
    """The split of each first-level folder; empty if they are classes."""
    inside = _subfolders(paths)
    direct = {parts[0].casefold() for parts in paths if len(parts) == 2}
    nested = {top.casefold() for top, names in inside.items() if names} & SPLITS.keys()
    if nested:  # A folder called train is a class if it and the other folders hold their images directly.
        return {} if nested <= direct and direct - SPLITS.keys() else {top: split_name(top) for top in inside}
    # Other names, such as seg_train and seg_test, must hold the same classes.
    named = {top: split for top in inside if inside[top] and (split := split_in(top))}
    if len(set(named.values())) < 2 or len(_shared({top: inside[top] for top in named})) < 2:
        return {}
    counts = Counter(named.values())
    return {top: named[top] if counts[named.get(top, "")] == 1 else top for top in inside}


def _doubt(paths: Collection[Parts]) -> str | None:
    """What suggests that these first-level folders are not classes."""
    inside, sizes = _subfolders(paths), Counter(parts[0] for parts in paths)
    if vague := sorted(filter(PICTURES.fullmatch, inside)):
        return f"{vague[0]!r} does not sound like one"
    if 2 * sum(bool(split_in(top)) for top in inside) > len(inside):
        return "they sound like splits"
    if len(shared := _shared(inside)) > 1:
        return f"they hold the same folders ({quoted_names(shared, 4)}), whose images are pooled"
    nested = [top for top, names in inside.items() if len(names) > 1]
    if len(nested) == 1 < len(inside) and 4 * sizes[nested[0]] > 3 * len(paths):
        return f"{nested[0]!r} holds most of the images, in folders of its own"
    return None


def _read(names: Collection[str], wrapper: Parts, *, literally: bool = False) -> Layout:
    prefix = "".join(f"{folder}/" for folder in wrapper)
    paths = {name: name.removeprefix(prefix).split("/") for name in names if name.startswith(prefix)}
    if all(len(parts) == 1 for parts in paths.values()):
        return Layout({name: (name, UNLABELLED, None) for name in paths}, "images with no class folders")
    shorter = _without_fillers(paths)
    splits = {} if literally else _splits(shorter.values())
    below = {name: parts[1:] for name, parts in shorter.items()} if splits else paths
    places = {
        name: (name.removeprefix(prefix), parts[0], splits.get(paths[name][0]))
        for name, parts in below.items()
        if len(parts) > 1
    }
    renamed = "".join(f", {top}/ as {split}" for top, split in sorted(splits.items()) if top != split)
    deeper = "…/" if any(len(parts) > 2 for parts in below.values()) else ""
    pattern = f"{prefix}{'SPLIT/' if splits else ''}CLASS/{deeper}image{renamed}"
    return Layout(places, pattern, _doubt([parts for parts in below.values() if len(parts) > 1]))


def read_layout(names: Collection[str], asked: Collection[str], packed: bool) -> Layout:
    """The likeliest reading of these relative file names. Classes that were `asked` for by name settle any doubt."""
    wrapper = _wrapper([name.split("/") for name in names])
    layout = _read(names, wrapper)
    if wrapper and not packed and len(layout.labels) < 2 and "SPLIT/" not in layout.pattern:
        layout = _read(names, [])  # the folder of one class, whose images lie deeper
    for reading in (layout, _read(names, [], literally=True)) if asked else ():
        if reading.labels.issuperset(asked):
            return Layout(reading.places, reading.pattern)
    return layout
