"""tools/install.py, against package indexes in folders."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tools import install


def index(folder, versions):
    for name, version in versions.items():
        (folder / name).mkdir(parents=True)
        wheel, info = f"{name}-{version}-py3-none-any.whl", f"{name}-{version}.dist-info"
        with zipfile.ZipFile(folder / name / wheel, "w") as archive:
            archive.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
            archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            archive.writestr(f"{info}/RECORD", "")
        (folder / name / "index.html").write_text(f'<a href="{wheel}">{wheel}</a>')
    return folder.as_uri()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux" or Path("/proc/driver/nvidia").exists(), reason="takes the usual build")
@pytest.mark.parametrize("reachable", [True, False])
def test_the_cpu_build_is_taken_if_it_can_be_had(reachable, tmp_path, monkeypatch):
    small = index(tmp_path / "cpu", {"torch": "1.0+cpu", "torchvision": "1.0+cpu"} if reachable else {})
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setattr(install, "CPU_BUILDS", small)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pins").write_text("torch==1.0\n")
    run, projects = subprocess.run, []

    def all_but_the_project(command, **options):
        return (
            projects.append(command[-1]) or subprocess.CompletedProcess(command, 0)
            if "-e" in command
            else run(command, **options)
        )

    monkeypatch.setattr(subprocess, "run", all_but_the_project)
    with pytest.raises(SystemExit, match="0"):
        install.main(".", "pins")
    assert projects == ["."] and bool(list(tmp_path.glob(".venv/lib/*/*/torch-1.0+cpu*"))) == reachable


@pytest.mark.parametrize(
    ("python", "mac", "words"),
    [((3, 10), "", "3.11 or newer"), ((3, 15), "", "no wheels"), ((3, 12), "13.6", "macOS 14"), ((3, 12), "14.1", "")],
)
def test_machines_without_wheels_are_told_so(python, mac, words, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(install.platform, "mac_ver", lambda: (mac, None, "arm64"))
        patch.setattr(install.sys, "version_info", python)
        said = install.refusal(pinned=True)
    assert words in said and bool(said) == bool(words)
