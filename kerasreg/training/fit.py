"""The wrapper around Keras's `fit`: data preparation, checks and callbacks."""

from collections.abc import Callable, Mapping

import keras
import numpy as np

from kerasreg import _keras_compat as compat
from kerasreg._backend import backend
from kerasreg.callbacks import EarlyStopping, Resume
from kerasreg.core import fast_layers
from kerasreg.core.fit_context import FitContext
from kerasreg.core.update import get_optimizers
from kerasreg.training import data_checks, fit_inputs, preprocessing
from kerasreg.training.fit_inputs import DATA_ARGUMENTS, Arguments, get_data_arguments
from kerasreg.training.validation_split import apply_validation_split

_BFLOAT16_SAMPLE_SIZE = 128


def run_fit(
    model: keras.Model, keras_fit: Callable[..., keras.callbacks.History], arguments: Arguments
) -> keras.callbacks.History:
    """Train the regularized `model` with `keras_fit`, whose `arguments` are bound by name."""
    compat.assert_compiled(model, "fit")
    user_callbacks = keras.tree.flatten(getattr(arguments["callbacks"], "callbacks", arguments["callbacks"] or []))
    context = FitContext(model, arguments, user_callbacks)
    _prepare_training_data(context)
    with context.exit_stack:
        compat.set_untracked(model, fit_context=context)
        context.exit_stack.callback(compat.set_untracked, model, fit_context=None, technique_callbacks=[])
        try:
            return keras_fit(**_create_keras_arguments(context))
        except KeyboardInterrupt:
            for callback in context.find_callbacks(EarlyStopping):
                callback.restore_weights()
            raise


def _prepare_training_data(context: FitContext) -> None:
    """Bind the model, split off the validation data, check the data, and convert lazy or raw inputs to batches."""
    model, arguments = context.model, context.arguments
    if preprocessing.has_preprocessor(model.network):
        data = preprocessing.convert_to_arrays(get_data_arguments(arguments))
        arguments.update(zip(DATA_ARGUMENTS, data, strict=True))
    data_checks.check_not_empty(arguments["x"], "training")
    if not model.built:
        arguments["x"], inputs = fit_inputs.peek_first_batch(arguments["x"])
        model.bind(inputs)
    runner = model.runner
    if arguments["validation_split"] and arguments["validation_data"] is None:
        use_random_split = any(callback.requires_random_split for callback in context.find_callbacks(Resume))
        apply_validation_split(runner, arguments, use_random_split)
    data = get_data_arguments(arguments)
    data = fit_inputs.convert_data(model.network, data, arguments["batch_size"], arguments["shuffle"])
    arguments.update(zip(DATA_ARGUMENTS, data, strict=True))
    if model.fast and backend.has_bfloat16():
        arguments["x"], inputs = fit_inputs.peek_first_batch(arguments["x"], _BFLOAT16_SAMPLE_SIZE)
        if fast_layers.is_bfloat16_safe(runner.model_info, inputs) != runner.is_bfloat16_safe:
            runner.is_bfloat16_safe = not runner.is_bfloat16_safe
            model.retrace()
    data_checks.check_fit_data(runner, arguments)
    context.iterate_inputs = fit_inputs.create_input_iterator(arguments["x"], arguments["batch_size"])


def _create_keras_arguments(context: FitContext) -> Arguments:
    """Return the arguments for Keras's `fit`, and record its data adapter and callbacks in `context`."""
    model, arguments, epoch_callback = context.model, dict(context.arguments), _EpochCallback()
    options = {name: arguments[name] for name in ("batch_size", "shuffle", "class_weight")}
    options["steps"] = arguments["steps_per_epoch"]
    arguments["x"] = fit_inputs.create_adapter(
        model, get_data_arguments(arguments), get_seed=lambda: epoch_callback.shuffle_seed, **options
    )
    context.data_adapter, steps = compat.create_fit_adapter(arguments)
    arguments["x"] = context.data_adapter
    if arguments["validation_data"] is not None:
        arguments["validation_data"] = fit_inputs.adapt_evaluation_data(
            model,
            keras.utils.unpack_x_y_sample_weight(arguments["validation_data"]),
            arguments["validation_batch_size"] or arguments["batch_size"],
            arguments["validation_steps"],
        )
    callbacks = [callback for technique in model.runner.techniques if (callback := technique.create_callback(context))]
    compat.set_untracked(model, technique_callbacks=callbacks)
    arguments["callbacks"] = keras.callbacks.CallbackList(
        [epoch_callback, *callbacks, *context.callbacks],
        add_history=True,
        add_progbar=arguments["verbose"] != 0,
        model=model,
        verbose=arguments["verbose"],
        epochs=arguments["epochs"],
        steps=steps,
    )
    context.callbacks = arguments["callbacks"].callbacks
    return arguments


class _EpochCallback(keras.callbacks.Callback):
    """Derives each epoch's shuffle seed from the model's state, and projects an optimizer's final moving average."""

    shuffle_seed = 0

    def on_epoch_begin(self, epoch: int, logs: Mapping[str, float] | None = None) -> None:
        epoch_counter = self.model.counters.epoch
        epoch_count = int(epoch_counter.numpy()) + 1
        epoch_counter.assign(epoch_count)
        # Unlike `model.seed`, the generator's variable is equal on all workers.
        seed = int(self.model.seed_generator.state.numpy()[0])
        self.shuffle_seed = int(np.random.default_rng([seed, epoch_count]).integers(2**31))

    def on_train_end(self, logs: Mapping[str, float] | None = None) -> None:
        if any(optimizer.use_ema for optimizer in get_optimizers(self.model.optimizer, self.model.trainable_weights)):
            self.model.project_weights()
