"""Any array gives the same answers as a clean one, and anything else gives a clear error."""

import pickle
import tracemalloc

import numpy as np
import pytest

import spncompile as spn
from benchmarks import models


@pytest.fixture(scope="module", params=[1, 3, 8, 37])
def case(request):
    circuit = models.learnt_tree(request.param, 3)
    x = np.random.default_rng(0).integers(2, size=(1500, request.param)).astype(np.float32)
    model = spn.compile(circuit)
    expected = model.log_likelihood(x)
    np.testing.assert_allclose(expected, spn.reference.log_likelihood(circuit, x), rtol=1e-5)
    return model, x, expected


@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "uint8", "int16", "int32", "int64", "uint64", "float16", ">f4", "float64", "object"]
)
def test_types(case, dtype):
    model, x, expected = case
    np.testing.assert_array_equal(model.log_likelihood(x.astype(dtype)), expected)


def unaligned(x):
    shifted = np.ndarray(x.shape, x.dtype, bytearray(x.nbytes + 1), offset=1)
    shifted[:] = x
    return shifted


LAYOUTS = {
    "by column": np.asfortranarray,
    "by column, in a taller table": lambda x: np.asfortranarray(np.vstack([x, x]), np.float64)[: len(x)],
    "in a wider table": lambda x: np.hstack([x, x + 5])[:, : x.shape[1]],
    "every other column": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    "backwards": lambda x: x[::-1].copy()[::-1],
    "unaligned": unaligned,
    "read-only": lambda x: np.broadcast_to(x, x.shape),
    "nested lists": lambda x: x.tolist(),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(case, layout):
    model, x, expected = case
    for _ in range(2):  # the second call may take a shortcut
        for rows in len(x), 5:
            np.testing.assert_array_equal(model.log_likelihood(LAYOUTS[layout](x[:rows])), expected[:rows])
        assert model.log_likelihood(LAYOUTS[layout](x)[3]) == expected[3]


def test_a_row_gives_the_same_bits_in_any_batch(case):
    model, x, expected = case
    for rows in 0, 1, 2, 15, 16, 17, 48, 49, 63, 64, 65, 127, 128, 129, 1000:
        np.testing.assert_array_equal(model.log_likelihood(x[7 : 7 + rows]), expected[7 : 7 + rows])


def test_results_have_the_documented_shapes(target):
    model = spn.compile([spn.Bernoulli(0.5, 0) * spn.Gaussian(mean, 1, 1) for mean in range(3)], target)
    assert model.log_likelihood(np.zeros((5, 2))).shape == model.predict_proba(np.zeros((5, 2))).shape == (5, 3)
    assert model.log_likelihood(np.zeros(2)).shape == (3,)
    assert model.log_likelihood(np.zeros((0, 2))).shape == (0, 3)
    single = spn.compile(model.circuit.output(1), target).log_likelihood(np.zeros(2))
    assert isinstance(single, np.float32)


def test_large_integers_and_masks_keep_their_meaning():
    model = spn.compile(spn.Indicator(2**24 + 1, 0))
    assert model.log_likelihood(np.array([[2**24], [2**24 + 1]], np.int32)).tolist() == [-np.inf, 0]
    assert model.log_likelihood(np.ma.masked_equal([[5], [6]], 5)).tolist() == [0, -np.inf]


def test_the_callers_rows_are_not_changed():
    x = np.array([[np.nan, 1.0]] * 100)
    model = spn.compile(spn.Gaussian(2, 1, 0) * spn.Bernoulli(0.5, 1))
    assert (model.mpe(x)[:, 0] == 2).all()
    assert np.isfinite(model.sample(evidence=x)).all()
    assert np.isnan(x[:, 0]).all()


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_working_memory_does_not_grow_with_the_rows(dtype):
    model, x = spn.compile(models.learnt_tree(20, 3)), np.zeros((1_000_000, 20), dtype)
    model.flows(x[:1000])
    tracemalloc.start()
    model.flows(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 8


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.log_likelihood(np.zeros((2, 2, 2))), "3 dimensions"),
        (lambda m: m.log_likelihood([["a", "b"]]), "real numbers"),
        (lambda m: m.log_likelihood([[1j, 0]]), "real numbers"),
        (lambda m: m.log_likelihood([[1, 2], [3]]), "table of numbers"),
        (lambda m: m.log_conditional([0, 0], given=[2]), "no column 2"),
        (lambda m: m.log_probability(np.zeros((2, 2)), np.zeros((3, 2))), "2 rows, but upper has 3"),
        (lambda m: m.sample(), "how many"),
        (lambda m: m.sample(-1), "whole number"),
        (lambda m: m.sample(1, seed=2**64), "below 2"),
        (lambda m: m.predict_proba([0, 0]), "label column"),
        (lambda m: m.set_parameters(m.circuit), "changeable=True"),
        (lambda m: spn.compile(m.circuit, "gpu"), "choose from cpu, c"),
        (lambda m: spn.compile(m.circuit, precision="half"), "choose from float32"),
        (lambda m: spn.compile(m.circuit, threads=0), "from 1 up"),
        (lambda m: spn.compile("model.json"), "spncompile.load"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(spn.Error, match=message):
        call(spn.compile(spn.Bernoulli(0.5, 0) * spn.Gaussian(0, 1, 1)))


def test_a_model_pickles_as_its_circuit_and_options(case):
    model, x, expected = case
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).log_likelihood(x), expected)


@pytest.mark.parametrize("dtype", ["float32", "float64", "uint8"])
def test_a_table_of_results_gives_the_same_bits_as_the_circuit(dtype):
    model, rng = spn.compile(models.hclt(7, 4, categories=3), threads=1), np.random.default_rng(0)
    x = rng.integers(3, size=(20_000, 7)).astype(dtype)
    x[rng.integers(len(x), size=500), rng.integers(7, size=500)] = (
        3 if dtype == "uint8" else rng.choice([np.nan, -1, 0.5, 3, np.inf, 1e-40, -0.0], 500)
    )
    late_gaps = np.vstack([x[:64], np.full((5000, 7), 3 if dtype == "uint8" else np.nan, dtype)])
    for rows in x, x, np.asfortranarray(x), late_gaps:
        in_small_batches = np.concatenate([model.log_likelihood(part) for part in np.array_split(rows, 20)])
        np.testing.assert_array_equal(model.log_likelihood(rows), in_small_batches)
    assert next(iter(model._batches.values())).engine._tabulated
