"""``$SUBROUTINES`` and ``$MODEL``: PREDPP's compartments, and the equations of each ``ADVAN``."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from chi_pk.nonmem.records import Line, Option, Place, Stream, full_name, words_of

MAX_COMPARTMENTS = 200

_LINEAR, _DIFFERENTIAL = (5, 7), (6, 8, 9, 13, 14, 15)
_STEERING = "TOL= ATOL= SSTOL= SSATOL= TOLC= ATOLC= SSTOLC= SSATOLC= SS= OTHER= DP SUBROUTINES="
_MODEL = "COMPARTMENT= NCOMPARTMENTS= NEQUILIBRIUM= NPARAMETERS= I_SS="
_MODEL_ALIASES = {"NCM": "NCOMPARTMENTS", "NCOMPS": "NCOMPARTMENTS", "NPARAMS": "NPARAMETERS"}
_ATTRIBUTES = [
    "INITIALOFF",
    "NOOFF",
    "NODOSE",
    "EQUILIBRIUM",
    "EXCLUDE",
    "DEFOBSERVATION",
    "DEFDOSE",
]

# By ADVAN: whether it has a depot, and its number of peripheral compartments.
_CLOSED = {1: (0, 0), 2: (1, 0), 3: (0, 1), 4: (1, 1), 10: (0, 0), 11: (0, 2), 12: (1, 2)}
# By that number and TRANS: the rate constant of elimination, then those to and from each peripheral
# compartment. c is the central one's number, and p and q are theirs. {0} is the first formula.
_RATES = {
    (0, 1): ["K"],
    (0, 2): ["CL/V"],
    (1, 1): ["K", "K{c}{p}", "K{p}{c}"],
    (1, 3): ["CL/V", "Q/V", "Q/(VSS-V)"],
    (1, 4): ["CL/V{c}", "Q/V{c}", "Q/V{p}"],
    (1, 5): ["ALPHA*BETA/{2}", "(ALPHA+BETA-{2}-{0})", "((AOB*BETA+ALPHA)/(AOB+1))"],
    (1, 6): ["ALPHA*BETA/{2}", "(ALPHA+BETA-{2}-{0})", "K{p}{c}"],
    (2, 1): ["K", "K{c}{p}", "K{p}{c}", "K{c}{q}", "K{q}{c}"],
    (2, 4): ["CL/V{c}", "Q{p}/V{c}", "Q{p}/V{p}", "Q{q}/V{c}", "Q{q}/V{q}"],
    (2, 6): [
        "ALPHA*BETA*GAMMA/({2}*{4})",
        "(ALPHA+BETA+GAMMA-{0}-{3}-{2}-{4})",
        "K{p}{c}",
        "(ALPHA*BETA+ALPHA*GAMMA+BETA*GAMMA+{4}*({4}-ALPHA-BETA-GAMMA)-{0}*{2})/({2}-{4})",
        "K{q}{c}",
    ],
}


@dataclass
class Compartments:
    """Numbers are from 1, and the output compartment is the one after the last name."""

    place: Place
    advan: int = 0
    trans: int = 1
    names: list[str] = field(default_factory=list)  # empty where none is given
    dosed: int = 1  # by default
    observed: int = 1  # by default
    off: set[int] = field(default_factory=set)  # at the start
    rests: bool = False  # I_SS

    @property
    def output(self) -> int:
        return len(self.names) + 1

    @property
    def is_differential(self) -> bool:
        return self.advan in _DIFFERENTIAL

    def equations(self, defined: Collection[str]) -> Iterator[Line]:
        """As ``$DES`` would state them, for the output compartment too."""
        terms = dict.fromkeys(range(1, self.output + 1), "")
        for source, target, rate in self._flows(defined):
            terms[source] += f"-{rate}*A({source})"
            terms[target] += f"+{rate}*A({source})"
        for number, text in terms.items():
            yield Line(self.place, f"DADT({number})={text or 0}", "")

    def _flows(self, defined: Collection[str]) -> Iterator[tuple[int, int, str]]:
        if self.advan in _LINEAR:
            yield from filter(None, map(self._flow, defined))
            return
        has_depot, n = _CLOSED[self.advan]
        c = 1 + has_depot
        rates = ["VM/(KM+A(1))"] if self.advan == 10 else _RATES[n, self.trans]
        for _ in rates:
            rates = [rate.format(*rates, c=c, p=c + 1, q=c + 2) for rate in rates]
        if has_depot:
            yield 1, 2, "KA"
        for usual, other in (("V", f"V{c}"), (f"V{c}", "V"), ("K", f"K{c}0")):
            if usual not in defined and other in defined:
                rates = [re.sub(rf"\b{usual}\b", other, rate) for rate in rates]
        yield c, self.output, rates[0]
        for k in range(1, n + 1):
            yield from ((c, c + k, rates[2 * k - 1]), (c + k, c, rates[2 * k]))

    def _flow(self, name: str) -> tuple[int, int, str] | None:
        """That of a rate constant such as ``K12`` or ``K1T12``."""
        if not (match := re.fullmatch("K([1-9][0-9]{0,2})(T?)([0-9]{1,3})", name)):
            return None
        digits = match[1] + match[3]
        cuts = [len(match[1])] if match[2] else range(1, len(digits))
        pairs = [
            (int(digits[:k]), int(digits[k:]) or self.output)
            for k in cuts
            if digits[k] != "0" or not digits[k + 1 :]
        ]
        pairs = [(a, b) for a, b in pairs if a < self.output and a != b <= self.output]
        if pairs[1:]:
            raise self.place.error(f"{name} is ambiguous. Write it as K{pairs[0][0]}T{pairs[0][1]}")
        return (*pairs[0], name) if pairs else None


def read_compartments(stream: Stream) -> Compartments:
    found = Compartments(stream.first("SUBROUTINES").place)
    for option in subroutines(stream):
        number = option._replace(value=option.value.upper().removeprefix(option.name)).whole()
        found.advan = number if option.name == "ADVAN" else found.advan
        found.trans = number if option.name == "TRANS" else found.trans
    if found.advan not in (*_CLOSED, *_LINEAR, *_DIFFERENTIAL):
        raise found.place.error("give an ADVAN from 1 to 15. Those for delays are not supported")
    has_depot, n = _CLOSED.get(found.advan, (0, 0))
    is_general = found.advan not in _CLOSED or found.advan == 10
    if found.trans != 1 and (is_general or (n, found.trans) not in _RATES):
        raise found.place.error(f"ADVAN{found.advan} has no TRANS{found.trans}")
    if found.advan in _CLOSED:
        others = [f"PERIPHERAL{k + 1}" for k in range(n)] if n > 1 else ["PERIPHERAL"] * n
        found.names, found.observed = [*["DEPOT"] * has_depot, "CENTRAL", *others], 1 + has_depot
    else:
        _read_model(stream, found)
    for record in stream.named("DES") if not found.is_differential else ():
        raise record.place.error(f"ADVAN{found.advan} has equations of its own")
    return found


def subroutines(stream: Stream) -> Iterator[Option]:
    """``ADVAN`` and ``TRANS``. A routine of the user's is refused."""
    for record in stream.named("SUBROUTINES"):
        for option in record.options(f"ADVAN= TRANS= {_STEERING}", others=True):
            if option.name in ("ADVAN", "TRANS"):
                yield option
            elif option.name:
                stream.leave(option.place, f"{option.name}={option.value}".rstrip("="))
            elif option.value != ",":
                raise option.place.error(
                    f"{option.value[:40]} is not supported: Fortran is never run"
                )


def _read_model(stream: Stream, found: Compartments) -> None:
    place, count, marked = stream.first("MODEL").place, 0, dict[str, list[int]]()
    for record in stream.named("MODEL"):
        for option in record.options(_MODEL, _MODEL_ALIASES, bare=("COMPARTMENT",)):
            if option.name == "COMPARTMENT":
                found.names.append("")
                for word in [option.value] if option.inner is None else words_of(option.inner):
                    attribute = full_name(word.upper(), _ATTRIBUTES)
                    marked.setdefault(attribute, []).append(len(found.names))
                    found.names[-1] = found.names[-1] or ("" if attribute else word)
            elif option.name == "NCOMPARTMENTS":
                count = option.whole(1, MAX_COMPARTMENTS)
            elif option.name == "I_SS":
                found.rests = bool(option.whole(0, 1))
            elif option.name == "NEQUILIBRIUM" and option.whole():
                marked["EQUILIBRIUM"] = []
    if marked.keys() & {"EQUILIBRIUM", "EXCLUDE"}:
        raise place.error("equilibrium compartments are not supported")
    found.names += [""] * (count - len(found.names))
    if not 0 < len(found.names) <= MAX_COMPARTMENTS:
        raise place.error(f"give from 1 to {MAX_COMPARTMENTS} compartments")
    numbers = range(1, found.output)
    central, depot = (
        [k for k in numbers if found.names[k - 1].upper() == own] for own in ("CENTRAL", "DEPOT")
    )
    able = [k for k in (*depot, *numbers) if k not in marked.get("NODOSE", ())]
    found.dosed = [*marked.get("DEFDOSE", ()), *able, 1][0]
    found.observed = [*marked.get("DEFOBSERVATION", ()), *central, 1][0]
    found.off = set(marked.get("INITIALOFF", ()))
