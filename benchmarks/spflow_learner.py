"""SPFlow 0.0.41's LearnSPN on one binary data set. Runs in .venv-old-numpy, as its learners need NumPy 1.23.

Arguments: the data file, the test (g or rdc), its threshold, the smallest slice, and how many columns to use.
The G-test also needs Numba 0.57. Prints the seconds of learning and the mean test log-likelihood.
"""

import sys
import time
import warnings

import numpy as np
from spn.algorithms.Inference import log_likelihood
from spn.algorithms.LearningWrappers import learn_mspn
from spn.algorithms.splitting.Base import split_data_by_clusters
from spn.structure.Base import Context
from spn.structure.StatisticalTypes import MetaType


def g_test(factor: float):
    """SPFlow's own wrapper hands its G-test the columns' domains, where their sizes are needed, and fails."""
    from spn.algorithms.splitting.ParametricTests import gtest_greedy_feature_split

    random = np.random.RandomState(0)

    def split(x, context, scope):
        groups = gtest_greedy_feature_split(x.astype(np.int64), np.full(len(scope), 2), factor, random)
        return split_data_by_clusters(x, groups, scope, rows=False)

    split(np.eye(2), None, [0, 1])  # Numba compiles it before the clock starts
    return split


def main(path: str, test: str, threshold: str, min_rows: str, columns: str) -> None:
    train, rows = (np.load(path)[part][:, : int(columns)].astype(float) for part in ("train", "test"))
    context = Context(meta_types=[MetaType.DISCRETE] * train.shape[1], domains=[np.arange(2)] * train.shape[1])
    cols = g_test(float(threshold)) if test == "g" else test
    start = time.perf_counter()
    root = learn_mspn(train, context, cols, "kmeans", int(min_rows), float(threshold), cpus=1)
    print(time.perf_counter() - start, log_likelihood(root, rows).mean())


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    sys.setrecursionlimit(100_000)
    main(*sys.argv[1:])
