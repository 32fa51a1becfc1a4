"""Replicas and workers under `tf.distribute`."""

import json
import os
from contextlib import AbstractContextManager, nullcontext

import keras
import tensorflow as tf

from kerasreg._backend.protocol import Backend, Nest, ScopeFactory, Tensor


def count_workers(model: keras.Model) -> int:
    strategy = model.distribute_strategy
    if not isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy):
        return 1
    return strategy.num_replicas_in_sync // len(strategy.extended.worker_devices)


class DistributionMixin(Backend):
    worker_errors = (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError)

    def has_strategy(self) -> bool:
        return tf.distribute.has_strategy()

    def get_replica_count(self) -> int:
        context = tf.distribute.get_replica_context()
        return context.num_replicas_in_sync if context else 1

    def get_replica_index(self) -> Tensor:
        return tf.distribute.get_replica_context().replica_id_in_sync_group if self.get_replica_count() > 1 else 0

    def sum_over_replicas(self, values: Nest) -> Nest:
        return tf.distribute.get_replica_context().all_reduce("sum", values) if self.get_replica_count() > 1 else values

    def get_strategy_scope(self, model: keras.Model) -> AbstractContextManager[object]:
        strategy = model.distribute_strategy
        return strategy.scope() if strategy is not tf.distribute.get_strategy() else nullcontext()

    def get_local_batch(self, model: keras.Model, batch: Nest) -> Nest:
        return model.distribute_strategy.experimental_local_results(batch)[0]

    def join_cluster(self) -> tuple[ScopeFactory, bool]:
        if not json.loads(os.environ.get("TF_CONFIG") or "{}").get("cluster"):
            return nullcontext, True
        strategy = tf.distribute.MultiWorkerMirroredStrategy()
        return strategy.scope, strategy.extended.should_checkpoint

    def is_chief(self, model: keras.Model) -> bool:
        return count_workers(model) == 1 or model.distribute_strategy.extended.should_checkpoint

    def is_equal_on_workers(self, model: keras.Model, number: int) -> bool:
        if count_workers(model) == 1:
            return True
        strategy = model.distribute_strategy
        values = strategy.experimental_distribute_values_from_function(lambda _: tf.constant([number]))
        return bool(tf.reduce_all(strategy.gather(values, 0) == number))
