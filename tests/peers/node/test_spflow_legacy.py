"""SPFlow 0.0.x under NumPy 2, where it evaluates but cannot learn."""

import numpy as np
import pytest
from peers.agreement import assert_agrees, integer_rows, normal_rows

import spncompile as spn

pytestmark = pytest.mark.peers


@pytest.fixture
def leaves():
    from spn.structure.leaves.parametric import Parametric

    return Parametric


def check(root, x):
    from spn.algorithms.Inference import log_likelihood

    circuit = spn.convert(root)
    with np.errstate(all="ignore"):
        theirs = log_likelihood(root, x)
    assert_agrees(circuit, x, np.where(theirs < -1e300, -np.inf, theirs))
    return circuit


def test_the_parametric_leaves(leaves):
    """Only on complete rows, because SPFlow gets a missing Gamma or CategoricalDictionary wrong."""
    root = (
        leaves.Gamma(2.0, 3.0, scope=0)
        * leaves.LogNormal(0.5, 2.0, scope=1)
        * leaves.Exponential(0.7, scope=2)
        * leaves.Poisson(2.5, scope=3)
        * leaves.Geometric(0.3, scope=4)
        * leaves.CategoricalDictionary({2.0: 0.25, 1.0: 0.75}, scope=5)
        * leaves.Uniform(0.25, 0, 4, scope=6)
        * leaves.MultivariateGaussian([0, 1], [[2, 0.5], [0.5, 1]], scope=[8, 7])
    )
    check(root, integer_rows(9, 2)[:2] + 1)


def test_a_chow_liu_tree():
    from spn.structure.Base import assign_ids
    from spn.structure.leaves.cltree.CLTree import create_cltree_leaf

    bits = (np.random.default_rng(0).normal(size=(100, 4)).cumsum(axis=1) > 0).astype(int)
    tree = create_cltree_leaf(bits, None, [0, 1, 2, 3])
    assign_ids(tree)
    check(tree, integer_rows(4, 2))


def test_shared_nodes_stay_shared(leaves):
    shared = leaves.Gaussian(0, 1, scope=0)
    root = 0.3 * (shared * leaves.Gaussian(1, 2, scope=1)) + 0.7 * (shared * leaves.Gaussian(-1, 1, scope=1))
    assert check(root, normal_rows(2)).leaf_counts == {"Gaussian": 3}


def test_a_deep_model_without_ids_survives_saving(leaves, tmp_path):
    from spn.structure.Base import Product

    root = leaves.Bernoulli(0.25, scope=0)
    for column in range(1, 1500):
        root = Product([root, leaves.Bernoulli(0.25, scope=column)])
    spn.save(spn.convert(root), tmp_path / "deep.spnz")
    assert_agrees(spn.load(tmp_path / "deep.spnz"), np.ones((1, 1500)), 1500 * np.log(0.25))


def test_refusals_name_the_node(leaves):
    from spn.structure.Base import Context, Sum

    pair = [leaves.Gaussian(0, 1, scope=0), leaves.Gaussian(1, 1, scope=0)]
    for model, message in [
        (leaves.NegativeBinomial(3, 0.5, scope=0), "NegativeBinomial"),
        (type("Skewed", (leaves.Gaussian,), {"__module__": __name__})(0, 1, scope=0), "Skewed"),
        (Context(parametric_types=[leaves.Gaussian]), "Context"),
        (leaves.Gaussian(scope=0), r"Gaussian.*'mean'.*None"),
        (leaves.Gaussian(np.nan, 1, scope=0), r"Gaussian.*finite"),
        (Sum([1.5, -0.5], pair), r"Sum.*negative weight"),
    ]:
        with pytest.raises(spn.Error, match=message):
            spn.convert(model)
