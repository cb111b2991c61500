"""Observations' arguments, parted into what the solver gives and what NumPy makes of that.

The solver gives the prediction, and any other part of an argument that reads states, time, a
covariate or a parameter of the dynamics. The parameters that are left, such as a residual SD, cost
the solver no sensitivity.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import myokit

from chi_pk.model.dependence import is_name, of_states
from chi_pk.model.distributions import DISTRIBUTIONS, Distribution, Event, Normal, prediction_of
from chi_pk.model.distributions.composed import Composed
from chi_pk.model.distributions.own import OwnDistribution
from chi_pk.model.distributions.truncated import Truncated
from chi_pk.model.dynamics import Dynamics, Equations
from chi_pk.model.model import Model
from chi_pk.model.parts import Observation, Previous, value_key
from chi_pk.symbolic.expressions import KERNEL_ONLY, Expression, as_condition, as_number, reached
from chi_pk.symbolic.formula import Formula

_PREDICTION = "<prediction>"
_MOST_FURTHER = 6  # More outputs would cost more than the sensitivities that they save.
_SOLVED, _LEFT = 1, 2  # what a tree reads, as bits: of the solver's, and of NumPy's


class Measurement(NamedTuple):
    """How one output is observed.

    The distribution's arguments are the prediction, the ``further`` outputs of the solver, the
    individual-level ``parameters``, and any ``previous`` values.
    """

    distribution: Distribution
    further: tuple[int, ...]
    parameters: tuple[str, ...]
    observation: Observation
    hazard: int | None = None  # the solver's output that an exact event needs
    previous: tuple[Previous, ...] = ()

    @property
    def title(self) -> str:
        """What messages call it."""
        component = self.observation.component or self.observation.own
        return type(component).__name__ if component else str(self.observation.distribution)


class Parting:
    """A model's measurements, and its dynamics with the outputs that they need.

    Attributes:
        dynamics: Its outputs are the predictions and then the rest. Its first ``n_mechanistic``
            parameters are those that move them.
        scored: A measurement for each observation. The data's previous values are covariates.
        drawn: The same, but with previous values left to NumPy, so that each draw can follow the
            last; empty where previous values act on a state or a hazard, which needs a new solve.
    """

    def __init__(self, model: Model):
        description = model.dynamics.description
        self._model, self._own = model, {} if description is None else description.derived
        self._derived = {**self._own, **model.observed}
        # Components' arguments read no variable but the prediction.
        self._order = (
            () if description is None or model.from_components else description.start_order
        )
        self._outputs: list[str] = []
        self._added: dict[str, Expression] = {}
        predictions = [prediction_of(each) for each in model.observations]
        for tree in predictions:
            self._outputs.append(self._variable(tree))
        self._left = self._residual_parameters(predictions)
        pairs = list(zip(model.observations, predictions, strict=True))
        before = list(self._outputs), dict(self._added)
        self.scored = self.drawn = [self._measurement(*pair) for pair in pairs]
        if max(len(own.further) for own in self.scored) > _MOST_FURTHER:
            (self._outputs, self._added), self._left = before, self._error_parameters()
            self.scored = self.drawn = [self._measurement(*pair) for pair in pairs]
        previous = {key: own for key, own in model.inputs.items() if isinstance(own, Previous)}
        if previous and description is not None:
            events = (each.arguments[0] for each in model.observations if _is_event(each))
            if not reached([*of_states(description), *events], self._derived).isdisjoint(previous):
                self.drawn = []
            else:
                self.drawn = [
                    own
                    if reached(each.arguments, self._derived).isdisjoint(previous)
                    else self._measurement(each, None, previous)
                    for each, own in zip(model.observations, self.scored, strict=True)
                ]
        self.dynamics = self._dynamics()
        self.n_mechanistic = len(set(self.dynamics.parameters) - set(self._left.values()))

    def _error_parameters(self) -> dict[str, str]:
        errors = (own for each in self._model.observations for own in each.error_parameters)
        return {own.name: own.name for own in errors}

    def _residual_parameters(self, predictions: list[Expression]) -> dict[str, str]:
        """By key, the names of the parameters that the solver need not know."""
        model, description = self._model, self._model.dynamics.description
        left = self._error_parameters()
        if model.from_components or description is None:
            return left
        trees = [*self._derived.values(), *model.expressions()]
        calls = [node for tree in trees for node in tree.walk() if isinstance(node, KERNEL_ONLY)]
        hazards = [each.arguments[-1] for each in model.observations if _is_event(each)]
        needed = reached([*of_states(description), *predictions, *calls, *hazards], self._derived)
        # An effect that no observation reads is no error parameter, which some methods refuse.
        effects = {name for term in model.terms for name in term.names}
        needed |= effects - reached(model.expressions(), self._derived)
        for own in description.weight_slices.values():
            needed.update(list(description.parameters)[own])
        return {key: name for name, key in model.dynamics.keys.items() if key not in needed} | left

    def _measurement(
        self,
        each: Observation,
        prediction: Expression | None,
        previous: Mapping[str, Previous] | None = None,
    ) -> Measurement:
        if each.distribution is None:
            names = tuple(own.name for own in each.error_parameters)
            return Measurement(OwnDistribution(each.own), (), names, each)
        if _is_event(each):
            hazard = self._output(each.arguments[1]) if each.arguments[1:] else None
            return Measurement(Event(each.repeated), (), (), each, hazard)
        value, previous = value_key(each.name), previous or {}
        left = frozenset({*self._left, value, *previous})
        parted = _parted_alone(each.arguments, each.requires, prediction, left)
        if parted is None:
            parted = _Parted(self._derived, self._order, prediction, left, self._output)
            parted.rewrite(each.arguments, each.requires)
        arguments, requires = parted.arguments, parted.requires
        read = parted.read | {own.name for own in each.error_parameters}
        keys = [key for key in self._left if key in read]
        inputs = (_PREDICTION, *parted.further, *keys, *previous, value)
        law = each.distribution, each.truncated
        distribution = composed(*law, arguments, requires, inputs, tuple(parted.derived.items()))
        names = tuple(self._left[key] for key in keys)
        further = tuple(parted.further.values())
        return Measurement(distribution, further, names, each, None, tuple(previous.values()))

    def _output(self, tree: Expression) -> int:
        """The position of an output of the solver that gives this."""
        if (key := self._variable(tree)) not in self._outputs:
            self._outputs.append(key)
        return self._outputs.index(key)

    def _variable(self, tree: Expression) -> str:
        description = self._model.dynamics.description
        if description is None or is_name(tree, description.states) or is_name(tree, self._own):
            return tree.var()
        key = f"<argument {len(self._added) + 1}>"
        key = next((own for own, other in self._added.items() if other == tree), key)
        self._added[key] = tree
        return key

    def _dynamics(self) -> Dynamics:
        dynamics = self._model.dynamics
        if not isinstance(dynamics, Equations):
            is_same = self._outputs == dynamics.outputs
            return dynamics if is_same else _with_hazards(dynamics, self._outputs)
        description = dynamics.description
        if self._added or not self._left.keys().isdisjoint(description.parameters):
            listed = sorted(description.parameters.items(), key=lambda pair: pair[0] in self._left)
            derived = {**description.derived, **self._added}
            description = replace(description, parameters=dict(listed), derived=derived)
        return dynamics.changed(description=description, selected=tuple(self._outputs))


def _with_hazards(dynamics: Dynamics, outputs: list[str]) -> Dynamics:
    try:
        return dynamics.with_outputs(outputs)
    except (ValueError, KeyError) as error:
        raise ValueError(
            f"The hazards {outputs[len(dynamics.outputs) :]} must be variables that the "
            "mechanistic model's set_outputs takes."
        ) from error


class _Parted:
    """Rewrites one observation's arguments over the prediction and ``further`` outputs."""

    def __init__(
        self,
        formulas: Mapping[str, Expression],
        order: Sequence[str],
        prediction: Expression | None,
        left: Collection[str],
        output: Callable[[Expression], int],
    ):
        self._formulas, self._prediction, self._left = formulas, prediction, left
        self._output = output
        self.further: dict[str, int] = {}
        self.derived: dict[str, Expression] = {}
        self._reads: dict[str, int] = {}
        self._waiting: list[str] = []  # variables that are read, but not yet rewritten
        for name in order:  # In this order, a long chain of variables needs no deep recursion.
            self._bits(myokit.Name(name))

    def rewrite(self, arguments: Sequence[Expression], requires: Expression | None) -> None:
        """Set ``arguments``, ``requires`` and the names that the first ``read``."""
        self.arguments = tuple(map(self.rewritten, arguments))
        self.requires = None if requires is None else self.rewritten(requires)
        while self._waiting:
            if (name := self._waiting.pop()) not in self.derived:
                self.derived[name] = self.rewritten(self._formulas[name])
        self.read = reached(self.arguments, self.derived)

    def rewritten(self, tree: Expression) -> Expression:
        if self._prediction is not None and tree == self._prediction:
            return myokit.Name(_PREDICTION)
        if self._bits(tree) == _SOLVED:
            position = self._output(as_number(tree))
            self.further[key := f"<output {position}>"] = position
            is_condition = isinstance(tree, myokit.Condition)
            return as_condition(myokit.Name(key)) if is_condition else myokit.Name(key)
        if isinstance(tree, myokit.Name | myokit.Number):
            self._waiting += [tree.var()] if is_name(tree, self._formulas) else []
            return tree
        return type(tree)(*map(self.rewritten, tree))

    def _bits(self, tree: Expression) -> int:
        if self._prediction is not None and tree == self._prediction:
            return _LEFT
        if isinstance(tree, KERNEL_ONLY):
            return _SOLVED
        if not isinstance(tree, myokit.Name):
            bits = 0
            for operand in tree:
                bits |= self._bits(operand)
            return bits
        if (name := tree.var()) not in self._reads and name in self._formulas:
            self._reads[name] = self._bits(self._formulas[name])
        return self._reads.get(name, _LEFT if name in self._left else _SOLVED)


@lru_cache(maxsize=256)
def _parted_alone(
    arguments: tuple[Expression, ...],
    requires: Expression | None,
    prediction: Expression | None,
    left: frozenset[str],
) -> _Parted | None:
    """Arguments that need nothing more of the dynamics, and so are the same in every model."""
    parted = _Parted({}, (), prediction, left, lambda _: 0)
    parted.rewrite(arguments, requires)
    return None if parted.further else parted


def _is_event(observation: Observation) -> bool:
    return DISTRIBUTIONS.get(observation.distribution or "") is Event


@lru_cache(maxsize=256)
def composed(
    name: str,
    truncated: float | None,
    arguments: tuple[Expression, ...],
    requires: Expression | None,
    inputs: tuple[str, ...],
    derived: tuple[tuple[str, Expression], ...] = (),
) -> Distribution:
    """A distribution in the ``inputs``, of which the last is the observed value."""
    inner: Any = DISTRIBUTIONS[name].of(len(arguments))
    if truncated is not None:
        assert isinstance(inner, Normal)
        inner = Truncated(inner, truncated)
    if requires is None and arguments == tuple(map(myokit.Name, inputs[:-1])):
        return inner
    condition = None if requires is None else Formula([requires], inputs, dict(derived))
    return Composed(inner, Formula(arguments, inputs, dict(derived)), condition)
