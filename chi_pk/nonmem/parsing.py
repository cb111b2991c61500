"""Text to trees, by ``grammar.lark``. It is parsed, never executed."""

import re
from functools import cache
from importlib.resources import files
from itertools import accumulate
from typing import Any, NamedTuple

import lark

from chi_pk.syntax import MAX_LENGTH, MAX_NESTING

_NUMBER = re.compile(
    r"([-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+))(?:[ED]([-+]?[0-9]+)|([-+][0-9]+))?", re.I
)


class Item(NamedTuple):
    """A word of a record, or what stands between two brackets."""

    text: str  # with any brackets or quotes
    start: int  # within the record
    inner: "tuple[Item, ...] | None" = None


class Node(NamedTuple):
    """A part of a statement: its kind in the grammar, and its words and parts."""

    kind: str
    parts: tuple[Any, ...]


class UnreadableError(ValueError):
    """Text that the grammar does not allow, from this ``position`` on."""

    def __init__(self, message: str, position: int = 0):
        super().__init__(message)
        self.position = position


class _Nodes(lark.Transformer):
    def __default__(self, data: str, children: list[Any], meta: Any) -> Any:
        if data.startswith("_"):  # The parser splices these into their parents.
            return lark.Tree(data, children)
        if data == "chain" and len(children) == 1:
            return children[0]
        return Node(str(data), tuple(children))


def items_in(text: str) -> tuple[Item, ...]:
    """The options of a record."""

    def item(node: Node) -> Item:
        first, last = node.parts[0], node.parts[-1]
        inner = tuple(map(item, node.parts[1].parts)) if node.kind == "group" else None
        return Item(text[first.start_pos : last.end_pos], first.start_pos, inner)

    return tuple(map(item, _parsed(text, "items").parts))


def statement_in(text: str) -> Node:
    """One line of abbreviated code."""
    if len(text) > MAX_LENGTH:
        raise UnreadableError(f"the statement is longer than the limit of {MAX_LENGTH} characters")
    return _parsed(text.strip(), "statement")


def number_in(text: str) -> float | None:
    """A number as Fortran reads it, so that ``1D3`` and ``1+3`` are 1000."""
    match = _NUMBER.fullmatch(text)
    return float(f"{match[1]}e{match[2] or match[3] or 0}") if match else None


def _parsed(text: str, start: str) -> Any:
    depths = accumulate(1 if bracket == "(" else -1 for bracket in re.findall("[()]", text))
    if max(depths, default=0) > MAX_NESTING:
        raise UnreadableError(f"brackets are nested beyond the limit of {MAX_NESTING}")
    try:
        return _parser().parse(text, start)
    except lark.UnexpectedInput as error:
        position = error.pos_in_stream or 0
        if text.count("(") != text.count(")"):
            raise UnreadableError("the brackets are unbalanced", position) from None
        raise UnreadableError(f"cannot read {text[position:][:40]!r}", position) from None


@cache
def _parser() -> lark.Lark:
    grammar = (files(__package__) / "grammar.lark").read_text(encoding="utf-8")
    return lark.Lark(grammar, parser="lalr", start=["items", "statement"], transformer=_Nodes())
