"""The size of a submission: its lines of code, without comments or docstrings."""

import ast
import io
import tokenize

from algoperf_like._core.source import Source

_NOT_CODE = {
    tokenize.COMMENT,
    tokenize.NL,
    tokenize.NEWLINE,
    tokenize.INDENT,
    tokenize.DEDENT,
    tokenize.ENDMARKER,
}


def count_lines(source: Source) -> int:
    """Lines with code on them, in the file and in those that it imports from beside it."""
    return sum(len(_code_lines(text)) for _, text in source.files)


def _code_lines(text: str) -> set[int]:
    docstrings = {
        line
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        for line in range(node.lineno, (node.end_lineno or node.lineno) + 1)
    }
    return {
        line
        for token in tokenize.generate_tokens(io.StringIO(text).readline)
        for line in range(token.start[0], token.end[0] + 1)
        if token.type not in _NOT_CODE
        and not (token.type == tokenize.STRING and line in docstrings)
    }
