"""Rewrites that suit a netlist to logic. None changes a bit of any result, and none knows what the values mean."""

from __future__ import annotations

import heapq
from collections.abc import Sequence
from itertools import count

from spncompile.hardware.netlist import I32, Builder, Netlist, is_wiring
from spncompile.kernel import Type, Value
from spncompile.kernel.folding import OPERATORS

LUT_ENTRIES = 64
INPUT_ENTRIES = 256  # any function of an 8-bit input is cheaper as a table than as comparisons
LIMB_BITS = 17  # without a sign; what the multipliers of every common FPGA take
TABULATED = OPERATORS | {"select": lambda condition, a, b: a if condition else b}


def optimised(netlist: Netlist) -> Netlist:
    return tabulated(balanced(with_conditions_joined(tabulated(netlist))))


def tabulated(netlist: Netlist) -> Netlist:
    """Makes a table of whatever depends on one narrow value alone."""
    b = netlist.builder

    def is_worth(root: Value, operands: list[Value]) -> bool:
        low, high = b.bounds_of(root)
        merges_tables = len(operands) > 1 and all(arg.op == "table" and arg.args[0] is root for arg in operands)
        return merges_tables or high - low < (INPUT_ENTRIES if root.op == "input" else LUT_ENTRIES)

    def rule(old: Value, args: Sequence[Value]) -> Value:
        value = b.rebuilt(old, args)
        varying = list(dict.fromkeys(arg for arg in value.args if arg.op != "constant"))
        if value.op not in TABULATED or (is_wiring(value) and varying[0].op != "table"):
            return value
        chains = [_indices_under(arg) for arg in varying]
        common = [index for index in reversed(chains[0]) if all(index in chain for chain in chains[1:])]
        if (root := min((index for index in common if is_worth(index, varying)), key=b.bits, default=None)) is None:
            return value
        indices = b.values_of(root)
        numbers = [int(n) for n in map(TABULATED[value.op], *(_along(arg, root, indices) for arg in value.args))]
        wraps = min(numbers) < value.type.limits[0] or max(numbers) > value.type.limits[1]
        return value if wraps else b.table(root, indices[0], numbers, value.type)

    return netlist.rewritten(rule)


def _indices_under(value: Value) -> list[Value]:
    """Itself, its index if it is a table, and so on."""
    chain = [value]
    while chain[-1].op == "table":
        chain += chain[-1].args
    return chain


def _along(value: Value, root: Value, indices: range) -> Sequence[int]:
    """What it is for each of these values of the root."""
    if value.op == "constant":
        return [value.detail] * len(indices)
    return indices if value is root else value.detail.at(_along(value.args[0], root, indices))


def with_conditions_joined(netlist: Netlist) -> Netlist:
    """`c ? (d ? x : y) : y` is `c and d ? x : y`, whose conditions can form a tree."""
    b = netlist.builder

    def rule(old: Value, args: Sequence[Value]) -> Value:
        if old.op == "select" and args[1].op == "select":
            inner, chosen, otherwise = args[1].args
            if otherwise is args[2] and netlist.uses[old.args[1]] == 1:
                args = b.like("and", args[0], inner), chosen, otherwise
        return b.rebuilt(old, args)

    return netlist.rewritten(rule)


def balanced(netlist: Netlist) -> Netlist:
    """Turns chains of additions, and of conditions, into trees. A sum that is capped at each step is capped once."""
    b, terms, depths = netlist.builder, _terms(netlist), dict[Value, int]()

    def tree(op: str, leaves: Sequence[Value]) -> Value:
        """Joins what is ready first, and among equals the smallest."""
        order = count()
        heap = sorted((depths.get(leaf, 0), b.bits(leaf), next(order), leaf) for leaf in leaves)
        while len(heap) > 1:
            (*_, first), (depth, *_, second) = heapq.heappop(heap), heapq.heappop(heap)
            joined = b.like(op, first, second)
            depths[joined] = depth + (first.op != "constant")
            heapq.heappush(heap, (depths[joined], b.bits(joined), next(order), joined))
        return heap[0][-1]

    def rule(old: Value, args: Sequence[Value]) -> Value:
        if old not in terms:
            value = b.rebuilt(old, args)
            depths[value] = max((depths.get(arg, 0) for arg in args), default=0) + (value.op != "constant")
            return value
        if old.type is Type.BOOL:
            return tree(old.op, args)
        type = I32 if sum(max(map(abs, b.bounds_of(arg))) for arg in args) <= I32.limits[1] else Type.I64
        total = tree("add", [b.apply("convert", type, arg) for arg in args])
        value = b.apply("convert", I32, b.like("min", total, old.args[1].detail) if old.op == "min" else total)
        depths[value] = depths.get(total, 0) + (value is not total)
        return value

    return netlist.rewritten(rule, terms)


def _terms(netlist: Netlist) -> dict[Value, list[Value]]:
    """Of each sum that cannot wrap, each such sum under a constant cap, and each conjunction or disjunction."""
    b, terms = netlist.builder, dict[Value, list[Value]]()

    def is_inner(value: Value, *ops: str) -> bool:
        return value.op in ops and value in terms and netlist.uses[value] == 1

    def spread(values: Sequence[Value], *ops: str) -> list[Value]:
        return [term for value in values for term in (terms.pop(value) if is_inner(value, *ops) else [value])]

    for value in netlist.values:
        op, args = value.op, value.args
        is_exact = value.type is I32 and b.bounds_of(value) != I32.limits
        if op in ("and", "or") and value.type is Type.BOOL:
            terms[value] = spread(args, op)
        elif op == "add" and is_exact:
            terms[value] = spread(args, "add", "sub")
        elif op == "sub" and is_exact and args[1].op == "constant" and args[1].detail > I32.limits[0]:
            terms[value] = spread([args[0], b.constant(-args[1].detail, I32)], "add", "sub")
        elif op == "min" and args[1].op == "constant" and is_inner(args[0], "add", "sub"):
            least = sum(b.bounds_of(term)[0] for term in terms[args[0]])
            terms[value] = []
            for term in terms.pop(args[0]):  # an inner cap is idle if the other terms can only add to it
                is_idle = term.op == "min" and term.args[1] is args[1] and least >= b.bounds_of(term)[0]
                terms[value] += spread([term], "min") if is_idle else [term]
    return terms


def lowered(netlist: Netlist) -> Netlist:
    """Splits what would not fit in a clock: a minimum into its comparison and its choice, and a product into parts."""
    b = netlist.builder

    def rule(old: Value, args: Sequence[Value]) -> Value:
        if old.op in ("min", "max"):
            first, second = args if old.op == "min" else reversed(args)
            return b.apply("select", old.type, _is_not_above(b, *args), first, second)
        if old.op == "mul":
            return _by_limbs(b, *args) if needs_multiplier(old) else _by_additions(b, *args)
        return b.rebuilt(old, args)

    return netlist.rewritten(rule)


def _is_not_above(b: Builder, x: Value, y: Value) -> Value:
    """If they are equal, it may say either. Against a cap of all ones, only the bits above it matter."""
    if y.op == "constant" and y.detail > 0 and (y.detail + 1).bit_count() == 1:
        x, y = b.like("shr", x, y.detail.bit_length()), b.constant(1, x.type)
    return b.apply("lt", Type.BOOL, x, y)


def needs_multiplier(product: Value) -> bool:
    """A product that fits in 32 bits is built from adders."""
    return product.type.bits > 32


def _by_additions(b: Builder, x: Value, y: Value) -> Value:
    x, y = sorted((x, y), key=lambda factor: (factor.op == "constant", -b.bits(factor)))
    return _summed(b, x, y)


def _summed(b: Builder, x: Value, y: Value) -> Value:
    if b.bits(y) == 1:
        addend = b.apply("neg", x.type, x) if b.is_signed(y) else x
        return b.apply("select", x.type, b.apply("convert", Type.BOOL, y), addend, b.constant(0, x.type))
    shift = b.bits(y) // 2
    high, low = (_summed(b, x, part) for part in _parts(b, y, shift))
    return b.like("add", b.like("shl", high, shift), low)


def _by_limbs(b: Builder, x: Value, y: Value) -> Value:
    """The factors are put in order, so that a square shares its two equal products."""
    x, y = sorted((x, y), key=lambda factor: (factor.op == "constant", -b.bits(factor)))
    for wide, other in ((x, y), (y, x)):
        if b.bits(wide) - b.is_signed(wide) > LIMB_BITS:
            high, low = (_by_limbs(b, part, other) for part in _parts(b, wide, LIMB_BITS))
            return b.like("add", b.like("shl", high, LIMB_BITS), low)
    is_shift = y.op == "constant" and y.detail > 0 and y.detail.bit_count() == 1
    return b.like("shl", x, y.detail.bit_length() - 1) if is_shift else b.like("mul", x, y)


def _parts(b: Builder, value: Value, shift: int) -> tuple[Value, Value]:
    return b.like("shr", value, shift), b.like("and", value, (1 << shift) - 1)
