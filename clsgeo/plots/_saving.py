"""A figure as the bytes of its files."""

import io

import matplotlib.pyplot as plt
from matplotlib.figure import Figure
from PIL import Image


def saved(figure: Figure, *, pdf: bool = False, dpi: int = 150) -> dict[str, bytes]:
    """The content of each file, by suffix. The figure is closed."""
    files = {"png": io.BytesIO()} | ({"pdf": io.BytesIO()} if pdf else {})
    figure.set_dpi(dpi)
    if engine := figure.get_layout_engine():  # laid out once, and not again for each file
        engine.execute(figure)
    figure.set_layout_engine("none")
    box = figure.get_tightbbox().padded(0.1)
    for suffix, file in files.items():
        options: dict = (
            {"metadata": {"CreationDate": None}} if suffix == "pdf" else {"pil_kwargs": {"compress_level": 3}}
        )
        figure.savefig(file, format=suffix, dpi=dpi, bbox_inches=box, **options)
    plt.close(figure)
    return {suffix: file.getvalue() for suffix, file in files.items()}


def with_palette(png: bytes) -> bytes:
    """The picture in 256 colours, which makes it a third of the size."""
    small = io.BytesIO()
    Image.open(io.BytesIO(png)).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(small, "PNG")
    return small.getvalue()
