"""`make docs`: write docs/api.md from the public names' signatures and docstrings."""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterator
from functools import cached_property
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from typing import Any

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
MODULES = ["clsgeo", *(f"clsgeo.{name}" for name in ("backbones", "data", "notebook", "plots", "proximal", "rkhs"))]
NOT_BUILT_BY_USERS = ("Dataset", "Backbone")


def signature(thing: Any) -> str:
    """Without annotations, whose spelling depends on the version of Python."""
    parameters = inspect.signature(thing).parameters.values()
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters if p.name != "self"]))


def prose(docstring: str | None) -> str:
    """A docstring as Markdown: `Args:` becomes a list."""
    text = re.sub(r"(?m)^    (\w+): ", r"- `\1`: ", inspect.cleandoc(docstring or ""))
    return re.sub(r"(?m)^ {4,}", "  ", text.replace("Args:\n", "")).replace("Returns:\n  ", "Returns: ")


def members(cls: type) -> Iterator[tuple[str, Any]]:
    """Each public attribute and method, with its docstring."""
    tree: Any
    [tree] = ast.parse(textwrap.dedent(inspect.getsource(cls))).body
    for node, after in pairwise([*tree.body, None]):
        if isinstance(node, ast.AnnAssign) and not (name := ast.unparse(node.target)).startswith("_"):
            yield name, ast.literal_eval(after.value) if isinstance(after, ast.Expr) else ""
    for name, member in vars(cls).items():
        if not re.fullmatch(r"_.*|set_.*_request", name) and name not in inspect.get_annotations(cls):
            is_attribute = isinstance(member, property | cached_property)
            yield name + ("" if is_attribute else signature(getattr(cls, name))), getattr(cls, name).__doc__


def entry(name: str, thing: Any) -> str:
    is_class = inspect.isclass(thing)
    parts = [f"### {name}"]
    if name not in NOT_BUILT_BY_USERS and not (is_class and issubclass(thing, Exception)):
        call = textwrap.fill(name + signature(thing), 110, subsequent_indent="    ", break_on_hyphens=False)
        parts.append(f"```text\n{call}\n```")
    parts.append(prose(thing.__doc__))
    if is_class and (found := [(member, about) for member, about in members(thing) if about]):
        rows = [f"| `{member}` | {' '.join(about.split())} |" for member, about in found]
        parts.append("\n".join(["| member | meaning |", "| --- | --- |", *rows]))
    return "\n\n".join(parts)


def page() -> str:
    parts = ["# API reference", "Every public name. `make docs` writes this page from the docstrings."]
    parts.append(" · ".join(f"[`{name}`](#{name.replace('.', '')})" for name in MODULES))
    seen: dict[Any, str] = {}
    for module in map(import_module, MODULES):
        parts += [f"## {module.__name__}", prose(module.__doc__)]
        for name in module.__all__:
            thing = getattr(module, name)
            if callable(thing):
                where = seen.setdefault(thing, module.__name__)
                parts.append(entry(name, thing) if where == module.__name__ else f"`{name}` is `{where}.{name}`.")
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
