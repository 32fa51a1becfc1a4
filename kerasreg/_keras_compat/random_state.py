"""Saving and restoring the generators that `keras.utils.set_random_seed` resets."""

import contextlib
import copy
import random
from collections.abc import Iterator

import numpy as np
from keras.src.backend.common import global_state
from keras.src.random.seed_generator import GLOBAL_SEED_GENERATOR
from keras.src.utils import module_utils
from keras.src.utils.rng_utils import GLOBAL_RANDOM_SEED


@contextlib.contextmanager
def preserve_thread_random_state() -> Iterator[None]:
    """Restore Keras's global seed and global `SeedGenerator` on exit. Both are thread-local."""
    with contextlib.ExitStack() as stack:
        for name in (GLOBAL_RANDOM_SEED, GLOBAL_SEED_GENERATOR):
            stack.callback(global_state.set_global_attribute, name, global_state.get_global_attribute(name))
        # Unset the global `SeedGenerator`, so that code in this context cannot advance it.
        global_state.set_global_attribute(GLOBAL_SEED_GENERATOR, None)
        yield


@contextlib.contextmanager
def preserve_process_random_state() -> Iterator[None]:
    """Restore the global generators of Python, NumPy and TensorFlow on exit. All threads share them."""
    with contextlib.ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state(legacy=False))
        # Keras seeds TensorFlow on every backend, if it is installed.
        if module_utils.tensorflow.available:
            from tensorflow.python.eager import context

            # Callbacks run in reverse order. Setting the seed clears the kernel cache and replaces `_rng`.
            stack.callback(setattr, context.context(), "_rng", copy.copy(getattr(context.context(), "_rng", None)))
            stack.callback(context.set_global_seed, context.global_seed())
        yield
