"""How far each node stands above the leaves."""

from spncompile.circuit.graph import Circuit


def levels(circuit: Circuit) -> list[int]:
    """Per node, the edges on its longest path to a leaf."""
    level = [0] * circuit.nodes
    for _, nodes, children in circuit.blocks:
        above = 1 + max(map(level.__getitem__, children))
        for node in nodes:
            level[node] = above
    return level
