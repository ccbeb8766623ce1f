//! ArrayFeatureExtractor. tract's keeps the shape of the indices, where ONNX Runtime flattens them.

use tract_onnx::tract_core::ops::array::Gather;
use tract_onnx::tract_hir::internal::*;

#[derive(Clone, Debug)]
pub(super) struct ExtractFeatures;

impl Expansion for ExtractFeatures {
    fn name(&self) -> StaticName {
        "ArrayFeatureExtractor".into()
    }

    fn rules<'r, 'p: 'r, 's: 'r>(
        &'s self,
        solver: &mut Solver<'r>,
        inputs: &'p [TensorProxy],
        outputs: &'p [TensorProxy],
    ) -> InferenceResult {
        check_input_arity(inputs, 2)?;
        check_output_arity(outputs, 1)?;
        solver.equals(&inputs[0].datum_type, &outputs[0].datum_type)?;
        solver.given_2(&inputs[0].shape, &inputs[1].shape, move |solver, mut shape, indices| {
            shape.pop().context("its features must have an axis")?;
            if shape.is_empty() {
                shape.push(1.into());
            }
            shape.push(indices.iter().product());
            solver.equals(&outputs[0].shape, shape)
        })
    }

    fn wire(&self, prefix: &str, model: &mut TypedModel, inputs: &[OutletId]) -> TractResult<TVec<OutletId>> {
        let mut features = inputs[0];
        if model.outlet_fact(features)?.rank() == 1 {
            features = model.wire_node(format!("{prefix}.row"), AxisOp::Add(0), &[features])?[0];
        }
        let shape = model.outlet_fact(inputs[1])?.shape.to_tvec();
        let flatten = AxisOp::Reshape(0, shape.clone(), tvec![shape.iter().product()]);
        let indices = model.wire_node(format!("{prefix}.indices"), flatten, &inputs[1..])?[0];
        let axis = model.outlet_fact(features)?.rank() - 1;
        model.wire_node(prefix, Gather { axis, output_type: None }, &[features, indices])
    }
}
