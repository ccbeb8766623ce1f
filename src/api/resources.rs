//! CPU and memory, as users write them and as placement counts them.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::{Add, Sub};

use k8s_openapi::api::core::v1::ResourceRequirements;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity as KubeQuantity;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::contract::is_default;

/// Without a request a pod is the first to be evicted and the last to get the CPU.
const DEFAULT_REQUESTS: [(&str, &str); 2] = [("cpu", "100m"), ("memory", "64Mi")];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [
    not_above_limit("cpu"),
    not_above_limit("memory"),
    {
        "rule": "!has(self.limits) || !has(self.limits.memory) || !isQuantity(string(self.limits.memory)) || !quantity(string(self.limits.memory)).isLessThan(quantity('8Mi'))",
        "message": "limits.memory is below 8Mi; write mebibytes as 512Mi, since 512m and 512 count bytes",
    },
]))]
pub struct Resources {
    /// The most that each pod may use.
    #[serde(default, skip_serializing_if = "is_default")]
    pub limits: Amounts,
    /// What a node must have free to get a replica. Each request defaults to its limit, or else to 100m of
    /// CPU and 64Mi of memory.
    #[serde(default, skip_serializing_if = "is_default")]
    pub requests: Amounts,
}

fn not_above_limit(name: &str) -> serde_json::Value {
    let [request, limit] = ["requests", "limits"].map(|side| format!("string(self.{side}.{name})"));
    serde_json::json!({
        "rule": format!(
            "!has(self.requests) || !has(self.limits) || !has(self.requests.{name}) || !has(self.limits.{name}) \
             || !isQuantity({request}) || !isQuantity({limit}) || !quantity({request}).isGreaterThan(quantity({limit}))"
        ),
        "message": format!("requests.{name} may not be more than limits.{name}"),
    })
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Amounts {
    /// A number of cores, such as 2 or 500m.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cpu: Option<Quantity>,
    /// An amount of memory, such as 512Mi.
    #[serde(default, skip_serializing_if = "is_default")]
    pub memory: Option<Quantity>,
}

impl Amounts {
    fn to_map(&self) -> BTreeMap<String, KubeQuantity> {
        [("cpu", &self.cpu), ("memory", &self.memory)]
            .into_iter()
            .filter_map(|(name, amount)| Some((name.to_owned(), KubeQuantity(amount.as_ref()?.0.clone()))))
            .collect()
    }
}

impl Resources {
    pub fn requirements(&self) -> ResourceRequirements {
        let limits = self.limits.to_map();
        let mut requests: BTreeMap<_, _> =
            DEFAULT_REQUESTS.map(|(name, amount)| (name.to_owned(), KubeQuantity(amount.into()))).into();
        requests.extend(limits.clone());
        requests.extend(self.requests.to_map());
        ResourceRequirements {
            limits: (!limits.is_empty()).then_some(limits),
            requests: Some(requests),
            ..Default::default()
        }
    }

    /// In bytes.
    pub fn memory_limit(&self) -> Option<i64> {
        self.limits.memory.as_ref().map(|_| Footprint::of(Some(&self.limits.to_map())).bytes)
    }

    /// What one pod takes of a node.
    pub fn footprint(&self) -> Footprint {
        Footprint { pods: 1, ..Footprint::of(self.requirements().requests.as_ref()) }
    }
}

/// A Kubernetes quantity, which YAML may hold as a number.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "WrittenQuantity")]
pub struct Quantity(pub String);

#[derive(Deserialize)]
#[serde(untagged)]
enum WrittenQuantity {
    Text(String),
    Number(serde_json::Number),
}

impl From<WrittenQuantity> for Quantity {
    fn from(written: WrittenQuantity) -> Self {
        match written {
            WrittenQuantity::Text(text) => Self(text),
            WrittenQuantity::Number(number) => Self(number.to_string()),
        }
    }
}

impl JsonSchema for Quantity {
    fn schema_name() -> Cow<'static, str> {
        "Quantity".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "maxLength": 32,
            "x-kubernetes-validations": [{
                "rule": "type(self) == int ? self >= 0 : self.matches('^([0-9]+|[0-9]*[.][0-9]+)([mkMGT]|[KMGT]i)?$')",
                "message": "write a quantity such as 500m or 2 for CPU, and 512Mi or 2Gi for memory",
            }],
        })
    }
}

/// The value of a quantity such as `500m`, `2Gi` or `1e3`.
pub fn parse_quantity(text: &str) -> Option<f64> {
    if let Ok(plain) = text.parse() {
        return Some(plain);
    }
    let (number, suffix) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic())?);
    let power =
        |prefixes: [&str; 6]| prefixes.iter().position(|&prefix| prefix == suffix).map(|i| i as i32 + 1);
    let scale = match suffix {
        "n" => 1e-9,
        "u" => 1e-6,
        "m" => 1e-3,
        _ => power(["k", "M", "G", "T", "P", "E"])
            .map(|n| 1000f64.powi(n))
            .or_else(|| power(["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]).map(|n| 1024f64.powi(n)))?,
    };
    Some(number.parse::<f64>().ok()? * scale)
}

/// An amount of a node's resources. The free amount of an overcommitted node is negative.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Footprint {
    pub millicores: i64,
    pub bytes: i64,
    pub pods: i64,
}

impl Footprint {
    pub fn of(amounts: Option<&BTreeMap<String, KubeQuantity>>) -> Self {
        let amount = |name: &str| amounts.and_then(|all| parse_quantity(&all.get(name)?.0)).unwrap_or(0.0);
        Self {
            millicores: (amount("cpu") * 1000.0).round() as i64,
            bytes: amount("memory").round() as i64,
            pods: amount("pods") as i64,
        }
    }

    pub fn max(self, other: Self) -> Self {
        self.combine(other, i64::max)
    }

    fn combine(self, other: Self, operation: fn(i64, i64) -> i64) -> Self {
        Self {
            millicores: operation(self.millicores, other.millicores),
            bytes: operation(self.bytes, other.bytes),
            pods: operation(self.pods, other.pods),
        }
    }

    /// What `free` lacks to hold this, in words.
    pub fn shortfall(self, free: Self) -> Option<String> {
        if self.bytes > free.bytes {
            Some(format!(
                "{}Mi of memory is requested and {}Mi is free",
                self.bytes >> 20,
                free.bytes.max(0) >> 20
            ))
        } else if self.millicores > free.millicores {
            Some(format!("{}m of CPU is requested and {}m is free", self.millicores, free.millicores.max(0)))
        } else {
            (self.pods > free.pods).then(|| "the node runs as many pods as it may".to_owned())
        }
    }
}

impl Add for Footprint {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.combine(other, i64::saturating_add)
    }
}

impl Sub for Footprint {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.combine(other, i64::saturating_sub)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_take_every_kubernetes_suffix() {
        let cases =
            [("250m", 0.25), ("2", 2.0), ("1.5Gi", 1_610_612_736.0), ("1e3", 1e3), ("2E", 2e18), ("3k", 3e3)];
        for (text, value) in cases {
            assert_eq!(parse_quantity(text), Some(value), "{text}");
        }
        assert_eq!(parse_quantity("512MB"), None);
    }

    #[test]
    fn a_request_defaults_to_its_limit_and_else_to_a_small_share() {
        let resources: Resources = serde_json::from_str(r#"{"limits": {"cpu": 2}}"#).unwrap();
        assert_eq!(resources.footprint(), Footprint { millicores: 2000, bytes: 64 << 20, pods: 1 });
    }
}
