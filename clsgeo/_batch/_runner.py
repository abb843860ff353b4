"""Executing a notebook through papermill, with this interpreter."""

import os
import re
import sys
import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import jupytext
import nbformat
import papermill
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import DeadKernelError

from .._base import MARK, InputError
from ._export import notebook_html
from ._notebooks import Notebook
from ._output import STAGING, Output


class NotebookFailed(InputError):
    """A cell raised an error. `executed` is the notebook as far as it got."""

    executed: Any


def _this_python(environment: Mapping[str, str]) -> type[AsyncKernelManager]:
    """The kernel called python3 may belong to another environment."""
    argv = [sys.executable, "-P", "-m", "ipykernel_launcher", "-f", "{connection_file}", "--log-level=CRITICAL"]
    spec = KernelSpec(argv=argv, env=dict(environment), display_name="Python 3", language="python")
    return type("ThisPython", (AsyncKernelManager,), {"kernel_spec": spec})


def _without_progress(executed: Any) -> Any:
    for cell in executed.cells:
        for output in cell.get("outputs", []):
            if output.get("name") == "stderr":
                output.text = re.sub(rf"\r?{MARK}[^\r\n]*", "", output.text)
        if "outputs" in cell:
            cell.outputs = [output for output in cell.outputs if output.get("text", "-").strip()]
    return executed


def execute(source: Any, name: str, parameters: dict[str, Any], environment: Mapping[str, str]) -> Any:
    """The notebook `source`, executed."""
    shown = os.environ.get("CLSGEO_PROGRESS") != "0"
    with tempfile.TemporaryDirectory() as scratch:  # papermill treats braces in its paths as templates
        result = Path(scratch, "out.ipynb")
        try:
            executed = papermill.execute_notebook(
                source,
                result,
                parameters,
                progress_bar={"desc": name, "mininterval": 1} if shown else False,
                stderr_file=sys.stderr if shown else None,
                request_save_on_cell_execute=False,
                kernel_manager_class=_this_python(environment),
            )
        except papermill.PapermillExecutionError as error:
            failure = NotebookFailed(("" if error.ename == "InputError" else f"{error.ename}: ") + error.evalue)
            failure.executed = _without_progress(nbformat.read(result, 4))
            raise failure from error
        except DeadKernelError as error:
            raise InputError("The kernel died, most likely for lack of memory. Lower n_per_class.") from error
    return _without_progress(executed)


def run_notebook(
    notebook: Notebook, parameters: dict[str, Any], folder: Path, beside: Collection[str] = (), stamp: bytes = b""
) -> None:
    """Replace the results in `folder` by the notebook's tables, figures and record, and itself as .ipynb and .html.

    `beside` names the notebooks whose pages can be linked to. A sweep's `stamp` is kept as done.json.
    """
    output, source = Output(folder), jupytext.read(notebook.path)
    output.check(f"{notebook.name}.ipynb", f"{notebook.name}.html", "run.json")
    output.check()
    if not notebook.is_example(parameters):
        source.cells = [cell for cell in source.cells if "worked-example" not in cell.metadata.get("tags", ())]
    with tempfile.TemporaryDirectory() as staging:
        try:
            executed = execute(source, notebook.name, parameters | {"output_dir": str(folder)}, {STAGING: staging})
        except NotebookFailed as failure:
            output.write({"failed.ipynb": nbformat.writes(failure.executed).encode()})
            raise
        files = {path.name: path.read_bytes() for path in Path(staging).glob("[!.]*")}
    files[f"{notebook.name}.ipynb"] = nbformat.writes(executed).encode()
    files[f"{notebook.name}.html"] = notebook_html(executed, notebook.title, beside).encode()
    output.write(files | ({"done.json": stamp} if stamp else {}), drop_others=True)
