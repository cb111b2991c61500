"""Problems saved in format 1, which held the components. They are built into a model again.

Its settings, estimates, error models and priors are as in format 2. So is the order of an
estimate's columns.
"""

from contextlib import suppress
from typing import Any

from chi_pk.components import builder, population
from chi_pk.components.mechanistic.compiled import model_of
from chi_pk.components.population.composed import joined
from chi_pk.data.conventions import Conventions
from chi_pk.formats.own_objects import OwnModels, Plain, check_names
from chi_pk.formats.plain_data import CONVENTIONS, fields_of, study_from
from chi_pk.formats.plain_models import error_from
from chi_pk.kernel.simulator import Settings
from chi_pk.likelihood.study import Study
from chi_pk.model import edits
from chi_pk.model.dynamics import Dosing, Equations
from chi_pk.model.model import Model
from chi_pk.model.prior import Prior
from chi_pk.symbolic.description import Description
from chi_pk.symbolic.equations import read_equations

_SIMPLE_POPULATIONS: dict[str, Any] = {
    "GaussianModel": population.GaussianModel,
    "HeterogeneousModel": population.HeterogeneousModel,
    "LogitNormalModel": population.LogitNormalModel,
    "LogNormalModel": population.LogNormalModel,
    "MultivariateGaussianModel": population.MultivariateGaussianModel,
    "MultivariateLogNormalModel": population.MultivariateLogNormalModel,
    "PooledModel": population.PooledModel,
    "TruncatedGaussianModel": population.TruncatedGaussianModel,
}


def problem_from(plain: Plain, models: OwnModels) -> tuple[Model, Study]:
    """The model and the data, with the parameters under the names and in the order they had."""
    study = data_from(plain["data"])
    model = individual_level(plain, models)
    if "population" in plain:
        spread = _population(plain["population"], models)
        model = builder.with_population(model, spread, len(study.table.ids))
    if occasions := plain.get("occasions"):
        model = edits.with_occasions(model, occasions["column"], occasions["names"])
        sds = {term.names[0]: term.parameters[0] for term in model.terms if term.by}
        model = edits.with_fixed(model, {sds[name]: sd for name, sd in occasions["fixed"].items()})
    check_names(model.estimate_names, plain["names"])
    if "prior" in plain:
        from chi_pk.formats.plain_priors import prior_from

        prior = Prior(tuple(plain["names"]), prior_from(plain["prior"], models))
        model = model.changed(priors=(prior,))
    return model, study


def individual_level(plain: Plain, models: OwnModels) -> Model:
    """The model before a population model or occasions were set."""
    errors = [error_from(each, models) for each in plain["errors"]]
    model = builder.build(_mechanistic(plain["mechanistic"], models), errors)
    check_names(model.individual_names, plain["individual_names"])
    return edits.with_fixed(model, plain["fixed"])


def fixed_values(plain: Plain) -> list[float]:
    """All values that are fixed in a problem or a part of it, whatever their names."""
    held = [plain[key] for key in ("population", "occasions", "model") if key in plain]
    inner = (value for part in (*held, *plain.get("parts", ())) for value in fixed_values(part))
    return [*dict(plain.get("fixed", {})).values(), *inner]


def data_from(plain: Plain) -> Study:
    """The data, under the conventions that gave the saved numbers."""
    renamed = {ours: their for their, ours in plain["reading"]["aliases"].items()}
    long = plain.get("long_format")
    return study_from(
        {
            "columns": plain["columns"],
            "conventions": fields_of(Conventions.of_format_1(plain["locf"]), CONVENTIONS),
            "cells": plain["reading"] | {"rows": plain["rows"]},
            "repeated": [],
            "reading": plain.get("further_tables", {"columns": renamed}),
            "labels": {name: plain[name] for name in ("output_labels", "covariate_labels")},
            "long_format": long and long | {"conventions": {"format_1": True}},
        }
    )


def _mechanistic(plain: Plain, models: OwnModels) -> Any:
    if "own" in plain:
        return models.take(plain)
    dosing = None
    if stored := plain.get("dosing"):
        route, regimen = stored["administration"], stored["regimen"]
        dosing = Dosing(
            Description.from_json(stored["without_depot"]),
            stored["state"],
            route and (route["compartment"], route["direct"]),
            None if regimen is None else tuple(map(tuple, regimen)),
            sorts_parameters=plain["class"] != "EquationModel",
        )
    equations = Equations(
        Description.from_json(plain["description"]),
        tuple(plain["outputs"]),
        plain["output_names"],
        plain["parameter_names"],
        Settings(**plain["solver"]),
        dosing,
        _text(plain.get("equations"), dosing.undosed) if dosing else None,
    )
    return model_of(equations)


def _text(text: str | None, description: Description) -> str | None:
    """The equations as typed. The description holds, so a text that means anything else goes."""
    arguments = description.covariates, tuple(description.networks.items())
    with suppress(ValueError):
        return text if text and read_equations(text, *arguments) == description else None
    return None


def _population(plain: Plain, models: OwnModels) -> Any:
    if "own" in plain:
        return models.take(plain)
    if "parts" in plain:
        return joined([_population(part, models) for part in plain["parts"]], plain["places"])
    if "fixed" in plain:
        reduced = population.ReducedPopulationModel(_population(plain["model"], models))
        names = reduced.get_parameter_names()
        reduced.fix_parameters({names[index]: value for index, value in plain["fixed"]})
        return reduced
    if "covariates" in plain:
        inner, own = _population(plain["model"], models), plain["effects"]
        linear = population.LinearCovariateModel(len(plain["covariates"]))
        model = population.CovariatePopulationModel(inner, models.take(own) if own else linear)
        model.set_covariate_names(plain["covariates"])
        with suppress(NotImplementedError):  # A user's selection may be the only one.
            model.set_population_parameters(plain["selected"])
    else:
        kind = _SIMPLE_POPULATIONS[plain["class"]]
        model = kind(len(plain["dims"]), plain["dims"], **plain["options"])
        model.set_n_ids(plain["n_ids"])
    model.set_parameter_names(plain["names"])
    return model
