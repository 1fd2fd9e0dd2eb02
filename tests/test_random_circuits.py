"""Compiled code against the reference, on circuits and rows that nobody chose."""

from dataclasses import replace

import numpy as np
import pytest
from accuracy import assert_matches_reference
from hypothesis import given, note, settings
from hypothesis import strategies as st
from random_circuits import ALL, CONTINUOUS, FINITE, random_circuit, random_rows

import spncompile as spn
from benchmarks import models
from spncompile import passes, support, verification
from spncompile.circuit.builder import checked
from spncompile.mixtures import Mixture, with_mixtures_as_tables


@st.composite
def cases(draw, outputs=(1, 1, 1, 3)):
    rng = np.random.default_rng(seed := draw(st.integers(0, 2**32)))
    note(f"seed {seed}")
    families = draw(st.sampled_from([ALL, FINITE, CONTINUOUS, ("Gaussian", "Bernoulli", "Categorical")]))
    shape = {"outputs": draw(st.sampled_from(outputs)), "selective": draw(st.booleans())}
    circuit = random_circuit(rng, draw(st.integers(1, 7)), families, **shape)
    return circuit, random_rows(rng, circuit, 140).astype(draw(st.sampled_from(["float32", "float64"])))


def check_every_query(model, x):
    label = next(iter(spn.categories(model.circuit)), None) if len(model.circuit.outputs) == 1 else None
    for query in support.NEEDS:
        if query == "predict_proba" and label is None and len(model.circuit.outputs) == 1:
            continue
        try:
            check = verification.check(model, query, x, label)
        except spn.UnsupportedError:
            assert query not in ("log_likelihood", "log_conditional")
        else:
            assert check.passed, f"{check}: {x[check.worst_row or 0]}\n{model.circuit.listing()}"


options = st.fixed_dictionaries(
    {
        "precision": st.sampled_from(["float32", "float32", "float64"]),
        "passes": st.booleans(),
        "changeable": st.sampled_from([False, False, True]),
    }
)


@pytest.mark.parametrize("optimise", [True, False])
@settings(max_examples=25)
@given(case=cases(), precision=st.sampled_from(["float32", "float32", "float64"]))
def test_likelihood_on_cpu(optimise, case, precision):
    assert_matches_reference(spn.compile(case[0], precision=precision, passes=optimise), case[1])


@settings(max_examples=8)
@given(cases(), options)
def test_likelihood_in_c(case, options):
    assert_matches_reference(spn.compile(case[0], "c", **options), case[1])


@settings(max_examples=10)
@given(cases(), options)
def test_every_query_on_cpu(case, options):
    check_every_query(spn.compile(case[0], **options), case[1])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "seeds"),
    [("cpu", range(start, start + 15)) for start in (0, 15, 30)] + [("c", range(start, start + 3)) for start in (1, 4)],
)
def test_every_query_on_many_circuits(target, seeds):
    for seed in seeds:
        rng = np.random.default_rng(seed)
        circuit = random_circuit(rng, 5, outputs=3 if seed % 7 == 0 else 1, selective=seed % 5 == 0)
        x = random_rows(rng, circuit, 140).astype("float32" if seed % 2 else "float64")
        check_every_query(spn.compile(circuit, target, passes=seed % 3 > 0), x)


@settings(max_examples=60)
@given(cases())
def test_mixtures_become_tables_with_the_same_distribution(case):
    circuit, x = case
    rewritten = with_mixtures_as_tables(circuit)
    plain = replace(
        rewritten,
        families=tuple(spn.Categorical if family is Mixture else family for family in rewritten.families),
        parameter_count=rewritten.parameter_count - [rewritten.name_of(n) == "Mixture" for n in range(rewritten.nodes)],
    )
    np.testing.assert_allclose(
        spn.reference.log_likelihood(plain, x), spn.reference.log_likelihood(circuit, x), atol=1e-12
    )


def test_a_layer_over_tables_disappears_but_keeps_its_rounding():
    assert len(with_mixtures_as_tables(models.quad_tree(2, 8)).sums) == 1
    rounded = spn.Product(0.50004 * spn.Bernoulli(0.2, v) + 0.50004 * spn.Bernoulli(0.6, v) for v in range(100))
    assert_matches_reference(spn.compile(rounded), np.full((1, 100), np.nan))


@pytest.mark.parametrize("rewrite", [*passes.PASSES, passes.optimised])
@settings(max_examples=40)
@given(case=cases())
def test_passes_keep_every_value(rewrite, case):
    circuit, x = case
    rewritten = rewrite(circuit)
    assert rewritten.edges <= circuit.edges
    assert checked(rewritten).nodes == rewritten.nodes
    for query in [spn.reference.log_likelihood, spn.reference.max_product][: 2 if len(circuit.outputs) == 1 else 1]:
        np.testing.assert_allclose(query(rewritten, x), query(circuit, x), rtol=1e-12, atol=1e-12)
