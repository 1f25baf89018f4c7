"""The size of the code, for docs/architecture.md: python -m benchmarks.code_size

Lines are physical ones, comments included. Tests and `__init__.py` files are left out of all but
the last figure.
"""

import ast
import statistics
from collections.abc import Iterable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
PACKAGE = ROOT / "algoperf_like"


def lines(path: Path) -> int:
    return len(path.read_bytes().splitlines())


def span(node: Any) -> int:
    return node.end_lineno - node.lineno + 1


def named(name: str, nodes: Iterable[ast.AST]) -> Any:
    return next(node for node in nodes if getattr(node, "name", None) == name)


def variant_lines(module: ast.Module) -> list[int]:
    """Of each entry of a workload's `variants`, if it writes them out."""
    return [
        span(overrides)
        for node in module.body
        if isinstance(node, ast.Assign | ast.AnnAssign)
        and ast.unparse(node).startswith("variants")
        and isinstance(node.value, ast.Dict)
        for overrides in node.value.values
    ]


def public_names(module: ast.Module) -> list[ast.FunctionDef | ast.ClassDef]:
    definitions = (node for node in module.body if isinstance(node, ast.FunctionDef | ast.ClassDef))
    return [node for node in definitions if not node.name.startswith("_")]


def figures() -> dict[str, str]:
    source = sorted(PACKAGE.rglob("*.py"))
    modules = {path: ast.parse(path.read_bytes()) for path in source if path.name != "__init__.py"}
    longest = max(modules, key=lines)
    trial = named("Trial", modules[PACKAGE / "_core/training/trial.py"].body)
    train = named("_train", trial.body)
    loop = next(node for node in train.body if isinstance(node, ast.While))
    lion, adamw = (lines(PACKAGE / f"_submissions/{name}.py") for name in ("lion", "adamw"))
    variants = [count for module in modules.values() for count in variant_lines(module)]
    names = [node for module in modules.values() for node in public_names(module)]
    documented = sum(bool(ast.get_docstring(node)) for node in names)
    tests = sum(map(lines, (ROOT / "tests").rglob("*.py")))
    return {
        "Files": str(len(modules)),
        "Median file": f"{statistics.median(map(lines, modules)):.0f}",
        "Longest file": f"{lines(longest)} ({longest.relative_to(PACKAGE)})",
        "Training function": f"{span(train)}, in a class of {span(trial)}",
        "Its main loop": str(span(loop)),
        "Lines to add an optimizer": f"Lion: {lion}; AdamW with its tuned list: {adamw}",
        "Lines to add a variant": f"{statistics.median(variants):.0f}, at most {max(variants)}",
        "Public top-level names with a docstring": f"{documented / len(names):.0%}",
        "Test lines per source line": f"{tests / sum(map(lines, source)):.2f}",
    }


def main() -> None:
    print("| | algoperf-like |\n|---|---|")
    for name, figure in figures().items():
        print(f"| {name} | {figure} |")


if __name__ == "__main__":
    main()
