"""Plotly figures."""

from chi_pk.plots.base import MultiFigure, MultiSubplotFigure, SingleFigure, SingleSubplotFigure
from chi_pk.plots.inference import MarginalPosteriorPlot, ParameterEstimatePlot
from chi_pk.plots.predictive import PDPredictivePlot, PKPredictivePlot
from chi_pk.plots.residuals import ResidualPlot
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
]
