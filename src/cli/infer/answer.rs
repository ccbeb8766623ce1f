//! An answer, laid out for a person.

use std::fmt::Write;

use serde::Deserialize;
use serde_json::Value;

use super::Result;

const MOST_ROWS: usize = 10;
const MOST_COLUMNS: usize = 10;

#[derive(Deserialize)]
struct Answer {
    outputs: Vec<Output>,
}

#[derive(Deserialize)]
struct Output {
    name: String,
    datatype: String,
    shape: Vec<usize>,
    data: Vec<Value>,
}

/// Each output's heading, then a line for each row along its last axis.
pub fn readable(reply: &str) -> Result<String> {
    let Answer { outputs } =
        serde_json::from_str(reply).map_err(|error| format!("the answer is not JSON tensors: {error}"))?;
    let (mut text, mut is_cut) = (String::new(), false);
    for Output { name, datatype, shape, data } in outputs {
        writeln!(text, "{name}  {datatype} {shape:?}")?;
        let rows = data.chunks(shape.last().map_or(1, |&width| width.max(1)));
        let hidden_rows = rows.len().saturating_sub(MOST_ROWS);
        for row in rows.take(MOST_ROWS) {
            let shown: Vec<_> = row.iter().take(MOST_COLUMNS).map(Value::to_string).collect();
            write!(text, "  {}", shown.join(" "))?;
            if row.len() > MOST_COLUMNS {
                is_cut = true;
                write!(text, " ...{}", largest(row).unwrap_or_default())?;
            }
            text.push('\n');
        }
        if hidden_rows > 0 {
            is_cut = true;
            writeln!(text, "  ... {hidden_rows} more rows")?;
        }
    }
    Ok(text + if is_cut { "--json prints every value" } else { "" })
}

/// The largest value of a row and its position, which is what people look for in a long row of scores.
fn largest(row: &[Value]) -> Option<String> {
    let numbers = row.iter().enumerate().filter_map(|(index, value)| Some((index, value.as_f64()?)));
    let (index, _) = numbers.rev().max_by(|a, b| a.1.total_cmp(&b.1))?;
    Some(format!("  largest {} at {index}", row[index]))
}
