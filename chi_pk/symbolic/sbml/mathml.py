"""libsbml's formulas as expressions, with function definitions expanded."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import libsbml
import myokit

from chi_pk.symbolic.expressions import TIME, Expression
from chi_pk.symbolic.sbml import functions

MAX_DEPTH = 200  # of one formula, with its functions expanded
MAX_TERMS = 200_000  # of all formulas, likewise

_CONSTANTS = {
    libsbml.AST_NAME_TIME: myokit.Name(TIME),
    libsbml.AST_NAME_AVOGADRO: myokit.Number(6.02214179e23),  # as level 3 fixes it
    libsbml.AST_CONSTANT_E: myokit.Number(math.e),
    libsbml.AST_CONSTANT_PI: myokit.Number(math.pi),
    libsbml.AST_CONSTANT_TRUE: functions.TRUE,
    libsbml.AST_CONSTANT_FALSE: functions.FALSE,
}
_UNNAMED = {
    libsbml.AST_PLUS: "plus",
    libsbml.AST_MINUS: "minus",
    libsbml.AST_TIMES: "times",
    libsbml.AST_DIVIDE: "divide",
    libsbml.AST_POWER: "power",
}


class Formulas:
    """Translates the formulas of one model, within one budget of size.

    ``rate_of(key)`` gives the expression for a variable's rate of change.
    """

    def __init__(self, model: Any, rate_of: Callable[[str], Expression]):
        self._definitions = {each.getId(): each for each in model.getListOfFunctionDefinitions()}
        self._rate_of = rate_of
        self._terms = self._visits = 0
        # By identity, as hashing an expression walks it. Holding each one keeps its identity.
        self._measures: dict[int, tuple[int, int, Expression]] = {}

    def read(self, element: Any, symbols: Mapping[str, Expression], where: str) -> Expression:
        """The formula of an SBML element. ``where`` names the element in an error."""
        try:
            expression = self._translate(element.getMath(), symbols, 0)
        except ValueError as error:
            raise ValueError(f"In {where}, {error}.") from None
        self._terms += self._measure(expression)[0]
        self._measures.clear()
        return expression

    def _translate(self, node: Any, symbols: Mapping[str, Expression], depth: int) -> Expression:
        self._visits += 1
        _check_limits(self._visits, depth)
        kind = node.getType()
        if kind == libsbml.AST_NAME:
            if node.getName() not in symbols:
                raise ValueError(f"the symbol {node.getName()!r} is not defined")
            return symbols[node.getName()]
        if kind in _CONSTANTS:
            return _CONSTANTS[kind]
        if kind == libsbml.AST_REAL_E:  # libsbml multiplies the parts, which can miss a digit.
            return myokit.Number(_scientific(node.getMantissa(), node.getExponent()))
        if node.isNumber():
            return myokit.Number(node.getValue())
        if kind == libsbml.AST_FUNCTION_DELAY:
            raise ValueError("the delay symbol is not supported")

        operands = [self._translate(child, symbols, depth + 1) for child in _operands(node)]
        if kind == libsbml.AST_FUNCTION:
            body, arguments = self._bind(node.getName(), operands)
            return self._translate(body, arguments, depth + 1)
        if kind == libsbml.AST_FUNCTION_RATE_OF:
            if len(operands) != 1 or not isinstance(operands[0], myokit.Name):
                raise ValueError("rateOf takes one symbol")
            return self._rate_of(operands[0].var())
        expression = functions.apply(_UNNAMED.get(kind) or node.getName(), operands)
        terms, levels, _ = self._measure(expression)
        _check_limits(self._terms + terms, levels)
        return expression

    def _bind(self, name: str, operands: list[Expression]) -> tuple[Any, dict[str, Expression]]:
        definition = self._definitions.get(name)
        if definition is None or definition.getBody() is None:
            raise ValueError(f"the function {name!r} is not defined")
        count = definition.getNumArguments()
        if count != len(operands):
            raise ValueError(f"the function {name!r} takes {count} arguments, not {len(operands)}")
        arguments = {definition.getArgument(i).getName(): operands[i] for i in range(count)}
        return definition.getBody(), arguments

    def _measure(self, expression: Expression) -> tuple[int, int, Expression]:
        """The count of terms and the depth, were each shared part written out."""
        if id(expression) not in self._measures:
            parts = [self._measure(operand) for operand in expression]
            self._measures[id(expression)] = (
                1 + sum(part[0] for part in parts),
                1 + max((part[1] for part in parts), default=0),
                expression,
            )
        return self._measures[id(expression)]


def _check_limits(terms: int, depth: int) -> None:
    if terms > MAX_TERMS:
        raise ValueError(f"the model's formulas expand beyond the limit of {MAX_TERMS} terms")
    if depth > MAX_DEPTH:
        raise ValueError(
            f"a function calls itself, or the formula is nested beyond the limit of {MAX_DEPTH}"
        )


def _scientific(mantissa: float, exponent: int) -> float:
    if not math.isfinite(mantissa):
        return mantissa
    digits, _, power = repr(mantissa).partition("e")
    return float(f"{digits}e{int(power or 0) + exponent}")


def _operands(node: Any) -> list[Any]:
    """A node's children. libsbml reads a long sum or product as a chain of pairs: undo that."""
    kind, backwards = node.getType(), []
    while kind in (libsbml.AST_PLUS, libsbml.AST_TIMES) and node.getNumChildren() == 2:
        if node.getChild(0).getType() != kind:
            break
        backwards.append(node.getChild(1))
        node = node.getChild(0)
    return [*map(node.getChild, range(node.getNumChildren())), *reversed(backwards)]
