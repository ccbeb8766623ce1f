//! How many tokens a model reads, and which end of a longer text is cut off.

use tokenizers::{PostProcessor, Tokenizer};

use super::TextError;
use super::layout::Layout;
use crate::contract::TaskName;
use crate::model::Side;
use crate::task::Wanted;
use crate::task::settings::{Settings, Stated};

const FIELD: &str = "text.maxTokens";

/// transformers writes 10³⁰ for a tokenizer that has no limit.
const NO_LIMIT: f64 = 1e7;

/// `fixed_length` is the only length that the graph takes, if there is one.
pub(super) fn max_tokens(
    wanted: Wanted<'_>,
    layout: &Layout,
    tokenizer: &Tokenizer,
    fixed_length: Option<usize>,
    settings: &mut Settings,
) -> Result<usize, TextError> {
    let in_graph = fixed_length.map(|length| Stated::new(length, "the graph"));
    let most = [positions(layout)?, in_graph].into_iter().flatten().min_by_key(|stated| stated.value);
    let stated = match (Stated::in_spec(wanted.text.max_tokens.map(|count| count as usize)), most) {
        (Some(spec), Some(most)) if spec.value > most.value => {
            let why = format!("is {}, but {} has room for only {}", spec.value, most.origin, most.value);
            return Err(TextError::Setting { field: FIELD, why });
        }
        (Some(spec), _) => spec,
        (None, most) => {
            [in_files(layout)?, most].into_iter().flatten().min_by_key(|stated| stated.value).ok_or(
                TextError::Unstated { what: "how many tokens the model reads", fields: "`text.maxTokens`" },
            )?
        }
    };
    let is_pair = wanted.name == TaskName::TextRanking;
    let special = tokenizer.get_post_processor().map_or(0, |template| template.added_tokens(is_pair));
    if stated.value <= special {
        let why =
            format!("is {} in {}, but the special tokens alone take {special}", stated.value, stated.origin);
        return Err(TextError::Setting { field: FIELD, why });
    }
    Ok(settings.take(FIELD, stated))
}

fn in_files(layout: &Layout) -> Result<Option<Stated<usize>>, TextError> {
    let keys = ["processor_kwargs/model_max_length", "tokenizer_args/model_max_length", "max_seq_length"];
    let stated = layout.transformer.first_of::<f64>(&keys)?;
    let stated = stated.or(layout.tokenizer.first_of(&["model_max_length", "max_len"])?);
    Ok(stated.filter(|stated| stated.value < NO_LIMIT).map(|stated| stated.map(|count| count as usize)))
}

/// RoBERTa and its kin number their positions from the one after the padding token's id.
fn positions(layout: &Layout) -> Result<Option<Stated<usize>>, TextError> {
    let unused = match layout.model_type() {
        "roberta" | "xlm-roberta" | "camembert" => {
            layout.config.value::<usize>("pad_token_id")?.unwrap_or(1).saturating_add(1)
        }
        "mpnet" => 2,
        _ => 0,
    };
    let stated = layout.config.get::<i64>("max_position_embeddings")?.filter(|stated| stated.value > 0);
    Ok(stated.map(|stated| stated.map(|count| (count as usize).saturating_sub(unused))))
}

pub(super) fn truncation_side(layout: &Layout, settings: &mut Settings) -> Result<Side, TextError> {
    let Some(stated) = layout.tokenizer.get::<Side>("truncation_side")? else { return Ok(Side::Right) };
    if stated.value == Side::Left {
        settings.note("truncation side", "left", &stated.origin);
    }
    Ok(stated.value)
}
