"""An error size that has fallen to 0 because the likelihood has no maximum."""

import numpy as np

from chi_pk.estimation.result import Estimate
from chi_pk.estimation.starts.pooled_least_squares import predictions
from chi_pk.likelihood.likelihood import Likelihood

SHRINKING = 1e-3  # Each observation that is met exactly then gains ln 1000 in log-likelihood.


@np.errstate(all="ignore")
def refuse_zero_sigma(likelihood: Likelihood, estimate: Estimate) -> None:
    """Mark the estimate as not converged if zeros that it meets ask for an ever smaller error."""
    subjects = likelihood.subjects
    for name in estimate.on_boundary:
        index = likelihood.names.index(name)
        role = likelihood.flat.roles[index]
        is_error = role.kind == "pooled" and role.dims[0] >= len(subjects.submodels.wrt)
        if (
            not is_error
            or likelihood.lower[index] != 0
            or estimate.theta[index] == likelihood.upper[index]
        ):
            continue
        psi = np.array([estimate.psi, estimate.psi])
        psi[1, :, role.dims[0]] *= SHRINKING
        f = predictions(subjects, psi)
        before, after = subjects.terms(f, psi)
        is_exact = after - before > -0.9 * np.log(SHRINKING)
        # Data without noise are met everywhere, and then the estimates are right.
        if is_exact.any() and not f[0, is_exact].any() and after.sum() > before.sum():
            owner = subjects.schedule.sample_subjects[is_exact.argmax()]
            estimate.converged = False
            estimate.message = (
                f"The likelihood rises without end as {name} falls to 0, because the model meets "
                f"observations exactly, first for ID {subjects.ids[owner]}. Such are "
                "values of 0 before the drug arrives. Leave them out, mark them as censored, or "
                "give this parameter a lower bound or a fixed value."
            )
