import numpy as np
import pytest
from peers.agreement import assert_agrees, block_shapes, distinct_rows, integer_rows, normal_rows
from scipy.special import logsumexp

import spncompile as spn

pytestmark = pytest.mark.peers


def context(semiring="lse-sum", fold=True, optimize=True):
    from cirkit.pipeline import PipelineContext

    return PipelineContext(backend="torch", semiring=semiring, fold=fold, optimize=optimize)


def image(graph="quad-graph", leaf="categorical", layer="cp", **options):
    from cirkit.templates.data_modalities import image_data

    units = {"num_input_units": 3, "num_sum_units": 3}
    return image_data((1, 4, 4), graph, input_layer=leaf, sum_product_layer=layer, **units, **options)


def raw(initialization):
    from cirkit.templates.utils import Parameterization

    return Parameterization(activation="none", initialization=initialization)


def forward(model, x):
    import torch

    return model(torch.tensor(x).float()).numpy()


def check(model, x):
    import torch
    from cirkit.backend.torch.queries import IntegrateQuery

    circuit = spn.convert(model)
    marginals = IntegrateQuery(model)(torch.tensor(np.nan_to_num(x)).float(), integrate_vars=torch.tensor(np.isnan(x)))
    assert_agrees(circuit, x, np.concatenate([forward(model, x[:2]), marginals[2:].numpy()]))
    return circuit


@pytest.mark.parametrize(("fold", "optimize"), [(True, True), (True, False), (False, False)])
@pytest.mark.parametrize(("layer", "inputs"), [("cp", 3), ("cp-t", 3), ("tucker", 9)])
def test_layers_stay_dense_however_they_were_compiled(layer, inputs, fold, optimize):
    model = context(fold=fold, optimize=optimize).compile(image("quad-tree-2", layer=layer))
    assert set(block_shapes(check(model, integer_rows(16, 256)))) == {(3, inputs), (1, inputs)}


@pytest.mark.parametrize(("graph", "leaf"), [("poon-domingos", "binomial"), ("random-binary-tree", "gaussian")])
def test_other_leaves_and_structures(graph, leaf):
    check(context().compile(image(graph, leaf)), normal_rows(16) if leaf == "gaussian" else integer_rows(16, 256))


@pytest.mark.parametrize(("mixing", "shape", "absent"), [(True, (1, 2), (3, 6)), (False, (3, 6), None)])
def test_mixing_weights_are_not_expanded(mixing, shape, absent):
    circuit = check(context().compile(image(use_mixing_weights=mixing)), integer_rows(16, 256))
    assert shape in block_shapes(circuit)
    assert absent not in block_shapes(circuit)
    assert circuit.sum_edges()[2].all()


def test_unnormalised_classes_keep_their_masses():
    model = context().compile(image(num_classes=3, sum_weight_param=raw("uniform")))
    assert len(set(check(model, integer_rows(16, 256)).log_partition)) == 3


@pytest.mark.parametrize(("leaf", "name"), [("categorical", "logits"), ("embedding", "weight")])
def test_unnormalised_tables(leaf, name):
    """cirkit cannot marginalise these, so the marginal is summed by hand."""
    model = context().compile(image(leaf=leaf, input_params={name: raw("uniform")}))
    x = np.tile(integer_rows(16, 256)[0], (257, 1))
    x[:, 5] = [*range(256), np.nan]
    complete = forward(model, x[:-1]).ravel()
    assert_agrees(spn.convert(model), x, [*complete, logsumexp(complete)])


def test_the_linear_semiring():
    model, x = context("sum-product", False, False).compile(image(leaf="gaussian")).double(), normal_rows(16)[:2]
    assert_agrees(spn.convert(model), x, np.log(forward(model, x)))


@pytest.mark.parametrize("leaf", ["categorical", "gaussian"])
def test_a_product_of_circuits(leaf):
    from cirkit.symbolic.functional import multiply

    model = context().compile(multiply(image("quad-tree-2", leaf), image("quad-tree-2", leaf)))
    assert "TorchTensorDotLayer" in {type(layer).__name__ for layer in model.layers}
    x = (normal_rows(16) if leaf == "gaussian" else integer_rows(16, 256))[:2]
    assert_agrees(spn.convert(model), x, forward(model, x))


@pytest.mark.parametrize("fold", [False, True])
def test_shared_parameters_are_tied_and_equal_ones_are_not(fold):
    from cirkit.symbolic.functional import concatenate

    original = image("quad-tree-2")
    pipeline = context(fold=fold)
    for parameter in pipeline.compile(original).parameters():
        parameter.zero_()
    circuit = check(pipeline.compile(concatenate([original, original])), integer_rows(16, 256))
    assert 2 * distinct_rows(circuit, circuit.sums) == len(circuit.sums)
    assert 2 * distinct_rows(circuit, circuit.leaves) == len(circuit.leaves)


def test_refusals_say_why():
    from cirkit.symbolic.functional import integrate

    for model, message in [
        (image(), "symbolic"),
        (context("complex-lse-sum").compile(image()), "signed arithmetic"),
        (context().compile(integrate(image())), "TorchConstantValueLayer"),
    ]:
        with pytest.raises(spn.UnsupportedError, match=message):
            spn.convert(model)
    with pytest.raises(spn.CircuitError, match=r"cirkit's Torch\w+Layer.*negative weight"):
        spn.convert(context("sum-product").compile(image(sum_weight_param=raw("normal"))))
