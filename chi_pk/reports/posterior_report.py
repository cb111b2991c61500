"""The report of a posterior."""

import json
import math
import os
from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from chi_pk import plots
from chi_pk.arrays import Array, Indices, whole_number
from chi_pk.diagnostics.intervals import Sample
from chi_pk.formats.provenance import SETTINGS
from chi_pk.likelihood.likelihood import Likelihood
from chi_pk.plots.page import Part, Section
from chi_pk.plots.posterior_page import formatted_summary, posterior_parts
from chi_pk.posteriors.declared import as_declared
from chi_pk.posteriors.drawn_subjects import Posterior
from chi_pk.posteriors.generating import generate, sample_prior
from chi_pk.reports import report
from chi_pk.reports.fit_summary import with_subjects
from chi_pk.reports.subjects import BLOCK, SubjectParts
from chi_pk.results.covariate_ratios import covariate_ratios, has_covariates
from chi_pk.results.study_tables import StudyTables
from chi_pk.results.subjects import curves_of
from chi_pk.results.weight_names import weight_names
from chi_pk.sampling.convergence import judge
from chi_pk.sampling.summary import main_names, summary

PREDICTED_DRAWS, PRIOR_DRAWS = 500, 20_000
FEW_DRAWS = 100  # for the curves of many subjects


def posterior_report(
    likelihood: Likelihood,
    samples: xr.Dataset,
    path: str | os.PathLike[str],
    title: str | None,
    units: Mapping[str, str] | None,
    sections: Iterable[Section],
    seed: int,
) -> None:
    """The work of ``problem.report``."""
    if not isinstance(samples, xr.Dataset):
        raise ValueError("Give the xarray.Dataset that problem.sample returns, and then a path.")
    posterior = Posterior(likelihood, samples, with_data=True)
    samples, seed = as_declared(posterior.draws.samples, likelihood), whole_number(seed, "seed", 0)
    fitted, model = posterior.fitted, likelihood.model
    tables, hidden = StudyTables(fitted, units), weight_names(model)
    names = [name for name in fitted.quantities.public if name not in hidden]
    n_weights, names = len(fitted.names) - len(names), names or main_names(samples)
    step = math.ceil(len(posterior.theta) / PREDICTED_DRAWS)
    thin = Posterior(likelihood, samples.isel(draw=slice(None, None, step)))

    @cache
    def psi() -> Array:
        return thin.subjects(None).psi(slice(None), np.random.default_rng(seed))

    def prior() -> xr.Dataset | None:
        # A network's weights would make these draws huge, and are not shown.
        is_cheap = model.priors and len(fitted.names) <= report.MAX_ROWS
        try:
            return (
                sample_prior(likelihood, PRIOR_DRAWS, np.random.default_rng(seed))
                if is_cheap
                else None
            )
        except NotImplementedError:  # A user's own prior need not sample.
            return None

    def check() -> Section:
        if obstacle := fitted.trial.obstacle:
            return Section("", f"There is no predictive check. {obstacle}")
        replicates = generate(thin.subjects(None, all_new=True), None, np.random.default_rng(seed))
        text = (
            "The study is repeated with new subjects under each draw. Where the model is adequate, "
            "the observed lines stay in the bands, which hold 90% of these replicates."
        )
        return Section("", text, figure=tables.with_units(plots.predictive_figure(replicates)))

    def misfits() -> tuple[str, pd.DataFrame]:
        counts = pd.Series(fitted.subjects.counts)
        scores = -2 * fitted.subjects.values(psi()[:: math.ceil(len(psi()) / FEW_DRAWS)]).mean(
            axis=0
        )
        text = (
            "The measure is −2 log-likelihood per observation, given the subject's own parameters "
            "and averaged over the draws."
        )
        return text, pd.DataFrame({"−2 log L": scores / counts.where(counts > 0)})

    def forest() -> Section:
        if not has_covariates(fitted):
            return Section("", report.NO_COVARIATES)
        middle = np.median(posterior.theta, axis=0)
        ends = partial(Sample(thin.theta).ends, level=0.95)
        return report.forest_section(covariate_ratios(fitted, middle, ends))

    def classes() -> Section:
        assert model.mixture is not None
        drawn = psi()[..., fitted.quantities.dims.index(model.mixture.name), None]
        shares = np.mean(drawn == 1 + np.arange(len(model.mixture.probabilities)), axis=0)
        return report.class_section(fitted, psi(), shares)

    parts: list[Part] = [
        ("Summary", lambda: _summary(samples, names, n_weights, fitted.ids)),
        *([("Classes", classes)] if model.mixture else []),
        *report.given_parts(sections),
        *report.model_parts(model, tables),
        *report.data_parts(tables),
        *SubjectParts(tables, misfits, partial(_curves, psi, tables)).parts(
            "Each subject's measurements, with the median and 90% interval of its noise-free curve."
        ),
        ("Predictive check", check),
        ("Covariate effects", forest),
    ]
    parts += posterior_parts(samples, names, prior)
    parts.append(report.run_part(tables, _settings(samples), seed))
    heading = f"Posterior by {samples.attrs.get('sampler', 'sampling')}"
    size = f"{samples.sizes['chain']} chains of {samples.sizes['draw']:,} draws."
    subtitle = f"{heading}: {size}" if title else size
    report.write_report(path, title or heading, subtitle, lambda: judge(samples).findings, parts)


def _summary(samples: xr.Dataset, names: list[str], n_weights: int, ids: list[Any]) -> Section:
    text = (
        "q5 to q95 is the 90% credible interval. Do not rely on the draws unless rhat is below "
        "1.01 and both effective sample sizes (ess) are above 400."
    )
    text += f" The {n_weights:,} network weights are not listed." * bool(n_weights)
    return report.long_table(text, with_subjects(formatted_summary(summary(samples[names])), ids))


def _curves(
    psi: Callable[[], Array], tables: StudyTables, grid: int, subjects: Indices
) -> pd.DataFrame:
    likelihood = tables.likelihood
    step = math.ceil(len(psi()) / FEW_DRAWS) if likelihood.n_ids > BLOCK else 1
    columns = {f"Draw {i}": own for i, own in enumerate(psi()[::step])}
    curves = curves_of(likelihood, likelihood.samples.labels, grid, subjects, columns)
    lower, median, upper = np.quantile(curves[list(columns)], [0.05, 0.5, 0.95], axis=1)
    return tables.titled(
        curves.drop(columns=list(columns)).assign(LOWER=lower, IPRED=median, UPPER=upper)
    )


def _settings(samples: xr.Dataset) -> dict[str, Any]:
    given = json.loads(samples.attrs.get(SETTINGS, "{}"))
    given |= {"n_chains": samples.sizes["chain"], "individual": samples.attrs.get("subject")}
    seed = given.pop("seed", None)
    arguments = ", ".join(f"{name}={value!r}" for name, value in given.items() if value is not None)
    return {
        "Arguments of sample": arguments if SETTINGS in samples.attrs else "not recorded",
        "Seed of the sampler": "not recorded" if seed is None else seed,
    }
