"""The fields of a model, which its text is read into and written from."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

from chi_pk.model.dynamics import Dynamics
from chi_pk.model.frozen import Frozen
from chi_pk.model.parts import Inputs, Mixture, Observation, Parameter, Term
from chi_pk.model.prior import Prior
from chi_pk.symbolic.expressions import Expression

POOLED = "Pooled "


@dataclass(frozen=True)
class Specification(Frozen):
    """A population's parameters give each subject its own, and those give its observations.

    The *individual-level* parameters are those of the dynamics, and then the observations' error
    parameters. Each is in a term, or is the mixture's class, or is itself one of ``parameters``.
    """

    dynamics: Dynamics
    observations: tuple[Observation, ...]  # in the order of DVID
    parameters: tuple[Parameter, ...]  # The free ones, in this order, are a fit's estimates.
    terms: tuple[Term, ...] = ()
    mixture: Mixture | None = None
    priors: tuple[Prior, ...] = ()
    inputs: Inputs = field(default_factory=dict)
    observed: Mapping[str, Expression] = field(default_factory=dict)  # formulas of observed values
    # Whether components built it. Results then show the individual-level parameters themselves,
    # and a population model can be set on them.
    from_components: bool = False
    units: Mapping[str, str] = field(default_factory=dict)  # those that were set, by name

    def __hash__(self) -> int:
        return hash((self.parameters, self.dynamics.description))

    @cached_property
    def by_name(self) -> dict[str, Parameter]:
        """The population parameters."""
        return {parameter.name: parameter for parameter in self.parameters}

    @property
    def free_names(self) -> list[str]:
        """The names of the population parameters that are not fixed."""
        return [parameter.name for parameter in self.parameters if not parameter.fixed]

    @property
    def is_hierarchical(self) -> bool:
        """Whether it has a population model. Without one, all subjects share all parameters."""
        return bool(self.terms or self.mixture)

    @property
    def estimate_names(self) -> list[str]:
        """``free_names``, as results show them: beside any term, components pool the rest."""
        if not (self.from_components and self.terms):
            return self.free_names
        return [POOLED + name if name in self.shared else name for name in self.free_names]

    @cached_property
    def individual_names(self) -> list[str]:
        """The names of all individual-level parameters."""
        errors = (own.name for each in self.observations for own in each.error_parameters)
        return [*self.dynamics.parameters, *errors]

    @cached_property
    def shared(self) -> dict[str, Parameter]:
        """The population parameters that are individual-level ones too, and in no term."""
        sources = {name for term in self.terms for name in term.parameters}
        return {name: own for name, own in self.by_name.items() if name not in sources}

    def expressions(self) -> Iterator[Expression]:
        """All that are outside the dynamics."""
        for each in self.observations:
            yield from each.arguments
            yield from (tree for tree in (each.prediction, each.requires) if tree is not None)
        yield from self.observed.values()
        yield from self.mixture.probabilities if self.mixture else ()

    def mapped(self, change: Callable[[Expression], Expression]) -> Self:
        """With each of ``expressions`` changed."""

        def optional(tree: Expression | None) -> Expression | None:
            return None if tree is None else change(tree)

        observations = tuple(
            each.changed(
                arguments=tuple(map(change, each.arguments)),
                prediction=optional(each.prediction),
                requires=optional(each.requires),
            )
            for each in self.observations
        )
        observed = {name: change(tree) for name, tree in self.observed.items()}
        if mixture := self.mixture:
            mixture = mixture.changed(probabilities=tuple(map(change, mixture.probabilities)))
        return self.changed(observations=observations, observed=observed, mixture=mixture)
