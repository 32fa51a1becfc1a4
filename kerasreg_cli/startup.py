"""Importing Keras for the CLI, with startup logs suppressed and oneDNN enabled."""

import contextlib
import logging
import os
import platform
import sys
from collections.abc import Iterator


def import_keras() -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    if platform.machine().lower() in ("x86_64", "amd64"):
        # TensorFlow disables oneDNN on many CPUs where it makes convolutions much faster.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    with suppress_stderr():
        import keras  # noqa: F401
    for name in ("tensorflow", "absl", "matplotlib"):
        logging.getLogger(name).setLevel(logging.ERROR)


@contextlib.contextmanager
def suppress_stderr() -> Iterator[None]:
    """Redirect file descriptor 2 to the null device, since native code ignores the log level for some messages."""
    sys.stderr.flush()
    saved_descriptor = os.dup(2)
    with open(os.devnull, "wb") as null_device:
        os.dup2(null_device.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(saved_descriptor, 2)
        os.close(saved_descriptor)
