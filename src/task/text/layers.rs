//! The modules that sentence-transformers applies to a pooled vector.

use half::{bf16, f16};
use safetensors::{Dtype, SafeTensors};

use super::TextError;
use super::files::{Document, Folder, class_name};
use crate::task::scores::{dot, normalize, sigmoid};

const WEIGHTS: &str = "model.safetensors";

pub(super) enum Layer {
    Dense(Dense),
    Norm { scale: Vec<f32>, shift: Vec<f32> },
    Normalize,
}

pub(super) struct Dense {
    /// A row for each output.
    weights: Vec<f32>,
    bias: Vec<f32>,
    activation: fn(f32) -> f32,
    activation_name: String,
    residual: Residual,
}

/// How a layer's input is added to its output.
enum Residual {
    None,
    Direct,
    Projected(Vec<f32>),
}

impl Layer {
    /// `width` is the length of the vectors that reach the layer.
    pub fn dense(folder: &Folder, config: &Document, width: usize) -> Result<Self, TextError> {
        let weights = Weights::read(folder)?;
        let outputs = config.value::<usize>("out_features")?.filter(|&count| count > 0);
        let outputs =
            outputs.ok_or_else(|| TextError::unreadable(&config.name, "it has no `out_features`"))?;
        let path = config.value("activation_function")?.unwrap_or_else(|| "torch.nn.Tanh".to_owned());
        let activation = activation(&path)
            .ok_or_else(|| TextError::unsupported(&config.name, format!("the activation {path}")))?;
        Ok(Self::Dense(Dense {
            weights: weights.get("linear.weight", &[outputs, width])?,
            bias: match config.value("bias")? {
                Some(false) => vec![0.0; outputs],
                _ => weights.get("linear.bias", &[outputs])?,
            },
            activation,
            activation_name: class_name(&path).to_owned(),
            residual: match config.value("use_residual")? {
                Some(true) if outputs == width => Residual::Direct,
                Some(true) => Residual::Projected(weights.get("residual.weight", &[outputs, width])?),
                _ => Residual::None,
            },
        }))
    }

    pub fn layer_norm(folder: &Folder, width: usize) -> Result<Self, TextError> {
        let weights = Weights::read(folder)?;
        Ok(Self::Norm {
            scale: weights.get("norm.weight", &[width])?,
            shift: weights.get("norm.bias", &[width])?,
        })
    }

    pub fn output_width(&self, input_width: usize) -> usize {
        if let Self::Dense(dense) = self { dense.bias.len() } else { input_width }
    }

    pub fn describe(&self) -> String {
        match self {
            Self::Dense(dense) => format!("Dense to {}, then {}", dense.bias.len(), dense.activation_name),
            Self::Norm { .. } => "LayerNorm".to_owned(),
            Self::Normalize => "Normalize".to_owned(),
        }
    }

    pub fn apply(&self, mut vector: Vec<f32>) -> Vec<f32> {
        match self {
            Self::Dense(dense) => return dense.apply(&vector),
            Self::Normalize => normalize(&mut vector),
            Self::Norm { scale, shift } => {
                let count = vector.len() as f32;
                let mean = vector.iter().sum::<f32>() / count;
                let variance = vector.iter().map(|value| (value - mean).powi(2)).sum::<f32>() / count;
                let deviation = (variance + 1e-5).sqrt();
                for ((value, scale), shift) in vector.iter_mut().zip(scale).zip(shift) {
                    *value = (*value - mean) / deviation * scale + shift;
                }
            }
        }
        vector
    }
}

impl Dense {
    fn apply(&self, input: &[f32]) -> Vec<f32> {
        let product = |matrix: &[f32], row: usize| dot(&matrix[row * input.len()..][..input.len()], input);
        let output = |(row, bias): (usize, &f32)| {
            (self.activation)(product(&self.weights, row) + bias)
                + match &self.residual {
                    Residual::None => 0.0,
                    Residual::Direct => input[row],
                    Residual::Projected(matrix) => product(matrix, row),
                }
        };
        self.bias.iter().enumerate().map(output).collect()
    }
}

fn activation(path: &str) -> Option<fn(f32) -> f32> {
    Some(match class_name(path.strip_prefix("torch.")?) {
        "Identity" => |x| x,
        "Tanh" => f32::tanh,
        "ReLU" => |x| x.max(0.0),
        "Sigmoid" => sigmoid,
        "SiLU" => |x| x * sigmoid(x),
        "GELU" => |x| 0.5 * x * (1.0 + libm::erff(x * std::f32::consts::FRAC_1_SQRT_2)),
        _ => return None,
    })
}

struct Weights {
    file: String,
    bytes: Vec<u8>,
}

impl Weights {
    fn read(folder: &Folder) -> Result<Self, TextError> {
        let file = folder.name(WEIGHTS);
        let missing = "it is missing; if the layer has only pytorch_model.bin, save the model again with \
                       `SentenceTransformer(MODEL).save(FOLDER)`";
        let bytes = folder.read(WEIGHTS)?.ok_or_else(|| TextError::unreadable(&file, missing))?;
        Ok(Self { file, bytes })
    }

    fn get(&self, name: &str, shape: &[usize]) -> Result<Vec<f32>, TextError> {
        let unreadable = |why: String| TextError::unreadable(&self.file, why);
        let tensors = SafeTensors::deserialize(&self.bytes).map_err(|why| unreadable(why.to_string()))?;
        let tensor = tensors.tensor(name).map_err(|why| unreadable(why.to_string()))?;
        if tensor.shape() != shape {
            return Err(unreadable(format!(
                "{name} has the shape {:?}, but {shape:?} is needed",
                tensor.shape()
            )));
        }
        let bytes = tensor.data();
        Ok(match tensor.dtype() {
            Dtype::F32 => bytes.as_chunks().0.iter().map(|&value| f32::from_le_bytes(value)).collect(),
            Dtype::F16 => {
                bytes.as_chunks().0.iter().map(|&value| f16::from_le_bytes(value).to_f32()).collect()
            }
            Dtype::BF16 => {
                bytes.as_chunks().0.iter().map(|&value| bf16::from_le_bytes(value).to_f32()).collect()
            }
            other => return Err(unreadable(format!("{name} is {other:?}, and not F32, F16 or BF16"))),
        })
    }
}
