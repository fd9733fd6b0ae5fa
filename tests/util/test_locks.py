import threading
import time
from concurrent.futures import ThreadPoolExecutor

from graphfeed.errors import Outage
from graphfeed.util.locks import FailFastLock


def test_those_that_wait_fail_together_and_a_later_one_tries_again():
    lock, attempts, all_started = FailFastLock(), [], threading.Barrier(4)

    def connect():
        all_started.wait()
        with lock.take():
            attempts.append("failed")
            time.sleep(0.5)
            raise Outage("no answer")

    with ThreadPoolExecutor(4) as pool:
        futures = [pool.submit(connect) for _ in range(4)]
    assert [str(future.exception()) for future in futures] == ["no answer"] * 4
    with lock.take():
        attempts.append("worked")
    assert attempts == ["failed", "worked"]
