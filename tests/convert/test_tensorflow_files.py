"""Signatures, versions, outputs and checkpoints."""

import copy
import shutil
from pathlib import Path

import pytest
import recorded
import wire
from recorded import convert, interface, modelet, refusal

CASES = {case.name: case for case in recorded.cases(Path(__file__).parent / "tensorflow")}


@pytest.fixture
def unpack(tmp_path):
    return lambda name: CASES[name].unpack(tmp_path / name)


def edit(file: Path, old: bytes, new: bytes):
    content = file.read_bytes()
    assert old in content and len(old) == len(new)
    file.write_bytes(content.replace(old, new))


def set_signatures(model: Path, **outputs_by_signature: list[bytes]):
    """Replaces serving_default with copies that keep only the given outputs."""
    file = model / "saved_model.pb"
    saved = wire.Field(0, wire.BYTES, wire.decode(file.read_bytes()))
    (meta,) = saved.all(2)
    (default,) = [entry for entry in meta.all(5) if entry.value[0].value == b"serving_default"]
    meta.value.remove(default)
    for name, outputs in outputs_by_signature.items():
        key, signature = (entry := copy.deepcopy(default)).value
        key.value = name.encode()
        signature.value = [f for f in signature.value if f.number != 2 or f.value[0].value in outputs]
        meta.value.append(entry)
    file.write_bytes(wire.encode(saved.value))


def test_the_signature_is_the_one_named_or_the_default(unpack):
    model = unpack("gelu.v2")
    set_signatures(model, serving_default=[b"y0"], other=[b"y1", b"y2"])
    assert interface(convert(model)) == (["x0"], ["y0"])
    assert interface(convert(model, "--signature=other")) == (["x0"], ["y1", "y2"])
    assert interface(convert(model, "--signature=other", "--output=y2")) == (["x0"], ["y2"])
    assert 'no signature "third"; choose one of "other", "serving_default"' in refusal(
        model, "--signature=third"
    )
    assert 'no output "y1"; it has "y0"' in refusal(model, "--output=y1")


def test_an_only_signature_needs_no_naming(unpack):
    model = unpack("gelu.v2")
    set_signatures(model, predict=[b"y1"])
    assert interface(convert(model)) == (["x0"], ["y1"])


@pytest.mark.parametrize(
    ("signatures", "advice"),
    [({"a": [b"y0"], "b": [b"y1"]}, 'choose one of "a", "b"'), ({}, "save it again")],
)
def test_no_signature_is_guessed(unpack, signatures, advice):
    model = unpack("gelu.v2")
    set_signatures(model, **signatures)
    assert advice in refusal(model)


def test_the_highest_complete_version_is_served_and_digested(unpack, tmp_path):
    versions, newest = tmp_path / "versions", unpack("weights.v2")
    shutil.copytree(unpack("gelu.v2"), versions / "9")
    shutil.copytree(newest, versions / "10")
    (versions / "11/variables").mkdir(parents=True)
    check = modelet("check", versions, recorded.calls(newest)[0])
    assert check.returncode == 0, check.stderr

    def digest():
        return next(
            line for line in modelet("inspect", versions).stdout.splitlines() if "sha256" in line.lower()
        )

    before = digest()
    shutil.rmtree(versions / "9")
    assert digest() == before
    shutil.copytree(unpack("gelu.v2"), versions / "12")
    assert digest() != before


@pytest.mark.parametrize(
    ("name", "inputs", "outputs"),
    [
        ("gelu.v1", ["x0"], ["y0", "y1", "y2"]),
        ("while.v1", ["x0", "x1"], ["y0", "y1"]),
        ("cond_nested.v1", ["x0"], ["y0", "y1", "y2"]),
    ],
)
def test_a_frozen_graph_answers_with_its_ends(unpack, name, inputs, outputs):
    assert interface(convert(unpack(name))) == (inputs, outputs)


def test_a_frozen_graph_takes_only_what_the_chosen_outputs_need(unpack):
    assert interface(convert(unpack("range.v1"), "--output=y2")) == ([], ["y2"])
    assert interface(convert(unpack("top_k.v1"), "--output=TopKV2:1")) == (["x0"], ["TopKV2:1"])
    assert 'no node "y9"; it ends in "y0", "y1", "y2"' in refusal(unpack("gelu.v1"), "--output=y9")
    assert "has no signatures" in refusal(unpack("gelu.v1"), "--signature=predict")


def test_an_unsupported_operator_that_no_output_needs_does_no_harm(unpack):
    model = unpack("gelu.v1")
    edit(model, b"\x12\x04Tanh", b"\x12\x04Tang")
    assert "Tang" in refusal(model)
    assert interface(convert(model, "--output=y0")) == (["x0"], ["y0"])


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        (b"dilations", b"dilutions", 'Conv2D with the attribute "dilutions"'),
        (b"SAME", b"FULL", 'padding "FULL"'),
    ],
)
def test_an_attribute_that_is_not_understood_is_refused(unpack, old, new, said):
    model = unpack("conv.v1")
    edit(model, old, new)
    assert said in refusal(model)


def flip_a_bit(file: Path):
    content = bytearray(file.read_bytes())
    content[5] ^= 1
    file.write_bytes(content)


def truncate(file: Path):
    file.write_bytes(file.read_bytes()[:20])


@pytest.mark.parametrize(
    ("file", "damage", "said"),
    [
        ("variables/variables.data-00000-of-00001", flip_a_bit, "fails its checksum"),
        ("variables/variables.data-00000-of-00001", truncate, "is truncated"),
        ("variables/variables.data-00000-of-00001", Path.unlink, "is missing"),
        ("variables/variables.index", flip_a_bit, "fails its checksum"),
        ("variables/variables.index", truncate, "is truncated"),
        ("variables", shutil.rmtree, "needs its variables folder"),
        ("saved_model.pb", truncate, "damaged"),
    ],
)
def test_a_damaged_saved_model_is_named_as_such(unpack, file, damage, said):
    model = unpack("weights.v2")
    damage(model / file)
    assert said in refusal(model)


def test_an_asset_is_never_read_from_outside_the_assets_folder(unpack):
    model = unpack("vocabulary.v2")
    edit(model / "saved_model.pb", b"vocabulary.txt", b"../private.txt")
    (model / "assets/vocabulary.txt").rename(model / "private.txt")
    assert "assets/private.txt" in refusal(model)


def test_a_vocabulary_gives_the_same_answers_with_any_line_ending(unpack):
    model = unpack("vocabulary.v2")
    file = model / "assets/vocabulary.txt"
    file.write_bytes(file.read_bytes().replace(b"\r", b"").rstrip())
    recorded.run_on_onnxruntime(convert(model))
