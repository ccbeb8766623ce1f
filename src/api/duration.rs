use std::borrow::Cow;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// A length of time as a user writes it. It is kept as text, so that one resource with a bad value cannot
/// make a whole list fail to parse.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Period(pub String);

impl Period {
    /// `None` only for text that the schema refuses.
    pub fn duration(&self) -> Option<Duration> {
        humantime::parse_duration(&self.0).ok()
    }
}

impl JsonSchema for Period {
    fn schema_name() -> Cow<'static, str> {
        "Period".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": "string",
            "maxLength": 32,
            "x-kubernetes-validations": [{
                "rule": "self.matches('^([0-9]{1,5}(h|m|s))+$')",
                "message": "write whole numbers with the units h, m or s, such as 30s, 5m or 1h30m",
            }],
        })
    }
}
