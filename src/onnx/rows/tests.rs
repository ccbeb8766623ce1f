use super::super::pb::tensor_proto::DataType as OnnxType;
use super::*;
use crate::tensor::DataType;

/// Nodes are `Operator input,input attribute=1,2`, joined by ` | `. `x` is [N, 4], `v` is [N] and `i` is
/// [N, 2, 4, 4]. `_` is the result so far, `w2x3` is a weight of that shape, and `[-1;4]` is a list.
fn independent(program: &str) -> bool {
    let numbers = |text: &str, separator| text.split(separator).flat_map(str::parse).collect::<Vec<i64>>();
    let mut graph = pb::GraphProto::default();
    for (step, line) in program.split(" | ").enumerate() {
        let mut words = line.split(' ');
        let operator = words.next().unwrap();
        let mut node = pb::NodeProto {
            op_type: operator.trim_start_matches("ml.").to_owned(),
            domain: if operator.starts_with("ml.") { ML_DOMAIN } else { "" }.to_owned(),
            output: vec![format!("{}", step + 1)],
            ..Default::default()
        };
        for input in words.next().unwrap().split(',') {
            let mut tensor = pb::TensorProto { name: input.to_owned(), ..Default::default() };
            if let Some(shape) = input.strip_prefix('w') {
                tensor.dims = numbers(shape, 'x');
                graph.initializer.push(tensor);
            } else if input.starts_with('[') {
                tensor.int64_data = numbers(input.trim_matches(['[', ']']), ';');
                tensor.dims = vec![tensor.int64_data.len() as i64];
                tensor.data_type = OnnxType::Int64 as i32;
                graph.initializer.push(tensor);
            }
            node.input.push(input.replace('_', &step.to_string()));
        }
        for (name, value) in words.filter_map(|word| word.split_once('=')) {
            let ints = numbers(value, ',');
            node.attribute.push(pb::AttributeProto {
                name: name.to_owned(),
                i: ints[0],
                ints,
                ..Default::default()
            });
        }
        graph.output = vec![pb::ValueInfoProto { name: node.output[0].clone(), ..Default::default() }];
        graph.node.push(node);
    }
    let input = |name: &str, row: &[usize]| TensorSpec {
        name: name.to_owned(),
        datatype: DataType::F32,
        shape: Some(std::iter::once(None).chain(row.iter().copied().map(Some)).collect()),
        quantization: None,
        column_labels: Vec::new(),
    };
    let model = pb::ModelProto { graph: Some(graph), ..Default::default() };
    are_independent(&model, &[input("x", &[4]), input("v", &[]), input("i", &[2, 4, 4])])
}

#[test]
fn graphs_that_stay_within_a_row_are_proven() {
    let programs = [
        "Gemm x,w4x8,w8 | Relu _ | Gemm _,w3x8,w1x3 transB=1 | Softmax _",
        "MatMul x,w4x3 | ArgMax _ axis=1 | ml.ArrayFeatureExtractor w3,_ | Reshape _,[-1] | Cast _",
        "ml.Scaler x | ml.TreeEnsembleRegressor _ n_targets=1 | Reshape _,[-1;1]",
        "Conv i,w8x2x3x3 | GlobalAveragePool _ | Flatten _ | Gemm _,w8x2",
        "DequantizeLinear w4x4,w | MatMul x,_ | QuantizeLinear _,w",
        "Gather w100x8,x | ReduceMean _,[1] keepdims=0 | Concat _,x axis=-1 | Reshape _,[-1;3;4]",
        "Unsqueeze v,[1] | Mul _,x | Slice _,[0],[2],[1] | Reshape _,[0;-1]",
        "BitwiseXor x,w | MatMulInteger _,w4x2,w,w | Pad _,[0;1;0;2]",
        "Transpose i perm=0,2,3,1 | Reshape _,[-1;32]",
    ];
    let unproven: Vec<_> = programs.into_iter().filter(|program| !independent(program)).collect();
    assert!(unproven.is_empty(), "{unproven:#?}");
}

#[test]
fn graphs_that_could_mix_rows_are_not() {
    let programs = [
        "Softmax x axis=0",
        "Softmax x axis=-2",
        "Softmax v",
        "ReduceMean x | Sub x,_",
        "ReduceMean x,[0] | Sub x,_",
        "ReduceMean x axes=-2,1",
        "ArgMax x",
        "DynamicQuantizeLinear x",
        "QuantizeLinear x,w4 axis=0",
        "Add x,v",
        "Add x,w3x4",
        "Add x,w1x1x4",
        "Add x,w4 axis=0 broadcast=1",
        "Transpose w1x4 | Add x,_",
        "MatMul w4x4,x",
        "MatMul v,w4x4",
        "MatMul x,w2x4x4",
        "Gemm x,w4x4 transA=1",
        "Gemm x,w4x4,w3x4",
        "Gemm x,x transB=1",
        "Reshape x,[-1;8]",
        "Reshape x,[-1;2]",
        "Reshape x,[2;-1]",
        "Reshape x,[0;4] allowzero=1",
        "Mul i,w2x1x1 | ReduceSum _,[1] | Mul _,w3x1x1 | Reshape _,[-1;16]",
        "MatMulInteger x,w4x2,w3",
        "Pad x,[1;0;-1;0]",
        "Pad x,[0;1;0;-1],w,[1;0]",
        "Flatten i axis=2",
        "Transpose x",
        "Transpose x perm=1,0",
        "Concat x,x axis=0",
        "Concat x,w1x4 axis=1",
        "Gather x,[0]",
        "Gather x,x",
        "Gather w4x4,v axis=1",
        "Slice x,[0],[1]",
        "Split x",
        "Squeeze i",
        "Unsqueeze x,[-3]",
        "CumSum x,[0]",
        "BatchNormalization x,w4,w4,w4,w4 training_mode=1",
        "LayerNormalization x,w4 axis=0",
        "Shape x | Cast _ | Add x,_",
        "RandomUniformLike w4 | Add x,_",
        "Identity w4",
        "ml.Normalizer v",
        "ml.ArrayFeatureExtractor w3,v",
    ];
    let proven: Vec<_> = programs.into_iter().filter(|program| independent(program)).collect();
    assert!(proven.is_empty(), "{proven:#?}");
}
