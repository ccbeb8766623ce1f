//! modelet keeps models answering on the Kubernetes nodes that a user chose.
//!
//! One binary holds three programs: the model server, the operator and the node agent.
//! docs/architecture.md says how they relate and which module may import which.

mod agent;
mod api;
mod atomic_file;
pub mod cli;
mod contract;
mod convert;
mod engine;
mod memory;
mod metrics;
mod model;
mod onnx;
mod operator;
mod panics;
mod picture;
mod quantize;
mod server;
mod source;
mod status_client;
mod task;
mod tensor;
