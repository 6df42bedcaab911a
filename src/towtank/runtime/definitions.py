"""The syntax tree of a function or class, from its source."""

import ast
import inspect
import tokenize
from types import CodeType, FunctionType


def definition_of(defined: CodeType | FunctionType | type) -> ast.stmt | None:
    """None if its source cannot be read. For a lambda, it is the statement that holds it."""
    try:
        source = inspect.getsource(defined)
        is_indented = source[:1].isspace()
        # It cannot be dedented if one of its strings reaches the margin, so it is given a block to stand in.
        statement = ast.parse(f"if True:\n{source}" if is_indented else source).body[0]
    except (OSError, SyntaxError, TypeError, ValueError, IndexError, tokenize.TokenError):
        return None
    return statement.body[0] if is_indented and isinstance(statement, ast.If) else statement
