"""What SBML cannot say, kept in an annotation: names, order, covariates and dose modifiers.

Other programs ignore it and find the same equations.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any
from xml.etree.ElementTree import Element, SubElement

import myokit

from chi_pk.symbolic.description import DOSE_MODIFIERS, Description, Parameter
from chi_pk.symbolic.expressions import AtStart, names_in, substituted

NAMESPACE = "urn:chi-pk:sbml:1"


def annotation(
    description: Description,
    ids: Mapping[str, str],
    modifiers: Mapping[tuple[str, str], str],
    frozen: Iterable[str],
) -> Element:
    """The annotation, given the ids of the keys, of each (state, modifier) and of start values."""
    wrapper = Element("annotation")
    record = SubElement(wrapper, "model", xmlns=NAMESPACE)
    for key in description.states:
        SubElement(record, "state", id=ids[key], key=key)
    for key, parameter in description.parameters.items():
        SubElement(record, "parameter", id=ids[key], key=key, label=parameter.label)
    for key in description.covariates:
        SubElement(record, "covariate", id=ids[key], key=key)
    for key in description.derived:
        SubElement(record, "derived", id=ids[key], key=key)
    for (state, kind), name in modifiers.items():
        SubElement(record, "modifier", id=name, state=ids[state], kind=kind)
    for name in frozen:  # Without this, one that uses a covariate would follow it.
        SubElement(record, "frozen", id=name)
    for alias, key in description.aliases.items():
        SubElement(record, "alias", id=ids[key], name=alias)
    return wrapper


def restored(description: Description, root: Element) -> Description:
    """The description of a file as its annotation, if it has one, says that it was exported.

    The file may have been edited since. A name for an id that is gone is passed over.
    """
    record = root.find(f"{{*}}model/{{*}}annotation/{{{NAMESPACE}}}model")
    if record is None:
        return description

    def entries(kind: str, *fields: str) -> list[Any]:
        """For each entry of a kind, the key that its id was read as, and the fields."""
        return [
            [description.aliases[entry.attrib["id"]], *(entry.attrib[name] for name in fields)]
            for entry in record.iterfind(f"{{{NAMESPACE}}}{kind}")
            if entry.attrib["id"] in description.aliases or kind == "modifier"
        ]

    try:
        kinds = ("state", "parameter", "covariate", "derived")
        keys = {old: new for kind in kinds for old, new in entries(kind, "key")}
        labels = dict(entries("parameter", "label"))
        covariates = [old for (old,) in entries("covariate") if old in description.parameters]
        aliases = {name: old for old, name in entries("alias", "name")}
        states, derived = dict(description.states), dict(description.derived)
        for (key,) in entries("frozen"):
            if key in derived and not isinstance(derived[key], AtStart):
                derived[key] = AtStart(derived[key])
        used = {name for tree in description.expressions() for name in names_in(tree)}
        for holder, name, kind in entries("modifier", "state", "kind"):
            if kind not in DOSE_MODIFIERS:
                raise KeyError(kind)
            state = states[key := description.aliases[name]]
            formula = myokit.Name(holder) if holder in used else derived.pop(holder)
            states[key] = replace(state, modifiers={**state.modifiers, kind: formula})
    except KeyError as error:
        raise ValueError(
            f"The annotation {NAMESPACE} does not fit the model at {error}. Mend or remove it."
        ) from None

    def new(key: str) -> str:
        return keys.get(key, key)

    def in_order(found: Mapping[str, object]) -> list[str]:
        return [key for key in dict.fromkeys([*keys, *found]) if key in found]

    every = {*states, *description.parameters, *derived}
    if len(set(map(new, every))) < len(every):
        raise ValueError(f"The annotation {NAMESPACE} gives a name twice. Mend or remove it.")
    names = {old: myokit.Name(key) for old, key in keys.items()}
    description = replace(description, states=states, derived=derived)
    fields = description.mapped(lambda tree: substituted(tree, names))
    aliases = {**description.aliases, **aliases}
    return Description(
        states={new(key): fields["states"][key] for key in in_order(states)},
        parameters={
            new(key): Parameter(labels.get(key, old.label), old.default)
            for key in in_order(description.parameters)
            if key not in covariates
            for old in [description.parameters[key]]
        },
        derived={new(key): fields["derived"][key] for key in in_order(derived)},
        covariates=tuple(map(new, covariates)),
        events=tuple(
            replace(event, assignments={new(key): tree for key, tree in event.assignments.items()})
            for event in fields["events"]
        ),
        aliases={name: new(key) for name, key in aliases.items() if key in every},
        units={new(key): unit for key, unit in description.units.items()},
    )
