//! The operators that can keep rows apart, and the conditions under which they do.

use super::{Row, Value, require};
use crate::onnx::{attribute, int_attribute, integers, pb, qualified_name};
use crate::tensor::element_count;

/// Operators that compute each output element from one element of each operand, after broadcasting.
#[rustfmt::skip]
const ELEMENTWISE: &[&str] = &[
    "Abs", "Add", "And", "BitwiseAnd", "BitwiseNot", "BitwiseOr", "BitwiseXor", "Cast", "Ceil", "Celu", "Clip",
    "Cos", "Div", "Elu", "Equal", "Erf", "Exp", "Floor",
    "Gelu", "Greater", "GreaterOrEqual", "HardSigmoid", "HardSwish", "Identity", "IsInf", "IsNaN", "LeakyRelu",
    "Less", "LessOrEqual", "Log", "Max", "Mean", "Min", "Mish", "Mod", "Mul", "Neg", "Not", "Or", "PRelu", "Pow",
    "Reciprocal", "Relu", "Round", "Selu", "Sigmoid", "Sign", "Sin", "Softplus", "Softsign", "Sqrt", "Sub", "Sum",
    "Tanh", "ThresholdedRelu", "Where", "Xor", "ai.onnx.ml.Binarizer", "ai.onnx.ml.CategoryMapper",
    "ai.onnx.ml.LabelEncoder",
];

/// Operators that give a constant when they are given constants.
const FOLDABLE: &[&str] =
    &["Concat", "Flatten", "Gather", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"];

/// What is known of a node's outputs, or `None` if it might mix rows.
pub(super) fn apply<'a>(node: &pb::NodeProto, operands: &[Option<&Value<'a>>]) -> Option<Vec<Value<'a>>> {
    let step = Step { node, operands };
    let name = qualified_name(node);
    let name = name.as_str();
    if let Some(&Some(Value::Constant { shape, .. })) =
        operands.first().filter(|_| step.constant_from(0).is_some())
    {
        let shape = match name {
            "DequantizeLinear" => shape.clone(),
            _ if ELEMENTWISE.contains(&name) && operands.len() == 1 => shape.clone(),
            "Mul" if shape.as_ref().is_some_and(Vec::is_empty) => step.shape(1).map(<[usize]>::to_vec),
            _ if FOLDABLE.contains(&name) || ELEMENTWISE.contains(&name) => None,
            _ => return None,
        };
        return Some(vec![Value::Constant { shape, tensor: None }]);
    }
    let row = match name {
        "Shape" => return step.row(0).filter(|_| node.attribute.is_empty()).map(|_| vec![Value::Extents]),
        _ if matches!(step.operand(0), Some(Value::Extents)) => {
            return step.keeps_first_extent(name).map(|()| vec![Value::Extents]);
        }
        "Resize" => step.resize()?,
        _ if ELEMENTWISE.contains(&name) => step.broadcast()?,
        "Concat" => step.concat()?,
        "Gather" => step.gather()?,
        "Reshape" => step.reshape()?,
        "ai.onnx.ml.ArrayFeatureExtractor" => return step.extract_features().map(|value| vec![value]),
        _ => return step.with_constant_parameters(name),
    };
    Some(vec![Value::Rows(row)])
}

struct Step<'s, 'a> {
    node: &'s pb::NodeProto,
    operands: &'s [Option<&'s Value<'a>>],
}

impl<'a> Step<'_, 'a> {
    /// The operators whose first operand holds the rows, and whose others are weights or settings.
    fn with_constant_parameters(&self, name: &str) -> Option<Vec<Value<'a>>> {
        let mut row = self.row(0)?.clone();
        self.constant_from(1)?;
        let rank = row.len() + 1;
        match name {
            "Softmax" | "LogSoftmax" | "Hardmax" | "LpNormalization" | "LayerNormalization" => {
                self.axis(-1, rank)?;
                (1..self.operands.len()).try_for_each(|index| self.broadcasts_within(index, rank))?;
            }
            "QuantizeLinear" | "DequantizeLinear" => {
                require(self.int("block_size", 0) == 0)?;
                if element_count(self.shape(1)?) != Some(1) {
                    self.axis(1, rank)?;
                }
            }
            "BatchNormalization" => {
                require(rank >= 2 && self.int("training_mode", 0) == 0 && self.node.output.len() == 1)?;
            }
            "Dropout" => require(self.operands.len() <= 2)?,
            "MatMul" | "Gemm" => {
                let &[inner, outer] = self.shape(1)? else { return None };
                require(self.int("transA", 0) == 0)?;
                *row.last_mut()? = Some(if self.int("transB", 0) == 0 { outer } else { inner });
                self.broadcasts_within(2, rank)?;
            }
            "MatMulInteger" => {
                let &[_, outer] = self.shape(1)? else { return None };
                require(self.operand(2).is_none() || element_count(self.shape(2)?) == Some(1))?;
                *row.last_mut()? = Some(outer);
            }
            "Pad" => {
                let pads =
                    self.integers(1).filter(|pads| pads.len() == 2 * rank && self.operand(3).is_none())?;
                require((pads[0], pads[rank]) == (0, 0))?;
                row.fill(None);
            }
            "Conv"
            | "ConvTranspose"
            | "QLinearConv"
            | "AveragePool"
            | "MaxPool"
            | "InstanceNormalization" => {
                require(rank >= 3)?;
                row.fill(None);
            }
            "GlobalAveragePool" | "GlobalMaxPool" => row.get_mut(1..)?.fill(Some(1)),
            "Flatten" => {
                require(self.axis(1, rank)? == 0)?;
                row = vec![size(&row)];
            }
            "Transpose" => {
                let [0, order @ ..] = attribute(self.node, "perm")?.ints.as_slice() else { return None };
                row = order.iter().map(|&axis| Some(row[within_row(axis, rank)?])).collect::<Option<_>>()?;
            }
            "ArgMax" | "ArgMin" => row = self.reduced(row, &[self.axis(0, rank)?]),
            "ReduceL1" | "ReduceL2" | "ReduceLogSumExp" | "ReduceMax" | "ReduceMean" | "ReduceMin"
            | "ReduceProd" | "ReduceSum" | "ReduceSumSquare" => row = self.reduced(row, &self.axes(1, rank)?),
            "Squeeze" => row = without(row, &self.axes(1, rank)?),
            "Unsqueeze" => {
                let mut axes = self.axes(1, rank + self.listed_axes(1)?.len())?;
                axes.sort_unstable();
                for axis in axes {
                    require(axis <= row.len())?;
                    row.insert(axis, Some(1));
                }
            }
            "Slice" => self.axes(3, rank)?.into_iter().for_each(|axis| row[axis] = None),
            "Split" => {
                row[self.axis(0, rank)?] = None;
                return Some(vec![Value::Rows(row); self.node.output.len()]);
            }
            "ai.onnx.ml.OneHotEncoder" => row.push(None),
            // These take a tensor of one axis as a single row.
            _ if rank != 2 => return None,
            "ai.onnx.ml.Imputer" | "ai.onnx.ml.Normalizer" | "ai.onnx.ml.Scaler" => {}
            "ai.onnx.ml.LinearRegressor" | "ai.onnx.ml.SVMRegressor" | "ai.onnx.ml.TreeEnsembleRegressor" => {
                let targets = self.int("targets", self.int("n_targets", 1));
                row = vec![usize::try_from(targets).ok()];
            }
            "ai.onnx.ml.LinearClassifier"
            | "ai.onnx.ml.SVMClassifier"
            | "ai.onnx.ml.TreeEnsembleClassifier" => {
                return Some(vec![Value::Rows(Vec::new()), Value::Rows(vec![None])]);
            }
            _ => return None,
        }
        Some(vec![Value::Rows(row)])
    }

    fn broadcast(&self) -> Option<Row> {
        // Before opset 7, `axis` could align an operand with the rows.
        require(attribute(self.node, "axis").is_none())?;
        let mut result = (0..self.operands.len()).find_map(|index| self.row(index))?.clone();
        let rank = result.len() + 1;
        for (index, operand) in self.operands.iter().enumerate() {
            let extents: Row = match operand {
                None => continue,
                Some(Value::Rows(row)) if row.len() + 1 == rank => row.clone(),
                _ => {
                    self.broadcasts_within(index, rank)?;
                    self.shape(index)?.iter().copied().map(Some).collect()
                }
            };
            for (joined, &extent) in result.iter_mut().rev().zip(extents.iter().rev()) {
                if *joined == Some(1) {
                    *joined = extent;
                }
            }
        }
        Some(result)
    }

    fn concat(&self) -> Option<Row> {
        let mut result = self.row(0)?.clone();
        let axis = self.axis(0, result.len() + 1)?;
        for index in 1..self.operands.len() {
            let extent = *self.row(index)?.get(axis)?;
            result[axis] = result[axis].zip(extent).and_then(|(sum, extent)| sum.checked_add(extent));
        }
        Some(result)
    }

    /// Accepts a lookup in a constant table with the rows as indices, or a pick of fixed positions within
    /// each row.
    fn gather(&self) -> Option<Row> {
        if let Some(indices) = self.row(1) {
            require(self.int("axis", 0) == 0)?;
            return Some(
                indices.iter().copied().chain(self.shape(0)?.iter().skip(1).copied().map(Some)).collect(),
            );
        }
        let mut row = self.row(0)?.clone();
        let axis = self.axis(0, row.len() + 1)?;
        row.splice(axis..=axis, self.shape(1)?.iter().copied().map(Some));
        Some(row)
    }

    /// Accepts the steps by which a graph makes the sizes for a Resize out of a shape.
    fn keeps_first_extent(&self, name: &str) -> Option<()> {
        self.constant_from(1)?;
        let is = |index: usize, wanted: i64| {
            self.operand(index).is_none() || self.integers(index) == Some(vec![wanted])
        };
        require(match name {
            "Concat" => true,
            "Gather" => {
                self.shape(1)?.len() == 1
                    && matches!(&self.integers(1)?[..], [0, rest @ ..] if rest.iter().all(|&index| index > 0))
            }
            "Slice" => matches!(self.integers(2)?[..], [end] if end > 0) && is(1, 0) && is(3, 0) && is(4, 1),
            _ => false,
        })
    }

    /// Images must be resized to sizes that keep their number. In a tensor of fewer axes the engines would
    /// interpolate between rows, with weights of zero that NaN survives.
    fn resize(&self) -> Option<Row> {
        let is_plain = |given: &pb::AttributeProto| match given.name.as_str() {
            "coordinate_transformation_mode" => {
                matches!(&given.s[..], b"align_corners" | b"asymmetric" | b"half_pixel")
            }
            name => matches!(name, "mode" | "nearest_mode"),
        };
        let (row, has_only_sizes) =
            (self.row(0)?, matches!(self.operands, [_, None, None, Some(Value::Extents)]));
        require(row.len() == 3 && has_only_sizes && self.node.attribute.iter().all(is_plain))?;
        Some(vec![None; 3])
    }

    fn extract_features(&self) -> Option<Value<'a>> {
        if let Some(indices) = self.row(1) {
            require(self.shape(0)?.len() == 1)?;
            return size(indices).map(Value::Run);
        }
        let mut row = self.row(0)?.clone();
        *row.last_mut()? = element_count(self.shape(1)?);
        Some(Value::Rows(row))
    }

    /// The first extent must be copied from the input, or be inferred while the other extents hold exactly
    /// one row.
    fn reshape(&self) -> Option<Row> {
        let target = self.integers(1)?;
        require(self.int("allowzero", 0) == 0 || !target.contains(&0))?;
        let (&first, rest) = target.split_first()?;
        let row: Row =
            rest.iter().map(|&extent| usize::try_from(extent).ok().filter(|&extent| extent > 0)).collect();
        let before = match self.operands[0]? {
            Value::Rows(_) if first == 0 => return Some(row),
            Value::Rows(before) => size(before)?,
            Value::Run(elements) => *elements,
            Value::Constant { .. } | Value::Extents => return None,
        };
        require(first == -1 && size(&row)? == before).map(|()| row)
    }

    fn reduced(&self, mut row: Row, axes: &[usize]) -> Row {
        axes.iter().for_each(|&axis| row[axis] = Some(1));
        if self.int("keepdims", 1) == 0 { without(row, axes) } else { row }
    }

    /// The operand is absent, or a constant that gives every row the same values.
    fn broadcasts_within(&self, index: usize, rank: usize) -> Option<()> {
        if self.operand(index).is_none() {
            return Some(());
        }
        let shape = self.shape(index)?;
        require(shape.len() < rank || (shape.len() == rank && shape[0] == 1))
    }

    fn constant_from(&self, first: usize) -> Option<()> {
        require(
            self.operands.iter().skip(first).flatten().all(|value| matches!(value, Value::Constant { .. })),
        )
    }

    fn operand(&self, index: usize) -> Option<&Value<'a>> {
        *self.operands.get(index)?
    }

    fn row(&self, index: usize) -> Option<&Row> {
        if let Value::Rows(row) = self.operand(index)? { Some(row) } else { None }
    }

    fn shape(&self, index: usize) -> Option<&[usize]> {
        if let Value::Constant { shape, .. } = self.operand(index)? { shape.as_deref() } else { None }
    }

    fn integers(&self, index: usize) -> Option<Vec<i64>> {
        if let Value::Constant { tensor, .. } = self.operand(index)? { integers((*tensor)?) } else { None }
    }

    fn int(&self, name: &str, default: i64) -> i64 {
        int_attribute(self.node, name).unwrap_or(default)
    }

    fn axis(&self, default: i64, rank: usize) -> Option<usize> {
        within_row(self.int("axis", default), rank)
    }

    /// The axes that a node names, which are an attribute in older opsets and an operand in newer ones.
    /// `None` if it names none, which ONNX takes to mean every axis.
    fn listed_axes(&self, operand: usize) -> Option<Vec<i64>> {
        let axes =
            attribute(self.node, "axes").map(|axes| axes.ints.clone()).or_else(|| self.integers(operand));
        axes.filter(|axes| !axes.is_empty())
    }

    fn axes(&self, operand: usize, rank: usize) -> Option<Vec<usize>> {
        self.listed_axes(operand)?.into_iter().map(|axis| within_row(axis, rank)).collect()
    }
}

/// Where an axis of the whole tensor lies in a [`Row`], unless it is the axis of the rows.
fn within_row(axis: i64, rank: usize) -> Option<usize> {
    let axis = usize::try_from(if axis < 0 { axis + rank as i64 } else { axis }).ok()?;
    (1..rank).contains(&axis).then(|| axis - 1)
}

fn size(row: &Row) -> Option<usize> {
    row.iter().try_fold(1usize, |count, &extent| count.checked_mul(extent?))
}

fn without(row: Row, axes: &[usize]) -> Row {
    row.into_iter().enumerate().filter(|(axis, _)| !axes.contains(axis)).map(|(_, extent)| extent).collect()
}
