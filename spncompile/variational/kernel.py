"""The kernel, which runs a tape of three kinds of step. Each lane has a start of its own."""

from functools import cache

from spncompile.kernel import Buffer, Function, Tracer, Type, Value
from spncompile.kernel.elementary import exp, log
from spncompile.kernel.ir import argument, uses

CLEAR, CONTRACT, CHOOSE = range(3)
LARGEST_LOGIT = 36.0  # no weight rounds to zero, and no context's probability underflows

STEPS, OPERANDS, PROJECTIONS = (Buffer(name, Type.I32) for name in ("steps", "operands", "projections"))
COEFFICIENTS, ENERGIES = Buffer("coefficients", Type.F64), Buffer("energies", Type.F64)
MEMORY = Buffer("memory", Type.F64, varying=True, writable=True)
FIELDS = Buffer("fields", Type.F64, varying=True)
COUNT, ADJOINTS, LEARNS = (argument(name, Type.I32) for name in ("count", "adjoints", "learns"))


@cache
def sweep() -> Function:
    k = Tracer(hints=False)
    for step in k.range(COUNT, name="step"):
        selector, size, first, end = (k.load(STEPS, step * 4 + field) for field in range(4))
        for kind in k.switch(selector, 3):
            if kind == CLEAR:
                start = k.load(OPERANDS, first)
                for j in k.range(size):
                    k.store(MEMORY, start + j, Type.F64(0))
            elif kind == CONTRACT:
                _contract(k, size, first, end, k.load(COEFFICIENTS, step))
            else:
                _choose(k, size, *(k.load(OPERANDS, first + field) for field in range(4)))
    buffers = [used for used in uses(k.body) if isinstance(used, Buffer)]
    return Function("sweep", "Runs the tape.", [*buffers, COUNT, ADJOINTS, LEARNS], k.body)


def _contract(k: Tracer, size: Value, first: Value, end: Value, coefficient: Value) -> None:
    """Adds the product of the other operands to the first, for each assignment of a clique."""

    def address(operand: Value, j: Value) -> Value:
        return k.load(OPERANDS, operand) + k.load(PROJECTIONS, k.load(OPERANDS, operand + 1) + j)

    for j in k.range(size):
        product = k.variable("product", coefficient, varying=True)
        for operand in k.range(end, first + 2, 2, name="operand"):
            product.set(product.get() * k.load(MEMORY, address(operand, j)))
        target = address(first, j)
        k.store(MEMORY, target, k.load(MEMORY, target) + product.get())


def _choose(k: Tracer, width: Value, weights: Value, moment: Value, energies: Value, variable: Value) -> None:
    """Gives a region its best weights, and starts its moment 0 with their entropy and the local terms."""
    field = k.load(FIELDS, variable)
    for context in k.range(width, name="context"):
        off, on = weights + context * 2, weights + context * 2 + 1
        energy = k.load(ENERGIES, energies + context * 2), k.load(ENERGIES, energies + context * 2 + 1) + field
        with k.when(LEARNS > 0):
            # The adjoint of moment 0 is the context's probability. Dividing by it makes the gradient the natural one.
            gradient = k.load(MEMORY, ADJOINTS + on) - k.load(MEMORY, ADJOINTS + off)
            logit = gradient / k.load(MEMORY, ADJOINTS + moment + context) + (energy[1] - energy[0])
            odds = exp(-abs(logit).minimum(LARGEST_LOGIT))
            larger = 1 - odds / (odds + 1)  # 1 - larger is exact, so the weights sum to exactly one
            k.store(MEMORY, on, larger.where(logit > 0, 1 - larger))
            k.store(MEMORY, off, (1 - larger).where(logit > 0, larger))
        w = k.load(MEMORY, off), k.load(MEMORY, on)
        parts = [w[x] * (energy[x] - log(w[x])) for x in range(2)]
        k.store(MEMORY, moment + context, parts[0] + parts[1])
