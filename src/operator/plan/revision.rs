//! Pins, and finding the last good config again.

use super::observed::Observed;
use crate::api::{Pin, Settled, fingerprint};
use crate::contract::{Config, Serving};

pub fn pins(serving: &Serving) -> Vec<Pin> {
    let pins = serving.models.iter().map(|model| Pin {
        name: model.name.clone(),
        sha256: model.digest.clone(),
        source_version: model.source_version.clone(),
        check_sha256: model.check_digest.clone(),
        stateful: model.stateful,
    });
    pins.collect()
}

/// `wanted`, held to the bytes that the first node served.
pub fn pinned(wanted: &Config, pins: &[Pin]) -> Config {
    let mut config = wanted.clone();
    for model in &mut config.models {
        let Some(pin) = pins.iter().find(|pin| pin.name == model.name) else { continue };
        model.sha256 = Some(pin.sha256.clone());
        model.source_version.clone_from(&pin.source_version);
        if let Some(check) = &mut model.check {
            check.sha256.clone_from(&pin.check_sha256);
        }
    }
    config
}

pub fn settle(config: &Config, pins: Vec<Pin>) -> Settled {
    Settled { revision: config.revision.clone(), fingerprint: fingerprint(&config.models), pins }
}

/// Status holds only the settled config's fingerprint. Any copy that matches it will do, so an
/// edited or deleted ConfigMap loses nothing.
pub fn recover(settled: &Settled, wanted: &Config, observed: &Observed) -> Option<Config> {
    let from_spec = pinned(wanted, &settled.pins);
    let copies = [&from_spec].into_iter().chain(&observed.stored_config);
    let copy = copies
        .chain(observed.replicas.iter().map(|replica| &replica.spec.config))
        .find(|copy| copy.revision == settled.revision && fingerprint(&copy.models) == settled.fingerprint)?;
    Some(Config { revision: copy.revision.clone(), models: copy.models.clone(), ..Default::default() })
}
