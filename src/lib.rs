//! modelet keeps models answering on the Kubernetes nodes that a user chose.
//!
//! One binary holds three programs: the model server, the operator and the node agent.
//! docs/architecture.md says how they relate and which module may import which.

pub mod agent;
pub mod api;
pub mod cli;
pub mod contract;
pub mod convert;
pub mod engine;
pub mod model;
pub mod operator;
pub mod server;
pub mod source;
pub mod tensor;
