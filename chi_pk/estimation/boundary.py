"""Which estimates lie on the edge of their range."""

import numpy as np

from chi_pk.arrays import Array
from chi_pk.estimation.coordinates import Coordinates
from chi_pk.estimation.covariances import CholeskyBlock
from chi_pk.likelihood.likelihood import Likelihood


def on_boundary(
    likelihood: Likelihood,
    coordinates: Coordinates,
    x: Array,
    information: Array,
    negligible: float,
) -> list[str]:
    """The parameters at a bound, the SDs at 0, and the correlations of singular matrices.

    ``information`` is the diagonal of the objective's expected Hessian in v.
    """
    theta, v = coordinates.to_theta(x), coordinates.to_v(x)
    at_end = (x <= coordinates.lower) | (x >= coordinates.upper)
    # Near 0 the information in an SD falls with its square, so this does not depend on units.
    vanishes = information * v * v < negligible
    for index, role in enumerate(likelihood.flat.roles):
        at_end[index] |= (
            role.kind != "correlation" and likelihood.lower[index] == 0 and vanishes[index]
        )
    for index in coordinates.parameterisation.angles:
        at_end[index] |= abs(theta[index]) > 1 - negligible
    for block in coordinates.parameterisation.blocks:
        correlations, (rows, columns) = block.correlations, block.pairs
        is_zero = np.zeros(block.size, bool)
        if isinstance(block, CholeskyBlock):
            sds = block.sds
            is_zero = at_end[sds] & (theta[sds] ** 2 * information[sds] < negligible)
            is_zero &= theta[sds] < 1e-2 * coordinates.reach(x)[sds]
            at_end[sds] = is_zero
        matrix = np.eye(block.size)
        matrix[rows, columns] = theta[correlations] * ~(is_zero[rows] | is_zero[columns])
        values, vectors = np.linalg.eigh(matrix)
        involved = (vectors[:, values < negligible] ** 2).sum(1) > 0.01
        at_end[correlations] = involved[rows] & involved[columns]
    return [name for name, own in zip(likelihood.names, at_end, strict=True) if own]
