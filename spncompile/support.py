"""Which queries have an exact answer on which circuits. Every refusal, and the manual's table, comes from here."""

from typing import NamedTuple

from spncompile.circuit import Circuit
from spncompile.circuit.validate import is_decomposable
from spncompile.errors import UnsupportedError
from spncompile.leaves import FAMILIES, MultivariateGaussian


class Needs(NamedTuple):
    decomposable: bool = True
    one_output: bool = True
    selective: bool = False
    plain: bool = False  # not conditional
    no_closed_form: tuple[type, ...] = ()


NEEDS = {
    "log_likelihood": Needs(decomposable=False, one_output=False),
    "log_conditional": Needs(decomposable=False, one_output=False),
    "log_probability": Needs(decomposable=False, one_output=False, no_closed_form=(MultivariateGaussian,)),
    "mpe": Needs(),
    "sample": Needs(),
    "posteriors": Needs(),
    "expectation": Needs(),
    "moments": Needs(),
    "predict_proba": Needs(one_output=False),
    "flows": Needs(),
    "entropy": Needs(selective=True, plain=True),
}


def require(circuit: Circuit, query: str) -> None:
    if query == "update":
        raise UnsupportedError("update is only exported, as C; in Python, use spncompile.learn.Online")
    if query not in NEEDS:
        raise UnsupportedError(f"there is no query named {query!r}; choose from {', '.join(NEEDS)}")
    if (needs := NEEDS[query]).plain:
        require_plain(circuit, query)
    for family in needs.no_closed_form:
        if family.__name__ in circuit.leaf_counts:
            raise UnsupportedError(f"{query} has no closed form for {family.__name__} leaves")
    if needs.one_output and len(circuit.outputs) > 1:
        raise UnsupportedError(f"{query} needs one output, not {len(circuit.outputs)}: choose with circuit.output(i)")
    if needs.decomposable and not is_decomposable(circuit):
        raise UnsupportedError(f"{query} needs a decomposable circuit, but some product's children share a variable")
    if needs.selective:
        from spncompile.selectivity import first_overlapping_sum

        if (node := first_overlapping_sum(circuit)) is not None:
            raise UnsupportedError(
                f"{query} is exact only on a selective circuit, and the children of node {node} (Sum) "
                "cannot be proved disjoint"
            )


def require_plain(circuit: Circuit, what: str) -> None:
    if circuit.conditioning:
        raise UnsupportedError(f"{what} is not for a conditional circuit, whose parameters differ from row to row")


def matrix() -> str:
    """The support table of the manual, in Markdown."""

    def leaves(needs: Needs) -> str:
        refused = [name for name, family in FAMILIES.items() if family in needs.no_closed_form]
        return f"all but {', '.join(refused)}" if refused else "all"

    def structure(needs: Needs) -> str:
        return "selective" if needs.selective else "decomposable" if needs.decomposable else "any valid"

    lines = ["| Query | Leaves | Circuits | Outputs |", "| --- | --- | --- | --- |"]
    for query, needs in NEEDS.items():
        outputs = "one" if needs.one_output else "one or several"
        lines.append(f"| `{query}` | {leaves(needs)} | {structure(needs)} | {outputs} |")
    return "\n".join(lines)
