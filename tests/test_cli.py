import csv
import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from clsgeo import States, _cli, extract
from clsgeo._batch import csv_bytes
from clsgeo._batch._parameters import parse
from clsgeo._batch._sweep import _jobs

from .conftest import assert_links_work, gaussians, make_folder, picture

NAMES = ["=1+1", "<b>$\\bad{$ & co", "_猫, 007"]
INTERFACE = (Path(__file__).parent / "data" / "interface.txt").read_text()


def shows_a_picture(png):
    """Our test pictures are coloured noise. No drawing has a patch with so many colours of every hue."""
    pixels = np.asarray(Image.open(png).convert("RGB")).astype(int)
    height, width = (n // 40 * 40 for n in pixels.shape[:2])
    patches = pixels[:height, :width].reshape(-1, 40, width // 40, 40, 3).swapaxes(1, 2).reshape(-1, 1600, 3)
    no_white = patches[(patches.min(2) < 200).all(1)]
    return any(np.linalg.eigvalsh(np.cov(patch.T))[0] > 400 for patch in no_white)


def clsgeo(*arguments):
    """The exit status, or the message that a failure prints."""
    with pytest.raises(SystemExit) as stop:
        _cli.main([str(argument) for argument in arguments])
    return stop.value.code


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("show_images", "false", False),
        ("thetas", "0.9, 0.95", [0.9, 0.95]),
        ("thetas", "(0.9, 1)", [0.9, 1.0]),
        ("thetas", 0.9, [0.9]),
        ("kernels", "cosine", ["cosine"]),
        ("classes", 7, ["7"]),
        ("classes", "[a, b]", ["a", "b"]),
        ("classes", "None", None),
        ("data", 2024, "2024"),
        ("sparsity", "1e-3", 0.001),
        ("preprocess", '{"size": 3}', {"size": 3}),
    ],
)
def test_parameters_as_they_arrive(name, given, expected):
    assert parse(name, given) == expected == parse(name, expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "04", "-p", "n_per_clas", "3"], "Did you mean 'n_per_class'"),
        (["run", "04", "-p", "n_per_class", "many"], "n_per_class cannot be 'many'"),
        (["run", "04", "-p", "n_per_class=3"], "-p NAME VALUE"),
        (["run", "seperability"], "Did you mean 'separability'"),
        (["run", "4", "--data", "no/such"], "no file or folder 'no/such'"),
        (["run", "04", "--classes", "shirt,trousers"], "Did you mean 'trouser'"),
        (["sweep", "missing.yaml"], "missing.yaml"),
    ],
)
def test_mistakes_stop_before_any_work(arguments, message, tmp_path):
    assert message in clsgeo(*arguments, "--out", tmp_path / "out") and not (tmp_path / "out").exists()


def test_help_list_and_inspect_import_no_torch(folder):
    script = f"""
import contextlib, sys, clsgeo._cli
for arguments in ["--help"], ["run", "--list"], ["inspect", {str(folder)!r}]:
    with contextlib.suppress(SystemExit):
        clsgeo._cli.main(arguments)
assert not {{"torch", "transformers", "timm", "matplotlib"}} & set(sys.modules)
"""
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "n_per_class = 60" in printed and "3 classes, 18 images" in printed


def test_inspect_reports_duplicates_across_splits(tmp_path, capsys):
    make_folder(tmp_path, {"train/a": 2, "test/b": 1})
    picture(0).save(tmp_path / "test/b/same.bmp")
    (tmp_path / "train/a/x.heic").write_bytes(b"x")
    assert clsgeo("inspect", tmp_path) == 0
    printed = capsys.readouterr().out
    assert (
        "across classes and splits: 'test/b/same.bmp', 'train/a/0.png'" in printed and "1 HEIC is not read" in printed
    )


def test_cache_clears_only_its_own(folder, tiny, cache, capsys):
    extract(folder, tiny)
    (cache / "mine.txt").touch()
    assert clsgeo("cache") == 0 and "18 files" in capsys.readouterr().out
    assert clsgeo("cache", "--clear") == 0 and [path.name for path in cache.iterdir()] == ["mine.txt"]


def test_score(folder, tiny, tmp_path):
    queries = make_folder(tmp_path / "queries", {"x": 1, "y": 1}, first_seed=500)
    arguments = ["score", queries / "y/0.png", queries / "x", "--data", folder, "--model", tiny, "--kernel", "cosine"]
    assert clsgeo(*arguments, "--out", tmp_path / "s.csv") == 0
    assert pd.read_csv(tmp_path / "s.csv")["class"].tolist() == ["dog", "cat"]
    assert "will not be overwritten" in clsgeo(*arguments, "--out", tmp_path / "s.csv")


def test_text_stays_text_in_csv():
    content = csv_bytes(pd.DataFrame({"name": [*NAMES, "-1"], "value": -0.5})).decode("utf-8-sig")
    assert list(csv.reader(io.StringIO(content)))[1:] == [[name, "-0.5"] for name in ["'=1+1", *NAMES[1:], "-1"]]


@pytest.mark.slow
@pytest.mark.parametrize("notebook", ["00", "02", "03", "04", "05", "06", "07", "08", "09", "10"])
def test_every_notebook_takes_a_users_folder(notebook, tiny, tmp_path):
    """Two usable classes with awkward names, one too small, no groups, no split, and private pictures."""
    folder, out = make_folder(tmp_path / "my {images}", dict(zip(NAMES, [1, 14, 14], strict=True))), tmp_path / "{out}"
    if notebook in ("04", "05"):
        make_folder(folder, {"@third": 14}, first_seed=7000)
    few_steps = {"n_steps": 5, "n_seeds": 1, "n_tuning_steps": 2} if notebook >= "08" else {}
    extra = {"04": {"n_permutations": 19}, "05": {"queries": str(folder / NAMES[0])}, "09": {"n_tuning_steps": None}}
    parameters = {k: v for k, v in ({"show_images": "false"} | few_steps | extra.get(notebook, {})).items() if v}
    (tmp_path / "p.yaml").write_text(json.dumps(parameters))
    assert clsgeo("run", notebook, "--data", folder, "--model", tiny, "--out", out, "-f", tmp_path / "p.yaml") == 0
    [record] = [json.loads(path.read_text()) for path in out.glob("*/run.json")]
    assert any("Set aside '=1+1'" in note for note in record["notes"]) and "images" not in record["figures"]
    for page in out.rglob("*.html"):
        assert "<b>$" not in page.read_text() and "<script" not in page.read_text()
    [executed] = out.glob("*/*.ipynb")
    assert '"stderr"' not in executed.read_text() and '"worked-example"' not in executed.read_text()
    assert not any(map(shows_a_picture, out.glob("*/*.png")))
    released = {line.split(":")[0] for line in INTERFACE.splitlines() if line.startswith(f"{executed.stem}/")}
    assert released <= {f"{p.parent.name}/{p.name}" for p in out.glob("*/*.csv")}
    assert_links_work(out / "index.html")


@pytest.mark.slow
def test_pictures_are_shown_by_default_and_can_be_detected(tiny, tmp_path):
    """So that the check above can fail."""
    folder = make_folder(tmp_path / "images", {"cat": 9, "dog": 9})
    assert clsgeo("run", "05", "--data", folder, "--model", tiny, "--out", tmp_path, "-p", "with_sequel", "false") == 0
    assert [path.stem for path in tmp_path.glob("05*/*.png") if shows_a_picture(path)] == ["near_ties"]


@pytest.mark.slow
def test_notebooks_take_saved_states_in_units(tmp_path):
    arrays = gaussians([24, 24, 24], layers=3, shift=0.5)
    States(arrays, units={key: [f"{key}{i // 2}" for i in range(24)] for key in arrays}).save(tmp_path / "s.npz")
    notebooks, few = ["02", "03", "04", "05", "08", "09"], ["-p", "n_steps", 5, "-p", "n_seeds", 1]
    assert clsgeo("run", *notebooks, "--data", tmp_path / "s.npz", "--out", tmp_path / "out", *few) == 0
    index = (tmp_path / "out/index.html").read_text()
    assert "vit-base" not in index and index.index("Hardest to tell") < index.index("confusion.png") < index.index(
        "heat"
    )
    held_out = pd.read_csv(tmp_path / "out/05_confidence/held_out.csv").file
    assert set(held_out.str.split("/").map(lambda part: (part[0], int(part[1]) // 2)).value_counts()) == {2}


@pytest.mark.slow
def test_a_sweep_survives_failures_and_redoes_only_what_changed(folder, tiny, tmp_path, capsys):
    (tmp_path / "s.yaml").write_text(
        f"notebooks: 03\nparameters: {{data: images, model: '{tiny}'}}\n"
        "runs:\n- {name: ../a, classes: [cat, dog]}\n"
        "- {name: bad, classes: [cat, emu]}\n- {name: c, classes: [cat, owl]}"
    )

    def outcomes():
        assert "1 of 3 runs failed" in clsgeo("sweep", tmp_path / "s.yaml", "--out", tmp_path / "out")
        return [line.split(": ")[2] for line in capsys.readouterr().err.splitlines() if line.startswith("[")]

    assert outcomes() == ["done", "failed", "done"]
    picture(77).save(folder / "owl/0.png")
    assert outcomes() == ["up to date", "failed", "done"]
    assert pd.read_csv(tmp_path / "out/combined.csv").groupby("run").class_b.first().to_dict() == {
        "../a": "dog",
        "c": "owl",
    }
    assert_links_work(tmp_path / "out/index.html")
    assert "overlay_03_kernel_selection.png" in (tmp_path / "out/index.html").read_text()
    assert "emu" in (tmp_path / "out/index.html").read_text() and not list(tmp_path.glob("a*"))


def test_a_sweep_takes_the_folder_of_images(tmp_path):
    """The folder `flowers` must not be taken for the shipped manifest of that name."""
    images, file = make_folder(tmp_path / "photos" / "flowers", {"rose": 1}), tmp_path / "s.yaml"
    file.write_text("runs:\n- {name: a, data: {extends: flowers, source: flowers}}\n- {name: b, data: {source: gone}}")
    found, missing = (job.parameters["data"] for job in _jobs(file, {}, images.parent))
    assert found == {"extends": "flowers", "source": str(images)}
    assert missing == {"source": str(images.parent / "gone")}
    assert "no folder" in clsgeo("sweep", file, "--images", tmp_path / "nowhere", "--out", tmp_path / "out")
