"""A recurrence and its derivatives as a tape for the kernel, with the memory that it runs in.

The tape walks round the tree. On the way down to a region it works out the ELBO's derivatives by that region's moments
(their *adjoints*). On the way up it works out those by the weights, moves the weights, and renews the moments. So each
gradient is exact when it is used, and a sweep never lowers the ELBO.
"""

from __future__ import annotations

from array import array
from collections import defaultdict
from itertools import accumulate

import numpy as np

from spncompile.arrays import Array, Floats
from spncompile.memory import aligned_zeros
from spncompile.targets import native
from spncompile.variational import kernel
from spncompile.variational.expectation import Recurrence, Summand
from spncompile.variational.polynomial import Term
from spncompile.variational.regions import Region

STARTS = 16
SPINS = 0  # the address of -1 and 1

Operand = tuple[int, int]  # an address, and where its projection starts


class Ascent:
    """Fits STARTS circuits of one shape, which are the columns of every array here."""

    def __init__(self, recurrence: Recurrence) -> None:
        tape = _Tape(recurrence)
        self.regions, self.roundings = recurrence.regions[:-1], tape.roundings
        self.has_local_optima = max(recurrence.moments) > 1  # otherwise the first sweep is variable elimination
        self._starts, self._root = tape.starts, tape.moment(len(self.regions), 0)
        self._memory = aligned_zeros(2 * tape.adjoints * STARTS, np.dtype(float)).reshape(-1, STARTS)
        self._memory[SPINS : SPINS + 2] = [[-1], [1]]
        self._memory[tape.adjoints + self._root] = 1
        self._arguments = tape.arguments() | {"memory": self._memory}

    def weights(self, at: int) -> Floats:
        """A view of a region's weights: (context, value, start)."""
        start = self._starts[at]
        return self._memory[start : start + self.regions[at].size].reshape(-1, 2, STARTS)

    def start(self, chances: Floats) -> Floats:
        """From independent variables, given each one's chance of being 1. Returns the ELBOs."""
        chances = 1 - (1 - chances.clip(2.0**-52, 1 - 2.0**-52))  # so that the complement is exact
        pairs = np.stack([1 - chances, chances], axis=1)
        for at, region in enumerate(self.regions):
            self.weights(at)[:] = pairs[region.variable]
        return self.sweep(learns=False)

    def sweep(self, fields: Floats | float = 0.0, learns: bool = True) -> Floats:
        """Returns the ELBOs, for the model with each variable's field added to the log density where it is 1."""
        fields = np.full((len(self.regions), STARTS), fields)
        native.run((kernel.sweep(),), {**self._arguments, "fields": fields, "learns": int(learns)}, tile=STARTS)
        return self._memory[self._root].copy()


class _Tape:
    """Memory has each region's weights and then its moments. The adjoint of each lies `adjoints` further on."""

    def __init__(self, recurrence: Recurrence) -> None:
        self.regions = regions = recurrence.regions
        sizes = [region.size + count * region.width for region, count in zip(regions, recurrence.moments, strict=True)]
        self.starts = list(accumulate(sizes, initial=SPINS + 2))
        self.adjoints = self.starts[-1]
        self.steps, self.operands, self.projections = array("i"), array("i"), array("i")
        self.coefficients, self.energies = array("d"), array("d")
        self.roundings = 0  # at least as many as befall any one term on its way to the root
        self._projections: dict[tuple[int, ...], int] = {}
        self._readers: dict[int, list[tuple[int, float, list[Operand]]]] = defaultdict(list)  # by region
        self._products = [[self._product(at, s) for s in summands] for at, summands in enumerate(recurrence.summands)]
        entered_before = defaultdict(list)
        for at in reversed(range(len(regions) - 1)):
            entered_before[regions[at].first].append(at)
        for at, local in enumerate(recurrence.local):
            for outer in entered_before[at]:
                self._descend(outer)
            self._ascend(at, local)

    def moment(self, at: int, moment: int) -> int:
        region = self.regions[at]
        return self.starts[at] + region.size + moment * region.width

    def arguments(self) -> dict[str, Array | int]:
        names = "steps", "operands", "projections", "coefficients", "energies"
        tables = {name: np.asarray(getattr(self, name)) for name in names}
        return {**tables, "count": len(self.coefficients), "adjoints": self.adjoints}

    def _product(self, at: int, summand: Summand) -> tuple[float, list[Operand]]:
        """The target, the weights if the region has any, and the other factors. Notes the derivative by each input."""
        region = self.regions[at]
        target = self._operand(region, self.moment(at, summand.moment), region.clique[1:])
        known = [self._operand(region, self.starts[at], region.clique)] if region.clique else []
        known += [self._operand(region, SPINS, (spin,)) for spin in summand.spins]
        inputs = [self._operand(region, self.moment(c, m), self.regions[c].clique[1:]) for c, m in summand.inputs]
        for (child, _), own in zip(summand.inputs, inputs, strict=True):
            others = [other for other in inputs if other is not own]
            derivative = [self._adjoint(own), self._adjoint(target), *known, *others]
            self._readers[child].append((region.size, summand.coefficient, derivative))
        return summand.coefficient, [target, *known, *inputs]

    def _descend(self, at: int) -> None:
        self._step(kernel.CLEAR, self.starts[at + 1] - self.starts[at], [self.adjoints + self.starts[at]])
        for size, coefficient, operands in self._readers.pop(at):
            self._contract(size, coefficient, operands)

    def _ascend(self, at: int, local: dict[Term, float]) -> None:
        region, moments = self.regions[at], self.moment(at, 0)
        self._step(kernel.CLEAR, self.starts[at + 1] - moments, [moments])
        if region.clique:
            for coefficient, (target, weights, *others) in self._products[at]:
                self._contract(region.size, coefficient, [self._adjoint(weights), self._adjoint(target), *others])
            self._step(kernel.CHOOSE, region.width, [self.starts[at], moments, len(self.energies), region.variable])
            energies = np.zeros(region.size)
            for term, coefficient in local.items():
                is_negative = (np.bitwise_count(region.projection(term)) + len(term)) & 1
                energies += np.where(is_negative, -coefficient, coefficient)
            self.energies.frombytes(energies.tobytes())
        for coefficient, operands in self._products[at]:
            self._contract(region.size, coefficient, operands)
            self.roundings += len(operands) + 2
        self.roundings += len(local) + 16

    def _operand(self, region: Region, address: int, variables: Term) -> Operand:
        key = region.size, *map(region.clique.index, variables)
        if key not in self._projections:
            self._projections[key] = len(self.projections)
            self.projections.frombytes(region.projection(variables).tobytes())
        return address, self._projections[key]

    def _adjoint(self, operand: Operand) -> Operand:
        return self.adjoints + operand[0], operand[1]

    def _contract(self, size: int, coefficient: float, operands: list[Operand]) -> None:
        self._step(kernel.CONTRACT, size, [number for operand in operands for number in operand], coefficient)

    def _step(self, kind: int, size: int, operands: list[int], coefficient: float = 0) -> None:
        self.steps.extend([kind, size, len(self.operands), len(self.operands) + len(operands)])
        self.operands.extend(operands)
        self.coefficients.append(coefficient)
