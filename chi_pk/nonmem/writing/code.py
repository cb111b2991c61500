"""Expressions as NM-TRAN's abbreviated code.

NM-TRAN differentiates neither MIN, MAX nor nested IF blocks, and takes no brackets between
conditions. So every choice becomes a run of one-line IF statements.
"""

import math
import re
import textwrap
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import NoReturn

import myokit
from myokit import If, Name, Number

from chi_pk.nonmem.algebra import UNDEFINED
from chi_pk.symbolic import expressions
from chi_pk.symbolic.description import Description
from chi_pk.symbolic.equations import FUNCTION_NAMES, read_equations
from chi_pk.symbolic.expressions import Expression, as_number, names_in, reached, substituted
from chi_pk.symbolic.naming import unused_name
from chi_pk.symbolic.writing import ATOM, POWER, PRODUCT, SUM, Writer, Written, number_text

LONGEST_NAME, WIDTH = 20, 100
_RESERVED = re.compile(
    r"[AEFGHKPTY]|(K|S|F|R|D|L|ALAG|ETA?|EPS|ERR|THETA|XVID|DAT)\d+|K\d+T\d+|[A-FP]\d{5}|MU(_\d*)?"
    r"|A_[0U]\w*|I_SS|(N|C|E|CI)?(PRED|W?RES)I?|(VECTR|FUNC)[A-Z]|KA|SC|FO|[XT]SCALE|GG|HH|IR|DA|DP"
    r"|ID|TIME|DATE|DV|MDV|EVID|AMT|RATE|SS|II|ADDL|P?CMT|CALL|CONT|DROP|SKIP|DVID|CENS|LIMIT"
    r"|THETA|ETA|EPS|ERR|OMEGA|SIGMA|DADT|COM|MTIME|MPAST|MNOW|MNEXT|MTDIFF|DOSTIM|DOSREC|TSTATE"
    r"|ICALL|NEWIND|NEWL2|NIREC|NDREC|IREP|NREP|IPROB|CALLFL|COMRES|COMACT|IDEF|IREV|EVTREC|NVNT"
    r"|INDXS|IRGG|NETAS|MIX(NUM|EST|P|PT)|NSPOP|F_FLAG|MDVRES|YLO|YUP|PR_Y|NPDE?|OBJI|IPRED|IWRES|W"
    r"|P?(EXP|LOG|LOG10|SQRT|A?SIN|A?COS|A?TAN)|P(DZ|ZR|NP|HE|NG)|ABS|INT|MIN|MAX|MOD|PHI|GAMLN"
    r"|IF|THEN|ELSE|ELSEIF|END|ENDIF|DO|WHILE|ENDDO|EXIT|RETURN|WRITE|PRINT|OPEN|CLOSE|REWIND"
    r"|BY|FILE|FORMAT|SEED|APPEND|FORWARD|ETAS"
)
_COMPARISONS = {
    myokit.Equal: "==",
    myokit.NotEqual: "/=",
    myokit.Less: "<",
    myokit.LessEqual: "<=",
    myokit.More: ">",
    myokit.MoreEqual: ">=",
}
# What NM-TRAN lacks or cannot differentiate, in the operands a and b.
_SPELT_OUT = {
    expressions.Min: "b if b < a else a",
    expressions.Max: "b if b > a else a",
    expressions.Expit: "1 / (1 + exp(-a))",
    expressions.Logit: "log(a / (1 - a))",
    expressions.Tanh: "1 - 2 / (1 + exp(2 * a))",
    expressions.Erf: "2 * phi(a * sqrt(2)) - 1",
    expressions.Mod: "a - b * floor(a / b)",
    myokit.Ceil: "-floor(-a)",
}


def refuse(what: str) -> NoReturn:
    raise ValueError(f"No control stream for NONMEM can be written with {what}.")


def verbatim(text: str) -> Name:
    """A name that stands for a piece of NM-TRAN's own code, such as ``DV`` or ``ETA(1)``."""
    return Name(f"<NONMEM> {text}")


def formula(text: str, **values: Expression | float) -> Expression:
    """In the language of equations. A name that is not among the values is ``verbatim``."""
    tree = _parsed(text)
    trees = {n: Number(own) if isinstance(own, int | float) else own for n, own in values.items()}
    return substituted(tree, {name: verbatim(name) for name in names_in(tree)} | trees)


def chosen(cases: Iterable[tuple[Expression, Expression]], default: Expression) -> Expression:
    """The value of the last case whose test is not 0."""
    for test, value in cases:
        default = default if value == default else If(_as_test(test), value, default)
    return default


def number(value: float, digits: int | None = None) -> str:
    if math.isnan(value):
        refuse("a constant that is not a number")
    return number_text(min(max(value, -1e300), 1e300), digits).upper()


def comment(text: str) -> str:
    """Any text on one line, without the & that would join the next line to it."""
    plain = "".join(c if c.isprintable() and c != "&" else " " for c in text)
    return f"; {' '.join(plain.split())[:WIDTH]}"


class Names:
    """Gives out names that NM-TRAN accepts. It ignores their case."""

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def fresh(self, wanted: str, suffix: str = "") -> str:
        letters = unicodedata.normalize("NFKD", wanted).upper()
        name = re.sub(r"[^A-Z0-9]+", "_", letters).strip("_") or "X"
        name = name[: LONGEST_NAME - len(suffix)].rstrip("_") + suffix
        if name[0].isdigit() or _RESERVED.fullmatch(name):
            name = f"X_{name}"[:LONGEST_NAME]
        if name in self._taken:
            name = unused_name(name[: LONGEST_NAME - 5], self._taken)
        self._taken.add(name)
        return name


class Block:
    """Statements that share one meaning of time and states, as do those of ``$DES``.

    A variable is defined when it is first read, unless it is ``known``: by key, as its code.
    ``solved`` gives the tree for what only a solver knows, such as the time after a dose.
    """

    def __init__(
        self,
        names: Names,
        equations: Description,
        known: Mapping[str, str],
        suffix: str = "",
        lines: list[str] | None = None,
        solved: Callable[[Expression], Expression] = lambda tree: refuse(f"{tree} here"),
    ):
        self.known, self.lines = dict(known), [] if lines is None else lines
        self._names, self._suffix, self._solved = names, suffix, solved
        self._order = equations.start_order
        self._formulas = {n: state.initial for n, state in equations.states.items()}
        self._formulas |= equations.derived
        self._writer, self._held = Writer(special=self._special), dict[Expression, str]()

    def define(self, keys: Iterable[str], names: Mapping[str, str] | None = None) -> None:
        """These variables and all that they read, under any given ``names``."""
        unknown = {key: tree for key, tree in self._formulas.items() if key not in self.known}
        needed = reached(map(Name, keys), unknown) & unknown.keys()
        for key in (key for key in self._order if key in needed):
            name = (names or {}).get(key) or self._names.fresh(key, self._suffix)
            self._assign(name, unknown[key])
            self.known[key] = name

    def assign(self, left: str, tree: Expression) -> None:
        self.define(names_in(tree))
        self._assign(left, tree, is_once=left.endswith(")") or left.startswith("MU_"))

    def value(self, tree: Expression) -> Expression:
        """The tree as this block works it out, for another block to read."""
        self.define(names_in(tree))
        return verbatim(self._hold(tree))

    def _assign(self, left: str, tree: Expression, is_once: bool = False) -> None:
        cases = []
        while isinstance(tree := _spelt_out(tree), If) and not is_once:
            test, value, tree = tree
            if tree == UNDEFINED:
                test, value, tree = myokit.Not(test), tree, value
            action = "EXIT 1 1" if value == UNDEFINED else f"{left} = {self._writer.text(value)}"
            cases.append(f"IF ({self._test(test)}) {action}")
        for line in (f"{left} = {self._writer.text(tree)}", *cases[::-1]):
            parts = textwrap.wrap(line, WIDTH, break_long_words=False, break_on_hyphens=False)
            self.lines.append(" &\n    ".join(parts))

    def _hold(self, tree: Expression) -> str:
        if tree not in self._held:
            self._held[tree] = name = self._names.fresh("TMP", self._suffix)
            self._assign(name, tree)
        return self._held[tree]

    def _test(self, tree: Expression, joins: tuple[type, ...] = (myokit.Or, myokit.And)) -> str:
        if type(tree) in joins:
            inner = joins[joins.index(type(tree)) :]
            return f" .{type(tree).__name__.upper()}. ".join(self._test(x, inner) for x in tree)
        if type(tree) in _COMPARISONS:
            return f" {_COMPARISONS[type(tree)]} ".join(map(self._writer.text, tree))
        if isinstance(tree, myokit.Not):
            return f"{self._hold(as_number(tree[0]))} == 0"
        return f"{self._hold(as_number(tree))} /= 0"

    def _special(self, tree: Expression) -> Written | None:
        # Fortran takes no sign after an operator, so what starts with one binds as a sum does.
        text, tree = self._writer.text, _spelt_out(tree)
        match tree:
            case Name():
                return self.known.get(tree.var()) or tree.var().removeprefix("<NONMEM> "), ATOM
            case Number():
                return number(tree.eval()), SUM if tree.eval() < 0 else ATOM
            case If() | myokit.Condition():
                return self._hold(as_number(tree)), ATOM
            case myokit.PrefixMinus():
                return f"-{text(tree[0], PRODUCT)}", SUM
            case myokit.Multiply() if tree[0] == Number(1):
                return self._special(tree[1])
            case myokit.Multiply() | myokit.Divide() if isinstance(tree[0], myokit.PrefixMinus):
                return self._special(myokit.PrefixMinus(type(tree)(tree[0][0], tree[1])))
            case myokit.Multiply() | myokit.Divide():
                sign = "*" if isinstance(tree, myokit.Multiply) else "/"
                return f"{text(tree[0], PRODUCT)} {sign} {text(tree[1], POWER)}", PRODUCT
            case myokit.Plus() | myokit.Minus():
                sign = "+" if isinstance(tree, myokit.Plus) else "-"
                return f"{text(tree[0], SUM)} {sign} {text(tree[1], PRODUCT)}", SUM
            case myokit.Power():
                return f"{text(tree[0], ATOM)}**{text(tree[1], ATOM)}", POWER
            case myokit.Floor():
                whole = verbatim(f"INT({self._hold(tree[0])})")
                return self._hold(formula("n - 1 if a < n else n", a=tree[0], n=whole)), ATOM
            case _ if isinstance(tree, expressions.KERNEL_ONLY):
                return self._special(self._solved(tree))
        name = FUNCTION_NAMES[type(tree)].upper().replace("LGAMMA", "GAMLN")
        return f"{name}({text(tree[0])})", ATOM


@cache
def _parsed(text: str) -> Expression:
    return read_equations(f"_ = {text}").derived["_"]


def _spelt_out(tree: Expression) -> Expression:
    text = _SPELT_OUT.get(type(tree))
    return formula(text, **dict(zip("ab", tree, strict=False))) if text else tree


def _as_test(tree: Expression) -> Expression:
    """The inverse of ``as_number``."""
    is_flag = isinstance(tree, If) and (tree[1], tree[2]) == (Number(1), Number(0))
    return tree[0] if is_flag else expressions.as_condition(tree)
