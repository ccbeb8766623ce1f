//! From files to an Open Inference request.
//!
//! Elements go as JSON under the model's own datatype, so NumPy's default float64 and int64 serve for
//! any input that can hold their values.

use std::path::Path;

use super::client::{Input, Metadata};
use super::{Args, Result, read, read_bytes};
use crate::model::npy::{read_npy, read_npz};
use crate::picture::format_of;
use crate::server::error::{NEEDS_A_TASK, quote_all};
use crate::server::wire::element::Dialect;
use crate::server::wire::json::{Reader, write_array, write_string};
use crate::server::wire::nested::{self, Room};
use crate::tensor::{Data, DataType, Tensor};

/// Whether an argument, by its name, holds tensors and not a picture.
pub fn names_tensors(argument: &str) -> bool {
    let lower = argument.to_ascii_lowercase();
    argument == "-" || [".npy", ".npz", ".json"].iter().any(|ending| lower.ends_with(ending))
}

pub fn build(args: &Args, model: &Metadata) -> Result<Vec<u8>> {
    let (arguments, mut tensors) = (&args.inputs, Vec::new());
    for argument in arguments {
        let (name, file) = match argument.split_once('=') {
            Some((name, file)) if !Path::new(argument).exists() => (Some(name), Path::new(file)),
            _ => (None, Path::new(argument)),
        };
        match file.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("npy") => tensors.push((input(model, name)?, read_npy(file)?)),
            Some("npz") => tensors.extend(from_npz(file, name, model)?),
            // Only a plain file can be read twice.
            _ if file.is_file()
                && let bytes = read_bytes(file)?
                && format_of(&bytes).is_some() =>
            {
                let input = input(model, name)?;
                if input.datatype != DataType::Bytes {
                    return Err(format!("the model takes {} tensors{NEEDS_A_TASK}", input.datatype).into());
                }
                tensors.push((input, Tensor::new(vec![1], vec![bytes])?));
            }
            _ => {
                let text = if file == Path::new("-") {
                    std::io::read_to_string(std::io::stdin())?
                } else {
                    read(file)?
                };
                if is_whole_request(&text) {
                    let is_alone = arguments.len() == 1
                        && args.outputs.is_empty()
                        && args.parameters.is_empty()
                        && name.is_none();
                    return is_alone.then(|| text.into_bytes()).ok_or_else(|| {
                        format!(
                            "{} is a whole request, so give no other input, --output or --parameter",
                            file.display()
                        )
                        .into()
                    });
                }
                tensors.extend(
                    from_json(&text, name, model).map_err(|error| format!("{}: {error}", file.display()))?,
                );
            }
        }
    }
    Ok(write(&tensors, args)?)
}

fn input<'a>(model: &'a Metadata, name: Option<&str>) -> Result<&'a Input> {
    let names = || quote_all(model.inputs.iter().map(|input| input.name.as_str()));
    match (name, model.inputs.as_slice()) {
        (None, [lone]) => Ok(lone),
        (None, _) => Err(format!("the model's inputs are {}; give each as NAME=FILE", names()).into()),
        (Some(name), inputs) => inputs
            .iter()
            .chain(&model.parameters.optional_inputs)
            .find(|input| input.name == name)
            .ok_or_else(|| format!("the model has no input '{name}'; its inputs are {}", names()).into()),
    }
}

/// A check file serves too: its `in/NAME` arrays are sent, and its `out/NAME` arrays are not.
fn from_npz<'a>(file: &Path, name: Option<&str>, model: &'a Metadata) -> Result<Vec<(&'a Input, Tensor)>> {
    let arrays = read_npz(file)?.into_iter().filter(|(key, _)| !key.starts_with("out/"));
    let each = arrays.map(|(key, tensor)| {
        let key = Some(key.strip_prefix("in/").unwrap_or(&key)).filter(|&key| key != "arr_0");
        Ok((input(model, name.or(key))?, tensor))
    });
    each.collect()
}

fn is_whole_request(text: &str) -> bool {
    let mut lists_tensors = false;
    // A mistake in the JSON is reported by whoever reads it next.
    Reader::new(text.as_bytes())
        .and_then(|mut reader| {
            reader.entries(|reader, key| {
                let mut value = reader.clone();
                lists_tensors |= key == "inputs" && value.eat(b'[') && value.peek() == Some(b'{');
                reader.skip()
            })
        })
        .ok();
    lists_tensors
}

fn from_json<'a>(text: &str, name: Option<&str>, model: &'a Metadata) -> Result<Vec<(&'a Input, Tensor)>> {
    let mut reader = Reader::new(text.as_bytes())?;
    let mut places = Vec::new();
    if reader.peek() == Some(b'{') {
        reader.entries(|reader, key| {
            places.push((Some(key.to_owned()), reader.clone()));
            reader.skip()
        })?;
    } else {
        places.push((name.map(str::to_owned), reader.clone()));
        reader.skip()?;
    }
    reader.finish()?;
    let each = places.into_iter().map(|(name, mut reader)| {
        let input = input(model, name.as_deref())?;
        let mut data = Data::zeros(input.datatype, 0);
        let shape = nested::read(&mut reader, &mut data, &mut Room::new(usize::MAX))?;
        Ok((input, Tensor::new(shape, data)?))
    });
    each.collect()
}

fn write(tensors: &[(&Input, Tensor)], args: &Args) -> crate::server::error::Result<Vec<u8>> {
    let mut out = br#"{"inputs":"#.to_vec();
    write_array(&mut out, tensors, |out, (input, tensor)| {
        out.extend_from_slice(br#"{"name":"#);
        write_string(out, &input.name);
        out.extend_from_slice(
            format!(r#","datatype":"{}","shape":{:?},"data":"#, input.datatype, tensor.shape()).as_bytes(),
        );
        let count = tensor.data().len();
        nested::write(out, tensor.data(), 0..count, &[count], Dialect::TensorFlow { always_base64: false })?;
        out.push(b'}');
        Ok(())
    })?;
    if !args.parameters.is_empty() {
        out.extend_from_slice(
            format!(r#","parameters":{}"#, serde_json::Value::from(args.parameters())).as_bytes(),
        );
    }
    if !args.outputs.is_empty() {
        let named: serde_json::Value =
            args.outputs.iter().map(|name| serde_json::json!({"name": name})).collect();
        out.extend_from_slice(format!(r#","outputs":{named}"#).as_bytes());
    }
    out.push(b'}');
    Ok(out)
}
