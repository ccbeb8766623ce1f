"""scikit-learn's operators, which modelet implements for tract, against ONNX Runtime's own package."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from support.graphs import (
    ENGINES,
    ML,
    assert_answers,
    build,
    check,
    floats,
    modelet,
    save,
    with_outputs_declared,
)

FEATURES = 5
MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
CLASSES = {"classlabels_int64s": [7, 3, 5]}
TWO_CLASSES = {"classlabels_int64s": [0, 1]}


def rows(with_missing=True):
    """Whole numbers, like the thresholds, so that many comparisons are ties."""
    rng = np.random.default_rng(1)
    values = rng.integers(-2, 3, (64, FEATURES)).astype("f")
    if with_missing:
        values[rng.random(values.shape) < 0.1] = np.nan
    return {"x": values}


def forest(prefix, columns, lowest_weight=-1.0, trees=11, depth=4):
    rng = np.random.default_rng(2)
    nodes, votes = [], []
    for tree in range(trees):
        for node in range(2**depth - 1):
            if node < 2 ** (depth - 1) - 1:
                test = (str(rng.choice(MODES)), int(rng.integers(FEATURES)), float(rng.integers(-1, 2)))
                nodes.append((tree, node, *test, 2 * node + 1, 2 * node + 2, int(rng.integers(2))))
            else:
                nodes.append((tree, node, "LEAF", 0, 0.0, 0, 0, 0))
                votes += [(tree, node, c, rng.uniform(lowest_weight, 1) / trees) for c in range(columns)]
    names = "treeids nodeids modes featureids values truenodeids falsenodeids missing_value_tracks_true"
    keys = [f"nodes_{name}" for name in names.split()]
    keys += [f"{prefix}_{name}" for name in ["treeids", "nodeids", "ids", "weights"]]
    return dict(zip(keys, [*zip(*nodes, strict=True), *zip(*votes, strict=True)], strict=True))


def linear(outputs):
    rng = np.random.default_rng(3)
    return {"coefficients": rng.normal(size=outputs * FEATURES), "intercepts": rng.normal(size=outputs)}


def model_of(operator, attributes):
    results = ["label", "scores"] if operator.endswith("Classifier") else ["scores"]
    node = helper.make_node(operator, ["x"], results, domain=ML, **attributes)
    return build(
        [node], [floats("x", "rows", FEATURES)], [onnx.ValueInfoProto(name=name) for name in results]
    )


CASES = [
    ("TreeEnsembleClassifier", forest("class", 3), CLASSES),
    ("TreeEnsembleClassifier", forest("class", 3), {"classlabels_strings": ["b", "é", "a"]}),
    ("TreeEnsembleClassifier", forest("class", 3), {**CLASSES, "base_values": [0.1, 0.0, -0.2]}),
    ("TreeEnsembleClassifier", forest("class", 3), {**CLASSES, "post_transform": "SOFTMAX"}),
    ("TreeEnsembleClassifier", forest("class", 1, lowest_weight=0), TWO_CLASSES),
    ("TreeEnsembleClassifier", forest("class", 1, lowest_weight=0), {"classlabels_int64s": [4, 9]}),
    ("TreeEnsembleClassifier", forest("class", 1, lowest_weight=0), {"classlabels_strings": ["no", "yes"]}),
    ("TreeEnsembleClassifier", forest("class", 1), TWO_CLASSES),
    ("TreeEnsembleClassifier", forest("class", 1), {**TWO_CLASSES, "post_transform": "LOGISTIC"}),
    (
        "TreeEnsembleClassifier",
        forest("class", 1),
        {**TWO_CLASSES, "post_transform": "LOGISTIC", "base_values": [0.1]},
    ),
    *[
        (
            "TreeEnsembleRegressor",
            forest("target", targets),
            {"n_targets": targets, "aggregate_function": how},
        )
        for targets, how in [(1, "SUM"), (2, "AVERAGE"), (2, "MIN"), (1, "MAX")]
    ],
    ("TreeEnsembleRegressor", forest("target", 1), {"n_targets": 1, "base_values": [2.0]}),
    ("TreeEnsembleRegressor", forest("target", 1), {"n_targets": 1, "post_transform": "LOGISTIC"}),
    ("TreeEnsembleRegressor", forest("target", 2), {"n_targets": 2, "post_transform": "LOGISTIC"}),
    ("LinearClassifier", linear(3), {"classlabels_ints": [7, 3, 5], "post_transform": "SOFTMAX"}),
    ("LinearClassifier", linear(2), {"classlabels_strings": ["no", "yes"], "post_transform": "LOGISTIC"}),
    ("LinearClassifier", linear(1), {"classlabels_ints": [4, 9]}),
    ("LinearClassifier", linear(1), {"classlabels_ints": [0, 1], "post_transform": "LOGISTIC"}),
    ("LinearRegressor", linear(2), {"targets": 2}),
    *[("Normalizer", {}, {"norm": norm}) for norm in ["MAX", "L1", "L2"]],
    ("Scaler", {}, {"offset": [1.0, 2, 3, 4, 5], "scale": [0.5, 1, 2, -1, 0]}),
]


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(("operator", "weights", "options"), CASES, ids=[f"{op} {o}" for op, _, o in CASES])
def test_the_answer_is_the_reference_runtimes(operator, weights, options, engine, tmp_path):
    model, inputs = model_of(operator, weights | options), rows(with_missing=operator.startswith("Tree"))
    assert_answers(tmp_path, model, inputs, with_outputs_declared(model, inputs), engine)


def test_tract_refuses_a_tree_with_a_cycle(tmp_path):
    attributes = forest("target", 1, trees=1)
    attributes["nodes_truenodeids"] = (1, 0, *attributes["nodes_truenodeids"][2:])
    model = model_of("TreeEnsembleRegressor", {**attributes, "n_targets": 1})
    model.graph.output[0].CopyFrom(floats("scores", "rows", 1))
    done = check(tmp_path, model, rows(), {"scores": np.zeros((64, 1), "f")}, "tract")
    assert done.returncode == 1
    assert "cycle" in done.stderr


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("labels", "key_type", "shown"),
    [
        ({"classlabels_strings": ["pear", "apple", "fig"]}, TensorProto.STRING, '["apple", "fig", "pear"]'),
        ({"classlabels_int64s": [10, 2, 9]}, TensorProto.INT64, '["2", "9", "10"]'),
    ],
)
def test_zipmap_is_a_matrix_with_its_columns_in_key_order(labels, key_type, shown, engine, tmp_path):
    one_map = helper.make_map_type_proto(key_type, helper.make_tensor_type_proto(TensorProto.FLOAT, []))
    maps = helper.make_value_info("scores", helper.make_sequence_type_proto(one_map))
    model = build(
        [helper.make_node("ZipMap", ["x"], ["scores"], domain=ML, **labels)], [floats("x", "n", 3)], [maps]
    )
    x = np.array([[1, 2, 3], [4, 5, 6]], "f")
    assert_answers(tmp_path, model, {"x": x}, {"scores": x[:, [1, 2, 0]]}, engine)
    assert f"columns {shown}" in modelet("inspect", save(tmp_path, model)).stdout
