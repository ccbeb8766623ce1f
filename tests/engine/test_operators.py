"""Single operators against ONNX Runtime's own Python package. tract may refuse a case, but not differ."""

import onnxruntime.capi.onnxruntime_pybind11_state as errors
import operator_cases
import pytest

from support.graphs import check, verdict, with_outputs_declared

# Loading the library takes most of a case's time, and its kernels are the reference's own.
EVERY = {"tract": 1, "onnxruntime": 16}
ALWAYS_REFUSED = {"tract": {"Compress", "ReduceLogSumExp"}, "onnxruntime": set()}


def judge(case, engine, folder):
    outputs = with_outputs_declared(case.model, case.inputs)
    return verdict(check(folder, case.model, case.inputs, outputs, engine))


FAMILIES = {family.__name__: list(family()) for family in operator_cases.FAMILIES}


@pytest.mark.parametrize("engine", EVERY)
@pytest.mark.parametrize("family", FAMILIES)
def test_an_operator_is_answered_rightly_or_refused(family, engine, tmp_path):
    operators, wrong = {"right": set(), "refused": set()}, []
    for case in FAMILIES[family][:: EVERY[engine]]:
        try:
            found = judge(case, engine, tmp_path)
        except errors.NotImplemented:  # by the reference
            continue
        if found in operators:
            operators[found].add(case.model.graph.node[-1].op_type)
        else:
            wrong.append(f"{case.name}: {found}")
    assert not wrong, "".join(wrong)
    assert operators["right"]
    assert operators["refused"] - operators["right"] <= ALWAYS_REFUSED[engine]
