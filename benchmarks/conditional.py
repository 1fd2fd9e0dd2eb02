"""Completes the right half of scikit-learn's 8 x 8 digits from the left: python -m benchmarks.conditional

The left half keeps its 17 grey levels, and the right is black or white. Each figure is a mean over the test rows.
"""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

import spncompile as spn

TRAINING_ROWS, SEEDS = 1400, range(3)
LEFT, RIGHT = (np.flatnonzero(np.arange(64) % 8 // 4 == side) for side in range(2))
PENALTIES = np.logspace(-3, 0, 7)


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


def main():
    train, test = digits()
    baseline = logistic_regressions(train, test)
    print("| Model | Log-likelihood | Range over seeds | Gain over the regressions | Network parameters |")
    print(f"| --- | --- | --- | --- | --- |\n| Independent logistic regressions | {baseline.mean():.2f} | | | |")
    for name, settings in {
        "Random structure": {},
        "Learnt structure": {"structure": "learnt"},
        "Learnt structure, `hidden=0`": {"structure": "learnt", "hidden": 0},
        "Random structure, no network": {"epochs": 0},
    }.items():
        circuits = [conditional(train, seed=seed, **settings) for seed in SEEDS]
        logs = np.array([spn.compile(circuit, threads=1).log_likelihood(test) for circuit in circuits])
        gains, means = logs.mean(axis=0) - baseline, logs.mean(axis=1)
        size = np.mean([circuit.conditioning.network.parameter_count for circuit in circuits])
        gain = f"{gains.mean():.2f} ± {gains.std() / len(gains) ** 0.5:.2f}"
        print(f"| {name} | {logs.mean():.2f} | {means.min():.2f} to {means.max():.2f} | {gain} | {size:,.0f} |")


if __name__ == "__main__":
    main()
