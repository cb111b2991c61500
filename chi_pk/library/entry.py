"""What a library model's SBML file says."""

import functools
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from chi_pk.library.files import folder, look_up
from chi_pk.symbolic.description import Description

KINDS = ("pk", "pd", "pkpd")  # the folders


@dataclass(frozen=True)
class Entry:
    """A model's notes, and how it is meant to be used."""

    name: str
    kind: str
    title: str
    description: str
    reference: str
    time_unit: str
    route: str | None  # the state that doses enter
    input: str | None  # the parameter that a PK model's concentration replaces
    outputs: tuple[str, ...]
    legend: dict[str, tuple[str, str]]  # the unit and meaning of each SBML id


@functools.cache
def model_paths() -> dict[str, Path]:
    """Every model's file, by name."""
    return {path.stem: path for kind in KINDS for path in sorted((folder() / kind).glob("*.xml"))}


@functools.cache
def read_entry(name: str) -> Entry:
    """Read a model's file without building the model."""
    path = look_up(name, model_paths(), "model")
    model = ElementTree.parse(path).getroot()[0]

    def all_of(tag: str) -> list[dict[str, str]]:
        return [element.attrib for element in model.iterfind(f".//{{*}}{tag}")]

    def note(role: str) -> str:
        return " ".join(model.findtext(f".//{{*}}p[@class='{role}']", "").split())

    units = {"dimensionless": "1"} | {unit["id"]: unit["name"] for unit in all_of("unitDefinition")}
    legend = {
        part["id"]: (units[part.get("units") or part["substanceUnits"]], part["name"])
        for part in (*all_of("compartment"), *all_of("species"), *all_of("parameter"))
    }
    (use,) = all_of("library")
    return Entry(
        name=name,
        kind=path.parent.name,
        title=model.attrib["name"],
        description=note("description"),
        reference=note("reference"),
        time_unit=units[model.attrib["timeUnits"]],
        route=use.get("route"),
        input=use.get("input"),
        outputs=tuple(use["outputs"].split()),
        legend=legend,
    )


@functools.cache
def read_description(name: str) -> Description:
    """A model's equations. Models that share them share a kernel and a batch."""
    from chi_pk.symbolic.sbml.reader import read_sbml

    return read_sbml(look_up(name, model_paths(), "model"))
