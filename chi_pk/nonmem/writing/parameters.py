"""A model's parameters and random effects as THETA, OMEGA and ETA."""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import combinations_with_replacement
from typing import NamedTuple

import myokit
import numpy as np
from myokit import Name, Number

from chi_pk.model.links import LINK_FORMULAS, sum_of
from chi_pk.model.model import Model
from chi_pk.model.parts import Parameter, Term
from chi_pk.nonmem.writing.code import chosen, comment, formula, number, refuse, verbatim
from chi_pk.symbolic.description import Description
from chi_pk.symbolic.expressions import Expression, names_in
from chi_pk.symbolic.formula import Formula

NUDGE = 1e-8  # NM-TRAN refuses a start on its bound, and takes one of 0 as fixed.
DIGITS = 12
INFINITE = 1e6  # to NONMEM
ZERO = Number(0)

Matrix = tuple[tuple[Expression, ...], ...]  # a lower triangle, by rows


class Effects(NamedTuple):
    """Those of a term that are correlated with each other, and with no others."""

    term: Term
    positions: list[int]
    omega: Matrix


class Parameters:
    """``occasions`` has the rank of each ``by`` column as code, and the number of its ranks.

    Attributes:
        formulas: By key, of the parameters, the effects and the MU references.
        mus: The name of each MU reference, by key.
        thetas, omegas: The parameters of ``$THETA``, and the records of ``$OMEGA``.
        blocks: The parameters of each block among those.
    """

    def __init__(
        self, model: Model, equations: Description, occasions: dict[str, tuple[Expression, int]]
    ):
        self._model, self._occasions = model, occasions
        self.formulas: dict[str, Expression] = {}
        self.mus: dict[str, str] = {}
        self.omegas: list[str] = []
        self.blocks: list[set[str]] = []
        self.n_etas = 0
        alike: dict[Matrix, list[Effects]] = {}
        terms = [term for term in model.terms if term.family != "heterogeneous"]
        for term in (term for term in model.terms if term.family == "heterogeneous"):
            if terms:
                refuse(f"the heterogeneous {', '.join(term.names)} beside random effects")
            self._add_unconstrained(term)
        for own in (own for term in terms for own in self._independent(term)):
            is_constant = not any(any(names_in(tree)) for row in own.omega for tree in row)
            alike.setdefault(own.omega + ((),) * len(alike) * is_constant, []).append(own)
        uses = Counter(name for omega in alike for name in self._read(omega))
        means = (_source(t, k) for t in terms for k in range(len(t.names)))
        trees = [*equations.expressions(), *model.expressions(), *means]
        uses.update(name for tree in trees for name in names_in(tree))
        # NWPRI's priors are for the first THETAs and blocks.
        ranks = {n: k for k, n in enumerate(name for own in model.priors for name in own.names)}
        firsts = {
            m: min((ranks.get(n, math.inf) for n in self._read(m)), default=math.inf) for m in alike
        }
        for omega, copies in sorted(alike.items(), key=lambda pair: firsts[pair[0]]):
            is_plain = all(uses[name] == 1 for name in self._read(omega))
            self._add(copies, is_plain and self._is_block(copies[0]))
        read = {name for tree in (*trees, *self.formulas.values()) for name in names_in(tree)}
        self.thetas = [own for own in model.parameters if own.name in read]
        self.thetas.sort(key=lambda own: ranks.get(own.name, math.inf))

    def theta_records(self) -> list[str]:
        """They also give each of ``thetas`` its formula."""
        lines = []
        for k, own in enumerate(self.thetas, 1):
            is_large = (scale := scale_of(own)) > 1
            theta = verbatim(f"THETA({k})")
            self.formulas[own.name] = formula("a * b", a=theta, b=scale) if is_large else theta
            unit = " ".join(filter(None, [f"{scale:g}" * is_large, own.unit]))
            lines.append(
                f"$THETA {_initial(own, scale)} {comment(own.name + f' ({unit})' * bool(unit))}"
            )
        return lines

    def _add_unconstrained(self, term: Term) -> None:
        """NONMEM's mark for values of each subject's own. They start at their mean."""
        values = [self._model.by_name[s].value if isinstance(s, str) else s for s in term.sources]
        means = np.array(values, dtype=float).reshape(-1, len(term.names)).mean(axis=0)
        for name, mean in zip(term.names, means, strict=True):
            self.n_etas += 1
            self.formulas[name] = sum_of([Number(mean), verbatim(f"ETA({self.n_etas})")])
            self.omegas.append(f"$OMEGA {number(INFINITE)} FIX {comment(name)}")

    def _independent(self, term: Term) -> Iterator[Effects]:
        from scipy.sparse.csgraph import connected_components

        if term.family != "gaussian" or term.own_shifts:
            kind = "Python" if term.own_shifts or term.family == "own" else term.family
            refuse(f"the {kind} population model of {', '.join(term.names)}")
        n = len(term.names)
        spreads = [_source(term, n + k) for k in range(len(term.spreads))]
        entries = {(k, k): spreads[k] for k in range(n)}
        pairs = zip(term.pairs, spreads[n:], strict=False)
        entries |= {(j, i): tree for (i, j), tree in pairs if not self._is_zero(tree)}
        if not term.as_variances:
            entries = {
                (i, j): formula("a^2" if i == j else "r * a * b", r=r, a=spreads[i], b=spreads[j])
                for (i, j), r in entries.items()
            }
        linked = np.array([[(i, j) in entries for j in range(n)] for i in range(n)])
        count, labels = connected_components(linked, directed=False)
        for own in (np.flatnonzero(labels == label).tolist() for label in range(count)):
            rows = (tuple(entries.get((i, j), ZERO) for j in own if j <= i) for i in own)
            yield Effects(term, own, tuple(rows))

    def _is_zero(self, tree: Expression) -> bool:
        own = self._model.by_name.get(tree.var()) if isinstance(tree, Name) else None
        return tree == ZERO or (own is not None and own.fixed and own.value == 0)

    def _read(self, omega: Matrix) -> set[str]:
        return {name for row in omega for tree in row for name in names_in(tree)}

    def _is_free(self, tree: Expression) -> bool:
        return any(not self._model.by_name[name].fixed for name in names_in(tree))

    def _is_block(self, effects: Effects) -> bool:
        """Whether ``$OMEGA`` can hold it: all fixed, or all free within a band and unbounded."""
        term, _, omega = effects
        if any(shift.position >= len(term.names) for shift in term.shifts):
            return False
        own = [self._model.by_name[name] for name in self._read(omega)]
        cells = [(i - j, tree) for i, row in enumerate(omega) for j, tree in enumerate(row)]
        width = max(distance for distance, tree in cells if tree != ZERO)
        free = [each for each in own if not each.fixed]
        is_band = len(free) == sum(distance <= width for distance, _ in cells)
        is_bounded = (
            each.lower > 0 or (each.lower, each.upper) not in ((-1, 1), (each.lower, math.inf))
            for each in free
        )
        return not free or (is_band and not any(is_bounded))

    def _add(self, copies: list[Effects], is_block: bool) -> None:
        """ETAs with that covariance, or else standard ones that THETAs scale."""
        n, is_first = len(copies[0].positions), True
        for term, positions, omega in copies:
            rank, count = self._occasions[term.by] if term.by else (ZERO, 1)
            numbers = self.n_etas + 1 + np.arange(count * n).reshape(count, n)
            self.n_etas += numbers.size
            etas = []
            for column in numbers.T:
                own = [verbatim(f"ETA({k})") for k in column]
                cases = (
                    (formula("a == b", a=rank, b=k + 1), eta) for k, eta in enumerate(own) if k
                )
                etas.append(chosen(cases, own[0]))
            names = [term.names[position] for position in positions]
            if not is_block:
                etas = self._scaled(names, omega, etas)
            for name, position, eta, k in zip(names, positions, etas, numbers[0], strict=True):
                mean, link = _source(term, position), LINK_FORMULAS.get(term.links[position])
                if is_block and not term.by and any(names_in(mean)):
                    self.formulas[key := f"<mean of {name}>"], self.mus[key] = mean, f"MU_{k}"
                    mean = Name(key)
                whole = sum_of([mean, eta])
                self.formulas[name] = link[1](whole) if link else whole
            for _ in range(count):
                if not is_block:
                    self.omegas += [f"$OMEGA 1 FIX {comment(name)}" for name in names]
                elif not is_first:
                    self.omegas.append(f"$OMEGA BLOCK({n}) SAME {comment(', '.join(names))}")
                else:
                    self.omegas.append(self._block(names, omega, count * len(copies) > 1))
                    self.blocks.append(self._read(omega))
                    is_first = False

    def _block(self, names: list[str], omega: Matrix, has_copies: bool) -> str:
        cells = [(i, j) for i in range(len(names)) for j in range(i + 1)]
        read = {name: np.float64(self._model.by_name[name].value) for name in self._read(omega)}
        found = Formula([omega[i][j] for i, j in cells], list(read))(*read.values())
        values = dict(zip(cells, map(float, found), strict=True))
        is_free = any(self._is_free(omega[i][j]) for i, j in cells)
        for i, j in sorted(cells, key=lambda cell: cell[0] != cell[1]):
            if is_free and omega[i][j] != ZERO and not values[i, j]:
                values[i, j] = NUDGE * (1 if i == j else math.sqrt(values[i, i] * values[j, j]))
        fixed = "" if is_free else " FIX"
        if len(names) == 1 and not has_copies:
            return f"$OMEGA {number(values[0, 0], DIGITS)}{fixed} {comment(names[0])}"
        rows = (
            f"  {' '.join(number(values[i, j], DIGITS) for j in range(i + 1))} {comment(name)}"
            for i, name in enumerate(names)
        )
        return "\n".join([f"$OMEGA BLOCK({len(names)}){fixed}", *rows])

    def _scaled(self, names: list[str], omega: Matrix, etas: list[Expression]) -> list[Expression]:
        """Standard effects times the Cholesky factor of omega, whose entries become variables."""
        factor: dict[tuple[int, int], Expression] = {}
        for j, i in combinations_with_replacement(range(len(names)), 2):
            rest = omega[i][j]
            for k in range(j):
                rest = formula("c - a * b", c=rest, a=factor[i, k], b=factor[j, k])
            key = f"<root {names[i]} {j + 1}>"
            self.formulas[key] = myokit.Sqrt(rest) if i == j else myokit.Divide(rest, factor[j, j])
            factor[i, j] = Name(key)
        rows = range(len(names))
        return [
            sum_of([myokit.Multiply(factor[i, j], etas[j]) for j in rows[: i + 1]]) for i in rows
        ]


def scale_of(own: Parameter) -> float:
    """What its THETA is multiplied by, to stay well below NONMEM's infinity."""
    size = abs(own.value or 0)
    return 10.0 ** math.floor(math.log10(size)) if size >= INFINITE / 10 else 1.0


def _source(term: Term, position: int) -> Expression:
    """A mean on its link's scale, or a spread, with its shifts."""
    source = term.sources[position]
    first = Name(source) if isinstance(source, str) else Number(source)
    if source in term.typical and term.links[position] in LINK_FORMULAS:
        first = LINK_FORMULAS[term.links[position]][0](first)
    shifts = (own for own in term.shifts if own.position == position)
    return sum_of([first, *(myokit.Multiply(Name(s.parameter), s.covariate) for s in shifts)])


def _initial(own: Parameter, scale: float) -> str:
    lower, value, upper = (x / scale for x in (own.lower, own.value or 0.0, own.upper))
    if own.fixed or lower == upper:
        return f"{number(value, DIGITS)} FIX"
    step = NUDGE * min(abs(value) or 1, upper - lower)
    value = min(max(value, lower + step), upper - step) or step / 2
    parts = [number(x, DIGITS) if x > -INFINITE else "-INF" for x in (lower, value, upper)]
    parts = parts if upper < INFINITE else parts[:2] if lower > -INFINITE else parts[1:2]
    return f"({', '.join(parts)})" if parts[1:] else parts[0]
