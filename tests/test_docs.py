"""The manual: its links, its generated pages, and the statistics behind the verdicts."""

import json
import re
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from clsgeo._batch._export import notebook_html
from clsgeo._batch._sweep import _jobs
from reproduction import claims, confidence, runs, separability
from reproduction.page import page
from tools import api_reference

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("paired_py/*.py"))]


def anchors(path):
    headings = re.findall(r"(?m)^#+ (.*)$", path.read_text("utf-8"))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    text = path.read_text("utf-8")
    text = "\n".join(re.findall(r"(?m)^# .*", text)) if path.suffix == ".py" else text
    text = re.sub(r"(?s)```.*?```", "", text)
    for target, anchor in re.findall(r'(?:\]\(|src=")(?!https?:)([^)"#]*)#?([^)"]*)', text):
        file = (ROOT / "notebooks" if path.suffix == ".py" else path.parent) / target if target else path
        assert file.exists() and (not anchor or anchor in anchors(file)), f"{target}#{anchor}"


def test_generated_pages_are_current():
    assert (ROOT / "docs" / "reproduction.md").read_text("utf-8") == page(), "run: make docs"
    assert api_reference.PAGE.read_text("utf-8") == api_reference.page(), "run: make docs"


def test_the_report_links_only_to_what_is_beside_it():
    cell = nbformat.v4.new_markdown_cell(
        "[a](01_a.ipynb) [b](02_b.ipynb) [the record](../docs/reproduction.md#cost) $x$"
    )
    folded = nbformat.v4.new_code_cell("# Draw it\npass", metadata={"tags": ["hide-input"]})
    html = notebook_html(nbformat.v4.new_notebook(cells=[cell, folded]), "title", ["01_a"])
    assert re.findall(r'href="(.*?)"', html) == ["../01_a/01_a.html"] and "docs/reproduction.md" in html
    assert "<svg" in html and "<summary>Draw it</summary>" in html


def test_the_committed_runs_are_those_of_the_sweep_files():
    jobs = [job for file in ROOT.glob("sweeps/record/*.yaml") for job in _jobs(file, {})]
    assert {(job.name, job.notebook.name[:2]) for job in jobs} == {p.parts[-2:] for p in runs.RUNS.glob("*/*")}
    for job in jobs:
        recorded = runs.record(job.name, job.notebook.name[:2])["parameters"]
        assert all(recorded[name] == value for name, value in job.parameters.items() if name != "data"), job.name


@pytest.mark.parametrize("file", sorted(ROOT.glob("sweeps/*.yaml")), ids=lambda path: path.name)
def test_the_other_sweep_files_are_valid(file):
    assert all(job.parameters["data"] for job in _jobs(file, {}))


def test_collecting_takes_finished_runs_and_drops_local_folders(tmp_path):
    for name in ("finished", "killed"):
        folder = tmp_path / "results" / name / "10_proximal_placement"
        folder.mkdir(parents=True)
        (folder / "placement.csv").write_text("a\n1\n")
        parameters = {"data": {"source": str(tmp_path / "pets")}, "output_dir": str(folder)}
        (folder / "run.json").write_text(json.dumps({"parameters": parameters}))
    (tmp_path / "results/finished/10_proximal_placement/done.json").touch()
    runs.collect(tmp_path / "results", tmp_path / "runs")
    assert [path.parts[-3] for path in tmp_path.glob("runs/*/10/placement.csv")] == ["finished"]
    assert tmp_path.name not in (tmp_path / "runs/finished/10/run.json").read_text()


def test_intervals():
    assert claims.exact_interval(pd.Series([False] * 10)) == pytest.approx((0, 1 - 0.025**0.1))
    for differences in np.random.default_rng(0).normal(1, 1, (40, 4)):
        expected = stats.ttest_1samp(differences, 0, alternative="greater").pvalue < 0.025
        assert claims.clearly_positive(pd.Series(differences)) == expected
    assert not claims.clearly_positive(pd.Series([0.0, 0.0, 0.0]))


def test_group_recovery_by_counting_pairs():
    groups = runs.classes("animals-seed0", "04").groups.values()
    cells = runs.table("animals-seed0", "04", "separability").query("kernel == 'cosine' and layer == 6")
    together = np.array([any({a, b} <= set(keys) for keys in groups) for a, b in cells[["class_a", "class_b"]].values])
    counted = (cells.mmd2.values[together, None] < cells.mmd2.values[~together]).mean()
    assert separability._auc("ViT-Base", "cosine").loc[6, 0] == pytest.approx(counted)


def test_the_common_curves_share_of_the_variance():
    scores = np.random.default_rng(0).normal(size=(50, 4)) + np.arange(4)
    curve = pd.DataFrame({"mean": scores.mean(0), "sd": scores.std(0)})
    assert confidence._common_share(curve) == pytest.approx(1 - (scores - scores.mean(0)).var() / scores.var())
