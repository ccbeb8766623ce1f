"""TensorFlow 1's fused recurrent cells."""

from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from . import Case, case, longs, normal

raw = tf.raw_ops


def cases() -> Iterator[Case]:
    lstm = {"w": normal(5, 8), "wci": normal(2), "wcf": normal(2), "wco": normal(2), "b": normal(8)}
    gru = {"w_ru": normal(5, 4), "w_c": normal(5, 2), "b_ru": normal(4), "b_c": normal(2)}
    peeping = {"use_peephole": True, "cell_clip": 0.5}
    state = 4 * normal(4, 2), normal(4, 2)

    def step(x: Any, cell: Any, hidden: Any) -> list[Any]:
        given = {"x": x, "cs_prev": cell, "h_prev": hidden, **lstm}
        return [
            *raw.LSTMBlockCell(**given),
            *raw.LSTMBlockCell(**given, **peeping, forget_bias=0.25),
            *raw.GRUBlockCell(x=x, h_prev=hidden, **gru),
        ]

    def sequence(x: Any, cell: Any, hidden: Any, length: Any) -> list[Any]:
        given = {"seq_len_max": length, "x": x, "cs_prev": cell, "h_prev": hidden, **lstm}
        results = [
            f(**given, **options) for f in (raw.BlockLSTM, raw.BlockLSTMV2) for options in ({}, peeping)
        ]
        # Past the length, TensorFlow leaves the other results undefined.
        return [(result.cs, result.h) for result in results]

    yield case("cells", step, normal(4, 3), *state)
    yield case("block_lstm", sequence, normal(5, 4, 3), *state, longs(4))
