//! Pins hold each model to the bytes that its canary served, for as long as its entry in the spec stays.

use super::history::without_baselines;
use crate::api::{Pin, Settled, fingerprint};
use crate::contract::{Config, ModelConfig, ServedModel};
use crate::operator::plan::observed::Observed;
use crate::operator::plan::replica::Replica;

/// A fingerprint of a model's entry in the spec, together with the value of modelet.dev/reload.
pub fn entry(model: &ModelConfig, reload: Option<&String>) -> String {
    fingerprint(&(model, reload))
}

/// Makes pins from the digests that a node reported for the models of `wanted`.
pub fn found(models: &[ServedModel], wanted: &Config, reload: Option<&String>) -> Vec<Pin> {
    let pins = models.iter().map(|served| Pin {
        name: served.name.clone(),
        entry: wanted.models.iter().find(|model| model.name == served.name).map(|model| entry(model, reload)),
        sha256: served.digest.clone(),
        source_version: served.source_version.clone(),
        check_sha256: served.check_digest.clone(),
        labels_sha256: served.labels_digest.clone(),
        layout_sha256: served.layout_digest.clone(),
        stateful: served.stateful,
        baseline: served.baseline.clone(),
    });
    pins.collect()
}

/// For each wanted model, the first of `pins` that has the same entry.
pub fn still_valid<'a>(
    wanted: &Config,
    reload: Option<&String>,
    pins: impl Iterator<Item = &'a Pin> + Clone,
) -> Vec<Pin> {
    let pin_of = |model| {
        let entry = Some(entry(model, reload));
        pins.clone().find(|pin| pin.entry == entry).cloned()
    };
    wanted.models.iter().filter_map(pin_of).collect()
}

/// `wanted`, with each model that has a pin held to it.
pub fn pinned(wanted: &Config, pins: &[Pin]) -> Config {
    let mut config = wanted.clone();
    for model in &mut config.models {
        let Some(pin) = pins.iter().find(|pin| pin.name == model.name) else { continue };
        model.sha256 = Some(pin.sha256.clone());
        model.source_version.clone_from(&pin.source_version);
        model.layout_sha256.clone_from(&pin.layout_sha256);
        if let Some(check) = &mut model.check {
            check.sha256.clone_from(&pin.check_sha256);
        }
        if let Some(labels) = &mut model.labels {
            labels.sha256.clone_from(&pin.labels_sha256);
        }
    }
    config
}

pub fn settle(config: &Config, pins: Vec<Pin>) -> Settled {
    Settled {
        revision: config.revision.clone(),
        fingerprint: fingerprint(&config.models),
        pins,
        undone: false,
    }
}

/// Drops the baselines of a replaced revision, to keep status small. No caller relies on that revision any
/// more.
pub fn retire(revision: Settled) -> Settled {
    Settled { pins: without_baselines(&revision.pins), ..revision }
}

/// A canary with an older image reports no baselines. They are filled in once a replica does.
pub fn learn_baselines(settled: &mut Settled, replicas: &[Replica]) {
    for pin in settled.pins.iter_mut().filter(|pin| pin.baseline.is_none()) {
        let mut served = replicas.iter().filter_map(|replica| replica.node.serving()).flat_map(|serving| {
            serving
                .models
                .iter()
                .filter(|model| serving.revision == settled.revision && model.name == pin.name)
        });
        pin.baseline = served.find_map(|model| model.baseline.clone());
    }
}

/// Finds a settled revision's config again. Status holds only its fingerprint, and any copy that matches will
/// do, so nothing is lost when the ConfigMap is edited or deleted.
pub fn recover(settled: &Settled, wanted: &Config, observed: &Observed) -> Option<Config> {
    let from_spec = pinned(wanted, &settled.pins);
    let stored_previous = observed.stored_revisions.and_then(|kept| kept.previous.as_ref());
    let copies = [&from_spec].into_iter().chain(&observed.stored_config).chain(stored_previous);
    let copy = copies
        .chain(observed.replicas.iter().map(|replica| &replica.spec.config))
        .find(|copy| copy.revision == settled.revision && fingerprint(&copy.models) == settled.fingerprint)?;
    Some(Config {
        revision: copy.revision.clone(),
        models: copy.models.clone(),
        min_contract_version: copy.min_contract_version,
        ..Default::default()
    })
}
