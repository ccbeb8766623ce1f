//! When a model that is already loaded can be reused for a new config.

use crate::contract::{ModelConfig, ServedModel};

/// A model as one attempt at one revision asks for it.
#[derive(Clone)]
pub struct ModelRequest {
    pub revision: String,
    pub attempt: u32,
    pub model: ModelConfig,
}

/// The digests of all that a model's answers depend on.
#[derive(Clone, Copy, PartialEq)]
pub struct Digests<'a> {
    pub model: &'a str,
    pub labels: Option<&'a str>,
    pub layout: Option<&'a str>,
}

impl<'a> Digests<'a> {
    pub fn of(report: &'a ServedModel) -> Self {
        Self {
            model: &report.digest,
            labels: report.labels_digest.as_deref(),
            layout: report.layout_digest.as_deref(),
        }
    }
}

/// Whether the same bytes would give the same model under both entries.
pub fn load_alike(a: &ModelConfig, b: &ModelConfig) -> bool {
    (a.engine, a.convolutions, &a.signature, &a.outputs)
        == (b.engine, b.convolutions, &b.signature, &b.outputs)
        && (a.task, &a.text, &a.image, a.labels.is_some()) == (b.task, &b.text, &b.image, b.labels.is_some())
}

impl ModelRequest {
    /// Whether `wanted`, once found to have the same digest, would load as the same model.
    pub fn loads_like(&self, wanted: &ModelRequest) -> bool {
        load_alike(&self.model, &wanted.model)
    }

    /// Whether `served`, which was loaded for this request, is known without a fetch to be the `wanted`
    /// model and to pass its check. An address without a digest is read again for each revision and attempt.
    pub fn covers(&self, served: &ServedModel, wanted: &ModelRequest) -> bool {
        let is_same_attempt = (&self.revision, self.attempt) == (&wanted.revision, wanted.attempt);
        let (had, model) = (&self.model, &wanted.model);
        let has_same_bytes = match &model.sha256 {
            Some(pin) => *pin == served.digest,
            None => {
                is_same_attempt
                    && (&had.uri, &had.path, &had.source_version)
                        == (&model.uri, &model.path, &model.source_version)
            }
        };
        let is_checked = match (&had.check, &model.check) {
            (_, None) => true,
            (None, Some(_)) => false,
            (Some(passed), Some(check)) if check.sha256.is_some() => {
                check.sha256 == served.check_digest
                    && (passed.tolerance, passed.min_agreement) == (check.tolerance, check.min_agreement)
            }
            (Some(passed), Some(check)) => is_same_attempt && passed == check && had.uri == model.uri,
        };
        let has_same_labels = model.labels.as_ref().is_none_or(|labels| match labels.sha256 {
            Some(_) => labels.sha256 == served.labels_digest,
            None => is_same_attempt && had.labels == model.labels && had.uri == model.uri,
        });
        let has_same_layout = match (&model.layout_sha256, &served.layout_digest) {
            (None, Some(_)) => is_same_attempt && (&had.uri, &had.path) == (&model.uri, &model.path),
            (pin, digest) => pin == digest,
        };
        self.loads_like(wanted) && has_same_bytes && has_same_layout && has_same_labels && is_checked
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::contract::{Check, Convolutions, EngineChoice, Labels, TaskName};

    fn is_covered_after(edit: fn(&mut ModelRequest)) -> bool {
        let check = Some(Check { path: Some("check.npz".to_owned()), ..Check::default() });
        let model = ModelConfig { uri: "https://host/m.tar".to_owned(), check, ..ModelConfig::default() };
        let had = ModelRequest { revision: "r1".to_owned(), attempt: 0, model };
        let served = ServedModel {
            digest: "aa".to_owned(),
            check_digest: Some("cc".to_owned()),
            ..ServedModel::default()
        };
        let mut wanted = had.clone();
        edit(&mut wanted);
        had.covers(&served, &wanted)
    }

    fn pin(request: &mut ModelRequest) -> &mut Check {
        request.revision = "r2".to_owned();
        request.model.sha256 = Some("aa".to_owned());
        let check = request.model.check.as_mut().unwrap();
        check.sha256 = Some("cc".to_owned());
        check
    }

    #[test]
    fn the_same_request_or_its_pins_need_no_fetch() {
        assert!(is_covered_after(|_| {}));
        assert!(is_covered_after(|wanted| _ = pin(wanted)));
    }

    #[test]
    fn anything_that_may_give_another_model_or_verdict_is_fetched() {
        assert!(!is_covered_after(|wanted| wanted.attempt = 1));
        assert!(!is_covered_after(|wanted| wanted.revision.push('b')));
        assert!(!is_covered_after(|wanted| wanted.model.uri.push('b')));
        assert!(!is_covered_after(|wanted| wanted.model.sha256 = Some("bb".to_owned())));
        assert!(!is_covered_after(|wanted| wanted.model.engine = EngineChoice::Tract));
        assert!(!is_covered_after(|wanted| wanted.model.convolutions = Convolutions::None));
        assert!(!is_covered_after(|wanted| wanted.model.task = Some(TaskName::Image)));
        assert!(!is_covered_after(|wanted| wanted.model.text.normalize = Some(false)));
        assert!(!is_covered_after(|wanted| wanted.model.image.mean = vec![0.5]));
        assert!(!is_covered_after(|wanted| wanted.model.labels = Some(Labels::default())));
        assert!(!is_covered_after(|wanted| pin(wanted).tolerance = Some(0.0)));
        assert!(!is_covered_after(|wanted| pin(wanted).min_agreement = Some(1.0)));
        assert!(!is_covered_after(|wanted| pin(wanted).sha256 = None));
    }
}
