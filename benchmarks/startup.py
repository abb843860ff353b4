"""`clsgeo --help` and a warm `clsgeo run 04`, with what they import, beside the first release if git has it."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from .common import Row, timed

FIRST_RELEASE = "e327edc"
# Python runs a sitecustomize module in every process, the notebook's kernel included.
SPY = """
import sys
def spy(event, arguments):
    if event == "import" and arguments[0].split(".")[0] in ("torch", "transformers", "timm"):
        open({log!r} + arguments[0].split(".")[0], "w").close()
sys.addaudithook(spy)
"""


def _timed(source: Path, *arguments: str) -> Row:
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "sitecustomize.py").write_text(SPY.format(log=f"{scratch}/imported-"))
        environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(source), scratch])}
        Path(scratch, "work").mkdir()
        run = partial(subprocess.run, cwd=Path(scratch, "work"), env=environment, capture_output=True, check=True)
        seconds, _ = timed(lambda: run([sys.executable, *arguments]))
        imported = sorted(path.name.removeprefix("imported-") for path in Path(scratch).glob("imported-*"))
    return {"seconds": seconds, "imports": " ".join(imported) or "none"}


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as old:
        sources = {"this": Path.cwd()}
        archive = subprocess.run(["git", "archive", FIRST_RELEASE], capture_output=True).stdout
        if archive and not subprocess.run(["tar", "x", "-C", old], input=archive).returncode:
            sources[FIRST_RELEASE] = Path(old)
        for release, source in sources.items():
            _timed(source, "-c", "import clsgeo; clsgeo.extract('fashion-mnist', n_per_class=60)")
            for command in "--help", "run 04", *["run 04 -p with_sequel false"] * (release == "this"):
                yield {"release": release, "command": command} | _timed(source, "-m", "clsgeo", *command.split())
