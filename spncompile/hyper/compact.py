"""`HyperSPN`: the compact form, from which the circuit follows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from spncompile.arrays import Floats
from spncompile.circuit import Circuit
from spncompile.errors import CircuitError
from spncompile.hyper.regions import Regions
from spncompile.network import Network

LARGEST_LOGIT = 1e30


@dataclass(frozen=True, eq=False, repr=False)
class HyperSPN:
    regions: Regions
    embeddings: Floats  # (*regions.slots, size)
    decoder: Network  # from an embedding to a sector
    mixture: Floats  # the replicas' logits

    def __post_init__(self) -> None:
        regions, widths = self.regions, self.decoder.widths
        if self.embeddings.shape != (*regions.slots, widths[0]) or widths[-1] != regions.units**2:
            raise CircuitError("a HyperSPN's decoder must turn each of its embeddings into the logits of a sector")
        if self.mixture.shape != regions.slots[:1]:
            raise CircuitError("a HyperSPN needs a logit for each replica")
        for array in (regions.orders, self.embeddings, self.mixture):
            array.flags.writeable = False

    def __repr__(self) -> str:
        decoder = " -> ".join(map(str, self.decoder.widths))
        return f"<HyperSPN: {self.parameter_count:,} parameters, {len(self.mixture):,} replicas, decoder {decoder}>"

    @property
    def parameter_count(self) -> int:
        """With the idle embeddings, as in the paper."""
        return self.embeddings.size + self.decoder.parameter_count + self.mixture.size

    def circuit(self, **columns: Any) -> Circuit:
        """With the weights materialised, and with this as its `compact`. `columns` are as in `Builder.build`."""
        with np.errstate(all="ignore"):
            logits = np.array([self.decoder(replica) for replica in self.embeddings])
        if not ((abs(logits) <= LARGEST_LOGIT).all() and (abs(self.mixture) <= LARGEST_LOGIT).all()):
            raise CircuitError(f"a HyperSPN's logits must lie within {LARGEST_LOGIT:g} of zero")
        circuit = self.regions.circuit(
            logits.reshape(*self.regions.slots, self.regions.units, -1), self.mixture, **columns
        )
        vars(circuit)["compact"] = self
        return circuit
