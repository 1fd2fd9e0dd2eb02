"""Completes the right half of scikit-learn's 8 x 8 digits from the left: python -m benchmarks.conditional [time]

The left half keeps its 17 grey levels, and the right is black or white. Each figure is a mean over the test rows.
"""

import sys
import time
from functools import partial

import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

import spncompile as spn
from benchmarks.measure import seconds, table

TRAINING_ROWS, SEEDS = 1400, range(3)
LEFT, RIGHT = (np.flatnonzero(np.arange(64) % 8 // 4 == side) for side in range(2))
PENALTIES = np.logspace(-3, 0, 7)
MODELS = {
    "Random structure": {},
    "Learnt structure": {"structure": "learnt"},
    "Learnt structure, `hidden=0`": {"structure": "learnt", "hidden": 0},
}


def digits():
    """(training rows, test rows)."""
    x = np.random.default_rng(0).permutation(load_digits().data)
    x[:, RIGHT] = x[:, RIGHT] >= 8
    return x[:TRAINING_ROWS], x[TRAINING_ROWS:]


def logistic_regressions(train, test, penalties=PENALTIES):
    """Each pixel's penalty is chosen by cross-validation. A pixel that hardly varies gets its smoothed frequency."""

    def logs(chances, y):
        return np.log(np.where(y, chances, 1 - chances))

    def pixel(y, held_out):
        if min(y.sum(), (1 - y).sum()) < 5:
            return logs((y.sum() + 0.5) / (len(y) + 1), held_out)

        def score(model):
            return logs(cross_val_predict(model, train[:, LEFT], y, method="predict_proba")[:, 1], y).sum()

        models = [LogisticRegression(C=c, solver="newton-cholesky") for c in penalties]
        best = max(models, key=score) if len(models) > 1 else models[0]
        return logs(best.fit(train[:, LEFT], y).predict_proba(test[:, LEFT])[:, 1], held_out)

    return sum(pixel(train[:, at], test[:, at]) for at in RIGHT)


def conditional(train, **settings):
    types = {None: "continuous"} | dict.fromkeys(RIGHT.tolist(), "binary")
    return spn.learn.conditional(train, given=LEFT, types=types, threads=1, **settings)


def likelihoods(train, test):
    baseline = logistic_regressions(train, test)
    yield "Independent logistic regressions", baseline.mean(), None, None, None
    for name, settings in MODELS.items():
        circuits = [conditional(train, seed=seed, **settings) for seed in SEEDS]
        logs = np.array([spn.compile(circuit, threads=1).log_likelihood(test) for circuit in circuits])
        gains, means = logs.mean(axis=0) - baseline, logs.mean(axis=1)
        size = np.mean([circuit.conditioning.network.parameter_count for circuit in circuits])
        yield name, logs.mean(), (means.min(), means.max()), (gains.mean(), gains.std() / len(gains) ** 0.5), size


def timings(train, test):
    x = np.resize(test, (4096, test.shape[1])).astype(np.float32)
    conditional(train, epochs=1)  # PyTorch loads its optimiser
    for name, settings in MODELS.items():
        start = time.perf_counter()
        circuit = conditional(train, **settings)
        learning, model = time.perf_counter() - start, spn.compile(circuit, threads=1)
        calls = partial(model.log_likelihood, x), partial(circuit.conditioning.network, x[:, LEFT])
        yield name, learning, *(1e6 * taken / len(x) for taken in seconds(*calls))


if __name__ == "__main__":
    if "time" in sys.argv:
        columns = {"Learning, s": "{:.1f}", "Likelihood, µs per row": "{:.2f}", "The network alone in NumPy": "{:.2f}"}
        table("Time on one thread", {"Model": "{}"} | columns, timings(*digits()), mean=False)
    else:
        columns = {"Log-likelihood": "{:.2f}", "Range over seeds": "{0[0]:.2f} to {0[1]:.2f}"}
        columns |= {"Gain": "{0[0]:.2f} ± {0[1]:.2f}", "Network parameters": "{:,.0f}"}
        table("Test rows", {"Model": "{}"} | columns, likelihoods(*digits()), mean=False)
