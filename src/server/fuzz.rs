//! Seeded fuzzing of the request readers. `MODELET_FUZZ_ROUNDS` makes it run longer.

use fastrand::Rng;
use prost::Message;

use super::error::{ApiError, Result};
use super::grpc::pb::model_infer_request::{InferInputTensor, InferRequestedOutputTensor};
use super::grpc::{self, pb};
use super::inference::inputs::Inputs;
use super::inference::request::Request;
use super::rest::{cohere, huggingface, openai, v1, v2};
use super::wire::held_bytes;
use super::wire::json::find_string;
use crate::contract::TaskName;
use crate::task::names;
use crate::tensor::{DataType, Interface, TensorSpec};

const MAX_BYTES: usize = 2048;

#[rustfmt::skip]
const FRAGMENTS: &[&[u8]] = &[
    b"[", b"]", b"{", b"}", b",", b":", b"\"", b"\\", b"\\u", b"\\ud800", b"null", b"NaN", b"-Infinity", b"-", b"0", b"[]",
    b"1e999", b"18446744073709551615", b"4294967296", b"\xef\xbb\xbf", b"\xe7\x8c\xab", b"\"data\":", b"\"shape\":[",
    b"{\"b64\":\"", b"\xff\xff\xff\xff", b"\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01", b"\x00", b"\x2a\x00", b"\x3a\x00",
];

fn rounds() -> usize {
    std::env::var("MODELET_FUZZ_ROUNDS").map_or(600, |rounds| rounds.parse().unwrap())
}

fn mutate(seed: &[u8], rng: &mut Rng) -> Vec<u8> {
    let mut bytes = seed.to_vec();
    for _ in 0..rng.usize(1..4) {
        let start = rng.usize(..=bytes.len());
        let end = bytes.len().min(start + rng.usize(..12));
        let (replaced, with) = match rng.u8(..5) {
            0 => (start..end, Vec::new()),
            1 => (start..end.min(start + 1), vec![rng.u8(..)]),
            2 => (start..start, bytes[start..end].repeat(rng.usize(1..80))),
            3 => (start..start, FRAGMENTS[rng.usize(..FRAGMENTS.len())].to_vec()),
            _ => (start..end, FRAGMENTS[rng.usize(..FRAGMENTS.len())].to_vec()),
        };
        bytes.splice(replaced, with);
    }
    bytes
}

fn interface(datatype: DataType) -> Interface {
    let spec = |name: &str, shape| TensorSpec {
        name: name.to_owned(),
        datatype,
        shape,
        quantization: None,
        column_labels: Vec::new(),
    };
    Interface {
        inputs: vec![spec("a", Some(vec![None, Some(2)])), spec("b", None)],
        outputs: vec![spec("y", None)],
    }
}

/// Whatever is sent, it is refused as the caller's mistake or gives tensors that suit the model.
fn fuzz(
    seeds: impl Fn(DataType) -> Vec<Vec<u8>>,
    read: impl Fn(&[u8], &Interface, Inputs) -> Result<Request>,
) {
    let (mut rng, mut accepted) = (Rng::with_seed(1), 0);
    for &datatype in DataType::ALL {
        let interface = interface(datatype);
        let read = |body: &[u8]| read(body, &interface, Inputs::new(&interface.inputs, MAX_BYTES));
        for seed in seeds(datatype) {
            read(&seed).unwrap_or_else(|error| panic!("{}: {error}", seed.escape_ascii()));
            for body in std::iter::repeat_with(|| mutate(&seed, &mut rng)).take(rounds()) {
                match read(&body) {
                    Ok(Request { inputs, .. }) => {
                        accepted += 1;
                        assert!(
                            matches!(&inputs[..], [a, _] if matches!(a.shape(), [_, 2])),
                            "{}",
                            body.escape_ascii()
                        );
                        assert!(inputs.iter().all(|input| input.datatype() == datatype));
                        assert!(
                            inputs.iter().map(|input| held_bytes(input.data())).sum::<usize>() <= MAX_BYTES
                        );
                    }
                    Err(error) => {
                        assert!(matches!(error, ApiError::Invalid(_) | ApiError::TooLarge(_)), "{error}")
                    }
                }
            }
        }
    }
    assert!(accepted > 0, "every mutation was refused, so the readers' depths were not reached");
}

fn json_pair(datatype: DataType) -> &'static str {
    match datatype {
        DataType::Bool => "[true,0]",
        DataType::Bytes => r#"["a\u00e9\n",{"b64":"YQ=="}]"#,
        DataType::F16 | DataType::Bf16 | DataType::F32 | DataType::F64 => "[-1.5e1,NaN]",
        _ => "[1,2.0]",
    }
}

fn raw_pair(datatype: DataType) -> Vec<u8> {
    datatype.width().map_or(b"\x01\0\0\0a\0\0\0\0".to_vec(), |width| vec![1; 2 * width])
}

#[test]
fn open_inference_requests() {
    let seeds = |datatype| {
        let (pair, raw) = (json_pair(datatype), raw_pair(datatype));
        let json = format!(
            r#"{{"id":"1","parameters":{{"sequence_id":4,"more":[1]}},"outputs":[{{"name":"y","parameters":{{"classification":2}}}}],
            "inputs":[{{"data":[{pair},{pair}],"name":"a","datatype":"{datatype}","shape":[2,2]}},
            {{"name":"b","datatype":"{datatype}","shape":[2],"parameters":{{"binary_data_size":{}}}}}]}}|"#,
            raw.len()
        );
        vec![[json.into_bytes(), raw].concat()]
    };
    fuzz(seeds, |body, interface, inputs| {
        let parts: Vec<_> = body.splitn(2, |&byte| byte == b'|').collect();
        v2::read(&parts.concat(), Some(parts[0].len()), interface, inputs).map(|(_, request)| request)
    });
}

#[test]
fn tensorflow_serving_requests() {
    let seeds = |datatype| {
        let pair = json_pair(datatype);
        let rows = format!(r#"{{"instances":[{{"a":{pair},"b":[{pair}]}},{{"b":[{pair}],"a":{pair}}}]}}"#);
        let columns = format!(r#"{{"signature_name":"","inputs":{{"a":[{pair}],"b":[[{pair}],[{pair}]]}}}}"#);
        vec![rows.into_bytes(), columns.into_bytes()]
    };
    fuzz(seeds, |body, _, inputs| {
        v1::read(body, crate::convert::DEFAULT_SIGNATURE, inputs).map(|(_, request)| request)
    });
}

#[test]
fn grpc_requests() {
    let seeds = |datatype: DataType| {
        let flag = pb::InferParameter {
            parameter_choice: Some(pb::infer_parameter::ParameterChoice::Int64Param(1)),
        };
        let message = |contents: Option<pb::InferTensorContents>, raw_input_contents| {
            let input = |name: &str| InferInputTensor {
                name: name.to_owned(),
                datatype: datatype.to_string(),
                shape: vec![1, 2],
                contents: contents.clone(),
                ..Default::default()
            };
            let request = pb::ModelInferRequest {
                parameters: [("sequence_id".to_owned(), flag.clone())].into(),
                inputs: vec![input("a"), input("b")],
                outputs: vec![InferRequestedOutputTensor { name: "y".to_owned(), ..Default::default() }],
                raw_input_contents,
                ..Default::default()
            };
            request.encode_to_vec()
        };
        let typed = grpc::typed_contents(&crate::tensor::Data::zeros(datatype, 2));
        let mut seeds = vec![message(None, vec![raw_pair(datatype); 2])];
        seeds.extend(typed.map(|contents| message(Some(contents), Vec::new())));
        seeds
    };
    fuzz(seeds, |body, interface, inputs| {
        grpc::request::read_header(body).and_then(|_| grpc::request::read(body, &interface.outputs, inputs))
    });
}

/// Whatever is sent for a task, it is refused as the caller's mistake or gives a string for each row.
fn fuzz_task(names: &[&str], seeds: &[&[u8]], read: impl Fn(&[u8], Inputs) -> Result<Request>) {
    let like = interface(DataType::Bytes).outputs.remove(0);
    let spec = |name: &&str| TensorSpec { name: (*name).to_owned(), shape: Some(vec![None]), ..like.clone() };
    let (specs, mut rng) = (names.iter().map(spec).collect::<Vec<_>>(), Rng::with_seed(1));
    let read = |body: &[u8]| read(body, Inputs::new(&specs, MAX_BYTES));
    for seed in seeds {
        read(seed).unwrap_or_else(|error| panic!("{}: {error}", seed.escape_ascii()));
        for body in std::iter::repeat_with(|| mutate(seed, &mut rng)).take(10 * rounds()) {
            match read(&body) {
                Ok(Request { inputs, .. }) => {
                    assert!(
                        inputs.len() == specs.len() && inputs.iter().all(|input| input.shape().len() == 1)
                    );
                    assert!(inputs.iter().map(|input| held_bytes(input.data())).sum::<usize>() <= MAX_BYTES);
                }
                Err(error) => {
                    assert!(matches!(error, ApiError::Invalid(_) | ApiError::TooLarge(_)), "{error}")
                }
            }
        }
    }
}

#[test]
fn openai_and_cohere_requests() {
    let embed = br#"{"model":"m","input":["a\u00e9",""],"encoding_format":"base64","dimensions":2}"#;
    fuzz_task(&[names::TEXT], &[embed], |body, inputs| {
        find_string(body, "model")?;
        openai::read(body, inputs).map(|(_, request)| request)
    });
    let rank = br#"{"documents":["a",{"t":"b","u":[1]}],"query":"q","rank_fields":["t"],"return_documents":true,"top_n":1}"#;
    fuzz_task(&[names::QUERY, names::TEXT], &[rank], |body, inputs| {
        cohere::read(body, inputs).map(|(_, request)| request)
    });
}

#[test]
fn hugging_face_requests() {
    let extras = huggingface::Extras { query: "top_k=2".to_owned(), boundary: Some("b".to_owned()) };
    let read = |task, body: &[u8], inputs: Inputs| {
        huggingface::request::read(body, &extras, task, inputs).map(|(_, request)| request)
    };
    let text =
        br#"{"inputs":{"source_sentence":"a","sentences":["b"]},"parameters":{"ignore_labels":["O"]}}"#;
    fuzz_task(&[names::TEXT], &[text], |body, inputs| read(TaskName::TextEmbedding, body, inputs));
    let json = br#"{"inputs":["YQ==","data:image/png;base64,YQ"],"parameters":{"threshold":0.5}}"#;
    let form = b"--b\r\nContent-Disposition: form-data; name=\"top_k\"\r\n\r\n3\r\n\
                 --b\r\nContent-Disposition: form-data; name=\"a\"; filename=\"a.png\"\r\n\r\n\x89PNG\r\n--b--\r\n";
    fuzz_task(&[names::IMAGE], &[json, form], |body, inputs| read(TaskName::ObjectDetection, body, inputs));
}
