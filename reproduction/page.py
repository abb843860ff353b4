"""The record's two pages: page.md and appendix.md, with their $names filled in from the tables."""

from pathlib import Path
from string import Template

from . import (
    accuracy,
    confidence,
    convergence,
    deit,
    earlier,
    geometry,
    halves,
    objects,
    order,
    placement,
    separability,
    ties,
    training,
)
from .claims import Claim, markdown

HERE = Path(__file__).parent
PAGES = {"reproduction.md": "page", "reproduction-appendix.md": "appendix"}
SECTIONS = ("kme", "kme-appendix", "criteria-kme", "criteria-prox")
KME_PARTS = separability, halves, ties, confidence, deit, objects
PROX_PARTS = training, convergence, accuracy, order, geometry, placement, earlier


def claims() -> list[Claim]:
    parts = [part for part in (*KME_PARTS, *PROX_PARTS) if hasattr(part, "claims")]
    found = [claim for part in parts for claim in part.claims()]
    return sorted(found, key=lambda claim: (claim.name.split()[0], int(claim.name.split()[1].rstrip("abcd"))))


def _was_changed(claim: Claim) -> bool:
    paper, number = claim.name.split()
    return f"| {number}†" in (HERE / f"criteria-{paper.lower()}.md").read_text("utf-8")


def _row(claim: Claim) -> list[str]:
    section = claim.section if "#" in claim.section else f"#{claim.section}"
    ours = f"[{claim.ours}](../reproduction/{claim.table})" if claim.table else claim.ours
    return [
        f"[{claim.name.replace(' ', '&nbsp;')}]({section})" + "†" * _was_changed(claim),
        claim.paper,
        f"**{claim.verdict}**",
        ours,
        claim.setting,
    ]


def pages() -> dict[str, str]:
    """The text of each page, by its file in docs/."""
    facts = {name: value for part in (*KME_PARTS, *PROX_PARTS) for name, value in part.facts().items()}
    facts["verdicts"] = markdown(["claim", "the paper says", "verdict", "ours", "setting"], map(_row, claims()))

    def filled(name: str) -> str:
        return Template((HERE / f"{name}.md").read_text("utf-8")).substitute(facts)

    facts |= {name.replace("-", "_"): filled(name).strip() for name in SECTIONS}
    return {file: filled(name) for file, name in PAGES.items()}


def summaries() -> dict[str, str]:
    """The tables that hold the verdicts' numbers, derived from the runs' own: CSV text by its file in summaries/."""
    parts = [part for part in (*KME_PARTS, *PROX_PARTS) if hasattr(part, "summaries")]
    tables = {name: table for part in parts for name, table in part.summaries().items()}
    return {f"{name}.csv": table.to_csv(index=False, float_format="%.4g") for name, table in tables.items()}
