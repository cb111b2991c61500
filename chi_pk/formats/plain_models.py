"""A model as plain data, and back. Only classes that are listed here are ever made."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import myokit
import numpy as np

from chi_pk.components import error, population
from chi_pk.components.mechanistic.base import MechanisticModel
from chi_pk.components.mechanistic.described import DescribedModel
from chi_pk.formats.own_objects import OwnModels, Plain, check_names, own
from chi_pk.kernel.simulator import Settings
from chi_pk.model import parts
from chi_pk.model.dynamics import Dosing, Equations, PythonDynamics
from chi_pk.model.model import Model
from chi_pk.model.prior import Prior
from chi_pk.model.specification import Specification
from chi_pk.symbolic.description import Description
from chi_pk.symbolic.expressions import from_plain, to_plain

_ERRORS: dict[str, Any] = {name: getattr(error, name) for name in error.__all__}
_ERROR_ARGUMENTS: dict[type, tuple[str, ...]] = {
    error.OrdinalErrorModel: ("n_categories",),
    error.StudentTErrorModel: ("df",),
    error.TimeToEventErrorModel: ("hazard", "repeated"),
    error.WeightedGaussianErrorModel: ("power",),
}


def _fields(names: str, **attributes: str) -> dict[str, str]:
    """By each field's name in a file, the attribute that holds it."""
    return {name: name for name in names.split()} | attributes


# The format: its kinds of record, and their fields. These names never change, so a renamed
# attribute is given after them. A field that is added needs a default, which older files get.
RECORDS: dict[str, tuple[type, dict[str, str]]] = {
    "model": (
        Specification,
        _fields("dynamics observations parameters terms mixture priors inputs observed")
        | _fields("from_components units"),
    ),
    "equations": (
        Equations,
        _fields("description output_names parameter_names dosing text")
        | _fields("", outputs="selected", solver="settings"),
    ),
    "solver": (Settings, _fields("solver abs_tol rel_tol")),
    "dosing": (Dosing, _fields("undosed state administration regimen sorts_parameters")),
    "python dynamics": (PythonDynamics, _fields("model inner")),
    "observation": (
        parts.Observation,
        _fields("name distribution arguments prediction truncated repeated requires")
        | _fields("error_parameters component", own_model="own"),
    ),
    "error parameter": (parts.ErrorParameter, _fields("name positive")),
    "parameter": (parts.Parameter, _fields("name value lower upper fixed unit signed")),
    "term": (
        parts.Term,
        _fields("family names sources links by as_variances typical centred shifts")
        | _fields("own_shifts covariates", own_model="own"),
    ),
    "shift": (parts.Shift, _fields("position parameter covariate")),
    "own shifts": (parts.OwnShifts, _fields("model parameters n_kinds")),
    "mixture": (parts.Mixture, _fields("name probabilities")),
    "level": (parts.Level, _fields("column text")),
    "previous": (parts.Previous, _fields("observation exists")),
    "before": (parts.Before, _fields("variable formulas")),
    "occasion": (parts.Occasion, _fields("column")),
}
_KINDS = {made: kind for kind, (made, _) in RECORDS.items()} | {Model: "model"}


def plain_model(model: Model) -> Plain:
    """All of a model. A user's own objects are only named."""
    # Where a user's error model only draws in its own way, it is the component too.
    each = (o.changed(component=None) if o.own is not None else o for o in model.observations)
    names = {"individual_names": model.individual_names, "comments": _plain(model.comments)}
    return _plain(model.changed(observations=tuple(each))) | names


def model_from(plain: Plain, models: OwnModels) -> Model:
    """The inverse of ``plain_model``."""
    model = Model.of(_value(plain, models))
    if isinstance(dynamics := model.dynamics, PythonDynamics) and dynamics.inner:
        DescribedModel.__init__(dynamics.model, dynamics.inner)  # It brings only its code.
    check_names(model.individual_names, plain["individual_names"])
    return model.changed(
        observations=tuple(map(_with_component, model.observations)),
        comments=_value(plain["comments"], models),
    )


def plain_error(model: Any) -> Plain:
    """An error model's class and its arguments."""
    kind = type(model)
    is_patched = any(callable(getattr(kind, name, None)) for name in vars(model))
    if is_patched or _ERRORS.get(kind.__name__) is not kind:
        return own(model)
    plain = {name: getattr(model, name) for name in _ERROR_ARGUMENTS.get(kind, ())}
    if kind is error.TruncatedErrorModel:
        plain = {"error_model": plain_error(model.get_error_model()), "lower": model.get_lower()}
    return {"class": kind.__name__} | plain


def error_from(plain: Plain, models: OwnModels) -> Any:
    """The inverse of ``plain_error``."""
    if "own" in plain:
        return models.take(plain)
    arguments = {name: value for name, value in plain.items() if name != "class"}
    if "error_model" in arguments:
        arguments["error_model"] = error_from(arguments["error_model"], models)
    return _ERRORS[plain["class"]](**arguments)


def _with_component(observation: parts.Observation) -> parts.Observation:
    """With its error model's parameters under the names that they have in the model."""
    component = observation.component or observation.own
    names = [each.name for each in observation.error_parameters]
    if component is not None and (component.get_parameter_names() or []) != names:
        with suppress(NotImplementedError):
            component.set_parameter_names(names)
    return observation.changed(component=component) if observation.distribution else observation


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float | np.generic):
        return value
    if kind := _KINDS.get(type(value)):
        fields = RECORDS[kind][1].items()
        return {"kind": kind} | {name: _plain(getattr(value, held)) for name, held in fields}
    if isinstance(value, tuple | list):
        return [_plain(item) for item in value]
    kind, content = _content(value)
    return {"kind": kind, "content": content}


def _content(value: Any) -> tuple[str, Any]:
    match value:
        case Mapping():
            return "mapping", {key: _plain(item) for key, item in value.items()}
        case myokit.Expression():
            return "formula", to_plain(value)
        case Description():
            return "description", value.json
        case Prior():
            from chi_pk.formats.plain_priors import plain_prior

            return "prior", {"names": list(value.names), "density": plain_prior(value.density)}
        case error.ErrorModel():
            return "error model", plain_error(value)
        case MechanisticModel() | population.PopulationModel() | population.CovariateModel():
            return "own", own(value)
    raise TypeError(f"The format has no record for a {type(value).__name__}.")


def _value(plain: Any, models: OwnModels) -> Any:
    if isinstance(plain, list):
        return tuple(_value(item, models) for item in plain)
    if not isinstance(plain, dict):
        return plain
    content = plain.get("content", {})
    match plain["kind"]:
        case "mapping":
            return {key: _value(item, models) for key, item in content.items()}
        case "formula":
            return from_plain(content)
        case "description":
            return Description.from_json(content)
        case "prior":
            from chi_pk.formats.plain_priors import prior_from

            return Prior(tuple(content["names"]), prior_from(content["density"], models))
        case "error model":
            return error_from(content, models)
        case "own":
            return models.take(content)
    made, fields = RECORDS[plain["kind"]]
    return made(**{held: _value(plain[n], models) for n, held in fields.items() if n in plain})
