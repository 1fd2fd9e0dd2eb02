"""The rules that make a circuit a probability model. Each broken rule names its node."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from spncompile.arrays import Array, group_by, ranges
from spncompile.circuit.graph import FIRST_LEAF, PRODUCT, SUM, Circuit
from spncompile.errors import CircuitError

MAX_VARIABLES = 1 << 24

Namer = Callable[[int], str]


def namer(circuit: Circuit, former: Array, locate: Callable[[int], str] | None) -> Namer:
    """Names nodes as their author knows them, given the numbers that they had when they were added."""
    place = locate or "node {}".format
    return lambda node: f"{place(int(former[node]))} ({circuit.name_of(node)})"


def check_features(features: Sequence[str] | None) -> tuple[str, ...] | None:
    if features is None:
        return None
    if isinstance(features, str) or not all(isinstance(name, str) for name in features):
        raise CircuitError("features must be a list of names, one per column")
    if repeated := [name for name, count in Counter(features).items() if count > 1]:
        raise CircuitError(f"the feature name {repeated[0]!r} is given to more than one column")
    return tuple(map(str, features))


def check_category_names(circuit: Circuit) -> None:
    for variable, names in circuit.category_names.items():
        if not 0 <= variable < circuit.variables:
            raise CircuitError(f"column {variable} has category names, but there are {circuit.variables} columns")
        if not names or not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
            raise CircuitError(f"the category names of column {variable} must be a list of different texts")


def check_table(circuit: Circuit, name: Namer) -> None:
    """Every range lies in its pool, and every link leads to an earlier node or to a variable."""
    c, nodes = circuit, np.arange(circuit.nodes)

    def require(holds: Array, among: Array, fault: str) -> None:
        if not holds.all():
            raise CircuitError(f"{name(among[np.argmin(holds)])} {fault}")

    if not len(c.outputs) or c.outputs.min() < 0 or c.outputs.max() >= c.nodes:
        raise CircuitError("a circuit needs at least one output, and each must be one of its nodes")
    if c.kind.max() >= FIRST_LEAF + len(c.families):
        raise CircuitError(f"node {np.argmax(c.kind)} is of no known kind")
    if c.variables > MAX_VARIABLES or not np.isfinite(c.log_partitions).all():
        raise CircuitError("the circuit's number of variables or its total mass is out of range")
    is_leaf = c.kind >= FIRST_LEAF
    require((c.link_count > 0) | is_leaf, nodes, "has no children")
    require(c.link_count > 0, nodes, "has no variable")
    for start, count, pool in (
        (c.link_start, c.link_count, c.links),
        (c.parameter_start, c.parameter_count, c.parameters),
    ):
        require((start >= 0) & (count >= 0) & (start <= len(pool) - count), nodes, "refers past the end of the data")
    require((c.kind != SUM) | (c.parameter_count == c.link_count), nodes, "needs exactly one weight per child")

    starts, first, shared = np.unique(c.link_start, return_index=True, return_inverse=True)
    alike = (c.link_count == c.link_count[first][shared]) & (is_leaf == is_leaf[first][shared])
    require(alike, nodes, "overlaps another node's links")
    require((starts + c.link_count[first])[:-1] <= starts[1:], first, "overlaps another node's links")
    links, owners = c.links[ranges(starts, c.link_count[first])], np.repeat(first, c.link_count[first])
    is_variable = is_leaf[owners]
    require(is_variable | ((links >= 0) & (links < owners)), owners, "has a child that does not come before it")
    require((links >= 0) & (~is_variable | (links < MAX_VARIABLES)), owners, "has a scope outside 0 to 16,777,215")

    leaves = nodes[is_leaf]
    for members in group_by(c.kind[leaves], c.link_count[leaves], c.parameter_count[leaves]):
        node = leaves[members[0]]
        variables, parameters = int(c.link_count[node]), int(c.parameter_count[node])
        if not c.families[c.kind[node] - FIRST_LEAF].takes(variables, parameters):
            raise CircuitError(f"{name(node)} cannot have {variables} variables and {parameters} parameters")


def check_parameters(circuit: Circuit, name: Namer) -> None:
    for nodes, weights in circuit.sum_groups():
        if not (valid := np.isfinite(weights) & (weights >= 0)).all():
            row, position = np.argwhere(~valid)[0]
            problem = "a negative weight" if weights[row, position] < 0 else "a weight that is not finite"
            raise CircuitError(f"{name(nodes[row])} has {problem}, {weights[row, position]}, on child {position}")

    for family, nodes, variables, p in circuit.leaf_groups():
        requirements = [(np.isfinite(p).all(axis=1), "its parameters must be finite")]
        requirements.append((np.diff(np.sort(variables)).all(axis=1), "its variables must differ"))
        if requirements[0][0].all():
            requirements += family.requirements(p)
        for holds, requirement in requirements:
            if not holds.all():
                row = np.argmin(holds)
                given = ", ".join(f"{value:g}" for value in p[row, :8]) + ", ..." * (p.shape[1] > 8)
                raise CircuitError(
                    f"{name(nodes[row])} over {_variables(variables[row].tolist())}: {requirement} (got {given})"
                )


def check_scopes(circuit: Circuit, name: Namer) -> None:
    """Sums are complete, products are consistent, and all outputs have one scope."""
    if not is_decomposable(circuit):
        _check_scopes_exactly(circuit, name)


def is_decomposable(circuit: Circuit) -> bool:
    """Whether sums are complete and no product meets a variable twice.

    Sets of variables would take quadratic space, so a scope is a sum of random numbers, one per variable.
    """
    keys = np.random.default_rng(0).integers(1 << 62, size=len(circuit.scope))
    leaves = circuit.leaves
    counts = circuit.link_count[leaves]
    leaf_keys = keys[np.searchsorted(circuit.scope, circuit.links[ranges(circuit.link_start[leaves], counts)])]
    digests = np.zeros(circuit.nodes, object)
    digests[leaves] = np.add.reduceat(leaf_keys.astype(object), np.cumsum(counts) - counts)
    digest, whole = digests.tolist(), sum(keys.tolist())
    for kind, nodes, children in circuit.blocks:
        parts = [digest[child] for child in children]
        total = sum(parts) if kind == PRODUCT else parts[0]
        if total > whole or (kind == SUM and parts.count(total) < len(parts)):
            return False
        for node in nodes:
            digest[node] = total
    return all(digest[node] == whole for node in circuit.outputs)


def _check_scopes_exactly(circuit: Circuit, name: Namer) -> None:
    """A product's children may share a variable only if they all allow it the same single value."""
    bit = {variable: 1 << position for position, variable in enumerate(circuit.scope.tolist())}
    claims: dict[tuple[int, float], int] = {}
    scope, claimed = [0] * circuit.nodes, [0] * circuit.nodes  # bit sets of variables, and of (variable, only value)
    loose = [0] * circuit.nodes  # the variables that may take more than one value under the node
    for family, leaves, variables, p in circuit.leaf_groups():
        for node, own, value in zip(leaves.tolist(), variables.tolist(), family.only_value(p).tolist(), strict=True):
            scope[node] = sum(bit[variable] for variable in own)
            if np.isnan(value):
                loose[node] = scope[node]
            else:
                claimed[node] = 1 << claims.setdefault((own[0], value), len(claims))
    claims_on = dict.fromkeys(bit, 0)
    for (variable, _), position in claims.items():
        claims_on[variable] |= 1 << position

    def listed(bits: int) -> list[int]:
        return [circuit.scope[position] for position, digit in enumerate(f"{bits:b}"[::-1]) if digit == "1"]

    for kind, nodes, children in circuit.blocks:
        seen = repeated = all_loose = all_claimed = 0
        for position, child in enumerate(children):
            if kind == SUM and (difference := scope[child] ^ scope[children[0]]):
                raise CircuitError(
                    f"{name(nodes[0])} is incomplete: its children must cover the same variables, "
                    f"but children 0 and {position} differ in {_variables(listed(difference))}"
                )
            repeated |= seen & scope[child]
            seen |= scope[child]
            all_loose |= loose[child]
            all_claimed |= claimed[child]
        if kind == PRODUCT and repeated:
            clashing = [
                v for v in listed(repeated) if all_loose & bit[v] or (all_claimed & claims_on[v]).bit_count() > 1
            ]
            if clashing:
                raise CircuitError(f"{name(nodes[0])} is inconsistent: its children share {_variables(clashing)}")
        for node in nodes:
            scope[node], loose[node], claimed[node] = seen, all_loose, all_claimed

    for position, node in enumerate(circuit.outputs):
        if difference := scope[node] ^ scope[circuit.outputs[0]]:
            raise CircuitError(f"outputs 0 and {position} differ in {_variables(listed(difference))}")


def _variables(variables: list[int]) -> str:
    shown = ", ".join(map(str, variables[:6])) + ", ..." * (len(variables) > 6)
    return f"variable{'s' * (len(variables) > 1)} {shown}"
