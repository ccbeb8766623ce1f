//! Operators on strings: changing, joining, splitting, hashing and parsing them.

use super::Lowering::{Many, One};
use super::Table;
use super::own::{call, flag, map, own, splits_of, take_or, text, type_marker, vector_of, wide};
use super::ragged::to_sparse;
use crate::convert::graph::{Builder, Fact, Lowered, Value, extent, invalid, unsupported};
use crate::convert::lower::pad::pad;
use crate::convert::lower::shape::{
    as_scalar, broadcast_to, count_to, expand_axes, move_axis, pack, reshape, reshape_to, shape_of, size_of,
    squeeze,
};
use crate::convert::tensorflow::op::Op;
use crate::convert::tensorflow::session::know_rank;
use crate::tensor::DataType::{self, Bytes, I32, I64};
use crate::tensor::element_count;

pub const OPERATORS: Table = &[
    ("AsString", One(as_string)),
    ("DecodeBase64", One(|b, op| map(b, own!("DecodeBase64"), &[op.input()?], Bytes))),
    ("DecodeCSV", Many(decode_csv)),
    ("DecodeRaw", One(decode_raw)),
    ("ReduceJoin", One(reduce_join)),
    ("StringJoin", One(string_join)),
    (
        "StringLength",
        One(|b, op| {
            let inputs = [op.input()?, counts_characters(b, op)?];
            map(b, own!("Length"), &inputs, I32)
        }),
    ),
    (
        "StringLower StringUpper",
        One(|b, op| {
            let inputs = [op.input()?, flag(b, op.one_of("encoding", &["", "utf-8"])? == "utf-8")];
            map(b, if op.is("StringLower") { own!("Lower") } else { own!("Upper") }, &inputs, Bytes)
        }),
    ),
    ("StringNGrams", Many(n_grams)),
    ("StringSplit StringSplitV2", Many(split)),
    ("StringStrip", One(|b, op| map(b, own!("Strip"), &[op.input()?], Bytes))),
    ("StringToHashBucket StringToHashBucketFast StringToHashBucketStrong", One(hash)),
    (
        "StringToNumber",
        One(|b, op| {
            let datatype = op.datatype("out_type", DataType::F32)?;
            let inputs = [op.input()?, type_marker(b, datatype)?];
            map(b, own!("ParseNumbers"), &inputs, datatype)
        }),
    ),
    ("Substr", One(substring)),
    ("UnicodeDecode UnicodeDecodeWithOffsets", Many(unicode_decode)),
    ("UnicodeEncode", One(unicode_encode)),
    ("UnicodeTranscode", One(unicode_transcode)),
    ("UnsortedSegmentJoin", One(join_segments)),
];

/// Whole numbers need no operator of our own, so an estimator that names its classes stays standard ONNX.
fn as_string(b: &mut Builder, op: &Op) -> Lowered {
    /// More than any float has.
    const MAX_DIGITS: i64 = 1100;
    if op.flag("scientific", false)? || op.flag("shortest", false)? {
        unsupported!("scientific or shortest notation");
    }
    let (x, precision, width) = (op.input()?, op.int("precision", -1)?, op.int("width", -1)?);
    let with_zeros = op.one_of("fill", &["", " ", "0"])? == "0";
    let written = match b.datatype(x) {
        DataType::Bool if width > 0 => unsupported!("a width for booleans"),
        DataType::Bool => {
            let choices = [x, text(b, b"true")?, text(b, b"false")?];
            b.op("Where", &choices)?
        }
        _ if b.is_float(x) => {
            let digits = if precision < 0 { 6 } else { precision.min(MAX_DIGITS) };
            let inputs = [b.cast(x, DataType::F64)?, b.int(digits)];
            map(b, own!("FormatFloats"), &inputs, Bytes)?
        }
        _ => b.cast(x, Bytes)?,
    };
    if width <= 0 {
        return Ok(written);
    }
    let inputs = [written, b.int(width), flag(b, with_zeros)];
    map(b, own!("PadNumbers"), &inputs, Bytes)
}

fn counts_characters(b: &mut Builder, op: &Op) -> Lowered {
    Ok(flag(b, op.one_of("unit", &["BYTE", "UTF8_CHAR"])? == "UTF8_CHAR"))
}

/// The shape to which all of `parts` broadcast.
fn common_shape(b: &mut Builder, parts: &[Value]) -> Lowered {
    let mut like = b.scalar(DataType::Bool, 0.0);
    for &part in parts {
        let shape = shape_of(b, part, I64)?;
        like = broadcast_to(b, like, shape)?;
    }
    shape_of(b, like, I64)
}

fn substring(b: &mut Builder, op: &Op) -> Lowered {
    let [x, starts, lengths] = op.inputs()?;
    let (shape, spans) = (common_shape(b, &[x, starts, lengths])?, [wide(b, starts)?, wide(b, lengths)?]);
    let [x, starts, lengths] = [x, spans[0], spans[1]].map(|part| broadcast_to(b, part, shape));
    let inputs = [x?, starts?, lengths?, counts_characters(b, op)?];
    map(b, own!("Substring"), &inputs, Bytes)
}

/// Joins along the last axis.
fn join(b: &mut Builder, x: Value, separator: &[u8]) -> Lowered {
    let shape = b.shape(x).and_then(<[_]>::split_last).map(|(_, outer)| outer.to_vec());
    let separator = text(b, separator)?;
    call(b, own!("Join"), &[x, separator], [Fact::new(Bytes, shape)]).map(|[joined]| joined)
}

/// What `Add` does to strings.
pub fn concatenate(b: &mut Builder, parts: &[Value]) -> Lowered {
    let shape = common_shape(b, parts)?;
    let parts = parts.iter().map(|&part| broadcast_to(b, part, shape)).collect::<Lowered<Vec<_>>>()?;
    let stacked = pack(b, &parts, -1)?;
    join(b, stacked, b"")
}

/// Only scalars are broadcast.
fn string_join(b: &mut Builder, op: &Op) -> Lowered {
    let mut parts = op.all_inputs()?;
    let shape = common_shape(b, &parts)?;
    for part in &mut parts {
        if b.shape(*part).is_none_or(<[_]>::is_empty) {
            *part = broadcast_to(b, *part, shape)?;
        }
    }
    let stacked = pack(b, &parts, -1)?;
    join(b, stacked, op.bytes("separator", b"")?)
}

/// The axis that is listed first is joined first.
fn reduce_join(b: &mut Builder, op: &Op) -> Lowered {
    let ([mut x, axes], separator) = (op.inputs()?, op.bytes("separator", b"")?);
    let (rank, axes) = (b.rank(x)?, b.known_ints(axes, "axes")?);
    for &axis in &axes {
        let last = move_axis(b, x, b.axis(x, axis)?, rank - 1)?;
        let joined = join(b, last, separator)?;
        x = expand_axes(b, joined, &[axis])?;
    }
    if op.flag("keep_dims", false)? || axes.is_empty() { Ok(x) } else { squeeze(b, x, &axes) }
}

fn join_segments(b: &mut Builder, op: &Op) -> Lowered {
    let [x, segments, count] = op.inputs()?;
    if b.rank(x)? != b.rank(segments)? {
        unsupported!("a segment id for more than one string");
    }
    let (segments, count) = (wide(b, segments)?, wide(b, count)?);
    let (x, segments, count) =
        (reshape_to(b, x, &[-1])?, reshape_to(b, segments, &[-1])?, as_scalar(b, count)?);
    let inputs = [x, segments, count, text(b, op.bytes("separator", b"")?)?];
    call(b, own!("JoinSegments"), &inputs, [vector_of(Bytes, None)]).map(|[joined]| joined)
}

/// ONNX Runtime pads only numbers, so this pads the strings' positions.
pub fn pad_strings(b: &mut Builder, x: Value, paddings: Value, value: Option<Value>) -> Lowered {
    let (count, shape) = (size_of(b, x, I64)?, shape_of(b, x, I64)?);
    let positions = count_to(b, count)?;
    let positions = reshape(b, positions, shape)?;
    let positions = pad(b, positions, paddings, Some(count))?;
    let (flat, value) = (reshape_to(b, x, &[-1])?, value.map_or_else(|| text(b, b""), Ok)?);
    take_or(b, flat, value, positions)
}

fn split(b: &mut Builder, op: &Op) -> Lowered<Vec<Value>> {
    let [x, separator] = op.inputs()?;
    know_rank(b, x, 1);
    let (operator, setting) = match op.operator() {
        "StringSplit" => (own!("SplitAtAny"), flag(b, op.flag("skip_empty", true)?)),
        _ => (own!("Split"), b.int(op.int("maxsplit", -1)?)),
    };
    let outputs = [vector_of(Bytes, None), splits_of(b.dim(x, 0))];
    let [tokens, splits] = call(b, operator, &[x, separator, setting], outputs)?;
    to_sparse(b, tokens, &[splits]).map(Vec::from)
}

fn n_grams(b: &mut Builder, op: &Op) -> Lowered<Vec<Value>> {
    let [tokens, splits] = op.inputs()?;
    let (widths, padding) = (op.ints("ngram_widths")?, op.int("pad_width", None)?);
    for &number in widths.iter().chain([&padding.max(1)]) {
        if extent(number)? == 0 {
            invalid!("an n-gram has no width");
        }
    }
    let mut inputs = vec![tokens, wide(b, splits)?, b.ints(widths)];
    for name in ["separator", "left_pad", "right_pad"] {
        inputs.push(text(b, op.bytes(name, b"")?)?);
    }
    inputs.extend([b.int(padding), flag(b, op.flag("preserve_short_sequences", None)?)]);
    let outputs = [vector_of(Bytes, None), vector_of(I64, b.dim(splits, 0))];
    let [grams, gram_splits] = call(b, own!("NGrams"), &inputs, outputs)?;
    Ok(vec![grams, b.cast(gram_splits, b.datatype(splits))?])
}

fn hash(b: &mut Builder, op: &Op) -> Lowered {
    let buckets @ 1.. = op.int("num_buckets", None)? else { invalid!("it has no buckets") };
    let mut inputs = vec![op.input()?, b.int(buckets)];
    let operator = match op.operator() {
        "StringToHashBucket" => own!("MurmurHash"),
        "StringToHashBucketFast" => own!("FarmHash"),
        _ => {
            let &[first, second] = op.ints("key")? else { invalid!("its key is not two numbers") };
            inputs.extend([b.int(first), b.int(second)]);
            own!("SipHash")
        }
    };
    map(b, operator, &inputs, I64)
}

fn decode_raw(b: &mut Builder, op: &Op) -> Lowered {
    let (x, datatype) = (op.input()?, op.datatype("out_type", None)?);
    if matches!(datatype, DataType::Bool | Bytes) {
        unsupported!("the type {datatype}");
    }
    let inputs = [x, type_marker(b, datatype)?, flag(b, op.flag("little_endian", true)?)];
    let numbers = Fact::new(datatype, b.shape(x).map(|shape| [shape, &[None]].concat()));
    call(b, own!("DecodeRaw"), &inputs, [numbers]).map(|[numbers]| numbers)
}

fn decode_csv(b: &mut Builder, op: &Op) -> Lowered<Vec<Value>> {
    op.ignore(&["OUT_TYPE"]);
    let [lines, ref defaults @ ..] = op.all_inputs()?[..] else { invalid!("it has no inputs") };
    let (delimiter, kept) = (op.bytes("field_delim", b",")?, op.ints("select_cols")?);
    if delimiter.len() != 1
        || !kept.is_sorted_by(|a, b| a < b)
        || kept.first().is_some_and(|&first| first < 0)
    {
        invalid!("its delimiter is not one byte, or its columns are out of order");
    }
    let settings = [
        text(b, delimiter)?,
        flag(b, op.flag("use_quote_delim", true)?),
        text(b, op.bytes("na_value", b"")?)?,
        b.ints(kept),
    ];
    let columns =
        defaults.iter().map(|&default| Fact::new(b.datatype(default), b.dims(lines).ok())).collect();
    b.op_typed(own!("DecodeCsv"), &[&[lines], &settings[..], defaults].concat(), [], columns)
}

fn require_utf8(op: &Op, attribute: &'static str) -> Lowered<()> {
    match op.text(attribute, None)? {
        name if name.replace('-', "").eq_ignore_ascii_case("utf8") => Ok(()),
        name => unsupported!("the encoding {name:?}"),
    }
}

fn on_error(b: &mut Builder, op: &Op) -> Lowered<[Value; 2]> {
    let policy = op.one_of("errors", &["replace", "strict", "ignore"])?;
    Ok([text(b, policy.as_bytes())?, b.int(op.int("replacement_char", 0xfffd)?)])
}

/// Code points, their splits, and their offsets.
fn code_points(b: &mut Builder, op: &Op) -> Lowered<[Value; 3]> {
    require_utf8(op, "input_encoding")?;
    let (x, [policy, replacement]) = (op.input()?, on_error(b, op)?);
    let inputs = [x, policy, replacement, flag(b, op.flag("replace_control_characters", false)?)];
    let rows = b.fixed_shape(x).and_then(|shape| element_count(&shape));
    call(b, own!("Utf8Decode"), &inputs, [vector_of(I32, None), splits_of(rows), vector_of(I64, None)])
}

fn unicode_decode(b: &mut Builder, op: &Op) -> Lowered<Vec<Value>> {
    let [points, splits, offsets] = code_points(b, op)?;
    Ok(vec![b.cast(splits, op.datatype("Tsplits", I64)?)?, points, offsets])
}

fn encode(b: &mut Builder, op: &Op, [points, splits]: [Value; 2], on_error: [Value; 2]) -> Lowered {
    require_utf8(op, "output_encoding")?;
    let texts = vector_of(Bytes, b.dim(splits, 0).and_then(|count| count.checked_sub(1)));
    let inputs = [points, wide(b, splits)?, on_error[0], on_error[1]];
    call(b, own!("Utf8Encode"), &inputs, [texts]).map(|[texts]| texts)
}

fn unicode_encode(b: &mut Builder, op: &Op) -> Lowered {
    let on_error = on_error(b, op)?;
    encode(b, op, op.inputs()?, on_error)
}

fn unicode_transcode(b: &mut Builder, op: &Op) -> Lowered {
    let ([points, splits, _], as_they_are) = (code_points(b, op)?, [text(b, b"ignore")?, b.int(0)]);
    let (texts, shape) = (encode(b, op, [points, splits], as_they_are)?, shape_of(b, op.input()?, I64)?);
    reshape(b, texts, shape)
}
