"""``write_nonmem``."""

import os
import re
from pathlib import Path
from typing import Any

from chi_pk.estimation import fitting
from chi_pk.estimation.task import Settings
from chi_pk.face.definition import ProblemDefinition
from chi_pk.formats import atomic
from chi_pk.nonmem.writing.stream import SIGNATURE, Stream
from chi_pk.results.estimates import Estimates

_STREAM = atomic.Kind("control stream from write_nonmem", re.escape(SIGNATURE.encode()))


def write_nonmem(
    problem_or_fit: Any, path: str | os.PathLike[str], method: str | None = None
) -> None:
    """Write a control stream that NONMEM can run, and its data beside it as ``NAME_data.csv``.

    The initial estimates are a fit's estimates, or a problem's starts. Only files that this
    function wrote are replaced. What NONMEM cannot state is a ``ValueError``.

    :param method: That of ``$ESTIMATION``. By default it is the fit's; for a problem it is
        ``"focei"``, or ``"laplace"`` if any data are censored or not Gaussian.
    """
    if isinstance(problem_or_fit, Estimates):
        task, theta = problem_or_fit.task, problem_or_fit.theta
        if method is not None:
            task = task.with_settings(method=Settings.checked(method, False, None, 0, {}).method)
    elif isinstance(problem_or_fit, ProblemDefinition):
        likelihood = problem_or_fit.likelihood()
        is_gaussian = all(channel.gaussian for channel in likelihood.subjects.channels)
        method = method or ("focei" if is_gaussian else "laplace")
        settings = Settings.checked(method, False, None, 0, {})
        task, theta = fitting.prepared(likelihood, settings, None, None, None)
    else:
        given = type(problem_or_fit).__name__
        raise ValueError(f"write_nonmem takes a problem with its data, or a fit; not a {given}.")
    path, stream = atomic.writable(path, _STREAM), Stream(task, theta)
    title = re.sub(r"[^A-Za-z0-9_]+", "_", path.stem)[:60]  # NM-TRAN takes few file names.
    data = Path(path).with_name(f"{title}_data.csv")
    text = stream.text(title, data.name)
    # Data look like anybody's, so they are known by the control stream that names them.
    is_ours = path.exists() and f"\n$DATA {data.name} ".encode() in path.read_bytes()
    kind = atomic.Kind(f"data set of {path.name}", rb"ID,TIME," if is_ours else rb"(?!)")
    atomic.write_file(data, stream.table.to_csv(index=False, lineterminator="\n").encode(), kind)
    atomic.write_file(path, text.encode(), _STREAM)
