import gc
import os
import sys

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# Use one intra-op thread per process, since the tests run in two processes.
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
if os.environ.get("KERAS_BACKEND") == "jax":
    # Make `import tensorflow` fail, as it does where only JAX is installed.
    sys.modules["tensorflow"] = None

import keras
import pytest
from hypothesis import settings

if keras.config.backend() == "tensorflow":
    import tensorflow as tf

    # MirroredStrategy requires two logical devices, which must be configured before TensorFlow initializes.
    tf.config.set_logical_device_configuration(
        tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
    )

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


def pytest_collection_finish():
    # Tracing allocates many objects. Freezing excludes TensorFlow's own objects from the resulting GC passes.
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)


@pytest.fixture(autouse=True)
def reset_keras_state():
    keras.utils.set_random_seed(0)
    yield
    keras.config.set_floatx("float32")
    keras.config.set_dtype_policy("float32")


@pytest.fixture
def limited_training(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    keras.config.set_max_epochs(1)
    keras.config.set_max_steps_per_epoch(2)
    yield
    keras.config.set_max_epochs(None)
    keras.config.set_max_steps_per_epoch(None)
