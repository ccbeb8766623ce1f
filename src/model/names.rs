//! The names of the tasks' tensors, which callers of the Open Inference Protocol see.

pub const TEXT: &str = "text";
pub const QUERY: &str = "query";
pub const IMAGE: &str = "image";

pub const EMBEDDING: &str = "embedding";
pub const SCORE: &str = "score";
pub const SCORES: &str = "scores";
pub const LABEL: &str = "label";
pub const ENTITIES: &str = "entities";
pub const DETECTIONS: &str = "detections";
pub const TOKEN_COUNT: &str = "token_count";
pub const TRUNCATED: &str = "truncated";
