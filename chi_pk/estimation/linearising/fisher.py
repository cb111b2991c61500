"""The expected Hessian of -2 log L in the linearised model."""

import numpy as np

from chi_pk.arrays import Array, Indices
from chi_pk.estimation.linearising.cohort import Cohort, weighted
from chi_pk.estimation.omega_parameterisation import Parameterisation
from chi_pk.numerics.matrices import precision_of, root_of


def expected_hessian(
    cohort: Cohort, z: Array, slots: Indices, weights: Array, parameterisation: Parameterisation
) -> Array:
    """The Hessian by the edges of a ``Jacobian``, whose ``weights`` are ``(N, n_edges)``.

    It steers and scales a search, so it is quick, and takes the RUV as if the effects were known.
    """
    dims, factor, owners = cohort.dims, cohort.factor, cohort.owners
    n_dim = cohort.centre.shape[1]
    inputs, _, informed, across = _linearised(cohort, z)
    own = across[:, dims.random]
    spread = factor @ root_of(precision_of(factor, own))[0]

    # In the centres: the information of the data, less what the random effects absorb.
    half = own @ spread
    hessian = _in_the_factor(cohort, own - half @ half.mT, slots, weights, parameterisation)
    edges = np.flatnonzero(slots < n_dim)
    at, by_sample = slots[edges], weights[:, edges].T.take(owners, 1)
    whole = np.add.reduce((inputs[:, at] * by_sample) @ (informed[:, at] * by_sample).mT)
    absorbed = ((across @ spread)[:, at] * weights[:, edges, None]).mT
    absorbed = absorbed.reshape(len(z) * z.shape[1], len(edges))
    hessian[edges[:, None], edges] = whole - absorbed.T @ absorbed
    return 2 * hessian


def careful_hessian(
    cohort: Cohort, z: Array, slots: Indices, weights: Array, parameterisation: Parameterisation
) -> Array:
    """The same for standard errors.

    It is a sum of squares, which keeps its digits where the IIV dwarfs the RUV. The RUV has only
    the share of each subject's samples that the random effects leave over.
    """
    dims, factor, subjects = cohort.dims, cohort.factor, cohort.subjects
    inputs, local, _, across = _linearised(cohort, z)
    root = root_of(precision_of(factor, across[:, dims.random]))[0]
    shrinkage = root @ root.mT
    taken = across @ factor @ shrinkage  # the z that best imitates a move of each centre
    left = inputs - subjects.runs.times(taken @ factor.mT, inputs[:, dims.random])
    net = subjects.runs.products(left, weighted(local, left)) + taken @ taken.mT
    if all(channel.continuous for channel in subjects.channels):
        over = np.maximum(subjects.counts - z.shape[1] + np.square(shrinkage).sum((1, 2)), 0)
        is_ruv = ~dims.axes.any(0) & (np.arange(net.shape[1]) >= dims.n_mechanistic)
        kept = np.where(is_ruv, np.sqrt(over / np.maximum(subjects.counts, 1))[:, None], 1.0)
        net *= kept[:, None] * kept[..., None]
    precision = net[:, dims.random][..., dims.random]
    hessian = _in_the_factor(cohort, precision, slots, weights, parameterisation)
    edges = np.flatnonzero(slots < net.shape[1])
    at, own = slots[edges], weights[:, edges]
    hessian[edges[:, None], edges] = np.einsum("ne,nef,nf->ef", own, net[:, at[:, None], at], own)
    return 2 * hessian


def _linearised(cohort: Cohort, z: Array) -> tuple[Array, Array, Array, Array]:
    """The inputs' gradients X, their information W, WX, and X'WZ by subject, for the random Z."""
    dims = cohort.dims
    psi, slopes, f, sensitivities = cohort.predict(cohort.locate(z)[None])
    inputs = cohort.subjects.argument_slopes(sensitivities, slopes, dims.errors)[:, :, 0]
    local = cohort.subjects.information(f, psi, dims.errors)[:, :, 0]
    informed = weighted(local, inputs)
    if not np.isfinite(np.add.reduce(informed, None)):
        inputs, informed = (np.where(np.isfinite(informed), x, 0.0) for x in (inputs, informed))
        local = np.where(np.isfinite(local), local, 0.0)
    return inputs, local, informed, cohort.subjects.runs.products(informed, inputs[:, dims.random])


def _in_the_factor(
    cohort: Cohort,
    precision: Array,
    slots: Indices,
    weights: Array,
    parameterisation: Parameterisation,
) -> Array:
    """tr(K dΩ K dΩ) / 2, where K is the precision of a subject's own estimate."""
    factor, n_dim = cohort.factor, cohort.centre.shape[1]
    hessian, edges = np.zeros((len(slots), len(slots))), np.flatnonzero(slots >= n_dim)
    rows, columns = (
        part[slots[edges] - n_dim] for part in (parameterisation.rows, parameterisation.columns)
    )
    mixed = precision @ factor
    crossed = mixed[:, rows[:, None], columns]
    pairs = precision[:, rows[:, None], rows] * (factor.mT @ mixed)[:, columns[:, None], columns]
    pairs += crossed * crossed.mT
    hessian[edges[:, None], edges] = np.einsum(
        "ne,nef,nf->ef", weights[:, edges], pairs, weights[:, edges]
    )
    return hessian
