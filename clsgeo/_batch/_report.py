"""The index page of a folder of results."""

import json
from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from ._export import page
from ._output import Output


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


def _settings(parameters: Mapping[str, Any]) -> str:
    shown = ("data", "classes", "model", "models", "n_per_class", "image_size", "seed")
    return escape("; ".join(f"{name}: {parameters[name]}" for name in shown if parameters.get(name) is not None))


def _sections(entry: Entry, root: Path) -> tuple[str, str, str]:
    """The entry's line in the contents, its main figures, and its list of files."""
    where, record = entry.folder.relative_to(root).as_posix(), read_record(entry.folder)
    if entry.error or not record:
        return f'<li>{escape(entry.title)} <span class="failed">failed: {escape(entry.error or "")}</span></li>', "", ""
    notebook, figures = _link(f"{where}/{record['notebook']}.html", entry.title), record["figures"]
    main = "".join(
        f'<figure><img src="{quote(f"{where}/{name}.png")}" alt="{escape(about["caption"])}">'
        f"<figcaption>{escape(about['caption'])} From {notebook}.</figcaption></figure>"
        for name, about in figures.items()
        if about["main"]
    )
    lines = [
        _settings(record["parameters"]),
        *map(escape, record["notes"]),
        *{escape(given["credit"]) for given in record["inputs"] if given["credit"]},
        "Tables: " + ", ".join(_link(f"{where}/{name}.csv", name) for name in record["tables"]),
        "Figures: "
        + ", ".join(f"{_link(f'{where}/{n}.png', n)} ({_link(f'{where}/{n}.pdf', 'PDF')})" for n in figures),
        _link(f"{where}/run.json", "Record") + ", " + _link(f"{where}/{record['notebook']}.ipynb", "executed notebook"),
    ]
    return f"<li>{notebook}</li>", main, f'<h3>{notebook}</h3><p class="files">{"<br>".join(lines)}</p>'


def write_index(root: Path, entries: Sequence[Entry], tables: Sequence[str] = ()) -> Path:
    contents, figures, files = ("\n".join(part) for part in zip(*(_sections(e, root) for e in entries), strict=True))
    combined = f"<p>All runs together: {', '.join(_link(name, name) for name in tables)}</p>" if tables else ""
    body = (
        f'<h1>The geometry of [CLS]</h1>{combined}<ul class="files" style="columns: 22rem">{contents}</ul>'
        f"{figures}<h2>Notebooks, tables and figures</h2>{files}"
    )
    return Output(root).write("index.html", page("clsgeo results", body))
