//! Relu, Sigmoid and Tanh that keep NaN. tract's own turn it into a number, so a row with a missing value
//! would get a confident answer.

use tract_onnx::model::OnnxOpRegister;
use tract_onnx::tract_core::ops::element_wise::{ElementWiseMiniOp, ElementWiseOp};
use tract_onnx::tract_core::ops::{math, nn};
use tract_onnx::tract_hir::internal::*;
use tract_onnx::tract_hir::ops::activations::Clip;

pub(super) fn register(operators: &mut OnnxOpRegister) {
    operators.insert("Relu", |_, _| Ok((expand(Activation::Relu), Vec::new())));
    operators.insert("Sigmoid", |_, _| Ok((expand(Activation::Sigmoid), Vec::new())));
    operators.insert("Tanh", |_, _| Ok((expand(Activation::Tanh), Vec::new())));
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Activation {
    Relu,
    Sigmoid,
    Tanh,
}

impl Activation {
    fn exactly(self, x: f64) -> f64 {
        match self {
            Self::Relu if x < 0.0 => 0.0,
            Self::Relu => x,
            Self::Sigmoid => 1.0 / (1.0 + (-x).exp()),
            Self::Tanh => x.tanh(),
        }
    }

    fn on_f32(self, tensor: &mut Tensor) -> TractResult<()> {
        let mut plain = tensor.try_as_plain_ram_mut()?;
        let numbers = plain.as_slice_mut::<f32>()?;
        if self == Self::Relu {
            numbers.iter_mut().for_each(|x| *x = if *x < 0.0 { 0.0 } else { *x });
            return Ok(());
        }
        // tract's kernel runs in any case, so that NaN in one row changes no digit of another.
        let mut holes = Vec::new();
        if numbers.iter().fold(false, |found, x| found | x.is_nan()) {
            holes = numbers.iter().map(|x| x.is_nan()).collect();
        }
        match self {
            Self::Sigmoid => nn::Sigmoid {}.eval_in_place(tensor, None)?,
            _ => math::Tanh {}.eval_in_place(tensor, None)?,
        }
        let mut plain = tensor.try_as_plain_ram_mut()?;
        for (y, _) in plain.as_slice_mut::<f32>()?.iter_mut().zip(holes).filter(|&(_, is_hole)| is_hole) {
            *y = f32::NAN;
        }
        Ok(())
    }
}

impl ElementWiseMiniOp for Activation {
    fn name(&self) -> String {
        format!("{self:?}")
    }

    fn eval_in_place(&self, tensor: &mut Tensor, _: Option<DatumType>) -> TractResult<()> {
        if tensor.datum_type() == DatumType::F32 {
            return self.on_f32(tensor);
        }
        let wide = tensor.cast_to::<f64>()?.to_plain_array_view::<f64>()?.mapv(|x| self.exactly(x));
        *tensor = Tensor::from(wide).cast_to_dt(tensor.datum_type())?.into_owned();
        Ok(())
    }
}

impl Expansion for Activation {
    fn name(&self) -> StaticName {
        ElementWiseMiniOp::name(self).into()
    }

    fn rules<'r, 'p: 'r, 's: 'r>(
        &'s self,
        solver: &mut Solver<'r>,
        inputs: &'p [TensorProxy],
        outputs: &'p [TensorProxy],
    ) -> InferenceResult {
        check_input_arity(inputs, 1)?;
        super::mend::like_first_input(solver, inputs, outputs)
    }

    fn wire(&self, prefix: &str, model: &mut TypedModel, inputs: &[OutletId]) -> TractResult<TVec<OutletId>> {
        if model.outlet_fact(inputs[0])?.datum_type.is_float() {
            return model.wire_node(prefix, ElementWiseOp(Box::new(*self), None), inputs);
        }
        ensure!(*self == Self::Relu, "{self:?} takes only floats");
        Clip::new(Some(0.0), None).wire(prefix, model, inputs)
    }
}
