//! TensorFlow Serving's `:predict`, which is also KServe's V1. Nesting gives the shapes, and the model
//! gives the datatypes.

use super::v2::read_parameters;
use super::{Format, Head};
use crate::server::error::{NEEDS_A_TASK, Result, invalid, quote, quote_all};
use crate::server::inference::Runner;
use crate::server::inference::inputs::{Inputs, names};
use crate::server::inference::request::{Output, Request};
use crate::server::metrics::Protocol;
use crate::server::wire::element::Dialect;
use crate::server::wire::json::{Reader, find_string, write_array, write_string};
use crate::server::wire::nested;
use crate::tensor::{Data, DataType, TensorSpec};

/// The answer takes the form of the request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Envelope {
    form: Form,
    /// How many trailing axes of 1 the request left out of a lone input, which gave it this rank.
    left_out: usize,
    rank: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    /// `instances` and `predictions`, with the number of instances.
    Rows(usize),
    /// `inputs` and `outputs`.
    Columns,
}

impl Format for Envelope {
    const PROTOCOL: Protocol = Protocol::V1;

    fn read(body: &[u8], head: &Head, runner: &Runner, inputs: Inputs) -> Result<(Self, Request)> {
        read(body, head.signature.as_deref().unwrap_or(runner.signature_name()), inputs)
    }

    fn other_signature(body: &[u8], runner: &Runner) -> Option<String> {
        let named = find_string(body, "signature_name").ok().flatten();
        named.filter(|name| !name.is_empty() && name != runner.signature_name())
    }

    fn write(self, runner: &Runner, outputs: &[Output]) -> Result<(Vec<u8>, Option<usize>)> {
        let (specs, mut out) = (&runner.interface().outputs, Vec::new());
        match self.form {
            Form::Columns => {
                out.extend_from_slice(br#"{"outputs":"#);
                write_values(&mut out, self, specs, outputs, None)?;
            }
            Form::Rows(count) => {
                let rows = shared_rows(specs, outputs).map_err(|odd| {
                    invalid!(
                        "output {} has no row for each of the {count} instances; send `inputs` instead",
                        quote(odd)
                    )
                })?;
                out.extend_from_slice(br#"{"predictions":"#);
                write_array(&mut out, 0..rows, |out, row| {
                    write_values(out, self, specs, outputs, Some(row))
                })?;
            }
        }
        out.push(b'}');
        Ok((out, None))
    }
}

impl Envelope {
    /// An output goes without the axes that its input came without, if it has them. TensorFlow Serving runs
    /// the input as it was sent, so `[1, 2]` for a shape of `[-1, 1]` is answered with two plain numbers.
    fn shape_of(self, output: &[usize]) -> &[usize] {
        let kept = self.rank - self.left_out;
        let has_them = output.len() == self.rank && output[kept..].iter().all(|&extent| extent == 1);
        if has_them { &output[..kept] } else { output }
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
    envelope: Envelope,
    specs: &[TensorSpec],
    outputs: &[Output],
    row: Option<usize>,
) -> Result<()> {
    let write = |out: &mut Vec<u8>, Output { index, tensor, .. }: &Output| {
        let dialect = Dialect::TensorFlow { always_base64: specs[*index].name.ends_with("_bytes") };
        let shape = &envelope.shape_of(tensor.shape())[usize::from(row.is_some())..];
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
    let mut left_out = 0;
    let one_form = || invalid!("the request needs exactly one of the keys `instances` and `inputs`");
    reader.object(|reader, key| match key {
        "instances" | "inputs" if form.is_some() => Err(one_form()),
        "instances" => {
            read_rows(reader, &mut inputs, &mut left_out).map(|rows| form = Some(Form::Rows(rows)))
        }
        "inputs" => {
            form = Some(Form::Columns);
            read_values(reader, &mut inputs, |reader, inputs, index| {
                let mut data = Data::zeros(inputs.spec(index).datatype, 0);
                let shape = read_nested(reader, inputs, index, &mut data)?;
                fill(inputs, index, shape, data).map(|axes| left_out = axes)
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
    let inputs = inputs.finish()?;
    let envelope = match &inputs[..] {
        [lone] => Envelope { form, left_out, rank: lone.shape().len() },
        _ => Envelope { form, left_out: 0, rank: 0 },
    };
    Ok((envelope, Request { inputs, outputs: Vec::new(), parameters }))
}

/// One input's elements over all instances so far.
struct Column {
    data: Data,
    row_shape: Vec<usize>,
    rows: usize,
}

fn read_rows(reader: &mut Reader, inputs: &mut Inputs, left_out: &mut usize) -> Result<usize> {
    let empty =
        |spec: &TensorSpec| Column { data: Data::zeros(spec.datatype, 0), row_shape: Vec::new(), rows: 0 };
    let mut columns: Vec<Column> = inputs.specs().map(empty).collect();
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
                return Err(mistake.in_input(&inputs.spec(index).name));
            }
            (column.row_shape, column.rows) = (shape, column.rows + 1);
            Ok(())
        })?;
        // An input with a default may be left out, but then by every instance.
        let is_wanted =
            |(index, column): &(usize, &Column)| *index < inputs.required.len() || column.rows > 0;
        let wanted = || columns.iter().enumerate().filter(is_wanted);
        if wanted().any(|(_, column)| column.rows != rows + 1) {
            let names = quote_all(wanted().map(|(index, _)| inputs.spec(index).name.as_str()));
            return Err(invalid!(
                "every instance must give each of the inputs {names} once, but instance {rows} differs"
            ));
        }
        rows += 1;
        Ok(())
    })?;
    if rows == 0 {
        return Err(invalid!("`instances` is empty"));
    }
    for (index, column) in columns.into_iter().enumerate().filter(|(_, column)| column.rows > 0) {
        *left_out = fill(inputs, index, [vec![rows], column.row_shape].concat(), column.data)?;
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
    } else if inputs.required.len() == 1 {
        value(reader, inputs, 0)
    } else {
        Err(reader.expected(&format!("an object that names the inputs {}", names(inputs.required))))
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
    let (spec, mut first) = (inputs.spec(index), reader.clone());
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

/// Returns how many trailing axes of 1 the nesting left out.
fn fill(inputs: &mut Inputs, index: usize, mut shape: Vec<usize>, data: Data) -> Result<usize> {
    let (spec, given) = (inputs.spec(index), shape.len());
    let unsaid = spec.shape.iter().flatten().skip(given);
    if data.is_empty() {
        // Nesting ends at an empty array, so only the model knows the sizes after it.
        shape.extend(unsaid.map_while(|&fixed| fixed));
    } else if given == 0 {
        // A bare value is a batch of one.
        shape.extend(unsaid.take(1).filter(|fixed| fixed.is_none()).map(|_| 1));
    }
    let nested = shape.len();
    let input = inputs.declare(&spec.name, spec.datatype.name(), shape)?;
    let left_out = if given == 0 { 0 } else { input.shape.len().saturating_sub(nested) };
    inputs.fill(input, data).map(|()| left_out)
}
