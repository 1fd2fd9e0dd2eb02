"""Machines that take one row at a time."""

from dataclasses import dataclass

from spncompile.errors import InputError
from spncompile.kernel import Type
from spncompile.lowering.dataflow import Machine


@dataclass(frozen=True, kw_only=True)
class ScalarMachine(Machine):
    is_compact: bool  # whether size matters more than speed


SMALL = ScalarMachine(0, 0, strip_height=1, bundle_height=1, has_double=False, is_compact=True)
FAST = ScalarMachine(32, 0, strip_height=8, bundle_height=8, has_double=False, is_compact=False)


def optimised_for(optimize: str | None, precision: Type) -> ScalarMachine | None:
    """None for the general form, which only floating point has."""
    if optimize not in (None, "size", "speed"):
        raise InputError(f"optimize must be 'size' or 'speed', not {optimize!r}")
    return FAST if optimize == "speed" else None if optimize is None and precision.is_float else SMALL


def is_compact(machine: Machine) -> bool:
    return isinstance(machine, ScalarMachine) and machine.is_compact
