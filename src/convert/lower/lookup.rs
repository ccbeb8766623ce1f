//! Lookup tables whose entries are constant.

use std::collections::BTreeMap;

use super::elementwise::select;
use super::index::gather;
use super::shape::{concat, fill, filled_like, reshape_to, shape_of};
use crate::convert::graph::{Builder, Fact, Lowered, Value, elements, invalid, unsupported};
use crate::tensor::{Data, DataType, Tensor};

/// Distinct keys in rising order, with their values.
#[derive(Clone, Copy, Debug)]
pub struct Entries {
    keys: Value,
    values: Value,
    pub count: usize,
}

impl Entries {
    /// Of equal keys, the last counts.
    pub fn new(b: &mut Builder, keys: Value, values: Value) -> Lowered<Self> {
        fn order<K: Ord>(keys: impl IntoIterator<Item = K>) -> Vec<usize> {
            keys.into_iter().zip(0..).collect::<BTreeMap<_, _>>().into_values().collect()
        }
        let (Some(keys), Some(values)) = (b.tensor(keys), b.tensor(values)) else {
            unsupported!("entries that are computed while the model runs")
        };
        if keys.shape() != values.shape() {
            invalid!("its keys and values do not fit together");
        }
        let order = match (keys.data(), elements::ints(keys.data())) {
            (Data::Bytes(keys), _) => order(keys),
            (_, Some(keys)) => order(keys),
            _ => unsupported!("{} keys", keys.datatype()),
        };
        let count = order.len();
        let [keys, values] =
            [keys, values].map(|all| Tensor::new(vec![count], elements::take(all.data(), &order)));
        Ok(Self { keys: b.constant(keys?), values: b.constant(values?), count })
    }

    /// The value for each element of `x`, or `default`, which has one element.
    pub fn find(self, b: &mut Builder, x: Value, default: Value) -> Lowered {
        if b.datatype(x) != b.datatype(self.keys) {
            invalid!("it looks up {} in a table of {}", b.datatype(x), b.datatype(self.keys));
        }
        let positions = match b.tensor(self.keys).map(Tensor::data).cloned() {
            _ if self.count == 0 => {
                let (shape, zero) = (shape_of(b, x, DataType::I64)?, b.int(0));
                fill(b, shape, zero)?
            }
            Some(Data::Bytes(keys)) => string_positions(b, x, keys)?,
            _ => self.integer_positions(b, x)?,
        };
        // The default goes after the values, where keys that are missing point.
        let default = reshape_to(b, default, &[1])?;
        let answers = concat(b, &[self.values, default], 0)?;
        gather(b, answers, positions, 0, 0)
    }

    /// An unrolled binary search.
    fn integer_positions(self, b: &mut Builder, x: Value) -> Lowered {
        let (x, keys) = (b.cast(x, DataType::I64)?, b.cast(self.keys, DataType::I64)?);
        let mut found = filled_like(b, x, 0.0)?;
        for round in (0..self.count.next_power_of_two().ilog2()).rev() {
            let further = b.op_scalar("Add", found, (1u64 << round) as f64)?;
            let further = b.op_scalar("Min", further, self.count as f64 - 1.0)?;
            let key = gather(b, keys, further, 0, 0)?;
            let overshoots = b.op("Greater", &[key, x])?;
            found = select(b, overshoots, found, further)?;
        }
        let (key, missing) = (gather(b, keys, found, 0, 0)?, b.int(self.count as i64));
        let matches = b.op("Equal", &[key, x])?;
        select(b, matches, found, missing)
    }
}

fn string_positions(b: &mut Builder, x: Value, keys: Vec<Vec<u8>>) -> Lowered {
    let attrs = [
        ("cats_int64s", Vec::from_iter(0..keys.len() as i64).into()),
        ("default_int64", keys.len().into()),
        ("cats_strings", keys.into()),
    ];
    let positions = Fact::new(DataType::I64, b.dims(x).ok());
    Ok(b.op_typed("ai.onnx.ml.CategoryMapper", &[x], attrs, vec![positions])?[0])
}
