"""The sections of a page about a posterior."""

import numpy as np
import pandas as pd
import xarray as xr

from chi_pk.plots.chains import pair_figure, rank_figure, sampler_figure, trace_figure
from chi_pk.plots.marginals import individual_figure, marginal_figure
from chi_pk.plots.page import Section


def formatted_summary(summary: pd.DataFrame) -> pd.DataFrame:
    """A summary as text. Each row shows the digits that its spread makes meaningful."""
    digits = np.clip(1 - np.floor(np.log10(summary["sd"].where(summary["sd"] > 0))), 0, None)
    table = pd.DataFrame(index=summary.index.rename(None))
    for name in ("mean", "median", "sd", "mad", "q5", "q95"):
        table[name] = [
            f"{value:.{int(n)}f}" if n < 8 else f"{value:.4g}"
            for value, n in zip(summary[name], digits, strict=True)
        ]
    for name, pattern in {"rhat": "{:.3f}", "ess_bulk": "{:.0f}", "ess_tail": "{:.0f}"}.items():
        table[name] = summary[name].map(pattern.format)
    return table


def posterior_sections(
    posterior: xr.Dataset, table: pd.DataFrame, prior: xr.Dataset | None = None
) -> list[Section]:
    """The formatted summary ``table``, then figures of its parameters and of the sampler."""
    shown = posterior[list(table.index)]
    size = f"{posterior.sizes['chain']} chains of {posterior.sizes['draw']} draws"
    sections = [
        Section(
            "Summary",
            f"From {size}. q5 to q95 is the 90% credible interval. Do not rely on the draws "
            "unless rhat is below 1.01 and both effective sample sizes (ess) are above 400.",
            table=table,
        ),
        Section(
            "Marginals",
            "The posterior density of each parameter. The darker bars are its 90% interval.",
            figure=marginal_figure(shown, prior=prior),
        ),
    ]
    if "individual" in posterior.dims:
        text = "Each subject's own parameters, in rising order."
        sections.append(Section("Individuals", text, figure=individual_figure(posterior)))
    if len(table) > 1:
        text = (
            "A narrow ridge means that the data inform only a combination of two parameters. "
            "Divergences that cluster mark a region which the sampler cannot follow."
        )
        sections.append(Section("Pairs", text, figure=pair_figure(shown)))
    text = "Chains that have converged overlap, and neither drift nor stick."
    sections.append(Section("Traces", text, figure=trace_figure(shown)))
    text = "Where each chain's draws rank among all draws. Chains that agree stay near the band."
    sections.append(Section("Ranks", text, figure=rank_figure(shown)))
    if {"energy", "sampler energy"} & set(posterior.coords):
        text = (
            "Trees at their limit make sampling slow. If the changes in energy are much narrower "
            "than the energy, with an E-BFMI below 0.3, the tails are explored poorly."
        )
        sections.append(Section("Sampler", text, figure=sampler_figure(posterior)))
    return sections
