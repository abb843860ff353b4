"""Set up .venv, with no library but Python's own: python tools/install.py TARGET [CONSTRAINTS]."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

CPU_BUILDS = os.environ.get("TORCH_CPU_INDEX", "https://download.pytorch.org/whl/cpu")
PYTHON = str(Path(".venv", "bin", "python"))


def refusal(pinned: bool) -> str:
    """Why nothing can be installed here, or nothing."""
    version, (macos, _, processor) = sys.version_info[:2], platform.mac_ver()
    if version < (3, 11):
        return "clsgeo needs Python 3.11 or newer. Try: make run PYTHON=python3.12"
    if pinned and version >= (3, 15):
        return (
            "The pinned NumPy and SciPy have no wheels for this Python. Add PYTHON=python3.14 or CONSTRAINTS= to make."
        )
    if macos and (processor != "arm64" or (pinned and int(macos.split(".")[0]) < 14)):
        return "The pinned torch needs Apple silicon and macOS 14 or newer. Try environment.yml, or another machine."
    return ""


def main(target: str, constraints: str = "") -> None:
    if reason := refusal(bool(constraints)):
        sys.exit(reason)
    subprocess.run([sys.executable, "-m", "venv", ".venv"], check=True)
    uv = shutil.which("uv")
    install = [uv, "pip", "install", "--python", PYTHON] if uv else [PYTHON, "-m", "pip", "install"]
    install += ["-c", constraints] if constraints else []
    if sys.platform == "linux" and not Path("/proc/driver/nvidia").exists() and not shutil.which("nvidia-smi"):
        print("No NVIDIA driver: trying torch's CPU build, which is several GB smaller.", flush=True)
        only_there = ["--no-deps", "--index-url", CPU_BUILDS, *([] if uv else ["--retries", "1", "--timeout", "10"])]
        if subprocess.run([*install, *only_there, "torch", "torchvision"], stderr=subprocess.DEVNULL).returncode:
            print("It is not to be had, so we take the usual one.", flush=True)
    sys.exit(subprocess.run([*install, "-e", target]).returncode)


if __name__ == "__main__":
    main(*sys.argv[1:])
