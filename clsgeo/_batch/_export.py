"""A notebook as one HTML file that needs no network and no script: equations are drawn as SVG."""

import base64
import html
import re
from functools import cache
from typing import Any

import ziamath
from nbconvert import HTMLExporter
from nbconvert.filters.markdown_mistune import IPythonRenderer, MarkdownWithMath
from pygments.formatters import HtmlFormatter

from .._base import bundled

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
"""


def page(title: str, body: str, style: str = "") -> str:
    return (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{html.escape(title)}</title><style>{STYLE}{style}</style></head>\n<body>\n{body}\n</body></html>\n"
    )


@cache
def _equation(latex: str, inline: bool) -> str:
    ziamath.config.svg2, ziamath.config.precision = False, 2  # plain paths: shared symbols would clash by id
    latex = re.sub(r"\\tag\{(.*?)\}", r"\\qquad\\text{(\1)}", " ".join(latex.split()))
    drawn = ziamath.Latex(latex, size=17, inline=inline)
    label = f'role="img" aria-label="{html.escape(latex)}" style="vertical-align: {drawn.getyofst() - 1:.1f}px"'
    return drawn.svg().replace("<svg ", f"<svg {label} ", 1)


class _Renderer(IPythonRenderer):
    def inline_math(self, body: str) -> str:
        return _equation(body, True)

    def block_math(self, body: str) -> str:
        return f'<div class="equation">{_equation(body, False)}</div>'

    def image(self, text: str, url: str, title: str | None = None) -> str:
        """A figure of the manual is carried inside the page."""
        if url.startswith("../docs/figures/"):
            content = (bundled("docs") / url.removeprefix("../docs/")).read_bytes()
            url = f"data:image/png;base64,{base64.b64encode(content).decode()}"
        return super().image(text, url, title)

    def link(self, text: str, url: str, title: str | None = None) -> str:
        """The manual does not travel with the page, so a link to it becomes its address in the repository."""
        if url.startswith("../docs/"):
            return f"{text} (<code>{html.escape(url.removeprefix('../').split('#')[0])}</code>)"
        return super().link(text, url, title)


def notebook_html(executed: Any, title: str) -> str:
    class Exporter(HTMLExporter):
        def default_filters(self) -> Any:
            yield from super().default_filters()
            yield "markdown2html", lambda text: MarkdownWithMath(renderer=_Renderer(escape=False)).render(text)

    body, _ = Exporter(template_name="basic").from_notebook_node(executed)
    return page(title, body, HtmlFormatter(style="default", nobackground=True).get_style_defs(".highlight"))
