"""What the benchmarks share: clocks, fresh processes, saved peer results and the table.

Peers' interpreters run this file too, and one benchmark times imports, so it loads only the
standard library until a table is printed.
"""

import argparse
import importlib
import json
import os
import resource
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
THREADS = ("CHI_PK_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
# The environment variable and the default for the command that runs each peer.
PEERS = {
    "rscript": ("BENCHMARK_RSCRIPT", "micromamba run -n r Rscript"),
    "stan-python": ("BENCHMARK_STAN_PYTHON", "micromamba run -n stan python"),
    "nutpie-python": ("BENCHMARK_NUTPIE_PYTHON", "~/.venvs/nutpie/bin/python"),
    "release-python": ("BENCHMARK_RELEASE_PYTHON", "~/.venvs/release/bin/python"),
    "pharmpy-python": ("BENCHMARK_PHARMPY_PYTHON", "~/.venvs/pharmpy/bin/python"),
    "chi-python": ("BENCHMARK_CHI_PYTHON", "~/.venvs/chi/bin/python"),
}
OK = "ok"

Row = dict[str, Any]


class RunFailed(SystemExit):
    """A child process failed. Uncaught, this ends the script with what the child printed."""


def cpu() -> float:
    """CPU seconds so far, with those of finished children such as the compiler."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def timed(work: Callable[[], Any], clock: Callable[[], float] = cpu) -> tuple[Any, float]:
    """The result of the work, and its seconds."""
    start = clock()
    result = work()
    return result, clock() - start


def best(work: Callable[[], Any], repeats: int = 3, clock: Callable[[], float] = cpu) -> float:
    """The seconds of the fastest of some runs."""
    return min(timed(work, clock)[1] for _ in range(repeats))


def run(command: str, *arguments: object) -> Any:
    """Run a command on one thread with an empty kernel cache, and read the JSON that it writes.

    The file to write is the command's last argument.
    """
    program, *words = shlex.split(command)
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder) / "result.json"
        line = [os.path.expanduser(program), *words, *map(str, arguments), str(result)]
        environment = os.environ | dict.fromkeys(THREADS, "1") | {"CHI_PK_CACHE": folder}
        try:
            child = subprocess.run(line, env=environment, capture_output=True, text=True)
        except FileNotFoundError:
            sys.exit(f"There is no {program}. {HERE / 'README.rst'} says how to install each peer.")
        if child.returncode:
            raise RunFailed(f"{shlex.join(line)} failed:\n{child.stderr[-3000:].strip()}")
        return json.loads(result.read_text())


def fresh(function: str, *arguments: Any, python: str = shlex.quote(sys.executable)) -> Any:
    """Call ``"module.function"`` of this folder in a new process. JSON carries both ways."""
    return run(python, __file__, function, json.dumps(arguments))


class Saved:
    """Peers' results by name, kept in a JSON file if there is one."""

    def __init__(self, path: Path | None):
        self._path = path
        self._results = json.loads(path.read_text()) if path and path.exists() else {}

    def get(self, name: str, compute: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        """The result of that name, computed if it is missing. Names must hold all settings."""
        if name not in self._results:
            print(f"Running the peer: {name}", file=sys.stderr)
            self._results[name] = compute(*arguments, **options)
            if self._path:
                self._path.write_text(json.dumps(self._results))
        return self._results[name]


def parser(
    doc: str | None, names: Iterable[str] = (), peer: str = "", *others: str
) -> argparse.ArgumentParser:
    """Options for choosing among the names, and for reaching peers and saving their results."""
    result = argparse.ArgumentParser(
        description=doc, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    if names := list(names):
        result.add_argument("--only", nargs="+", choices=names, default=names)
    for own in filter(None, (peer, *others)):
        variable, default = PEERS[own]
        result.add_argument(
            f"--{own}",
            default=os.environ.get(variable, default),
            metavar="COMMAND",
            help=f"default: ${variable}, or else {default}",
        )
    if peer:
        result.add_argument(
            "--saved",
            type=Path,
            metavar="FILE",
            help="reuse the peer's results from this JSON file, and add those that it lacks",
        )
    return result


def cold_and_warm(own: Row, peer: Row) -> Row:
    """The cells for both sides' cold and warm seconds, and their ratios."""
    row = {}
    for kind in ("cold", "warm"):
        row |= {f"{kind} s": own[kind], f"peer {kind} s": peer[kind]}
        row[f"{kind} ratio"] = peer[kind] / own[kind]
    return row


def check(faults: dict[str, Any]) -> str:
    """A row's ``check`` cell: the names of the faults that hold."""
    return ", ".join(name for name, holds in faults.items() if holds) or OK


def gap(ours: Any, theirs: Any) -> float:
    """The largest difference, relative to the largest value."""
    import numpy as np

    ours, theirs = np.asarray(ours, float), np.asarray(theirs, float)
    if ours.shape != theirs.shape:
        return np.inf
    return float(np.abs(ours - theirs).max() / np.abs(theirs).max())


def differs(ours: Any, theirs: Any, tolerance: float) -> bool:
    """Whether the gap is above the tolerance, or is no number."""
    return not gap(ours, theirs) <= tolerance


def report(title: str, rows: Iterable[Row]) -> bool:
    """Print a table, and return whether every row's check passed."""
    import pandas as pd

    table = pd.DataFrame(list(rows))
    if table.empty:
        return True
    table["check"] = table.pop("check")
    print(f"\n{title}\n{table.to_string(index=False, na_rep='', float_format=_short)}", flush=True)
    return bool(table["check"].eq(OK).all())


def _short(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 999.5 else f"{value:.3g}"


def _serve(words: Sequence[str]) -> None:
    name, arguments, path = words
    module, function = name.split(".")
    result = getattr(importlib.import_module(module), function)(*json.loads(arguments))
    Path(path).write_text(json.dumps(result, default=lambda array: array.tolist()))


if __name__ == "__main__":
    _serve(sys.argv[1:])
