//! The text tasks, whose answers are those of sentence-transformers and transformers.
//!
//! When a model is loaded, `layout` finds its files, and `tokenizer`, `length`, `prompts` and `head` read
//! their settings from them. For each request, `task` has `encoder` turn the texts into tokens, `graph` run
//! the model on those, and the head turn its output into answers.

mod embedding;
mod encoder;
mod entities;
mod error;
mod excerpt;
mod files;
mod graph;
mod head;
mod hidden;
mod layers;
mod layout;
mod length;
mod long_word;
mod prompts;
mod scores;
mod task;
mod tokenizer;

pub use error::TextError;

use self::encoder::Encoder;
use self::graph::{Feeder, failed_on_example};
use self::head::Head;
use self::layout::{Layout, MODULES};
use self::prompts::Prompts;
use self::task::{EXAMPLE, TextTask};
use self::tokenizer::Loaded;
use super::{TaskError, Wanted};
use crate::contract::TaskName;
use crate::convert::transformers::{HIDDEN_STATE, LOGITS, Padding};
use crate::convert::{self, Format};
use crate::engine::Run;
use crate::model::{self, LoadError, Model, Network};
use crate::task::settings::Settings;

/// Makes [`EXAMPLE`] need padding when the two share a call.
const LONGER_EXAMPLE: &str = "Another text, with 12 more words in it: it is longer than the first (by far)!";

pub(super) fn open(wanted: Wanted<'_>, options: &model::Options) -> Result<Model, TaskError> {
    refuse_foreign_settings(wanted)?;
    let folder = wanted.folder.ok_or(TextError::NoFolder)?;
    let layout = Layout::read(folder)?;
    let mut settings = Settings::default();
    let tokenizer = tokenizer::load(&layout, wanted.text.lowercase, &mut settings)?;

    let mut options = model::Options { skip_padding: true, ..options.clone() };
    let is_built = convert::recognise(wanted.model).map_err(LoadError::from)? == Format::Transformers;
    if is_built {
        // Only `wanted.model` is covered by the digest, so no other weights may be loaded in its place.
        if wanted.model != layout.folder.path() {
            return Err(TextError::unsupported(MODULES, "a transformer more than one folder down").into());
        }
        let output = if Head::pools(wanted.name, &layout) { HIDDEN_STATE } else { LOGITS };
        options.outputs = vec![output.to_owned()];
    }
    let model = Model::open(wanted.model, &options)?;
    let padding = if is_built { Padding::Skip } else { Padding::Compute };
    let task = assemble(wanted, &layout, tokenizer, model.network(), padding, settings)?;
    Ok(model.with_task(Box::new(task)))
}

fn assemble(
    wanted: Wanted<'_>,
    layout: &Layout,
    loaded: Loaded,
    network: Network<'_>,
    padding: Padding,
    mut settings: Settings,
) -> Result<TextTask, TextError> {
    let mut feeder = Feeder::new(network, loaded.pad_id, padding)?;
    let max_tokens =
        length::max_tokens(wanted, layout, &loaded.tokenizer, feeder.fixed_length, &mut settings)?;
    let side = length::truncation_side(layout, &mut settings)?;
    let unknown_id = loaded.unknown_id;
    let encoder = Encoder::new(loaded, max_tokens, side);
    let prompts = match wanted.name {
        TaskName::TokenClassification => Prompts::default(),
        _ => Prompts::read(layout, wanted.text.prompt.as_deref(), &mut settings)?,
    };

    let encode = |text| encoder.encode(text, None, &Run::for_load()).map_err(failed_on_example);
    let (short, long) = (encode(EXAMPLE)?, encode(LONGER_EXAMPLE)?);
    let trial = feeder.try_out(network, &short)?;
    let (head, output) = Head::read(wanted, layout, &trial, unknown_id, &mut settings)?;
    feeder.test_sharing(network, output, &short, &long)?;
    if !feeder.may_share_calls {
        settings.note("batching", "off, since other texts would change an answer", "the graph");
    }
    let (name, interface, settings) = (wanted.name, head.interface(), settings.0);
    Ok(TextTask { name, interface, settings, prompts, encoder, feeder, output, head })
}

/// A setting that would have no effect is more likely a mistake than not.
fn refuse_foreign_settings(wanted: Wanted<'_>) -> Result<(), TextError> {
    use TaskName::{TextClassification, TextEmbedding, TextRanking, TokenClassification};
    let (task, text) = (wanted.name, wanted.text);
    let fields = [
        ("text.pooling", text.pooling.is_some(), &[TextEmbedding][..]),
        ("text.normalize", text.normalize.is_some(), &[TextEmbedding]),
        ("text.prompt", text.prompt.is_some(), &[TextEmbedding, TextRanking, TextClassification]),
        ("text.activation", text.activation.is_some(), &[TextRanking, TextClassification]),
        ("labels", wanted.labels.is_some(), &[TextClassification, TokenClassification]),
    ];
    match fields.into_iter().find(|(_, is_written, tasks)| *is_written && !tasks.contains(&task)) {
        Some((field, ..)) => Err(TextError::NotApplicable { field, task }),
        None => Ok(()),
    }
}
