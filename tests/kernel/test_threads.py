"""Sharing rows among threads."""

import threading
import time

import numpy as np
import pytest

import chi_pk as chi
from chi_pk.kernel import threads


@pytest.mark.parametrize("n_threads", [1, 3])
@pytest.mark.parametrize("n_rows", [0, 5, 9, 301])
def test_every_row_is_run_once(n_threads, n_rows):
    counts = np.zeros(n_rows)

    def work(first, end):
        time.sleep(1e-3)
        counts[first:end] += 1
        return end - first

    with threads.limited(n_threads):
        assert threads.Pace().run(work, n_rows) == n_rows
    assert (counts == 1).all()


def test_an_interrupt_leaves_the_remaining_rows():
    started = []

    def work(first, end):
        started.append(first)
        if len(started) == 2:
            raise KeyboardInterrupt
        time.sleep(0.02)
        return 0

    with threads.limited(1), pytest.raises(KeyboardInterrupt):
        threads.Pace().run(work, 400)
    assert len(started) == 2


def test_items_come_back_in_order_though_each_shares_its_own_rows():
    def work(first, end):
        time.sleep(1e-3)
        return end - first

    with threads.limited(3):
        assert threads.mapped(lambda n: threads.Pace().run(work, n), range(40)) == [*range(40)]


def test_an_interrupt_among_items_waits_for_the_other_threads_and_leaves_the_rest():
    started, ended = [], []

    def work(item):
        if threading.current_thread() is threading.main_thread():
            time.sleep(0.02)
            raise KeyboardInterrupt
        started.append(item)
        time.sleep(0.05)
        ended.append(item)

    with threads.limited(2), pytest.raises(KeyboardInterrupt):
        threads.mapped(work, range(200))
    assert started == ended and len(ended) < 199


def test_a_bad_number_of_threads_is_refused(monkeypatch):
    with pytest.raises(ValueError, match="at least 1"):
        chi.set_threads(0)
    monkeypatch.setattr(threads, "_chosen", None)
    monkeypatch.setenv("CHI_PK_THREADS", "many")
    with pytest.raises(ValueError, match="CHI_PK_THREADS"):
        threads.get_threads()
