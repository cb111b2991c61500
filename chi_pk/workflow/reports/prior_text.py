"""A problem's prior, in words for a report."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from chi_pk.plots.page import Part, Section
from chi_pk.workflow.reports.report import facts
from chi_pk.workflow.reports.weight_names import is_weight

if TYPE_CHECKING:
    from chi_pk.workflow.problem import ProblemModellingController as Problem


def prior_part(problem: "Problem") -> Part:
    """A row for each independent part of the prior."""

    def section() -> Section:
        names, hidden = problem.get_parameter_names(), is_weight(problem)
        rows = {
            ", ".join(name for name in own if not hidden(name)) or "Network weights": text
            for own, text in _parts(problem.get_log_prior(), names)
        }
        return Section("", table=facts(rows))

    return "Prior", section


def _parts(prior: Any, names: list[str]) -> Iterator[tuple[list[str], str]]:
    import pints

    from chi_pk.models.prior_base import Prior, Reordered
    from chi_pk.workflow.storage.plain_priors import plain_prior

    if isinstance(prior, Reordered):
        yield from _parts(prior.prior, [names[column] for column in prior.columns])
    elif isinstance(prior, pints.ComposedLogPrior):
        for part in prior._priors:
            yield from _parts(part, names[: part.n_parameters()])
            names = names[part.n_parameters() :]
    else:
        arguments, bounds = plain_prior(prior).get("arguments", []), ""
        if isinstance(prior, Prior) and arguments:
            *arguments, lower, upper = arguments
            ends = {"from": np.max(lower), "to": np.min(upper)}
            bounds = "".join(f" {word} {end:g}" for word, end in ends.items() if np.isfinite(end))
        texts = (f"{value:.6g}" if np.ndim(value) == 0 else str(value) for value in arguments)
        yield names, type(prior).__name__ + f"({', '.join(texts)})" * bool(arguments) + bounds
