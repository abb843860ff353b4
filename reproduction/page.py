"""docs/reproduction.md: page.md with its $names filled in from the tables."""

from pathlib import Path
from string import Template

from . import confidence, proximal, separability
from .claims import markdown

HERE = Path(__file__).parent


def page() -> str:
    claims = [*separability.claims(), *confidence.claims(), separability.cost(), *proximal.claims()]
    rows = [
        (c.name.replace(" ", "&nbsp;"), c.paper, c.ours, f"**{c.verdict}**", f"[see](#{c.section})") for c in claims
    ]
    return Template((HERE / "page.md").read_text("utf-8")).substitute(
        separability.facts() | confidence.facts() | proximal.facts(),
        verdicts=markdown(["claim", "the paper", "ours", "verdict", "figure"], rows),
        criteria=(HERE / "criteria.md").read_text("utf-8").strip(),
    )
