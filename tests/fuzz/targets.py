"""What the fuzzer calls. Each takes a file's bytes, and may raise only the product's own errors."""

import warnings
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

import spncompile as spn
from spncompile.data.reading import read_columns, read_rows
from spncompile.formats import uai

MOST_VARIABLES = 1000  # scoring more takes the fuzzer too long
HERE = Path(__file__).parent
NAMELESS = spn.as_circuit(spn.Gaussian(0, 1, 0) * spn.Categorical([0.5, 0.5], 1))
NAMED = replace(NAMELESS, features=("mass", "kind"), category_names={1: ("a", "b")})


def models(path):
    """Whatever loads is a distribution."""
    with suppress(spn.Error):
        if (circuit := spn.load(path)).variables <= MOST_VARIABLES:
            assert not np.isnan(spn.reference.log_likelihood(circuit, np.zeros((1, circuit.variables)))).any()


def tables(path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", spn.DataWarning)
        for circuit in NAMED, NAMELESS:
            with suppress(spn.Error):
                assert read_rows(str(path), circuit).shape[1:] == (2,)
        with suppress(spn.Error):
            read_columns(str(path))


def graphical_models(path):
    with suppress(spn.Error):
        variables, factors = uai.load(path)
        assert all(np.isfinite(logs).all() and max(scope, default=-1) < variables for scope, logs in factors)


SEEDS = {
    models: HERE.parent / "formats/samples",
    tables: HERE / "tables",
    graphical_models: HERE.parents[1] / "examples",
}
