"""The sum of two probabilities as a unit of its own, so that one unit can serve many sums in turn.

It is the dearest part of a circuit with table leaves. An adder is not worth sharing: the multiplexers would cost more.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

from spncompile.firmware.tasks import Tasks
from spncompile.fixed.format import Format, Softplus
from spncompile.fixed.ops import FixedSetting
from spncompile.fixed.program import FixedProgram
from spncompile.hardware.netlist import I32, Netlist
from spncompile.hardware.rewrites import optimised, tabulated
from spncompile.kernel import Buffer, Tracer, Value


def outlined(program: FixedProgram) -> tuple[Netlist, Netlist | None]:
    """A netlist in which each sum that is no table is one value, and the unit that computes those."""
    tasks, form = Tasks(program), program.proof.format
    assert isinstance(tasks.flow.setting, FixedSetting)
    tasks.flow.setting = replace(tasks.flow.setting, format=_MarkedFormat(form.fraction, form.bits))
    marked = tabulated(Netlist.of(tasks))
    terms = {value: value.args[:2] for value in marked.values if value.op == "sum"}
    netlist = optimised(marked.rewritten(marked.builder.rebuilt, terms))
    return netlist, _unit(netlist, form.softplus)


def _unit(netlist: Netlist, softplus: Softplus) -> Netlist | None:
    b, k, pair = netlist.builder, Tracer(hints=False), Buffer("pair", I32, varying=True)
    bounds = [b.bounds_of(term) for value in netlist.values if value.op == "sum" for term in value.args]
    if not bounds:
        return None
    result = softplus.sum(k, k.load(pair, 0), k.load(pair, 1))
    hull = min(low for low, _ in bounds), max(high for _, high in bounds)
    return optimised(Netlist(b, [result]).translated(k.body, {softplus.buffer: softplus.table}, hull))


class _MarkedFormat(Format):
    @cached_property
    def softplus(self) -> Softplus:
        return _MarkedSoftplus(self.fraction)


class _MarkedSoftplus(Softplus):
    def sum(self, k: Tracer, a: Value, b: Value) -> Value:
        return Value("sum", I32, a.varying, (a, b, super().sum(k, a, b)))
