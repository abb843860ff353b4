"""What `clsgeo --help` and a warm `clsgeo run 04` import, in the command and in its kernel."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import clsgeo

from .common import Row, timed

# Python runs a sitecustomize module in every process, the notebook's kernel included.
SPY = """
import sys
def spy(event, arguments):
    if event == "import" and arguments[0].split(".")[0] in ("torch", "transformers", "timm"):
        open({log!r} + arguments[0].split(".")[0], "w").close()
sys.addaudithook(spy)
"""


def measure() -> Iterator[Row]:
    clsgeo.extract("fashion-mnist", n_per_class=60)
    for arguments in ["--help"], ["run", "04"]:
        with tempfile.TemporaryDirectory() as scratch:
            Path(scratch, "sitecustomize.py").write_text(SPY.format(log=f"{scratch}/imported-"))
            command = [sys.executable, "-m", "clsgeo", *arguments]
            options = {
                "cwd": scratch,
                "env": os.environ | {"PYTHONPATH": scratch},
                "capture_output": True,
                "check": True,
            }
            seconds, _ = timed(partial(subprocess.run, command, **options))  # type: ignore[call-overload]
            imported = sorted(path.name.removeprefix("imported-") for path in Path(scratch).glob("imported-*"))
        yield {"command": " ".join(["clsgeo", *arguments]), "seconds": seconds, "imports": " ".join(imported) or "none"}
