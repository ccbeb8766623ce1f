//! The planner against a simulated cluster with a fake clock. [`rules`] are checked at every pass of
//! every test.

mod api_server;
mod drains;
mod guards;
mod histories;
mod kubernetes;
mod node_problems;
mod peers;
mod pins;
mod placement;
mod platforms;
mod pod_options;
mod probation;
mod rollouts;
mod rules;
mod server;
mod stages;
mod stalls;
mod status;
mod story;
mod tasks;
mod world;
