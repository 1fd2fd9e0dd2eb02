"""The TensorFlow layer, eager and in a graph."""

import manual
import numpy as np
import pytest
from frameworks.cases import NAMES, case

import spncompile as spn

pytestmark = pytest.mark.peers


@pytest.fixture
def tf():
    import tensorflow

    tensorflow.keras.utils.set_random_seed(0)
    return tensorflow


@pytest.fixture
def layer_of():
    from spncompile.frameworks.tensorflow import CircuitLayer

    return lambda circuit, **options: CircuitLayer(circuit, threads=1, **options)


@pytest.mark.parametrize(("name", "is_graph"), [*((name, True) for name in NAMES), ("Gaussian", False)])
def test_gradients_match_finite_differences(tf, layer_of, name, is_graph):
    circuit, x, columns = case(name)
    layer, is_moved = layer_of(circuit), np.isin(range(x.shape[1]), columns)
    np.testing.assert_allclose(layer(x), spn.reference.log_likelihood(circuit, x), rtol=1e-12)

    def logs(rows, logits, leaves):
        return layer(tf.where(is_moved, rows, x), logits=logits, leaves=leaves)

    arguments = [tf.convert_to_tensor(part) for part in (x, layer.logits, layer.leaves)]
    exact, numerical = tf.test.compute_gradient(tf.function(logs) if is_graph else logs, arguments, 1e-6)
    np.testing.assert_allclose(np.hstack(exact), np.hstack(numerical), atol=1e-7)


def test_shapes_and_types(tf, layer_of):
    a, b = spn.Bernoulli(0.2, 0) * spn.Bernoulli(0.5, 1), spn.Bernoulli(0.9, 0) * spn.Bernoulli(0.4, 1)
    one, two, x = layer_of(0.5 * a + 0.5 * b), layer_of([a, b]), np.array([[0, 1], [1, 1], [1, 0]])
    shapes = [tuple(layer(rows).shape) for layer in (one, two) for rows in (x, x[0], x[:0])]
    assert shapes == [(3,), (), (0,), (3, 2), (2,), (0, 2)]
    expected = spn.reference.log_likelihood([a, b], x)
    for dtype in (tf.int32, tf.bool, tf.bfloat16, tf.float64):
        with tf.GradientTape() as tape:
            logs = two(tf.cast(x, dtype))
        assert logs.dtype == tape.gradient(logs, two.leaves).dtype == tf.float32
        np.testing.assert_allclose(logs, expected, atol=1e-5)
    np.testing.assert_allclose(layer_of([a, b], dtype="float64")(x), expected, rtol=1e-12)
    with pytest.raises(spn.InputError, match="rows of 2 variables"):
        one(x.T)
    with pytest.raises(spn.InputError, match=r"logits must have the shape \(2,\)"):
        one(x, logits=tf.zeros(3))


def test_no_digit_of_a_row_or_a_mean_is_lost(layer_of):
    leaf, x = spn.Gaussian(1000000.1234, 0.01, 0), np.array([[1000000.13]])
    np.testing.assert_allclose(layer_of(leaf)(x), spn.reference.log_likelihood(leaf, x), rtol=1e-12)


def test_keras_trains_a_classifier_through_it(tf, layer_of, tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(250, 3))
    y, layer = (x[:, 2] > 0).astype(int), layer_of([spn.Gaussian(-0.1, 1, 0), spn.Gaussian(0.1, 1, 0)])
    model = tf.keras.Sequential([tf.keras.Input([3]), encoder := tf.keras.layers.Dense(1), layer])
    model.compile(tf.keras.optimizers.Adam(0.1), tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.fit(x, y, epochs=5, verbose=0)
    logs = model.predict(x, verbose=0)
    assert (logs.argmax(axis=1) == y).mean() > 0.95
    np.testing.assert_allclose(logs, spn.reference.log_likelihood(layer.circuit, encoder(x).numpy()), rtol=1e-4)
    model.save_weights(path := tmp_path / "model.weights.h5")
    layer.leaves.assign(np.zeros(4))
    model.load_weights(path)
    np.testing.assert_array_equal(model.predict(x, verbose=0), logs)


@pytest.mark.parametrize("is_graph", [False, True])
def test_parameters_per_row(tf, layer_of, is_graph):
    circuit, x, _ = case("Gaussian")
    layer, rng = layer_of(circuit), np.random.default_rng(0)
    arguments = [tf.constant(x), *(tf.constant(rng.normal(size=(len(x), size)) / 2) for size in (2, 8))]
    alone = [layer(row, logits=logits, leaves=leaves) for row, logits, leaves in zip(*arguments, strict=True)]
    np.testing.assert_allclose(layer(x, logits=arguments[1], leaves=arguments[2]), alone, rtol=1e-12)

    def logs(rows, logits, leaves):
        return layer(rows, logits=logits, leaves=leaves) + layer(rows, logits=logits, leaves=leaves[0])

    signature = [tf.TensorSpec((None, part.shape[1]), tf.float64) for part in arguments]
    exact, numerical = tf.test.compute_gradient(tf.function(logs, signature) if is_graph else logs, arguments, 1e-6)
    np.testing.assert_allclose(np.hstack(exact), np.hstack(numerical), atol=1e-7)


def test_the_example_runs(tf, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (example,) = (example for example in manual.blocks("frameworks") if "tensorflow" in example)
    manual.run_python([example])
