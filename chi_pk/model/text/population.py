"""Reading ``parameter(...)``, ``random(...)`` and ``prior(...)``."""

import ast
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import combinations

import numpy as np

from chi_pk.model.links import LINKS
from chi_pk.model.parts import Parameter, Shift, Source, Term
from chi_pk.model.prior import Prior
from chi_pk.model.text.prior_calls import read_prior
from chi_pk.model.text.statements import (
    Call,
    flag_of,
    is_call,
    is_none,
    items_of,
    line,
    name_of,
    number_of,
    text_in,
)
from chi_pk.names import suggestion
from chi_pk.symbolic.expressions import Expression

_ROUNDING = 1e-10  # An estimate may lie on the edge of the valid matrices.
_BY_PARAMETERS = ("mean", "sd", "correlation", "link")


def entry_order(n: int) -> list[int]:
    """For a lower triangle by rows, each entry's place among the variances and then the pairs."""
    places = {pair: n + k for k, pair in enumerate(combinations(range(n), 2))}
    return [places.get((column, row), row) for row in range(n) for column in range(row + 1)]


class Population:
    """The population parameters, terms and priors, as far as they have been read."""

    def __init__(self) -> None:
        self.declared: dict[str, Parameter] = {}
        self.omegas: list[Parameter] = []
        self.terms: list[Term] = []
        self._sources: dict[str, int] = {}  # 0 for a mean or slope, 1 an SD, 2 a correlation
        self._priors: list[tuple[int, Prior]] = []  # with their lines

    def declare(self, name: str, call: Call) -> None:
        """``name = parameter(...)``."""
        self.declared[name] = self._parameter(name, call, -math.inf)

    def add_prior(self, number: int, prior: Prior) -> None:
        self._priors.append((number, prior))

    def add_block(self, call: Call, column: Callable[[ast.expr], Expression]) -> None:
        """``a, b ~ random(...)``. ``column`` reads a formula of the data's columns."""
        call.check_keywords(["by", "fixed", "prior", *_BY_PARAMETERS])
        given = {name: tree for name, tree in call.keywords.items() if not is_none(tree)}
        by = name_of(given.pop("by"), "by") if "by" in given else None
        if given.keys().isdisjoint(_BY_PARAMETERS):
            self._add_variances(call, Term.random(call.names, by), given)
        elif call.arguments or given.keys() - _BY_PARAMETERS:
            raise ValueError(
                "with sd=, give random no variances, and put fixed= and prior= on the parameters"
            )
        else:
            self.terms.append(self._of_parameters(call.names, by, given, column))

    def priors(self, parameters: Sequence[Parameter]) -> tuple[Prior, ...]:
        """In the order of the parameters. That of a fixed one has no effect, and is left out."""
        fixed = {own.name for own in parameters if own.fixed}
        known: dict[str, Source] = {own.name: own.name for own in parameters}
        for term in (term for term in self.terms if term.family == "gaussian"):
            known |= {name: own for name, own in _other_names(term) if name not in known}
        places, lines = {name: i for i, name in enumerate(known)}, dict[Source, int]()
        kept = []
        for number, prior in self._priors:
            with line(number):
                for name in prior.names:
                    if not isinstance(known.get(name), str):
                        raise ValueError(f"{name} is no parameter.{suggestion(name, list(known))}")
                    if first := lines.get(known[name]):
                        raise ValueError(f"{name} already has a prior, on line {first}")
                    lines[known[name]] = number
                held = [name for name in prior.names if known[name] in fixed]
                if 0 < len(held) < len(prior.names):
                    raise ValueError(f"{min(held)} is fixed, so it cannot share a joint prior")
                kept += [] if held else [prior]
        return tuple(sorted(kept, key=lambda prior: places[prior.names[0]]))

    def _parameter(self, name: str, call: Call, least: float) -> Parameter:
        given = call.bound(["value"], "lower", "upper", "fixed", "unit", "prior")
        value = number_of(given["value"], f"the value of {name}") if "value" in given else None
        lower, upper = (
            number_of(given[end], f"{end} of {name}", finite=False) if end in given else usual
            for end, usual in (("lower", least), ("upper", math.inf))
        )
        lower, fixed = max(lower, least), flag_of(given.get("fixed"), "fixed")
        if not lower < upper:
            raise ValueError(f"{name} has no values between lower={lower:g} and upper={upper:g}")
        if value is None and fixed:
            raise ValueError(f"{name} is fixed, so it needs a value")
        if value is not None and not lower <= value <= upper:
            raise ValueError(f"{name} is {value:g}, outside its bounds {lower:g} and {upper:g}")
        if "prior" in given:
            self.add_prior(call.line, read_prior((name,), given["prior"]))
        unit = text_in(given["unit"], "unit") if "unit" in given else ""
        is_signed = "lower" in given and lower == -math.inf
        return Parameter(name, value, lower, upper, fixed, unit, is_signed)

    def _add_variances(self, call: Call, term: Term, given: Mapping[str, ast.expr]) -> None:
        n, sources = len(term.names), term.parameters
        if call.arguments and len(call.arguments) != len(sources):
            raise ValueError(
                f"the block of {', '.join(term.names)} takes omega's lower triangle by rows, which "
                f"is {len(sources)} value{'s' * (n > 1)} and not {len(call.arguments)}"
            )
        trees = dict(zip(entry_order(n), call.arguments, strict=False))
        entries = [
            self._entry(name, trees.get(k), call.line, 0.0 if k < n else -math.inf)
            for k, name in enumerate(sources)
        ]
        if flag_of(given.get("fixed"), "fixed"):
            entries = [own.changed(fixed=True) for own in entries]
        _check_block(term.names, entries)
        if "prior" in given:
            self.add_prior(call.line, read_prior(tuple(sources), given["prior"]))
        self.terms.append(term)
        self.omegas += entries

    def _entry(self, name: str, tree: ast.expr | None, number: int, least: float) -> Parameter:
        """A number, ``None``, ``fixed(number)`` or a whole ``parameter(...)``."""
        if tree is None or is_none(tree):
            return Parameter(name, lower=least)
        if is_call(tree, "parameter"):
            return self._parameter(name, Call.of(number, tree), least)
        if fixed := is_call(tree, "fixed"):
            tree = Call.of(number, tree).bound(["value"]).get("value")
        if isinstance(tree, ast.Name) and tree.id in self.declared:
            raise ValueError(f"random takes numbers. If {tree.id} is an SD, write sd={tree.id}")
        value = None if tree is None else number_of(tree, name)
        if value is not None and value < least:
            raise ValueError(f"{name} is a variance, so cannot be {value:g}")
        return Parameter(name, value, least, fixed=fixed)

    def _of_parameters(
        self,
        names: tuple[str, ...],
        by: str | None,
        given: Mapping[str, ast.expr],
        column: Callable[[ast.expr], Expression],
    ) -> Term:
        """A block whose SDs, correlations and means are declared parameters or numbers."""
        n, lists = len(names), {word: items_of(given.get(word)) for word in _BY_PARAMETERS}
        for word, items in lists.items():
            wanted = n * (n - 1) // 2 if word == "correlation" else n
            if len(items) != wanted and (items or word == "sd"):
                raise ValueError(f"{word} needs {wanted} values here, not {len(items)}")
        links = tuple(name_of(item, "link") for item in lists["link"]) or ("identity",) * n
        for link in (link for link in links if link not in LINKS):
            raise ValueError(f"{link} is no link; there are {', '.join(LINKS)}")
        if by and (lists["mean"] or lists["link"]):
            raise ValueError("effects with by= have no mean or link")
        means = lists["mean"] or [ast.Constant(0.0)] * n
        sources, shifts, typical = list[Source](), list[Shift](), list[str]()
        for position, tree in enumerate([*means, *lists["sd"], *lists["correlation"]]):
            slopes = list[Shift]()
            while position < 2 * n and (slope := self._slope(tree)):
                tree, parameter, covariate = slope
                slopes.insert(0, Shift(position, parameter, column(covariate)))
            match tree:
                case ast.Call(ast.Name(link), [ast.Name() as value]) if position < n:
                    if link != links[position]:
                        raise ValueError(f"a mean is a parameter, or the {links[position]} of one")
                    tree = value
                    typical.append(name_of(value, "a mean"))
            sources.append(self._source(tree, min(position // n, 2)))
            shifts += slopes
        values = [self.declared[own].value if isinstance(own, str) else own for own in sources]
        if any(sd is not None and sd < 0 for sd in values[n : 2 * n]) and not shifts:
            raise ValueError(f"an SD of {', '.join(names)} is negative")
        _check_matrix(names, [1.0] * n, values[2 * n :] or [0.0] * (n * (n - 1) // 2))
        fields = {"typical": tuple(typical), "shifts": tuple(shifts)}
        return Term("gaussian", names, tuple(sources), links, by).changed(**fields)

    def _slope(self, tree: ast.expr) -> tuple[ast.expr, str, ast.expr] | None:
        """The parts of ``rest + parameter * covariate``."""
        match tree:
            case ast.BinOp(rest, ast.Add(), ast.BinOp(ast.Name() as slope, ast.Mult(), covariate)):
                return rest, str(self._source(slope)), covariate
        return None

    def _source(self, tree: ast.expr, role: int = 0) -> Source:
        if not isinstance(tree, ast.Name):
            return number_of(tree, "an entry that is no parameter's name")
        if (name := name_of(tree, "an entry")) not in self.declared:
            raise ValueError(f"{name} is no declared parameter.{suggestion(name, self.declared)}")
        if name in self._sources and not (role and self._sources[name] == role):
            raise ValueError(
                f"{name} is already part of a block, and only an SD or a correlation can be shared"
            )
        self._sources[name] = role
        return name


def _other_names(term: Term) -> Iterator[tuple[str, Source]]:
    """What else a block's sources go by, on the same scale or on another."""
    for name, link, mean in zip(term.names, term.links, term.sources, strict=False):
        yield name, mean
        if mean in term.typical:
            yield f"{link}({mean})", mean
    entries = zip(Term.random(term.names).parameters, term.spreads, strict=False)
    for position, (name, source) in enumerate(entries):
        yield name, source
        if term.as_variances:
            word = "SD" if position < len(term.names) else "Correlation"
            yield name.replace("Omega", word, 1), source


def _check_block(names: Sequence[str], entries: Sequence[Parameter]) -> None:
    variances, covariances = entries[: len(names)], entries[len(names) :]
    for own in (own for own in entries if own.fixed and own.value is None):
        raise ValueError(f"{own.name} is fixed, so it needs a value")
    for own, pair in zip(covariances, combinations(variances, 2), strict=True):
        if own.fixed and own.value and not all(variance.fixed for variance in pair):
            raise ValueError(
                f"{own.name} can be fixed only at 0, or together with both variances. To fix a "
                "correlation, write random(sd=[...], correlation=[...])"
            )
    _check_matrix(names, [own.value for own in variances], [own.value for own in covariances])


def _check_matrix(
    names: Sequence[str], diagonal: Sequence[float | None], pairs: Sequence[float | None]
) -> None:
    """Refuse what no covariance matrix has, as far as the values are given."""
    n = len(names)
    matrix = np.diag(np.array(diagonal, dtype=float))
    matrix[np.triu_indices(n, 1)] = matrix.T[np.triu_indices(n, 1)] = np.array(pairs, dtype=float)
    sds = np.sqrt(matrix.diagonal())
    scales = np.outer(sds, sds)
    is_valid = not (abs(matrix) > scales * (1 + _ROUNDING)).any()
    if is_valid and not np.isnan(matrix).any():
        is_valid = np.linalg.eigvalsh(matrix / np.where(scales > 0, scales, 1))[0] > -_ROUNDING
    if not is_valid:
        raise ValueError(
            f"the block of {', '.join(names)} is no covariance matrix: its covariances are too "
            "large for its variances. The values are omega's lower triangle, by rows"
        )
