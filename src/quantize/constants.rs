//! Reads a graph's float constants.

use std::collections::HashMap;

use crate::onnx::editable::{Graph, Node};
use crate::onnx::pb::TensorProto;
use crate::onnx::pb::tensor_proto::DataType;
use crate::onnx::{is_standard_domain, read_tensor};
use crate::tensor::Data;

/// Exporters put a few of these between a weight and its layer, never many.
const MOST_STEPS: usize = 4;

pub(super) struct Constants<'a> {
    stored: HashMap<&'a str, &'a TensorProto>,
    producers: HashMap<&'a str, &'a Node>,
}

/// Finite numbers, and at least one.
pub(super) struct Constant {
    pub shape: Vec<usize>,
    pub values: Vec<f32>,
    /// ONNX's number for the type that the graph computes in.
    pub datatype: i32,
}

impl<'a> Constants<'a> {
    pub fn of(graph: &'a Graph) -> Self {
        let mut stored: HashMap<_, _> = graph.initializer.iter().map(|each| (&*each.name, each)).collect();
        // A caller may give another value for these.
        for input in &graph.input {
            stored.remove(input.name.as_str());
        }
        let standard = graph.node.iter().filter(|node| is_standard_domain(&node.domain));
        Self {
            stored,
            producers: standard.filter_map(|node| Some((&**node.output.first()?, node))).collect(),
        }
    }

    /// A node's input, if it is such a constant.
    pub fn operand(&self, node: &Node, position: usize) -> Option<Constant> {
        self.within(node.operand(position)?, MOST_STEPS)
    }

    fn within(&self, name: &str, steps: usize) -> Option<Constant> {
        if let Some(stored) = self.stored.get(name) {
            return Constant::read(stored);
        }
        let node = self.producers.get(name)?;
        let source = || self.within(node.operand(0)?, steps.checked_sub(1)?);
        match node.op_type.as_str() {
            "Identity" => source(),
            "Cast" => {
                let floats = [DataType::Float16, DataType::Float, DataType::Double].map(|kind| kind as i64);
                let datatype = node.attribute("to")?.i.filter(|to| floats.contains(to))? as i32;
                Some(Constant { datatype, ..source()? })
            }
            "Transpose" if node.attribute("perm").is_none_or(|order| order.ints == [1, 0]) => {
                source()?.transposed()
            }
            _ => None,
        }
    }
}

impl Constant {
    fn read(stored: &TensorProto) -> Option<Self> {
        let (shape, data) = read_tensor(stored, None).ok()?.into_parts();
        let values: Vec<f32> = match data {
            Data::F32(values) => values,
            Data::F16(values) => values.into_iter().map(f32::from).collect(),
            Data::F64(values) => values.into_iter().map(|value| value as f32).collect(),
            _ => return None,
        };
        let is_usable = !values.is_empty() && values.iter().all(|value| value.is_finite());
        is_usable.then_some(Self { shape, values, datatype: stored.data_type })
    }

    /// Only a matrix can be transposed.
    pub fn transposed(self) -> Option<Self> {
        let &[rows, columns] = &self.shape[..] else { return None };
        Some(Self { shape: vec![columns, rows], values: transposed(&self.values, columns), ..self })
    }

    pub fn scalar(self) -> Option<f32> {
        if let [only] = self.values[..] { Some(only) } else { None }
    }

    /// A value for each channel, if the constant varies only along the axis that has `later_axes` after it.
    pub fn per_channel(&self, channels: usize, later_axes: usize) -> Option<Vec<f32>> {
        let fits = |(axis, &extent): (usize, &usize)| extent == 1 || (axis, extent) == (later_axes, channels);
        let values = self.values.iter().copied().cycle().take(channels);
        self.shape.iter().rev().enumerate().all(fits).then(|| values.collect())
    }
}

pub(super) fn transposed<T: Copy>(matrix: &[T], columns: usize) -> Vec<T> {
    (0..columns).flat_map(|column| matrix[column..].iter().step_by(columns).copied()).collect()
}
