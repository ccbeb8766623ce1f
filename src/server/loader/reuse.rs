//! When a loaded model can stand for one that a new config asks for.

use crate::contract::{ModelConfig, ServedModel};

/// How a loaded model came to be loaded.
#[derive(Clone)]
pub struct Origin {
    pub revision: String,
    pub attempt: u32,
    pub model: ModelConfig,
}

impl Origin {
    /// Whether `wanted`, once found to have the same digest, would load as the same model.
    pub fn opens_as(&self, wanted: &Origin) -> bool {
        let (had, wanted) = (&self.model, &wanted.model);
        (had.engine, &had.signature, &had.outputs) == (wanted.engine, &wanted.signature, &wanted.outputs)
    }

    /// Whether the model that this gave is known to be `wanted` and to pass its check, with nothing
    /// fetched. An address without a digest is looked at afresh for each revision and attempt.
    pub fn settles(&self, served: &ServedModel, wanted: &Origin) -> bool {
        let is_same_ask = (&self.revision, self.attempt) == (&wanted.revision, wanted.attempt);
        let (had, model) = (&self.model, &wanted.model);
        let has_same_bytes = match &model.sha256 {
            Some(pin) => *pin == served.digest,
            None => {
                is_same_ask
                    && (&had.uri, &had.path, &had.source_version)
                        == (&model.uri, &model.path, &model.source_version)
            }
        };
        let is_checked = match (&had.check, &model.check) {
            (_, None) => true,
            (None, Some(_)) => false,
            (Some(passed), Some(check)) if check.sha256.is_some() => {
                check.sha256 == served.check_digest && passed.tolerance == check.tolerance
            }
            (Some(passed), Some(check)) => is_same_ask && passed == check && had.uri == model.uri,
        };
        self.opens_as(wanted) && has_same_bytes && is_checked
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::contract::{Check, EngineChoice};

    fn is_settled_after(edit: fn(&mut Origin)) -> bool {
        let check = Some(Check { path: Some("check.npz".to_owned()), ..Check::default() });
        let model = ModelConfig { uri: "https://host/m.tar".to_owned(), check, ..ModelConfig::default() };
        let had = Origin { revision: "r1".to_owned(), attempt: 0, model };
        let served = ServedModel {
            digest: "aa".to_owned(),
            check_digest: Some("cc".to_owned()),
            ..ServedModel::default()
        };
        let mut wanted = had.clone();
        edit(&mut wanted);
        had.settles(&served, &wanted)
    }

    fn pin(origin: &mut Origin) -> &mut Check {
        origin.revision = "r2".to_owned();
        origin.model.sha256 = Some("aa".to_owned());
        let check = origin.model.check.as_mut().unwrap();
        check.sha256 = Some("cc".to_owned());
        check
    }

    #[test]
    fn the_same_ask_or_its_pins_need_no_fetch() {
        assert!(is_settled_after(|_| {}));
        assert!(is_settled_after(|wanted| _ = pin(wanted)));
    }

    #[test]
    fn anything_that_may_give_another_model_or_verdict_is_fetched() {
        assert!(!is_settled_after(|wanted| wanted.attempt = 1));
        assert!(!is_settled_after(|wanted| wanted.revision.push('b')));
        assert!(!is_settled_after(|wanted| wanted.model.uri.push('b')));
        assert!(!is_settled_after(|wanted| wanted.model.sha256 = Some("bb".to_owned())));
        assert!(!is_settled_after(|wanted| wanted.model.engine = EngineChoice::Tract));
        assert!(!is_settled_after(|wanted| pin(wanted).tolerance = Some(0.0)));
        assert!(!is_settled_after(|wanted| pin(wanted).sha256 = None));
    }
}
