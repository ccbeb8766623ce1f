"""modelet's own convolutions, against ONNX Runtime's.

Tests of their answers run once for each kind of vector that the processor has.
"""

import json
import re
from contextlib import contextmanager

import numpy as np
import pytest
from onnx import TensorProto, helper

from support.graphs import build, declared, modelet, record, reference, save
from support.processor import FLAGS, HAS_AVX512_VNNI, HAS_VNNI, needs
from support.serving import Server, replace

HAS_AVX2 = {"avx2", "fma"} <= FLAGS
# For each kind of vector: the setting that chooses it, and whether this processor has it.
VECTORS = {"avx512": ("auto", HAS_AVX512_VNNI), "avx2": ("avx2", HAS_AVX2)}
DEBUG = ["env", "MODELET_LOG=modelet=debug"]

on_each = pytest.mark.parametrize("vectors", VECTORS)


class Network:
    datatype = "f"

    def __init__(self, seed=0):
        self.chance = np.random.default_rng(seed)
        self.nodes, self.constants, self.channels = [], {}, {"x": 3}

    def add(self, operator, source, *others, channels=None, **attributes):
        name = f"v{len(self.nodes)}"
        operands = [other if isinstance(other, str) else self.constant(other) for other in others]
        self.nodes.append(helper.make_node(operator, [source, *operands], [name], **attributes))
        self.channels[name] = channels or self.channels[source]
        return name

    def constant(self, value):
        is_whole = isinstance(value, np.ndarray | np.integer) and value.dtype.kind in "iu"
        self.constants[name := f"c{len(self.constants)}"] = np.asarray(value, None if is_whole else "f")
        return name

    def conv(self, source, channels=None, kernel=(1, 1), bias=True, **attributes):
        """Depthwise, unless it is given a number of channels."""
        inputs = self.channels[source]
        shape = (channels, inputs, *kernel) if channels else (inputs, 1, *kernel)
        operator, *operands, offsets = self.convolution(shape)
        operands += [offsets] if bias else []
        attributes.setdefault("pads", [size // 2 for size in kernel] * 2)
        group = 1 if channels else inputs
        return self.add(operator, source, *operands, channels=channels, group=group, **attributes)

    def convolution(self, shape):
        weights = self.chance.normal(size=shape) * (2 / np.prod(shape[1:])) ** 0.5
        return "Conv", weights, self.chance.normal(size=shape[0]) / 4

    def activated(self, source):
        return self.add("Relu", source) if self.chance.integers(2) else self.add("Clip", source, -0.5, 2)

    def block(self, source, wide, narrow, kernel=(3, 3), **attributes):
        widened = self.add("Clip", self.conv(source, wide), 0, 3)
        return self.conv(self.add("Clip", self.conv(widened, None, kernel, **attributes), 0, 3), narrow)

    def blocks(self, source, count=3):
        for _ in range(count):
            source = self.add("Add", source, self.block(source, 48, self.channels[source]))
        return source

    def model(self, *outputs):
        x, *outputs = (declared(name, np.zeros(0, self.datatype), [None] * 4) for name in ("x", *outputs))
        return build(self.nodes, [x], outputs, self.constants)

    def images(self, count, height, width):
        return self.chance.normal(size=(count, 3, height, width)).astype("f")


class QuantizedNetwork(Network):
    datatype = "uint8"

    def convolution(self, shape):
        """With weights of either type, and with one scale or one for each channel."""
        kind, middle = [("int8", 0), ("uint8", 128)][self.chance.integers(2)]
        weights = (self.chance.integers(-128, 128, shape) + middle).astype(kind)
        scales = (
            self.chance.uniform(0.005, 0.02, self.chance.choice([1, shape[0]])) / np.prod(shape[1:]) ** 0.5
        )
        zero_in, zero_out = self.chance.integers(90, 170, 2).astype("uint8")
        operands = [0.03, zero_in, weights, scales, np.full(scales.shape, middle, kind), 0.021, zero_out]
        return "QLinearConv", *operands, self.chance.integers(-3000, 3000, shape[0]).astype("int32")

    def activated(self, source):
        return source

    def images(self, count, height, width):
        return self.chance.integers(0, 256, (count, 3, height, width)).astype("uint8")


def chains_in(log: str) -> list[str]:
    """The kind of vector of each set of chains that was installed."""
    return re.findall(r"in chains, with (\w+)", log)


@contextmanager
def serve(folder, model, vectors, threads=1, in_chains=True):
    setting, is_present = VECTORS[vectors]
    needs(is_present, f"{vectors}, so those chains did not run")
    flags = ["--name=m", "--engine=onnxruntime", f"--convolutions={setting}", f"--threads={threads}"]
    with Server(save(folder, model), *flags, prefix=DEBUG) as server:
        server.serving()
        assert set(chains_in(server.log)) == ({vectors} if in_chains else set())
        yield server


def ask(server, x):
    datatype = "UINT8" if x.dtype == "uint8" else "FP32"
    tensor = {"name": "x", "datatype": datatype, "shape": x.shape, "data": x.ravel().tolist()}
    return server.infer("m", {"inputs": [tensor]})


def assert_same(server, model, x):
    """Floats may differ by rounding, and bytes not at all."""
    reply, expected = ask(server, x), reference(model, {"x": x})
    assert reply.status == 200, reply.body
    for output, wanted in zip(reply.json["outputs"], expected.values(), strict=True):
        got = np.array(output["data"], x.dtype).reshape(output["shape"])
        np.testing.assert_allclose(got, wanted, rtol=0, atol=2e-5 * np.nanmax(np.abs(wanted)), strict=True)


@on_each
@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("kind", [Network, QuantizedNetwork])
def test_networks_of_any_kernels_strides_pads_and_channels(kind, seed, vectors, tmp_path):
    net = kind(seed)

    def window():
        kernel = net.chance.integers(1, 6, 2).tolist()
        before = [int(net.chance.integers(size)) for size in kernel]
        after = [
            int(net.chance.integers(size - 1 - pad, size)) for size, pad in zip(kernel, before, strict=True)
        ]
        strides = net.chance.choice([1, 1, 1, 2, 3], 2).tolist()
        return {"kernel": kernel, "pads": before + after, "strides": strides, "bias": seed % 3 > 0}

    def channels():
        return int(net.chance.integers(2, 120))

    value, outputs = "x", []
    for _ in range(3):
        value = net.activated(net.conv(value, channels(), **window()))
        value = net.activated(net.conv(value, **window()))
        value = net.conv(value, channels(), **(window() if seed % 2 else {}))
        outputs.append(value)
    model = net.model(*outputs)
    with serve(tmp_path, model, vectors, threads=1 + seed % 4) as server:
        for count, height, width in (1, 61, 47), (3, 9, 14), (1, 1, 1), (1, 23, 5):
            assert_same(server, model, net.images(count, height, width))


@on_each
@pytest.mark.parametrize("threads", [1, 3])
def test_residual_blocks_over_an_image_of_many_bands(threads, vectors, tmp_path):
    net = Network()
    stem = net.conv("x", 24, (3, 3), strides=[2, 2], pads=[0, 0, 1, 1])
    summed = net.add("Relu", net.add("Add", net.block(stem, 144, 24, (5, 5)), stem))
    model = net.model(net.conv(net.blocks(summed), 2))
    with serve(tmp_path, model, vectors, threads) as server:
        assert_same(server, model, net.images(1, 90, 130))
        assert_same(server, model, net.images(2, 6, 700))


@on_each
def test_what_only_looks_like_a_part_of_a_chain_is_left_alone(vectors, tmp_path):
    net = Network()
    value = net.blocks(net.conv("x", 8), 16)
    clipped_first = net.add("Add", value, net.add("Relu", net.block(value, 16, 8)))
    broadcast = net.add("Add", value, net.block(value, 16, 1))
    shrunk = net.add("Add", value, net.block(value, 16, 8, pads=[0, 1, 0, 1]))
    twice = net.add("Add", value, net.add("Add", value, net.block(value, 16, 8)))
    after_sum = net.conv(net.add("Add", value, net.conv(value, None, (3, 3))), 8)
    clipped_twice = net.add("Clip", net.add("Relu", net.conv(value, 8)), -1, 1)
    dilated = net.block(value, 16, 8, dilations=[2, 2], pads=[2] * 4)
    inner = net.conv(value, 16)
    ends = [clipped_first, broadcast, shrunk, twice, after_sum, clipped_twice, dilated]
    model = net.model(*ends, inner, net.add("Relu", inner))
    with serve(tmp_path, model, vectors) as server:
        assert_same(server, model, net.images(1, 3, 10))


@on_each
def test_nan_spreads_as_far_as_in_the_library_and_a_misfit_is_refused(vectors, tmp_path):
    net = Network()
    model = net.model(net.blocks(net.conv("x", 8, (3, 3), pads=[0] * 4)))
    with serve(tmp_path, model, vectors) as server:
        x = net.images(1, 16, 16)
        x[0, 1, 2, 3] = np.nan
        assert_same(server, model, x)
        for shape in (1, 4, 8, 8), (1, 3, 2, 8), (1, 3, 8, 0):
            assert ask(server, np.zeros(shape)).status == 400
        assert_same(server, model, net.images(1, 16, 16))


@on_each
def test_the_library_keeps_a_network_whose_chains_would_be_short(vectors, tmp_path):
    net = Network()
    value = net.conv("x", 8)
    for _ in range(4):
        value = net.add("Sigmoid", net.block(value, 16, 8))
    model = net.model(value)
    with serve(tmp_path, model, vectors, in_chains=False) as server:
        assert_same(server, model, net.images(1, 8, 8))


@pytest.mark.parametrize("axes", [[2, 3, 0, 1], [-2, -1]])
@pytest.mark.parametrize("operator", ["Pad", "Resize"])
def test_no_transpose_is_moved_past_an_operator_that_names_its_axes(operator, axes, tmp_path):
    net = Network()
    value = net.add("Transpose", net.blocks(net.conv("x", 8)), perm=[0, 1, 3, 2])
    if operator == "Pad":
        pads = [1] + [0] * len(axes) + [2] + [0] * (len(axes) - 2)
        value = net.add("Pad", value, np.array(pads), "", np.array(axes))
    else:
        value = net.add("Resize", value, "", [2, 3, 1, 1][: len(axes)], axes=axes)
    model = net.model(net.blocks(net.add("Transpose", value, perm=[0, 1, 3, 2])))
    with Server(save(tmp_path, model), "--name=m", "--engine=onnxruntime", prefix=DEBUG) as server:
        assert_same(server.serving(), model, net.images(1, 8, 8))
        assert not chains_in(server.log)


def uniform_network(weight):
    """Quantized blocks in which every weight is `weight`."""
    net = QuantizedNetwork()

    def convolution(shape):
        scale = 0.75 / np.prod(shape[1:]) / abs(weight)
        zeros = np.uint8(0), np.int8(0), np.uint8(255 if weight < 0 else 0)
        operands = [1, zeros[0], np.full(shape, weight, "int8"), scale, zeros[1], 1, zeros[2]]
        return "QLinearConv", *operands, np.zeros(shape[0], "int32")

    net.convolution = convolution
    return net, net.conv(net.conv(net.conv("x", 32), None, (3, 3)), 8)


@on_each
@pytest.mark.parametrize("weight", [-128, 127])
def test_the_largest_products_do_not_saturate(weight, vectors, tmp_path):
    net, output = uniform_network(weight)
    model = net.model(output)
    with serve(tmp_path, model, vectors) as server:
        assert_same(server, model, np.full((1, 3, 5, 5), 255, "uint8"))


@on_each
def test_a_type_that_only_the_models_hints_give_is_still_known_beside_chains(vectors, tmp_path):
    net, value = uniform_network(127)
    weights = net.add("SequenceConstruct", net.constant(np.full((4, 2), 127, "int8")), channels=1)
    weights = net.add("SequenceAt", weights, np.int64(0))
    product = net.add("MatMulInteger", value, weights)
    model = net.model(net.add("Cast", net.add("Div", product, np.int32(512)), to=TensorProto.UINT8))
    model.graph.value_info.append(helper.make_tensor_value_info(weights, TensorProto.INT8, [4, 2]))
    with serve(tmp_path, model, vectors) as server:
        assert_same(server, model, net.images(1, 4, 4))


def clipped_blocks():
    net = Network()
    return net, net.blocks(net.conv("x", 8))


def relu_blocks():
    net, output = clipped_blocks()
    for node in net.nodes:
        if node.op_type == "Clip":
            node.CopyFrom(helper.make_node("Relu", node.input[:1], node.output))
    return net, output


@pytest.mark.parametrize(
    ("network", "gains_with_avx2"),
    [
        pytest.param(clipped_blocks, True, id="clip"),
        pytest.param(relu_blocks, False, id="relu"),
        pytest.param(lambda: uniform_network(65), not HAS_VNNI, id="8 bits"),
        pytest.param(lambda: uniform_network(64), False, id="7 bits"),
    ],
)
def test_auto_uses_chains_only_where_they_gain_and_none_never_does(network, gains_with_avx2, tmp_path):
    net, output = network()
    model, inputs = net.model(output), {"x": net.images(1, 8, 8)}
    uses_avx2 = gains_with_avx2 and HAS_AVX2 and "avx512f" not in FLAGS
    by_default = {"avx512"} if HAS_AVX512_VNNI else {"avx2"} if uses_avx2 else set()
    case = save(tmp_path, model), record(tmp_path, inputs, reference(model, inputs))
    for flags, expected in ([], by_default), (["--convolutions=none"], set()):
        done = modelet("check", *case, "--engine=onnxruntime", *flags, prefix=DEBUG)
        assert done.returncode == 0, done.stderr
        assert set(chains_in(done.stderr)) == expected


def test_a_config_that_changes_only_the_setting_loads_the_model_again(tmp_path):
    needs(HAS_AVX2, "avx2")
    net, output = clipped_blocks()
    model, config = net.model(output), tmp_path / "config.json"
    entry = {"name": "m", "uri": str(save(tmp_path, model)), "engine": "onnxruntime"}

    def want(setting):
        replace(config, json.dumps({"revision": setting, "models": [entry | {"convolutions": setting}]}))

    want("none")
    with Server(f"--config={config}", f"--cache-dir={tmp_path}/cache", "--threads=1", prefix=DEBUG) as server:
        assert not chains_in(server.serving("none").log)
        want("avx2")
        assert set(chains_in(server.serving("avx2").log)) == {"avx2"}
        assert_same(server, model, net.images(1, 8, 8))
