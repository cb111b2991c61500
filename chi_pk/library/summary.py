"""A library model in words and equations."""

import textwrap
from dataclasses import dataclass
from typing import NamedTuple

from chi_pk.library.entry import Entry, read_description
from chi_pk.library.notation import equations_of


class ParameterSummary(NamedTuple):
    """One parameter of a library model."""

    name: str
    default: float
    unit: str
    meaning: str


@dataclass(frozen=True, repr=False)
class ModelSummary(Entry):
    """All that a library model's file says. Print it, or read its fields."""

    parameters: tuple[ParameterSummary, ...]
    states: tuple[str, ...]  # in the order of CMT
    equations: tuple[str, ...]

    def __repr__(self) -> str:
        width = max(len(parameter.name) for parameter in self.parameters)
        rows = [
            f"  {name:{width}}  {default:>6g} {unit:9} {meaning}"
            for name, default, unit, meaning in self.parameters
        ]
        return "\n".join(
            [
                f"{self.name}: {self.title}\n",
                textwrap.fill(self.description, 100) + "\n",
                f"Time unit: {self.time_unit}",
                f"Doses enter: {self.route}" if self.route else f"Driven by: {self.input}",
                f"Outputs: {', '.join(self.outputs)}",
                "Parameters:",
                *rows,
                "Equations:",
                *(f"  {equation}" for equation in self.equations),
                textwrap.fill(f"Reference: {self.reference}", 100),
            ]
        )


def summarise(entry: Entry) -> ModelSummary:
    """Read a model's equations and parameters."""
    description = read_description(entry.name)
    legend = {description.aliases.get(name): pair for name, pair in entry.legend.items()}
    parameters = []
    for parameter in description.parameters.values():
        unit, meaning = legend[parameter.label]
        meaning += ", at the start" * (parameter.label in description.states)
        parameters.append(ParameterSummary(parameter.label, parameter.default, unit, meaning))
    return ModelSummary(
        **vars(entry),
        parameters=tuple(parameters),
        states=tuple(description.states),
        equations=tuple(equations_of(description)),
    )
