//! What the server's and the operator's Prometheus metrics share.

use prometheus::Registry;
use prometheus::core::Collector;

/// Adds a collector to the registry, and returns it.
pub fn register<C: Collector + Clone + 'static>(registry: &Registry, collector: prometheus::Result<C>) -> C {
    let collector = collector.expect("metric names are constant and valid");
    registry.register(Box::new(collector.clone())).expect("metric names are distinct");
    collector
}
