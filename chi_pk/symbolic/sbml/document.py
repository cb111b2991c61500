"""An SBML file as a flat libsbml document that holds nothing we cannot simulate.

libsbml recurses without a limit and reads ``<cn>1,5</cn>`` as 1, so the XML is screened first.
"""

import functools
import re
import warnings
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import libsbml

from chi_pk.symbolic.sbml.vocabulary import MATHML

MAX_BYTES = 50_000_000
MAX_XML_DEPTH = 250
MAX_FORMULA_ELEMENTS = 20_000
MAX_SUBMODEL_DEPTH = 20
MAX_FLAT_ELEMENTS = 200_000  # XML elements of a hierarchical model, with every submodel copied in

_PACKAGE = re.compile(r"\{http://www\.sbml\.org/sbml/level3/version\d+/(\w+)/version\d+\}(\w+)")
_COMP = "{http://www.sbml.org/sbml/level3/version1/comp/version1}"
_INTEGER = re.compile(r"\s*[-+]?[0-9]+\s*")
_REAL = re.compile(r"\s*[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|INF|NaN)\s*")
_NUMBER_PARTS = {
    "integer": (_INTEGER,),
    "rational": (_INTEGER, _INTEGER),
    "e-notation": (_REAL, _INTEGER),
}
_FORMULA_HOLDERS = (
    *("assignmentRule", "rateRule", "algebraicRule", "initialAssignment", "constraint"),
    *("kineticLaw", "stoichiometryMath", "trigger", "delay", "priority", "eventAssignment"),
)
_BESIDE_FORMULAS = {
    *("math", "notes", "annotation", "message", "listOfParameters", "listOfLocalParameters"),
}
# Faults in the declaration, metadata, notes, annotations and unit names, which change no equation.
_HARMLESS = {
    *(libsbml.MissingXMLDecl, libsbml.MissingXMLEncoding, libsbml.NotUTF8),
    *(libsbml.InvalidSBOTermSyntax, libsbml.InvalidMetaidSyntax, libsbml.InvalidUnitIdSyntax),
    *(libsbml.InvalidUnitKind, libsbml.EmptyListElement, libsbml.EmptyListInReaction),
    *(libsbml.EmptyListInKineticLaw, libsbml.IncorrectOrderInModel),
    *(libsbml.IncorrectOrderInReaction, libsbml.IncorrectOrderInKineticLaw),
    *(libsbml.IncorrectOrderInEvent, *range(10401, 10404), *range(10801, 10806)),
}
# Level 3 wants these spelled out. Files written for chi omit them and mean level 2's defaults.
_OMITTED = re.compile(
    r"required attribute '?(constant|boundaryCondition|hasOnlySubstanceUnits|reversible|fast"
    r"|exponent|scale|multiplier)\b"
)


def load(path: Path) -> tuple[Any, Element]:
    """The libsbml document, which must outlive its objects, and the file's XML."""
    root = _screened(path)
    document = _read(path)
    if root.find(f".//{_COMP}*") is not None:
        _check_hierarchy(path, root)
        _flatten(document)
    _refuse_unsupported(document.getModel())
    return document, root


class _PlainTreeBuilder(ElementTree.TreeBuilder):
    def doctype(self, *_: object) -> None:
        raise ValueError("SBML does not allow a DOCTYPE declaration. Remove it.")


def _screened(path: Path) -> Element:
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise ValueError(f"The file is larger than the limit of {MAX_BYTES} bytes.")
    try:
        root = ElementTree.fromstring(content, ElementTree.XMLParser(target=_PlainTreeBuilder()))
    except (ElementTree.ParseError, LookupError) as error:
        raise ValueError(f"The file is not well-formed XML ({error}).") from None
    if root.tag.rpartition("}")[2] != "sbml":
        raise ValueError(f"The file is not SBML: its first element is {root.tag!r}.")
    layer = [root]
    for _ in range(MAX_XML_DEPTH):
        layer = [child for element in layer for child in element]
    if layer:
        raise ValueError(f"XML elements are nested beyond the limit of {MAX_XML_DEPTH}.")
    for formula in root.iterfind(".//{*}math"):
        if _count(formula) > MAX_FORMULA_ELEMENTS:
            raise ValueError(f"A formula exceeds the limit of {MAX_FORMULA_ELEMENTS} elements.")
    for number in root.iter(f"{{{MATHML}}}cn"):
        _check_number(number)
    _check_formula_holders(root)
    _refuse_packages(root)
    return root


def _count(element: Element) -> int:
    return sum(1 for _ in element.iter())


def _check_number(number: Element) -> None:
    parts = [number.text or "", *(separator.tail or "" for separator in number)]
    kind = number.get("type", "real")
    patterns = _NUMBER_PARTS.get(kind, (_REAL,))
    if (
        number.get("base", "10") != "10"
        or len(parts) != len(patterns)
        or not all(map(re.fullmatch, patterns, parts))
    ):
        text = " ".join(parts).strip()[:40]
        raise ValueError(f"A formula holds {text!r}, which is no {kind} number in base 10.")


def _check_formula_holders(root: Element) -> None:
    """libsbml passes over a misspelt element here, which leaves its parent without a formula."""
    core = root.tag.removesuffix("sbml")
    for holder in _FORMULA_HOLDERS:
        for child in (child for element in root.iter(core + holder) for child in element):
            name = child.tag.rpartition("}")[2]
            if child.tag.startswith((core, f"{{{MATHML}}}")) and name not in _BESIDE_FORMULAS:
                raise ValueError(f"<{name}> inside <{holder}> is not valid SBML.")


def _refuse_packages(root: Element) -> None:
    for attribute, value in root.attrib.items():
        match = _PACKAGE.fullmatch(attribute)
        if match is None or match[2] != "required":
            continue
        # Flux balance is never marked as required, yet its models have no kinetics.
        if match[1] == "fbc":
            raise ValueError("Flux balance models (the SBML package 'fbc') are not supported.")
        if match[1] != "comp" and value.strip() in ("true", "1"):
            raise ValueError(f"The required SBML package {match[1]!r} is not supported.")


def _read(path: Path) -> Any:
    document = libsbml.readSBMLFromFile(str(path))
    for error in map(document.getError, range(document.getNumErrors())):
        if error.getSeverity() < libsbml.LIBSBML_SEV_ERROR or error.getErrorId() in _HARMLESS:
            continue
        detail = error.getMessage().strip().splitlines()[-1].strip()
        if detail.startswith("Reference:"):
            detail = error.getShortMessage()
        if _OMITTED.search(detail):
            continue
        if not re.match(r"Attribute '\w+' is not part of the definition", detail):
            raise ValueError(f"Line {error.getLine()} is not valid SBML: {detail}")
        warnings.warn(f"{path}, line {error.getLine()}: {detail} It is ignored.", stacklevel=2)
    if document.getLevel() < 2:
        raise ValueError("SBML level 1 is not supported. Convert the file to level 2 or 3.")
    if document.getModel() is None:
        raise ValueError("The file holds no model.")
    return document


def _check_hierarchy(path: Path, root: Element) -> None:
    """Screen every file that flattening would open, and bound the size of the result."""

    @functools.cache
    def opened(file: Path) -> Element:
        if file == path:
            return root
        external = _screened(file)
        _read(file)
        for definition in external.iter(f"{_COMP}externalModelDefinition"):
            _local_source(file, definition)
        return external

    @functools.cache
    def size(file: Path, name: str | None, depth: int) -> int:
        if depth > MAX_SUBMODEL_DEPTH:
            raise ValueError(
                f"Submodels contain themselves, or are nested beyond the limit of {depth - 1}."
            )
        for model in (*opened(file).findall("{*}model"), *opened(file).findall(f"*/{_COMP}*")):
            if name not in (None, model.get("id"), model.get(f"{_COMP}id")):
                continue
            if model.tag == f"{_COMP}externalModelDefinition":
                return size(_local_source(file, model), model.get(f"{_COMP}modelRef"), depth + 1)
            return _count(model) + sum(
                size(file, submodel.get(f"{_COMP}modelRef", ""), depth + 1)
                for submodel in model.iter(f"{_COMP}submodel")
            )
        raise ValueError(f"A submodel refers to the model {name!r}, which is not defined.")

    for definition in root.iter(f"{_COMP}externalModelDefinition"):
        opened(_local_source(path, definition))
    if size(path, None, 0) > MAX_FLAT_ELEMENTS:
        raise ValueError(f"The submodels expand beyond the limit of {MAX_FLAT_ELEMENTS} elements.")


def _local_source(file: Path, definition: Element) -> Path:
    source = definition.get(f"{_COMP}source", "")
    target = file.parent / source
    if re.search(r"^[/\\]|[:?]", source) or not target.is_file():
        raise ValueError(
            f"A submodel comes from {source!r}, which is no file beside the model. "
            "Save it on this disk and give its relative path as the source."
        )
    return target


def _flatten(document: Any) -> None:
    options = libsbml.ConversionProperties()
    options.addOption("flatten comp", True)
    options.addOption("performValidation", False)  # It is slow, and refuses harmless faults.
    log = document.getErrorLog()
    log.clearLog()
    if document.convert(options) != libsbml.LIBSBML_OPERATION_SUCCESS:
        causes = (log.getError(i).getMessage().strip() for i in range(log.getNumErrors()))
        details = " ".join(cause.splitlines()[-1].strip() for cause in causes if cause)
        raise ValueError(f"The submodels (the SBML package 'comp') cannot be joined. {details}")


def _refuse_unsupported(model: Any) -> None:
    """An element with no formula has no effect, so it is no reason to refuse."""
    if any(rule.isAlgebraic() and rule.isSetMath() for rule in model.getListOfRules()):
        raise ValueError("Algebraic rules are not supported. Rewrite them as assignment rules.")
    if any(constraint.isSetMath() for constraint in model.getListOfConstraints()):
        raise ValueError("Constraints are not supported. Remove them: they change no trajectory.")
    for reaction in model.getListOfReactions():
        if reaction.isSetFast() and reaction.getFast():
            raise ValueError(f"Fast reactions are not supported (reaction {reaction.getId()!r}).")
    for event in model.getListOfEvents():
        for part, feature in ((event.getDelay(), "delays"), (event.getPriority(), "priorities")):
            if part is not None and part.isSetMath():
                raise ValueError(f"Event {feature} are not supported (event {event.getId()!r}).")
