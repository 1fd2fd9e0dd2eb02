"""Threads, forks, the disk cache, and new parameters."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from accuracy import assert_accurate, assert_matches_reference
from random_circuits import random_circuit, random_rows

import spncompile as spn
from benchmarks import models
from spncompile import verification
from spncompile.targets import cache, cpu
from spncompile.targets.processor import Processor


@pytest.fixture(scope="module")
def work():
    circuit = models.learnt_tree(30, 5)
    return circuit, np.random.default_rng(0).choice(np.float32([0, 1, np.nan]), (60_000, 30))


def test_many_threads_share_a_model_from_its_first_use(work, target):
    circuit, x = work
    expected, model = spn.compile(circuit, target, threads=1).log_likelihood(x), spn.compile(circuit, target, threads=4)
    affinity = os.sched_getaffinity(0)

    def score(start):
        return model.log_likelihood(x[start:]), [model.log_likelihood(row) for row in x[start : start + 300]]

    with ThreadPoolExecutor(8) as pool:
        for start, (batch, singles) in enumerate(pool.map(score, range(24))):
            np.testing.assert_array_equal(batch, expected[start:])
            np.testing.assert_allclose(singles, expected[start : start + 300], rtol=1e-6)
    assert os.sched_getaffinity(0) == affinity


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_a_forked_child_runs_and_compiles(work, target):
    circuit, x = work
    model = spn.compile(circuit, target, threads=2)
    expected = [model.log_likelihood(x) for _ in range(4)][-1]  # by now the threads are running

    def child():
        np.testing.assert_array_equal(model.log_likelihood(x), expected)
        assert not np.isnan(model.mpe(x[:100])).any()

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    np.testing.assert_array_equal(model.log_likelihood(x), expected)
    process.join(60)
    assert process.exitcode == 0


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SPNCOMPILE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def builds(monkeypatch):
    """The modules that LLVM is asked to build."""
    calls, build = [], Processor.object_code
    monkeypatch.setattr(Processor, "object_code", lambda self, text: calls.append(text) or build(self, text))
    return calls


def score(p=0.3, **options):
    return spn.compile(spn.Bernoulli(p, 0), **options).log_likelihood([1.0])


def test_the_cache_is_keyed_on_content_options_processor_and_compiler(folder, builds, monkeypatch):
    assert score() == score() == pytest.approx(np.log(0.3))
    assert len(builds) == 1
    assert score(0.7) == pytest.approx(-0.3566749439)
    score(precision="float64")
    with monkeypatch.context() as patch:
        patch.setattr(cpu, "host", lambda host=cpu.host: replace(host(), llvmlite="other"))
        score()
    monkeypatch.setattr(cache, "_compiler_identity", lambda: "another version")
    score()
    assert len(builds) == len(list(folder.iterdir())) == 5
    assert folder.stat().st_mode & 0o077 == 0


def test_a_damaged_entry_is_built_again(folder, builds):
    expected = score()
    (path,) = folder.iterdir()
    sound = path.read_bytes()
    flipped = [sound[:at] + bytes([sound[at] ^ 16]) + sound[at + 1 :] for at in range(0, len(sound), len(sound) // 25)]
    score(0.9)
    (other,) = set(folder.iterdir()) - {path}
    for damaged in b"", sound[: len(sound) // 2], other.read_bytes(), *flipped:
        path.write_bytes(damaged)
        assert score() == expected
    assert len(builds) > 15


def test_a_folder_that_others_can_write_to_is_not_used(folder):
    folder.mkdir()
    folder.chmod(0o777)
    assert score() == pytest.approx(np.log(0.3))
    assert not list(folder.iterdir())


def test_an_unusable_folder_only_costs_time(folder):
    folder.write_text("a file is in the way")
    assert score() == pytest.approx(np.log(0.3))


def test_old_entries_make_room(folder, monkeypatch):
    score()
    monkeypatch.setattr(cache, "CAPACITY", 2.5 * next(folder.iterdir()).stat().st_size)
    for p in 0.1, 0.2, 0.4:
        score(p)
    assert len(list(folder.iterdir())) == 2


def test_processes_can_fill_the_cache_at_once(folder, target):
    code = f"import spncompile as s; print(s.compile(s.Bernoulli(0.7, 0), {target!r}).log_likelihood([1.0]))"
    processes = [subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) for _ in range(3)]
    assert [float(process.communicate()[0]) for process in processes] == pytest.approx([-0.3566749439] * 3)
    assert len(list(folder.iterdir())) == 1


def test_a_missing_c_compiler_is_named(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.raises(spn.ToolchainError, match="'no-such-compiler' was not found"):
        score(target="c")


def reweighted(circuit, rng):
    """With other weights, some of them zero, and other Gaussians and Bernoullis."""
    parameters = circuit.parameters.copy()
    for node in range(circuit.nodes):
        own = parameters[circuit.parameter_start[node] :][: circuit.parameter_count[node]]
        if circuit.name_of(node) == "Sum":
            own[:] = rng.random(len(own)) * rng.choice([1, 1, 1e-80, 0], len(own)) + np.eye(len(own))[0]
            own /= own.sum()
        elif circuit.name_of(node) == "Gaussian":
            own[:] = rng.normal(0, 100), rng.choice([1e-9, 1, 50])
        elif circuit.name_of(node) == "Bernoulli":
            own[:] = rng.choice([0, 0.3, 1])
    return replace(circuit, parameters=parameters)


@pytest.mark.parametrize("seed", range(4))
def test_new_parameters_build_no_code(seed, builds):
    rng = np.random.default_rng(seed)
    circuit = (
        random_circuit(rng, 5, ("Gaussian", "Bernoulli", "Categorical", "Poisson"))
        if seed
        else models.rat_spn(8, 2, 2, 4)
    )
    model, queries = spn.compile(circuit, changeable=True), ("log_likelihood", "mpe", "sample", "flows")
    for step in range(3):
        x = random_rows(rng, model.circuit, 140)
        assert all(verification.check(model, query, x).passed for query in queries)
        assert_matches_reference(model, x)
        assert step == 0 or not builds
        builds.clear()
        model.set_parameters(reweighted(circuit, rng))


def test_parameters_of_another_shape_are_refused_and_change_nothing():
    model = spn.compile(spn.Histogram([0, 1, 2], [0.25, 0.75], scope=0), changeable=True)
    model.log_likelihood([0.5])
    for other in spn.Gaussian(0, 1, 0), spn.Histogram([0, 0.3, 2], [1, 1], scope=0):
        with pytest.raises(spn.InputError, match=r"same nodes|compiled again"):
            model.set_parameters(other)
    assert_accurate(model.log_likelihood([0.5]), np.log(0.25))
