//! The Open Inference Protocol's request and answer, in JSON with or without binary tensors.

use std::borrow::Cow;

use super::{Format, Head};
use crate::engine::elements::with_elements;
use crate::server::error::{Result, invalid, quote};
use crate::server::inference::Runner;
use crate::server::inference::inputs::{Declared, Inputs, MAX_RANK, advertised_shape};
use crate::server::inference::request::{Output, Parameters, Request, Value};
use crate::server::metrics::Protocol;
use crate::server::wire::element::{Dialect, Element, parse_integer};
use crate::server::wire::json::{Reader, set_once, write_array, write_string};
use crate::server::wire::{nested, raw};
use crate::tensor::{Data, Interface, TensorSpec};

/// The most elements that room is made for ahead of reading them.
const MAX_RESERVED: usize = 1 << 20;

pub struct Envelope {
    id: Option<String>,
}

impl Format for Envelope {
    const PROTOCOL: Protocol = Protocol::Rest;

    fn read(body: &[u8], head: &Head, runner: &Runner, inputs: Inputs) -> Result<(Self, Request)> {
        let (id, request) = read(body, head.json_length, runner.interface(), inputs)?;
        Ok((Self { id }, request))
    }

    fn write(self, runner: &Runner, outputs: &[Output]) -> Result<(Vec<u8>, Option<usize>)> {
        let size = |Output { tensor, binary, .. }: &Output| {
            128 + if *binary { raw::size(tensor.data()) } else { 14 * tensor.data().len() }
        };
        let mut out = Vec::with_capacity(128 + outputs.iter().map(size).sum::<usize>());
        out.extend_from_slice(br#"{"model_name":"#);
        write_string(&mut out, &runner.name);
        out.extend_from_slice(br#","model_version":"#);
        write_string(&mut out, runner.version());
        if let Some(id) = &self.id {
            out.extend_from_slice(br#","id":"#);
            write_string(&mut out, id);
        }
        out.extend_from_slice(br#","outputs":"#);
        write_array(&mut out, outputs, |out, output| {
            write_output(out, &runner.interface().outputs[output.index], output)
        })?;
        out.push(b'}');

        let json_length = outputs.iter().any(|output| output.binary).then_some(out.len());
        outputs
            .iter()
            .filter(|output| output.binary)
            .for_each(|output| raw::write(output.tensor.data(), &mut out));
        Ok((out, json_length))
    }
}

fn write_output(out: &mut Vec<u8>, spec: &TensorSpec, Output { tensor, binary, .. }: &Output) -> Result<()> {
    let write_count =
        |out: &mut Vec<u8>, count: usize| (count as u64).write_json(out, Dialect::OpenInference);
    out.extend_from_slice(br#"{"name":"#);
    write_string(out, &spec.name);
    out.extend_from_slice(br#","datatype":"#);
    write_string(out, tensor.datatype().name());
    out.extend_from_slice(br#","shape":"#);
    write_array(out, tensor.shape().iter().copied(), write_count)?;
    if *binary {
        out.extend_from_slice(br#","parameters":{"binary_data_size":"#);
        write_count(out, raw::size(tensor.data()))?;
        out.push(b'}');
    } else {
        out.extend_from_slice(br#","data":"#);
        let count = tensor.data().len();
        nested::write(out, tensor.data(), 0..count, &[count], Dialect::OpenInference)?;
    }
    out.push(b'}');
    Ok(())
}

/// Returns the request's id, and the request.
pub fn read(
    body: &[u8],
    json_length: Option<usize>,
    interface: &Interface,
    mut inputs: Inputs,
) -> Result<(Option<String>, Request)> {
    if json_length == Some(0) {
        return Ok((None, read_bare_tensor(body, &interface.inputs, inputs)?));
    }
    let (json, mut binary) = body.split_at_checked(json_length.unwrap_or(body.len())).ok_or_else(|| {
        invalid!("Inference-Header-Content-Length is more than the {} bytes of the whole body", body.len())
    })?;
    let mut request = Request { parameters: inputs.default_parameters(), ..Request::default() };
    let (mut reader, mut id) = (Reader::new(json)?, None);
    reader.object(|reader, key| match key {
        "id" => set_once(&mut id, key, read_id(reader)?),
        "inputs" => reader.array(|reader| read_input(reader, &mut inputs, &mut binary)).map(drop),
        "outputs" => reader.array(|reader| read_output(reader, &interface.outputs, &mut request)).map(drop),
        "parameters" => read_parameters(reader, &mut request.parameters),
        _ => reader.skip(),
    })?;
    reader.finish()?;
    request.inputs = inputs.finish()?;
    if !binary.is_empty() {
        return Err(invalid!("{} bytes after the JSON belong to no input's binary_data_size", binary.len()));
    }
    Ok((id, request))
}

fn read_id(reader: &mut Reader) -> Result<String> {
    match reader.word(|word| word.parse::<i128>().ok()) {
        Some(number) => Ok(number.to_string()),
        None => reader.string().map(Cow::into_owned),
    }
}

pub fn read_parameters(reader: &mut Reader, parameters: &mut Parameters) -> Result<()> {
    reader.object(|reader, key| parameters.set(key, read_value(reader)?))
}

pub fn read_value<'a>(reader: &mut Reader<'a>) -> Result<Value<'a>> {
    let literal = reader.word(|word| match word {
        "true" | "false" => Some(Value::Bool(word == "true")),
        _ => parse_integer(word).map(Value::Integer).or_else(|| word.parse().ok().map(Value::Float)),
    });
    match literal {
        Some(value) => Ok(value),
        None if reader.peek() == Some(b'"') => reader.string().map(Value::Text),
        None => reader.raw_value().map(Value::Json),
    }
}

fn read_output(reader: &mut Reader, specs: &[TensorSpec], request: &mut Request) -> Result<()> {
    let (mut name, mut parameters) = (None, Parameters::default());
    reader.object(|reader, key| match key {
        "name" => set_once(&mut name, key, reader.string()?),
        "parameters" => read_parameters(reader, &mut parameters),
        _ => reader.skip(),
    })?;
    request.want(specs, &name.ok_or_else(|| invalid!("each of the outputs needs a name"))?, parameters)
}

fn read_input(reader: &mut Reader, inputs: &mut Inputs, binary: &mut &[u8]) -> Result<()> {
    let (mut name, mut datatype, mut shape) = (None::<Cow<str>>, None::<Cow<str>>, None::<Vec<usize>>);
    let mut parameters = Parameters::default();
    // It is reported once the name is known, which may come later.
    let mut bad_shape = None;
    // Once `data` is seen: where to find it again, if it came before the keys that say how to read it.
    let mut data: Option<Option<Reader>> = None;
    reader.object(|reader, key| match (key, &name, &datatype, &shape) {
        ("name", ..) => set_once(&mut name, key, reader.string()?),
        ("datatype", ..) => set_once(&mut datatype, key, reader.string()?),
        ("shape", ..) => {
            let mut start = reader.clone();
            match read_shape(reader) {
                Some(extents) => set_once(&mut shape, key, extents),
                None => start.raw_value().map(|json| (bad_shape, *reader) = (Some(json), start)),
            }
        }
        ("parameters", ..) => read_parameters(reader, &mut parameters),
        ("data", Some(name), Some(datatype), Some(shape)) => {
            set_once(&mut data, key, None)?;
            read_data(reader, name, inputs.declare(name, datatype, shape.clone())?, inputs)
        }
        ("data", ..) => set_once(&mut data, key, Some(reader.clone())).and_then(|()| reader.skip()),
        _ => reader.skip(),
    })?;

    let name = name.ok_or_else(|| invalid!("each of the inputs needs a name"))?;
    if let Some(json) = bad_shape {
        return Err(invalid!(
            "the shape of input {} must be a list of at most {MAX_RANK} sizes, each 0 or more, not {}",
            quote(&name),
            quote(json)
        ));
    }
    let declare = |inputs: &Inputs| {
        let spec = inputs.spec(inputs.position(&name)?);
        let datatype = datatype
            .ok_or_else(|| invalid!("input {} needs its datatype, {}", quote(&name), spec.datatype))?;
        let shape = shape.ok_or_else(|| {
            invalid!("input {} needs its shape, like {:?}", quote(&name), advertised_shape(spec))
        })?;
        inputs.declare(&name, &datatype, shape)
    };
    match (data, parameters.binary_size) {
        (Some(None), None) => Ok(()),
        (Some(Some(mut reader)), None) => read_data(&mut reader, &name, declare(inputs)?, inputs),
        (None, Some(size)) => {
            let bytes = binary.split_off(..size).ok_or_else(|| {
                invalid!(
                    "input {} has binary_data_size {size}, but {} bytes are left",
                    quote(&name),
                    binary.len()
                )
            })?;
            inputs.fill_raw(declare(inputs)?, bytes)
        }
        _ => Err(invalid!("input {} needs either data or the parameter binary_data_size", quote(&name))),
    }
}

fn read_shape(reader: &mut Reader) -> Option<Vec<usize>> {
    let mut shape = Vec::new();
    let outcome = reader.array(|reader| {
        let extent = reader.word(parse_integer).filter(|_| shape.len() < MAX_RANK);
        extent.map(|extent| shape.push(extent)).ok_or_else(|| reader.expected("a size"))
    });
    outcome.ok().map(|_| shape)
}

fn read_data(reader: &mut Reader, name: &str, input: Declared, inputs: &mut Inputs) -> Result<()> {
    let mut data = Data::zeros(input.datatype, 0);
    let expected = input.count.min(reader.remaining() / "0,".len()).min(MAX_RESERVED);
    with_elements!(&mut data, elements => elements.reserve(expected));
    let nesting = nested::read(reader, &mut data, &mut inputs.room).map_err(|error| error.in_input(name))?;
    if nesting.len() > 1
        && data.len() == input.count
        && !data.is_empty()
        && !nested::matches_shape(&nesting, &input.shape)
    {
        return Err(invalid!(
            "input {} has shape {:?}, but its data is nested as {nesting:?}",
            quote(name),
            input.shape
        ));
    }
    inputs.fill(input, data)
}

/// A body that is nothing but the lone input's bytes. Its length gives the one extent that is not fixed.
fn read_bare_tensor(body: &[u8], specs: &[TensorSpec], mut inputs: Inputs) -> Result<Request> {
    let unfit =
        || invalid!("a body without JSON needs a model with one input, and at most one size to work out");
    let [spec] = specs else { return Err(unfit()) };
    let declared = spec.shape.clone().unwrap_or_else(|| vec![None]);
    let mut shape: Vec<usize> = declared.iter().map(|extent| extent.unwrap_or(1)).collect();
    if let Some(width) = spec.datatype.width() {
        // As in Triton, an open first axis beside another open one is a batch of one.
        let mut open = (0..shape.len()).rev().filter(|&axis| declared[axis].is_none());
        if let Some(axis) = open.next() {
            if open.any(|other| other > 0) {
                return Err(unfit());
            }
            shape[axis] = (body.len() / width).checked_div(shape.iter().product()).unwrap_or_default();
        }
    }
    let input = inputs.declare(&spec.name, spec.datatype.name(), shape)?;
    match spec.datatype.width() {
        Some(_) => inputs.fill_raw(input, body)?,
        None => inputs.fill(input, vec![body.to_vec()].into())?,
    }
    let parameters = Parameters { binary_output: Some(true), ..inputs.default_parameters() };
    Ok(Request { inputs: inputs.finish()?, outputs: Vec::new(), parameters })
}
