"""Backend-specific operations. All other code uses only `keras.ops` and `backend`."""

import keras

from kerasreg._backend.protocol import Backend, Nest, Tensor

__all__ = ["Nest", "Tensor", "backend"]

backend: Backend
if keras.config.backend() == "tensorflow":
    from kerasreg._backend.tensorflow.core import TensorFlowBackend

    backend = TensorFlowBackend()
elif keras.config.backend() == "jax":
    from kerasreg._backend.jax import JaxBackend

    backend = JaxBackend()
else:
    raise ImportError(f"kerasreg requires the Keras backend 'tensorflow' or 'jax'. Received: {keras.config.backend()}")
