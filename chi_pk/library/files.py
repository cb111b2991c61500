"""Finds the library's files by name."""

import difflib
import functools
from collections.abc import Mapping
from pathlib import Path


@functools.cache
def folder() -> Path:
    """Where the files are: inside the installed package, or beside it in a clone.

    Python that is started in a clone imports the clone, however the package was installed.
    """
    inside = Path(__file__).parents[1] / "model_library"
    return inside if inside.is_dir() else inside.parents[1] / "model_library"


def look_up(name: str, paths: Mapping[str, Path], kind: str) -> Path:
    """The file of that name, or a ``ValueError`` that offers the nearest names."""
    if name in paths:
        return paths[name]
    typed = str(name).lower()
    near = [known for known in paths if typed in known] or difflib.get_close_matches(typed, paths)
    hint = f"Did you mean {' or '.join(map(repr, near))}? " if near else ""
    raise ValueError(f"The library has no {kind} {name!r}. {hint}Its list has all names.")
