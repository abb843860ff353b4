"""Progress on standard error. CLSGEO_PROGRESS=0 turns it off."""

import os

from tqdm import tqdm

MARK = "» "  # starts every line of progress, so that a saved notebook can be cleared of them


def progress(total: int, description: str, unit: str) -> tqdm:
    """A bar that appears only once the work has taken a while."""
    off = os.environ.get("CLSGEO_PROGRESS") == "0"
    return tqdm(total=total, desc=MARK + description, unit=unit, delay=2, mininterval=1, disable=off)
