"""Time of `kr.data.nearest_neighbors` on the training and validation images of MNIST."""

import numpy as np

import kerasreg as kr
from benchmarks.reporting import Measurements
from benchmarks.speed.timing import aggregate_timings, time_function

DEFAULT_ROUNDS, NEIGHBOR_COUNT = 1, 10


def run_benchmark(rounds: int) -> Measurements:
    data = kr.data.load("mnist")
    x = np.concatenate([data.train[0], data.validation[0]])
    timings = [time_function(lambda: kr.data.nearest_neighbors(x, NEIGHBOR_COUNT)) for _ in range(rounds)]
    return Measurements([{"dataset": "mnist", "image_count": len(x), "seconds": aggregate_timings(timings).seconds}])
