"""Training a HyperSPN and its baseline."""

import numpy as np
import pytest
from click.testing import CliRunner

import spncompile as spn
from spncompile.cli import main
from spncompile.hyper import Regions

pytestmark = pytest.mark.peers


def sectors(variables, replicas, hidden, units=5):
    from spncompile.learn.hypernetwork import Sectors

    rng = np.random.default_rng(0)
    return Sectors(Regions(rng.permuted(np.tile(range(variables), (replicas, 1)), axis=1), units), hidden, rng, 1)


def copies(rows, seed=0):
    """Six noisy copies of a coin, and their true mean log-likelihood."""
    truth = spn.Sum([0.5, 0.5], [spn.Product([spn.Bernoulli(p, at) for at in range(6)]) for p in (0.1, 0.9)])
    x = spn.reference.sample(truth, rows, seed=seed)
    return x, spn.reference.log_likelihood(truth, x).mean()


@pytest.mark.parametrize(("hidden", "count"), [(20, 9115), (None, 40050)])
def test_the_published_parameter_counts(hidden, count):
    assert sum(tensor.numel() for tensor in sectors(16, 50, hidden).parameters()) == count


@pytest.mark.parametrize(("variables", "replicas", "hidden"), [(1, 2, 4), (7, 2, 4), (3, 3, None)])
def test_gradients_of_the_embeddings_match_finite_differences(torch, variables, replicas, hidden):
    model, x = sectors(variables, replicas, hidden, units=3).double(), np.eye(variables)
    assert torch.autograd.gradcheck(lambda *_: model.layer.total(x, *model()), (model.table, model.mixture))
    circuit = model.circuit(model.layer.core.first)
    np.testing.assert_allclose(model.layer(x, *model()).detach(), spn.reference.log_likelihood(circuit, x), rtol=1e-12)


@pytest.mark.parametrize("weight_decay", [None, 1e-3])
def test_it_learns_what_independence_cannot(weight_decay):
    (x, _), (test, best) = copies(1000), copies(1000, seed=1)
    x[::7, 2] = np.nan
    circuit = spn.learn.hyperspn(x, replicas=4, weight_decay=weight_decay, validation=copies(200, 2)[0], threads=1)
    assert (circuit.compact is None) == (weight_decay is not None)
    assert spn.reference.log_likelihood(circuit, test).mean() > best - 0.1 > 6 * np.log(0.5) + 1


def test_ignored_columns_keep_their_places():
    x = np.insert(copies(100)[0], 1, 0.25, axis=1)
    first, second = (spn.learn.hyperspn(x, types={1: "ignore"}, replicas=2, epochs=1, threads=1) for _ in range(2))
    assert (first.scope.tolist(), first.fingerprint) == ([0, 2, 3, 4, 5, 6], second.fingerprint)


def test_from_a_file_to_streaming_c(tmp_path):
    data, model = str(tmp_path / "rows.csv"), str(tmp_path / "model.spnz")
    np.savetxt(data, np.where(copies(200)[0], "yes", "no"), "%s", ",", header="a,b,c,d,e,f", comments="")
    for command in (
        ["learn", data, "-o", model, "--method", "hyperspn", "--replicas", "3", "--hidden", "5", "--epochs", "2"],
        ["verify", model, data, "--streaming", "--optimize", "size"],
    ):
        result = CliRunner().invoke(main, command)
        assert result.exit_code == 0, result.output
    circuit = spn.load(model)
    assert (circuit.compact.decoder.widths, circuit.category_names[5]) == ([5, 20, 5, 25], ("no", "yes"))


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        ([[0, 0.5], [1, 2.5]], {}, "column 1 is of type continuous"),
        (np.eye(2), {"units": 1}, "units must be"),
        (np.eye(2), {"weight_decay": -1}, "weight decay"),
        (np.eye(2), {"replicas": 10**12}, "fewer replicas"),
        (np.eye(2), {"validation": [[0, 2]]}, "0, 1 or missing"),
    ],
)
def test_bad_requests_are_refused(x, options, message):
    with pytest.raises(spn.Error, match=message):
        spn.learn.hyperspn(x, **options)
