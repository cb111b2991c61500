"""Between population models, which go by position, and a ``Model``'s terms, which go by name."""

import contextlib
import copy
from typing import Any

import myokit

from chi_pk.components import population as classes
from chi_pk.components.population import PopulationModel, ReducedPopulationModel
from chi_pk.components.population.composed import joined
from chi_pk.components.population.flattening import plan_of
from chi_pk.likelihood.population import plan as planned
from chi_pk.model.model import Model
from chi_pk.model.parts import OwnShifts, Parameter, Shift, Term
from chi_pk.ownership import is_users

# By link, and by whether there are correlations.
_GAUSSIAN = {
    ("identity", False): classes.GaussianModel,
    ("log", False): classes.LogNormalModel,
    ("logit", False): classes.LogitNormalModel,
    ("identity", True): classes.MultivariateGaussianModel,
    ("log", True): classes.MultivariateLogNormalModel,
}
_OTHERS = {
    "pooled": classes.PooledModel,
    "heterogeneous": classes.HeterogeneousModel,
    "truncated": classes.TruncatedGaussianModel,
}


def terms_of(population: PopulationModel, dims: list[str]) -> tuple[list[Term], list[Parameter]]:
    """The model's terms over these dimensions, and its parameters with those that are fixed."""
    plan, covariates = plan_of(population), population.get_covariate_names()
    names = population.get_parameter_names()
    pairs = list(zip(plan.constant_names, plan.constants, strict=True))
    sources = [*names, *(name or value for name, value in pairs)]
    fixed = {name: value for name, value in pairs if name is not None}
    while isinstance(population, ReducedPopulationModel) and not is_users(
        population, "compute_log_likelihood"
    ):
        population = population.get_population_model()
        names = population.get_parameter_names()
    listed = set(names)
    names = [*names, *(name for name in fixed if name not in listed)]
    parameters = [Parameter(name, fixed.get(name), fixed=name in fixed) for name in names]
    return [_named(term, dims, sources, covariates) for term in plan.terms], parameters


def _named(term: planned.Term, dims: list[str], sources: list[Any], covariates: list[str]) -> Term:
    shifts, own_shifts, effect = list[Shift](), None, term.effect
    if effect and effect.targets is None:
        slopes = tuple(sources[source] for source in effect.sources)
        own_shifts = OwnShifts(effect.model, slopes, effect.n_kinds)
    elif effect:
        for source, (position, column) in zip(effect.sources, effect.targets or (), strict=True):
            shifts.append(Shift(position, sources[source], myokit.Name(covariates[column])))
    return Term(
        term.family,
        tuple(dims[dim] for dim in term.dims),
        tuple(sources[source] for source in term.sources),
        tuple(link.name for link in term.links),
        centred=term.centred,
        shifts=tuple(shifts),
        own=term.model,
        own_shifts=own_shifts,
        covariates=tuple(covariates[i] for i in (effect.columns if effect else term.columns)),
    )


def rebuilt(model: Model, dims: list[str]) -> PopulationModel | None:
    """A new population model over ``dims`` that has the model's terms, if the classes can."""
    names = [name for term in model.terms for name in term.names]
    if not model.from_components or not names or sorted(names) != sorted(dims):
        return None
    parts = [part for term in model.terms if (part := _component(term)) is not None]
    if len(parts) < len(model.terms):
        return None
    whole = parts[0] if len(parts) == 1 and names == dims else None
    whole = whole or joined(parts, [dims.index(name) for name in names])
    own = (model.by_name[name] for term in model.terms for name in term.parameters)
    if fixed := {each.name: each.value for each in own if each.fixed}:
        whole = ReducedPopulationModel(whole)
        whole.fix_parameters(fixed)
    found, wanted = (
        [term.changed(own=None, own_shifts=bool(term.own_shifts)) for term in terms]
        for terms in (terms_of(whole, dims)[0], model.terms)
    )
    return whole if found == wanted else None


def _component(term: Term) -> PopulationModel | None:
    n, part = len(term.names), copy.deepcopy(term.own)
    if term.family == "gaussian":
        kind = _GAUSSIAN.get((term.links[0], len(term.sources) > 2 * n))
        if kind is None or term.by:
            return None
        part = kind(n, term.names, term.centred)
    elif term.family != "own":
        part = _OTHERS[term.family](n, term.names)
        part.set_n_ids(len(term.sources) // n if term.family == "heterogeneous" else 1)
    if term.family != "own":
        ends = zip(term.sources, part.dims_of_parameters(), strict=True)
        part.set_parameter_names([str(name).removesuffix(f" {dim}") for name, dim in ends])
    if term.own_shifts:
        return _with_own_shifts(part, term.own_shifts.model)
    if term.shifts and term.covariates:
        linear = classes.LinearCovariateModel(len(term.covariates), term.covariates)
        part = classes.CovariatePopulationModel(part, linear)
        part.set_population_parameters([divmod(own.position, n) for own in term.shifts])
    return part


def _with_own_shifts(part: PopulationModel, shifts: classes.CovariateModel) -> PopulationModel:
    whole = classes.CovariatePopulationModel(part, shifts)
    with contextlib.suppress(NotImplementedError):  # Its selection cannot be changed.
        whole.set_population_parameters(
            list(zip(*shifts.get_set_population_parameters(), strict=True))
        )
    return whole
