"""The index page of a folder of results: the answers first, then the figures, then the files."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from ._export import page
from ._output import Output

_FIRST = ("confusion", "nearest_pairs")  # the figures that follow the answers


class Entry(NamedTuple):
    title: str
    folder: Path
    error: str | None = None


def read_record(folder: Path) -> dict[str, Any]:
    try:
        return json.loads((folder / "run.json").read_bytes())
    except (OSError, ValueError):
        return {}


def _link(target: str, text: str) -> str:
    return f'<a href="{quote(target)}">{escape(text)}</a>'


def _figure(file: str, caption: str, origin: str = "") -> str:
    image = f'<img src="{quote(file)}" alt="{escape(caption)}">'
    return f"<figure>{image}<figcaption>{escape(caption)} {origin}</figcaption></figure>"


def _subject(record: dict[str, Any]) -> str:
    """The data and the models that made the states, which for saved states are not the parameters' model."""
    models = ", ".join(dict.fromkeys(given["model"] for given in record["inputs"] if given["model"]))
    data = record.get("data", record["parameters"].get("data"))
    return " ".join([f"Data: {data}."] * bool(data) + [f"Model: {models}."] * bool(models))


def _pieces(entry: Entry, root: Path, prefix: str) -> Iterator[tuple[str, str]]:
    """What one run adds to each part of the page."""
    where, record = entry.folder.relative_to(root).as_posix(), read_record(entry.folder)
    if entry.error:
        kept = " Its results on this page are from an earlier run." if record else ""
        yield "failures", f'<p class="failed">{escape(f"{entry.title} failed: {entry.error}{kept}")}</p>'
    if not record:
        return
    notebook, figures = _link(f"{where}/{record['notebook']}.html", entry.title), record["figures"]
    if answers := record.get("answers"):
        yield "answers", f"<p>{escape(' '.join(answers))}<br><small>{notebook}. {escape(_subject(record))}</small></p>"
    yield from (("notes", f"<li>{escape(prefix + note)}</li>") for note in record["notes"])
    yield "contents", f"<li>{notebook}</li>"
    for name, about in figures.items():
        if about["main"]:
            yield name if name in _FIRST else "figures", _figure(f"{where}/{name}.png", about["caption"], notebook)
    lines = [
        escape(_subject(record)),
        *{escape(given["credit"]) for given in record["inputs"] if given["credit"]},
        "Tables: " + ", ".join(_link(f"{where}/{name}.csv", name) for name in record["tables"]),
        "Figures: "
        + ", ".join(f"{_link(f'{where}/{n}.png', n)} ({_link(f'{where}/{n}.pdf', 'PDF')})" for n in figures),
        _link(f"{where}/run.json", "Record") + ", " + _link(f"{where}/{record['notebook']}.ipynb", "executed notebook"),
    ]
    yield "files", f'<h3>{notebook}</h3><p class="files">{"<br>".join(lines)}</p>'


def write_index(root: Path, entries: Sequence[Entry], combined: dict[str, bytes] | None = None) -> Path:
    """`combined` holds a sweep's files about all its runs together."""
    parts: dict[str, dict[str, None]] = defaultdict(dict)  # ordered sets: several notebooks may make the same note
    for entry in entries:
        for part, piece in _pieces(entry, root, f"{entry.title}: " if combined else ""):
            parts[part][piece] = None
    text = defaultdict(str, {part: "\n".join(pieces) for part, pieces in parts.items()})
    together = "".join(
        _figure(name, "All runs together.")
        if name.endswith(".png")
        else f"<p>Every run's rows: {_link(name, name)}</p>"
        for name in combined or ()
    )
    notes = f"<p>Skipped, set aside or assumed:</p><ul>{text['notes']}</ul>" if text["notes"] else ""
    body = (
        f"<h1>The geometry of [CLS]</h1>{text['failures']}{together}{text['answers']}"
        f"{notes or '<p>Nothing was skipped.</p>' * bool(text['files'])}{''.join(text[name] for name in _FIRST)}"
        f'<h2>Read on</h2><ul class="files" style="columns: 22rem">{text["contents"]}</ul>'
        f"{text['figures']}<h2>Notebooks, tables and figures</h2>{text['files']}"
    )
    Output(root).write({"index.html": page("clsgeo results", body).encode(), **(combined or {})})
    return root / "index.html"
