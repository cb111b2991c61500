"""Which of PREDPP's routines solves some equations in closed form, if any does."""

from collections import defaultdict
from collections.abc import Collection
from functools import reduce
from itertools import permutations
from typing import NamedTuple

import myokit
from myokit import Name, Number

from chi_pk.model.links import sum_of
from chi_pk.symbolic.description import Description
from chi_pk.symbolic.expressions import Expression, names_in, to_plain

MOST_TERMS = 200
# Each routine's rate constants, with the compartments that they lead from and to. 0 is outside.
_ROUTINES = {
    1: {"K": (1, 0)},
    2: {"KA": (1, 2), "K": (2, 0)},
    3: {"K": (1, 0), "K12": (1, 2), "K21": (2, 1)},
    4: {"KA": (1, 2), "K": (2, 0), "K23": (2, 3), "K32": (3, 2)},
    11: {"K": (1, 0), "K12": (1, 2), "K21": (2, 1), "K13": (1, 3), "K31": (3, 1)},
    12: {"KA": (1, 2), "K": (2, 0), "K23": (2, 3), "K32": (3, 2), "K24": (2, 4), "K42": (4, 2)},
}

# By the factors of a product, each with the power 1 or -1: its coefficient.
Factors = tuple[tuple[Expression, int], ...]
Terms = dict[Factors, float]


class Routine(NamedTuple):
    advan: int
    states: list[str]  # in the order of its compartments
    rates: dict[str, Expression]  # by NM-TRAN's names; none if it takes differential equations

    @property
    def is_general(self) -> bool:
        """Whether it needs a ``$MODEL``."""
        return self.advan not in _ROUTINES


def routine_for(equations: Description, static: Collection[str], has_turns: bool) -> Routine:
    """``static`` has all that holds still between records."""
    states = list(equations.states)
    try:
        flows = _flows(equations, static)
    except ArithmeticError:
        flows = {}
    if not flows:
        return Routine(13, states, {})
    for advan, rates in _ROUTINES.items():
        if has_turns or len(rates) != len(flows) or max(map(max, rates.values())) != len(states):
            continue
        for order in permutations(states):
            place = [None, *order]
            wanted = {name: (place[i], place[j]) for name, (i, j) in rates.items()}
            # A depot is off until its first dose.
            is_filled = "KA" in rates and equations.states[order[0]].initial != Number(0)
            if set(wanted.values()) == set(flows) and not is_filled:
                return Routine(advan, list(order), {n: flows[own] for n, own in wanted.items()})
    place, to = [None, *states], "T" * (len(states) > 8)
    rates = {f"K{place.index(a)}{to}{place.index(b)}": tree for (a, b), tree in flows.items()}
    return Routine(5, states, rates)


def _flows(
    equations: Description, static: Collection[str]
) -> dict[tuple[str | None, str | None], Expression]:
    """The first-order rate constants, or an ``ArithmeticError`` if there is more to it."""
    expanded: dict[str, Terms] = {}

    def terms_of(tree: Expression) -> Terms:
        match tree:
            case Number():
                return _sum({(): tree.eval()})
            case Name() if tree.var() in expanded:
                return expanded[tree.var()]
            case myokit.PrefixMinus():
                return _product({(): -1.0}, terms_of(tree[0]))
            case myokit.Plus():
                return _sum(*map(terms_of, tree))
            case myokit.Minus():
                return _sum(terms_of(tree[0]), terms_of(myokit.PrefixMinus(tree[1])))
            case myokit.Multiply():
                return _product(*map(terms_of, tree))
            case myokit.Divide():
                below = terms_of(tree[1]) if len(terms_of(tree[1])) == 1 else {((tree[1], 1),): 1.0}
                inverse = {tuple((f, -p) for f, p in own): 1 / c for own, c in below.items()}
                return _product(terms_of(tree[0]), inverse)
        return {((tree, 1),): 1.0}

    for name in equations.start_order:
        if name in equations.derived and name not in static:
            expanded[name] = terms_of(equations.derived[name])
    flows: dict[tuple[str | None, str | None], Terms] = defaultdict(dict)
    for target, state in equations.states.items():
        for factors, size in terms_of(state.derivative).items():
            moving = [own for own in factors if not all(n in static for n in names_in(own[0]))]
            rest = tuple(own for own in factors if own not in moving)
            sources = [name for name in equations.states if moving == [(Name(name), 1)]]
            if not sources or any(
                not isinstance(f, Name) and not any(names_in(f)) for f, _ in rest
            ):
                raise ArithmeticError
            flows[sources[0], None] = _sum(flows[sources[0], None], {rest: -size})
            if sources[0] != target:
                flows[sources[0], target] = _sum(flows[sources[0], target], {rest: size})
    if any(size < 0 for terms in flows.values() for size in terms.values()):
        raise ArithmeticError  # as for an effect compartment, which takes no mass
    return {pair: sum_of([*map(_tree, own.items())]) for pair, own in flows.items() if own}


def _sum(*parts: Terms) -> Terms:
    total: Terms = defaultdict(float)
    for factors, size in (pair for part in parts for pair in part.items()):
        total[factors] += size
    if len(total) > MOST_TERMS:
        raise ArithmeticError
    return {factors: size for factors, size in total.items() if size}


def _product(a: Terms, b: Terms) -> Terms:
    def joined(factors: Factors) -> Factors:
        kept: list[tuple[Expression, int]] = []
        for tree, power in sorted(factors, key=lambda own: (-own[1], str(to_plain(own[0])))):
            kept.remove((tree, -power)) if (tree, -power) in kept else kept.append((tree, power))
        return tuple(kept)

    return _sum(*({joined(f + g): x * y} for f, x in a.items() for g, y in b.items()))


def _tree(term: tuple[Factors, float]) -> Expression:
    factors, size = term
    above, below = ([tree for tree, power in factors if power == own] for own in (1, -1))
    above = above if above and size == 1 else [Number(size), *above]
    return reduce(myokit.Divide, below, reduce(myokit.Multiply, above))
