"""One object that holds a model, data and priors, and serves every method."""

import copy
import os
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from chi_pk.arrays import Seed, whole_number
from chi_pk.data.long_format import Keys
from chi_pk.data.reader import as_event_table
from chi_pk.data.subjects import id_text
from chi_pk.densities.submodels import Submodels
from chi_pk.estimation.given import complete_theta
from chi_pk.models.fixing import FixedParameters
from chi_pk.models.population import PopulationModel, ReducedPopulationModel
from chi_pk.models.population.named import (
    fixed_in,
    population_by_name,
    unreduced,
    with_full_names,
)
from chi_pk.workflow.definition.binding import Binding
from chi_pk.workflow.definition.occasions import Occasions
from chi_pk.workflow.definition.study import Study

if TYPE_CHECKING:
    import myokit
    import pandas as pd
    import pints
    import xarray as xr

    from chi_pk.analysis.loo import Loo
    from chi_pk.analysis.predictive import PredictiveModel
    from chi_pk.densities.hierarchical import HierarchicalLogPosterior
    from chi_pk.densities.individual import LogPosterior
    from chi_pk.workflow.fit import Fit
    from chi_pk.workflow.jobs.runner import Checkpoint
    from chi_pk.workflow.studies.cross_validation import CrossValidation
    from chi_pk.workflow.studies.reestimation import Reestimation


class ProblemModellingController:
    """Joins a mechanistic model, error models, data, a population model and a prior.

    :param mechanistic_model: The model, which is copied.
    :param error_models: An error model, or a list with one for each output. They are copied.
    :param outputs: The outputs, if not those that the model has now.
    """

    def __init__(
        self, mechanistic_model: Any, error_models: Any, outputs: Sequence[str] | None = None
    ):
        self._submodels = Submodels(mechanistic_model, error_models, outputs)
        self._study: Study | None = None
        self._population_model: PopulationModel | None = None  # reduced, if anything is fixed
        self._occasions: Occasions | None = None
        self._log_prior: pints.LogPrior | None = None

    def set_data(
        self,
        data: Any,
        output_observable_dict: Mapping[str, Any] | None = None,
        covariate_dict: Mapping[str, Any] | None = None,
        id_key: Any = "ID",
        time_key: Any = "Time",
        obs_key: Any = "Observable",
        value_key: Any = "Value",
        dose_key: Any = "Dose",
        dose_duration_key: Any = "Duration",
    ) -> None:
        """Set the data, which frees any fixed population parameters.

        :param data: An ``EventTable``, or its path or DataFrame, which has a column ``DV``; or a
            DataFrame in chi's long format, whose columns the ``*_key`` arguments name.
        :param output_observable_dict: Each output's observable, or its ``DVID``.
        :param covariate_dict: The observable or column of each of the population model's
            covariates. The default is the one of the same name.
        :param dose_key: ``None`` reads no doses, and leaves the model's own regimen in force.
        :param dose_duration_key: ``None`` makes every dose a bolus.
        """
        keys = Keys(id_key, time_key, obs_key, value_key, dose_key, dose_duration_key)
        study = Study.read(data, self._submodels, output_observable_dict, covariate_dict, keys)
        covariates = self.get_covariate_names()
        if study.long_format and covariate_dict is not None:
            for name in (name for name in covariates if name not in covariate_dict):
                raise ValueError(f"covariate_dict gives no observable for {name!r}.")
        study.covariates(covariates)
        if self._occasions is not None:
            study.table.column(self._occasions.column)

        names, self._study = self.get_parameter_names(), study
        if (model := self._population_model) is not None:
            self._population_model = model = unreduced(model)
            if freed := [name for name in model.get_parameter_names() if name not in names]:
                warnings.warn(
                    f"New data free the population parameters {freed}. Fix them after set_data.",
                    UserWarning,
                    stacklevel=2,
                )
            model.set_n_ids(len(study.table.ids))
        if self.get_parameter_names() != names:
            self._log_prior = None

    def set_population_model(
        self, population_model: PopulationModel | Mapping[Any, PopulationModel]
    ) -> None:
        """Set how the free individual-level parameters vary between subjects. It clears the prior.

        Give one model for all of them, or a dictionary from a name, or a tuple of names, to a
        model. Parameters that the dictionary leaves out are pooled.
        """
        names, model = self._submodels.names, population_model
        if isinstance(model, Mapping):
            model = population_by_name(model, names)
        if not isinstance(model, PopulationModel):
            raise TypeError(f"Give a PopulationModel or a dictionary of them, not {model!r}.")
        if model.n_dim() != len(names):
            raise ValueError(
                f"The population model has {model.n_dim()} dimensions, and needs one for each of "
                f"{names}."
            )
        if (study := self._study) is not None:
            try:
                study.covariates(model.get_covariate_names())
            except ValueError as error:
                if study.long_format is None:
                    raise
                warnings.warn(f"{error} The data are cleared.", UserWarning, stacklevel=2)
                self._study = None
            else:
                model.set_n_ids(len(study.table.ids))
        model.set_dim_names(list(names))
        self._population_model, self._log_prior = model, None

    def set_occasions(self, column: str | None, names: str | Sequence[str] = ()) -> None:
        """Let these parameters vary between the occasions in a column. It clears the prior.

        The scale is the one between subjects, and the log for a pooled or fixed parameter. Each
        gains the parameter ``Log std. <name> between occasions``, or ``Std. ...`` and so on.
        ``None`` removes the occasions.
        """
        occasions = None
        if column is not None:
            chosen = (names,) if isinstance(names, str) else tuple(dict.fromkeys(names))
            occasions = Occasions(column, chosen)
            occasions.check(self._submodels)
            if self._study is not None:
                self._study.table.column(column)
        self._occasions, self._log_prior = occasions, None

    def fix_parameters(self, name_value_dict: Any) -> None:
        """Fix parameters at values, or free them with ``None``. It clears the prior.

        Once there is a population model, the names are those of its parameters.
        """
        occasions = self._occasions
        if occasions is not None:
            occasions, name_value_dict = occasions.fixing(self._population(), name_value_dict)
        if (model := self._population_model) is None:
            if occasions is not None:
                changes = name_value_dict.items()
                name_value_dict = {str(n).removeprefix("Pooled "): value for n, value in changes}
            self._submodels = self._submodels.with_fixed(name_value_dict)
        else:
            names = unreduced(model).get_parameter_names()
            changes = with_full_names(name_value_dict, names)
            FixedParameters(len(names)).updated(names, changes, warn=True)  # Checks the names.
            if not isinstance(model, ReducedPopulationModel):
                model = ReducedPopulationModel(model)
            model.fix_parameters(changes)
            self._population_model = model if model.n_fixed_parameters() else unreduced(model)
        self._occasions, self._log_prior = occasions, None

    def set_log_prior(self, log_prior: "pints.LogPrior | Mapping[Any, pints.LogPrior]") -> None:
        """Set one prior over ``get_parameter_names()``, or a dictionary of priors by name.

        Networks' penalties multiply it, and the dictionary may leave out the weights of those.
        """
        import pints

        from chi_pk.models import priors
        from chi_pk.workflow.definition.weight_priors import with_weights

        self._require_study()
        names = self.get_parameter_names()
        if isinstance(log_prior, Mapping):
            log_prior = priors.compose(names, with_weights(self, with_full_names(log_prior, names)))
        if not isinstance(log_prior, pints.LogPrior):
            raise ValueError(f"Give a pints.LogPrior or a dictionary of them, not {log_prior!r}.")
        if log_prior.n_parameters() != len(names):
            raise ValueError(
                f"The prior has {log_prior.n_parameters()} dimensions, and needs one for each of "
                f"{names}."
            )
        self._log_prior = log_prior

    def get_log_prior(self) -> "pints.LogPrior | None":
        """The prior, if there is one."""
        return self._log_prior

    def get_parameter_names(self, exclude_pop_model: bool = False) -> list[str]:
        """The free population parameters; without or excluding them, the individual-level ones."""
        if exclude_pop_model or (model := self._population()) is None:
            return list(self._submodels.names)
        spreads = [] if self._occasions is None else self._occasions.free_labels(model)
        return [*model.get_parameter_names(), *spreads]

    def get_n_parameters(self, exclude_pop_model: bool = False) -> int:
        """The length of ``get_parameter_names``."""
        return len(self.get_parameter_names(exclude_pop_model))

    def get_covariate_names(self) -> list[str]:
        """The covariates of the population model."""
        model = self._population_model
        return [] if model is None else list(model.get_covariate_names())

    def get_dosing_regimens(self) -> "dict[str, myokit.Protocol] | None":
        """Each subject's doses by its ID as text, or ``None`` if no doses were read."""
        return None if self._study is None else self._study.dosing_regimens(self._submodels)

    def get_log_posterior(
        self, individual: Any = None
    ) -> "LogPosterior | HierarchicalLogPosterior":
        """The posterior: with a population model the hierarchical one, else that of one subject.

        If no subject is named, all subjects of an event table share the parameters, and in the
        long format the first subject is taken.
        """
        from chi_pk.densities.hierarchical import (
            HierarchicalLogLikelihood,
            HierarchicalLogPosterior,
        )
        from chi_pk.densities.individual import LogLikelihood, LogPosterior
        from chi_pk.workflow.definition.weight_priors import penalised

        study = self._require_study()
        if self._log_prior is None:
            raise ValueError(f"Call set_log_prior with priors for {self.get_parameter_names()}.")
        binding = self._binding()
        subjects, prior = binding.subjects, penalised(self, self._log_prior)
        if (model := binding.population) is not None:
            hierarchy = HierarchicalLogLikelihood._of_subjects(subjects, model, binding.covariates)
            return HierarchicalLogPosterior(hierarchy, prior)
        if individual is None and study.long_format is None:
            return LogPosterior(LogLikelihood._of_subjects(subjects), prior)
        position = 0 if individual is None else study.position(individual)
        return LogPosterior(LogLikelihood._of_subject(subjects, position), prior)

    def get_predictive_model(self) -> "PredictiveModel":
        """A predictive model with the same fixed parameters, and the model's own regimen."""
        from chi_pk.analysis.predictive import PopulationPredictiveModel, PredictiveModel

        parts, population = self._submodels, copy.deepcopy(self._population())
        if self._occasions is not None:  # Each individual is seen on one occasion.
            parts, population = self._occasions.applied(parts, population, 1)
        model = PredictiveModel(parts.mechanistic, list(parts.error_models))
        model.fix_parameters(parts.fixed_by_name())
        return model if population is None else PopulationPredictiveModel(model, population)

    def fit(
        self,
        method: str,
        initial: Any = None,
        omega: Any = None,
        bounds: Any = None,
        use_prior: bool = False,
        max_iterations: int | None = None,
        seed: Seed = None,
        *,
        display: bool | None = None,
        **options: Any,
    ) -> "Fit":
        """Estimate the parameters by maximum likelihood. Ctrl-C keeps the best point so far.

        :param method: ``"naive_pooled"``, ``"naive_averaged"``, ``"two_stage"``, ``"fo"``,
            ``"foce"``, ``"focei"``, ``"laplace"``, ``"agq"``, ``"saem"`` or ``"vem"``.
        :param initial: Typical values by individual-level name, or values by population-level
            name. What is left out is found from the data.
        :param omega: Variances by name, or a covariance DataFrame labelled by name.
        :param bounds: ``(lower, upper)`` by the same names as ``initial``; either may be ``None``.
        :param use_prior: Maximise the posterior.
        :param max_iterations: 0 evaluates at the start.
        :param display: Whether to print the iterations. By default a slow fit does, in a terminal
            or notebook.
        :param options: The method's own, such as ``n_nodes`` for ``"agq"``; and for a model with
            networks, the number of ``restarts``.
        """
        from chi_pk.workflow.fit import Fit
        from chi_pk.workflow.fits.fitting import Settings

        settings = Settings.checked(method, use_prior, max_iterations, seed, options)
        return Fit._run(self._snapshot(), settings, initial, omega, bounds, display)

    def cross_validate(
        self,
        method: str,
        l2: Sequence[float] = (0.001, 0.01, 0.1, 1, 10),
        folds: int = 4,
        seed: Seed = None,
        **options: Any,
    ) -> "CrossValidation":
        """Choose the networks' ``l2`` by leaving out groups of subjects, and fit with the best.

        The options are those of ``fit``. The problem stays as it is.
        """
        from chi_pk.workflow.studies.cross_validation import cross_validate

        return cross_validate(self, method, l2, folds, seed, options)

    def simulate(
        self,
        initial: Any,
        omega: Any = None,
        n: int = 1,
        events: Any = None,
        seed: Seed = None,
        *,
        n_subjects: int | None = None,
        client: Any = None,
        checkpoint: "Checkpoint" = True,
    ) -> "pd.DataFrame":
        """``REPLICATE ID TIME DVID DV``: ``n`` replicates of a table, by default of the data.

        ``initial`` and ``omega`` are as in ``fit``, but give every value that the model's file does
        not; correlations are 0 unless given. The rest is as in ``Fit.simulate``.
        """
        from chi_pk.workflow.studies.large_simulation import simulate

        binding = self._binding(events)
        theta = complete_theta(
            binding.quantities, initial, omega, self._fixed_values(), binding.submodels
        )
        thetas = np.broadcast_to(theta, (whole_number(n, "n", 1), len(theta)))
        rng = np.random.default_rng(seed)
        return simulate(
            self, binding, thetas, rng, seed is not None, n_subjects, client, checkpoint
        )

    def simulate_and_fit(
        self,
        method: str,
        initial: Any,
        omega: Any = None,
        n: int = 100,
        events: Any = None,
        seed: Seed = None,
        *,
        lloq: float | Mapping[Any, float] | None = None,
        level: float = 0.95,
        bounds: Any = None,
        use_prior: bool = False,
        max_iterations: int | None = None,
        client: Any = None,
        checkpoint: "Checkpoint" = True,
        **options: Any,
    ) -> "Reestimation":
        """Simulate ``n`` studies as ``simulate`` does, and fit each from the true values.

        The result's ``table`` has bias, RMSE and the coverage of intervals of this ``level``.
        Values below ``lloq``, a number or one for each ``DVID``, are censored.
        """
        from chi_pk.workflow.fits.fitting import Settings
        from chi_pk.workflow.studies.reestimation import reestimate

        settings = Settings.checked(method, use_prior, max_iterations, seed, options)
        problem, binding = self._snapshot(), self._binding(events)
        problem._study = binding.given_study
        theta = complete_theta(
            binding.quantities, initial, omega, self._fixed_values(), binding.submodels
        )
        return reestimate(problem, settings, theta, n, bounds, lloq, level, client, checkpoint)

    def sample(
        self,
        n_draws: int = 500,
        n_chains: int = 8,
        method: str = "nuts",
        seed: Seed = None,
        *,
        individual: Any = None,
        n_groups: int = 1,
        client: Any = None,
        checkpoint: "Checkpoint" = True,
        **options: Any,
    ) -> "xr.Dataset":
        """Draw from ``get_log_posterior(individual)``: ``n_draws`` for each of ``n_chains``.

        ``method`` is ``"nuts"``, ``"smc"``, ``"laplace"`` or ``"advi"``, and options go to it.
        ``extend=posterior`` adds the draws to a finished run of NUTS. Individual-level variables
        hold the parameters themselves.
        The chains run in ``n_groups`` independent jobs; ``client`` and ``checkpoint`` are as in
        ``Fit.bootstrap``. The result holds the problem, which ``problem_of`` rebuilds.
        """
        from chi_pk.sampling.run import sample
        from chi_pk.workflow.storage.provenance import record

        study = self._require_study()
        takes_first = study.long_format and self._population() is None and individual is None
        if takes_first and len(study.table.ids) > 1:
            raise ValueError(
                "The data have several subjects. Name one with individual=, or call "
                "set_population_model; with {} they all share the parameters."
            )
        log_posterior = self.get_log_posterior(individual)
        if n_groups == 1 and client is None and isinstance(checkpoint, bool):
            posterior = sample(log_posterior, n_draws, n_chains, method, seed, **options)
        else:
            from chi_pk.workflow.studies.chain_groups import ChainGroups

            groups = ChainGroups(self, individual, n_draws, method, options)
            posterior = groups.run(n_chains, n_groups, seed, client, checkpoint)
        settings = {"method": method, "seed": seed, "n_draws": n_draws, "n_groups": n_groups}
        record(posterior, self, settings | options)
        if individual is not None and self._population() is None:
            posterior.attrs["subject"] = id_text(individual)  # Only its data count in `loo`.
        return posterior

    def sample_prior(self, n_draws: int = 1000, seed: Seed = None) -> "xr.Dataset":
        """One chain of draws from the prior. Under them, every subject is a new one."""
        from chi_pk.workflow.posteriors.generating import sample_prior

        return sample_prior(self, whole_number(n_draws, "n_draws", 1), np.random.default_rng(seed))

    def generate(
        self,
        posterior: "xr.Dataset",
        events: Any = None,
        variables: str | Sequence[str] | None = None,
        seed: Seed = None,
        *,
        individual: Any = None,
        new_subjects: bool = False,
    ) -> "xr.Dataset":
        """Each output, a measurement ``DV`` and any ``variables``, over ``(chain, draw, record)``.

        The records are the ``EVID`` 0 rows of ``events``, by default of the data. A subject whose
        ID is in the posterior has its own draws, and any other is drawn from the population.

        :param individual: The known subject who follows ``events``, whatever their ID.
        :param new_subjects: Draw all subjects from the population, whatever their ID.
        """
        from chi_pk.workflow.posteriors.drawn_subjects import Posterior
        from chi_pk.workflow.posteriors.generating import generate

        subjects = Posterior(self, posterior, individual).subjects(events, individual, new_subjects)
        return generate(subjects, variables, np.random.default_rng(seed))

    def exposure(
        self,
        posterior: "xr.Dataset",
        events: Any = None,
        window: tuple[float, float] | None = None,
        *,
        variable: str | None = None,
        above: float | Sequence[float] | None = None,
        seed: Seed = None,
        individual: Any = None,
        new_subjects: bool = False,
    ) -> "xr.Dataset":
        """Measures of a noise-free curve in a time window, over ``(chain, draw, individual)``.

        They are ``auc``, ``average``, ``peak``, ``peak_time``, ``minimum``, the ``trough`` and
        ``half_life`` at the window's end, and the ``time_above`` a level. The window is by default
        from a subject's first record to its last. Subjects are as in ``generate``.
        """
        from chi_pk.workflow.posteriors.drawn_subjects import Posterior
        from chi_pk.workflow.posteriors.generating import exposure

        subjects = Posterior(self, posterior, individual).subjects(events, individual, new_subjects)
        return exposure(subjects, window, variable, above, np.random.default_rng(seed))

    def attainment(
        self,
        posterior: "xr.Dataset | Fit",
        regimens: Any,
        target: tuple[float | None, float | None],
        window: tuple[float, float] | None = None,
        *,
        quantity: str | None = None,
        variable: str | None = None,
        individual: Any = None,
        covariates: Mapping[str, float] | None = None,
        seed: Seed = None,
    ) -> "pd.DataFrame":
        """For each regimen, the probability of staying ``within`` a target range during a window.

        :param regimens: Each a ``Regimen`` or an event table, by name or in a list.
        :param window: By default the last dosing interval, of a regimen that is one series.
        :param quantity: One of ``exposure``, such as ``"trough"``, if the target is for it alone.
        :param individual: A known patient. The default is a new one.
        :param covariates: The patient's. A known one has its latest by default.
        """
        from chi_pk.workflow.posteriors.attainment import Question, attainment

        question = Question.checked(target, window, quantity, variable)
        rng = np.random.default_rng(seed)
        return attainment(self, posterior, regimens, question, individual, covariates, rng)

    def loo(
        self,
        posterior: "xr.Dataset",
        by: str = "observation",
        *,
        seed: Seed = 0,
        individual: Any = None,
    ) -> "Loo":
        """Leave out each ``"observation"`` or ``"subject"`` in turn, by importance sampling.

        The seed serves to integrate out a subject's parameters. ``individual`` is as in ``sample``.
        """
        from chi_pk.workflow.posteriors.drawn_subjects import Posterior
        from chi_pk.workflow.posteriors.scoring import loo

        return loo(Posterior(self, posterior, individual), by, np.random.default_rng(seed))

    def report(
        self,
        posterior: "xr.Dataset",
        path: str | os.PathLike[str],
        *,
        title: str | None = None,
        units: Mapping[str, str] | None = None,
        sections: Sequence[Any] = (),
        seed: int = 0,
    ) -> None:
        """Write one HTML page about a posterior. The options are those of ``Fit.report``."""
        from chi_pk.workflow.reports.posterior_report import posterior_report

        posterior_report(self, posterior, path, title, units, sections, seed)

    def _population(self) -> Any:
        """The population model without occasions, which need one even if all else is pooled."""
        if self._population_model is not None or self._occasions is None:
            return self._population_model
        model = population_by_name({}, self._submodels.names)
        model.set_dim_names(self._submodels.names)
        return model

    def _binding(self, events: Any = None) -> Binding:
        """The models bound to the data, or to another event table."""
        if events is None:
            study = self._require_study()
        else:
            study = self._study.for_events(events) if self._study else Study(as_event_table(events))
        return Binding(self._submodels, self._population(), self._occasions, study)

    def _fixed_values(self) -> dict[str, float]:
        """All that is fixed, by the names that ``fix_parameters`` took."""
        values = self._submodels.fixed_by_name() | fixed_in(self._population_model)
        if (occasions := self._occasions) is not None:
            labels = occasions.labels(self._population())
            values |= {labels[name]: value for name, value in occasions.fixed.items()}
        return values

    def _snapshot(self) -> Self:
        """An independent copy. Of the parts, only the population model is ever changed in place."""
        twin = copy.copy(self)
        twin._population_model = copy.deepcopy(self._population_model)
        return twin

    def _require_study(self) -> Study:
        if self._study is None:
            raise ValueError("There are no data. Call set_data first.")
        return self._study
