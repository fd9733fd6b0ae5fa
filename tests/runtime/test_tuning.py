"""A job restores the interpreter's settings, since it may run inside a user's program."""

import gc
import sys

import pytest

from graphfeed.runtime.tuning import tuned


def settings():
    return gc.get_threshold(), sys.getswitchinterval()


def test_the_last_job_to_end_puts_the_settings_back_even_if_it_fails():
    gc.set_threshold(700, 10, 10)  # Python's default, which an earlier test's call of `main` may have changed.
    before = settings()

    @tuned
    def job():
        with tuned:
            inside = settings()
        assert settings() == inside != before
        raise LookupError

    with pytest.raises(LookupError):
        job()
    assert settings() == before
