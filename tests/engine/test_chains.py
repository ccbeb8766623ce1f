"""modelet's own convolutions, against ONNX Runtime's.

They need AVX-512 VNNI. Without it a test still checks the answers that the library gives in their place,
and then ends as skipped, saying that the chains did not run.
"""

from contextlib import contextmanager

import numpy as np
import pytest
from onnx import helper

from support.graphs import build, declared, reference, save
from support.processor import HAS_AVX512_VNNI, needs
from support.serving import Server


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


@contextmanager
def serve(folder, model, threads=1, is_about_chains=True):
    flags = ["--name=m", "--engine=onnxruntime", f"--threads={threads}"]
    with Server(save(folder, model), *flags, prefix=["env", "MODELET_LOG=modelet=debug"]) as server:
        yield server.serving()
    if is_about_chains:
        needs(HAS_AVX512_VNNI, "AVX-512 VNNI, so the chains did not run")


def ask(server, x):
    datatype = "UINT8" if x.dtype == "uint8" else "FP32"
    tensor = {"name": "x", "datatype": datatype, "shape": x.shape, "data": x.ravel().tolist()}
    return server.infer("m", {"inputs": [tensor]})


def assert_same(server, model, x, in_chains=True):
    """Floats may differ by rounding, and bytes not at all."""
    reply, expected = ask(server, x), reference(model, {"x": x})
    assert reply.status == 200, reply.body
    assert ("in chains" in server.log) == (in_chains and HAS_AVX512_VNNI)
    for output, wanted in zip(reply.json["outputs"], expected.values(), strict=True):
        got = np.array(output["data"], x.dtype).reshape(output["shape"])
        np.testing.assert_allclose(got, wanted, rtol=0, atol=2e-5 * np.nanmax(np.abs(wanted)), strict=True)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("kind", [Network, QuantizedNetwork])
def test_networks_of_any_kernels_strides_pads_and_channels(kind, seed, tmp_path):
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
    with serve(tmp_path, model, threads=1 + seed % 4) as server:
        for count, height, width in (1, 61, 47), (3, 9, 14), (1, 1, 1), (1, 23, 5):
            assert_same(server, model, net.images(count, height, width))


@pytest.mark.parametrize("threads", [1, 3])
def test_residual_blocks_over_an_image_of_many_bands(threads, tmp_path):
    net = Network()
    stem = net.conv("x", 24, (3, 3), strides=[2, 2], pads=[0, 0, 1, 1])
    summed = net.add("Relu", net.add("Add", net.block(stem, 144, 24, (5, 5)), stem))
    model = net.model(net.conv(net.blocks(summed), 2))
    with serve(tmp_path, model, threads) as server:
        assert_same(server, model, net.images(1, 90, 130))
        assert_same(server, model, net.images(2, 6, 700))


def test_what_only_looks_like_a_part_of_a_chain_is_left_alone(tmp_path):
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
    with serve(tmp_path, model) as server:
        assert_same(server, model, net.images(1, 3, 10))


def test_nan_spreads_as_far_as_in_the_library_and_a_misfit_is_refused(tmp_path):
    net = Network()
    model = net.model(net.blocks(net.conv("x", 8, (3, 3), pads=[0] * 4)))
    with serve(tmp_path, model) as server:
        x = net.images(1, 16, 16)
        x[0, 1, 2, 3] = np.nan
        assert_same(server, model, x)
        for shape in (1, 4, 8, 8), (1, 3, 2, 8), (1, 3, 8, 0):
            assert ask(server, np.zeros(shape)).status == 400
        assert_same(server, model, net.images(1, 16, 16))


def test_the_library_keeps_a_network_whose_chains_would_be_short(tmp_path):
    net = Network()
    value = net.conv("x", 8)
    for _ in range(4):
        value = net.add("Sigmoid", net.block(value, 16, 8))
    model = net.model(value)
    with serve(tmp_path, model) as server:
        assert_same(server, model, net.images(1, 8, 8), in_chains=False)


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
    with serve(tmp_path, model, is_about_chains=False) as server:
        assert_same(server, model, net.images(1, 8, 8), in_chains=False)
