"""The folded answers to a notebook's exercises, as code that can run after its last cell."""

import re
from typing import Any

import nbformat


def answer_cells(notebook: Any) -> list[Any]:
    prose = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    folded = "\n".join(re.findall(r"(?s)<details>.*?</details>", prose))
    return [nbformat.v4.new_code_cell(code) for code in re.findall(r"(?s)```python\n(.*?)```", folded)]
