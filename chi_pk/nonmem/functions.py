"""The operators and functions of abbreviated code, as expressions."""

from collections.abc import Callable
from typing import Any

import myokit
from myokit import Divide, Exp, If, Log, Minus, Multiply, Number, Power

from chi_pk.nonmem.algebra import ONE, ZERO
from chi_pk.symbolic.expressions import Erf, Expression, LGamma, Max, Min, Phi, Tanh, balanced

_SMALLEST, _LARGEST_EXPONENT = Number(2.8e-103), Number(100)

OPERATORS: dict[str, Any] = {
    **{"+": myokit.Plus, "-": Minus, "*": Multiply, "/": Divide, "**": Power},
    **{".AND.": myokit.And, ".OR.": myokit.Or},
    **dict.fromkeys(("==", ".EQ.", ".EQN."), myokit.Equal),
    **dict.fromkeys(("/=", ".NE.", ".NEN."), myokit.NotEqual),
    **dict.fromkeys(("<", ".LT."), myokit.Less),
    **dict.fromkeys(("<=", ".LE."), myokit.LessEqual),
    **dict.fromkeys((">", ".GT."), myokit.More),
    **dict.fromkeys((">=", ".GE."), myokit.MoreEqual),
}


def truncated(x: Expression) -> Expression:
    return If(myokit.Less(x, ZERO), myokit.Ceil(x), myokit.Floor(x))


def off_zero(x: Expression) -> Expression:
    return If(myokit.Less(myokit.Abs(x), _SMALLEST), _SMALLEST, x)


_PLAIN: dict[str, Callable[..., Expression]] = {
    **{"EXP": Exp, "LOG": Log, "LOG10": myokit.Log10, "SQRT": myokit.Sqrt, "ABS": myokit.Abs},
    **{"SIN": myokit.Sin, "COS": myokit.Cos, "TAN": myokit.Tan, "TANH": Tanh, "ERF": Erf},
    **{"ASIN": myokit.ASin, "ACOS": myokit.ACos, "ATAN": myokit.ATan, "INT": truncated},
}
_UNARY: dict[str, Callable[..., Expression]] = {
    **_PLAIN,
    **{f"D{name}": own for name, own in _PLAIN.items()},
    **{f"P{name}": _PLAIN[name] for name in ("TAN", "ASIN", "ACOS", "ATAN")},
    **{"PHI": Phi, "GAMLN": LGamma, "FLOOR": myokit.Floor, "CEILING": myokit.Ceil},
    "PNP": lambda x: Max(x, _SMALLEST),
    "PNG": lambda x: Max(x, ZERO),
    "PHE": lambda x: Min(x, _LARGEST_EXPONENT),
    "PZR": off_zero,
    "PDZ": lambda x: Divide(ONE, off_zero(x)),
    "PEXP": lambda x: Exp(Min(x, _LARGEST_EXPONENT)),
    "PLOG": lambda x: Log(Max(x, _SMALLEST)),
    "PLOG10": lambda x: myokit.Log10(Max(x, _SMALLEST)),
    "PSQRT": lambda x: myokit.Sqrt(Max(x, ZERO)),
}


def called(name: str, operands: list[Expression], protects: bool) -> Expression | None:
    """A function's result, if there is one of this name for so many operands."""
    if name in ("MIN", "MAX", "DMIN1", "DMAX1") and operands[1:]:
        return balanced(Min if "MIN" in name else Max, operands)
    if name in ("MOD", "DMOD") and len(operands) == 2:
        return Minus(operands[0], Multiply(operands[1], truncated(Divide(*operands))))
    if protects and name.removeprefix("D") in ("LOG", "LOG10", "SQRT"):
        name = f"P{name.removeprefix('D')}"
    return _UNARY[name](*operands) if name in _UNARY and len(operands) == 1 else None
