"""Building expressions without their trivial parts, and their slopes in an ``EPS``."""

from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any

import myokit
from myokit import Divide, If, Minus, Multiply, Name, Number, Plus, Power

from chi_pk.symbolic.expressions import Expression, Max, Min

ZERO, ONE, TWO = Number(0), Number(1), Number(2)  # The first two are also false and true.
UNDEFINED = Divide(ZERO, ZERO)
_OPPOSITES = {
    myokit.Equal: myokit.NotEqual,
    myokit.Less: myokit.MoreEqual,
    myokit.More: myokit.LessEqual,
}
_OPPOSITES |= {second: first for first, second in _OPPOSITES.items()}


def made(kind: Any, *operands: Expression) -> Expression:
    """The operation, or what is plainly left of it."""
    a, b = operands[0], operands[-1]
    is_known = isinstance(a, Number) and isinstance(b, Number)
    if kind is If:
        if isinstance(a, Number) or operands[1] == b:
            return b if a == ZERO else operands[1]
    elif kind in _OPPOSITES or kind is myokit.Not:
        if is_known:
            return ONE if kind(*operands).eval() else ZERO
    elif kind in (myokit.And, myokit.Or):
        for known, other in ((a, b), (b, a)):
            if isinstance(known, Number):
                return other if (known == ZERO) == (kind is myokit.Or) else known
    elif kind is Multiply and ZERO in operands:
        return ZERO
    elif (kind is Multiply and a == ONE) or (kind is Plus and a == ZERO):
        return b
    elif (kind in (Plus, Minus) and b == ZERO) or (kind in (Multiply, Divide, Power) and b == ONE):
        return a
    elif kind is Power and a == ONE:
        return ONE
    elif kind is Minus and is_known and a == b:
        return ZERO
    elif kind is Minus and a == ZERO:
        return made(myokit.PrefixMinus, b)
    elif kind is myokit.PrefixMinus and isinstance(a, Number):
        return Number(0.0 - a.eval())
    elif a == ZERO and (kind is myokit.Exp or (kind is Power and b == TWO) or kind is Divide):
        return ONE if kind is myokit.Exp else UNDEFINED if b == ZERO else ZERO
    return kind(*operands)


def total(terms: Iterable[Expression]) -> Expression:
    return reduce(lambda a, b: made(Plus, a, b), terms, ZERO)


def product(*factors: Expression) -> Expression:
    return reduce(lambda a, b: made(Multiply, a, b), factors, ONE)


def both(*conditions: Expression) -> Expression:
    return reduce(lambda a, b: made(myokit.And, a, b), conditions, ONE)


def equals(tree: Expression, number: float) -> Expression:
    return made(myokit.Equal, tree, Number(number))


def are_opposite(a: Expression, b: Expression) -> bool:
    """Whether just one of two comparisons always holds."""
    return _OPPOSITES.get(type(a)) is type(b) and list(a) == list(b)


def changed(tree: Expression, change: Callable[[Expression], Expression | None]) -> Expression:
    """The tree with each part for which ``change`` has something else, the largest first."""
    if (new := change(tree)) is not None:
        return new
    if isinstance(tree, Name | Number):
        return tree
    return made(type(tree), *(changed(operand, change) for operand in tree))


def depth_of(tree: Expression) -> int:
    return 1 + max(map(depth_of, tree), default=0)


def slope(tree: Expression, of_name: Callable[[str], Expression]) -> Expression:
    """The derivative, given that of each name. A function without a rule here is refused."""
    if isinstance(tree, Name):
        return of_name(tree.var())
    if isinstance(tree, Number | myokit.Condition):
        return ZERO
    slopes = [slope(operand, of_name) for operand in tree]
    if all(own == ZERO for own in slopes):
        return ZERO
    a, b, da, db = tree[0], list(tree)[-1], slopes[0], slopes[-1]
    match tree:
        case Plus() | Minus() | myokit.PrefixMinus():
            return made(type(tree), *slopes)
        case If():
            return made(If, a, *slopes[1:])
        case Min() | Max():
            return made(If, (myokit.Less if isinstance(tree, Min) else myokit.More)(a, b), da, db)
        case Multiply():
            return made(Plus, product(da, b), product(a, db))
        case Divide():
            return made(Divide, made(Minus, da, product(tree, db)), b)
        case Power():
            by_base = product(b, Power(a, Minus(b, ONE)), da)
            return made(Plus, by_base, product(tree, myokit.Log(a), db))
        case myokit.Exp():
            return product(tree, da)
        case myokit.Log():
            return Divide(da, a)
        case myokit.Log10():
            return Divide(da, product(a, myokit.Log(Number(10))))
        case myokit.Sqrt():
            return Divide(da, product(TWO, tree))
        case myokit.Abs():
            return If(myokit.Less(a, ZERO), made(myokit.PrefixMinus, da), da)
    raise ValueError(f"an EPS within {type(tree).__name__.upper()} is not supported")
