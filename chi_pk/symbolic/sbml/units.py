"""SBML's units as Myokit's. They are labels: nothing is converted."""

import math
from typing import Any

import libsbml
import myokit

_COUNTS = {"item": "1", "avogadro": "1 (6.02214179e23)"}


class Units:
    """The units of one model. None stands for a unit that is not given, or that Myokit lacks."""

    def __init__(self, model: Any):
        self._model = model
        self._known = {each.getId(): _defined(each) for each in model.getListOfUnitDefinitions()}

    def of_time(self) -> myokit.Unit | None:
        return self._named(self._default("time"))

    def of_parameter(self, parameter: Any) -> myokit.Unit | None:
        return self._named(parameter.getUnits())

    def of_size(self, compartment: Any) -> myokit.Unit | None:
        dimensions = compartment.getSpatialDimensionsAsDouble()
        default = self._default({1: "length", 2: "area"}.get(dimensions, "volume"))
        return self._named(compartment.getUnits() or default)

    def of_amount(self, species: Any) -> myokit.Unit | None:
        return self._named(species.getSubstanceUnits() or self._default("substance"))

    def of_concentration(self, species: Any) -> myokit.Unit | None:
        amount = self.of_amount(species)
        size = self.of_size(self._model.getCompartment(species.getCompartment()))
        return None if amount is None or size is None else amount / size

    def _default(self, quantity: str) -> str:
        """Level 2 defines a unit named as the quantity; level 3 sets an attribute of the model."""
        if self._model.getLevel() == 2:
            return quantity
        return getattr(self._model, f"get{quantity.title()}Units")()

    def _named(self, name: str) -> myokit.Unit | None:
        if name not in self._known:
            self._known[name] = _base(libsbml.UnitKind_forName(name))
        return self._known[name]


def _base(kind: int) -> myokit.Unit | None:
    if kind in (libsbml.UNIT_KIND_INVALID, libsbml.UNIT_KIND_CELSIUS):
        return None
    name = libsbml.UnitKind_toString(kind)
    return myokit.parse_unit(_COUNTS.get(name) or {"gram": "g"}.get(name, name))


def _defined(definition: Any) -> myokit.Unit | None:
    unit = myokit.units.dimensionless
    for part in definition.getListOfUnits():
        base = _base(part.getKind())
        multiplier = part.getMultiplier() if part.isSetMultiplier() else 1
        scale = part.getScale() if part.isSetScale() else 0
        exponent = part.getExponentAsDouble() if part.isSetExponent() else 1
        if base is None or not 0 < multiplier < math.inf:
            return None
        unit = unit * (base * multiplier * myokit.Unit(multiplier=scale)) ** exponent
    return unit
