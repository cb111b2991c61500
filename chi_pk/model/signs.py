"""Which parameters a model's equations need to be positive.

A wrong guess would bend a fit as badly as a negative volume does, so each rule asks for a form that
leaves no doubt. States count as amounts, which are not negative. A covariate may have any sign.
"""

import math
from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import pairwise

from chi_pk.model.distributions import DISTRIBUTIONS
from chi_pk.model.products import (
    Inliner,
    Product,
    Tree,
    expanded,
    is_sum,
    names_of,
    operator_of,
    product_of,
    summands,
    terms_of,
)
from chi_pk.model.specification import Specification
from chi_pk.symbolic.description import Description
from chi_pk.symbolic.expressions import Expression, reached

_NEVER_NEGATIVE = ("Exp", "Expit", "Phi", "Abs", "Sqrt", "Power")
_OF_POSITIVES = ("Log", "Log10", "Sqrt", "Logit")
_SIGMOIDS = ("Exp", "Expit", "Tanh", "Phi", "Erf")

Laws = tuple[tuple[str, tuple[Expression, ...]], ...]  # distributions, with their arguments


def positive_parameters(model: Specification) -> list[str]:
    """Their individual-level names. A value or a bound below 0 shows that there is no need."""
    dynamics, description = model.dynamics, model.dynamics.description
    if description is None:
        return []
    keys = dynamics.keys
    signed = {name for name, value in zip(keys, dynamics.defaults, strict=True) if value < 0}
    signed |= {
        name
        for name, own in model.shared.items()
        if own.signed or (own.value or 0) < 0 or -math.inf < own.lower < 0 or own.upper <= 0
    }
    effects = {
        name
        for term in model.terms
        for name, mean, link in zip(term.names, term.sources, term.links, strict=False)
        if mean == 0.0 and link == "identity" and not model.from_components
    }
    laws = [(own.distribution, own.arguments) for own in model.observations if own.distribution]
    laws += [("categorical", model.mixture.probabilities)] if model.mixture else []
    found = _needed(
        description,
        tuple(laws),
        tuple(model.observed.items()),
        tuple(model.expressions()),
        *(frozenset(keys[name] for name in own if name in keys) for own in (signed, effects)),
    )
    return [name for name, key in keys.items() if key in found]


@lru_cache(maxsize=256)
def _needed(
    description: Description,
    laws: Laws,
    observed: tuple[tuple[str, Expression], ...],
    roots: tuple[Expression, ...],
    signed: frozenset[str],
    effects: frozenset[str],
) -> frozenset[str]:
    states, derived = description.states, {**description.derived, **dict(observed)}
    formulas = [tree for own in states.values() for tree in (own.derivative, own.initial)]
    modifiers = [tree for own in states.values() for tree in own.modifiers.values()]
    read = reached([*formulas, *modifiers, *roots], derived)
    order = [name for name in (*description.start_order, *dict(observed)) if name in read]
    inline = Inliner(derived, order)
    needs = _Needs(description, signed, effects)
    # The SBML reader gives each compartment's size this name.
    needs.found |= {key for key in needs.parameters if key.endswith(".size")}
    for tree in (*map(inline, (*formulas, *modifiers, *roots)), *inline.large.values()):
        needs.scan(tree)
    derivatives = {name: inline(own.derivative) for name, own in states.items()}
    for tree in (tree for own in states.values() for tree in own.dose_modifiers.values()):
        needs.need(inline(tree))
    for name, arguments in laws:
        needs.of_distribution(name, [*map(inline, arguments)], derivatives)
    needs.of_flows(derivatives)
    return frozenset(needs.found)


class _Needs:
    """Gathers in ``found`` those of the ``parameters`` that must be positive."""

    def __init__(self, description: Description, signed: frozenset[str], effects: frozenset[str]):
        self.parameters, self._effects = set(description.parameters) - signed - effects, effects
        self._states, self._covariates = set(description.states), set(description.covariates)
        self.found: set[str] = set()
        self._scanned: set[Tree] = set()

    def need(self, tree: Tree) -> None:
        """This is not negative. Of a sum that says nothing, unless the rest are random effects."""
        terms = [(sign, term) for sign, term in summands(tree) if term not in self._effects]
        if len(terms) == 1 and terms[0][0] > 0:
            self._need_product(product_of(terms[0][1]))

    def scan(self, tree: Tree, in_sigmoid: bool = False) -> None:
        """Divisors, and what logarithms, roots and powers are taken of."""
        if (operator := operator_of(tree)) is None or tree in self._scanned:
            return
        self._scanned.add(tree)
        operands = tree[1:]
        if operator in ("Multiply", "Divide"):
            product = product_of(tree)
            operands = product.above + product.below
            # The width in expit((x - x50) / width) is negative for a curve that falls.
            if not (in_sigmoid and any(map(is_sum, product.above))):
                self._of_divisors(product)
        elif operator in _OF_POSITIVES or (operator == "Power" and not _is_whole(tree[2])):
            self.need(tree[1])
        for operand in operands:
            self.scan(operand, in_sigmoid or operator in _SIGMOIDS)

    def of_distribution(
        self, name: str, arguments: list[Tree], derivatives: Mapping[str, Tree]
    ) -> None:
        """The arguments that a distribution needs to be positive, or to rise."""
        law = DISTRIBUTIONS[name]
        if law.kind == "event":
            for tree in (derivatives.get(arguments[0], arguments[0]), *arguments[1:]):
                self.need(tree)
        elif "cutpoint1" in law.arguments:
            for before, after in pairwise([*summands(tree)] for tree in arguments[1:]):
                steps = [term for term in after if term not in before]
                if len(after) - len(before) == len(steps) == 1 and steps[0][0] > 0:
                    self.need(steps[0][1])
        elif law.has_tails:
            is_located = law.kind == "continuous" and law.support == "any number"
            for position, tree in enumerate(arguments):
                if position == 1 and law.kind == "continuous":
                    self._need_spread(tree, arguments[0])
                elif position or not is_located:
                    self.need(tree)

    def of_flows(self, derivatives: Mapping[str, Tree]) -> None:
        """The rate constants of flows between states, and out of one."""

        def opens(tree: Tree) -> bool:
            return not (self._is_modifier(tree) or self._states.isdisjoint(names_of(tree)))

        terms = {
            state: [
                Product(sign).times(term)
                for sign, tree in summands(whole)
                for term in expanded(tree, opens)
            ]
            for state, whole in derivatives.items()
        }
        gains: dict[str, list[tuple[str, set[Tree]]]] = {state: [] for state in terms}
        for state, own in terms.items():
            # What reacts with a state is as sure a flow as what arrives in it.
            for term in (term for term in own if term.sign > 0 or state in self._sources(term)):
                for source in self._sources(term) - {state}:
                    gains[source].append((state, set(term.above)))
        losses = []
        for state, own in terms.items():
            parts = [
                (part, {target for target, gain in gains[state] if set(part.above) <= gain})
                for term in own
                if state in self._sources(term)
                for part in self._parted(term, [gain for _, gain in gains[state]])
            ]
            # Terms that differ only in their coefficients are one flow, whose rate is a sum.
            flows = [(targets, self._kinetics(part)) for part, targets in parts]
            # Those of a group alone leave the others as the whole rate of everyone else.
            always = [flow for flow, (part, _) in zip(flows, parts, strict=True) if _is_on(part)]
            is_alone = sum(part.sign > 0 or not targets for part, targets in parts) == 1
            for flow, (part, targets) in zip(flows, parts, strict=True):
                if part.sign > 0 or always.count(flow) > _is_on(part):
                    continue
                if targets:
                    self._need_product(part._replace(sign=1), with_covariates=True)
                else:
                    losses.append((part._replace(sign=1), is_alone))
        for term, is_alone in losses:
            self._of_loss(term, is_alone)

    def _kinetics(self, term: Product) -> list[set[Tree]]:
        """The factors and the divisors by which it depends on the states."""
        return [{own for own in side if names_of(own) & self._states} for side in term[1:]]

    def _of_loss(self, term: Product, is_alone: bool) -> None:
        """One that another state or a covariate scales is an effect, which may have any sign."""
        scales = [own for own in term.above if not self._amounts_in(own)]
        read = set().union(*(names_of(own) for own in scales if not self._is_modifier(own)))
        is_clearance = not self.parameters.isdisjoint(term.below)
        is_effect = read & self._states or (read & self._covariates and not is_clearance)
        unknown = self.parameters.intersection(scales) - self.found
        if len(scales) == len(term.above) - 1 and len(unknown) < 2 and (is_alone or not is_effect):
            self._need_product(term, with_covariates=is_alone and is_clearance)

    def _parted(self, term: Product, gains: list[set[Tree]]) -> list[Product]:
        """``(CL + Q) * x`` as its two flows, if all but one of them arrive in other states."""
        for factor in filter(is_sum, term.above):
            others = term._replace(above=tuple(own for own in term.above if own != factor))
            parts = [others.times(own) for own in terms_of(factor)]
            n_lost = sum(not any(set(own.above) <= gain for gain in gains) for own in parts)
            if n_lost < 2 and not self._is_modifier(factor):
                return parts
        return [term]

    def _sources(self, term: Product) -> set[str]:
        return set().union(*map(self._amounts_in, term.above))

    def _amounts_in(self, factor: Tree) -> set[str]:
        """The state that a factor is, or is a power of; or those that both its branches read."""
        if operator_of(factor) == "If":
            return self._states & names_of(factor[2]) & names_of(factor[3])
        return self._states.intersection(product_of(_base(factor)).above)

    def _of_divisors(self, product: Product) -> None:
        # The lambda in (x^lambda - 1) / lambda makes no pole.
        shapes = set().union(*(names_of(own) for own in product.above if operator_of(own)))
        for divisor in product.below:
            if is_sum(divisor):
                self._of_saturation(terms_of(divisor), product.above)
            if divisor not in shapes:
                self.need(_base(divisor))

    def _of_saturation(self, terms: list[Product], above: Iterable[Tree]) -> None:
        """EC50 in ``C / (EC50 + C)``, and K in ``K * C / (1 + K * C)``."""
        if any(term.sign < 0 for term in terms):
            return
        unknown = []
        for term in terms:
            if term.above and set(term.above) <= set(above):
                self._need_product(term, with_covariates=True)
            elif any(own in self.parameters or operator_of(own) == "If" for own in term.above):
                unknown.append(term)
        drivers = {own for term in terms if term not in unknown for own in term.above}
        is_driven = drivers & set(above) or any(map(self._amounts_in, drivers))
        if len(unknown) == 1 and is_driven and not self._sources(unknown[0]):
            self._need_product(unknown[0])

    def _need_spread(self, tree: Tree, prediction: Tree) -> None:
        """The parts of a residual SD or variance, such as ``add`` and ``prop * f``."""
        tree = _without(tree, prediction)
        if operator_of(tree) == "If":
            for branch in tree[2:]:
                self._need_spread(branch, prediction)
            return
        product = product_of(tree)
        roots = [own[1] for own in product.above if operator_of(own) == "Sqrt"]
        for whole in (tree, *roots):
            terms = terms_of(whole)
            squares = [own[1] for term in terms for own in term.above if _is_square(own)]
            n_constant = sum(self.parameters.issuperset(term.above) for term in terms)
            # Of two constants one is an effect, and of three terms one may be a covariance.
            is_simple = n_constant < 2 and len(terms) < 3
            if is_simple and all(term.sign > 0 and self._is_plain(term) for term in terms):
                for term in terms:
                    self._need_product(term)
            for base in squares:
                self.need(base)

    def _need_product(self, product: Product, with_covariates: bool = False) -> None:
        if product.sign > 0 and self._is_plain(product, with_covariates):
            self.found |= self.parameters.intersection(product.above)
            for factor in product.above:
                if operator_of(factor) == "If" and not self._amounts_in(factor):
                    self.need(factor[2])
                    self.need(factor[3])
                elif is_sum(factor):
                    self.need(factor)

    def _is_plain(self, product: Product, with_covariates: bool = False) -> bool:
        """Whether only its parameters can change its sign."""

        def is_plain(factor: Tree) -> bool:
            if isinstance(factor, str):
                is_allowed = with_covariates and factor in self._covariates
                return is_allowed or factor in self.parameters or factor in self._states
            if self._amounts_in(factor):
                return True
            if operator_of(factor) == "If":  # With a branch of 0, it marks a group's effect.
                branches = [*map(product_of, factor[2:])]
                return all(own.sign > 0 and self._is_plain(own) for own in branches)
            if is_sum(factor) and not self._is_modifier(factor):
                return sum(term not in self._effects for _, term in summands(factor)) == 1
            return is_sum(factor) or operator_of(factor) in _NEVER_NEGATIVE

        def is_plain_divisor(factor: Tree) -> bool:
            is_total = is_sum(factor) and all(term.sign > 0 for term in terms_of(factor))
            return is_total or factor in self._covariates or is_plain(factor)

        return all(map(is_plain, product.above)) and all(map(is_plain_divisor, product.below))

    def _is_modifier(self, tree: Tree) -> bool:
        """Whether it is 1 plus an effect, which scales a rate and is meant to keep its sign."""
        return (1, 1.0) in summands(tree) and not self._covariates.issuperset(names_of(tree))


def _base(factor: Tree) -> Tree:
    return factor[1] if operator_of(factor) == "Power" else factor


def _is_on(term: Product) -> bool:
    return all(operator_of(own) != "If" or 0.0 not in own[2:] for own in term.above)


def _is_whole(exponent: Tree) -> bool:
    terms = [term for _, term in summands(exponent)]
    return all(isinstance(term, float) and term.is_integer() for term in terms)


def _is_square(factor: Tree) -> bool:
    return operator_of(factor) == "Power" and factor[2] == 2


def _without(tree: Tree, prediction: Tree) -> Tree:
    """With a size that is not negative in place of the prediction."""
    if tree == prediction:
        return ("Abs", 1.0)
    if operator_of(tree) is None:
        return tree
    return (tree[0], *(_without(operand, prediction) for operand in tree[1:]))
