"""A model is learned, converted and saved under NumPy 1.23, which SPFlow's learners need, and evaluated elsewhere."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from peers.agreement import with_holes

import spncompile as spn

pytestmark = [pytest.mark.peers, pytest.mark.filterwarnings("ignore::RuntimeWarning:(spn|scipy)\\.")]

TESTS = Path(__file__).parents[2]
NEW_PYTHON = TESTS.parent / ".venv-node/bin/python"
COMPARE = """
import sys, numpy, spncompile, peers.agreement
peers.agreement.assert_agrees(spncompile.load(sys.argv[1]), **numpy.load(sys.argv[2]))
"""

RANDOM = np.random.default_rng(0)
GROUP = RANDOM.integers(2, size=(300, 1))
DATA = np.hstack([RANDOM.normal(size=(300, 2)) + 4 * GROUP, RANDOM.integers(2, size=(300, 1)) + GROUP, GROUP])
BITS = (DATA > 0.5).astype(int)


@pytest.fixture
def check(tmp_path):
    assert np.__version__.startswith("1.23.")

    def check(model, x, theirs):
        circuit, files = spn.convert(model), [tmp_path / "model.spnz", tmp_path / "answers.npz"]
        spn.save(circuit, files[0])
        np.savez(files[1], x=x, theirs=np.where(theirs < -1e30, -np.inf, theirs))
        subprocess.run([NEW_PYTHON, "-c", COMPARE, *files], cwd=TESTS, check=True)
        return circuit

    return check


def log_likelihood(root, x):
    from spn.algorithms import Inference

    return Inference.log_likelihood(root, x)


def test_parametric_leaves(check):
    from spn.algorithms.LearningWrappers import learn_parametric
    from spn.structure.Base import Context
    from spn.structure.leaves.parametric.Parametric import Bernoulli, Categorical, Gaussian

    context = Context(parametric_types=[Gaussian, Gaussian, Categorical, Bernoulli]).add_domains(DATA)
    root, x = learn_parametric(DATA, context, min_instances_slice=100, cpus=1), with_holes(DATA[:20])
    assert len(check(root, x, log_likelihood(root, x)).sums)


@pytest.mark.parametrize("kind", ["Histogram", "PiecewiseLinear"])
def test_histograms_keep_their_floor_and_mass(kind, check):
    from spn.algorithms.LearningWrappers import learn_mspn
    from spn.structure.Base import Context
    from spn.structure.leaves.piecewise.PiecewiseLinear import create_piecewise_leaf
    from spn.structure.StatisticalTypes import MetaType

    context = Context(meta_types=[MetaType.REAL] * 2 + [MetaType.DISCRETE] * 2).add_domains(DATA)
    root = learn_mspn(DATA, context, leaves=None if kind == "Histogram" else create_piecewise_leaf, cpus=1)
    x = with_holes([[100, 0, 1, 1], *DATA[:20]])
    assert kind in check(root, x, log_likelihood(root, x)).leaf_counts


def test_a_multivariate_gaussian(check):
    from spn.structure.leaves.parametric.Parametric import Gaussian, MultivariateGaussian

    root = MultivariateGaussian([0, 1], [[2, 0.5], [0.5, 1]], scope=[2, 0]) * Gaussian(0, 1, scope=1)
    check(root, DATA[:8, :3], log_likelihood(root, DATA[:8, :3]))


def test_a_deeprob_tree(check):
    from deeprob.spn.structure.cltree import BinaryCLT

    tree, x = BinaryCLT([0, 1, 2, 3], root=2), with_holes(BITS[:8])
    tree.fit(BITS.astype(np.float32), [[0, 1]] * 4, alpha=0.1, random_state=0)
    check(tree, x, tree.log_likelihood(x.astype(np.float32)))
