"""Where runs keep their results, and files that never replace earlier ones."""

import itertools
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from chi_pk.run_files.reader import RunFile

SAVED, REPORT, RECORD = "result.nc", "report.html", "result.json"
TABLES, FIGURES, COMPARISON = "tables", "figures", "comparison.html"
_LONGEST_HEAD = 500_000  # bytes before a control stream's $PROBLEM


@contextmanager
def new_folder(wanted: Path) -> Iterator[Path]:
    """Make the folder, or else one with the next number, even while other runs do the same.

    It is removed if it stays empty.
    """
    wanted.parent.mkdir(parents=True, exist_ok=True)
    for number in itertools.count(max(_numbered(wanted), default=0) + 1):
        folder = wanted.with_name(f"{wanted.name}-{number}") if number > 1 else wanted
        try:
            folder.mkdir()
        except FileExistsError:
            continue
        break
    try:
        yield folder
    finally:
        with suppress(OSError):
            folder.rmdir()


def results_of(run_file: Path) -> Path:
    """The folder of a run file's first results."""
    return run_file.with_name(f"{run_file.stem}-results")


def is_run_file(path: Path) -> bool:
    """Whether it is one in TOML, or a control stream."""
    return path.is_file() and (path.suffix.lower() == ".toml" or _is_control_stream(path))


def open_run_file(path: Path, kept: Path | None = None) -> "RunFile":
    """Of either kind. A ``kept`` copy gives the text instead."""
    if _is_control_stream(kept or path):
        from chi_pk.run_files.control_streams import ControlStream

        return ControlStream(path, kept)
    from chi_pk.run_files.reader import RunFile

    return RunFile(path, kept)


def saved_result(source: Path) -> Path:
    """The file itself, the one in a folder of results, or that of a run file's latest run."""
    if is_run_file(source):
        folders = _numbered(results_of(source))
        for number in sorted(folders, reverse=True):
            if (folders[number] / SAVED).is_file():
                return folders[number] / SAVED
        raise ValueError(f"{source} has no results yet. Make them with chi-pk run.")
    if source.is_dir() and not (source / SAVED).is_file():
        raise ValueError(f"{source} holds no {SAVED}. Name a folder of results, or a run file.")
    return source / SAVED if source.is_dir() else source


def free_path(wanted: Path, *suffixes: str) -> Path:
    """The path, or a numbered one, that is free also under these other suffixes."""

    def candidates() -> Iterator[Path]:
        yield wanted
        yield from (wanted.with_stem(f"{wanted.stem}-{n}") for n in itertools.count(2))

    endings = wanted.suffix, *suffixes
    return next(p for p in candidates() if not any(p.with_suffix(s).exists() for s in endings))


def _is_control_stream(path: Path) -> bool:
    """By its content, since they have all sorts of endings. Without its zeros, UTF-16 will do."""
    if path.suffix.lower() in (".toml", ".nc", ".html", ".htm"):
        return False
    with path.open("rb") as file:
        start = file.read(_LONGEST_HEAD).replace(b"\0", b"")
    return bool(re.search(rb"(?i)(^|[\r\n])[\s\x80-\xff]{0,200}\$PRO", start))


def _numbered(first: Path) -> dict[int, Path]:
    pattern = re.compile(re.escape(first.name) + r"(?:-([0-9]+))?")
    found = ((pattern.fullmatch(path.name), path) for path in first.parent.iterdir())
    return {int(match[1] or 1): path for match, path in found if match}
