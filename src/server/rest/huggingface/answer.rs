//! Writes a task's outputs as Hugging Face's API does.

use super::{Envelope, Form};
use crate::contract::TaskName;
use crate::server::error::Result;
use crate::server::inference::request::Output;
use crate::server::rest::tasks::{Answer, best_first, write_float, write_floats};
use crate::server::wire::element::Dialect;
use crate::server::wire::json::{write_array, write_string};
use crate::server::wire::nested;
use crate::task::names;

/// How many of a picture's classes are listed unless `top_k` says otherwise. A text's are all listed.
const PICTURE_CLASSES: usize = 5;

impl Envelope {
    pub(super) fn write_answer(&self, out: &mut Vec<u8>, answer: Answer) -> Result<()> {
        let copy_json = |out: &mut Vec<u8>, json: &Vec<u8>| {
            out.extend_from_slice(json);
            Ok(())
        };
        let classes = |most| move |out: &mut Vec<u8>, row| write_classes(out, row, answer.labels(), most);
        match (self.task, self.form) {
            (TaskName::TextEmbedding, Form::Similarity) => {
                let mut rows = answer.rows(names::EMBEDDING)?;
                let source = rows.next_back().unwrap_or_default();
                write_array(out, rows, |out, row| write_float(out, cosine(source, row)))
            }
            (TaskName::TextEmbedding | TaskName::ImageEmbedding, _) => {
                self.write_rows(out, answer.rows(names::EMBEDDING)?, write_floats)
            }
            (TaskName::TextRanking, Form::Similarity) => write_floats(out, &answer.scores()?),
            (TaskName::TextRanking, _) => write_ranking(out, &answer.scores()?, self.top_k),
            // The client expects a list of lists even for one text.
            (TaskName::TextClassification, _) => {
                write_array(out, answer.rows(names::SCORES)?, classes(self.top_k))
            }
            (TaskName::ImageClassification, _) => self.write_rows(
                out,
                answer.rows(names::SCORES)?,
                classes(self.top_k.or(Some(PICTURE_CLASSES))),
            ),
            (TaskName::TokenClassification, _) => {
                self.write_rows(out, answer.strings(names::ENTITIES)?, copy_json)
            }
            (TaskName::ObjectDetection, _) => {
                self.write_rows(out, answer.strings(names::DETECTIONS)?, copy_json)
            }
            (TaskName::Image, _) => write_tensors(out, answer),
        }
    }

    fn write_rows<T>(
        &self,
        out: &mut Vec<u8>,
        rows: impl IntoIterator<Item = T>,
        mut write: impl FnMut(&mut Vec<u8>, T) -> Result<()>,
    ) -> Result<()> {
        match self.form {
            Form::One => rows.into_iter().try_for_each(|row| write(out, row)),
            Form::List | Form::Similarity => write_array(out, rows, write),
        }
    }
}

fn write_classes(out: &mut Vec<u8>, scores: &[f32], labels: &[String], most: Option<usize>) -> Result<()> {
    write_array(out, best_first(scores, most), |out, class| {
        out.extend_from_slice(br#"{"label":"#);
        write_string(out, &labels.get(class).cloned().unwrap_or_else(|| class.to_string()));
        write_score(out, scores[class])
    })
}

fn write_ranking(out: &mut Vec<u8>, scores: &[f32], most: Option<usize>) -> Result<()> {
    write_array(out, best_first(scores, most), |out, index| {
        out.extend_from_slice(format!(r#"{{"index":{index}"#).as_bytes());
        write_score(out, scores[index])
    })
}

/// Ends an object with its score.
fn write_score(out: &mut Vec<u8>, score: f32) -> Result<()> {
    out.extend_from_slice(br#","score":"#);
    write_float(out, score)?;
    out.push(b'}');
    Ok(())
}

/// Writes the graph's own outputs by name, each in its own shape.
fn write_tensors(out: &mut Vec<u8>, answer: Answer) -> Result<()> {
    out.push(b'{');
    for (position, Output { index, tensor, .. }) in answer.outputs.iter().enumerate() {
        if position > 0 {
            out.push(b',');
        }
        write_string(out, &answer.specs[*index].name);
        out.push(b':');
        nested::write(out, tensor.data(), 0..tensor.data().len(), tensor.shape(), Dialect::OpenInference)?;
    }
    out.push(b'}');
    Ok(())
}

fn cosine(a: &[f32], b: &[f32]) -> f32 {
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
    dot(a, b) / (dot(a, a).sqrt() * dot(b, b).sqrt()).max(f32::MIN_POSITIVE)
}
