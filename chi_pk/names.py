"""Names as users give them: one or several, and sometimes misspelt."""

import difflib
from collections.abc import Iterable


def name_list(given: str | Iterable[str] | None) -> list[str]:
    """One name, several or none, as a list."""
    if given is None or given is False:
        return []
    return [given] if isinstance(given, str) else list(given)


def suggestion(name: object, known: Iterable[str]) -> str:
    """A question that offers the nearest known name, or nothing if none is near."""
    by_lower = {other.lower(): other for other in known}
    near = difflib.get_close_matches(str(name).lower(), by_lower, n=1)
    return f" Did you mean {by_lower[near[0]]}?" if near else ""
