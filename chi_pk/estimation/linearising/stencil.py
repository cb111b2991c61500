"""Further rows beside each subject's φ, whose differences stand in for second derivatives.

A row moves one random effect. An occasion's κ fades as its doses wash out, so κ that lie far
enough apart share a row, and the number of rows does not grow with that of the occasions.
"""

from collections.abc import Sequence

import numpy as np

from chi_pk.arrays import Array, Indices
from chi_pk.numerics.runs import Runs

FADED = 1e-3  # of what the strongest κ of its kind does to a sample


class Stencil:
    """``(N, k)`` steps in c rows.

    :param series: Each has the places in z of one κ, by occasion.
    :param effects: ``(k, n)``: the samples' sensitivities, if there are series.
    """

    def __init__(
        self,
        steps: Array,
        owners: Indices,
        series: Sequence[Indices] = (),
        effects: Array | None = None,
    ):
        self.steps, self._owners = steps, owners
        self._shared: list[tuple[Indices, slice, Array]] = []
        if effects is None:
            return
        self._alone = np.delete(np.arange(len(effects)), np.concatenate(series))
        self._rows = np.zeros(len(effects), np.int64)
        self._rows[self._alone] = np.arange(first := len(self._alone))
        for places in series:
            causes = _causes(np.abs(effects[places]) * steps.T[places].take(owners, 1))
            self._rows[places] = first + np.arange(len(places)) % len(causes)
            self._shared.append((places, slice(first, first := first + len(causes)), causes))

    def about(self, phi: Array, axes: Array) -> Array:
        """``(1 + c, N, d)``: φ and then the rows, given the ``(k, d)`` random axes."""
        rows = self._rows if self._shared else np.arange(len(axes))
        return phi + (self.steps * (rows == np.arange(-1, rows.max() + 1)[:, None, None])) @ axes

    def slopes(self, totals: Array, by_sample: Array, scales: Array, runs: Runs) -> Array:
        """``(N, d, k)``: the derivatives of ``(1 + c, N, d)`` totals by the random dimensions.

        The totals are the sums of ``by_sample``, ``(d, 1 + c, n)``, times ``(N, d)`` scales.
        """
        changes = (totals[1:] - totals[0]).transpose(1, 2, 0)
        if self._shared:
            changes = changes[..., self._rows]
            for places, rows, causes in self._shared:
                own = (by_sample[:, 1:][:, rows] - by_sample[:, :1]).swapaxes(0, 1)
                changes[..., places] = scales[..., None] * runs.products(own, causes)
        return changes / self.steps[:, None]

    def weights(self, d_slopes: Array) -> Array:
        """From a gradient in samples' slopes ``(u, k, n)`` to one in their rows ``(u, 1 + c, n)``.

        Second derivatives are symmetric, so k differences of all d slopes give what d of k would.
        """
        own = d_slopes / self.steps.T.take(self._owners, 1)
        if self._shared:
            shared = (
                np.einsum("ukn,ckn->ucn", own[:, at], causes) for at, _, causes in self._shared
            )
            own = np.concatenate([own[:, self._alone], *shared], 1)
        return np.concatenate([-np.add.reduce(own, 1, keepdims=True), own], 1)


def _causes(sizes: Array) -> Array:
    """``(c, n_occasions, n)``: 1 at the κ that a sample's change in each of c rows is due to."""
    is_felt = sizes > FADED * sizes.max(0)
    first, after = is_felt.argmax(0), len(sizes) - is_felt[::-1].argmax(0)
    n_rows = int(np.max(after - first, where=is_felt.any(0), initial=1))
    occasions = np.arange(len(sizes))[:, None]
    is_near = (occasions >= first) & (occasions < first + n_rows)
    return 1.0 * (is_near & (occasions % n_rows == np.arange(n_rows)[:, None, None]))
