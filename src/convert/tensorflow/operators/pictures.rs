//! Decoding picture files.

use super::Lowering::One;
use super::Table;
use super::own::{call, flag, own, type_marker, vector_of};
use crate::convert::graph::{Builder, Fact, Lowered, invalid, unsupported};
use crate::convert::lower::shape::expand_axes;
use crate::convert::tensorflow::op::Op;
use crate::tensor::DataType::{F32, I32, I64, U8, U16};

pub const OPERATORS: Table = &[
    ("DecodeAndCropJpeg DecodeBmp DecodeImage DecodeJpeg DecodePng", One(decode)),
    // TensorFlow 1's `decode_image` has a branch for it. Like the others, it also takes a JPEG or a PNG.
    (
        "DecodeGif",
        One(|b, op| {
            let picture = decode(b, op)?;
            expand_axes(b, picture, &[0])
        }),
    ),
    (
        "ExtractJpegShape",
        One(|b, op| {
            let [shape] = call(b, own!("JpegShape"), &[op.input()?], [vector_of(I64, Some(3))])?;
            b.cast(shape, op.datatype("output_type", I32)?)
        }),
    ),
];

/// Each of these operators goes by the file's content, whatever format it is named for.
fn decode(b: &mut Builder, op: &Op) -> Lowered {
    // An animation and a file that is cut short are both rejected, whatever these say.
    op.ignore(&["acceptable_fraction", "expand_animations", "try_recover_truncated"]);
    let [file, ref window @ ..] = op.all_inputs()?[..] else { invalid!("it has no inputs") };
    let channels = op.int("channels", if op.is("DecodeGif") { 3 } else { 0 })?;
    let (0 | 1 | 3 | 4, datatype @ (U8 | U16 | F32)) = (channels, op.datatype("dtype", U8)?) else {
        invalid!("no picture has such channels or levels")
    };
    if op.int("ratio", 1)? != 1 {
        unsupported!("a ratio");
    }
    let method = op.one_of("dct_method", &["", "INTEGER_FAST", "INTEGER_ACCURATE"])?;
    let settings = [
        b.int(channels),
        type_marker(b, datatype)?,
        flag(b, method == "INTEGER_ACCURATE"),
        flag(b, op.flag("fancy_upscaling", true)?),
    ];
    let picture = Fact::new(datatype, Some(vec![None, None, (channels > 0).then_some(channels as usize)]));
    call(b, own!("DecodePicture"), &[&[file], &settings[..], window].concat(), [picture])
        .map(|[picture]| picture)
}
