"""The scales on which a parameter may be Gaussian: y = link(ψ)."""

from functools import reduce

import myokit
import numpy as np

from chi_pk.arrays import Array
from chi_pk.symbolic import expressions
from chi_pk.symbolic.equations import LONGEST_PLAIN_CHAIN
from chi_pk.symbolic.expressions import Expression, balanced


class Link:
    """A map from ``(lower, upper)`` to the real line. The base is the identity."""

    name = "identity"
    lower = -np.inf
    upper = np.inf

    @staticmethod
    def apply(psi: Array) -> Array:
        """y, given ψ."""
        return psi

    @staticmethod
    def invert(y: Array) -> Array:
        """ψ, given y."""
        return y

    @staticmethod
    def slope(psi: Array) -> Array:
        """dψ/dy, given ψ."""
        return np.ones_like(psi)

    @staticmethod
    def d_log_slope(psi: Array) -> Array | float:
        """d ln(slope)/dy, given ψ."""
        return 0.0


class Log(Link):
    """For positive parameters."""

    name = "log"
    lower = 0.0

    @staticmethod
    def apply(psi: Array) -> Array:
        return np.log(psi)

    @staticmethod
    def invert(y: Array) -> Array:
        return np.exp(y)

    @staticmethod
    def slope(psi: Array) -> Array:
        return psi

    @staticmethod
    def d_log_slope(psi: Array) -> float:
        return 1.0


class Logit(Link):
    """For parameters between 0 and 1."""

    name = "logit"
    lower = 0.0
    upper = 1.0

    @staticmethod
    def apply(psi: Array) -> Array:
        return np.log(psi / (1 - psi))

    @staticmethod
    def invert(y: Array) -> Array:
        return 1 / (1 + np.exp(-y))

    @staticmethod
    def slope(psi: Array) -> Array:
        return psi * (1 - psi)

    @staticmethod
    def d_log_slope(psi: Array) -> Array:
        return 1 - 2 * psi


LINKS: dict[str, type[Link]] = {link.name: link for link in (Link, Log, Logit)}
# Each link and its inverse, as expressions. The identity needs none.
LINK_FORMULAS = {"log": (myokit.Log, myokit.Exp), "logit": (expressions.Logit, expressions.Expit)}


def shifted(link: str, value: Expression, added: list[Expression]) -> Expression:
    """The value, with some terms added on a link's scale."""
    if link == "log":
        return myokit.Multiply(value, myokit.Exp(sum_of(added)))
    if link == "logit":
        return expressions.Expit(sum_of([expressions.Logit(value), *added]))
    return sum_of([value, *added])


def sum_of(terms: list[Expression]) -> Expression:
    """The sum as a text would give it, without terms of 0."""
    terms = [term for term in terms if term != myokit.Number(0)] or [myokit.Number(0)]
    is_long = len(terms) > 1 + LONGEST_PLAIN_CHAIN
    return balanced(myokit.Plus, terms) if is_long else reduce(myokit.Plus, terms)
