"""The interpreter's settings while modules load and jobs run. They hold for the whole process."""

import gc
import sys
import threading
from contextlib import ContextDecorator, ExitStack


class _Tuning(ContextDecorator):
    """Batches make many objects and few cycles, and threads that wait on servers should get their turn soon.

    Threads may enter at once. The last to leave puts the earlier settings back.
    """

    def __init__(self) -> None:
        self._lock, self._inside, self._undo = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._undo.callback(gc.set_threshold, *gc.get_threshold())
                self._undo.callback(sys.setswitchinterval, sys.getswitchinterval())
                gc.set_threshold(100_000, 10, 10)
                sys.setswitchinterval(0.001)
            self._inside += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._undo.close()


tuned = _Tuning()
