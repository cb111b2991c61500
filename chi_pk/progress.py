"""Progress is shown to someone who watches, and stays out of logs and pipes."""

import os
import sys
from typing import Any

from tqdm import tqdm


def is_watched() -> bool:
    """Whether this runs in a terminal or a notebook, without tqdm's own ``TQDM_DISABLE``."""
    is_live = sys.stderr is not None and (sys.stderr.isatty() or "ipykernel" in sys.modules)
    return is_live and not os.environ.get("TQDM_DISABLE")


class Progress(tqdm):
    """A text bar, which by default appears once watched work has taken a second.

    Plain tqdm is silent in a notebook, and ``tqdm.auto`` warns there unless widgets are installed.
    """

    def __init__(self, *args: Any, disable: bool | None = None, **options: Any):
        if disable is None:
            disable, options = not is_watched(), {"delay": 1, **options}
        super().__init__(*args, disable=disable, **options)
