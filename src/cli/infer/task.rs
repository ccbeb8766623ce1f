//! Sends text or pictures to a model that has a task, and lays its answer out for a person.

use std::fmt::Write;
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde_json::json;

use super::{Args, Result};
use crate::contract::TaskName;

const MOST_DIMENSIONS: usize = 8;
const MOST_CHARACTERS: usize = 100;

/// A class, an entity, a detection or a ranked text, as Hugging Face's API writes it.
#[derive(Deserialize)]
pub struct Finding {
    pub score: f32,
    #[serde(default, alias = "entity_group", alias = "entity")]
    pub label: String,
    /// A ranked text's place among those that were sent.
    index: Option<usize>,
    word: Option<String>,
    start: Option<usize>,
    end: Option<usize>,
    #[serde(rename = "box")]
    pub bounds: Option<Bounds>,
}

#[derive(Clone, Copy, Deserialize)]
pub struct Bounds {
    pub xmin: f32,
    pub ymin: f32,
    pub xmax: f32,
    pub ymax: f32,
}

pub fn request(args: &Args, task: Option<TaskName>) -> Result<Vec<u8>> {
    let inputs = match (&args.query, task) {
        (None, Some(TaskName::TextRanking)) => {
            return Err("the model ranks texts, so give --query too".into());
        }
        (_, Some(task)) if !task.takes_text() && !args.texts.is_empty() => {
            return Err(format!("the model's task is {task}, so give it a picture's file, not --text").into());
        }
        (Some(query), _) => json!({"query": query, "texts": args.texts}),
        _ if !args.texts.is_empty() => json!(args.texts),
        _ => {
            let encoded = |file: &String| Ok(BASE64_STANDARD.encode(super::read_bytes(Path::new(file))?));
            json!(args.inputs.iter().map(encoded).collect::<Result<Vec<_>>>()?)
        }
    };
    Ok(json!({"inputs": inputs, "parameters": args.parameters()}).to_string().into_bytes())
}

/// `sent` are the texts, or the pictures' file names. Where there are several, each heads its own lines.
pub fn readable(reply: &str, task: TaskName, sent: &[String]) -> Result<String> {
    let blocks: Vec<Vec<String>> = match task {
        TaskName::TextRanking => {
            let line = |Finding { score, index, .. }| {
                let text = index.and_then(|index| sent.get(index)).map(|text| excerpt(text));
                format!("{score:.4}  {}\n", text.unwrap_or_default())
            };
            return Ok(parse::<Vec<Finding>>(reply)?.into_iter().map(line).collect());
        }
        TaskName::TextEmbedding | TaskName::ImageEmbedding => {
            parse::<Vec<Vec<f32>>>(reply)?.iter().map(|row| vec![embedding_line(row)]).collect()
        }
        _ => findings(reply)?.iter().map(|found| found.iter().map(Finding::line).collect()).collect(),
    };
    let (mut text, is_one) = (String::new(), sent.len() == 1);
    for (source, mut lines) in sent.iter().zip(blocks) {
        if !is_one {
            writeln!(text, "{}", excerpt(source))?;
        }
        if lines.is_empty() {
            lines.push("nothing found".to_owned());
        }
        for line in lines {
            writeln!(text, "{}{line}", if is_one { "" } else { "  " })?;
        }
    }
    Ok(text)
}

/// What was found in each text or picture.
pub fn findings(reply: &str) -> Result<Vec<Vec<Finding>>> {
    parse(reply)
}

fn parse<'a, T: Deserialize<'a>>(reply: &'a str) -> Result<T> {
    Ok(serde_json::from_str(reply)
        .map_err(|error| format!("the answer is not what its task gives: {error}; try --json"))?)
}

impl Finding {
    fn line(&self) -> String {
        let place = match self {
            Self { bounds: Some(Bounds { xmin, ymin, xmax, ymax }), .. } => {
                format!("  ({xmin}, {ymin}) to ({xmax}, {ymax})")
            }
            Self { word: Some(word), start: Some(start), end: Some(end), .. } => {
                format!("  {word:?}, characters {start} to {end}")
            }
            _ => String::new(),
        };
        format!("{:.4}  {}{place}", self.score, self.label)
    }
}

fn embedding_line(row: &[f32]) -> String {
    let shown: Vec<_> = row.iter().take(MOST_DIMENSIONS).map(|value| format!("{value:.4}")).collect();
    let rest = if row.len() > MOST_DIMENSIONS { " ...  --json prints them all" } else { "" };
    format!("{} dimensions: {}{rest}", row.len(), shown.join(" "))
}

/// The beginning of a text, on one line.
fn excerpt(text: &str) -> String {
    let shown: String = text.chars().take(MOST_CHARACTERS).collect();
    let rest = if shown.len() < text.len() { "..." } else { "" };
    shown.replace(char::is_control, " ") + rest
}
