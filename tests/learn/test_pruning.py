"""Pruning and growing, against the re-evaluation of every state of a six-variable HCLT."""

import itertools

import numpy as np
import pytest
from click.testing import CliRunner
from random_circuits import random_circuit

import spncompile as spn
from benchmarks import models
from spncompile.circuit import Builder
from spncompile.cli import main
from spncompile.compiled.flow_kernel import FlowKernel
from spncompile.kernel import Type
from spncompile.learn import grow, prune, prune_and_grow, shrink
from spncompile.learn.pruning import size_of
from spncompile.lowering.scaled_ops import Dense, Recheck
from spncompile.program import Options, Program, Source
from spncompile.reference import log_likelihood
from spncompile.targets.processor import host

STATES = np.array(list(itertools.product(range(2), repeat=6)), float)


@pytest.fixture(scope="module")
def tree():
    return models.hclt(6, 4, 2)


@pytest.fixture(scope="module")
def rows(tree):
    return spn.reference.sample(tree, 150, seed=0)


def test_removing_one_edge_loses_what_the_formula_says(tree):
    kernel = FlowKernel(tree, precision="float64")
    flows, whole = np.array([kernel.flows(kernel.statistics(x)) for x in STATES]), kernel.parameters
    for edge in range(0, flows.shape[1], 5):
        parameters, own, w = whole.copy(), slice(edge - edge % 4, edge - edge % 4 + 4), whole[edge]
        parameters[own] /= 1 - w
        parameters[edge] = 0
        kernel.set_parameters(parameters)
        loss = log_likelihood(tree, STATES) - log_likelihood(kernel.circuit, STATES)
        np.testing.assert_allclose(loss, np.log((1 - w) / (1 - w + w * flows[:, own].sum(axis=1) - flows[:, edge])))
        assert (loss <= -np.log1p(-flows[:, edge])).all()


@pytest.mark.parametrize("seed", range(4))
def test_removing_many_edges_loses_no_more_than_their_flows_allow(tree, seed):
    kernel, rng = FlowKernel(tree, precision="float64"), np.random.default_rng(seed)
    flows, parameters = np.array([kernel.flows(kernel.statistics(x)) for x in STATES]), kernel.parameters.copy()
    weights = parameters[: flows.shape[1]].reshape(-1, 4)
    is_removed = (rng.random(weights.shape) < 0.2) & (weights < weights.max(axis=1, keepdims=True))
    weights[is_removed] = 0
    weights /= weights.sum(axis=1, keepdims=True)
    kernel.set_parameters(parameters)
    lost = flows[:, is_removed.ravel()].sum(axis=1)
    loss = log_likelihood(tree, STATES) - log_likelihood(kernel.circuit, STATES)
    assert is_removed.sum() > 1 and (lost < 1).any() and (loss[lost < 1] <= -np.log1p(-lost[lost < 1])).all()


def test_the_flow_of_a_missing_row_is_the_expected_flow(tree):
    kernel = FlowKernel(tree, precision="float64")
    expected = kernel.flows(kernel.statistics(STATES, np.exp(log_likelihood(tree, STATES))))
    np.testing.assert_allclose(kernel.flows(kernel.statistics(np.full(6, np.nan))), expected)


def test_the_reported_loss_and_bound_are_those_of_the_pruned_edges(tree, rows):
    result = shrink(tree, rows, 0.02)
    assert result.loss == pytest.approx((log_likelihood(tree, rows) - log_likelihood(result.circuit, rows)).mean())
    removed = size_of(tree).weighted_edges - size_of(result.circuit).weighted_edges
    assert removed > 0 and result.loss < result.fresh_loss <= 0.02

    result = shrink(two := 0.99 * spn.Bernoulli(0.5, 0) + 0.01 * spn.Bernoulli(0.9, 0), x := [[0.0], [1.0]], 0.1)
    flows = np.array([spn.reference.flows(two, row)[1] for row in x])
    assert (result.flow, result.bound) == pytest.approx((flows.mean(), -np.log1p(-flows).mean()), rel=1e-5)
    assert result.loss <= result.bound


@pytest.mark.parametrize("count", [1, 40, 300])
@pytest.mark.parametrize("seed", range(3))
def test_fresh_rows_lose_no_more_than_was_asked_though_few_rows_show_the_rare_clusters(count, seed):
    weights = np.concatenate([[0.9], np.full(30, 0.003), np.full(30, 1e-5)])
    leaves = [spn.Categorical(np.where(np.arange(61) == value, 1, 1e-6), 0) for value in range(61)]
    circuit, states = spn.Sum(weights, leaves), np.arange(61.0)[:, None]
    result = shrink(circuit, spn.reference.sample(circuit, count, seed=seed), 0.05, seed=seed)
    before, after = log_likelihood(circuit, states), log_likelihood(result.circuit, states)
    assert np.exp(before) @ (before - after) <= 0.05 and size_of(result.circuit).weighted_edges <= 31


@pytest.mark.parametrize("learner", ["learnspn", "hclt"])
@pytest.mark.parametrize("change", [shrink, prune, prune_and_grow])
def test_values_beyond_those_that_were_seen_stay_possible(learner, change):
    rng = np.random.default_rng(0)
    x = np.column_stack([group := rng.integers(12, size=300), group + rng.random(300)])
    settings = {"learnspn": {"leaves": "piecewise", "min_rows": 100}, "hclt": {"states": 8, "epochs": 0}}[learner]
    circuit = getattr(spn.learn, learner)(x, types={0: "count"}, **settings)
    changed = {
        shrink: lambda: shrink(circuit, x, 100).circuit,
        prune: lambda: prune(circuit, x, 1),
        prune_and_grow: lambda: prune_and_grow(circuit, x, rounds=1, fraction=0.5, epochs=5),
    }[change]()
    assert changed.fingerprint != circuit.fingerprint
    assert np.isfinite(log_likelihood(changed, [[90, 5], [5, -70]])).all()


@pytest.mark.parametrize("fraction", [0, 0.3, 0.6, 1])
def test_a_pruned_circuit_is_smaller_and_sums_to_one(tree, rows, fraction):
    pruned = prune(tree, rows, fraction)
    assert np.exp(log_likelihood(pruned, STATES)).sum() == pytest.approx(1)
    best_edges_and_floors = 2 * len(pruned.sums)
    assert size_of(pruned).weighted_edges <= max((1 - fraction) * size_of(tree).weighted_edges, best_edges_and_floors)
    np.testing.assert_allclose(spn.compile(pruned).log_likelihood(STATES), log_likelihood(pruned, STATES), 1e-5)


def test_flows_beat_random_choice(tree, rows):
    flows, chance = (log_likelihood(prune(tree, rows, 0.4, score=score), rows).mean() for score in ("flows", "random"))
    assert flows > chance


def test_no_row_becomes_impossible():
    circuit = spn.Sum([0.97, 0.02, 0.01], [spn.Indicator(value, 0) for value in range(3)])
    result = shrink(circuit, [[0]] * 999 + [[1]], 100)
    assert np.isfinite(log_likelihood(result.circuit, [[0], [1]])).all()


def test_a_value_that_the_model_expects_stays_possible_though_the_rows_lack_it():
    circuit = spn.Sum([0.99, 1e-9, 0.01 - 1e-9], [spn.Indicator(value, 0) for value in range(3)])
    logs = log_likelihood(shrink(circuit, [[0]] * 50, 0.05).circuit, [[0], [1], [2]])
    assert np.isfinite(logs).tolist() == [True, False, True]


@pytest.mark.parametrize("seed", range(6))
def test_any_circuit_shrinks_within_the_loss_and_grows_unchanged(seed):
    circuit = random_circuit(np.random.default_rng(seed), 4, outputs=1 + seed % 2, proper=True)
    x = spn.reference.sample(circuit.output(0), 300, seed=0)
    np.testing.assert_allclose(log_likelihood(grow(circuit, 0), x), log_likelihood(circuit, x), 1e-9, 1e-9)
    result = shrink(circuit, x, 0.1)
    assert result.loss <= min(0.1, result.bound + 1e-9) and result.circuit.nodes <= circuit.nodes


def test_growing_doubles_the_nodes_and_quadruples_the_edges(tree):
    grown = grow(tree)
    assert grown.nodes == 2 * tree.nodes - 1 and size_of(grown).weighted_edges == 4 * size_of(tree).weighted_edges - 8
    assert np.exp(log_likelihood(grown, STATES)).sum() == pytest.approx(1)
    np.testing.assert_allclose(log_likelihood(grow(tree, noise=0), STATES), log_likelihood(tree, STATES))


def test_the_loop_improves_a_poor_model_without_more_edges(tree):
    x = spn.reference.sample(models.hclt(6, 2, 2, seed=1), 600, seed=0)
    better = prune_and_grow(tree, x, rounds=2, epochs=5)
    assert log_likelihood(better, x).mean() > log_likelihood(tree, x).mean() + 0.05
    assert size_of(better).weighted_edges <= size_of(tree).weighted_edges


def test_the_command_reports_loss_bound_size_and_speed(tree, tmp_path):
    model, data, out = (str(tmp_path / name) for name in ("model.spnz", "data.npy", "out.spnz"))
    spn.save(tree, model)
    np.save(data, spn.reference.sample(tree, 500, seed=0))
    result = CliRunner().invoke(main, ["prune", model, data, "-o", out, "--max-loss", "0.02"])
    report = dict(line.split(": ", 1) for line in result.output.splitlines())
    assert list(report) == [
        "loss",
        "loss on fresh rows",
        "bound",
        "weighted edges",
        "nodes",
        "parameters",
        "bytes of tables in C",
        "rows per second",
    ]
    assert float(report["loss"].split()[0]) <= 0.02 and "250 held-out rows" in report["loss"]
    assert f"-> {size_of(spn.load(out)).weighted_edges} " in report["weighted edges"]

    saved = (tmp_path / "out.spnz").read_bytes()
    np.save(data, np.full((5, 6), 9.0))
    result = CliRunner().invoke(main, ["prune", model, data, "-o", out])
    assert result.exit_code == 2 and "probability zero" in result.output
    assert (tmp_path / "out.spnz").read_bytes() == saved


@pytest.mark.parametrize("floors", [True, False])
def test_a_pruned_block_compiles_to_less_work_and_the_same_answers(floors):
    whole = models.hclt(16, 24, 5)
    x = spn.reference.sample(whole, 300, seed=0)
    pruned = prune(whole, x, 0.8, floors=floors)
    assert size_of(pruned).weighted_edges == pytest.approx(0.2 * size_of(whole).weighted_edges, rel=0.03)
    np.testing.assert_allclose(spn.compile(pruned).log_likelihood(x), log_likelihood(pruned, x), 1e-5)
    np.testing.assert_allclose(spn.compile(pruned).flows(x), spn.reference.flows(pruned, x), 1e-4, 1e-6)

    def tasks(circuit):
        return (
            Program(Source(circuit, Options()), "log_likelihood", Type.F32, host().machine(Type.F32)).dataflow().tasks
        )

    before, after = (sum(len(t.constants) for t in tasks(c) if isinstance(t.op, Dense)) for c in (whole, pruned))
    assert after < 0.6 * before
    assert not floors or not any(isinstance(task.op, Recheck) for task in tasks(pruned))


@pytest.mark.parametrize("change", [grow, lambda c: prune(c, np.zeros((9, 2)), 0.3)], ids=["grow", "prune"])
def test_tied_parameters_stay_tied(change):
    builder = Builder()
    leaves, weights = builder.store([[0, 1], [1, 1], [9, 1]]), builder.store([[0.5, 0.4, 0.1]])
    sums = [builder.sums(builder.leaves(spn.Gaussian, variable, leaves), weights)[0] for variable in range(2)]
    x = np.random.default_rng(0).normal([0, 2], size=(200, 2))
    trained = spn.learn.em(changed := change(builder.build([builder.product(sums)])), x, epochs=3)
    assert size_of(changed).weighted_edges != 6
    np.testing.assert_allclose(log_likelihood(trained, x), log_likelihood(trained, x[:, ::-1]))


def test_growing_refuses_rows_that_are_all_impossible(tree):
    with pytest.raises(spn.InputError, match="every row probability zero"):
        prune_and_grow(tree, np.full((5, 6), 9.0))
