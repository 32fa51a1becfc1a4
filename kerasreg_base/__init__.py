"""The parts of kerasreg that import no Keras, so that the CLI can use them before it starts TensorFlow."""
