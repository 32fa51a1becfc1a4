"""Restoring the global generators and logging levels that a search changes."""

import contextlib
import logging
import threading
from collections.abc import Iterator

import optuna

from kerasreg._keras_compat.random_state import preserve_process_random_state, preserve_thread_random_state

_lock = threading.Lock()
_process_state_stack = contextlib.ExitStack()
_active_search_count = 0


@contextlib.contextmanager
def preserve_global_state() -> Iterator[None]:
    """Silence Optuna, and restore the global generators and logging levels on exit.

    If calls on several threads overlap, the first to enter saves the process-wide state and the last restores it.
    """
    global _active_search_count
    try:
        with _lock:
            _active_search_count += 1
            if _active_search_count == 1:
                _process_state_stack.enter_context(preserve_process_random_state())
                # Optuna sets Alembic's level when it opens a database.
                for logger in map(logging.getLogger, ("optuna", "alembic")):
                    _process_state_stack.callback(logger.setLevel, logger.level)
                optuna.logging.set_verbosity(optuna.logging.ERROR)
        with preserve_thread_random_state():
            yield
    finally:
        with _lock:
            _active_search_count -= 1
            if not _active_search_count:
                _process_state_stack.close()
