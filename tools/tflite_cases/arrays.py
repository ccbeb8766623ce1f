import numpy as np

from . import case
from .graph import Graph, Type, options

ALL = "float32 int8 uint8 int16 int32"


@case(ALL)
def shapes(g: Graph) -> None:
    x = g.input(2, 1, 3, 4)
    g.op("RESHAPE", x, [4, -1])
    g.op("RESHAPE", x, opts=options("Reshape", newShape=[3, 8]))
    g.op("RESHAPE", g.input(1, 1), opts=options("Reshape", newShape=[0]))
    for axes in ([], [1], [-3]):
        g.op("SQUEEZE", x, opts=options("Squeeze", squeezeDims=axes))
    for axis in (0, -1):
        g.op("EXPAND_DIMS", x, axis)
    g.op("TRANSPOSE", x, [3, 0, -2, 1])
    g.op("SHAPE", x, opts=options("Shape", outType=4), to="int64")
    g.op("RANK", x, to="int32")
    g.op("BROADCAST_TO", x, [2, 2, 2, 3, 4])
    g.op("REVERSE_V2", x, [2])
    g.op("REVERSE_V2", x, [-1])


@case("float32 int32")
def computed_shapes(g: Graph) -> None:
    x = g.input(3, 4, 2, dynamic=[0, 1])
    shape = g.op("SHAPE", x, opts=options("Shape", outType=2), to="int32")
    g.op("RESHAPE", x, g.op("REVERSE_V2", shape, [0]))
    g.op("FILL", shape, g.input(), to=x.type)
    g.op("ZEROS_LIKE", x)
    g.op("TILE", x, [2, 1, 3])
    g.op("BROADCAST_ARGS", shape, [5, 1, 1, 2])
    g.op("STRIDED_SLICE", x, [0, 1], [-1, 3], [1, 1], opts=options("StridedSlice"))
    g.node("SPLIT", [1, x], [x.type] * 2, options("Split", numSplits=2))


@case("float32 int32")
def ranges(g: Graph) -> None:
    kind = Type(g.numbers)
    for start, limit, step in ((-4, 12, 3), (5, -2, -2)):
        g.op("RANGE", g.given(start, kind), g.given(limit, kind), g.constant(step, kind))


@case(ALL)
def joining(g: Graph) -> None:
    x, y = g.input(2, 3, 4), g.input(2, 3, 4)
    for axis in (0, -1):
        g.op("CONCATENATION", x, y, x, opts=options("Concatenation", axis=axis))
        g.op("PACK", x, y, opts=options("Pack", valuesCount=2, axis=axis))
    g.node("SPLIT", [-1, x], [x.type] * 2, options("Split", numSplits=2))
    g.node("SPLIT_V", [x, [1, -1, 1], 2], [x.type] * 3, options("SplitV", numSplits=3))
    g.node("UNPACK", [x], [x.type] * 3, options("Unpack", num=3, axis=-2))


@case("uint8")
def joining_scales(g: Graph) -> None:
    parts = g.input(2, 5), g.input(2, 3, low=-1, high=1)
    g.op("CONCATENATION", *parts, opts=options("Concatenation", axis=1), to=g.covering(-4, 4))


@case(ALL)
def slices(g: Graph) -> None:
    x = g.input(4, 5, 6)
    g.op("SLICE", x, [1, 0, 2], [2, -1, 3])
    for begin, end, strides, masks in (
        ([0, 1, 2], [3, 5, 100], [2, 1, 3], {}),
        ([-1, 3, 0], [0, -5, 0], [-1, -2, -1], {"beginMask": 4, "endMask": 4}),
        ([1, -2, 0], [2, -1, 4], [1, 1, 1], {"shrinkAxisMask": 3}),
        ([0, 1], [0, 4], [1, 2], {"ellipsisMask": 1}),
        (
            [1, 0, 0, 2],
            [3, 0, 0, 3],
            [1, 1, 1, 1],
            {"newAxisMask": 2, "ellipsisMask": 4, "shrinkAxisMask": 8},
        ),
        ([1, 1, 2], [2, 3, 2], [1, 1, 1], {"offset": True}),
    ):
        g.op("STRIDED_SLICE", x, begin, end, strides, opts=options("StridedSlice", **masks))


@case()
def computed_slices(g: Graph) -> None:
    x = g.input(4, 5)
    g.op("SLICE", x, g.given([1, 2]), g.given([2, -1]))
    g.op("STRIDED_SLICE", x, g.given([1, 0]), g.given([3, 4]), [1, 2], opts=options("StridedSlice"))
    g.op("PAD", x, g.given([[1, 0], [2, 1]]))


@case(ALL)
def padding(g: Graph) -> None:
    x, amounts = g.input(1, 3, 4, 2), [[0, 0], [2, 1], [1, 3], [0, 1]]
    g.op("PAD", x, amounts)
    g.op("PADV2", x, np.array(amounts, np.int64), g.constant([2.0], x.type))
    for mode in (0, 1):
        g.op("MIRROR_PAD", x, amounts, opts=options("MirrorPad", mode=mode))


@case("float32 int8 uint8")
def blocks(g: Graph) -> None:
    x = g.input(2, 4, 6, 8)
    g.op("DEPTH_TO_SPACE", x, opts=options("DepthToSpace", blockSize=2))
    g.op("SPACE_TO_DEPTH", x, opts=options("SpaceToDepth", blockSize=2))
    g.op("SPACE_TO_BATCH_ND", x, [3, 2], [[1, 1], [0, 2]])
    g.op("SPACE_TO_BATCH_ND", g.input(1, 5, 2), [2], [[1, 2]])
    g.op("BATCH_TO_SPACE_ND", g.input(6, 2, 3, 2), [3, 2], [[1, 0], [1, 2]])


@case(ALL)
def gathering(g: Graph) -> None:
    x, indices = g.input(2, 4, 5), g.given([[3, 0, 1], [2, 2, 0]])
    for axis, batch in ((1, 0), (-1, 0), (1, 1), (2, 1), (2, -1)):
        g.op("GATHER", x, indices, opts=options("Gather", axis=axis, batchDims=batch))
    g.op("GATHER", x, np.array(1, np.int64), opts=options("Gather"))
    g.op("GATHER_ND", x, g.given([[1, 3], [0, 2], [1, 0]]))
    g.op("SELECT_V2", g.given(g.normal(4, 1) > 0), x, g.input(5), to=x.type)
    g.op("SELECT", g.given([True, False]), x, g.input(2, 4, 5), to=x.type)
    g.op("SELECT", g.given(g.normal(2, 4, 5) > 0), x, g.input(2, 4, 5), to=x.type)


@case()
def strings(g: Graph) -> None:
    g.op("GATHER", g.constant(["cat", "", "Straße"]), g.given([2, 0, 1, 2]), opts=options("Gather"))
    g.op("RESHAPE", g.given(["a", "bc"]), [2, 1])


@case()
def string_comparisons(g: Graph) -> None:
    for name in ("EQUAL", "NOT_EQUAL"):
        g.op(name, g.given(["a", "bc", "A"]), ["a"], to="bool")


@case("float32 int8 uint8 int32")
def ranking(g: Graph) -> None:
    x = g.input(3, 9)
    for k in (1, 4):
        g.node("TOPK_V2", [x, k], [x.type, "int32"])


@case("float32 int32")
def placing(g: Graph) -> None:
    kind, x = Type(g.numbers), g.input(4, 3)
    g.op("SCATTER_ND", g.given([[3], [0], [3], [1]]), x, [5, 3], to=kind)
    on, off = g.constant(5, kind), g.constant(-1, kind)
    for axis in (-1, 0, 1):
        g.op("ONE_HOT", g.given([[0, 3], [-1, 4]]), 4, on, off, opts=options("OneHot", axis=axis), to=kind)
    opts = options("SparseToDense")
    g.op("SPARSE_TO_DENSE", g.given([[0, 1], [2, 0]]), [3, 2], g.input(2), off, opts=opts, to=kind)
    g.op("SPARSE_TO_DENSE", g.given([1, 4]), [6], on, off, opts=opts, to=kind)
    g.op("MATRIX_DIAG", x)
    g.op("MATRIX_SET_DIAG", x, g.input(3))
    g.op("MATRIX_SET_DIAG", g.input(2, 2, 4), g.input(2, 2))
    for starts in ([1, 1], [9, -2]):
        g.op("DYNAMIC_UPDATE_SLICE", g.input(4, 3), g.input(2, 2), g.given(starts))
    g.op("DYNAMIC_UPDATE_SLICE", g.input(4, 3), g.input(1, 3), g.given([2, 0]))


@case("float32 int32")
def segments(g: Graph) -> None:
    x, ids = g.input(5, 2), g.given([2, 0, -1, 2, 0])
    for reduction in ("MAX", "MIN", "PROD", "SUM"):
        g.op(f"UNSORTED_SEGMENT_{reduction}", x, ids, [3] if reduction in ("PROD", "SUM") else 4)


@case()
def sorted_segments(g: Graph) -> None:
    g.op("SEGMENT_SUM", g.input(5, 2), g.given([0, 0, 1, 2, 2]))


@case()
def true_positions(g: Graph) -> None:
    g.op("WHERE", g.given(g.normal(3, 4) > 0), to="int64")
    g.op("WHERE", g.given([0.0, 1.5, -2, 0]), to="int64")


@case("float32 int32")
def distinct(g: Graph) -> None:
    x = g.given([7, 1, 7, 4, 4, -2, 1, 9], Type(g.numbers))
    g.node("UNIQUE", [x], [x.type, "int32"], options("Unique"))
    g.node("UNIQUE", [x], [x.type, "int64"], options("Unique", idxOutType=4))


@case()
def reversed_sequences(g: Graph) -> None:
    x, lengths = g.input(3, 4, 3), g.given([3, 1, 2])
    for time, batch in ((1, 0), (0, 2)):
        g.op("REVERSE_SEQUENCE", x, lengths, opts=options("ReverseSequence", seqDim=time, batchDim=batch))


@case()
def fourier(g: Graph) -> None:
    for shape, lengths in (((3, 1, 16), [1, 16]), ((2, 1, 1, 12), [1, 16]), ((2, 5, 9), [4, 8])):
        spectrum = g.op("RFFT2D", g.input(*shape), lengths, to="complex64")
        for name in ("REAL", "IMAG", "CAST"):
            g.op(name, spectrum, to="float32")
        g.op("COMPLEX_ABS", g.op("RESHAPE", spectrum, [-1]), to="float32")
