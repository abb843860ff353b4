"""What surrounds a figure: its legend and its caption."""

import json

import pytest
from IPython import display
from matplotlib import pyplot as plt

from clsgeo import plots
from clsgeo.notebook import Run


@pytest.fixture
def figure():
    figure, axes = plots.panels(2, size=(2, 1.5))
    for ax in axes:
        ax.plot([[0, 1], [1, 0]], label=["up", "down"])
        ax.legend()
    yield figure
    plt.close(figure)


def test_one_legend_stands_above_the_panels(figure):
    plots.legend_above(figure)
    figure.draw_without_rendering()
    [legend] = figure.legends
    assert [text.get_text() for text in legend.get_texts()] == ["up", "down"]
    assert all(ax.get_legend() is None and ax.bbox.y1 <= legend.get_window_extent().y0 for ax in figure.axes)


def test_a_caption_is_shown_as_text(figure, tmp_path, monkeypatch):
    shown, caption = [], "From <b>$5</b> & $6"
    monkeypatch.setattr(display, "display", lambda item, **_: shown.append(item))
    Run("01_kernel_mean_embeddings", {"output_dir": str(tmp_path)}).figure("lines", figure, caption)
    assert shown[-1]["text/plain"] == caption
    assert "From &lt;b&gt;$5&lt;/b&gt; &amp; $6" in shown[-1]["text/html"]
    assert json.loads((tmp_path / "run.json").read_bytes())["figures"]["lines"]["caption"] == caption
