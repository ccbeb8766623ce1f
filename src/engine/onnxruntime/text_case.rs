//! ONNX's `StringNormalizer`, with which scikit-learn's text pipelines begin.
//!
//! The library's own changes case through a locale of the system, and fails where that is not installed, as in
//! our image. It also goes letter by letter. This one follows Unicode's rules for whole words, as Python does.

use std::collections::HashSet;
use std::ptr;

use ort::AsPointer;
use ort::operator::{
    BoxedKernel, ComputeContext, KernelContext, Operator, OperatorDomain, OperatorInput, OperatorOutput,
};
use ort::value::TensorElementType;
use serde::{Deserialize, Serialize};

use super::allocator::reserve_scratch;
use super::values::call;
use crate::onnx::editable::{Model, Node};
use crate::onnx::pb::{ModelProto, OperatorSetIdProto};
use crate::onnx::{all_nodes, is_standard_domain, qualified_name};
use crate::panics::contain;

const OPERATOR: &str = "StringNormalizer";
const DOMAIN: &str = "dev.modelet.text";
/// Turkish, Azerbaijani and Lithuanian have rules of their own for the letter I, so those stay the library's.
const SPECIAL_LOCALES: [&[u8]; 3] = [b"tr", b"az", b"lt"];

pub(super) fn applies_to(model: &ModelProto) -> bool {
    all_nodes(model).into_iter().any(|node| qualified_name(node) == OPERATOR)
}

/// Replaces the library's operator, and returns what the session then needs.
pub(super) fn install(model: &mut Model) -> ort::Result<OperatorDomain> {
    let import = OperatorSetIdProto { domain: DOMAIN.to_owned(), version: 1 };
    replace(&mut model.graph.node);
    for function in &mut model.functions {
        replace(&mut function.node);
        function.opset_import.push(import.clone());
    }
    model.opset_import.push(import);
    OperatorDomain::new(DOMAIN)?.add(Normalizer)
}

fn replace(nodes: &mut [Node]) {
    for node in nodes {
        node.subgraphs().for_each(|graph| replace(&mut graph.node));
        if let Some(settings) = Settings::of(node) {
            let mut own = std::mem::take(node);
            (own.domain, own.attribute) = (DOMAIN.to_owned(), Vec::new());
            *node = own.with_text("settings", serde_json::json!(settings).to_string());
        }
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Case {
    Kept,
    Lower,
    Upper,
}

/// A node's attributes. They reach the kernel as JSON, since older libraries hand over no list of strings.
#[derive(Serialize, Deserialize)]
struct Settings {
    case: Case,
    is_case_sensitive: bool,
    /// In lower case, unless they are case-sensitive.
    stop_words: HashSet<String>,
}

impl Settings {
    /// `None` for a node that is left to the library.
    fn of(node: &Node) -> Option<Self> {
        let text = |name| node.attribute(name).and_then(|attribute| attribute.s.as_deref());
        let is_special = |locale: &[u8]| SPECIAL_LOCALES.iter().any(|special| locale.starts_with(special));
        if node.op_type != OPERATOR
            || !is_standard_domain(&node.domain)
            || text("locale").is_some_and(is_special)
            || node.attribute.iter().any(|attribute| !attribute.ref_attr_name.is_empty())
        {
            return None;
        }
        let case = match text("case_change_action") {
            None | Some(b"NONE") => Case::Kept,
            Some(b"LOWER") => Case::Lower,
            Some(b"UPPER") => Case::Upper,
            Some(_) => return None,
        };
        let is_case_sensitive = node.attribute("is_case_sensitive").and_then(|flag| flag.i).unwrap_or(0) != 0;
        let words = node.attribute("stopwords").into_iter().flat_map(|list| &list.strings);
        let words = words.map(|word| String::from_utf8_lossy(word));
        let stop_words = words.map(|word| if is_case_sensitive { word.into() } else { word.to_lowercase() });
        Some(Self { case, is_case_sensitive, stop_words: stop_words.collect() })
    }

    fn normalize(&self, mut texts: Vec<String>) -> Vec<String> {
        if !self.stop_words.is_empty() {
            texts.retain(|text| match self.is_case_sensitive {
                true => !self.stop_words.contains(text),
                false => !self.stop_words.contains(&text.to_lowercase()),
            });
            // ONNX gives one empty string where every text is a stop word.
            texts.resize(texts.len().max(1), String::new());
        }
        let change = |text: String| match self.case {
            Case::Kept => text,
            Case::Lower => text.to_lowercase(),
            Case::Upper => text.to_uppercase(),
        };
        texts.into_iter().map(change).collect()
    }
}

struct Normalizer;

impl Operator for Normalizer {
    type Kernel<'attr> = BoxedKernel<'attr>;

    fn name(&self) -> &str {
        OPERATOR
    }

    fn inputs(&self) -> impl IntoIterator<Item = OperatorInput> {
        [OperatorInput::required(TensorElementType::String)]
    }

    fn outputs(&self) -> impl IntoIterator<Item = OperatorOutput> {
        [OperatorOutput::required(TensorElementType::String)]
    }

    fn create_kernel<'attr>(&self, node: &KernelContext<'attr>) -> ort::Result<BoxedKernel<'attr>> {
        let written: String = node.get("settings").unwrap_or_default();
        let settings: Settings = serde_json::from_str(&written).map_err(ort::Error::wrap)?;
        Ok(Box::new(move |call: &ComputeContext| contain(|| compute(&settings, call), ort::Error::new)))
    }
}

fn compute(settings: &Settings, call: &ComputeContext) -> ort::Result<()> {
    /// The texts as they are read, as they are changed and as they are written, with room to grow.
    const COPIES: usize = 4;
    let unusable = || ort::Error::new("StringNormalizer takes a shape of [N] or [1, N], with N above 0");
    let input = call.input(0)?.ok_or_else(unusable)?;
    let mut bytes = 0;
    // SAFETY: the input is a live tensor of strings, and the out-pointer is valid.
    unsafe { call!(GetStringTensorDataLength(input.ptr(), &mut bytes))? };
    reserve_scratch(|| bytes.saturating_mul(COPIES))?;
    let (shape, texts) = input.try_extract_strings()?;
    let texts = settings.normalize(texts);
    let shape = match shape[..] {
        [count] if count > 0 => vec![texts.len() as i64],
        [1, count] if count > 0 => vec![1, texts.len() as i64],
        _ => return Err(unusable()),
    };
    let output = call.output(0, shape)?.ok_or_else(unusable)?;
    for (index, text) in texts.iter().enumerate() {
        let mut buffer = ptr::null_mut();
        // SAFETY: the output is this call's alone and has an element for each text. Each buffer is made with
        // the length that is copied into it.
        unsafe {
            call!(GetResizedStringTensorElementBuffer(
                output.ptr().cast_mut(),
                index,
                text.len(),
                &mut buffer
            ))?;
            ptr::copy_nonoverlapping(text.as_ptr(), buffer.cast(), text.len());
        }
    }
    Ok(())
}
