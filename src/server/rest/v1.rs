//! TensorFlow Serving's `:predict`, which is also KServe's V1. Nesting gives the shapes, and the model
//! gives the datatypes.

use super::v2::read_parameters;
use super::{Format, Head};
use crate::convert::DEFAULT_SIGNATURE;
use crate::server::error::{Result, invalid, quote};
use crate::server::inference::Runner;
use crate::server::inference::inputs::{Inputs, NEEDS_A_TASK, names};
use crate::server::inference::request::{Output, Request};
use crate::server::metrics::Protocol;
use crate::server::wire::element::Dialect;
use crate::server::wire::json::{Reader, write_array, write_string};
use crate::server::wire::nested;
use crate::tensor::{Data, DataType, TensorSpec};

/// The answer takes the form of the request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Envelope {
    /// `instances` and `predictions`, with the number of instances.
    Rows(usize),
    /// `inputs` and `outputs`.
    Columns,
}

impl Format for Envelope {
    const PROTOCOL: Protocol = Protocol::V1;

    fn read(body: &[u8], _: Head, runner: &Runner, inputs: Inputs) -> Result<(Self, Request)> {
        read(body, runner.signature.as_deref().unwrap_or(DEFAULT_SIGNATURE), inputs)
    }

    fn write(self, runner: &Runner, outputs: &[Output]) -> Result<(Vec<u8>, Option<usize>)> {
        let (specs, mut out) = (&runner.interface().outputs, Vec::new());
        match self {
            Self::Columns => {
                out.extend_from_slice(br#"{"outputs":"#);
                write_values(&mut out, specs, outputs, None)?;
            }
            Self::Rows(count) => {
                let rows = shared_rows(specs, outputs).map_err(|odd| {
                    invalid!(
                        "output {} has no row for each of the {count} instances; send `inputs` instead",
                        quote(odd)
                    )
                })?;
                out.extend_from_slice(br#"{"predictions":"#);
                write_array(&mut out, 0..rows, |out, row| write_values(out, specs, outputs, Some(row)))?;
            }
        }
        out.push(b'}');
        Ok((out, None))
    }
}

/// The first extent that all outputs share, or the name of one that does not.
fn shared_rows<'a>(specs: &'a [TensorSpec], outputs: &[Output]) -> Result<usize, &'a str> {
    let rows = |output: &Output| output.tensor.shape().first().copied();
    let shared = outputs.first().and_then(rows);
    match outputs.iter().find(|output| shared.is_none() || rows(output) != shared) {
        Some(odd) => Err(&specs[odd.index].name),
        None => Ok(shared.unwrap_or_default()),
    }
}

/// Writes one row of every output, or all of them whole. A lone output goes without its name.
fn write_values(
    out: &mut Vec<u8>,
    specs: &[TensorSpec],
    outputs: &[Output],
    row: Option<usize>,
) -> Result<()> {
    let write = |out: &mut Vec<u8>, Output { index, tensor, .. }: &Output| {
        let dialect = Dialect::TensorFlow { always_base64: specs[*index].name.ends_with("_bytes") };
        let shape = &tensor.shape()[usize::from(row.is_some())..];
        let length: usize = shape.iter().product();
        let start = row.unwrap_or_default() * length;
        nested::write(out, tensor.data(), start..start + length, shape, dialect)
    };
    if let [lone] = outputs {
        return write(out, lone);
    }
    out.push(b'{');
    for (position, output) in outputs.iter().enumerate() {
        if position > 0 {
            out.push(b',');
        }
        write_string(out, &specs[output.index].name);
        out.push(b':');
        write(out, output)?;
    }
    out.push(b'}');
    Ok(())
}

pub fn read(body: &[u8], signature: &str, mut inputs: Inputs) -> Result<(Envelope, Request)> {
    let (mut reader, mut form, mut parameters) = (Reader::new(body)?, None, inputs.default_parameters());
    let one_form = || invalid!("the request needs exactly one of the keys `instances` and `inputs`");
    reader.object(|reader, key| match key {
        "instances" | "inputs" if form.is_some() => Err(one_form()),
        "instances" => read_rows(reader, &mut inputs).map(|rows| form = Some(Envelope::Rows(rows))),
        "inputs" => {
            form = Some(Envelope::Columns);
            read_values(reader, &mut inputs, |reader, inputs, index| {
                let mut data = Data::zeros(inputs.specs[index].datatype, 0);
                let shape = read_nested(reader, inputs, index, &mut data)?;
                fill(inputs, index, shape, data)
            })
        }
        "signature_name" => match reader.string()? {
            named if named.is_empty() || named == signature => Ok(()),
            named => Err(invalid!(
                "the model is served with signature {}, not {}",
                quote(signature),
                quote(&named)
            )),
        },
        "parameters" => read_parameters(reader, &mut parameters),
        _ => reader.skip(),
    })?;
    reader.finish()?;
    let form = form.ok_or_else(one_form)?;
    parameters.binary_output = None;
    Ok((form, Request { inputs: inputs.finish()?, outputs: Vec::new(), parameters }))
}

/// One input's elements over all instances so far.
struct Column {
    data: Data,
    row_shape: Vec<usize>,
    rows: usize,
}

fn read_rows(reader: &mut Reader, inputs: &mut Inputs) -> Result<usize> {
    let empty =
        |spec: &TensorSpec| Column { data: Data::zeros(spec.datatype, 0), row_shape: Vec::new(), rows: 0 };
    let mut columns: Vec<Column> = inputs.specs.iter().map(empty).collect();
    let mut rows = 0;
    reader.array(|reader| {
        read_values(reader, inputs, |reader, inputs, index| {
            let column = &mut columns[index];
            let shape = read_nested(reader, inputs, index, &mut column.data)?;
            if column.rows > 0 && shape != column.row_shape {
                let mistake = invalid!(
                    "instance {rows} has shape {shape:?}, unlike the {:?} before it",
                    column.row_shape
                );
                return Err(mistake.in_input(&inputs.specs[index].name));
            }
            (column.row_shape, column.rows) = (shape, column.rows + 1);
            Ok(())
        })?;
        if columns.iter().any(|column| column.rows != rows + 1) {
            return Err(invalid!(
                "instance {rows} must give each of the inputs {} once",
                names(inputs.specs)
            ));
        }
        rows += 1;
        Ok(())
    })?;
    if rows == 0 {
        return Err(invalid!("`instances` is empty"));
    }
    for (index, Column { data, row_shape, .. }) in columns.into_iter().enumerate() {
        fill(inputs, index, [vec![rows], row_shape].concat(), data)?;
    }
    Ok(rows)
}

/// Calls `value` with the input's position at each member of an object, or once at a lone input's
/// bare value.
fn read_values(
    reader: &mut Reader,
    inputs: &mut Inputs,
    mut value: impl FnMut(&mut Reader, &mut Inputs, usize) -> Result<()>,
) -> Result<()> {
    if reader.peek() == Some(b'{') && !is_base64_string(reader.clone()) {
        reader.entries(|reader, name| {
            let index = inputs.position(name)?;
            value(reader, inputs, index)
        })
    } else if inputs.specs.len() == 1 {
        value(reader, inputs, 0)
    } else {
        Err(reader.expected(&format!("an object that names the inputs {}", names(inputs.specs))))
    }
}

fn is_base64_string(mut object: Reader) -> bool {
    object.eat(b'{') && object.string().is_ok_and(|key| key == "b64")
}

fn read_nested(
    reader: &mut Reader,
    inputs: &mut Inputs,
    index: usize,
    data: &mut Data,
) -> Result<Vec<usize>> {
    let (spec, mut first) = (&inputs.specs[index], reader.clone());
    nested::read(reader, data, &mut inputs.room).map_err(|error| {
        while first.eat(b'[') {}
        if spec.datatype != DataType::Bytes && is_base64_string(first) {
            return invalid!(
                "input {} takes {} values, not b64{NEEDS_A_TASK}",
                quote(&spec.name),
                spec.datatype
            );
        }
        error.in_input(&spec.name)
    })
}

fn fill(inputs: &mut Inputs, index: usize, shape: Vec<usize>, data: Data) -> Result<()> {
    let spec = &inputs.specs[index];
    inputs.fill(inputs.declare(&spec.name, spec.datatype.name(), shape)?, data)
}
