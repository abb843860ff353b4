"""`python -m reproduction.experiments IMAGES [NAME ...]`: run experiments, and write reproduction/tables/NAME/."""

import json
import sys
import time
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

import torch

from clsgeo._base import native_bfloat16

from ..runs import EXPERIMENTS, TABLES

if __name__ == "__main__":
    images, *names = sys.argv[1:]
    for name in names or EXPERIMENTS:
        folder, start = TABLES / name, time.perf_counter()
        folder.mkdir(parents=True, exist_ok=True)
        for title, table in import_module(f"{__package__}.{name}").run(Path(images)):
            table.to_csv(folder / f"{title}.csv", index=False, float_format="%.5g")
        about = {
            "versions": {package: version(package) for package in ("clsgeo", "torch", "transformers", "numpy")},
            "precision": "bfloat16" if native_bfloat16(torch.device("cpu")) else "float32",
        }
        (folder / "run.json").write_text(json.dumps(about, indent=1) + "\n", "utf-8")
        print(f"{folder}: {time.perf_counter() - start:.0f} s", flush=True)
