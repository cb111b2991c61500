"""Finds the library's files by name."""

import difflib
import functools
from collections.abc import Mapping
from importlib import resources
from pathlib import Path


@functools.cache
def folder() -> Path:
    """Where the files are installed."""
    return Path(str(resources.files("chi_pk.model_library")))


def look_up(name: str, paths: Mapping[str, Path], kind: str) -> Path:
    """The file of that name, or a ``ValueError`` that offers the nearest names."""
    if name in paths:
        return paths[name]
    typed = str(name).lower()
    near = [known for known in paths if typed in known] or difflib.get_close_matches(typed, paths)
    hint = f"Did you mean {' or '.join(map(repr, near))}? " if near else ""
    raise ValueError(f"The library has no {kind} {name!r}. {hint}list() gives all names.")
