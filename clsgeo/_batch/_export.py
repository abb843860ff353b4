"""A notebook as one HTML file that needs no network and no script: equations are drawn as SVG."""

import html
import re
from collections.abc import Collection
from functools import cache
from typing import Any

import ziamath
from nbconvert import HTMLExporter
from nbconvert.filters.markdown_mistune import IPythonRenderer, MarkdownWithMath
from pygments.formatters import HtmlFormatter

STYLE = """
body { max-width: 62rem; margin: 2rem auto; padding: 0 1rem; font: 16px/1.6 system-ui, sans-serif; color: #1c1e21;
       background: #fff }
h1, h2, h3 { line-height: 1.25; margin-top: 1.8em } a { color: #0063a0 } img { max-width: 100%; height: auto }
pre { font-size: 13px; line-height: 1.45; overflow-x: auto; margin: 0; padding: .6rem .8rem } code { font-size: .9em }
.input_area { background: #f5f6f8; border-radius: 5px; margin: .7rem 0 } .prompt, .anchor-link { display: none }
.output_subarea, .equation { overflow-x: auto } .equation { text-align: center; margin: 1em 0 }
blockquote { margin: 1em 0; padding: .1em 1em; border-left: 4px solid #0072b2; background: #f0f6fa }
table { border-collapse: collapse; border: 0; margin: .7rem 0; font-size: 14px }
th, td { border: 0; border-bottom: 1px solid #ddd; padding: .2rem .7rem }
.dataframe th, .dataframe td { text-align: right } figure { margin: 2rem 0 }
figcaption, .files { color: #555; font-size: 14px } .failed { color: #b3261e }
summary { cursor: pointer; color: #555; font-size: 14px } details { margin: .5rem 0 }
"""
_FOLDING = """{% extends "classic/base.html.j2" %}
{% block input_group %}{% if "hide-input" in cell.metadata.get("tags", []) %}
<details><summary>{{ cell.source.splitlines()[0].lstrip("# ") }}</summary>{{ super() }}</details>
{% else %}{{ super() }}{% endif %}{% endblock %}"""


def page(title: str, body: str, style: str = "") -> str:
    return (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{html.escape(title)}</title><style>{STYLE}{style}</style></head>\n<body>\n{body}\n</body></html>\n"
    )


@cache
def equation_svg(latex: str, inline: bool) -> str:
    ziamath.config.svg2, ziamath.config.precision = False, 2  # plain paths: shared symbols would clash by id
    latex = re.sub(r"\\tag\{(.*?)\}", r"\\qquad\\text{(\1)}", " ".join(latex.split()))
    drawn = ziamath.Latex(latex, size=17, inline=inline)
    label = f'role="img" aria-label="{html.escape(latex)}" style="vertical-align: {drawn.getyofst() - 1:.1f}px"'
    svg = drawn.svg().replace("<svg ", f"<svg {label} ", 1)
    return svg if inline else f'<div class="equation">{svg}</div>'


class _Renderer(IPythonRenderer):
    beside: Collection[str]

    def inline_math(self, body: str) -> str:
        return equation_svg(body, True)

    def block_math(self, body: str) -> str:
        return equation_svg(body, False)

    def link(self, text: str, url: str, title: str | None = None) -> str:
        """A link to what does not travel with the page becomes its address in the repository."""
        name = url.removesuffix(".ipynb")
        if name in self.beside:
            return super().link(text, f"../{name}/{name}.html", title)
        if url.startswith("../"):
            return f"{text} (<code>{html.escape(url.removeprefix('../').split('#')[0])}</code>)"
        return super().link(text, url, title) if name == url else text


def notebook_html(executed: Any, title: str, beside: Collection[str] = ()) -> str:
    """`beside` names the notebooks whose pages lie in the folders next to this one's."""
    renderer = _Renderer(escape=False)
    renderer.beside = beside
    exporter = HTMLExporter(template_name="basic", raw_template=_FOLDING)
    exporter.register_filter("markdown2html", MarkdownWithMath(renderer=renderer).render)
    body, _ = exporter.from_notebook_node(executed)
    return page(title, body, HtmlFormatter(style="default", nobackground=True).get_style_defs(".highlight"))
