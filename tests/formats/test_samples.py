"""One mixture in every format: as written, as an editor would save it, and damaged."""

import gzip
import json
import random
import re
from pathlib import Path

import numpy as np
import pytest

import spncompile as spn

SAMPLES = {path.name: path.read_bytes() for path in sorted(Path(__file__).with_name("samples").iterdir())}
TEXTS = [name for name in SAMPLES if not name.endswith((".bin", ".spnz"))]
DOCUMENTS = [name for name in SAMPLES if name.endswith(".json")]


def assert_is_the_mixture(circuit):
    """0.25 B(x0; 0.2) B(x1; 0.5) + 0.75 B(x0; 0.6) B(x1; 0.1)"""
    rows = [[0, 0], [0, 1], [1, 0], [1, 1], [1, np.nan], [np.nan, np.nan]]
    probabilities = np.exp(spn.reference.log_likelihood(circuit, rows) + circuit.log_partition)
    np.testing.assert_allclose(probabilities, [0.37, 0.13, 0.43, 0.07, 0.5, 1], rtol=1e-12)


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_the_format_is_told_from_the_content(load, name, pack):
    assert_is_the_mixture(load(pack(SAMPLES[name])))


@pytest.mark.parametrize("name", SAMPLES)
def test_features_name_the_columns(load, name):
    circuit = load(SAMPLES[name], ["rain", "wet", "unused"])
    assert (circuit.features, circuit.variables) == (("rain", "wet", "unused"), 3)


EDITS = {
    "byte-order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "no final newline": str.rstrip,
    "blank lines": lambda text: "\n \n" + text.replace("\n", "\n\n") + "\n \n",
    "indentation and trailing spaces": lambda text: "  " + text.replace("\n", " \n\t"),
}


@pytest.mark.parametrize("name", TEXTS)
@pytest.mark.parametrize("edit", EDITS)
def test_an_editor_changes_nothing(load, name, edit):
    assert load(EDITS[edit](SAMPLES[name].decode())).fingerprint == load(SAMPLES[name]).fingerprint


@pytest.mark.parametrize("name", DOCUMENTS)
def test_the_order_of_keys_changes_nothing(load, name):
    document = json.loads(SAMPLES[name], object_pairs_hook=lambda pairs: dict(reversed(pairs)))
    assert load(json.dumps(document, indent=4)).fingerprint == load(SAMPLES[name]).fingerprint


def attempt(load, content):
    """The circuit, or None if it is refused in one line that starts with the file's name."""
    try:
        return load(content)
    except (spn.FormatError, spn.CircuitError) as error:
        assert re.fullmatch(r"\S*model: .+", str(error)), content
        return None


@pytest.mark.parametrize("name", sorted(SAMPLES.keys() - {"mixture.psdd", "mixture.jpc"}))
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_every_cut_is_refused(load, name, pack):
    content = pack(SAMPLES[name].removesuffix(b"\n"))
    assert [size for size in range(len(content)) if attempt(load, content[:size])] == []


@pytest.mark.parametrize("name", ["mixture.psdd", "mixture.jpc"])
def test_a_cut_line_format_is_refused_unless_only_rounding_is_lost(load, name):
    content = SAMPLES[name]
    loaded = {size: circuit for size in range(len(content)) if (circuit := attempt(load, content[:size]))}
    for size, circuit in loaded.items():
        if circuit.variables == 1:  # cut before the second variable was mentioned, which leaves a whole PSDD
            assert name == "mixture.psdd"
        else:
            assert size > len(content) - len("0.123456789012345")
            assert spn.reference.log_likelihood(circuit, [1, 1]) == pytest.approx(np.log(0.07), abs=2e-4)


TOKENS = [
    b"",
    b"-1",
    b"0",
    b"1",
    b"7",
    b"1e999",
    b"-1e308",
    b"1e308",
    b"nan",
    b"NaN",
    b"9" * 30,
    b"x",
    b"(",
    b"]",
    b"\n",
]


@pytest.mark.parametrize("name", SAMPLES)
def test_a_mutation_gives_a_circuit_or_a_refusal(load, name):
    generator, outcomes = random.Random(0), set()
    pieces = re.findall(rb"[\w.-]+|\W" if name in TEXTS else rb".", SAMPLES[name], re.DOTALL)
    for _ in range(600):
        replacements = TOKENS + pieces[::20] if name in TEXTS else [bytes([generator.randrange(256)])]
        mutant = list(pieces)
        for _ in range(generator.randint(1, 2)):
            mutant[generator.randrange(len(mutant))] = generator.choice(replacements)
        outcomes.add(attempt(load, b"".join(mutant)) is None)
    assert outcomes == {True, False}


def slots(value):
    """(container, key) for everything inside a JSON value."""
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from slots(value[key])


@pytest.mark.parametrize("name", DOCUMENTS)
def test_a_value_of_any_type_gives_a_circuit_or_a_refusal(load, name):
    document, outcomes = json.loads(SAMPLES[name]), set()
    for container, key in list(slots(document)):
        original = container[key]
        for container[key] in [None, True, -1, 0.5, 10**400, "", "a\nb", [], [None], [[0]], {}, {"a": {}}]:
            outcomes.add(attempt(load, json.dumps(document)) is None)
        container[key] = original
    assert outcomes == {True, False}


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("spflow.txt", "0.25*", "-0.25*", r"line 1, column 1 \(Sum\) has a negative weight"),
        ("spflow.txt", "V1|p=0.5", "V2|p=0.5", r"line 1, column 1 \(Sum\) is incomplete"),
        ("spflow.txt", "V1|p=0.5", "V0|p=0.5", r"line 1, column 8 \(Product\) is inconsistent"),
        ("spflow.txt", "p=0.5", "p=1.5", r"line 1, column 31 \(Bernoulli\) .* between 0 and 1"),
        ("spflow.txt", "p=0.5", "q=0.5", r"line 1, column 31: 'p' is missing"),
        ("spflow.txt", "p=0.5", "p=0,5", r"line 1, column 31: '0,5' is not a number"),
        ("spflow.txt", "0.75*", "", r"line 1, column 1: each term of a sum needs a weight"),
        ("spflow.txt", " + ", "\n - ", r"line 2, column 2: expected '\*', '\+' or '\)', but found '- 0.75"),
        ("spflow.txt", "0.9, 0.1", "0.9, ..., 0.1", r"information was lost"),
        ("spflow.txt", "Categorical", "Hypergeometric", r"'Hypergeometric' is not a kind of node"),
        ("spflow.json", "0.25, 0.75", "0.25", r"node 0 \(Sum\) needs exactly one weight per child"),
        ("spflow.json", '"p": 0.6', '"p": [0.6]', r"node 5: 'p' must be a number, not \[0.6\]"),
        ("spflow.json", '"id": 5, "p": 0.6', '"id": 0, "p": 6', r"node number 6 in the file \(Bernoulli\)"),
        ("spflow.json", '"p": 0.6,', '"p": 0.6', r"line 6, column 38: invalid JSON"),
        (
            "refgraph.spn",
            "BernoulliNode_5,",
            "BernoulliNode_9,",
            r"node ProductNode_2 .* not defined, 'BernoulliNode_9'",
        ),
        ("refgraph.spn", "BernoulliNode_5,", "SumNode_0,", r"node SumNode_0 is its own descendant"),
        ("refgraph.spn", "BernoulliNode_5", "BernoulliNode_3", r"line 7, column 3: .* different nodes"),
        ("refgraph.spn", "0.25*", "", r"line 1, column 1: expected a weight"),
        ("refgraph.spn", ";wet", ";dry", r"node BernoulliNode_4: the variable 'wet' is not among the 2 features"),
        ("deeprob.json", '"source": 3', '"source": 0', r"node 0 is its own descendant"),
        ("deeprob.json", '"source": 3', '"source": 9', r"node 1 has a child that is not defined, 9"),
        ("deeprob.json", '"idx": 1, "source": 4', '"idx": 0, "source": 4', r"node 1: the 'idx' of its edges"),
        ("deeprob.json", '"id": 4', '"id": 3', r"node 3 is defined twice"),
        ("deeprob.json", '"id": 4', '"name": 4', r"entry 5 of 'nodes': 'id' is missing"),
        ("deeprob.json", "[1, -1]", "[1, 0]", r"node 2: the parents .* do not form one tree"),
        ("sparc.json", "[0.25, 0.75]", "[1.25, -0.25]", r"node 6 \(Sum\) has a negative weight"),
        ("sparc.json", '"root": 6', '"root": 7', r"the root, node 7, is not defined"),
        ("sparc.json", "-v1", "-v2", r"'format' must be 'gcw-circuit-v1'"),
        ("sparc.json", '"num_cats": 2', '"num_cats": 2000000000', r"node 1: .* 2 to 65,536 categories"),
        ("mixture.psdd", "2 4 2 -", "2 4 8 -", r"line 7: the child '8' is not defined on an earlier line"),
        ("mixture.psdd", "D 0 1 2", "D 0 1 3", r"line 7: expected 'D id vtree count"),
        ("mixture.psdd", "L 1 0", "L 4 0", r"line 4: node 4 is defined twice"),
        ("mixture.psdd", "0 -1\n", "0 0\n", r"line 4: variables count from 1"),
        ("mixture.psdd", "psdd 5", "vtree 5", r"a vtree has no probabilities"),
        ("mixture.jpc", "jpc 9", "jpc 10", r"line 11: the file is cut"),
        ("mixture.jpc", "C 6 0 2", "C 6 0 3", r"line 11 \(Sum\) is incomplete"),
    ],
)
def test_a_fault_is_located(load, name, old, new, message):
    with pytest.raises((spn.FormatError, spn.CircuitError), match=rf"model: .*{message}"):
        load(SAMPLES[name].decode().replace(old, new))
