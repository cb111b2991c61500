"""A posterior's log-density and gradient as C.

The formulas are those that NumPy evaluates: the transform, the prior, the population and the
distributions are each run once on traced arrays, for one subject and one observation. The form of
the hierarchy and the warp are inputs, so one compilation serves a whole run.
"""

import ctypes
import struct
import time
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from chi_pk.arrays import Array, row_sums, starts_of
from chi_pk.densities.posterior import PosteriorDensity
from chi_pk.densities.unconstrained import Unconstrained
from chi_pk.kernel.cache import load_library
from chi_pk.kernel.functions import FunctionWriter
from chi_pk.kernel.interrupts import watch
from chi_pk.likelihood.channels import Channel
from chi_pk.likelihood.population.flat import FlatPopulation
from chi_pk.likelihood.subjects import SubjectLikelihoods
from chi_pk.model.distributions.own import OwnDistribution
from chi_pk.sampling.trajectories import Density
from chi_pk.sampling.warp import Warp
from chi_pk.symbolic.derivatives import pulled_back
from chi_pk.symbolic.graph import COVARIATE, INPUT, ONE, PARAMETER, ZERO, Graph
from chi_pk.symbolic.tracing import Traced

# With more parameters or nodes, compiling would take longer than it saves.
MAX_PARAMETERS, MAX_NODES = 60, 6000
SLOW = 1e-3  # seconds; a call that takes longer goes through Python, where threads share its rows


class Compiled(Unconstrained):
    """``values_and_gradients`` in C, unless a part is a user's own or has no graph."""

    def __init__(self, log_posterior: PosteriorDensity):
        super().__init__(log_posterior)
        self._program: _Program | None = None
        self._unwarped: tuple[Any, Density] | None = None
        subjects, flat = log_posterior.open_subjects(), self._joint.flat if self._joint else None
        if subjects and self._prior.is_built_in and _is_traceable(subjects, flat, self.layout.top):
            with suppress(TypeError, AttributeError), np.errstate(all="ignore"):
                self._program = _Program(subjects, flat, len(self.layout.top), self._top_level)

    def values_and_gradients(self, free: Array) -> tuple[Array, Array]:
        if self._unwarped is None or self._unwarped[0] is not self._joint:
            self._unwarped = self._joint, self.warped(Warp.of(), super().values_and_gradients)
        return self._unwarped[1](free)

    def warped(self, warp: Warp, in_numpy: Density) -> Density:
        """The density under a warp, given the same in NumPy."""
        if self._program is None:
            return in_numpy
        bends = np.tile([[0.0], [0.0], [1.0]], self.n_parameters)
        bends[:, warp.columns] = warp[1:]
        settings = np.append(bends[:, self.layout.top], self.weights)
        return _Density(self._program, settings, self.anchors, in_numpy)

    def _top_level(self, free: Any) -> tuple[Any, Any]:
        """θ, and the log-density of the prior over its free coordinates."""
        points = np.concatenate([np.zeros((1, self.layout.bottom.size)), free], axis=1)
        points, log_volume, _ = self._transform.constrain(points)
        theta = points[:, self.layout.top]
        return theta, self._prior.values(theta) + log_volume


def _is_traceable(subjects: SubjectLikelihoods, flat: FlatPopulation | None, top: Any) -> bool:
    plan = flat and flat.plan
    return not (
        max(len(top), len(subjects.names)) > MAX_PARAMETERS
        or subjects.classes
        or subjects.prefers_reverse
        or np.isfinite(subjects.observations.limits).any()
        or any(isinstance(own.distribution, OwnDistribution) for own in subjects.channels)
        or any(own.distribution.kind == "event" for own in subjects.channels)
        or (plan and plan.of("heterogeneous", "truncated", "own"))
        or (flat and flat.looped_effects)
    )


class _Program:
    """The compiled functions of a posterior, and the tables that ``density.h`` reads."""

    def __init__(
        self,
        subjects: SubjectLikelihoods,
        flat: FlatPopulation | None,
        n_top: int,
        top_level: Callable[[Any], tuple[Any, Any]],
    ):
        self.subjects, channels = subjects, subjects.channels
        self.covariates = flat.covariates if flat else np.empty((len(subjects.ids), 0))
        self.n_own = flat.n_hierarchical_dim if flat else 0
        self.library = _library(_source(subjects, flat, n_top, top_level))
        samples = np.concatenate([np.empty(0, np.int64), *(own.columns for own in channels)])
        kinds = np.arange(len(channels)).repeat([len(own.columns) for own in channels])
        observations, wrt = subjects.observations, subjects.submodels.wrt
        self.layers = np.arange(1, 1 + len(wrt))
        self.entry = entry = subjects.entry()
        self.tables = [
            starts_of(subjects.counts),
            np.column_stack([kinds, samples])[samples.argsort()],
            np.column_stack([observations.values, observations.censoring]).astype(float),
            np.ascontiguousarray(subjects.schedule.sample_starts, np.int64),
            entry.wrt if entry else self.layers,
            np.array(entry.layers if entry else (), np.int64),
        ]


class _Density:
    """A program in one form.

    Attributes:
        in_c: The ``density`` of ``target.h`` and its model, if C had better call that itself.
    """

    def __init__(
        self, program: _Program, settings: Array, anchors: Array | None, in_numpy: Density
    ):
        self._program, self._in_numpy = program, in_numpy
        entry, subjects = program.entry, program.subjects
        n_ids = len(subjects.ids)
        given = np.zeros((2, n_ids, program.n_own)) if anchors is None else anchors
        self._arrays = [settings, np.hstack([program.covariates, *given]), *program.tables]
        self._arrays = list(map(np.ascontiguousarray, self._arrays))
        self._poll = watch.poll
        pointers = (entry.run, entry.job, self._poll) if entry else (0, 0, 0)
        self._posterior = struct.pack(
            "11P4q",
            *(array.ctypes.data for array in self._arrays),
            *(ctypes.cast(pointer, ctypes.c_void_p).value or 0 for pointer in pointers),
            *(n_ids, subjects.schedule.n_samples, len(self._arrays[-2]), anchors is not None),
        )
        self.in_c: tuple[Any, bytes | None] = None, None

    def __call__(self, points: Array) -> tuple[Array, Array]:
        program, n_rows, began = self._program, len(points), time.perf_counter()
        subjects, library = program.subjects, program.library
        points = np.ascontiguousarray(points, np.float64)
        psi = np.empty((n_rows, len(subjects.ids), len(subjects.names) + 1))
        values, gradients = np.empty(n_rows), np.empty(points.shape)
        given = self._posterior, n_rows, points.ctypes.data, psi.ctypes.data
        library.individuals(*given)
        f, sensitivities, _ = subjects.simulate(psi, subjects.submodels.wrt)
        results = np.empty((1 + len(sensitivities), *f.shape))
        results[0], results[1:] = f, sensitivities
        arrays = results, program.layers, values, gradients
        if library.score(*given, *(array.ctypes.data for array in arrays)):
            failed = np.isnan(values)
            values[failed], gradients[failed] = -np.inf, 0
            # NumPy's forms of some functions reach further into the tails.
            if (again := failed & ~np.isnan(f).any(axis=1)).any():
                values[again], gradients[again] = self._in_numpy(points[again])
        is_quick = program.entry and time.perf_counter() - began < SLOW
        self.in_c = (library.evaluate, self._posterior) if is_quick else (None, None)
        return values, gradients


@lru_cache(maxsize=256)
def _library(source: str) -> Any:
    library, address = load_library(source), ctypes.c_void_p
    library.individuals.argtypes = [ctypes.c_char_p, ctypes.c_int64, address, address]
    library.score.argtypes = [*library.individuals.argtypes, *[address] * 4]
    library.individuals.restype, library.score.restype = None, ctypes.c_int64
    return library


def _source(
    subjects: SubjectLikelihoods,
    flat: FlatPopulation | None,
    n_top: int,
    top_level: Callable[[Any], tuple[Any, Any]],
) -> str:
    graph = Graph()
    writer = FunctionWriter(graph, with_sensitivities=False)
    n_own, n_covariates = (flat.n_hierarchical_dim, flat.covariates.shape[1]) if flat else (0, 0)
    n_dim, n_solved = len(subjects.names), 1 + subjects.n_further

    def leaves(kind: str, depends: int, n: int) -> Any:
        return Traced(graph, [graph.leaf(kind, i, depends) for i in range(n)])

    states: Any = Traced(graph, [graph.state(i) for i in range(n_dim + n_solved)])
    settings = leaves("covariate", COVARIATE, 3 * n_top + n_own)
    inputs = leaves("input", INPUT, n_covariates + 2 * n_own + 2)
    warp = Warp(np.arange(n_top), *settings[: 3 * n_top].reshape(3, n_top))
    bent, slope, _ = warp.apply(leaves("parameter", PARAMETER, n_top)[None])
    theta, log_prior = top_level(bent)
    functions = {"shared": states.like(log_prior + row_sums(np.log(slope))).nodes.tolist()}

    forms = [[*theta.nodes[0].tolist(), ZERO]]
    if flat:
        covariates, anchors = inputs[None, :n_covariates], inputs[n_covariates:-2]
        forms = []
        for own in (None, anchors.reshape(2, 1, n_own))[: 1 + bool(n_own)]:
            one = FlatPopulation(flat.plan, covariates, settings[3 * n_top :], own)
            psi, log_density, *_ = one.evaluate(theta, states[None, None, :n_own])
            forms.append(
                [*states.like(psi).nodes[0, 0].tolist(), states.like(log_density).nodes.item()]
            )
    functions |= {f"subject_{i}": form for i, form in enumerate(forms)}
    parts = [writer.function(name, results) for name, results in functions.items()]
    parts += [
        writer.function_back(name, results, 0 if name == "shared" else n_own)
        for name, results in functions.items()
    ]
    for i, channel in enumerate(subjects.channels):
        term = _term(subjects, channel, states, inputs)
        slopes = pulled_back(graph, [(term, ONE)], lambda node: not graph.operands[node])[0]
        results = [term, *(slopes.get(node, ZERO) for node in states.nodes.tolist())]
        parts.append(writer.function(f"term_{i}", results))
    parts += [writer.constants(), writer.constants_back()]
    if len(graph.kinds) > MAX_NODES:
        raise TypeError("The graph is too large.")

    sizes = {"N_TOP": n_top, "N_OWN": n_own, "N_DIM": n_dim, "N_SOLVED": n_solved}
    sizes |= {"N_MECHANISTIC": len(subjects.submodels.wrt), "N_CONSTANTS": writer.n_constants}
    sizes |= {"N_SETTINGS": len(settings), "N_INPUTS": len(inputs) - 2, "SENSITIVITIES": 0}
    lists = {
        "SUBJECTS": [f"subject_{i}" for i in range(len(forms))],
        "SUBJECTS_BACK": [f"subject_{i}_back" for i in range(len(forms))],
        "TERMS": [f"term_{i}" for i in range(len(subjects.channels))],
        "SAMPLES_READ": [str(1 + own.n_further) for own in subjects.channels],
    }
    defines = sizes | {name: ", ".join(own) or 0 for name, own in lists.items()}
    head = [f"#define {name} {value}" for name, value in defines.items()]
    # The vector forms are right to a few ulps, and far quicker.
    head += ['#include "model.h"', "#define exact_exp fast_exp", "#define exact_log fast_log"]
    return "\n".join([*head, *parts, '#include "density.h"\n'])


def _term(subjects: SubjectLikelihoods, channel: Channel, states: Any, inputs: Any) -> int:
    """One observation's log-likelihood. The states are ψ, and then the solver's values."""
    n_dim, law = len(subjects.names), channel.distribution
    solved = [states[None, n_dim + j] for j in range(1 + channel.n_further)]
    rest = subjects.submodels.values(states[None, None], channel.parameters, channel.subjects)
    y, side = inputs[:1], inputs[1:2]
    if channel.measured:
        return states.like(law.log_density(y, *solved, *rest)).nodes.item()
    return states.like(law.log_tail(y, side, *solved, *rest)).nodes.item()
