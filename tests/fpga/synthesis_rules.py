"""Parses C, and lists what breaks the rules of Vitis HLS or this project's stricter ones."""

import graphlib
import re

from pycparser import CParser, c_ast
from tools import run

STDINT = "".join(f"typedef int {sign}int{bits}_t;\n" for sign in ("", "u") for bits in (8, 16, 32, 64))
STDINT += "#define INT32_MIN (-2147483647 - 1)\n#define UINT32_MAX 4294967295u\n"
CONSTANT_CALLS = "__builtin_inff", "__builtin_nanf"
BANNED = {c_ast.PtrDecl: "a pointer", c_ast.While: "while", c_ast.DoWhile: "do", c_ast.Goto: "goto"}
PRAGMAS = (
    r"pipeline( II=[1-9]\d*)?( style=flp)?",
    r"interface mode=(axis|ap_ctrl_none|s_axilite) port=\w+",
    r"interface mode=m_axi port=\w+ offset=slave bundle=\w+ depth=[1-9]\d*",
    r"array_partition variable=\w+ type=complete",
    r"aggregate variable=\w+",
    r"allocation (operation|function) instances=\w+ limit=[1-9]\d*",
    r"bind_op variable=\w+ op=mul impl=fabric",
    r"inline( recursive| off)?",
    r"loop_tripcount max=\d+",
)


def violations(path, top):
    include = path.parent / "only_stdint"
    include.mkdir(exist_ok=True)
    (include / "stdint.h").write_text(STDINT)
    text = run("cc", "-E", "-nostdinc", "-I", include, path)
    unit = CParser().parse(re.sub(r"(?m)^[-\d, ]+,$", "", text))  # the numbers of tables would take minutes
    functions = {node.decl.name: node for node in unit.ext if isinstance(node, c_ast.FuncDef)}
    found = [fault for node in walk(unit) for fault in _of_node(node)]
    globals = [node for node in unit.ext if isinstance(node, c_ast.Decl) and not isinstance(node.type, c_ast.FuncDecl)]
    found += [f"the mutable global {node.name}" for node in globals if "const" not in node.quals]
    if [name for name, node in functions.items() if "static" not in node.decl.storage] != [top]:
        found.append("not one top function")
    calls = {name: {call.name.name for call in walk(node, c_ast.FuncCall)} for name, node in functions.items()}
    found += [f"a call of {name}" for name in set().union(*calls.values()) - {*functions, *CONSTANT_CALLS}]
    try:
        graphlib.TopologicalSorter(calls).prepare()
    except graphlib.CycleError:
        found.append("recursion")
    return found + [fault for name, node in functions.items() for fault in _of_function(node, name == top)]


def walk(root, kind=c_ast.Node):
    pending = [root]
    while pending:
        pending += (node := pending.pop())
        if isinstance(node, kind):
            yield node


def _of_node(node):
    if type(node) in BANNED:
        yield BANNED[type(node)]
    match node:
        case c_ast.UnaryOp(op="&" | "*"):
            yield "a pointer"
        case c_ast.IdentifierType(names=["double"]):
            yield "a double"
        case c_ast.ArrayDecl(dim=size) if size and not _is_constant(size):
            yield "an array of unknown size"
        case c_ast.For() if not _is_bounded(node):
            yield "an unbounded loop"


def _of_function(function, is_top):
    ports, locals = function.decl.type.args.params, list(walk(function.body, c_ast.Decl))
    yield from (f"the static local {node.name}" for node in locals if "static" in node.storage)
    names, described = {node.name for node in (*ports, *locals)}, set()
    for text in (pragma.string for pragma in walk(function.body, c_ast.Pragma)):
        options = dict(re.findall(r"(\w+)=(\w+)", text))
        if not any(re.fullmatch(f"HLS {form}", text) for form in PRAGMAS):
            yield f"the unknown pragma {text}"
        if "variable" in options and options["variable"] not in names:
            yield f"a pragma for the unknown variable {options['variable']}"
        if "array_partition" in text and options["variable"] in {port.name for port in ports}:
            yield "a partition away from the array's definition"
        described |= {options["port"]} if "port" in options else set()
    if described != ({"return", *(port.name for port in ports)} if is_top else set()):
        yield "interface pragmas that do not match the ports"


def _is_constant(expression):
    return not any(walk(expression, c_ast.ID))


def _is_bounded(loop):
    """A counter rises from a constant, is tested against a constant, and nothing else changes it."""
    match loop.init, loop.cond, loop.next:
        case c_ast.DeclList(decls=[counter]), c_ast.BinaryOp() as test, c_ast.UnaryOp(
            op="p++", expr=c_ast.ID() as step
        ):
            test = test.left if test.op == "&&" else test
            written = [node.lvalue for node in walk(loop.stmt, c_ast.Assignment)]
            written += [node.expr for node in walk(loop.stmt, c_ast.UnaryOp) if node.op.endswith(("++", "--"))]
            return (
                _is_constant(counter.init)
                and test.op == "<"
                and getattr(test.left, "name", None) == step.name == counter.name
                and _is_constant(test.right)
                and all(getattr(target, "name", None) != counter.name for target in written)
            )
    return False
