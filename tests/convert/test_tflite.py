"""Each TFLite operator against the answers that tools/record_tflite.py recorded from LiteRT."""

import re
from pathlib import Path

import pytest
import recorded

CASES = recorded.cases(Path(__file__).parent / "tflite")

# tract may refuse these, for an operator that it lacks or a shape that depends on the inputs' values.
# It may never give a different answer.
BEYOND_TRACT = {
    "branches",
    "computed_resizing",
    "computed_slices",
    "computed_transpose_conv",
    "distinct",
    "listed_masked",
    "listed_open",
    "open_loops",
    "reversed_sequences",
    "sorted_segments",
    "tables",
    "variables_in_control_flow",
}


@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_recorded_case_is_reproduced(case, tmp_path):
    recorded.reproduce(case.unpack(tmp_path), tract_may_refuse=case.name.split(".")[0] in BEYOND_TRACT)


def test_every_supported_operator_has_a_recorded_case():
    listing = recorded.modelet("supported-operators").stdout
    supported = set(re.findall(r"`(\w+)`", listing.split("## TFLite")[1].split("## ")[0]))
    assert supported == {operator for case in CASES for operator in case.about["operators"]}
