"""NaN, infinities and empty tensors: tract answers as ONNX Runtime does, or not at all."""

import re
from pathlib import Path

import edge_cases
import numpy as np
import onnxruntime.capi.onnxruntime_pybind11_state as errors
import pytest
from edge_cases import layer, with_inputs
from operator_cases import case, f32, normal

from support.graphs import check, modelet, reference, save, verdict, with_outputs_declared
from support.serving import Server

ENGINE = Path(__file__).parents[2] / "src/engine"
FAMILIES = {"not_finite": list(edge_cases.not_finite()), "empty": list(edge_cases.empty())}


def listed(file: str, start: str, end: str) -> set[str]:
    """The operators that a table in the source names."""
    table = (ENGINE / file).read_text().split(start)[1].split(end)[0]
    return set(re.findall(r'"(?:ai\.onnx\.ml\.)?([A-Z]\w*)"', table))


def operators(each) -> set[str]:
    return {node.op_type for node in each.model.graph.node}


def judge(each, folder) -> str | None:
    """None if the reference itself takes no such input."""
    try:
        outputs = with_outputs_declared(each.model, each.inputs)
    except (errors.Fail, errors.InvalidArgument, errors.RuntimeException):
        return None
    return verdict(check(folder, each.model, each.inputs, outputs, "tract"))


def test_every_operator_that_tract_is_allowed_has_a_case():
    listing = modelet("supported-operators").stdout.split("## tract")[1].split("## ")[0]
    allowed = set(re.findall(r"`(?:ai\.onnx\.ml\.)?(\w+)`", listing))
    assert len(allowed) > 100
    assert allowed - set().union(*map(operators, FAMILIES["not_finite"])) == set()


def test_nan_and_infinities_are_answered_rightly_or_rejected(tmp_path):
    verdicts = [(each, judge(each, tmp_path)) for each in FAMILIES["not_finite"]]
    assert [f"{each.name}: {found}" for each, found in verdicts if found not in ("right", "refused")] == []
    # Whoever left the engine to `auto` must lose nothing by it. ONNX defines no integer for NaN, though.
    tabular = listed("choice.rs", "const TABULAR", "];") - {"Cast"}
    refused = [each.name for each, found in verdicts if found == "refused" and operators(each) <= tabular]
    assert [name for name in refused if "'alpha': 0.0" not in name] == []


def test_empty_tensors_are_answered_rightly_or_rejected(tmp_path):
    verdicts = [(each.name, judge(each, tmp_path)) for each in FAMILIES["empty"]]
    assert [f"{name}: {found}" for name, found in verdicts if found not in ("right", "refused", None)] == []
    assert sum(found == "right" for _, found in verdicts) > len(verdicts) / 2


def serve(folder, each, engine):
    with_outputs_declared(each.model, each.inputs)
    return Server(save(folder, each.model), "--name=m", f"--engine={engine}")


def ask(server, x):
    data = [None if np.isnan(number) else number for number in x.ravel().tolist()]
    tensor = {"name": "x0", "datatype": "FP32", "shape": x.shape, "data": data}
    return server.serving().infer("m", {"inputs": [tensor]})


def test_a_small_network_stays_on_tract_and_a_missing_value_spoils_only_its_own_row(tmp_path):
    x = normal(3, 4)
    network = with_inputs(layer("Relu", "Sigmoid"), "any number of rows", {"x0": x})
    with serve(tmp_path, network, "auto") as server:
        whole = np.float32(ask(server, x).data).reshape(3, -1)
        x[1, 2] = np.nan
        holed = np.float32(ask(server, x).data).reshape(3, -1)
        assert server.ask("/v2/models/m").json["platform"].startswith("tract")
    assert np.isnan(holed[1]).all() and (holed[::2] == whole[::2]).all()
    np.testing.assert_allclose(holed, *reference(network.model, {"x0": x}).values(), atol=1e-5)


def test_what_tract_cannot_answer_is_the_callers_error_and_names_the_way_out(tmp_path):
    with serve(tmp_path, case("ReduceMax", f32(1, 2, 3)), "tract") as server:
        reply = ask(server, f32(1, np.nan, 3))
        assert reply.status == 400
        assert "ReduceMax was given NaN" in reply.json["error"] and "onnxruntime" in reply.json["error"]
        assert ask(server, f32(1, 5, 3)).data == [5]


@pytest.mark.parametrize(("operator", "gates"), [("GRU", 3), ("LSTM", 4), ("RNN", 1)])
def test_an_empty_sequence_or_batch_does_not_end_onnx_runtime(tmp_path, operator, gates):
    recurrent = case(
        operator, normal(3, 5, 3), normal(1, gates * 2, 3), normal(1, gates * 2, 2), hidden_size=2
    )
    x = normal(2, 1, 3)
    with serve(tmp_path, with_inputs(recurrent, "open extents", {"x0": x}), "onnxruntime") as server:
        assert {ask(server, x[:, :0]).status, ask(server, x[:0]).status} <= {200, 400}
        assert ask(server, x).status == 200
