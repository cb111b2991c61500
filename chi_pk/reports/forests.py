"""The part of a report on how covariates move the parameters and the exposure."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import pandas as pd

from chi_pk.data.regimen import Regimen
from chi_pk.plots import forest_figure
from chi_pk.plots.page import Part, Section
from chi_pk.results.covariate_ratios import has_covariates
from chi_pk.results.study_tables import StudyTables

_DOSE = {  # How a dose's cells read.
    "AMT": "{} {amount}",
    "CMT": "into {}",
    "RATE": "at a rate of {}",
    "DUR": "over {} {time}",
    "TIME": "at {} {time}",
    "II": "and every {} {time}",
    "ADDL": "for {} more doses",
    "SS": "at steady state",
}


def forest_parts(
    effects_of: Callable[..., pd.DataFrame], exposure: Any, tables: StudyTables
) -> list[Part]:
    """``effects_of`` is ``covariate_effects``. A mistake in ``exposure`` shows at once."""

    def parameters() -> Section:
        if not has_covariates(tables.likelihood) or (effects := effects_of()).empty:
            return Section("", "No covariate moves a typical value in this model.")
        text = (
            "Each covariate is changed alone, to its 5th and 95th percentile or to its other "
            "categories. The reference subject has each one's middle value in the data, or its "
            "commonest category."
        )
        return _forest(text, effects, tables, "Covariate effects")

    parts: list[Part] = [("Covariate effects", parameters)]
    if exposure is None:
        return parts
    choices = dict(exposure) if isinstance(exposure, Mapping) else {"regimen": exposure}
    if not isinstance(choices.get("regimen"), Regimen):
        raise ValueError("exposure must be a Regimen, or keywords of covariate_effects with one.")
    section = _exposure(effects_of(**choices), choices, tables)
    return [*parts, ("", lambda: section)]


def _exposure(effects: pd.DataFrame, choices: Mapping[str, Any], tables: StudyTables) -> Section:
    """The forest plot of a table of ``covariate_effects`` that has these keywords."""
    if effects.empty:
        return Section("", "No covariate moves the exposure in this model.")
    units = {"amount": tables.units.get("AMT", ""), "time": tables.units.get("TIME", "")}
    span = "the last dosing interval"
    if (window := choices.get("window")) is not None:
        span = f"the time from {window[0]:g} to {window[1]:g} {units['time']}".strip()
    usual = dict(zip(effects["covariate"], effects["reference"], strict=True))
    text = (
        f"The exposure to {choices.get('variable') or tables.outputs[0]} over {span}, under "
        f"{'; '.join(_doses(choices['regimen'], units))}. auc is the area under the curve, peak "
        "its highest value, and trough its last. Each covariate is changed alone, in a subject "
        f"with no random effects and with {', '.join(f'{n} {_text(usual[n])}' for n in usual)}."
    )
    return _forest(text, effects, tables, "Covariate effects on exposure")


def _forest(text: str, effects: pd.DataFrame, tables: StudyTables, caption: str) -> Section:
    text += " The shade is 0.8 to 1.25."
    if effects["lower"].isna().all():
        text += " There are no standard errors, and so no intervals."
    return Section("", text, figure=forest_figure(effects, tables.units), caption=caption)


def _doses(regimen: Regimen, units: Mapping[str, str]) -> Iterator[str]:
    for cells in regimen.dose_cells:
        cells["TIME"] = ", ".join(map(_text, cells["TIME"]))
        if cells.get("RATE") == 0:
            del cells["RATE"]
        words = (
            own.format(_text(cells[key]), **units) for key, own in _DOSE.items() if key in cells
        )
        yield " ".join(own.strip() for own in words)


def _text(value: Any) -> str:
    return value if isinstance(value, str) else f"{value:.4g}"
