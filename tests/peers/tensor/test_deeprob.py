"""The parts of DeeProb that need PyTorch."""

import numpy as np
import pytest
from peers.agreement import assert_agrees, block_shapes, integer_rows, normal_rows

import spncompile as spn

pytestmark = pytest.mark.peers


@pytest.mark.parametrize("columns", [8, 11])
@pytest.mark.parametrize("kind", ["Gaussian", "Bernoulli"])
def test_rat_spns(kind, columns, torch):
    from deeprob.spn import models

    options, x = (
        ({"optimize_scale": True}, normal_rows(columns)) if kind == "Gaussian" else ({}, integer_rows(columns, 2))
    )
    model = getattr(models, f"{kind}RatSpn")(columns, 3, rg_repetitions=2, rg_batch=3, random_state=0, **options)
    circuit = spn.convert(model)
    assert_agrees(circuit, x, model(torch.tensor(x).float()).numpy())
    assert block_shapes(circuit) == [(2, 9)] * 4 + [(3, 8)]


@pytest.mark.filterwarnings("ignore::RuntimeWarning:scipy")  # its log of zero
def test_the_classifier_has_its_label_in_the_last_column():
    from deeprob.spn.algorithms.inference import log_likelihood
    from deeprob.spn.models import SPNClassifier
    from deeprob.spn.structure.leaf import Gaussian

    model = SPNClassifier([Gaussian] * 2, random_state=0, verbose=False)
    with pytest.raises(spn.CircuitError, match="SPNClassifier is not fitted"):
        spn.convert(model)
    labels = np.arange(60) % 3
    x = np.random.default_rng(0).normal(size=(60, 2)) + labels[:, None]
    circuit = spn.convert(model.fit(x, labels))
    rows = np.column_stack([x, labels]).astype(np.float32)
    assert_agrees(circuit, rows, log_likelihood(model.spn_, rows))


def test_a_convolutional_model_is_refused():
    from deeprob.spn.models import DgcSpn

    with pytest.raises(spn.UnsupportedError, match="DgcSpn"):
        spn.convert(DgcSpn((1, 4, 4)))
