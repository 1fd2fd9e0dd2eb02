"""Probabilistic sentential decision diagrams. Evaluation does not need the vtree."""

import math
from functools import cache

from spncompile.circuit import Circuit
from spncompile.errors import FormatError
from spncompile.formats.draft import Features
from spncompile.formats.lines import LineReader, counted
from spncompile.leaves import Bernoulli, Categorical


def read(text: str, features: Features) -> Circuit:
    reader = LineReader()
    draft, nodes = reader.draft, reader.nodes

    def true(fields: list[str]) -> int:
        if len(fields) == 3:  # the older layout gives both values a probability
            return draft.leaf(Categorical, reader.scope(fields[0]), reader.weights(fields[1:]))
        variable, log_probability = fields
        return draft.leaf(Bernoulli, reader.scope(variable), [math.exp(float(log_probability))])

    @cache
    def element(prime: str, sub: str) -> int:
        return draft.product((nodes[prime], nodes[sub]))

    def decision(fields: list[str]) -> int:
        if len(fields) == 4 and fields[0] == "1" and float(fields[3]) == 0:  # how the format spells a plain product
            return element(fields[1], fields[2])
        items = counted(fields, 3)
        return draft.sum(list(map(element, items[0::3], items[1::3])), reader.weights(items[2::3]))

    rules = {
        "L": ("literal", reader.literal),
        "T": ("variable log-probability", true),
        "D": ("count {prime sub log-weight}", decision),
    }
    circuit = reader.finish(reader.read(text, rules), features)
    # The count in the header is unreliable, and any line could pass for a root.
    if len(circuit.scope) < reader.variables:
        raise FormatError(
            f"{draft.here()}: the file seems cut: its last node covers {len(circuit.scope)} "
            f"of the {reader.variables} variables"
        )
    return circuit
