//! A request's inputs, kept in memory to be run again. Their values must never reach a log or a message,
//! so this type has no `Debug`.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use super::batch::bytes_in;
use crate::engine::elements::with_elements;
use crate::model::agreement::number_at;
use crate::model::{Model, TaskOptions};
use crate::server::error::quote;
use crate::tensor::Tensor;

/// What keeping a tensor takes beside its elements.
const TENSOR_OVERHEAD_BYTES: usize = 192;
/// The square of a larger number overflows a 32-bit float.
const EXTREME_MAGNITUDE: f64 = 1e19;

/// A request's tensors, in the order of its model's inputs.
pub type Tensors = Arc<Vec<Tensor>>;

#[derive(Clone)]
pub struct KeptRequest {
    input_names: Arc<[String]>,
    tensors: Tensors,
    /// What it asked of its model's task, if that has one.
    pub options: Option<Arc<TaskOptions>>,
    /// The same for identical requests.
    pub fingerprint: u64,
    pub bytes: usize,
}

impl KeptRequest {
    pub fn new(input_names: &Arc<[String]>, tensors: &Tensors, options: Option<&TaskOptions>) -> Self {
        let mut hasher = DefaultHasher::new();
        for tensor in tensors.iter() {
            tensor.shape().hash(&mut hasher);
            with_elements!(
                tensor.data(),
                numbers => hasher.write(bytemuck::cast_slice(numbers.as_slice())),
                strings => strings.hash(&mut hasher)
            );
        }
        // A part of a request is run again as a request of its own.
        let options = options.map(|options| Arc::new(TaskOptions { first_row: 0, ..options.clone() }));
        if let Some(options) = &options {
            format!("{options:?}").hash(&mut hasher);
        }
        let (fingerprint, bytes) = (hasher.finish(), Self::bytes_for(tensors, options.as_deref()));
        Self { input_names: input_names.clone(), tensors: tensors.clone(), options, fingerprint, bytes }
    }

    pub fn bytes_for(tensors: &[Tensor], options: Option<&TaskOptions>) -> usize {
        let of_options = options.map_or(0, |options| {
            let strings = options.ignore_labels.iter().flatten().chain(&options.prompt_name);
            size_of::<TaskOptions>() + strings.map(|text| size_of::<String>() + text.len()).sum::<usize>()
        });
        bytes_in(tensors) + tensors.len() * TENSOR_OVERHEAD_BYTES + of_options
    }

    /// A copy without the spare capacity that parsing leaves.
    pub fn compacted(self) -> Self {
        Self { tensors: Arc::new(self.tensors.to_vec()), ..self }
    }

    /// The tensors in the order of `model`'s inputs, if it takes them.
    pub fn inputs_for(&self, model: &Model) -> Option<Tensors> {
        let names = || model.interface().inputs.iter().map(|spec| &spec.name);
        let inputs = if names().eq(self.input_names.iter()) {
            self.tensors.clone()
        } else {
            let named = |name| self.input_names.iter().position(|own| own == name);
            Arc::new(names().map(|name| self.tensors.get(named(name)?).cloned()).collect::<Option<_>>()?)
        };
        model.takes(&inputs).then_some(inputs)
    }

    pub fn shapes(&self) -> impl Iterator<Item = &[usize]> {
        self.tensors.iter().map(Tensor::shape)
    }

    /// All that a message may say of the request.
    pub fn describe(&self) -> String {
        let each = self.input_names.iter().zip(self.shapes()).take(4);
        each.map(|(name, shape)| format!("{} of shape {shape:?}", quote(name))).collect::<Vec<_>>().join(", ")
    }

    /// NaN and strings are passed over.
    pub fn largest_magnitude(&self) -> f64 {
        let all = self.tensors.iter().map(Tensor::data);
        all.flat_map(|data| (0..data.len()).map(|at| number_at(data, at).abs())).fold(0.0, f64::max)
    }

    /// Whether it holds a number so large that a sound model may overflow on it.
    pub fn is_extreme(&self) -> bool {
        self.largest_magnitude() > EXTREME_MAGNITUDE
    }
}

#[cfg(test)]
impl KeptRequest {
    pub fn of(values: Vec<f32>) -> Self {
        let tensor = Tensor::new(vec![values.len()], values).unwrap();
        Self::new(&Arc::from(["x".to_owned()]), &Arc::new(vec![tensor]), None)
    }
}
