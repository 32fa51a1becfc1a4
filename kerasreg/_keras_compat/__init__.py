"""Wrappers of Keras's private API. `tests/keras_compat/` checks each assumption."""

# ruff: noqa: F401, F403
from keras.src.backend import compute_output_spec
from keras.src.backend.common.masking import get_keras_mask as get_mask
from keras.src.backend.common.masking import set_keras_mask as set_mask
from keras.src.trainers.data_adapters.array_data_adapter import can_convert_arrays as are_arrays
from keras.src.utils.rng_utils import get_random_seed

from kerasreg._keras_compat.adapters import *
from kerasreg._keras_compat.callbacks import *
from kerasreg._keras_compat.compiled import *
from kerasreg._keras_compat.fit_frames import *
from kerasreg._keras_compat.layers import *
from kerasreg._keras_compat.optimizers import *
from kerasreg._keras_compat.trainer import *
