//! scikit-learn's ZipMap gives a list of dictionaries, which no protocol carries. It becomes a
//! matrix whose columns are in the order of the keys.

use std::collections::{BTreeMap, HashMap};

use super::pb::tensor_proto::DataType;
use super::pb::tensor_shape_proto::{Dimension, dimension};
use super::{ML_DOMAIN, attribute, pb};

/// Rewrites each ZipMap that feeds an output, and returns those outputs' column labels.
pub(super) fn flatten(graph: &mut pb::GraphProto) -> HashMap<String, Vec<String>> {
    let mut labels_by_output = HashMap::new();
    for output in &mut graph.output {
        let Some(index) = zipmap_behind(&graph.node, &output.name) else { continue };
        let node = &mut graph.node[index];
        let (labels, columns) = sorted_columns(node);
        let indices = format!("{}/columns", output.name);
        graph.initializer.push(pb::TensorProto {
            name: indices.clone(),
            data_type: DataType::Int64 as i32,
            dims: vec![columns.len() as i64],
            int64_data: columns,
            ..Default::default()
        });
        node.op_type = "ArrayFeatureExtractor".to_owned();
        node.attribute.clear();
        node.input.push(indices);
        output.r#type = Some(matrix_type(labels.len()));
        labels_by_output.insert(output.name.clone(), labels);
    }
    if !labels_by_output.is_empty() {
        graph.value_info.retain(|info| info.r#type.as_ref().is_some_and(|kind| kind.value.is_some()));
    }
    labels_by_output
}

fn zipmap_behind<'a>(nodes: &'a [pb::NodeProto], mut name: &'a str) -> Option<usize> {
    for (index, node) in nodes.iter().enumerate().rev() {
        if node.output.iter().any(|output| output == name) {
            match node.op_type.as_str() {
                "ZipMap" if node.domain == ML_DOMAIN => return Some(index),
                "Identity" => name = node.input.first()?,
                _ => return None,
            }
        }
    }
    None
}

fn sorted_columns(node: &pb::NodeProto) -> (Vec<String>, Vec<i64>) {
    fn sorted<K: Ord + ToString>(keys: impl Iterator<Item = K>) -> (Vec<String>, Vec<i64>) {
        let columns: BTreeMap<K, i64> = keys.zip(0..).collect();
        columns.into_iter().map(|(key, column)| (key.to_string(), column)).unzip()
    }
    match attribute(node, "classlabels_strings").filter(|labels| !labels.strings.is_empty()) {
        Some(labels) => sorted(labels.strings.iter().map(|label| String::from_utf8_lossy(label))),
        None => sorted(attribute(node, "classlabels_int64s").into_iter().flat_map(|labels| &labels.ints)),
    }
}

fn matrix_type(columns: usize) -> pb::TypeProto {
    let columns = Dimension { value: Some(dimension::Value::DimValue(columns as i64)), ..Default::default() };
    let tensor = pb::type_proto::Tensor {
        elem_type: DataType::Float as i32,
        shape: Some(pb::TensorShapeProto { dim: vec![Dimension::default(), columns] }),
    };
    pb::TypeProto { value: Some(pb::type_proto::Value::TensorType(tensor)), ..Default::default() }
}
