//! The planner against a simulated cluster with a fake clock. [`rules`] are checked at every pass of
//! every test.

mod histories;
mod kubernetes;
mod node_problems;
mod placement;
mod rollouts;
mod rules;
mod server;
mod story;
mod world;
