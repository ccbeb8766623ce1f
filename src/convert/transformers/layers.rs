//! The layers that an encoder is made of. Each takes a matrix with a row for each token.

use std::f64::consts::{FRAC_2_PI, SQRT_2};

use super::checkpoint::Checkpoint;
use super::config::Activation;
use crate::convert::graph::{Builder, Fact, Lowered, Value};
use crate::tensor::DataType;

pub(super) struct Layers<'a> {
    pub b: &'a mut Builder,
    pub checkpoint: &'a mut Checkpoint,
    pub epsilon: f32,
}

impl Layers<'_> {
    /// Declares a weight as an input of the graph, under the checkpoint's name for it.
    fn weight(&mut self, layer: &str, part: &str, shape: &[usize]) -> Lowered {
        let name = format!("{layer}.{part}");
        self.checkpoint.require(&name, shape)?;
        Ok(self.b.input(&name, DataType::F32, Some(shape.iter().copied().map(Some).collect())))
    }

    pub fn embedding(&mut self, name: &str, indices: Value, shape: [usize; 2]) -> Lowered {
        let table = self.weight(name, "weight", &shape)?;
        self.b.attempt("Embedding", name, |b| b.op("Gather", &[table, indices]))
    }

    /// `Gemm` takes the weights as they are stored, and is faster on ONNX Runtime than `MatMul` and `Add`.
    pub fn dense(&mut self, name: &str, x: Value, inputs: usize, outputs: usize) -> Lowered {
        let weights = self.weight(name, "weight", &[outputs, inputs])?;
        let bias = self.weight(name, "bias", &[outputs])?;
        let result = vec![Fact::new(DataType::F32, Some(vec![None, Some(outputs)]))];
        let product =
            |b: &mut Builder| b.op_typed("Gemm", &[x, weights, bias], [("transB", 1.into())], result);
        Ok(self.b.attempt("Linear", name, product)?[0])
    }

    /// Normalizes the sum of two matrices.
    pub fn add_and_normalize(&mut self, name: &str, terms: [Value; 2], width: usize) -> Lowered {
        let (scale, bias) = (self.weight(name, "weight", &[width])?, self.weight(name, "bias", &[width])?);
        let attributes = [("epsilon", self.epsilon.into())];
        self.b.attempt("LayerNorm", name, |b| {
            let sum = b.op("Add", &terms)?;
            let result = vec![b.fact(sum).clone()];
            Ok(b.op_typed("LayerNormalization", &[sum, scale, bias], attributes, result)?[0])
        })
    }
}

/// Both kinds of GELU are written in the order that ONNX Runtime recognizes, and runs as one operator.
pub(super) fn activate(b: &mut Builder, activation: Activation, x: Value) -> Lowered {
    let curve = match activation {
        Activation::Relu => return b.op("Relu", &[x]),
        Activation::Silu => {
            let gate = b.op("Sigmoid", &[x])?;
            return b.op("Mul", &[x, gate]);
        }
        Activation::Gelu => {
            let scaled = b.op_scalar("Div", x, SQRT_2)?;
            b.op("Erf", &[scaled])?
        }
        Activation::GeluTanh => {
            let cube = b.op_scalar("Pow", x, 3.0)?;
            let term = b.op_scalar("Mul", cube, 0.044715)?;
            let sum = b.op("Add", &[x, term])?;
            let scaled = b.op_scalar("Mul", sum, FRAC_2_PI.sqrt())?;
            b.op("Tanh", &[scaled])?
        }
    };
    let (gate, half) = (b.op_scalar("Add", curve, 1.0)?, b.op_scalar("Mul", x, 0.5)?);
    b.op("Mul", &[half, gate])
}
