"""What each population parameter means."""

from itertools import combinations
from typing import NamedTuple

from chi_pk.likelihood.population.plan import Plan, Term


class Role(NamedTuple):
    """The part that one θ plays.

    ``kind`` is ``"mean"``, ``"sd"`` or ``"correlation"`` for Gaussian-family dimensions, all on
    the link scale; ``"pooled"``; ``"heterogeneous"``; ``"location"`` or ``"scale"`` for a truncated
    Gaussian; ``"effect"`` for a covariate's coefficient; or ``"other"`` in a user's own model.
    """

    kind: str
    dims: tuple[int, ...]  # Two for a correlation; several for a shared SD or a user's model.
    shifted: bool = False  # Covariates act on it, so it is an intercept.
    acts_on: str | None = None  # For a linear effect: the kind that it is added to,
    covariate: int | None = None  # and the column that it multiplies.


def roles_of(plan: Plan) -> list[Role]:
    """The role of each source: of θ, then of the plan's constants."""
    roles = [Role("other", ())] * (plan.n_parameters + len(plan.constants))
    for term in plan.terms:
        own = _own_roles(term)
        if effect := term.effect:
            if effect.targets is None:
                shifted = list(range(effect.n_kinds * len(term.dims)))
                effects = [Role("effect", tuple(term.dims))] * len(effect.sources)
            else:
                shifted = [position for position, _ in effect.targets]
                effects = [
                    Role("effect", own[position].dims, False, own[position].kind, column)
                    for position, column in effect.targets
                ]
            for source, role in zip(effect.sources, effects, strict=True):
                roles[source] = role
            own = [role._replace(shifted=i in shifted) for i, role in enumerate(own)]
        for source, role in zip(term.sources, own, strict=True):
            # Occasions share their sources. A correlation is told by its first pair.
            dims = roles[source].dims + role.dims
            roles[source] = role._replace(dims=dims[:2] if role.kind == "correlation" else dims)
    return roles


def _own_roles(term: Term) -> list[Role]:
    if term.family == "own":
        return [Role("other", tuple(term.dims))] * len(term.sources)
    kinds = {
        "gaussian": ["mean", "sd"],
        "truncated": ["location", "scale"],
        "pooled": ["pooled"],
        "heterogeneous": ["heterogeneous"] * (len(term.sources) // len(term.dims)),
    }[term.family]
    roles = [Role(kind, (dim,)) for kind in kinds for dim in term.dims]
    if len(roles) < len(term.sources):
        roles += [Role("correlation", pair) for pair in combinations(term.dims, 2)]
    return roles
