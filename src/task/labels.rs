//! The names of a model's classes, from a file as people save it.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use super::settings::SPEC;

const FILE: &str = "the file of labels";

#[derive(Debug, thiserror::Error)]
pub enum LabelsError {
    #[error("{origin} cannot be read: {why}")]
    Unreadable { origin: String, why: String },
    #[error(
        "{origin} has labels for {found} classes, but the model has {expected}; `labels` must name a file \
         with one for each class, each on its own line"
    )]
    Count { origin: String, found: usize, expected: usize },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Labels {
    /// One for each class in turn. A blank line is an empty label.
    Listed(Vec<String>),
    /// By each class's index. There may be gaps.
    Numbered(BTreeMap<usize, String>),
}

impl Default for Labels {
    fn default() -> Self {
        Self::Numbered(BTreeMap::new())
    }
}

fn unreadable(origin: &str, why: impl ToString) -> LabelsError {
    LabelsError::Unreadable { origin: origin.to_owned(), why: why.to_string() }
}

impl Labels {
    /// A label on each line, perhaps after its index; or JSON.
    pub fn read(path: &Path) -> Result<Self, LabelsError> {
        let bytes = std::fs::read(path).map_err(|why| unreadable(FILE, why))?;
        let text = decode(&bytes, FILE)?;
        if text.trim_start().starts_with(['[', '{']) && text.trim_end().ends_with([']', '}']) {
            match serde_json::from_str(&text) {
                Ok(json) => return Self::from_json(&json, FILE),
                Err(why) if text.contains(['"', '\'']) => {
                    return Err(unreadable(FILE, format!("as JSON, {why}")));
                }
                // A label may be in brackets itself, such as `[other]`.
                Err(_) => {}
            }
        }
        Self::from_lines(&bytes, FILE)
    }

    /// A list, or an object whose keys are the indices.
    pub fn from_json(json: &Value, origin: &str) -> Result<Self, LabelsError> {
        let labels = match json {
            Value::Array(_) => Vec::deserialize(json).map(Self::Listed),
            _ => BTreeMap::deserialize(json).map(Self::Numbered),
        };
        labels.map_err(|_| {
            unreadable(origin, r#"labels in JSON must be like ["a", "b"] or {"0": "a", "1": "b"}"#)
        })
    }

    pub fn from_lines(bytes: &[u8], origin: &str) -> Result<Self, LabelsError> {
        let text = decode(bytes, origin)?.replace("\r\n", "\n");
        // The last of these ends a file for some old Windows programs.
        let text = text.trim_end_matches(|letter: char| letter.is_whitespace() || letter == '\u{1a}');
        // A spreadsheet ends a line with a separator for each empty cell.
        let lines = text.split(['\n', '\r']).map(|line| line.trim().trim_end_matches([',', ';']));
        let lines: Vec<_> = lines.collect();
        if lines.iter().all(|line| line.is_empty()) {
            return Err(unreadable(origin, "it is empty"));
        }
        let numbered: Option<Vec<_>> =
            lines.iter().filter(|line| !line.is_empty()).map(|line| numbered(line)).collect();
        // Labels such as `10 mm` begin with a number too, but only indices count up from 0.
        let counts_up =
            |pairs: &Vec<(usize, String)>| pairs[0].0 == 0 && pairs.is_sorted_by(|a, b| a.0 < b.0);
        // In `0.0 mm`, `1.0 mm` and so on, only the numbers tell the classes apart.
        let names_classes =
            |pairs: &Vec<(usize, String)>| pairs.len() == 1 || pairs.iter().any(|pair| pair.1 != pairs[0].1);
        Ok(match numbered.filter(counts_up).filter(names_classes) {
            Some(pairs) => Self::Numbered(pairs.into_iter().collect()),
            None => Self::Listed(lines.into_iter().map(unquoted).collect()),
        })
    }

    /// These labels, if they suit a model with `count` classes.
    pub fn fitted(&self, count: Option<usize>, origin: &str) -> Result<Self, LabelsError> {
        let is_users = origin == SPEC;
        let origin = if is_users { FILE } else { origin };
        let wrong = |found, expected| Err(LabelsError::Count { origin: origin.to_owned(), found, expected });
        match (self, count) {
            (Self::Listed(lines), Some(count)) if lines.len() != count => {
                let labels: Vec<_> = lines.iter().filter(|line| !line.is_empty()).cloned().collect();
                if labels.len() == count { Ok(Self::Listed(labels)) } else { wrong(labels.len(), count) }
            }
            (Self::Listed(lines), None) if is_users => match lines.iter().position(String::is_empty) {
                Some(blank) => Err(unreadable(
                    FILE,
                    format!("line {} is blank; remove it, or give that class a label", blank + 1),
                )),
                None => Ok(self.clone()),
            },
            (Self::Numbered(labels), Some(count)) => match labels.last_key_value() {
                Some((&last, _)) if last.saturating_add(1) == count => Ok(self.clone()),
                // A list with gaps is not meant to be whole.
                Some((&last, _)) if last < count && labels.len() <= last => Ok(self.clone()),
                last => wrong(last.map_or(0, |(&last, _)| last.saturating_add(1)), count),
            },
            _ => Ok(self.clone()),
        }
    }

    /// A class with no label is called by its index.
    pub fn of(&self, class: usize) -> Cow<'_, str> {
        let label = match self {
            Self::Listed(labels) => labels.get(class),
            Self::Numbered(labels) => labels.get(&class),
        };
        label.filter(|label| !label.is_empty()).map_or_else(|| class.to_string().into(), Into::into)
    }
}

/// The first few, for people to read.
impl fmt::Display for Labels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 10;
        let all: Vec<&str> = match self {
            Self::Listed(labels) => labels.iter().map(String::as_str).collect(),
            Self::Numbered(labels) => labels.values().map(String::as_str).collect(),
        };
        f.write_str(&all[..all.len().min(SHOWN)].join(", "))?;
        if all.len() > SHOWN { write!(f, " and {} more", all.len() - SHOWN) } else { Ok(()) }
    }
}

/// UTF-8, or UTF-16 with its byte order mark.
fn decode<'a>(bytes: &'a [u8], origin: &str) -> Result<Cow<'a, str>, LabelsError> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) if !text.contains('\0') => Ok(text),
        _ => Err(unreadable(origin, "it is not UTF-8 text; save it as that")),
    }
}

/// The index and the label of a line such as `0 person`, `0: person` or `0,person`.
fn numbered(line: &str) -> Option<(usize, String)> {
    let is_separator =
        |letter: char| letter.is_whitespace() || matches!(letter, ':' | ',' | ';' | '：' | '，' | '；');
    let (index, label) = line.split_once(is_separator)?;
    let label = label.trim_start_matches(is_separator);
    Some((whole_number(index.trim_matches('"'))?, unquoted(label))).filter(|_| !label.is_empty())
}

/// NumPy and spreadsheets may write 1 as `1.0` or `1E+00`, and East Asian keyboards as `１`.
fn whole_number(text: &str) -> Option<usize> {
    let narrow = |letter: char| match letter {
        '０'..='９' => char::from_digit(letter as u32 - '０' as u32, 10),
        other => Some(other),
    };
    let number: f64 = text.chars().map(narrow).collect::<Option<String>>()?.parse().ok()?;
    (number >= 0.0 && number.fract() == 0.0).then_some(number as usize)
}

/// A spreadsheet puts quotes around a label that has a comma, and doubles those within it.
fn unquoted(label: &str) -> String {
    let inner = label.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    inner.map_or_else(|| label.to_owned(), |inner| inner.replace("\"\"", "\""))
}
