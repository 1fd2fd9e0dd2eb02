import numpy as np
import pytest
from peers.agreement import assert_agrees, integer_rows, with_holes

import spncompile as spn

pytestmark = [pytest.mark.peers, pytest.mark.filterwarnings("ignore::RuntimeWarning:scipy")]  # its log of zero

RANDOM = np.random.default_rng(0)
REALS = (RANDOM.normal(size=(300, 5)) + 3 * RANDOM.integers(2, size=(300, 1))).astype(np.float32)
BITS = (REALS > 1.5).astype(np.float32)


def check(root, x):
    from deeprob.spn.algorithms.inference import log_likelihood

    circuit = spn.convert(root)
    theirs = log_likelihood(root, x.astype(np.float32))
    assert_agrees(circuit, x, np.where(theirs < -1e30, -np.inf, theirs))
    return circuit


def test_a_learned_model_with_every_leaf():
    from deeprob.spn.learning import learn_estimator
    from deeprob.spn.structure.leaf import Bernoulli, Categorical, Gaussian, Isotonic, Uniform

    data = np.column_stack([REALS[:, :3], BITS[:, 3], 10 + 5 * BITS[:, 4]])
    domains = [(-5.0, 8.0)] * 3 + [[0, 1], [10, 15]]
    kinds = [Gaussian, Isotonic, Uniform, Bernoulli, Categorical]
    root = learn_estimator(data, kinds, domains, min_rows_slice=100, random_state=0, verbose=False)
    circuit = check(root, with_holes([[0, 100, 0, 1, 10], [0, 0, 0, 1, 11], *data[:20]]))
    assert circuit.leaf_counts.keys() >= {"Bernoulli", "CategoricalDictionary", "Gaussian", "Histogram", "Uniform"}


def test_a_chow_liu_tree():
    from deeprob.spn.structure.cltree import BinaryCLT

    tree = BinaryCLT([3, 0, 4, 1, 2], root=4)
    tree.fit(BITS, [[0, 1]] * 5, alpha=0.1, random_state=0)
    check(tree, integer_rows(5, 2))
    check(tree.to_pc(), integer_rows(5, 2))


def test_a_model_that_deeprob_cannot_save():
    """Its scopes hold NumPy integers."""
    from deeprob.spn.learning.xpc import learn_xpc

    root, _ = learn_xpc(BITS, det=False, sd=False, min_part_inst=20, conj_len=2, arity=2, random_seed=0)
    check(root, integer_rows(5, 2))


def test_unfitted_nodes_are_refused_by_name():
    from deeprob.spn.structure.cltree import BinaryCLT
    from deeprob.spn.structure.leaf import Categorical, Gaussian
    from deeprob.spn.structure.node import Sum

    for model in Categorical(0), BinaryCLT([0, 1]), Sum(children=[Gaussian(0), Gaussian(0)]):
        with pytest.raises(spn.CircuitError, match=rf"node 0 \({type(model).__name__}\)"):
            spn.convert(model)
