"""The entropy of a selective circuit. It depends on no row, so the compiler works it out itself."""

import numpy as np

from spncompile.arrays import log
from spncompile.circuit import PRODUCT, Circuit


def entropy(circuit: Circuit) -> float:
    """A row fixes its induced tree, so each sum's choice and each leaf adds its entropy, times its probability."""
    reach = np.zeros(circuit.nodes)
    reach[circuit.outputs] = 1
    for kind, nodes, children in reversed(circuit.blocks):
        np.add.at(reach, children, reach[nodes[0]] if kind == PRODUCT else reach[nodes] @ circuit.weights_of(nodes))
    choices = sum(-reach[nodes] @ (w * log(np.where(w > 0, w, 1))).sum(axis=1) for nodes, w in circuit.sum_groups())
    leaves = sum(reach[group.nodes] @ group.family.entropy(group.parameters) for group in circuit.leaf_groups())
    return float(choices + leaves)
