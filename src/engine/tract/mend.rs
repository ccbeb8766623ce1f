//! Rewrites a graph so that tract either runs it as ONNX specifies or refuses it.

use tract_onnx::model::OnnxOpRegister;
use tract_onnx::tract_core::ops::cast::cast;
use tract_onnx::tract_hir::internal::*;

use crate::onnx::{int_attribute, pb};

pub(super) const CAST_TO_INT64: &str = "modelet.CastToInt64";
const AS_NUMBERS: &str = "modelet.AsNumbers";
const FILLED_IMAGE: &str = "modelet.FilledImage";
const SLICE_STEPS: &str = "modelet.SliceSteps";

pub(super) fn register(operators: &mut OnnxOpRegister) {
    operators.insert(CAST_TO_INT64, |_, _| Ok((expand(Retype::ToInt64), Vec::new())));
    operators.insert(AS_NUMBERS, |_, _| Ok((expand(Retype::AsNumbers), Vec::new())));
    operators.insert(FILLED_IMAGE, |_, _| Ok((expand(FilledImage), Vec::new())));
    operators.insert(SLICE_STEPS, |_, _| Ok((expand(SliceSteps), Vec::new())));
}

pub(super) fn graph(graph: &mut pb::GraphProto, is_converted: bool) {
    for mut node in std::mem::take(&mut graph.node) {
        for inner in node.attribute.iter_mut().flat_map(|attribute| &mut attribute.g) {
            self::graph(inner, is_converted);
        }
        // Absent inputs may be named "" or left out, but tract counts them.
        while node.input.pop_if(|name| name.is_empty()).is_some() {}
        match node.op_type.as_str() {
            "Cast" if int_attribute(&node, "to") == Some(pb::tensor_proto::DataType::Int64 as i64) => {
                node.op_type = CAST_TO_INT64.to_owned();
            }
            "Div" | "Mod" => {
                for (position, input) in node.input.iter_mut().enumerate() {
                    let numbers = format!("{}/{AS_NUMBERS}/{position}", node.output.concat());
                    graph.node.push(pb::NodeProto {
                        op_type: AS_NUMBERS.to_owned(),
                        input: vec![std::mem::replace(input, numbers.clone())],
                        output: vec![numbers],
                        ..Default::default()
                    });
                }
            }
            "AveragePool" | "Conv" | "ConvInteger" | "ConvTranspose" | "MaxPool" | "QLinearConv"
                if !node.input.is_empty() =>
            {
                let image = format!("{}/{FILLED_IMAGE}", node.output.concat());
                let input = vec![std::mem::replace(&mut node.input[0], image.clone())];
                let (op_type, output) = (FILLED_IMAGE.to_owned(), vec![image]);
                graph.node.push(pb::NodeProto { op_type, input, output, ..Default::default() });
            }
            "Slice" if node.input.len() == 5 => {
                let input = [1, 2, 4].map(|position| node.input[position].clone()).into();
                node.input[4] = format!("{}/{SLICE_STEPS}", node.output.concat());
                let (op_type, output) = (SLICE_STEPS.to_owned(), vec![node.input[4].clone()]);
                graph.node.push(pb::NodeProto { op_type, input, output, ..Default::default() });
            }
            _ => {}
        }
        super::review::add(graph, node, is_converted);
    }
}

/// The rules of an operator whose one output has the type and shape of its first input.
pub(super) fn like_first_input<'r, 'p: 'r>(
    solver: &mut Solver<'r>,
    inputs: &'p [TensorProxy],
    outputs: &'p [TensorProxy],
) -> InferenceResult {
    check_output_arity(outputs, 1)?;
    solver.equals(&outputs[0].datum_type, &inputs[0].datum_type)?;
    solver.equals(&outputs[0].shape, &inputs[0].shape)
}

/// tract holds shapes in a symbolic type of its own, and gives that type to every cast to INT64. Few
/// operators take it, and its division and remainder differ for negative numbers.
#[derive(Clone, Copy, Debug)]
enum Retype {
    /// Shapes stay shapes, and all else becomes integers.
    ToInt64,
    /// Shapes become integers, and all else stays as it is.
    AsNumbers,
}

impl Retype {
    fn result(self, given: DatumType) -> DatumType {
        match (self, given == DatumType::TDim) {
            (Self::ToInt64, false) | (Self::AsNumbers, true) => DatumType::I64,
            _ => given,
        }
    }
}

impl Expansion for Retype {
    fn name(&self) -> StaticName {
        "Cast".into()
    }

    fn rules<'r, 'p: 'r, 's: 'r>(
        &'s self,
        solver: &mut Solver<'r>,
        inputs: &'p [TensorProxy],
        outputs: &'p [TensorProxy],
    ) -> InferenceResult {
        check_input_arity(inputs, 1)?;
        check_output_arity(outputs, 1)?;
        solver.equals(&outputs[0].shape, &inputs[0].shape)?;
        solver.given(&inputs[0].datum_type, move |solver, given| {
            solver.equals(&outputs[0].datum_type, self.result(given))
        })
    }

    fn wire(&self, prefix: &str, model: &mut TypedModel, inputs: &[OutletId]) -> TractResult<TVec<OutletId>> {
        let given = model.outlet_fact(inputs[0])?.datum_type;
        model.wire_node(prefix, cast(self.result(given)), inputs)
    }
}

/// Passes on the input of a convolution or a pool, unless its images are empty. tract would pad those through
/// a null pointer.
#[derive(Clone, Debug)]
struct FilledImage;

impl Expansion for FilledImage {
    fn name(&self) -> StaticName {
        "Image".into()
    }

    fn rules<'r, 'p: 'r, 's: 'r>(
        &'s self,
        solver: &mut Solver<'r>,
        inputs: &'p [TensorProxy],
        outputs: &'p [TensorProxy],
    ) -> InferenceResult {
        like_first_input(solver, inputs, outputs)
    }

    fn wire(&self, _: &str, model: &mut TypedModel, inputs: &[OutletId]) -> TractResult<TVec<OutletId>> {
        let is_empty = model.outlet_fact(inputs[0])?.shape.iter().skip(1).any(|extent| *extent == 0.into());
        ensure!(!is_empty, "a convolution or a pool was given an empty image");
        Ok(inputs.into())
    }
}

/// Checks a Slice's starts, ends and steps, and outputs the steps. Without it, tract would leave an axis
/// uncut if its step is not 1 and its bounds are unknown when the plan is made.
#[derive(Clone, Debug)]
struct SliceSteps;

impl Expansion for SliceSteps {
    fn name(&self) -> StaticName {
        "Slice".into()
    }

    fn rules<'r, 'p: 'r, 's: 'r>(
        &'s self,
        solver: &mut Solver<'r>,
        inputs: &'p [TensorProxy],
        outputs: &'p [TensorProxy],
    ) -> InferenceResult {
        check_input_arity(inputs, 3)?;
        check_output_arity(outputs, 1)?;
        solver.equals(&outputs[0].datum_type, &inputs[2].datum_type)?;
        // Its value is not stated, because tract skips a node whose value it knows.
        solver.equals(&outputs[0].shape, &inputs[2].shape)
    }

    fn wire(&self, prefix: &str, model: &mut TypedModel, inputs: &[OutletId]) -> TractResult<TVec<OutletId>> {
        let known =
            |position: usize| model.outlet_fact(inputs[position]).ok().and_then(|fact| fact.konst.clone());
        let steps = known(2).context("its steps depend on the values of the inputs")?;
        let all_ones =
            steps.cast_to::<i64>()?.try_as_plain_ram()?.as_slice::<i64>()?.iter().all(|&step| step == 1);
        let has_known_bounds = known(0).is_some() && known(1).is_some();
        ensure!(
            all_ones || has_known_bounds,
            "it has steps, and bounds that depend on the values of the inputs"
        );
        Ok(tvec![model.add_const(prefix, steps)?])
    }
}
