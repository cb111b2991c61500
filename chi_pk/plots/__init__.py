"""Plotly figures."""

from chi_pk.plots.base import MultiFigure, MultiSubplotFigure, SingleFigure, SingleSubplotFigure
from chi_pk.plots.chains import pair_figure, rank_figure, sampler_figure, trace_figure
from chi_pk.plots.inference import MarginalPosteriorPlot, ParameterEstimatePlot
from chi_pk.plots.marginals import individual_figure, marginal_figure
from chi_pk.plots.predictive import PDPredictivePlot, PKPredictivePlot
from chi_pk.plots.residuals import ResidualPlot
from chi_pk.plots.ribbons import attainment_figure, predictive_figure, ribbon_figure
from chi_pk.plots.time_series import PDTimeSeriesPlot, PKTimeSeriesPlot

__all__ = [
    "MarginalPosteriorPlot",
    "MultiFigure",
    "MultiSubplotFigure",
    "PDPredictivePlot",
    "PDTimeSeriesPlot",
    "PKPredictivePlot",
    "PKTimeSeriesPlot",
    "ParameterEstimatePlot",
    "ResidualPlot",
    "SingleFigure",
    "SingleSubplotFigure",
    "attainment_figure",
    "individual_figure",
    "marginal_figure",
    "pair_figure",
    "predictive_figure",
    "rank_figure",
    "ribbon_figure",
    "sampler_figure",
    "trace_figure",
]
