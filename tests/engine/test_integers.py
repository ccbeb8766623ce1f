"""Integer sums are exact on every processor. Without VNNI, ONNX Runtime's own would saturate."""

import os
import re

import integer_cases as cases
import numpy as np
import onnx
import pytest
from integer_cases import MICROSOFT, S8, U8, Layer, Whole, scale
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_opkernel_def

from support.graphs import modelet, record, reference, save, verdict
from support.processor import HAS_VNNI, IS_X86, needs
from support.programs import program

DEBUG = os.environ | {"MODELET_LOG": "modelet=debug"}


def check(path, whole, engine="onnxruntime", prefix=()):
    answers = record(path.parent, whole.inputs, whole.answers)
    return modelet("check", path, answers, "--engine", engine, "--tolerance=1e-6", env=DEBUG, prefix=prefix)


def made_unsigned(done) -> int:
    found = re.search(r"made signed operands unsigned.*count\D*(\d+)", done.stderr)
    return int(found[1]) if found else 0


def assert_exact(done, is_rewritten=IS_X86 and not HAS_VNNI):
    assert done.returncode == 0, done.stderr
    assert (made_unsigned(done) > 0) == is_rewritten


@pytest.fixture
def without_vnni():
    """A command prefix for a processor with AVX2 and no VNNI: this one, or else an emulated one."""
    needs(IS_X86, "x86")
    return emulated() if HAS_VNNI else []


def emulated():
    return [program("qemu-x86_64"), "-cpu", "Haswell"]


@pytest.mark.parametrize("form", cases.FORMS, ids=lambda form: form.__name__)
def test_every_operator_is_exact_in_every_signedness(form, tmp_path):
    whole = Whole.of(cases.layers())
    assert_exact(check(save(tmp_path, form(whole)), whole))


@pytest.mark.parametrize("form", [cases.shared_constants, cases.inputs], ids=lambda form: form.__name__)
def test_they_are_exact_on_an_emulated_processor_without_vnni(form, tmp_path):
    needs(IS_X86, "x86")
    whole = Whole.of(cases.layers())
    assert_exact(check(save(tmp_path, form(whole)), whole, prefix=emulated()), is_rewritten=True)


@pytest.mark.parametrize(
    "form",
    [cases.initializers, cases.constant_nodes, cases.constants_of_a_subgraph],
    ids=lambda f: f.__name__,
)
def test_they_are_exact_from_external_data(form, tmp_path):
    large = Layer("large")
    x, w = large.bytes(U8, 2, 512), large.bytes(S8, 512, 256)
    large.add("MatMulInteger", large.input(x), w)
    large.answer = x.astype("int32") @ w
    whole, path = Whole.of([*cases.layers(), large]), tmp_path / "model.onnx"
    onnx.save(form(whole), path, save_as_external_data=True, size_threshold=0, convert_attribute=True)
    assert_exact(check(path, whole))


@pytest.mark.parametrize("form", [cases.initializers, cases.inputs], ids=lambda form: form.__name__)
def test_tract_is_exact_or_names_what_it_refuses(form, tmp_path):
    right, wrong = set(), []
    for layer in cases.layers():
        whole = Whole.of([layer])
        done = check(save(tmp_path, form(whole)), whole, "tract")
        operators = {node.op_type for node in layer.nodes}
        if verdict(done) == "right":
            right |= operators
        elif verdict(done) != "refused" or not any(name in done.stderr for name in operators):
            wrong.append(f"{layer.name}: {done.stderr}")
    assert not wrong, "".join(wrong)
    assert right >= {"MatMulInteger", "QLinearMatMul"}


def test_weights_of_seven_bits_stay_on_the_faster_signed_kernel(without_vnni, tmp_path):
    for largest, is_rewritten in (64, False), (65, True):
        layer, x, w = Layer("layer"), np.full((4, 64), 255, U8), np.full((64, 16), -largest, S8)
        layer.add("MatMulInteger", layer.input(x), layer.add("Identity", w))
        layer.answer = x.astype("int32") @ w
        whole = Whole.of([layer])
        assert_exact(
            check(save(tmp_path, cases.initializers(whole)), whole, prefix=without_vnni), is_rewritten
        )


def test_float_weights_that_the_library_quantizes_do_not_saturate(without_vnni, tmp_path):
    layer = Layer("layer")
    w = layer.bytes(S8, 16, 8, 3, 3) * scale(-6)
    cases.requantized(layer, layer.add("Conv", cases.activations(layer, U8, 1, 8, 5, 5), w), U8, 1)
    [layer.answer] = reference(layer.model(), layer.inputs).values()
    whole = Whole.of([layer])
    assert_exact(check(save(tmp_path, cases.initializers(whole)), whole, prefix=without_vnni), False)


def of_unknown_type(layer, value):
    return layer.add("SequenceAt", layer.add("SequenceConstruct", layer.input(value)), np.int64(0))


def test_a_product_of_bytes_of_unknown_type_is_refused_by_name(without_vnni, tmp_path):
    layer = Layer("layer")
    x, w = layer.bytes(U8, 4, 64), layer.bytes(S8, 64, 16)
    layer.add("MatMulInteger", layer.input(x), of_unknown_type(layer, w), name="dense")
    layer.answer = x.astype("int32") @ w
    whole = Whole.of([layer])
    model = cases.initializers(whole)
    assert 'MatMulInteger (at "dense")' in check(save(tmp_path, model), whole, prefix=without_vnni).stderr
    advised = onnx.shape_inference.infer_shapes(model)
    assert_exact(check(save(tmp_path, advised), whole, prefix=without_vnni), is_rewritten=True)


def test_dequantized_bytes_of_unknown_type_are_multiplied_as_floats(without_vnni, tmp_path):
    layer = Layer("layer")
    x, w = layer.bytes(U8, 4, 64), layer.bytes(S8, 64, 16)
    left = layer.add("DequantizeLinear", layer.input(x), scale(0))
    layer.add("MatMul", left, layer.add("DequantizeLinear", of_unknown_type(layer, w), scale(0)))
    layer.answer = x.astype("f") @ w
    whole = Whole.of([layer])
    assert_exact(check(save(tmp_path, cases.initializers(whole)), whole, prefix=without_vnni), False)


def test_a_function_that_calls_itself_is_refused(without_vnni, tmp_path):
    whole = Whole.of(cases.layers()[:1])
    model = cases.arguments_of_a_function(whole)
    model.functions[1].node[0].op_type = "outer"
    assert "call each other without end" in check(save(tmp_path, model), whole, prefix=without_vnni).stderr


def test_operators_with_kernels_of_their_own_do_not_saturate(without_vnni, tmp_path):
    chosen = []
    for bits, block, rows in [(b, k, m) for b in (2, 4, 8) for k in (16, 32, 128) for m in (1, 8)]:
        chosen.append(layer := Layer(f"{bits}-{block}-{rows}"))
        # At this accuracy level each block of `x` is quantized to 127 steps, which these survive.
        x, packed = layer.random.choice([-127, 127], (rows, 256)), layer.bytes(U8, 16, 256 * bits // 8)
        w = (packed[..., None] >> np.arange(0, 8, bits) & 2**bits - 1).reshape(16, 256) - 2 ** (bits - 1)
        operands = (
            layer.input(x.astype("f")),
            packed.reshape(16, 256 // block, -1),
            scale(0, 16, 256 // block),
        )
        sizes = {"K": 256, "N": 16, "bits": bits, "block_size": block}
        layer.add("MatMulNBits", *operands, accuracy_level=4, domain=MICROSOFT, **sizes)
        layer.answer = (x @ w.T).astype("f")
    chosen.append(layer := Layer("16"))
    x, w = (layer.random.integers(-4000, 4000, shape, "int16") for shape in [(4, 64), (64, 16)])
    layer.add("MatMulInteger16", layer.input(x), w, domain=MICROSOFT)
    layer.answer = x.astype("int32") @ w
    whole = Whole.of(chosen)
    assert_exact(check(save(tmp_path, cases.initializers(whole)), whole, prefix=without_vnni), False)


# These move or dequantize bytes, or combine them one by one in wider numbers.
SUM_NO_PRODUCTS_OF_BYTES = {
    *("GatherBlockQuantized", "GatherPacked", "MatMulBnb4", "MatMulFpQ4", "NhwcMaxPool"),
    *("QLinearAdd", "QLinearLeakyRelu", "QLinearMul", "QLinearSigmoid", "QLinearSoftmax", "QLinearWhere"),
}
OWN_KERNELS = {"GroupQueryAttention", "MatMulNBits", "QMoE"}


def test_the_library_has_no_operator_for_bytes_that_is_not_accounted_for():
    """Fails when a new release brings one, which src/engine/onnxruntime/unsigned may have to learn."""
    for_bytes = {
        kernel.op_name
        for kernel in get_all_opkernel_def()
        if kernel.domain == MICROSOFT
        for types in kernel.type_constraints.values()
        if {"tensor(int8)", "tensor(uint8)"} & set(types) and "tensor(string)" not in types
    }
    tested = {node.op_type for layer in cases.layers() for node in layer.nodes}
    assert for_bytes - tested == SUM_NO_PRODUCTS_OF_BYTES | OWN_KERNELS
