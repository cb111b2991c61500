"""A fit's priors as the records of ``$PRIOR NWPRI``."""

from collections.abc import Sequence

import numpy as np

from chi_pk.model.prior import Prior
from chi_pk.model.priors.table import arguments_of
from chi_pk.nonmem.writing.code import comment, number, refuse
from chi_pk.nonmem.writing.parameters import Parameters, scale_of


def prior_records(priors: Sequence[Prior], parameters: Parameters) -> list[str]:
    """The THETAs and the blocks that have priors must come first, in the order of these."""
    thetas, lines = {own.name: own for own in parameters.thetas}, list[str]()
    blocks = iter(parameters.blocks)
    for prior in priors:
        kind, arguments = type(prior.density).__name__, arguments_of(prior.density) or []
        label, n = comment(", ".join(prior.names)), len(prior.names)
        is_normal = kind in ("Normal", "GaussianLogPrior", "MultivariateGaussianLogPrior")
        if is_normal and thetas.keys() >= set(prior.names) and np.isinf(arguments[2:]).all():
            scales = np.array([scale_of(thetas[name]) for name in prior.names])
            spread = np.square(arguments[1]) if np.ndim(arguments[1]) == 0 else arguments[1]
            means = " ".join(f"({number(own)} FIX)" for own in arguments[0] / scales)
            entries = (spread / np.outer(scales, scales))[np.tril_indices(n)]
            lines += [f"$THETAP {means} {label}", _block("THETAPV", n, entries)]
        elif kind == "InverseWishart" and (block := next(blocks, None)) == set(prior.names):
            size = int(np.sqrt(2 * len(block)))
            lines += [
                _block("OMEGAP", size, arguments[1:]),
                f"$OMEGAPD ({number(arguments[0])} FIX) {label}",
            ]
        else:
            refuse(f"the prior {kind} of {', '.join(prior.names)}")
    return lines


def _block(record: str, size: int, entries: Sequence[float]) -> str:
    rows = (entries[k * (k + 1) // 2 :][: k + 1] for k in range(size))
    return "\n  ".join(
        [f"${record} BLOCK({size}) FIX", *(" ".join(map(number, own)) for own in rows)]
    )
