"""Each TensorFlow operator against the answers that tools/record_tensorflow.py recorded."""

import re
from pathlib import Path

import pytest
import recorded

CASES = recorded.cases(Path(__file__).parent / "tensorflow")

# tract may refuse these, mostly for a shape that depends on the inputs' values. It may also refuse
# any .v1 form, in which every extent is open. It may never give a different answer.
BEYOND_TRACT = {
    "arg_extremes",
    "array_ragged",
    "array_undeclared",
    "as_string",
    "backwards_from",
    "bidirectional_masked_open",
    "checked_pad",
    "checked_segments",
    "checked_slice",
    "checked_split",
    "checked_stitch",
    "cond_nested",
    "cond_shapes",
    "cond_training_switch",
    "in_control_flow",
    "infinite_extremes",
    "infinite_segments",
    "list_overwritten",
    "log_mel",
    "loop_assertion",
    "pad_given",
    "random",
    "recurrent_long",
    "recurrent_open",
    "reshape_given",
    "resize_given",
    "reverse_sequence",
    "saved_table",
    "segments",
    "sequence_mask",
    "slice_given",
    "sparse_segments",
    "spectrum",
    "spectrum_planar",
    "speech_features",
    "split_given",
    "stitch",
    "strided_slice_given",
    "string_lookup",
    "suppression",
    "tables",
    "tabular",
    "unique",
    "vocabulary",
    "while",
    "while_growing",
    "while_long",
    "while_nested",
    "while_stopping_early",
}


@pytest.mark.parametrize("case", [case for case in CASES if not case.needs_server], ids=str)
def test_a_recorded_case_is_reproduced_or_refused_as_expected(case, tmp_path):
    model = case.unpack(tmp_path)
    if expected := case.about["refusal"]:
        message = recorded.refusal(model)
        assert [words for words in expected if words not in message] == [], message
        return
    # A frozen graph's constant ends are outputs only if they are asked for.
    outputs = recorded.side(recorded.calls(model)[0], "out") if model.is_file() else []
    name, form = case.name.split(".")
    flags = [f"--output={output}" for output in outputs]
    recorded.reproduce(model, *flags, tract_may_refuse=form == "v1" or name in BEYOND_TRACT)


def test_every_supported_operator_has_a_recorded_case():
    listing = recorded.modelet("supported-operators").stdout
    supported = set(re.findall(r"`(\w+)`", listing.split("## TensorFlow")[1]))
    answered = {name for case in CASES if not case.about["refusal"] for name in case.about["operators"]}
    assert supported and supported - answered == set()
