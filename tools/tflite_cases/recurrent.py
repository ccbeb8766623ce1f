from typing import Any

from . import case
from .graph import NONE, RELU, RELU6, TANH, Graph, Tensor, Type, options

BATCH, STEPS, FEATURES, CELLS = 2, 5, 3, 4
FLOAT = Type("float32")


def lstm_weights(g: Graph, coupled: bool = False, peepholes: bool = False, projected: int = 0) -> list[Any]:
    def each_gate(*shape: int, count: int = 4) -> list[Any]:
        return [None if coupled and gate == 0 else g.normal(*shape, spread=0.6) for gate in range(count)]

    return [
        *each_gate(CELLS, FEATURES),
        *each_gate(CELLS, projected or CELLS),
        *(each_gate(CELLS, count=3) if peepholes else [None] * 3),
        *each_gate(CELLS),
        *([g.normal(projected, CELLS), g.normal(projected)] if projected else [None] * 2),
    ]


def lstm_state(g: Graph, projected: int = 0) -> list[Any]:
    return [g.variable(FLOAT, BATCH, projected or CELLS), g.variable(FLOAT, BATCH, CELLS)]


@case()
def lstm(g: Graph) -> None:
    by_batch, by_time = g.input(BATCH, STEPS, FEATURES), g.input(STEPS, BATCH, FEATURES)
    name, table = "UNIDIRECTIONAL_SEQUENCE_LSTM", "UnidirectionalSequenceLSTM"
    g.op(name, by_batch, *lstm_weights(g), *lstm_state(g), opts=options(table, fusedActivationFunction=TANH))
    opts = options(table, fusedActivationFunction=RELU, cellClip=0.7, timeMajor=True)
    g.op(name, by_time, *lstm_weights(g, coupled=True, peepholes=True), *lstm_state(g), opts=opts)
    opts = options(table, fusedActivationFunction=TANH, projClip=0.8)
    weights, norms = lstm_weights(g, peepholes=True, projected=2), [g.normal(CELLS) for _ in range(4)]
    g.op(name, by_batch, *weights, *lstm_state(g, 2), *norms, opts=opts)
    opts = options("LSTM", fusedActivationFunction=TANH)
    g.op("LSTM", g.input(BATCH, FEATURES), *lstm_weights(g), *lstm_state(g), opts=opts)
    g.call_again(2)


@case()
def lstm_of_any_length(g: Graph) -> None:
    x, opts = g.input(BATCH, STEPS, FEATURES, dynamic=[1]), options("UnidirectionalSequenceLSTM")
    opts.fusedActivationFunction = TANH
    g.op("UNIDIRECTIONAL_SEQUENCE_LSTM", x, *lstm_weights(g), *lstm_state(g), opts=opts)


def int8_lstm(g: Graph, x: Tensor, cell_scale: float, cell_clip: float, coupled: bool = False) -> None:
    hidden = g.covering(-0.9, 1)
    weights: list[Any] = [
        g.weights(CELLS, width, spread=0.6) for width in (FEATURES, CELLS) for _ in range(4)
    ]
    biases: list[Any] = [g.bias(CELLS, x, own) for own in weights[:4]]
    if coupled:
        weights[0] = weights[4] = biases[0] = None
    state = g.variable(hidden, BATCH, CELLS), g.variable(Type("int16", [cell_scale]), BATCH, CELLS)
    opts = options("UnidirectionalSequenceLSTM", fusedActivationFunction=TANH, cellClip=cell_clip)
    inputs = x, *weights, None, None, None, *biases, None, None, *state, *[None] * 4
    g.op("UNIDIRECTIONAL_SEQUENCE_LSTM", *inputs, opts=opts, to=hidden)
    g.nodes[-1].intermediates = [g.declare(kind, [0]).number for kind in (*[FLOAT] * 4, hidden)]


@case("int8")
def integer_lstm(g: Graph) -> None:
    g.is_exact = True
    x = g.input(BATCH, 30, FEATURES)
    for cell_scale, cell_clip in ((2**-12, 10), (2**-9, 0), (2**-15, 0.7)):
        int8_lstm(g, x, cell_scale, cell_clip)
    g.call_again(1)


@case("int8")
def coupled_integer_lstm(g: Graph) -> None:
    int8_lstm(g, g.input(BATCH, STEPS, FEATURES), 2**-12, 10, coupled=True)


@case()
def bidirectional(g: Graph) -> None:
    for merged, time_major in ((True, True), (False, False)):
        x = g.input(STEPS, BATCH, FEATURES) if time_major else g.input(BATCH, STEPS, FEATURES)
        shared = {"mergeOutputs": merged, "timeMajor": time_major, "fusedActivationFunction": TANH}
        results = [FLOAT] * (1 if merged else 2)
        inputs = [x, *lstm_weights(g), *lstm_weights(g), *lstm_state(g), *lstm_state(g), *[None] * 9]
        g.node("BIDIRECTIONAL_SEQUENCE_LSTM", inputs, results, options("BidirectionalSequenceLSTM", **shared))
        inputs = [x, *rnn_inputs(g), *rnn_inputs(g), None, None, None]
        g.node("BIDIRECTIONAL_SEQUENCE_RNN", inputs, results, options("BidirectionalSequenceRNN", **shared))
    g.call_again(1)


def rnn_inputs(g: Graph) -> list[Any]:
    return [
        g.weights(CELLS, FEATURES),
        g.weights(CELLS, CELLS),
        g.normal(CELLS),
        g.variable(FLOAT, BATCH, CELLS),
    ]


@case()
def rnn(g: Graph) -> None:
    g.op("RNN", g.input(BATCH, FEATURES), *rnn_inputs(g), opts=options("RNN", fusedActivationFunction=RELU6))
    for shape, time_major, activation in (((BATCH, STEPS), False, TANH), ((STEPS, BATCH), True, NONE)):
        opts = options("SequenceRNN", timeMajor=time_major, fusedActivationFunction=activation)
        g.op("UNIDIRECTIONAL_SEQUENCE_RNN", g.input(*shape, FEATURES), *rnn_inputs(g), opts=opts)
    g.call_again(2)


@case("float32 int8")
def svdf(g: Graph) -> None:
    x, memory = g.input(BATCH, FEATURES), 3
    for rank in (1, 2):
        filters, wide = CELLS * rank, "float32" if g.numbers == "float32" else "int16"
        times = g.constant(g.normal(filters, memory, spread=0.5), g.covering(-60, 60, wide))
        state = g.variable(g.covering(-60, 60, wide), BATCH, filters * memory)
        opts = options("SVDF", rank=rank, fusedActivationFunction=RELU)
        inputs = x, g.weights(filters, FEATURES), times, g.bias(CELLS, state, times), state
        if state.type.scales:
            inputs = (
                *inputs[:3],
                g.constant(g.normal(CELLS), Type("int32", [state.type.scales[0] ** 2])),
                state,
            )
        g.op("SVDF", *inputs, opts=opts, to=g.covering(0, 5))
    g.call_again(4)
