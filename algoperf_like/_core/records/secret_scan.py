"""Looks for keys and passwords with detect-secrets. Nothing is verified, so nothing is sent."""

import ast
import re
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path

# The scanner's list of telling names lacks these, which also name much that is harmless. So they
# count only with a value that is one long word, as the second pattern has it.
_WEAK_NAME = re.compile(r"(token|key|login)$", re.IGNORECASE)
_LONG_WORD = re.compile(r"(?=.*(\d|[a-z][A-Z].*[a-z][A-Z]))[\w+=-]{12,}")


def secrets_in(texts: Mapping[str, str]) -> Iterator[tuple[str, int, str]]:
    """Yields the file, line and kind of each secret in these texts."""
    from detect_secrets.core.scan import scan_file
    from detect_secrets.settings import default_settings

    places = list(_lines_to_scan(texts))
    with tempfile.TemporaryDirectory() as scratch, default_settings() as settings:
        settings.disable_plugins("IPPublicDetector")  # it takes a version of four parts for one
        settings.disable_filters(
            "detect_secrets.filters.common.is_ignored_due_to_verification_policies",
            "detect_secrets.filters.heuristic.is_indirect_reference",  # any line with a call
        )
        # In ASCII, because the scanner passes over a file that the locale cannot decode.
        path = Path(scratch, "lines.py")
        path.write_text("\n".join(line for *_, line in places), "ascii", "backslashreplace")
        found = list(scan_file(str(path)))
    for secret in found:
        name, number, _ = places[secret.line_number - 1]
        if not (name.endswith(".json") and "Entropy" in secret.type):  # records are full of hashes
            yield name, number, secret.type.lower()


def _lines_to_scan(texts: Mapping[str, str]) -> Iterator[tuple[str, int, str]]:
    """Yields each line of code, and each string as a plain assignment, which the scanner knows."""
    seen = set()
    for name, text in texts.items():
        lines, is_record = re.split(r"\r\n?|\n", text), name.endswith(".json")
        if not is_record:
            yield from ((name, number, line) for number, line in enumerate(lines, start=1))
        for number, label, value in _labelled_strings(text):
            if _WEAK_NAME.search(label) and _LONG_WORD.fullmatch(value):
                label = "secret"
            assignment = f"{label!a} = {value!a}"
            if not is_record:  # its own line may hold the comment that allows it
                yield name, number, f"{assignment}  # {lines[number - 1]}"
            elif assignment not in seen:  # trials repeat each other
                seen.add(assignment)
                yield name, number, assignment


def _labelled_strings(text: str) -> Iterator[tuple[int, str, str]]:
    """Yields each string of Python or JSON, with its line and the name that it is given."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text)
    except (SyntaxError, ValueError, RecursionError):
        return
    for node in ast.walk(tree):
        for label, value in _pairs(node):
            if isinstance(value, ast.Constant) and isinstance(value.value, str):
                name = label if isinstance(label, str) else ast.unparse(label)
                yield value.lineno, name.strip("'\"]"), value.value


def _pairs(node: ast.AST) -> list[tuple[str | ast.AST, ast.AST | None]]:
    """Returns the values in a node, each with what names it."""
    match node:
        case ast.Assign(targets=[ast.Tuple(elts=targets)], value=ast.Tuple(elts=values)):
            return list(zip(targets, values, strict=False))
        case ast.Assign(targets=[target, *_]) | ast.AnnAssign(target=target):
            return [(target, node.value)]
        case ast.keyword():
            return [(node.arg or "", node.value)]
        case ast.Dict():
            return [(key or "", value) for key, value in zip(node.keys, node.values, strict=True)]
        case ast.Call():  # as in os.environ.setdefault(NAME, value)
            return list(zip([node.func, *node.args], node.args, strict=False))
        case ast.List() | ast.Tuple():
            return [("", value) for value in node.elts]
    return []
