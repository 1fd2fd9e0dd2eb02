"""Models that other libraries wrote give their stored answers."""

import corpus
import numpy as np
import pytest
from accuracy import assert_accurate

import spncompile as spn
from spncompile import support


def check_stored_answers(file, target, precision="float32"):
    circuit, (x, expected) = file.load(), file.cases()
    model = spn.compile(circuit, target, precision)
    assert_accurate(model.log_likelihood(x) + circuit.log_partition, expected)
    return model, x, expected


@pytest.mark.parametrize("file", corpus.model_files())
def test_on_cpu(file):
    check_stored_answers(file, "cpu")


@pytest.mark.slow
@pytest.mark.parametrize("file", corpus.model_files())
def test_in_c(file):
    model, x, expected = check_stored_answers(file, "c")
    assert_accurate(np.array([model.log_likelihood(row) for row in x]) + model.circuit.log_partition, expected)


@pytest.mark.slow
@pytest.mark.parametrize("file", corpus.model_files(main_only=True))
def test_float32_rows_in_c(file):
    assert spn.verify(file.load(), file.cases()[0].astype(np.float32), "c")


@pytest.mark.slow
@pytest.mark.parametrize("file", corpus.model_files(main_only=True))
def test_float64_and_the_other_queries_on_cpu(file):
    model, x, _ = check_stored_answers(file, "cpu", "float64")
    queries = {"log_conditional", "log_probability", "mpe", "sample", "moments", "flows"}
    if "MultivariateGaussian" in model.circuit.leaf_counts:
        queries.remove("log_probability")
    if spn.categories(model.circuit):
        queries.add("posteriors")
    report = spn.verify(
        model.circuit, x[-80:], "cpu", "float32", [query for query in support.NEEDS if query in queries]
    )
    assert report, report
