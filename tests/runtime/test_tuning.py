"""A job restores the interpreter's settings, since it may run inside a user's program."""

import gc

import pytest

from graphfeed.runtime.tuning import tuned


def test_the_last_job_to_end_puts_the_settings_back_even_if_it_fails():
    gc.set_threshold(700, 10, 10)  # Python's default, which an earlier test's call of `main` may have changed.
    before = gc.get_threshold()

    @tuned
    def job():
        with tuned:
            inside = gc.get_threshold()
        assert gc.get_threshold() == inside != before
        raise LookupError

    with pytest.raises(LookupError):
        job()
    assert gc.get_threshold() == before
