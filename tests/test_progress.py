import sys

import numpy as np
import pytest

from chi_pk.estimation import result
from chi_pk.progress import Progress


@pytest.fixture
def notebook(monkeypatch):
    monkeypatch.setitem(sys.modules, "ipykernel", None)
    monkeypatch.delenv("TQDM_DISABLE", raising=False)


def shown(capsys):
    list(Progress(range(3), "Working", delay=0))
    return capsys.readouterr().err


def test_a_log_gets_no_bar(capsys, monkeypatch):
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    assert shown(capsys) == ""


def test_a_notebook_gets_a_bar_unless_it_is_turned_off(notebook, capsys, monkeypatch):
    assert "Working" in shown(capsys)
    monkeypatch.setenv("TQDM_DISABLE", "1")
    assert shown(capsys) == ""


@pytest.mark.parametrize(("display", "n_rows"), [(None, result.SHOWN_ROWS + 1), (True, 500)])
def test_only_a_table_that_was_asked_for_has_every_row(
    notebook, capsys, monkeypatch, display, n_rows
):
    monkeypatch.setattr(result.time, "monotonic", lambda: 0.0)
    monitor = result.Monitor(["a"], display)
    monkeypatch.setattr(result.time, "monotonic", lambda: 2.0)
    for value in range(500):
        monitor.record(np.ones(1), -value)
    assert len(capsys.readouterr().err.splitlines()) == 1 + n_rows
    assert len(monitor.history) == 500
