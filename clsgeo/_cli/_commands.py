"""What the commands do, once the command line is parsed."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .._batch import assign, find_notebooks


def list_notebooks(wanted: Sequence[str]) -> None:
    for notebook in find_notebooks(wanted):
        print(f"{notebook.name}: {notebook.title}")
        for name, parameter in notebook.parameters.items():
            print(f"    {f'{name} = {parameter.default!r}':<44} {parameter.help}")


def run(wanted: Sequence[str], given: Mapping[str, Any], root: Path) -> tuple[Path, dict[str, str]]:
    """Run notebooks into a folder each. Returns the index page, and the error of each that failed."""
    notebooks = find_notebooks(wanted)
    shares = assign(notebooks, given)
    from .._batch import Entry, Output, run_notebook, write_index
    from ..data import open_dataset

    Output(root).check("index.html")
    share = next((share for share in shares if "data" in share or "classes" in share), {})
    if share and not str(share.get("data")).lower().endswith((".npz", ".safetensors")):  # fail before any kernel starts
        open_dataset(share.get("data", "fashion-mnist"), classes=share.get("classes"))
    errors = {}
    for notebook, share in zip(notebooks, shares, strict=True):
        try:
            run_notebook(notebook, share, root / notebook.name)
        except (ValueError, OSError) as error:
            errors[notebook.name] = str(error)
    present = [n for n in find_notebooks() if n.name in errors or (root / n.name / f"{n.name}.html").exists()]
    return write_index(
        root, [Entry(f"{n.name[:2]} {n.title}", root / n.name, errors.get(n.name)) for n in present]
    ), errors


def score(
    images: Sequence[str], data: str, fitting: Mapping[str, Any], sample: Mapping[str, Any], model: Mapping[str, Any]
) -> bytes:
    """A CSV row an image: its two best classes by Eq. 21, the margin, the votes of Eq. 20, and every aggregate."""
    import numpy as np
    import pandas as pd

    from .._base import warn
    from .._batch import csv_bytes
    from .._states import class_arrays, extract
    from .._studies import ClassEmbeddings

    [queries] = (found := extract(list(images), **model)).keys()
    references = extract(data, **sample, **model)
    if references.digests and found.digests:
        asked = set(found.digests[queries])
        keep = {key: np.array([d not in asked for d in digests], bool) for key, digests in references.digests.items()}
        if overlap := sum(int((~mask).sum()) for mask in keep.values()):
            warn(f"Left out {overlap} reference image(s) that are also queries.")
        references = references.select(keep)
    class_arrays(references, least_images=2, least_classes=2)
    scores = ClassEmbeddings(references, device=model["device"], **fitting).score(found)
    aggregate, rows, classes = scores.mean(1), np.arange(len(scores)), np.array(list(references))
    first, second = np.argsort(-aggregate, axis=1)[:, :2].T
    table = {
        "file": found.files[queries],
        "class": classes[first],
        "name": [references.names[key] for key in classes[first]],
        "runner_up": classes[second],
        "margin": aggregate[rows, first] - aggregate[rows, second],
        "votes": (scores[rows, :, first] > scores[rows, :, second]).sum(1),
    }
    return csv_bytes(pd.DataFrame(table | {f"score_{key}": aggregate[:, k] for k, key in enumerate(references)}))
