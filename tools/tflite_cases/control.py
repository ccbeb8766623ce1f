from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from . import case
from .graph import Graph, Tensor, options


def add(g: Graph, x: Tensor, y: Any) -> Tensor:
    return g.op("ADD", x, y, opts=options("Add"))


def handle(g: Graph, name: str) -> Tensor:
    return g.op("VAR_HANDLE", opts=options("VarHandle", container="", sharedName=name), to="resource")


@case()
def branches(g: Graph) -> None:
    x, yes, no = g.input(2, 3), g.subgraph(), g.subgraph()
    yes.op("TANH", yes.input(2, 3))
    add(no, no.input(2, 3), no.normal(3))
    opts = options("If", thenSubgraphIndex=yes.index, elseSubgraphIndex=no.index)
    for condition in (g.given([True]), g.given(False), g.constant(False)):
        g.shaped(g.op("IF", condition, x, opts=opts, to=x.type), 2, 3)


def loop(g: Graph, turns: Tensor, grows: bool) -> None:
    condition, body = g.subgraph(), g.subgraph()
    (i, limit, _), (j, same, h) = (
        [part.given(0), part.given(0), part.input(2, 3)] for part in (condition, body)
    )
    condition.op("LESS", i, limit, to="bool")
    step = body.op(
        "TANH", body.op("FULLY_CONNECTED", h, body.weights(3, 3), None, opts=options("FullyConnected"))
    )
    after = body.op("CONCATENATION", h, step, opts=options("Concatenation")) if grows else add(body, h, step)
    body.outputs = [add(body, j, 1), same, after]
    opts = options("While", condSubgraphIndex=condition.index, bodySubgraphIndex=body.index)
    g.node("WHILE", [0, turns, g.input(2, 3)], ["int32", "int32", "float32"], opts)


@case()
def counted_loops(g: Graph) -> None:
    loop(g, g.constant(4), grows=False)
    loop(g, g.constant(2), grows=True)


@case()
def open_loops(g: Graph) -> None:
    loop(g, g.given(5), grows=False)
    loop(g, g.given(0), grows=False)
    loop(g, g.given(3), grows=True)


@case("float32 int8")
def variables(g: Graph) -> None:
    x, first = g.input(1, 2, 3), g.subgraph()
    first.node("ASSIGN_VARIABLE", [handle(first, "recent"), first.constant(g.normal(1, 3, 3), x.type)], [])
    g.node("CALL_ONCE", [], [], options("CallOnce", initSubgraphIndex=first.index))
    recent = handle(g, "recent")
    past = g.shaped(g.op("READ_VARIABLE", recent, to=x.type), 1, 3, 3)
    window = g.op("CONCATENATION", past, x, opts=options("Concatenation", axis=1))
    g.node("ASSIGN_VARIABLE", [recent, g.op("SLICE", window, [0, 2, 0], [1, 3, 3])], [])
    g.outputs = [window, g.shaped(g.op("READ_VARIABLE", recent, to=x.type), 1, 3, 3)]
    g.call_again(3)


@case()
def composite(g: Graph) -> None:
    inner, opts = g.subgraph(), schema.StableHLOCompositeOptionsT()
    add(inner, inner.op("LOGISTIC", inner.input(2, 3)), inner.input(2, 3))
    opts.name, opts.decompositionSubgraphIndex, opts.compositeAttributes = (
        "example.gate",
        inner.index,
        [0, 0, 1],
    )
    g.shaped(g.op("STABLEHLO_COMPOSITE", g.input(2, 3), g.input(2, 3), opts=opts), 2, 3)


@case()
def tables(g: Graph) -> None:
    words, ids, first = ["one", "zwölf", ""], np.array([1, 12, 1 << 40]), g.subgraph()
    for number, (keys, values) in enumerate(((words, ids), (ids, words))):
        types = (schema.TensorType.STRING, schema.TensorType.INT64)[:: -1 if number else 1]
        opts = options("Hashtable", tableId=number, keyDtype=types[0], valueDtype=types[1])
        first.node("HASHTABLE_IMPORT", [first.op("HASHTABLE", opts=opts, to="resource"), keys, values], [])
        if not number:
            g.node("CALL_ONCE", [], [], options("CallOnce", initSubgraphIndex=first.index))
        table = g.op("HASHTABLE", opts=opts, to="resource")
        asked, default = (
            (np.array([12, 5, 1 << 40]), ["?"]) if number else ([["zwölf", "two"]], np.array([-1]))
        )
        g.op("HASHTABLE_FIND", table, g.given(asked), default, to="string" if number else "int64")
        g.op("HASHTABLE_SIZE", table, to="int64")
