//! Builds the tokenizer that transformers would build from the same files.

use std::collections::BTreeMap;

use serde::Deserialize;
use tokenizers::models::wordpiece::WordPiece;
use tokenizers::normalizers::{self, BertNormalizer, Lowercase};
use tokenizers::pre_tokenizers::bert::BertPreTokenizer;
use tokenizers::pre_tokenizers::metaspace::{Metaspace, PrependScheme};
use tokenizers::pre_tokenizers::sequence::Sequence as PreTokenizers;
use tokenizers::pre_tokenizers::whitespace::WhitespaceSplit;
use tokenizers::processors::bert::BertProcessing;
use tokenizers::processors::roberta::RobertaProcessing;
use tokenizers::{AddedToken, ModelWrapper, NormalizerWrapper, PreTokenizerWrapper, Tokenizer, decoders};

use super::TextError;
use super::files::Document;
use super::layout::Layout;
use crate::task::settings::{Settings, Stated};
use crate::{memory, panics};

const TOKENIZER: &str = "tokenizer.json";
const VOCABULARY: &str = "vocab.txt";

/// How many bytes of memory parsing takes for each byte of tokenizer.json, as measured on XLM-RoBERTa's.
const MEMORY_TO_PARSE: usize = 40;

/// A tokenizer that neither pads nor truncates, and what transformers knows of it beside.
pub(super) struct Loaded {
    pub tokenizer: Tokenizer,
    pub pad_id: u32,
    pub unknown_id: Option<u32>,
    /// Whether the model is told which text of a pair each token belongs to.
    pub gives_type_ids: bool,
}

/// The tokenizer classes that transformers adjusts by tokenizer_config.json.
#[derive(Clone, Copy, PartialEq)]
enum Class {
    Bert,
    Mpnet,
    Roberta,
    XlmRoberta,
    /// Takes tokenizer.json as it is.
    Generic,
    Other,
}

impl Class {
    fn of(layout: &Layout) -> Self {
        let named = layout.tokenizer.json["tokenizer_class"].as_str();
        let named = named.or(layout.config.json["tokenizer_class"].as_str());
        match named.map_or(layout.model_type(), |class| class.trim_end_matches("Fast")) {
            "BertTokenizer" | "DistilBertTokenizer" | "ElectraTokenizer" | "MobileBertTokenizer" => {
                Self::Bert
            }
            "bert" | "distilbert" | "electra" | "mobilebert" => Self::Bert,
            "MPNetTokenizer" | "mpnet" => Self::Mpnet,
            "RobertaTokenizer" | "roberta" => Self::Roberta,
            "XLMRobertaTokenizer" | "xlm-roberta" => Self::XlmRoberta,
            "PreTrainedTokenizer" | "TokenizersBackend" => Self::Generic,
            // A vocab.txt that comes with no class or architecture is taken as BERT's.
            "" if !layout.folder.path().join(TOKENIZER).exists() => Self::Bert,
            _ => Self::Other,
        }
    }
}

pub(super) fn load(
    layout: &Layout,
    lowercase: Option<bool>,
    settings: &mut Settings,
) -> Result<Loaded, TextError> {
    let class = Class::of(layout);
    let special = SpecialTokens { layout, class, map: layout.folder.document("special_tokens_map.json")? };
    let (mut tokenizer, file) = match layout.folder.read(TOKENIZER)? {
        Some(json) => (parse(&json, &layout.folder.name(TOKENIZER))?, TOKENIZER),
        None if !layout.tokenizer.exists() && lowercase.is_none() => {
            from_vocabulary(layout, &special)?;
            return Err(TextError::Unstated {
                what: "whether text is put into lower case",
                fields: "`text.lowercase`",
            });
        }
        None => (from_vocabulary(layout, &special)?, VOCABULARY),
    };
    let file = layout.folder.name(file);
    settings.note("tokenizer", model_name(tokenizer.get_model()), &file);

    let mut steps = normalizer_steps(&tokenizer);
    adjust_to_class(&mut tokenizer, &mut steps, &special, &file)?;
    let origin = if !is_word_piece_class(&tokenizer, class) {
        file.as_str()
    } else if layout.tokenizer.value::<bool>("do_lower_case")?.is_some() {
        layout.tokenizer.name.as_str()
    } else {
        "transformers' default"
    };
    set_lowercase(&mut steps, layout, lowercase, origin, settings)?;
    let normalizer: Option<NormalizerWrapper> =
        if steps.len() > 1 { Some(normalizers::Sequence::new(steps).into()) } else { steps.pop() };
    tokenizer.with_normalizer(normalizer).map_err(|why| TextError::unreadable(&file, why))?;
    tokenizer.set_encode_special_tokens(layout.tokenizer.value("split_special_tokens")?.unwrap_or(false));

    let id_of = |role| Ok::<_, TextError>(tokenizer.token_to_id(&special.get(role)?.content));
    let input_names = layout.tokenizer.value::<Vec<String>>("model_input_names")?;
    Ok(Loaded {
        pad_id: id_of("pad_token")?.unwrap_or(0),
        unknown_id: id_of("unk_token")?,
        gives_type_ids: input_names
            .map_or(class != Class::Generic, |names| names.iter().any(|name| name == "token_type_ids")),
        tokenizer,
    })
}

/// The padding and truncation in the file are left from its last use, and are not the model's.
fn parse(json: &[u8], file: &str) -> Result<Tokenizer, TextError> {
    let _memory = memory::reserve_for_load(json.len().saturating_mul(MEMORY_TO_PARSE));
    let parsed = panics::catch(|| {
        let mut tokenizer = Tokenizer::from_bytes(json)?;
        tokenizer.with_padding(None).with_truncation(None)?;
        tokenizers::Result::Ok(tokenizer)
    });
    memory::release_freed();
    parsed.map_err(|why| TextError::unreadable(file, why))?.map_err(|why| TextError::unreadable(file, why))
}

fn model_name(model: &ModelWrapper) -> &'static str {
    match model {
        ModelWrapper::BPE(_) => "BPE",
        ModelWrapper::WordPiece(_) => "WordPiece",
        ModelWrapper::WordLevel(_) => "WordLevel",
        ModelWrapper::Unigram(_) => "Unigram",
    }
}

fn normalizer_steps(tokenizer: &Tokenizer) -> Vec<NormalizerWrapper> {
    match tokenizer.get_normalizer().cloned() {
        Some(NormalizerWrapper::Sequence(steps)) => steps.into_iter().collect(),
        single => single.into_iter().collect(),
    }
}

fn is_word_piece_class(tokenizer: &Tokenizer, class: Class) -> bool {
    matches!(class, Class::Bert | Class::Mpnet) && matches!(tokenizer.get_model(), ModelWrapper::WordPiece(_))
}

/// transformers takes only the vocabulary of these classes from `file`. The rest comes from the class and
/// tokenizer_config.json.
fn adjust_to_class(
    tokenizer: &mut Tokenizer,
    steps: &mut Vec<NormalizerWrapper>,
    special: &SpecialTokens<'_>,
    file: &str,
) -> Result<(), TextError> {
    let (class, config) = (special.class, &special.layout.tokenizer);
    let add_prefix_space = config.value::<bool>("add_prefix_space")?;
    let ends = |tokenizer: &Tokenizer| {
        let required = |role| special.required(role, file, |token| tokenizer.token_to_id(token));
        Ok::<_, TextError>((required("cls_token")?, required("sep_token")?))
    };
    match (class, tokenizer.get_pre_tokenizer().cloned()) {
        _ if is_word_piece_class(tokenizer, class) => adjust_word_piece(tokenizer, steps, special, file)?,
        (Class::Roberta, Some(PreTokenizerWrapper::ByteLevel(bytes))) => {
            let add_prefix_space = add_prefix_space.unwrap_or(false);
            let (first, separator) = ends(tokenizer)?;
            let template = RobertaProcessing::new(separator, first)
                .add_prefix_space(add_prefix_space)
                .trim_offsets(config.value("trim_offsets")?.unwrap_or(true));
            tokenizer.with_pre_tokenizer(Some(bytes.add_prefix_space(add_prefix_space)));
            tokenizer.with_post_processor(Some(template));
        }
        (Class::XlmRoberta, ..) => {
            steps.retain(|step| matches!(step, NormalizerWrapper::Precompiled(_)));
            let scheme =
                if add_prefix_space.unwrap_or(true) { PrependScheme::Always } else { PrependScheme::Never };
            let spaces = Metaspace::new('▁', scheme, true);
            let words = PreTokenizers::new(vec![WhitespaceSplit.into(), spaces.clone().into()]);
            tokenizer.with_pre_tokenizer(Some(words)).with_decoder(Some(spaces));
            if tokenizer.get_post_processor().is_none() {
                let (first, separator) = ends(tokenizer)?;
                tokenizer
                    .with_post_processor(Some(RobertaProcessing::new(separator, first).trim_offsets(false)));
            }
        }
        _ => {}
    }
    Ok(())
}

fn adjust_word_piece(
    tokenizer: &mut Tokenizer,
    steps: &mut Vec<NormalizerWrapper>,
    special: &SpecialTokens<'_>,
    file: &str,
) -> Result<(), TextError> {
    let config = &special.layout.tokenizer;
    let normalizer = BertNormalizer::new(
        true,
        config.value("tokenize_chinese_chars")?.unwrap_or(true),
        config.value("strip_accents")?,
        config.value("do_lower_case")?.unwrap_or(true),
    );
    *steps = vec![normalizer.into()];
    if let ModelWrapper::WordPiece(mut model) = tokenizer.get_model().clone() {
        model.max_input_chars_per_word = WordPiece::default().max_input_chars_per_word;
        tokenizer.with_model(model);
    }
    tokenizer.with_pre_tokenizer(Some(BertPreTokenizer));
    tokenizer.with_decoder(Some(decoders::wordpiece::WordPiece::default()));
    let required = |role| special.required(role, file, |token| tokenizer.token_to_id(token));
    let (first, separator) = (required("cls_token")?, required("sep_token")?);
    if special.class == Class::Mpnet {
        tokenizer.with_post_processor(Some(RobertaProcessing::new(separator, first).add_prefix_space(false)));
    } else {
        tokenizer.with_post_processor(Some(BertProcessing::new(separator, first)));
    }
    Ok(())
}

/// `origin` is the file that decided what the steps do so far.
fn set_lowercase(
    steps: &mut Vec<NormalizerWrapper>,
    layout: &Layout,
    in_spec: Option<bool>,
    origin: &str,
    settings: &mut Settings,
) -> Result<(), TextError> {
    let is_lowercase = |step: &NormalizerWrapper| match step {
        NormalizerWrapper::BertNormalizer(bert) => bert.lowercase,
        step => matches!(step, NormalizerWrapper::Lowercase(_)),
    };
    if let Some(lowercase) = in_spec {
        steps.retain(|step| lowercase || !matches!(step, NormalizerWrapper::Lowercase(_)));
        for step in steps.iter_mut() {
            if let NormalizerWrapper::BertNormalizer(bert) = step {
                bert.lowercase = lowercase;
            }
        }
    }
    // sentence-transformers can add lower-casing to a tokenizer, but cannot take it away.
    let added = layout.transformer.get::<bool>("do_lower_case")?.filter(|stated| stated.value);
    let in_tokenizer = steps.iter().any(is_lowercase);
    let stated = Stated::in_spec(in_spec).or(added).unwrap_or_else(|| Stated::new(in_tokenizer, origin));
    if settings.take("text.lowercase", stated) && !in_tokenizer {
        steps.insert(0, Lowercase.into());
    }
    Ok(())
}

fn from_vocabulary(layout: &Layout, special: &SpecialTokens<'_>) -> Result<Tokenizer, TextError> {
    let lines = layout.folder.read(VOCABULARY)?.ok_or(TextError::NoTokenizer)?;
    if !matches!(special.class, Class::Bert | Class::Mpnet) {
        return Err(TextError::NoTokenizer);
    }
    let file = layout.folder.name(VOCABULARY);
    let unreadable = |why: tokenizers::Error| TextError::unreadable(&file, why);
    let vocabulary = WordPiece::read_bytes(&lines).map_err(unreadable)?;
    let required = |role| special.required(role, &file, |token| vocabulary.get(token).copied());
    let (unknown, _) = required("unk_token")?;
    // If these were missing, they would be added below, with ids that the model does not know.
    required("cls_token").and(required("sep_token"))?;

    let model = WordPiece::builder().vocab(vocabulary).unk_token(unknown).build().map_err(unreadable)?;
    let mut tokenizer = Tokenizer::new(model);
    tokenizer.add_tokens(special.with_added_tokens()?).map_err(unreadable)?;
    Ok(tokenizer)
}

/// The tokens that have a role, such as `pad_token`.
struct SpecialTokens<'a> {
    layout: &'a Layout,
    class: Class,
    /// special_tokens_map.json.
    map: Document,
}

/// A token as the files write it.
#[derive(Deserialize)]
#[serde(untagged)]
enum Written {
    Plain(String),
    Detailed {
        content: String,
        #[serde(default)]
        single_word: bool,
        #[serde(default)]
        lstrip: bool,
        #[serde(default)]
        rstrip: bool,
        #[serde(default)]
        normalized: bool,
        #[serde(default)]
        special: bool,
    },
}

impl From<Written> for AddedToken {
    fn from(written: Written) -> Self {
        match written {
            Written::Plain(content) => Self::from(content, true),
            Written::Detailed { content, single_word, lstrip, rstrip, normalized, special } => {
                Self { content, single_word, lstrip, rstrip, normalized, special }
            }
        }
    }
}

impl SpecialTokens<'_> {
    /// Each role, with its usual token in BERT's vocabularies and in RoBERTa's.
    const ROLES: [(&'static str, &'static str, &'static str); 5] = [
        ("unk_token", "[UNK]", "<unk>"),
        ("sep_token", "[SEP]", "</s>"),
        ("pad_token", "[PAD]", "<pad>"),
        ("cls_token", "[CLS]", "<s>"),
        ("mask_token", "[MASK]", "<mask>"),
    ];

    fn get(&self, role: &str) -> Result<AddedToken, TextError> {
        let usual =
            Self::ROLES.iter().find(|(name, ..)| *name == role).map(|&(_, bert, roberta)| match self.class {
                Class::Mpnet if role == "unk_token" => bert,
                Class::Mpnet | Class::Roberta | Class::XlmRoberta => roberta,
                Class::Bert | Class::Generic | Class::Other => bert,
            });
        let written = self.layout.tokenizer.value(role)?.or(self.map.value(role)?);
        Ok(written.unwrap_or_else(|| Written::Plain(usual.unwrap_or_default().to_owned())).into())
    }

    /// A role's token and its id, which the vocabulary in `file` must have.
    fn required(
        &self,
        role: &str,
        file: &str,
        id_of: impl Fn(&str) -> Option<u32>,
    ) -> Result<(String, u32), TextError> {
        let token = self.get(role)?.content;
        let id = id_of(&token)
            .ok_or_else(|| TextError::unreadable(file, format!("it lacks the token {token}")))?;
        Ok((token, id))
    }

    /// Every token that is matched whole. Those with a stated id come first and in order, since a token
    /// that the vocabulary lacks takes the next free id.
    fn with_added_tokens(&self) -> Result<Vec<AddedToken>, TextError> {
        let old_form = self.layout.folder.document("added_tokens.json")?;
        let ids = Option::<BTreeMap<String, u32>>::deserialize(&old_form.json)
            .map_err(|why| TextError::unreadable(&old_form.name, why))?;
        let mut unnumbered =
            Self::ROLES.iter().map(|(role, ..)| self.get(role)).collect::<Result<Vec<_>, _>>()?;
        for document in [&self.layout.tokenizer, &self.map] {
            let extra = document.value::<Vec<Written>>("additional_special_tokens")?;
            unnumbered.extend(extra.into_iter().flatten().map(Into::into));
        }
        let mut by_id = BTreeMap::new();
        for (content, id) in ids.into_iter().flatten() {
            let special = unnumbered.iter().find(|token| token.content == content).cloned();
            by_id.insert(id, special.unwrap_or_else(|| AddedToken::from(content, false)));
        }
        let new_form = self.layout.tokenizer.value::<BTreeMap<u32, Written>>("added_tokens_decoder")?;
        by_id.extend(new_form.into_iter().flatten().map(|(id, token)| (id, token.into())));
        unnumbered.retain(|token| by_id.values().all(|numbered| numbered.content != token.content));
        Ok(by_id.into_values().chain(unnumbered).collect())
    }
}
