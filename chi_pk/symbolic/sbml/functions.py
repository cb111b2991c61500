"""MathML's functions, built from the operators that a description may hold."""

import itertools
import math
from collections.abc import Callable, Sequence

import myokit
from myokit import And, Divide, Exp, If, Log, Minus, Multiply, Not, Number, Or, Plus, PrefixMinus

from chi_pk.symbolic.expressions import Expression, Tanh, as_condition, as_number, balanced
from chi_pk.symbolic.sbml.vocabulary import ELEMENTS

ZERO, HALF, ONE = Number(0), Number(0.5), Number(1)
TRUE, FALSE = myokit.Equal(ONE, ONE), myokit.Equal(ZERO, ONE)

_OPERATORS = {element: operator for operator, element in ELEMENTS.items()}
_LONGEST_CHAIN = 16  # pieces


def apply(name: str, operands: Sequence[Expression]) -> Expression:
    """The MathML function of that name. A condition counts as 0 or 1, and a number as not 0."""
    if name == "piecewise":
        return piecewise(operands)
    logical = name in ("and", "or", "xor", "not", "implies")
    operands = [(as_condition if logical else as_number)(operand) for operand in operands]
    if name in _EMPTY and not operands:
        return _EMPTY[name]
    if name in (*_EMPTY, "min", "max") and operands:
        return balanced(_xor if name == "xor" else _OPERATORS[name], operands)
    if name in ("eq", "gt", "lt", "geq", "leq"):
        return apply("and", [_OPERATORS[name](*pair) for pair in itertools.pairwise(operands)])
    function = {1: _UNARY, 2: _BINARY}.get(len(operands), {}).get(name)
    if function is None:
        raise ValueError(f"the function {name!r} with {len(operands)} operands is not supported")
    return function(*operands)


def piecewise(operands: Sequence[Expression]) -> Expression:
    """Value, condition, value, condition, ..., and the value otherwise, which is NaN if absent."""
    if len(operands) < 2:
        return as_number(operands[0]) if operands else Number(math.nan)
    if len(operands) <= 2 * _LONGEST_CHAIN + 1:
        return If(as_condition(operands[1]), as_number(operands[0]), piecewise(operands[2:]))
    # Halving keeps a long table shallow.
    middle = len(operands) // 4 * 2
    first, rest = operands[:middle], operands[middle:]
    return If(apply("or", first[1::2]), piecewise(first[:-1]), piecewise(rest))


def _xor(a: Expression, b: Expression) -> Expression:
    return And(Or(a, b), Not(And(a, b)))


def _inverse(x: Expression) -> Expression:
    return Divide(ONE, x)


def _odd(function: Callable[[Expression], Expression], x: Expression) -> Expression:
    return If(myokit.Less(x, ZERO), PrefixMinus(function(PrefixMinus(x))), function(x))


def _cosh(x: Expression) -> Expression:
    return Multiply(HALF, Plus(Exp(x), Exp(PrefixMinus(x))))


def _sinh(x: Expression) -> Expression:
    return Multiply(Tanh(x), _cosh(x))  # A difference of exponentials would cancel near 0.


def _arcsinh(x: Expression) -> Expression:
    return _odd(lambda y: Log(Plus(y, myokit.Sqrt(Plus(Multiply(y, y), ONE)))), x)


def _arccosh(x: Expression) -> Expression:
    return Log(Plus(x, myokit.Sqrt(Minus(Multiply(x, x), ONE))))


def _arctanh(x: Expression) -> Expression:
    return Multiply(HALF, Log(Divide(Plus(ONE, x), Minus(ONE, x))))


def _factorial(x: Expression) -> Expression:
    """Γ(x + 1), by Stirling's series for Γ(x + 10); rounded where x is whole."""
    z = Plus(x, Number(10))
    terms = [Multiply(Minus(z, HALF), Log(z)), Minus(Number(math.log(2 * math.pi) / 2), z)]
    for k, factor in enumerate((1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360)):
        terms.append(Multiply(Number(factor), myokit.Power(z, Number(-2 * k - 1))))
    shift = balanced(Multiply, [Plus(x, Number(k)) for k in range(1, 10)])
    gamma = Exp(Minus(balanced(Plus, terms), Log(shift)))
    return If(myokit.Equal(x, myokit.Floor(x)), myokit.Floor(Plus(gamma, HALF)), gamma)


def _root(degree: Expression, x: Expression) -> Expression:
    if degree == Number(2):
        return myokit.Sqrt(x)
    if isinstance(degree, Number) and degree.eval() % 2 == 1:
        return _odd(lambda y: myokit.Power(y, _inverse(degree)), x)
    return myokit.Power(x, _inverse(degree))


def _log(base: Expression, x: Expression) -> Expression:
    return myokit.Log10(x) if base == Number(10) else Divide(Log(x), Log(base))


def _quotient(a: Expression, b: Expression) -> Expression:
    """Rounds towards 0, so that the remainder has the sign of a."""
    return _odd(myokit.Floor, Divide(a, b))


def _of_inverse(function: Callable[[Expression], Expression]) -> Callable[..., Expression]:
    return lambda x: function(_inverse(x))


def _inverse_of(function: Callable[[Expression], Expression]) -> Callable[..., Expression]:
    return lambda x: _inverse(function(x))


_EMPTY = {"plus": ZERO, "times": ONE, "and": TRUE, "or": FALSE, "xor": FALSE}
_UNARY: dict[str, Callable[..., Expression]] = {
    **{
        name: operator
        for name, operator in _OPERATORS.items()
        if issubclass(operator, myokit.Function | myokit.Not) and name not in ("min", "max")
    },
    "minus": PrefixMinus,
    "factorial": _factorial,
    "sec": _inverse_of(myokit.Cos),
    "csc": _inverse_of(myokit.Sin),
    "cot": _inverse_of(myokit.Tan),
    "sinh": _sinh,
    "cosh": _cosh,
    "sech": _inverse_of(_cosh),
    "csch": _inverse_of(_sinh),
    "coth": _inverse_of(Tanh),
    "arcsec": _of_inverse(myokit.ACos),
    "arccsc": _of_inverse(myokit.ASin),
    "arccot": _of_inverse(myokit.ATan),
    "arcsinh": _arcsinh,
    "arccosh": _arccosh,
    "arctanh": _arctanh,
    "arcsech": _of_inverse(_arccosh),
    "arccsch": _of_inverse(_arcsinh),
    "arccoth": _of_inverse(_arctanh),
}
_BINARY: dict[str, Callable[..., Expression]] = {
    **{name: _OPERATORS[name] for name in ("minus", "divide", "power", "neq")},
    "root": _root,
    "log": _log,
    "quotient": _quotient,
    "rem": lambda a, b: Minus(a, Multiply(b, _quotient(a, b))),
    "implies": lambda a, b: Or(Not(a), b),
}
