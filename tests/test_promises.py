"""What a release offers, and what users stored with one, must keep working."""

import inspect
import json
import re
import tomllib
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import torch
import typer
import yaml

import clsgeo
from clsgeo import _cli
from clsgeo._base import cache, stored
from clsgeo._batch import _sweep, find_notebooks
from clsgeo.data import open_dataset
from clsgeo.proximal import ProximalViT, _training, train
from tools.api_reference import MODULES

ROOT = Path(__file__).parents[1]
V1 = ROOT / "tests" / "data" / "v1"


def interface():
    """Every public name, argument, flag, notebook parameter and column, a line each."""
    lines = set()

    def add(name, thing):
        lines.add(name)
        if (
            inspect.isfunction(thing)
            or inspect.ismethod(thing)
            or (inspect.isclass(thing) and not issubclass(thing, Exception))
        ):
            for place, p in enumerate(inspect.signature(thing).parameters.values()):
                if not p.name.startswith("_") and p.name != "self":
                    lines.add(f"{name}({p.name})" if p.kind is p.KEYWORD_ONLY else f"{name}({place}: {p.name})")

    for module in map(import_module, MODULES):
        for name in module.__all__:
            thing, name = getattr(module, name), f"{module.__name__}.{name}"
            lines.add(name) if name.endswith((".Dataset", ".Backbone")) else add(
                name, thing
            )  # users do not build these
            for member in [*vars(thing), *inspect.get_annotations(thing)] if inspect.isclass(thing) else ():
                if not member.startswith("_") and not member.endswith("_request"):  # scikit-learn adds those
                    add(f"{name}.{member}", getattr(thing, member, None))
    for name, command in typer.main.get_command(_cli._app.app).commands.items():
        lines |= {f"clsgeo {name} {flag}" for parameter in command.params for flag in parameter.opts}
    lines |= {f"{notebook.name} -p {name}" for notebook in find_notebooks() for name in notebook.parameters}
    for table in (ROOT / "tests" / "expected").glob("*/*.csv"):
        # Notebook 04 also writes the tables of 04b, and so on; test_cli.py holds it to that.
        writers = {table.parent.name, *(path.name for path in table.parents[1].glob(f"{table.parent.name[:2]}_*"))}
        columns = table.read_text("utf-8-sig").split("\n")[0].split(",")
        lines |= {f"{writer}/{table.name}: {column}" for writer in writers for column in columns}
    return lines


def test_the_released_interface_is_whole():
    released = set((ROOT / "tests" / "data" / "interface.txt").read_text().splitlines())
    assert not released - interface(), "released, and now gone"
    assert not interface() - released, "new: if it is meant to stay, add it to tests/data/interface.txt"


@pytest.mark.parametrize("suffix", ["npz", "safetensors"])
def test_v1_states(suffix):
    states = clsgeo.extract(V1 / f"states.{suffix}")
    np.testing.assert_array_equal(states["a"], np.arange(24).reshape(4, 2, 3) ** 2)
    assert list(states) == ["b", "a"] and states.units["a"] == list("ppqr") and states.groups == {"g": ["a"]}
    assert states.logits["b"].shape == (4, 2) and states.fingerprint == "f" and states.names["b"] == "bee"


def test_v1_embeddings():
    states, stored = clsgeo.States.load(V1 / "states.npz"), clsgeo.ClassEmbeddings.load(V1 / "embeddings.safetensors")
    fresh = clsgeo.ClassEmbeddings(states).calibrate(states)
    np.testing.assert_allclose(stored.score(states), fresh.score(states), atol=1e-5)
    np.testing.assert_array_equal(stored.p_values(states["a"] + 3), fresh.p_values(states["a"] + 3))


def test_v1_model():
    model = ProximalViT.load(V1 / "model.safetensors")
    assert model.classes == ["a", "b"]
    np.testing.assert_allclose(
        model(torch.eye(3)).detach(), json.loads((V1 / "model-logits.json").read_text()), atol=1e-6
    )


def small_training(**options):
    model = ProximalViT(3, ["a", "b"], layer=clsgeo.ProximalLayer(learnable=True, n_iterations=2, batch_size=3))
    return model, train(model, torch.eye(3), [0, 1, 1], n_steps=4, learning_rate=0.1, **options)


def test_v1_training_checkpoint(tmp_path, monkeypatch):
    [stored] = V1.glob("training-*")
    (tmp_path / stored.name).write_bytes(stored.read_bytes())
    expected, step, steps = small_training()[1], _training._step, []
    monkeypatch.setattr(_training, "_step", lambda *arguments: steps.append(arguments[-1]) or step(*arguments))
    np.testing.assert_allclose(small_training(checkpoint_dir=tmp_path)[1].loss, expected.loss, rtol=1e-5)
    assert steps == [2, 3]


def test_v1_cache_manifest_and_sweep(monkeypatch):
    assert open_dataset(V1 / "manifest.yaml").counts("val") == {"shoes": 60, "bag": 30}
    assert [job.parameters["n_per_class"] for job in _sweep._jobs(V1 / "sweep.yaml", {})] == [5, 10, 5, 10]
    monkeypatch.setenv("CLSGEO_CACHE", str(V1 / "cache"))
    assert cache.Store("states", "model").read_arrays("image")["states"].tolist() == [[1, 2]]


def test_a_newer_format_is_refused(monkeypatch):
    monkeypatch.setitem(stored.VERSIONS, "states", 0)
    with pytest.raises(clsgeo.InputError, match="newer clsgeo"):
        clsgeo.States.load(V1 / "states.safetensors")


def test_dependency_lists_agree():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    wanted = {
        *project["dependencies"],
        *(name for extra in project["optional-dependencies"].values() for name in extra),
    }
    *conda, pip = yaml.safe_load((ROOT / "environment.yml").read_text())["dependencies"]
    listed = {name.replace("pytorch", "torch").replace("matplotlib-base", "matplotlib") for name in conda + pip["pip"]}
    assert listed == wanted | {"python" + project["requires-python"], "pip", "-e ."}
    pinned = set(re.findall(r"(?m)^([\w.-]+)==", (ROOT / "constraints.txt").read_text().lower().replace("_", "-")))
    assert {name.split(">")[0].replace("_", "-") for name in wanted} <= pinned
    assert project["version"] == clsgeo.__version__ == yaml.safe_load((ROOT / "CITATION.cff").read_text())["version"]
