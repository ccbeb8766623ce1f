//! Where tract answers differently from ONNX Runtime for NaN, an infinity or an empty tensor.
//!
//! A review is a node that follows such an operator. It takes the operator's result and operands, and passes the
//! result on if they are ordinary. Otherwise it corrects the result, or rejects the request. The operators for
//! which `auto` chooses tract are corrected wherever ONNX defines their answer.

mod rule;

use tract_onnx::model::OnnxOpRegister;
use tract_onnx::tract_hir::internal::*;

use self::rule::{Formula, Rule};
use super::mend::like_first_input;
use crate::onnx::pb::attribute_proto::AttributeType;
use crate::onnx::{attribute, check_message, int_attribute, pb};

const REVIEW: &str = "modelet.Review";

pub(super) fn register(operators: &mut OnnxOpRegister) {
    operators.insert(REVIEW, |_, node| {
        let written = attribute(node, "review").context("the review is missing")?;
        Ok((expand(serde_json::from_slice::<Review>(&written.s)?), Vec::new()))
    });
}

/// Adds the node to the graph, with the reviews that it needs.
pub(super) fn add(graph: &mut pb::GraphProto, mut node: pb::NodeProto, is_converted: bool) {
    let review = |rule, input, output| {
        let s = serde_json::json!(Review { rule, operator: node.op_type.clone() }).to_string().into_bytes();
        let (name, r#type) = ("review".to_owned(), AttributeType::String as i32);
        let attribute = vec![pb::AttributeProto { name, r#type, s, ..Default::default() }];
        pb::NodeProto {
            // tract would name it after its output, which is the name that many exporters give to the reviewed node.
            name: format!("{output}/{REVIEW}/node"),
            op_type: REVIEW.to_owned(),
            input,
            output: vec![output],
            attribute,
            ..Default::default()
        }
    };
    // tract's own error for a failed check would not have its message, so this review comes first.
    if let (Some(message), [_, index]) = (check_message(&node.name), &node.input[..]) {
        let passed = format!("{}/{REVIEW}/index", node.output.concat());
        graph.node.push(review(Rule::Check(message.to_owned()), vec![index.clone()], passed.clone()));
        node.input[1] = passed;
        return graph.node.push(node);
    }
    let (mut outputs, mut reviews) = (node.output.clone(), Vec::new());
    for (position, output) in outputs.iter_mut().enumerate().filter(|(_, name)| !name.is_empty()) {
        for (rule, operands) in rules(&node, position, is_converted).into_iter().rev() {
            let reviewed = std::mem::replace(output, format!("{output}/{REVIEW}"));
            let operands = node.input.iter().take(operands).filter(|name| !name.is_empty());
            let input = std::iter::once(&*output).chain(operands).cloned().collect();
            reviews.push(review(rule, input, reviewed));
        }
    }
    node.output = outputs;
    graph.node.push(node);
    graph.node.extend(reviews.into_iter().rev());
}

/// The rules for one output of a node, each with how many of the node's operands it reads.
fn rules(node: &pb::NodeProto, output: usize, is_converted: bool) -> Vec<(Rule, usize)> {
    const ALL: usize = usize::MAX;
    let has_input = |position: usize| node.input.get(position).is_some_and(|name| !name.is_empty());
    let has_bound = |name, position| attribute(node, name).is_some() || has_input(position);
    let is =
        |name, values: &[&[u8]]| attribute(node, name).is_some_and(|given| values.contains(&&given.s[..]));
    let recompute = |formula| (Rule::Recompute(formula), ALL);
    let keep_nan = (Rule::Recompute(Formula::KeepNan), 1);
    vec![match node.op_type.as_str() {
        "Max" => recompute(Formula::Max),
        "Min" => recompute(Formula::Min),
        "Mul" => recompute(Formula::Mul),
        "Div" => return vec![recompute(Formula::Div), (Rule::NoOverflow, 2)],
        "Pow" => recompute(Formula::Pow),
        "PRelu" => recompute(Formula::PRelu),
        // ONNX's default bounds are the lowest and highest finite numbers.
        "Clip" if !has_bound("min", 1) || !has_bound("max", 2) => {
            return vec![keep_nan, (Rule::NoInfinity, 0)];
        }
        // With the review in between, tract no longer takes the square of a root for the number itself.
        "Celu" | "Clip" | "HardSigmoid" | "Sqrt" => keep_nan,
        operator @ ("ArgMax" | "ArgMin") => {
            let axis = int_attribute(node, "axis").unwrap_or(0);
            let takes_last = int_attribute(node, "select_last_index") == Some(1);
            (Rule::Position { axis, of_largest: operator == "ArgMax", takes_last }, 1)
        }
        "Cast" | "CastLike" | super::mend::CAST_TO_INT64 => (Rule::InRange, 1),
        "QuantizeLinear" => (Rule::Quantizable, 2),
        "DynamicQuantizeLinear" if output == 1 => return vec![(Rule::Finite, 1), (Rule::ScaleNotZero, 0)],
        // The converter adds NaN to these results by itself.
        "ReduceMax" | "ReduceMin" if is_converted => (Rule::FiniteExtreme, 1),
        "GlobalMaxPool" | "MaxPool" | "ReduceMax" | "ReduceMin" => {
            return vec![(Rule::NoNan, 1), (Rule::FiniteExtreme, 1)];
        }
        "ReduceMean" => (Rule::NotEmpty, 1),
        "Hardmax" | "TopK" => (Rule::NoNan, 1),
        "ScatterElements" | "ScatterND" if is("reduction", &[b"max", b"min"]) => (Rule::NoNan, ALL),
        "Gelu" if is("approximate", &[b"tanh"]) => (Rule::Finite, 1),
        "Resize" if is("mode", &[b"linear", b"cubic"]) => (Rule::Finite, 1),
        "DFT" | "DynamicQuantizeLinear" => (Rule::Finite, 1),
        "NonMaxSuppression" => (Rule::Finite, 2),
        "GRU" | "LSTM" | "RNN" => (Rule::Finite, ALL),
        "BatchNormalization" | "InstanceNormalization" | "LayerNormalization" | "RMSNormalization" => {
            (Rule::FiniteIfScaledByZero, 2)
        }
        _ => return Vec::new(),
    }]
}

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
struct Review {
    rule: Rule,
    operator: String,
}

impl Op for Review {
    fn name(&self) -> StaticName {
        self.operator.clone().into()
    }

    op_as_typed_op!();
}

impl EvalOp for Review {
    op_out_of_plan!();

    fn forwards_input(&self) -> Option<usize> {
        Some(0)
    }

    fn eval(&self, _: &EvalContext, mut inputs: TVec<TValue>) -> TractResult<TVec<TValue>> {
        let corrected = self.rule.apply(&self.operator, &inputs[0], &inputs[1..])?;
        Ok(tvec![corrected.map_or_else(|| inputs.swap_remove(0), TValue::from)])
    }
}

impl TypedOp for Review {
    as_op!();

    fn output_facts(&self, inputs: &[&TypedFact]) -> TractResult<TVec<TypedFact>> {
        Ok(tvec![inputs[0].datum_type.fact(inputs[0].shape.clone())])
    }
}

impl Expansion for Review {
    fn name(&self) -> StaticName {
        Op::name(self)
    }

    fn rules<'r, 'p: 'r, 's: 'r>(
        &'s self,
        solver: &mut Solver<'r>,
        inputs: &'p [TensorProxy],
        outputs: &'p [TensorProxy],
    ) -> InferenceResult {
        like_first_input(solver, inputs, outputs)
    }

    fn wire(&self, prefix: &str, model: &mut TypedModel, inputs: &[OutletId]) -> TractResult<TVec<OutletId>> {
        let facts = inputs.iter().map(|&input| model.outlet_fact(input)).collect::<TractResult<Vec<_>>>()?;
        if self.rule.is_needed(facts[0], &facts[1..]) {
            model.wire_node(prefix, self.clone(), inputs)
        } else {
            Ok(tvec![inputs[0]])
        }
    }
}
