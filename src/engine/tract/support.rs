//! The operators and attributes that tract may run. It ignores attributes that it does not know, and an
//! operator's domain, so whatever is not listed here is refused before it sees the graph.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use crate::onnx::{all_nodes, attribute, int_attribute, is_standard_domain, pb, qualified_name};

/// The opsets whose operators tract reads as they are meant. Older ones broadcast differently.
const OPSETS: std::ops::RangeInclusive<i64> = 7..=25;

/// Groups of operators, each with the attributes that they may have. `name=0` allows that one value.
#[rustfmt::skip]
const OPERATORS: &[(&str, &str)] = &[
    ("Abs Acos Acosh Add And Asin Asinh Atan Atanh BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Ceil Cos Cosh \
      Div Equal Erf Exp Expand Floor GlobalAveragePool GlobalMaxPool Greater GreaterOrEqual HardSwish Identity \
      IsNaN Less LessOrEqual Log MatMul MatMulInteger Max Mean Min Mish Mul Neg NonZero Not Or PRelu Pow \
      QLinearMatMul Range Reciprocal Relu Round Sigmoid Sign Sin Sinh Size Softplus Softsign Sqrt Sub Sum Tan \
      Tanh Tile Where Xor DynamicQuantizeLinear ai.onnx.ml.ArrayFeatureExtractor",
     ""),
    ("Concat Flatten Gather GatherElements Hardmax LogSoftmax OneHot Softmax", "axis"),
    ("Celu Elu LeakyRelu ThresholdedRelu", "alpha"),
    ("ArgMax ArgMin", "axis keepdims select_last_index"),
    ("AveragePool", "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides"),
    ("BatchNormalization", "epsilon momentum spatial=1 training_mode=0"),
    ("BitShift", "direction"),
    ("Cast", "saturate to"),
    ("CastLike", "saturate"),
    ("Clip", "max min"),
    ("Constant", "value value_float value_floats value_int value_ints"),
    ("ConstantOfShape", "value"),
    ("Conv ConvInteger QLinearConv", "auto_pad dilations group kernel_shape pads strides"),
    ("ConvTranspose", "auto_pad dilations group kernel_shape output_padding pads strides"),
    ("CumSum", "exclusive reverse"),
    ("DFT", "axis=1 onesided"),
    ("DepthToSpace", "blocksize mode"),
    ("DequantizeLinear QuantizeLinear", "axis block_size=0 output_dtype=0 saturate"),
    ("Dropout", "ratio seed"),
    ("Einsum", "equation"),
    ("GRU", "activations direction hidden_size layout=0 linear_before_reset"),
    ("GatherND", "batch_dims"),
    ("Gelu", "approximate"),
    ("Gemm", "alpha beta transA transB"),
    ("HardSigmoid", "alpha beta"),
    ("If", "else_branch then_branch"),
    ("InstanceNormalization", "epsilon"),
    ("IsInf", "detect_negative detect_positive"),
    ("LRN", "alpha beta bias size"),
    ("LSTM", "activations direction hidden_size input_forget=0 layout=0"),
    ("LayerNormalization RMSNormalization", "axis epsilon stash_type=1"),
    ("LpNormalization", "axis p"),
    ("MaxPool", "auto_pad ceil_mode dilations kernel_shape pads storage_order=0 strides"),
    ("Mod", "fmod"),
    ("NonMaxSuppression", "center_point_box"),
    ("Pad", "mode pads value"),
    ("RNN", "activations direction hidden_size layout=0"),
    ("ReduceL1 ReduceL2 ReduceLogSum ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare",
     "axes keepdims noop_with_empty_axes"),
    ("Reshape", "allowzero"),
    ("Resize",
     "antialias=0 coordinate_transformation_mode cubic_coeff_a exclude_outside=0 extrapolation_value \
      keep_aspect_ratio_policy=stretch mode nearest_mode"),
    ("Scan", "body num_scan_inputs scan_input_axes scan_input_directions scan_output_axes scan_output_directions"),
    ("ScatterElements", "axis reduction"),
    ("ScatterND", "reduction"),
    ("Selu", "alpha gamma"),
    ("Shape", "end start"),
    ("Shrink", "bias lambd"),
    ("Slice", "axes ends starts"),
    ("SpaceToDepth", "blocksize"),
    ("Split", "axis num_outputs split"),
    ("Squeeze Unsqueeze", "axes"),
    ("TopK", "axis k largest sorted"),
    ("Transpose", "perm"),
    ("Trilu", "upper"),
    ("ai.onnx.ml.CategoryMapper", "cats_int64s cats_strings default_int64 default_string"),
    ("ai.onnx.ml.LinearClassifier",
     "classlabels_ints classlabels_strings coefficients intercepts multi_class post_transform"),
    ("ai.onnx.ml.LinearRegressor", "coefficients intercepts post_transform targets"),
    ("ai.onnx.ml.Normalizer", "norm"),
    ("ai.onnx.ml.Scaler", "offset scale"),
    ("ai.onnx.ml.TreeEnsembleClassifier ai.onnx.ml.TreeEnsembleRegressor",
     "aggregate_function base_values class_ids class_nodeids class_treeids class_weights classlabels_int64s \
      classlabels_strings n_targets nodes_falsenodeids nodes_featureids nodes_hitrates \
      nodes_missing_value_tracks_true nodes_modes nodes_nodeids nodes_treeids nodes_truenodeids nodes_values \
      post_transform target_ids target_nodeids target_treeids target_weights"),
];

static ALLOWED_ATTRIBUTES: LazyLock<BTreeMap<&str, &str>> = LazyLock::new(|| {
    let each = |&(names, attributes): &(&'static str, &'static str)| {
        names.split_whitespace().map(move |name| (name, attributes))
    };
    OPERATORS.iter().flat_map(each).collect()
});

/// The names of the operators that tract may run.
pub fn tract_operators() -> impl Iterator<Item = &'static str> {
    ALLOWED_ATTRIBUTES.keys().copied()
}

/// Names everything that is refused, each with one node that uses it.
pub(super) fn check(model: &pb::ModelProto) -> Result<(), String> {
    let opset = model.opset_import.iter().find(|import| is_standard_domain(&import.domain));
    let opset = opset.map_or(0, |import| import.version);
    let mut refused = BTreeMap::new();
    for node in all_nodes(model) {
        if let Some(what) = refusal(node, opset) {
            let name = std::iter::once(&node.name).chain(&node.output).find(|name| !name.is_empty());
            refused.entry(what).or_insert(name.map_or("", String::as_str));
        }
    }
    let list: Vec<_> = refused.iter().map(|(what, node)| format!("{what} (at {node:?})")).collect();
    if list.is_empty() { Ok(()) } else { Err(format!("it does not support {}", list.join(", "))) }
}

fn refusal(node: &pb::NodeProto, opset: i64) -> Option<String> {
    let operator = qualified_name(node);
    let Some(allowed) = ALLOWED_ATTRIBUTES.get(operator.as_str()) else { return Some(operator) };
    // Exporters of tabular models declare the oldest opset that has these operators, so they are allowed in
    // any opset.
    let never_changed = matches!(operator.as_str(), "Identity" | "Cast" | "Concat" | "Reshape");
    if is_standard_domain(&node.domain) && !OPSETS.contains(&opset) && !never_changed {
        return Some(format!("{operator} of opset {opset}"));
    }
    let is_allowed = |given: &&pb::AttributeProto| {
        allowed.split_whitespace().any(|entry| match entry.split_once('=') {
            Some((name, value)) => {
                name == given.name
                    && value.parse().map_or(value.as_bytes() == given.s, |number: i64| number == given.i)
            }
            None => entry == given.name,
        })
    };
    let detail = match node.attribute.iter().find(|given| !is_allowed(given)) {
        Some(unknown) => format!("its attribute {}", unknown.name),
        None => known_difference(node, opset)?.to_owned(),
    };
    Some(format!("{operator} with {detail}"))
}

/// The cases in which tract would run a node but answer differently from ONNX Runtime.
fn known_difference(node: &pb::NodeProto, opset: i64) -> Option<&'static str> {
    let has_input = |index: usize| node.input.get(index).is_some_and(|name| !name.is_empty());
    let activations_other_than = |usual: &[&str]| {
        let given = attribute(node, "activations").into_iter().flat_map(|list| &list.strings);
        given.zip(usual.iter().cycle()).any(|(given, usual)| !given.eq_ignore_ascii_case(usual.as_bytes()))
    };
    Some(match node.op_type.as_str() {
        "LSTM" if activations_other_than(&["Sigmoid", "Tanh", "Tanh"]) => "other activations",
        "GRU" if activations_other_than(&["Sigmoid", "Tanh"]) => "other activations",
        "RNN" if activations_other_than(&["Tanh"]) => "other activations",
        "LSTM" | "GRU" | "RNN" if has_input(4) => "sequence lengths",
        "Cast" if int_attribute(node, "to") == Some(pb::tensor_proto::DataType::String as i64) => {
            "strings as its result"
        }
        "Resize" if opset == 10 && attribute(node, "mode").is_none_or(|mode| mode.s == b"nearest") => {
            "the rounding of opset 10"
        }
        "Einsum" if attribute(node, "equation").is_some_and(|equation| takes_a_diagonal(&equation.s)) => {
            "an index twice in one operand"
        }
        "Gemm" if attribute(node, "alpha").is_some_and(|alpha| alpha.f == 0.0) => "an alpha of 0",
        "Dropout" if has_input(2) => "a training mode",
        _ => return None,
    })
}

fn takes_a_diagonal(equation: &[u8]) -> bool {
    let repeats =
        |term: &[u8]| term.iter().enumerate().any(|(i, c)| c.is_ascii_alphabetic() && term[..i].contains(c));
    equation.split(|c| b",>".contains(c)).any(repeats)
}
