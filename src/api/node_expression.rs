//! Selects nodes as a pod's node affinity does. Its doc comments are what `kubectl explain` shows.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::model_server::rule;
use super::pod_options::{KEY, label_value};
use crate::contract::is_default;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [
    rule(
        "(self.operator in ['Exists', 'DoesNotExist']) != (has(self.values) && size(self.values) > 0)",
        "Exists and DoesNotExist take no values, and the other operators need some",
    ),
    rule(
        "!(self.operator in ['Gt', 'Lt']) || (has(self.values) && size(self.values) == 1 && self.values[0].matches('^[0-9]{1,18}$'))",
        "Gt and Lt take one whole number, in quotes",
    ),
]))]
pub struct NodeExpression {
    /// The key of a node's label.
    #[schemars(length(max = 317), extend("pattern" = KEY))]
    pub key: String,
    /// How the label's value is compared with `values`.
    pub operator: NodeOperator,
    /// The values to compare with. Exists and DoesNotExist take none.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 256), extend("items" = label_value()))]
    pub values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum NodeOperator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
}

impl NodeExpression {
    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        let value = labels.get(&self.key);
        let is_listed = value.is_some_and(|value| self.values.contains(value));
        let number = |text: Option<&String>| text?.parse::<i64>().ok();
        let numbers = number(value).zip(number(self.values.first()));
        match self.operator {
            NodeOperator::In => is_listed,
            NodeOperator::NotIn => !is_listed,
            NodeOperator::Exists => value.is_some(),
            NodeOperator::DoesNotExist => value.is_none(),
            NodeOperator::Gt => numbers.is_some_and(|(value, bound)| value > bound),
            NodeOperator::Lt => numbers.is_some_and(|(value, bound)| value < bound),
        }
    }
}
