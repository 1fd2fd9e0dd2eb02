"""Dask, on a real cluster of two processes, gives what one process does."""

import os
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from dask import array as da
from dask import dataframe as dd
from distributed import Client, LocalCluster, SchedulerPlugin

import spncompile as spn

pytestmark = pytest.mark.slow

SUNNY = spn.Gaussian(1, 1, 0) * spn.Poisson(2, 1) * spn.Categorical([0.7, 0.3], 2)
RAINY = spn.Gaussian(-2, 2, 0) * spn.Poisson(6, 1) * spn.Categorical([0.1, 0.9], 2)
CIRCUIT = replace(
    spn.as_circuit(0.3 * SUNNY + 0.7 * RAINY), features=("heat", "calls", "sky"), category_names={2: ("clear", "grey")}
)
X = spn.reference.sample(CIRCUIT, 3000, seed=0) + np.array([0.5, 1, 0])
X[np.random.default_rng(0).random(X.shape) < 0.1] = np.nan
FRAME = pd.DataFrame(
    {"sky": pd.Series(X[:, 2]).map({0: "clear", 1: "grey"}), "note": "x", "calls": X[:, 1], "heat": X[:, 0]}
).set_index(np.arange(len(X)) * 2)
UNEVEN = ((1, 0, 999, *[200] * 10), (2, 1))


@pytest.fixture(scope="module")
def client(private_cache):
    options = {"n_workers": 2, "threads_per_worker": 2, "dashboard_address": None, "host": "127.0.0.1"}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        yield client


def assert_same_parameters(got, expected):
    assert abs(expected.parameters - spn.FlowKernel(CIRCUIT).parameters).max() > 0.1
    np.testing.assert_allclose(got.parameters, expected.parameters, rtol=1e-9)


@pytest.mark.parametrize(
    ("query", "arguments"),
    [
        ("log_likelihood", {}),
        ("log_conditional", {"given": ["heat"]}),
        ("mpe", {}),
        ("expectation", {}),
        ("predict_proba", {"label": "sky"}),
    ],
)
def test_arrays_and_frames_score_as_in_one_process(client, query, arguments):
    model = spn.compile(CIRCUIT)
    expected = getattr(model, query)(X, **arguments)
    lazy = spn.cluster.score(model, da.from_array(X, UNEVEN), query, **arguments)
    assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_array_equal(lazy.compute(), expected)
    frame = spn.cluster.score(model, dd.from_pandas(FRAME, 7), query, **arguments).compute()
    np.testing.assert_array_equal(frame, expected)
    assert frame.index.equals(FRAME.index)
    assert query != "predict_proba" or list(frame) == ["sky=clear", "sky=grey"]


def test_rows_of_unknown_number_in_fixed_point(client):
    model, x = spn.compile(CIRCUIT, max_error=0.01), da.from_array(X, (500, 3))
    got = spn.cluster.score(model, x[x[:, 0] > 0]).compute()
    np.testing.assert_array_equal(got, model.log_likelihood(X[X[:, 0] > 0]))


def test_bad_requests_are_refused_before_any_work():
    model = spn.compile(CIRCUIT)
    for arguments, message in [
        ((model, dd.from_pandas(FRAME.drop(columns="calls"))), "no column named 'calls'"),
        ((model, da.zeros((5, 2))), "2 columns"),
        ((model, X), "expected a Dask frame"),
        ((model, da.zeros((5, 3)), "entropy"), "score answers"),
        ((CIRCUIT, da.zeros((5, 3))), "compile"),
    ]:
        with pytest.raises(spn.Error, match=message):
            spn.cluster.score(*arguments)
    with pytest.raises(spn.InputError, match="empty"):
        spn.learn.em(CIRCUIT, da.zeros((0, 3)))


@pytest.mark.parametrize(
    "options",
    [{}, {"hard": True}, {"batch": 1000, "weights": np.arange(len(X)) % 3}, {"online": True, "batch": 1000}],
    ids=["soft", "hard", "batches", "online"],
)
def test_em_gives_the_parameters_of_one_process(client, options):
    expected = spn.learn.em(CIRCUIT, X, epochs=2, **options)
    assert_same_parameters(spn.learn.em(CIRCUIT, da.from_array(X, UNEVEN), epochs=2, **options), expected)


def test_em_on_a_frame_survives_a_lost_worker(client):
    class Saboteur(SchedulerPlugin):
        """Ends a worker's process, with the parts that it holds, in the middle of the second epoch."""

        finished, lost = 0, ()

        def transition(self, key, start, finish, *_, worker=None, **__):
            if str(key).startswith("_statistics") and finish == "memory":
                self.finished += 1
                if self.finished == 9:
                    os.kill(processes[worker], 9)

        def remove_worker(self, scheduler, worker, **_):
            self.lost += (worker,)

    processes = client.run(os.getpid)
    client.cluster.scheduler.add_plugin(saboteur := Saboteur())
    got = spn.learn.em(CIRCUIT, dd.from_pandas(FRAME, 7), epochs=4)
    assert len(saboteur.lost) == 1
    assert_same_parameters(got, spn.learn.em(CIRCUIT, X, epochs=4))
