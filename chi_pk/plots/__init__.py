"""Plotly figures."""

from chi_pk.plots.base import MultiFigure, MultiSubplotFigure, SingleFigure, SingleSubplotFigure
from chi_pk.plots.chains import pair_figure, rank_figure, sampler_figure, trace_figure
from chi_pk.plots.diagram import diagram_figure
from chi_pk.plots.effects import eta_covariate_figure, eta_figure, forest_figure
from chi_pk.plots.goodness import convergence_figure, prediction_figure, qq_figure, residual_figure
from chi_pk.plots.inference import MarginalPosteriorPlot, ParameterEstimatePlot
from chi_pk.plots.marginals import individual_figure, marginal_figure
from chi_pk.plots.page import Section
from chi_pk.plots.predictive import PDPredictivePlot, PKPredictivePlot
from chi_pk.plots.residuals import ResidualPlot
from chi_pk.plots.ribbons import attainment_figure, predictive_figure, ribbon_figure
from chi_pk.plots.subjects import data_figure, subject_figure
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
    "Section",
    "SingleFigure",
    "SingleSubplotFigure",
    "attainment_figure",
    "convergence_figure",
    "data_figure",
    "diagram_figure",
    "eta_covariate_figure",
    "eta_figure",
    "forest_figure",
    "individual_figure",
    "marginal_figure",
    "pair_figure",
    "prediction_figure",
    "predictive_figure",
    "qq_figure",
    "rank_figure",
    "residual_figure",
    "ribbon_figure",
    "sampler_figure",
    "subject_figure",
    "trace_figure",
]
