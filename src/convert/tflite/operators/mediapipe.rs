//! MediaPipe's custom operators.

use super::Family;
use super::Lowering::{Real, RealMany};
use crate::convert::graph::{Builder, Lowered, Value, extent, invalid, signed, unsupported};
use crate::convert::lower::conv::{Padding, Window, channels_first, channels_last, conv_transpose};
use crate::convert::lower::elementwise::{Binary, add_n, binary, clip, select};
use crate::convert::lower::index::{gather, one_hot};
use crate::convert::lower::matmul::matmul;
use crate::convert::lower::reduce::{Reduction, arg_extreme, reduce_axes};
use crate::convert::lower::shape::{concat, permute, reshape_to};
use crate::convert::lower::slice::{along, pick};
use crate::convert::tflite::op::Op;
use crate::tensor::{DataType, Tensor};

pub const CUSTOM: Family = &[
    ("Convolution2DTransposeBias", Real(transpose_conv)),
    ("Landmarks2TransformMatrix", Real(crop_matrix)),
    ("MaxPoolingWithArgmax2D", RealMany(pool_with_positions)),
    ("MaxUnpooling2D", Real(unpool)),
    ("TransformLandmarks", Real(transform_landmarks)),
    ("TransformTensorBilinear", Real(transform_image)),
];

const SAME: usize = 1;
const VALID: usize = 2;
const MAX_CROP_PIXELS: usize = 1 << 20;

/// The older operators' options are a C structure of 32-bit integers. Fields that are left off are 0.
/// After them may come `spare` ones, as room for what LiteRT works out.
fn structure<const N: usize>(op: &Op, spare: usize) -> Lowered<[usize; N]> {
    op.has_read_options.set(true);
    let (words, []) = op.node.custom_options.as_chunks() else { unsupported!("options of another form") };
    if words.len() > N + spare {
        unsupported!("options of another form");
    }
    let mut fields = [0; N];
    for (field, &word) in fields.iter_mut().zip(words) {
        *field = extent(i32::from_le_bytes(word).into())?;
    }
    Ok(fields)
}

/// The height, width and channels of a batch of images.
fn image(b: &Builder, x: Value) -> Lowered<[usize; 3]> {
    let [_, Some(height @ 1..), Some(width @ 1..), Some(channels)] = b.dims_of_rank(x)? else {
        unsupported!("an image of no fixed size")
    };
    Ok([height, width, channels])
}

fn transpose_conv(b: &mut Builder, op: &Op) -> Lowered {
    let [padding @ (SAME | VALID), across @ (1..), down @ (1..), 0] = structure(op, 0)? else {
        unsupported!("an activation, or a padding or strides that are not known")
    };
    let [x, weights, bias] = op.inputs()?;
    let (sizes, kernel, strides) = (image(b, x)?, image(b, weights)?, [down, across]);
    let cut = [0, 1]
        .map(|i| if padding == SAME { kernel[i].saturating_sub((sizes[i] - 1) % strides[i] + 1) } else { 0 });
    let size = b.ints(&signed(&[0, 1].map(|i| strides[i] * (sizes[i] - 1) + kernel[i] - cut[i])));
    let padding = Padding::Explicit([cut.map(|n| n / 2), cut.map(|n| n.div_ceil(2))].concat());
    let window = Window { strides: strides.to_vec(), dilations: vec![1; 2], padding };
    let (x, weights) = (channels_first(b, x)?, permute(b, weights, &[3, 0, 1, 2])?);
    let y = conv_transpose(b, x, weights, Some(bias), &window, size)?;
    channels_last(b, y)
}

/// The height and width of a pool's windows, which must tile the image.
fn tiles(op: &Op) -> Lowered<[i64; 2]> {
    let [SAME | VALID, across, down, width @ (1..), height @ (1..), 0] = structure(op, 4)? else {
        unsupported!("an activation, or a padding or window that is not known")
    };
    if [down, across] != [height, width] {
        unsupported!("strides that differ from its window");
    }
    Ok([height as i64, width as i64])
}

fn pool_with_positions(b: &mut Builder, op: &Op) -> Lowered<Vec<Value>> {
    let ([x], [tall, wide]) = (op.inputs()?, tiles(op)?);
    let [height, width, channels] = image(b, x)?.map(|extent| extent as i64);
    if height % tall != 0 || width % wide != 0 {
        unsupported!("windows that do not tile its input");
    }
    let (rows, columns) = (height / tall, width / wide);
    let x = reshape_to(b, x, &[-1, rows, tall, columns, wide, channels])?;
    let x = permute(b, x, &[0, 1, 3, 5, 2, 4])?;
    let (windows, last) = (reshape_to(b, x, &[-1, rows, columns, channels, tall * wide])?, b.int(4));
    let positions = arg_extreme(b, true, windows, last, DataType::F32)?;
    // MediaPipe adds a tenth, so that no rounding can take a position below its whole number.
    Ok(vec![reduce_axes(b, Reduction::Max, windows, &[4], false)?, b.op_scalar("Add", positions, 0.1)?])
}

fn unpool(b: &mut Builder, op: &Op) -> Lowered {
    let ([x, positions], [tall, wide]) = (op.inputs()?, tiles(op)?);
    // TensorFlow Addons has an operator of this name whose integers count through the whole image.
    if !b.is_float(positions) {
        unsupported!("positions that are integers");
    }
    let [rows, columns, channels] = image(b, x)?.map(|extent| extent as i64);
    let (positions, places) = (b.cast(positions, DataType::I32)?, b.int(extent(tall * wide)? as i64));
    let [yes, no] = [1.0, 0.0].map(|truth| b.scalar(DataType::Bool, truth));
    let (chosen, zero) = (one_hot(b, positions, places, yes, no, 4)?, b.scalar(b.datatype(x), 0.0));
    let x = reshape_to(b, x, &[-1, rows, columns, channels, 1])?;
    let windows = select(b, chosen, x, zero)?;
    let windows = reshape_to(b, windows, &[-1, rows, columns, channels, tall, wide])?;
    let y = permute(b, windows, &[0, 1, 4, 2, 5, 3])?;
    reshape_to(b, y, &[-1, rows * tall, columns * wide, channels])
}

fn second_version(op: &Op) -> Lowered<()> {
    if op.code.version != 2 {
        unsupported!("version {}", op.code.version);
    }
    Ok(())
}

fn matrix(b: &mut Builder, rows: usize, elements: Vec<f32>) -> Lowered {
    Ok(b.constant(Tensor::new(vec![rows, elements.len() / rows], elements)?))
}

/// The 4 by 4 matrix that maps a crop's pixels onto the turned rectangle around some of the landmarks.
fn crop_matrix(b: &mut Builder, op: &Op) -> Lowered {
    second_version(op)?;
    let attributes = op.attributes(
        "left_rotation_idx output_height output_width right_rotation_idx scale_x scale_y subset_idxs \
         target_rotation_radians",
    )?;
    let points = reshape_to(b, op.input(0)?, &[-1, 3])?;
    let points = along(b, points, 1, 0, 2)?;
    let [left, right, subset] = ["left_rotation_idx", "right_rotation_idx", "subset_idxs"].map(|name| {
        let positions: Vec<_> = attributes.numbers(name)?.into_iter().map(|n| n as i64).collect();
        let positions = b.ints(&positions);
        gather(b, points, positions, 0, 0)
    });
    let line = b.op("Sub", &[right?, left?])?;
    let (run, rise) = (pick(b, line, 1, 0)?, pick(b, line, 1, 1)?);
    let slope = binary(b, Binary::Atan2, rise, run)?;
    let angle = b.op_scalar("Sub", slope, attributes.number_or("target_rotation_radians", 0.0)?)?;
    let (cos, sin) = (b.op("Cos", &[angle])?, b.op("Sin", &[angle])?);
    let rotation = [cos, b.op("Neg", &[sin])?, sin, cos];
    let rotation = concat(b, &rotation, 0)?;
    let rotation = reshape_to(b, rotation, &[2, 2])?;

    let upright = matmul(b, subset?, rotation, false, false)?;
    let ends = [Reduction::Max, Reduction::Min].map(|end| reduce_axes(b, end, upright, &[0], true));
    let ends = ends.into_iter().collect::<Lowered<Vec<_>>>()?;
    let (size, sum) = (b.op("Sub", &ends)?, b.op("Add", &ends)?);
    let pixels = [attributes.count("output_width")? as f32, attributes.count("output_height")? as f32];
    let scales = [attributes.number("scale_x")? as f32, attributes.number("scale_y")? as f32];
    let [scales, pixels] = [scales, pixels].map(|pair| b.floats(&pair));
    let size = b.op("Mul", &[size, scales])?;
    let (step, twice_corner) = (b.op("Div", &[size, pixels])?, b.op("Sub", &[sum, size])?);
    let corner = b.op_scalar("Mul", twice_corner, 0.5)?;

    let columns = [
        b.op("Mul", &[rotation, step])?,
        matrix(b, 2, vec![0.0; 2])?,
        matmul(b, rotation, corner, false, true)?,
    ];
    let rows = [concat(b, &columns, 1)?, matrix(b, 2, vec![0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 0.0, 1.0])?];
    let whole = concat(b, &rows, 0)?;
    reshape_to(b, whole, &[1, 4, 4])
}

/// Maps rows of x and y through the matrix that is the second input.
fn transformed(b: &mut Builder, op: &Op, points: Value) -> Lowered {
    let whole = reshape_to(b, op.input(1)?, &[4, 4])?;
    let rows = along(b, whole, 0, 0, 2)?;
    let (linear, shift) = (along(b, rows, 1, 0, 2)?, pick(b, rows, 1, 3)?);
    let turned = matmul(b, points, linear, false, true)?;
    b.op("Add", &[turned, shift])
}

fn transform_landmarks(b: &mut Builder, op: &Op) -> Lowered {
    second_version(op)?;
    let x = op.input(0)?;
    let [Some(1), _, Some(2 | 3)] = b.dims_of_rank(x)? else {
        invalid!("its input is not one list of points")
    };
    let (points, depths) = (along(b, x, 2, 0, 2)?, along(b, x, 2, 2, 3)?);
    let points = transformed(b, op, points)?;
    concat(b, &[points, depths], 2)
}

/// Samples an image at the transformed centres of a crop's pixels. Those outside it are zero.
fn transform_image(b: &mut Builder, op: &Op) -> Lowered {
    second_version(op)?;
    let attributes = op.attributes("output_height output_width")?;
    let (rows, columns) = (attributes.count("output_height")?, attributes.count("output_width")?);
    if rows * columns > MAX_CROP_PIXELS {
        unsupported!("a crop of more than {MAX_CROP_PIXELS} pixels");
    }
    op.node.options.file.spend(8 * rows * columns)?;
    let [height, width, channels] = image(b, op.input(0)?)?.map(|extent| extent as i64);
    let pixels = reshape_to(b, op.input(0)?, &[height * width, channels])?;
    let centres = (0..rows * columns).flat_map(|i| [(i % columns) as f32 + 0.5, (i / columns) as f32 + 0.5]);
    let centres = matrix(b, rows * columns, centres.collect())?;
    let places = transformed(b, op, centres)?;
    let places = b.op_scalar("Sub", places, 0.5)?;

    let (across, down) = (neighbours(b, places, 0, width)?, neighbours(b, places, 1, height)?);
    let mut terms = Vec::new();
    for ((row, tall), (column, wide)) in down.into_iter().flat_map(|row| across.map(|column| (row, column))) {
        let row_start = b.op_scalar("Mul", row, width as f64)?;
        let (position, share) = (b.op("Add", &[row_start, column])?, b.op("Mul", &[tall, wide])?);
        let position = reshape_to(b, position, &[-1])?;
        let sample = gather(b, pixels, position, 0, 0)?;
        terms.push(b.op("Mul", &[sample, share])?);
    }
    let y = add_n(b, &terms)?;
    reshape_to(b, y, &[1, rows as i64, columns as i64, channels])
}

/// The two pixels around each place along one axis, and their shares, which are zero outside the image.
fn neighbours(b: &mut Builder, places: Value, axis: i64, size: i64) -> Lowered<[(Value, Value); 2]> {
    let (given, last) = (along(b, places, 1, axis, axis + 1)?, (size - 1) as f64);
    let place = clip(b, given, 0.0, last)?;
    let (is_inside, before) = (b.op("Equal", &[given, place])?, b.op("Floor", &[place])?);
    let (whole, further) = (b.cast(is_inside, DataType::F32)?, b.op("Sub", &[place, before])?);
    let (nearer, before) = (b.op("Sub", &[whole, further])?, b.cast(before, DataType::I32)?);
    let after = b.op_scalar("Add", before, 1.0)?;
    Ok([(clip(b, before, 0.0, last)?, nearer), (clip(b, after, 0.0, last)?, further)])
}
