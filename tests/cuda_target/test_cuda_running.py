"""The kernels and the launcher against the reference: emulated in both thread orders, and on a GPU if there is one."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from accuracy import assert_accurate
from conditional_circuits import mixed_conditional
from corpus import model_files
from cuda_target import cases
from random_circuits import ALL, random_circuit, random_rows

import spncompile as spn
from benchmarks import models
from spncompile import reference
from spncompile.reference.trials import generated_rows
from spncompile.targets.cuda.emulated import EmulatedArray
from spncompile.verification import check


@pytest.fixture(params=cases.TARGETS)
def target(request):
    return request.param


def assert_likelihoods(model, x, expected=None, counts=cases.COUNTS):
    expected = reference.log_likelihood(model.circuit, x) if expected is None else expected
    for count in counts:
        rows = np.arange(count) % len(x)
        got = model.log_likelihood(x[rows])
        assert got.shape == expected[rows].shape
        assert_accurate(got, expected[rows])


def assert_query(model, query, x):
    result = check(model, query, x, label=0)
    assert result.passed, result


@pytest.mark.parametrize("file", model_files(main_only=True))
def test_the_corpus(file, target):
    circuit, x = file.load(), file.cases()[0][:130]
    assert_likelihoods(spn.compile(circuit, target), x)


@pytest.mark.parametrize("query", cases.QUERIES)
def test_every_query_on_a_lone_warp(query, target):
    model, x = spn.compile(cases.small(), target), generated_rows(cases.small(), 1000)
    for count in cases.COUNTS[1:] if query != "sample" else [1000]:  # its check is statistical
        assert_query(model, query, x[-count:])


@pytest.mark.parametrize("query", cases.QUERIES)
def test_every_query_and_leaf_on_a_team(query, target):
    circuit = cases.every_leaf([f for f in ALL if f != "MultivariateGaussian" or query != "log_probability"])
    assert_query(spn.compile(circuit, target), query, generated_rows(circuit, 65).astype(np.float32))


@pytest.mark.parametrize("query", ["log_likelihood", "log_probability", "mpe", "sample", "moments", "flows"])
def test_a_conditional_circuit(query, target):
    assert_query(spn.compile(circuit := mixed_conditional(), target), query, generated_rows(circuit, 65))


@pytest.mark.parametrize("query", ["log_likelihood", "mpe", "posteriors", "flows"])
def test_dense_blocks(query, target):
    circuit = models.hclt(4, 72, 130)  # the last strip is half padding, and the downward sweep spreads over blocks
    assert_query(spn.compile(circuit, target), query, generated_rows(circuit, 65))


@pytest.mark.parametrize("seed", range(6))
def test_random_circuits(seed, target):
    rng = np.random.default_rng(seed)
    circuit = random_circuit(rng, 6, outputs=1 + seed % 3, depth=4)
    model = spn.compile(circuit, target, ["float32", "float64"][seed % 2], changeable=seed > 3)
    assert_likelihoods(model, random_rows(rng, circuit, 200))


@pytest.mark.parametrize("shared_bytes", [64 << 10, 227 << 10])
@pytest.mark.parametrize("make", [cases.dense, cases.wide])
def test_on_chip_in_memory_and_across_blocks(make, shared_bytes, target, monkeypatch):
    monkeypatch.setenv("CUDA_ON_CPU_SHARED_BYTES", str(shared_bytes))
    assert_likelihoods(spn.compile(make(), target), generated_rows(make(), 100).astype(np.float32))


def test_a_million_edges_with_tables_in_a_file(target):
    circuit = models.hclt(26, 256, 4)
    assert circuit.edges > 1e6
    assert_likelihoods(spn.compile(circuit, target), generated_rows(circuit, 65), counts=cases.COUNTS[:-1])


def test_rows_of_any_type_and_layout_from_several_threads(target):
    model = spn.compile(models.learnt_tree(20, 2), target)
    x = reference.sample(model.circuit, 200, seed=0)
    forms = [x.astype(bool), x.astype(np.int64), x.astype(np.float16), np.asfortranarray(x), x.tolist()] * 2
    with ThreadPoolExecutor(4) as pool:
        for got in pool.map(model.log_likelihood, forms):
            assert_accurate(got, reference.log_likelihood(model.circuit, x))


def test_new_parameters(target):
    first, second = (spn.Gaussian(mean, 1, 0) * spn.Bernoulli(p, 1) for mean, p in ((0, 0.3), (1, 0.7)))
    model, x = spn.compile(first, target, changeable=True), np.array([[0.0, 1], [2, 0]])
    assert_likelihoods(model, x)
    model.set_parameters(second)
    assert_likelihoods(model, x, reference.log_likelihood(spn.as_circuit(second), x))


def test_every_query_takes_rows_on_the_device(target):
    if target == "cuda":
        pytest.importorskip("pycuda.autoprimaryctx")
        from pycuda.gpuarray import to_gpu
    else:

        def to_gpu(x):
            return x.view(EmulatedArray)

    model, x = spn.compile(cases.small(), target), generated_rows(cases.small(), 65).astype(np.float32)
    calls = [model.log_likelihood, model.mpe, model.expectation]
    calls += [lambda x: model.log_conditional(x, [0]), lambda x: model.log_probability(x, np.full(3, 9, np.float32))]
    calls += [lambda x: model.sample(evidence=x, seed=1), lambda x: model.sample(5, x[0], seed=1)]
    calls += [
        lambda x: model.posteriors(x)[2],
        lambda x: model.moments(x).variance,
        lambda x: model.predict_proba(x, 0),
    ]
    for call in calls:
        np.testing.assert_array_equal(call(to_gpu(x)).get(), call(x))
    np.testing.assert_allclose(model.flows(to_gpu(x[1:16])), model.flows(x[1:16]), rtol=1e-12)


@pytest.mark.parametrize("library", [pytest.param(name, marks=cases.ON_GPU) for name in ("cupy", "torch")])
def test_arrays_of_other_libraries(library):
    pytest.importorskip("pycuda")
    module, model = pytest.importorskip(library), spn.compile(cases.small(), "cuda")
    x = generated_rows(model.circuit, 1 << 20).astype(np.float32)
    if library == "torch":
        got = model.log_likelihood(module.as_tensor(x, device="cuda") * 1)
    else:
        with module.cuda.Stream(non_blocking=True):
            got = model.log_likelihood(module.asarray(x) * 1)
    np.testing.assert_array_equal(got.get(), model.log_likelihood(x))
