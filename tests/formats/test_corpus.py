"""Models written by other libraries give their producers' answers."""

import numpy as np
import pytest
from corpus import model_files

import spncompile as spn


@pytest.mark.parametrize("file", model_files())
def test_a_file_gives_its_stored_answers(file):
    circuit, (x, expected) = file.load(), file.cases()
    answers = spn.reference.log_likelihood(circuit, x) + circuit.log_partition
    np.testing.assert_allclose(answers, expected, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("file", model_files(readable=False))
def test_a_file_that_lost_information_is_refused(file):
    with pytest.raises(spn.FormatError, match=r"line 1, column \d+: information was lost .* to_JSON"):
        file.load()
