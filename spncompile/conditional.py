"""`condition`: makes a circuit model P(y | x), by letting a network of x shift its parameters."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from numbers import Real
from typing import Any, cast

import numpy as np

from spncompile import support
from spncompile.arrays import Array, Floats
from spncompile.circuit import Circuit, as_circuit
from spncompile.circuit.conditioning import FARTHEST_INPUT, Conditioning, Input
from spncompile.circuit.validate import MAX_VARIABLES
from spncompile.errors import CircuitError
from spncompile.leaves import shifted
from spncompile.network import Network
from spncompile.rows import Column, as_column, whole_number

LARGEST_OUTPUT = 1e100

Given = Column | Input


def condition(circuit: Any, network: Network, inputs: Given | Iterable[Given], targets: Any = None) -> Circuit:
    """The circuit, given the columns `inputs`, which it must not model itself.

    Output i of the network shifts `circuit.parameters[targets[i]]`. By default the targets are `shiftable(circuit)`.
    """
    support.require_plain(circuit := as_circuit(circuit), "condition")
    if not isinstance(network, Network):
        raise CircuitError(f"expected a Network, not a {type(network).__name__}")
    listed = [inputs] if isinstance(inputs, str | Input) or not isinstance(inputs, Iterable) else inputs
    read = tuple(_checked_input(circuit, own) for own in listed)
    if not read:
        raise CircuitError("a conditional circuit needs at least one input")
    if modelled := np.intersect1d([own.column for own in read], circuit.scope).tolist():
        raise CircuitError(f"column {modelled[0]} cannot be an input, as the circuit models it")
    positions = shiftable(circuit) if targets is None else checked_targets(circuit, targets)
    needed = sum(own.width for own in read), len(positions)
    if (shape := (network.widths[0], network.widths[-1])) != needed:
        raise CircuitError(
            f"the network has {shape[0]} inputs and {shape[1]} outputs, but needs {needed[0]} and {needed[1]}"
        )
    if not _largest_output(network) <= LARGEST_OUTPUT:
        raise CircuitError(f"the network's weights are too large: an output could exceed {LARGEST_OUTPUT:g}")
    variables = max(circuit.variables, *(own.column + 1 for own in read))
    conditioning = Conditioning(network, read, positions, np.fmax(shift_limits(circuit)[positions], 0))
    return replace(circuit, variables=variables, conditioning=conditioning)


def shiftable(circuit: Any) -> Array:
    """The positions in `circuit.parameters` that a network can shift, ascending."""
    return np.flatnonzero(shift_limits(as_circuit(circuit)) > 0)


def shift_limits(circuit: Circuit) -> Floats:
    """How far each parameter may be shifted: zero if not at all, and NaN if no node has it."""
    limits = np.full(len(circuit.parameters), np.nan)
    for nodes, own in _limits_by_node(circuit):
        np.fmin.at(limits, circuit.parameter_start[nodes, None] + np.arange(own.shape[1]), own)
    return limits


def checked_targets(circuit: Circuit, targets: Any) -> Array:
    positions, count = np.asarray(targets), len(circuit.parameters)
    is_list = positions.ndim == 1 and positions.dtype.kind in "iu" and len(positions) > 0
    if not is_list or positions.min() < 0 or positions.max() >= count or len(np.unique(positions)) < len(positions):
        raise CircuitError(f"the targets must be a list of different positions among the {count:,} parameters")
    if len(refused := positions[shift_limits(circuit)[positions] == 0]):
        offsets = refused[0] - circuit.parameter_start
        node = int(np.argmax((offsets >= 0) & (offsets < circuit.parameter_count)))
        families = ", ".join(family.__name__ for family in (*shifted.FINITE, *shifted.FORMULAS))
        raise CircuitError(
            f"parameter {refused[0]}, of node {node} ({circuit.name_of(node)}), cannot differ from row to row: only "
            f"weights can, and the distributions {families}"
        )
    return positions.astype(np.int64)


def _limits_by_node(circuit: Circuit) -> Iterator[tuple[Array, Floats]]:
    for nodes, weights in circuit.sum_groups():
        yield nodes, np.full(weights.shape, np.inf)
    for family, nodes, _, p in circuit.leaf_groups():
        yield nodes, shifted.limits(family, p)


def _checked_input(circuit: Circuit, given: Given) -> Input:
    column, centre, scale, values = given if isinstance(given, Input) else Input(given)  # type: ignore[arg-type]
    column = as_column(circuit, column) if circuit.features or isinstance(column, str) else column
    if (column := whole_number("an input's column", column)) >= MAX_VARIABLES:
        raise CircuitError(f"an input's column must be below {MAX_VARIABLES:,}, not {column:,}")
    if not isinstance(values, Collection):
        raise CircuitError(f"the values of input {column} must be a list, not {values!r}")
    numbers: list[Any] = [centre, scale, *values]
    if not all(isinstance(n, Real) and abs(cast(float, n)) <= 1e150 for n in numbers) or scale < 1e-150:
        raise CircuitError(f"input {column} needs numbers within 1e150 of zero, and a scale of at least 1e-150")
    if len(set(values)) < len(values):
        raise CircuitError(f"input {column} lists a value twice")
    return Input(column, float(centre), float(scale), tuple(map(float, values)))


@np.errstate(over="ignore", invalid="ignore")
def _largest_output(network: Network) -> float:
    sizes = np.full(network.widths[0], FARTHEST_INPUT)
    for weights, biases in network.layers:
        sizes = abs(weights) @ sizes + abs(biases)
    return float(sizes.max())
