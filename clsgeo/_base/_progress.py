"""Progress on standard error. CLSGEO_PROGRESS=0 turns it off."""

import os
import sys

from tqdm import tqdm

MARK = "» "  # starts every line of progress, so that a saved notebook can be cleared of them


def _wanted() -> bool:
    return os.environ.get("CLSGEO_PROGRESS") != "0"


def progress(total: int, description: str, unit: str) -> tqdm:
    """A bar that appears only once the work has taken a while."""
    return tqdm(total=total, desc=MARK + description, unit=unit, delay=2, mininterval=1, disable=not _wanted())


def announce(job: str, seconds: float) -> None:
    """Before a long job, say how long it should take."""
    if _wanted() and seconds >= 20:
        value, unit = next((seconds / s, u) for s, u in [(3600, "h"), (60, "min"), (1, "s")] if seconds >= 2 * s)
        print(f"{MARK}{job} should take about {value:.0f} {unit}.", file=sys.stderr, flush=True)
