"""docs/reproduction.md: page.md with its $names filled in from the tables."""

from pathlib import Path
from string import Template

from . import accuracy, confidence, geometry, halves, placement, proximal, separability, ties
from .claims import Claim, markdown

HERE = Path(__file__).parent


def claims() -> list[Claim]:
    found = [claim for part in (separability, halves, ties, accuracy, geometry, placement) for claim in part.claims()]
    return sorted(found, key=lambda claim: (claim.name.split()[0], int(claim.name.split()[1])))


def page() -> str:
    rows = [
        (f"[{c.name.replace(' ', '&nbsp;')}](#{c.section})", c.paper, f"**{c.verdict}**", c.ours, c.setting)
        for c in claims()
    ]
    parts = separability, halves, ties, confidence, accuracy, proximal, geometry, placement
    return Template((HERE / "page.md").read_text("utf-8")).substitute(
        {name: value for part in parts for name, value in part.facts().items()},
        verdicts=markdown(["claim", "the paper says", "verdict", "ours", "our setting"], rows),
        criteria=(HERE / "criteria.md").read_text("utf-8").strip(),
    )
