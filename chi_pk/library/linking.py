"""Joins PK and PD models into one."""

import math
from collections.abc import Iterable
from dataclasses import replace

import myokit

from chi_pk.components.mechanistic.compiled import PKPDModel, SBMLModel
from chi_pk.library.models import ModelLibrary
from chi_pk.library.notation import SECONDS
from chi_pk.model.dynamics import Dosing, Equations
from chi_pk.names import suggestion
from chi_pk.symbolic.description import Description
from chi_pk.symbolic.expressions import TIME
from chi_pk.symbolic.joining import join_descriptions

_INPUT, _PLASMA = "global.drug_concentration", "central.drug_concentration"


def join(
    pk: str | SBMLModel,
    *pd: str | SBMLModel,
    concentration: str | None = None,
    replaces: str = _INPUT,
    time_unit: str | None = None,
    scale: float | None = None,
) -> PKPDModel:
    """A new model in which ``pk`` drives the first PD model, and each PD model the next.

    A model is a library name or any compiled model. The result has the route, regimen and clock
    of ``pk``. Its parameters are those of each model in turn, in that model's own units. Its
    outputs are those of ``pk``, then those of the last PD model.

    :param concentration: The variable of ``pk`` that drives; by default its only output.
    :param replaces: The parameter or covariate of the last PD model that is driven.
    :param time_unit: ``"s"``, ``"min"``, ``"h"``, ``"d"`` or ``"week"``, if ``pk`` declares none.
    :param scale: Multiplies the concentration, in place of the conversion of its unit.

    >>> join("one_compartment_first_order", "effect_compartment", "emax").outputs()
    ['central.drug_concentration', 'global.effect']
    """
    if not pd:
        raise ValueError("Give at least one PD model after the PK model.")
    if scale is not None and not 0 < scale < math.inf:
        raise ValueError(f"The scale must be a positive number, not {scale}.")
    first, *others = map(_equations_of, (pk, *pd))
    driver = _driver(first, concentration)
    described = _with_time_unit(first.description, time_unit)
    # The model without the depot of an indirect route, for a later change of route.
    dosing = first.dosing or Dosing(first.description)
    undosed = _with_time_unit(dosing.undosed, time_unit)
    parameter_names = dict(first.parameter_names)
    for position, part in enumerate(others, 1):
        is_last = position == len(others)
        link = part.description, driver, _driven(part, replaces if is_last else _INPUT), scale
        described, names = join_descriptions(described, *link)
        if driver in undosed.states or driver in undosed.derived:
            undosed, _ = join_descriptions(undosed, *link)
        else:
            undosed = described  # The depot drives the effect, so it has to stay.
        parameter_names |= {names[key]: name for key, name in _given_names(part).items()}
        if not is_last:
            driver, scale = names[_only_output(part, part.selected)], None

    effects = {names.get(part.key(name), part.key(name)): name for name in part.selected}
    output_names = dict(first.output_names) | {
        key: part.output_names[name]
        for key, name in effects.items()
        if part.output_names.get(name, name) not in (name, part.key(name))
    }
    settings, dosing = first.settings._replace(solver="auto"), dosing.changed(undosed=undosed)
    joined = Equations(described, (), {}, parameter_names, settings, dosing)
    joined = joined.with_outputs([*first.selected, *effects]).changed(output_names=output_names)
    model = PKPDModel.of(joined)
    for listed in (model.parameters(), model.outputs()):
        if repeated := {name for name in listed if listed.count(name) > 1}:
            raise ValueError(f"Two of the models use the name {min(repeated)!r}. Rename one.")
    return model


def _equations_of(model: str | SBMLModel) -> Equations:
    if isinstance(model, str):
        model = ModelLibrary().get(model)
    if not isinstance(model, SBMLModel) or not isinstance(
        equations := model.as_dynamics(), Equations
    ):
        raise TypeError(
            "Only library names and models made from SBML or equations can be joined, not a "
            f"{type(model).__name__}. Fix parameters after joining."
        )
    return equations


def _given_names(model: Equations) -> dict[str, str]:
    """The names that the user has given to parameters, by key."""
    parameters = model.description.parameters
    return {k: name for k, name in model.parameter_names.items() if name != parameters[k].label}


def _driver(pk: Equations, name: str | None) -> str:
    """The key of the variable that drives."""
    description = pk.description
    if name is None:
        # A state is an amount as often as not, so it drives only when it is named.
        derived = [output for output in pk.selected if pk.key(output) in description.derived]
        if not derived and _PLASMA in description.derived:
            return _PLASMA
        return _only_output(pk, derived)
    variables = [*description.states, *description.derived]
    keys = {alias: key for alias, key in description.aliases.items() if key in variables}
    keys |= {key: key for key in variables}
    keys |= dict(zip(pk.outputs, map(pk.key, pk.selected), strict=True))
    if name not in keys:
        raise ValueError(f"The PK model has no variable {name!r}.{suggestion(name, keys)}")
    return keys[name]


def _only_output(model: Equations, outputs: Iterable[str]) -> str:
    keys = set(map(model.key, outputs))
    if len(keys) != 1:
        raise ValueError(
            f"It is not clear what should drive the effect: the outputs are {model.outputs}."
            " Join one PD model at a time, and name the variable with concentration=."
        )
    return keys.pop()


def _driven(pd: Equations, name: str) -> str:
    """The key of the parameter or covariate that is driven."""
    if pd.dosing and pd.dosing.regimen:
        raise ValueError("The PD model has doses, which would be lost. Give the PK model first.")
    description = pd.description
    keys = dict(zip(pd.parameters, description.parameters, strict=True))
    keys = {shown: key for shown, key in keys.items() if key == description.parameters[key].label}
    keys |= {key: key for key in (*keys.values(), *description.covariates)}
    for candidate in (name, description.aliases.get(name)):
        if candidate in keys:
            return keys[candidate]
    raise ValueError(
        f"The PD model has no parameter or covariate {name!r}. Say which of {list(keys)} is the "
        "concentration with replaces=, and give this model last."
    )


def _with_time_unit(description: Description, name: str | None) -> Description:
    if name is None:
        return description
    if name not in SECONDS:
        raise ValueError(f"The time unit must be one of {list(SECONDS)}, not {name!r}.")
    text = f"s ({SECONDS[name]})"
    declared = myokit.parse_unit(description.units.get(TIME, text))
    if any(declared.exponents()) and not myokit.Unit.close(declared, myokit.parse_unit(text)):
        raise ValueError(f"The PK model counts time in {declared}, not {name!r}. Omit time_unit.")
    return replace(description, units={**description.units, TIME: text})
