"""Executing a notebook through papermill, with this interpreter."""

import os
import re
import sys
import tempfile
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
from ._output import Output
from ._parameters import Notebook


class NotebookFailed(InputError):
    """A cell raised an error. `executed` is the notebook as far as it got."""

    executed: Any


class _ThisPython(AsyncKernelManager):
    """The kernel called python3 may belong to another environment."""

    @property
    def kernel_spec(self) -> KernelSpec:
        argv = [sys.executable, "-P", "-m", "ipykernel_launcher", "-f", "{connection_file}", "--log-level=CRITICAL"]
        return KernelSpec(argv=argv, display_name="Python 3", language="python")


def _without_progress(executed: Any) -> Any:
    for cell in executed.cells:
        for output in cell.get("outputs", []):
            if output.get("name") == "stderr":
                output.text = re.sub(rf"\r?{MARK}[^\r\n]*", "", output.text)
        if "outputs" in cell:
            cell.outputs = [output for output in cell.outputs if output.get("text", "-").strip()]
    return executed


def execute(notebook: Notebook, parameters: dict[str, Any]) -> Any:
    """The executed notebook."""
    shown = os.environ.get("CLSGEO_PROGRESS") != "0"
    with tempfile.TemporaryDirectory() as scratch:  # papermill treats braces in its paths as templates
        source, result = Path(scratch, "in.ipynb"), Path(scratch, "out.ipynb")
        nbformat.write(jupytext.read(notebook.path), source)
        try:
            executed = papermill.execute_notebook(
                source,
                result,
                parameters,
                progress_bar={"desc": notebook.name, "mininterval": 1} if shown else False,
                stderr_file=sys.stderr if shown else None,
                request_save_on_cell_execute=False,
                kernel_manager_class=_ThisPython,
            )
        except papermill.PapermillExecutionError as error:
            failure = NotebookFailed(("" if error.ename == "InputError" else f"{error.ename}: ") + error.evalue)
            failure.executed = _without_progress(nbformat.read(result, 4))
            raise failure from error
        except DeadKernelError as error:
            raise InputError("The kernel died, most likely for lack of memory. Lower n_per_class.") from error
    return _without_progress(executed)


def run_notebook(notebook: Notebook, parameters: dict[str, Any], folder: Path) -> None:
    """Leave the notebook's tables, figures and record in `folder`, with the notebook itself as .ipynb and .html."""
    output, names = Output(folder), [f"{notebook.name}.ipynb", f"{notebook.name}.html"]
    output.check(*names, "run.json")
    output.check()
    try:
        executed = execute(notebook, parameters | {"output_dir": str(folder)})
    except NotebookFailed as failure:
        output.write(names[0], nbformat.writes(failure.executed))
        raise
    output.write(names[0], nbformat.writes(executed))
    output.write(names[1], notebook_html(executed, notebook.title))
