//! Puts a guard before each of the library's operators that a request could make end the process.
//!
//! Some keep their working data in C++ containers, which our allocator never sees. Integer division
//! traps on x86 when it divides the lowest integer by -1, and GRU and LSTM abort on empty input.
//! A guard is an operator of our own that passes on
//! one input of such a node, after it has reserved the memory or looked at the numbers.

mod find;
mod operator;

use std::collections::HashSet;
use std::mem::take;

use ort::operator::OperatorDomain;

pub(super) use self::find::find;
use self::operator::Guard;
use crate::onnx::editable::{Model, Node};
use crate::onnx::is_standard_domain;
use crate::onnx::pb::OperatorSetIdProto;
use crate::onnx::pb::tensor_proto::DataType;

pub(super) const DOMAIN: &str = "dev.modelet.guards";

/// What a guard stands before.
#[derive(Clone, Copy, Debug)]
enum Hazard {
    Div,
    Recurrent,
    NonMaxSuppression,
    NonZero,
    TopK,
    Unique,
    UniqueSlices,
}

impl Hazard {
    const ALL: [Self; 7] = [
        Self::Div,
        Self::Recurrent,
        Self::NonMaxSuppression,
        Self::NonZero,
        Self::TopK,
        Self::Unique,
        Self::UniqueSlices,
    ];

    fn of(node: &Node) -> Option<Self> {
        Some(match node.op_type.as_str() {
            _ if !is_standard_domain(&node.domain) => return None,
            "Div" => Self::Div,
            "GRU" | "LSTM" => Self::Recurrent,
            "NonMaxSuppression" => Self::NonMaxSuppression,
            "NonZero" => Self::NonZero,
            "TopK" => Self::TopK,
            "Unique" if node.attribute("axis").is_some() => Self::UniqueSlices,
            "Unique" => Self::Unique,
            _ => return None,
        })
    }

    /// The position of the input that the guard passes on, and of another that it reads as integers.
    fn inputs(self) -> (usize, Option<usize>) {
        match self {
            Self::Div => (1, Some(0)),
            Self::NonMaxSuppression => (1, Some(2)),
            Self::TopK => (0, Some(1)),
            Self::Recurrent | Self::NonZero | Self::Unique | Self::UniqueSlices => (0, None),
        }
    }

    fn guard_name(self) -> String {
        format!("Before{self:?}")
    }
}

/// Guards the nodes that [`find`] gave, and returns the operators that the session then needs.
pub(super) fn install(
    model: &mut Model,
    found: &HashSet<String>,
    threads: usize,
) -> ort::Result<OperatorDomain> {
    let import = OperatorSetIdProto { domain: DOMAIN.to_owned(), version: 1 };
    let mut count = 0;
    insert(&mut model.graph.node, found, &mut count);
    for function in &mut model.functions {
        insert(&mut function.node, found, &mut count);
        function.opset_import.push(import.clone());
    }
    model.opset_import.push(import);
    let mut guards =
        Hazard::ALL.into_iter().map(|hazard| Guard { name: hazard.guard_name(), hazard, threads });
    guards.try_fold(OperatorDomain::new(DOMAIN)?, OperatorDomain::add)
}

fn insert(nodes: &mut Vec<Node>, found: &HashSet<String>, count: &mut usize) {
    for mut node in take(nodes) {
        node.subgraphs().for_each(|graph| insert(&mut graph.node, found, count));
        if let Some(hazard) = Hazard::of(&node).filter(|_| found.contains(&node.output.concat()))
            && let (passed, read) = hazard.inputs()
            && let Some(value) = node.operand(passed)
        {
            *count += 1;
            let [guarded, integers] =
                ["value", "integers"].map(|part| format!("modelet/guards/{count}/{part}"));
            let mut guard = Node::new(&hazard.guard_name(), &[value], &guarded);
            guard.domain = DOMAIN.to_owned();
            match (hazard, read.and_then(|position| node.operand(position))) {
                (Hazard::Div, Some(dividend)) => {
                    nodes.push(
                        Node::new("Cast", &[dividend], &integers).with_int("to", DataType::Int64 as i64),
                    );
                    guard.input.push(integers);
                }
                (_, other) => guard.input.extend(other.map(str::to_owned)),
            }
            nodes.push(guard);
            node.input[passed] = guarded;
        }
        nodes.push(node);
    }
}
