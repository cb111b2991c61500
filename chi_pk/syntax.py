"""The expression language of equations and queries: text to a checked syntax tree.

The text is parsed, never executed.
"""

import ast
import re

MAX_LENGTH = 20_000  # characters in one expression
MAX_NESTING = 50  # brackets inside brackets

_WORDS = {"and", "or", "not", "if", "else"}
_TOKEN = re.compile(
    r"""(?P<space>\s+)
    |(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
    |(?P<name>[^\W\d]\w*)
    |(?P<text>"[^"]*"|'[^']*')
    |(?P<operator>\*\*|[<>=!]=|[-+*/^<>(),\[\]])
    |(?P<other>.)""",
    re.VERBOSE,
)


def parse_expression(text: str) -> ast.expr:
    """Parse one expression, or raise a ``ValueError`` that says what is wrong.

    Numbers become float constants and quoted text becomes string constants. Any word but
    ``and or not if else`` is a name. A node's ``col_offset`` orders it within the text.
    """
    if len(text) > MAX_LENGTH:
        raise ValueError(f"the expression is longer than the limit of {MAX_LENGTH} characters")
    # Python sees placeholders, so that `lambda` is a name and `007` a number.
    atoms: list[str | float] = []
    tokens, depth = [], 0
    for match in _TOKEN.finditer(text):
        kind, token = match.lastgroup, match.group()
        if kind == "other":
            raise ValueError(f"the symbol {token!r} is not allowed in {_shortened(text)}")
        if kind == "operator" or token in _WORDS:
            depth += (token in "([") - (token in ")]")
            if depth > MAX_NESTING:
                raise ValueError(f"brackets are nested beyond the limit of {MAX_NESTING}")
            tokens.append("**" if token == "^" else token)
        elif kind == "name":
            tokens.append(f"n{len(atoms)}")
            atoms.append(token)
        elif kind != "space":
            tokens.append(str(len(atoms)))
            atoms.append(token[1:-1] if kind == "text" else float(token))
    try:
        tree = ast.parse(" ".join(tokens), mode="eval").body
    except SyntaxError:
        cause = "has unbalanced brackets" if depth else "is not a valid expression"
        raise ValueError(f"{_shortened(text)} {cause}") from None
    except (RecursionError, MemoryError):
        raise ValueError(f"{_shortened(text)} chains too many operations; split it") from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = str(atoms[int(node.id[1:])])
        elif isinstance(node, ast.Constant) and isinstance(node.value, int):
            node.value = atoms[node.value]
        elif isinstance(node, ast.Tuple | ast.Starred | ast.keyword):
            raise ValueError(f"{_shortened(text)} is not a valid expression")
    return tree


def _shortened(text: str) -> str:
    text = text.strip()
    return repr(text if len(text) <= 80 else text[:77] + "...")
