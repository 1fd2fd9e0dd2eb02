"""The structure of a probabilistic circuit, and the ways to put one together."""

from spncompile.circuit.builder import Builder, post_order
from spncompile.circuit.dsl import Leaf, Node, Product, Sum, as_circuit
from spncompile.circuit.graph import PRODUCT, SUM, Circuit, Family, LeafGroup, Requirements

__all__ = [
    "PRODUCT",
    "SUM",
    "Builder",
    "Circuit",
    "Family",
    "Leaf",
    "LeafGroup",
    "Node",
    "Product",
    "Requirements",
    "Sum",
    "as_circuit",
    "post_order",
]
