"""Element-wise operators, reductions and products."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from . import Case, Function, between, case, floats, ints, longs, normal, uniform

raw = tf.raw_ops


def each(names: str, *arguments: str) -> Function:
    """Applies every named operator to the same inputs."""
    return lambda *x: [getattr(raw, name)(**dict(zip(arguments, x, strict=True))) for name in names.split()]


def elementwise() -> Iterator[Case]:
    wide = 3 * normal(3, 5)
    halves = floats([-2.5, -1.5, -0.5, 0, 0.5, 1.5, 2.5, 0.3, -7.8])
    yield case("unary", each("Abs Neg Exp Square Reciprocal Inv Tanh Sigmoid Erf Erfc", "x"), wide)
    yield case("trigonometry", each("Sin Cos Tan Atan Sinh Cosh Asinh", "x"), wide)
    yield case("unit_domain", each("Asin Acos Atanh", "x"), 1.9 * uniform(9) - 0.95)
    yield case("positive_domain", each("Log Sqrt Rsqrt Acosh", "x"), 1 + 9 * uniform(9))
    yield case("near_one", each("Log1p Expm1", "x"), uniform(9), later_calls=[[1e-7 * normal(9)]])
    yield case("rounding", each("Floor Ceil Round Rint Sign", "x"), halves)
    yield case("unary_ints", each("Abs Neg Square Sign Round Invert", "x"), between(-9, 9, 8))
    yield case("finiteness", each("IsNan IsInf IsFinite", "x"), floats([1, np.nan, np.inf, -np.inf, 0]))
    yield case("activations", each("Relu Relu6 Elu Selu Softplus Softsign LeakyRelu", "features"), 2 * wide)
    yield case("leaky_relu", lambda x: [tf.nn.leaky_relu(x, a) for a in (0.01, -0.5, 2.0)], wide)
    yield case("gelu", lambda x: [tf.nn.gelu(x), tf.nn.gelu(x, True), tf.nn.silu(x)], wide)
    yield case(
        "softmax", lambda x: [tf.nn.softmax(x), tf.nn.softmax(x, 1), tf.nn.log_softmax(x)], normal(2, 3, 4)
    )

    a, b = 5 * normal(2, 3, 4), floats([[3.5], [-2.25], [0.75]])
    i, j = between(-20, 20, 3, 4), ints([3, -3, 7, -1])
    ring = "Add AddV2 Sub Mul Div FloorDiv FloorMod Mod TruncateMod Maximum Minimum SquaredDifference"
    yield case("binary", each(f"{ring} RealDiv TruncateDiv Atan2", "x", "y"), a, b)
    yield case("binary_ints", each(f"{ring} TruncateDiv", "x", "y"), i, j)
    large = longs([2**30 + 1, -(2**30) - 3, 7]), longs([2, 5, -2])
    yield case("binary_longs", each("AddV2 Mul FloorDiv FloorMod Maximum", "x", "y"), *large)
    yield case(
        "binary_doubles", each("AddV2 Mul RealDiv Minimum", "x", "y"), a.astype(float), b.astype(float)
    )
    yield case("power", lambda x, y: [x**y, x**2.0, x**-0.5, (-x) ** 3.0], 0.5 + uniform(3, 4), normal(4))
    yield case("power_ints", tf.pow, ints([2, -3, 5, 0]), ints([10, 3, 0, 2]))
    zeros = floats([0, 0, 2, -3, 0, -1]), floats([0, 4, 0, 2, 1, 0])
    yield case("no_nan", each("DivNoNan MulNoNan Xdivy Xlogy Xlog1py Atan2", "x", "y"), *zeros)
    comparisons = each("Equal NotEqual Less LessEqual Greater GreaterEqual", "x", "y")
    yield case("compare", comparisons, np.round(normal(3, 4)), np.round(normal(4)))
    yield case("compare_ints", comparisons, between(0, 3, 3, 4), between(0, 3, 3, 1))
    yield case("compare_strings", each("Equal NotEqual", "x", "y"), np.array(["a", "", "é"]), np.array("é"))
    yield case(
        "logic", lambda p, q: [p & q, p | q, ~p, p ^ q, tf.equal(p, q)], normal(3, 4) > 0, normal(4) > 0
    )
    yield case("bits", each("BitwiseAnd BitwiseOr BitwiseXor", "x", "y"), i, j)
    yield case(
        "add_n", lambda *x: [tf.add_n(x), raw.AddN(inputs=x[:1])], normal(2, 3), normal(2, 3), normal(2, 3)
    )
    yield case("add_n_ints", lambda x: tf.add_n([x, x, x]), i)
    yield case(
        "select",
        lambda x, y: [
            raw.Select(condition=x > y, x=x, y=y),
            raw.Select(condition=x[:, 0] > 0, x=x, y=y),
            raw.Select(condition=x[0, 0] > 0, x=x, y=y),
            tf.where(x[0] > 0, x, y[:, :1]),
            tf.where(x > 0, y > 0, y < -1),
            tf.where(x > 0, tf.cast(y, tf.int64), 7),
        ],
        *(normal(4, 4), normal(4, 4)),
    )
    yield case(
        "clip",
        lambda x, y: [
            raw.ClipByValue(t=x, clip_value_min=low, clip_value_max=high)
            for low, high in ((-0.5, 1.0), (y - 1, y))
        ],
        *(wide, normal(3, 5)),
    )
    kinds = (tf.int32, tf.int64, tf.int8, tf.int16, tf.bool, tf.float64, tf.float16)
    yield case("cast", lambda x: [tf.cast(x, kind) for kind in kinds], halves)
    yield case("cast_back", lambda *x: [tf.cast(y, tf.float32) for y in x], i, i > 0, abs(i).astype(np.uint8))
    yield case("as_string", lambda x: [tf.as_string(x), tf.as_string(tf.cast(x, tf.int64) * 2**33)], i)
    yield case("random", drawn, normal(3))
    bias = normal(3)
    yield case(
        "bias_add",
        lambda x: [
            tf.nn.bias_add(x, bias),
            tf.nn.bias_add(x, bias, "NCHW"),
            raw.BiasAddV1(value=x, bias=bias),
        ],
        normal(2, 3, 3, 3),
    )
    quantize = tf.quantization
    yield case(
        "fake_quantization",
        lambda x: [
            quantize.fake_quant_with_min_max_args(x),
            quantize.fake_quant_with_min_max_args(x, 0.5, 4, 4, True),
            quantize.fake_quant_with_min_max_vars(x, -1.3, 2.1, narrow_range=True),
            quantize.fake_quant_with_min_max_vars_per_channel(x, -floats(range(5)), floats(range(1, 6)), 6),
        ],
        wide,
    )
    stored = tf.make_tensor_proto(between(0, 256, 3, 5).astype(np.uint8))
    stored.dtype = tf.quint8.as_datatype_enum
    yield case(
        "dequantize",
        lambda x: [
            x + quantize.dequantize(tf.constant(tf.make_ndarray(stored), tf.quint8), -1.3, 2.2, mode)
            for mode in ("MIN_FIRST", "MIN_COMBINED")
        ],
        wide / 9,
    )


def reduced(names: str) -> Function:
    choices: list[tuple[Any, bool]] = [(1, False), ([0, -1], True), ([0, 1, 2], False), (ints([]), False)]
    reductions = [getattr(raw, name) for name in names.split()]
    return lambda x: [f(input=x, axis=axes, keep_dims=keep) for f in reductions for axes, keep in choices]


def reductions() -> Iterator[Case]:
    x = normal(2, 3, 4)
    yield case("reduce", reduced("Sum Mean Prod Max Min"), x)
    yield case("reduce_ints", reduced("Sum Mean Max Min"), between(-9, 9, 2, 3, 4))
    yield case("mean_of_large_ints", lambda x: tf.reduce_mean(x, 1), ints([[2**31 - 1, 2**31 - 4], [-3, 0]]))
    yield case("reduce_product_ints", lambda x: tf.reduce_prod(x, 1), between(-9, 9, 2, 3))
    yield case("reduce_flags", reduced("All Any"), x > 0)
    yield case("reduce_all_axes", lambda x: [tf.reduce_sum(x), tf.nn.l2_loss(x), tf.norm(x)], x)
    yield case("norm", lambda x: [tf.math.reduce_euclidean_norm(x, [0, 2]), tf.nn.l2_normalize(x, 1)], x)
    yield case(
        "arg_extremes",
        lambda x: [
            tf.argmax(x, 1),
            tf.argmin(x, -1, tf.int32),
            tf.argmax(x > 0),
            tf.argmax(tf.cast(x, tf.int64)),
        ],
        np.round(x),
    )
    flags = [(False, False), (True, False), (False, True), (True, True)]
    yield case("cumsum", lambda x: [tf.cumsum(x, -2, *both) for both in flags], x)
    yield case("cumprod", lambda x: [tf.math.cumprod(x, 1, *both) for both in flags], x, open_axes=1)
    yield case("top_k", lambda x: [*tf.math.top_k(x, 2), tf.argsort(x), tf.sort(x, 1)], np.round(2 * x))
    yield case("top_k_given", lambda x, k: list(tf.math.top_k(x, k, index_type=tf.int64)), x, ints(3))


def diagonals(x: Any, v: Any) -> list[Any]:
    square = {"diagonal": v, "k": 0, "num_rows": -1, "num_cols": -1, "padding_value": 7.0}
    return [
        *(raw.MatrixDiag(diagonal=v), raw.MatrixDiagV2(**square), raw.MatrixDiagPart(input=x)),
        *(f(input=x, k=0, padding_value=0.0) for f in (raw.MatrixDiagPartV2, raw.MatrixDiagPartV3)),
        raw.MatrixSetDiag(input=x, diagonal=v),
        *(f(input=x, diagonal=v, k=0) for f in (raw.MatrixSetDiagV2, raw.MatrixSetDiagV3)),
    ]


def drawn(x: Any) -> list[Any]:
    """Only what holds of every draw can be compared. Each moment is allowed over ten standard errors."""
    even, bell = tf.random.uniform([100, 100]), tf.random.normal([100, 100])
    moments = [*tf.nn.moments(even, [0, 1]), *tf.nn.moments(bell, [0, 1])]
    return [
        x * tf.floor(1 + even[0, :3]),
        tf.abs(tf.stack(moments) - [1 / 2, 1 / 12, 0, 1]) < [0.03, 0.01, 0.1, 0.15],
    ]


def products() -> Iterator[Case]:
    flags = [(False, False), (True, False), (False, True), (True, True)]
    weights = normal(4, 4)
    yield case("matmul", lambda a, b: [tf.matmul(a, b, *both) for both in flags], normal(4, 4), normal(4, 4))
    yield case("matmul_weights", lambda a: [tf.matmul(a, weights, *both) for both in flags], normal(4, 4))
    yield case("matmul_ints", tf.matmul, between(-9, 9, 2, 3), between(-9, 9, 3, 4))
    yield case(
        "batch_matmul",
        lambda a, b: [
            *(raw.BatchMatMulV2(x=a, y=b, adj_x=x, adj_y=y) for x, y in flags),
            raw.BatchMatMul(x=a, y=a, adj_y=True),
            raw.BatchMatMulV3(x=a, y=b, Tout=tf.float32),
        ],
        *(normal(2, 1, 3, 3), normal(4, 3, 3)),
    )
    yield case("tensordot", lambda x: tf.tensordot(x, weights, [[1], [0]]), normal(2, 4, 3))
    equations = [
        "abc,acd->abd",
        "abc,dce->abde",
        "...c,...cd->...d",
        "abc,acd->db",
        "abc,def->fa",
        "abc,ace->a",
    ]
    yield case(
        "einsum", lambda a, b: [tf.einsum(e, a, b) for e in equations], normal(3, 3, 4), normal(3, 4, 2)
    )
    yield case(
        "einsum_one",
        lambda x: [tf.einsum(e, x) for e in ("abc->cab", "abc->b", "a...->...a")],
        normal(2, 3, 4),
    )
    yield case(
        "einsum_broadcast",
        lambda a, b: tf.einsum("...ab,...bc->...ac", a, b),
        normal(2, 1, 3, 4),
        normal(5, 4, 2),
    )
    yield case("einsum_diagonal", lambda x: tf.einsum("aab->ab", x), normal(3, 3, 2))
    bands = [(-1, 0), (0, -1), (1, 2), (0, 0), (-1, -1)]
    yield case("band_part", lambda x: [tf.linalg.band_part(x, *band) for band in bands], normal(2, 4, 5))
    yield case("diagonal", lambda x: [tf.linalg.diag(x), tf.eye(tf.shape(x)[0])], normal(2, 3))
    yield case("diagonals", diagonals, normal(2, 4, 3), normal(2, 3))
    yield case(
        "sparse_matmul",
        lambda i, v, x: [
            raw.SparseTensorDenseMatMul(
                a_indices=i, a_values=v, a_shape=longs([4, 4]), b=x, adjoint_a=a, adjoint_b=b
            )
            for a, b in flags
        ],
        *(longs([[0, 1], [0, 3], [2, 1]]), normal(3), normal(4, 4)),
    )


def cases() -> Iterator[Case]:
    yield from elementwise()
    yield from reductions()
    yield from products()
