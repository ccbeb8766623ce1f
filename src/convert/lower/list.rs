//! A tensor list or tensor array, held as one tensor with an extra first axis.
//!
//! An extent that is not known when the list is made starts at zero, and grows to fit what is written. Where
//! elements may differ in shape and are read back one by one, a second tensor has each one's extents. One
//! pass over the model finds how each list is used, and the next pass lowers it to suit.

use std::collections::{BTreeMap, HashMap};

use super::checks;
use super::index::{gather, gather_nd, scatter_into, true_indices};
use super::reduce::{Reduction, reduce_axes};
use super::shape::{
    as_scalar, as_vector, broadcast_to, concat, count_to, expand_axes, extent, extents, fill, pack, reshape,
};
use super::slice::{along, between, pick};
use crate::convert::graph::{Builder, Dim, Lowered, MAX_EXTENT, MAX_RANK, Value, invalid, unsupported};
use crate::tensor::DataType;

/// The most passes that are made over one model.
pub const MAX_PASSES: usize = 32;

/// The shape of a list's elements, or `None` where even their rank is unknown.
pub type ElementShape = Option<Vec<Dim>>;

/// What is known of a model's lists.
#[derive(Default)]
pub struct Lists {
    /// By the site where each list is made.
    uses: HashMap<u64, ListUse>,
    /// For a list's tensor, all its elements by position, while every write has been at a known one.
    known_elements: HashMap<Value, BTreeMap<usize, Value>>,
    must_repeat: bool,
}

impl Lists {
    /// Ends a pass over the model, and says whether it found something that makes another necessary.
    pub fn end_pass(&mut self) -> bool {
        self.known_elements.clear();
        std::mem::take(&mut self.must_repeat)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct List {
    /// Identifies the node that made it, and the calls that led there.
    site: u64,
    declared: ElementShape,
    /// Writing past the end lengthens it.
    pub grows: bool,
    /// Writing elements of different shapes is an error.
    pub uniform: bool,
    stacked: Value,
    /// A row of extents for each element. That of an unwritten one is `MAX_EXTENT` throughout.
    sizes: Option<Value>,
}

/// What a model has been seen to do with a list.
#[derive(Default)]
struct ListUse {
    /// What the shapes of all its elements have in common.
    contents: ElementShape,
    /// It is changed after it is made, other than by filling it at once.
    changed: bool,
    read_singly: bool,
}

impl ListUse {
    /// The shape to make room for, and whether each element's extents must be kept.
    fn plan(&self, declared: &ElementShape) -> (ElementShape, bool) {
        let shape = match (declared, self.contents.as_ref().filter(|_| self.changed)) {
            (Some(declared), Some(seen)) => Some(declared.iter().zip(seen).map(|(a, b)| a.or(*b)).collect()),
            (declared, seen) => declared.as_ref().or(seen).cloned(),
        };
        let varies = self.changed && shape.iter().flatten().any(Option::is_none);
        (shape, varies && self.read_singly)
    }
}

/// What a shape that is given as a tensor says. A scalar means any rank, and -1 any extent.
pub fn described(b: &Builder, shape: Value) -> ElementShape {
    let extents = b.partial_ints(shape).filter(|all| b.dim(shape, 0).is_some() && all.len() < MAX_RANK)?;
    Some(
        extents
            .into_iter()
            .map(|extent| usize::try_from(extent?).ok().filter(|&n| n <= MAX_EXTENT))
            .collect(),
    )
}

impl List {
    /// `length` unwritten elements. `shape` is the tensor that `declared` comes from, if there is one.
    pub fn new(
        (lists, site): (&mut Lists, u64),
        b: &mut Builder,
        datatype: DataType,
        length: Value,
        (declared, shape): (ElementShape, Option<Value>),
    ) -> Lowered<Self> {
        let (planned, measured) = lists.uses.entry(site).or_default().plan(&declared);
        let mut all = vec![as_vector(b, length)?];
        for (axis, dim) in (0..).zip(planned.unwrap_or_default()) {
            all.push(match (dim, shape.filter(|_| declared.is_some())) {
                (None, Some(shape)) => {
                    let given = along(b, shape, 0, axis, axis + 1)?;
                    let given = as_vector(b, given)?;
                    b.op_scalar("Max", given, 0.0)?
                }
                (dim, _) => b.ints(&[dim.unwrap_or(0) as i64]),
            });
        }
        let (shape, zero) = (concat(b, &all, 0)?, b.scalar(datatype, 0.0));
        let (stacked, unwritten) = (fill(b, shape, zero)?, b.ints(&vec![MAX_EXTENT as i64; all.len() - 1]));
        let sizes = measured.then(|| repeated(b, unwritten, all[0])).transpose()?;
        lists.known_elements.insert(stacked, BTreeMap::new());
        Ok(Self { site, declared, grows: false, uniform: false, stacked, sizes })
    }

    pub fn of_rows(
        (lists, site): (&mut Lists, u64),
        b: &mut Builder,
        rows: Value,
        declared: ElementShape,
    ) -> Lowered<Self> {
        let mut list = Self { site, declared, grows: false, uniform: false, stacked: rows, sizes: None };
        if list.learn_contents(lists, b, rows, false)? {
            list.sizes = Some(sizes_of(b, rows)?);
        }
        Ok(list)
    }

    pub fn carried(&mut self) -> Vec<&mut Value> {
        std::iter::once(&mut self.stacked).chain(&mut self.sizes).collect()
    }

    /// Returns whether sizes are to be kept.
    fn learn(&self, lists: &mut Lists, change: impl FnOnce(&mut ListUse)) -> bool {
        let known = lists.uses.entry(self.site).or_default();
        let before = known.plan(&self.declared);
        change(known);
        let after = known.plan(&self.declared);
        lists.must_repeat |= after != before;
        after.1
    }

    fn learn_contents(
        &self,
        lists: &mut Lists,
        b: &mut Builder,
        rows: Value,
        is_change: bool,
    ) -> Lowered<bool> {
        if let Some(declared) = &self.declared {
            b.refine(rows, &[&[None], &declared[..]].concat());
        }
        let Some(dims) = b.dims(rows)?.get(1..).map(<[Dim]>::to_vec) else {
            invalid!("a scalar has no rows")
        };
        let earlier = lists.uses.get(&self.site).and_then(|known| known.contents.as_ref());
        if earlier.into_iter().chain(&self.declared).any(|other| other.len() != dims.len()) {
            unsupported!("elements of different ranks");
        }
        let common = earlier.unwrap_or(&dims).iter().zip(&dims).map(|(a, b)| a.filter(|_| a == b)).collect();
        Ok(self.learn(lists, |known| {
            (known.contents, known.changed) = (Some(common), known.changed || is_change)
        }))
    }

    fn prepare_to_read(&self, lists: &mut Lists, singly: bool) -> Lowered<()> {
        self.learn(lists, |known| known.read_singly |= singly && !self.uniform);
        let is_fixed = self.declared.as_ref().is_some_and(|dims| !dims.contains(&None));
        if !is_fixed && lists.uses[&self.site].contents.is_none() {
            unsupported!("a list of no fixed shape that is read before it is written");
        }
        Ok(())
    }

    /// An INT64 vector of one element.
    pub fn length(&self, b: &mut Builder) -> Lowered {
        extent(b, self.stacked, 0)
    }

    /// Cuts it short, or adds unwritten elements.
    pub fn resize(&mut self, b: &mut Builder, length: Value) -> Lowered<()> {
        let (start, length) = (b.ints(&[0]), as_vector(b, length)?);
        self.lengthen(b, length)?;
        for table in self.carried() {
            *table = between(b, *table, &[0], start, length, &[1])?;
        }
        Ok(())
    }

    fn lengthen(&mut self, b: &mut Builder, length: Value) -> Lowered<()> {
        for (table, filling) in self.carried().into_iter().zip([0.0, MAX_EXTENT as f64]) {
            *table = at_least(b, *table, &[(0, length)], filling)?;
        }
        Ok(())
    }

    pub fn set(
        &mut self,
        lists: &mut Lists,
        b: &mut Builder,
        index: Value,
        item: Value,
        grow: bool,
    ) -> Lowered<()> {
        let known = lists.known_elements.remove(&self.stacked).zip(b.number(index));
        let (indices, rows) = (as_vector(b, index)?, expand_axes(b, item, &[0])?);
        self.learn_contents(lists, b, rows, true)?;
        self.put(b, indices, rows, grow)?;
        if let Some((mut elements, index)) = known {
            elements.insert(index as usize, item);
            lists.known_elements.insert(self.stacked, elements);
        }
        Ok(())
    }

    pub fn scatter(
        &mut self,
        lists: &mut Lists,
        b: &mut Builder,
        indices: Value,
        rows: Value,
        grow: bool,
    ) -> Lowered<()> {
        let is_untouched = lists.known_elements.get(&self.stacked).is_some_and(BTreeMap::is_empty);
        self.learn_contents(lists, b, rows, !is_untouched)?;
        if is_untouched {
            let shape = [self.length(b)?, element_extents(b, rows)?];
            let (shape, zero) = (concat(b, &shape, 0)?, b.scalar(b.datatype(self.stacked), 0.0));
            self.stacked = fill(b, shape, zero)?;
        }
        let indices = as_vector(b, indices)?;
        self.put(b, indices, rows, grow)
    }

    fn put(&mut self, b: &mut Builder, indices: Value, mut rows: Value, grow: bool) -> Lowered<()> {
        if b.rank(rows)? != b.rank(self.stacked)? {
            unsupported!("elements of different ranks");
        }
        check_indices(b, indices)?;
        if grow || self.grows {
            let last = reduce_axes(b, Reduction::Max, indices, &[0], true)?;
            let length = b.op_scalar("Add", last, 1.0)?;
            self.lengthen(b, length)?;
        }
        let places = expand_axes(b, indices, &[1])?;
        self.stacked = as_wide_as(b, self.stacked, rows)?;
        if let Some(sizes) = self.sizes {
            let own = sizes_of(b, rows)?;
            self.sizes = Some(scatter_into(b, sizes, places, own, "none")?);
            rows = as_wide_as(b, rows, self.stacked)?;
        }
        self.stacked = scatter_into(b, self.stacked, places, rows, "none")?;
        Ok(())
    }

    pub fn get(&self, lists: &mut Lists, b: &mut Builder, index: Value) -> Lowered {
        let elements =
            lists.known_elements.get(&self.stacked).zip(b.number(index).filter(|&index| index >= 0.0));
        if let Some(&known) = elements.and_then(|(elements, index)| elements.get(&(index as usize))) {
            return Ok(known);
        }
        self.prepare_to_read(lists, true)?;
        let index = as_scalar(b, index)?;
        let indices = expand_axes(b, index, &[0])?;
        match self.sizes {
            None => check_indices(b, index).and_then(|()| gather(b, self.stacked, index, 0, 0)),
            Some(_) => self.gather(lists, b, Some(indices)).and_then(|rows| pick(b, rows, 0, 0)),
        }
    }

    /// The elements at `indices`, or all of them, stacked.
    pub fn gather(&self, lists: &mut Lists, b: &mut Builder, indices: Option<Value>) -> Lowered {
        let mut chosen = self.clone();
        if let Some(indices) = indices {
            check_indices(b, indices)?;
            for table in chosen.carried() {
                *table = gather(b, *table, indices, 0, 0)?;
            }
        } else if let Some(elements) = self.all_known(lists, b) {
            return pack(b, &elements, 0);
        }
        self.prepare_to_read(lists, indices.is_some())?;
        let Some(sizes) = chosen.sizes else { return Ok(chosen.stacked) };
        let (common, start) = (reduce_axes(b, Reduction::Min, sizes, &[0], false)?, b.ints(&[0]));
        let (planned, _) = lists.uses[&self.site].plan(&self.declared);
        let mut open = (0..).zip(planned.unwrap_or_default()).filter(|(_, dim)| dim.is_none());
        open.try_fold(chosen.stacked, |rows, (axis, _)| {
            let end = along(b, common, 0, axis, axis + 1)?;
            between(b, rows, &[axis + 1], start, end, &[1])
        })
    }

    /// The elements themselves, if an unrolled loop has set each at a known position.
    fn all_known(&self, lists: &Lists, b: &Builder) -> Option<Vec<Value>> {
        let (elements, length) = (lists.known_elements.get(&self.stacked)?, b.dim(self.stacked, 0)?);
        (length > 0 && elements.keys().copied().eq(0..length)).then(|| elements.values().copied().collect())
    }

    /// The elements joined along their first axis, and how long each is along it.
    pub fn concat(&self, lists: &mut Lists, b: &mut Builder) -> Lowered<[Value; 2]> {
        self.prepare_to_read(lists, true)?;
        let (count, longest) = (self.length(b)?, extent(b, self.stacked, 1)?);
        let Some(sizes) = self.sizes else {
            let shape =
                [b.op("Mul", &[count, longest])?, extents(b, self.stacked, 2..b.rank(self.stacked)?)?];
            let shape = concat(b, &shape, 0)?;
            return Ok([reshape(b, self.stacked, shape)?, broadcast_to(b, longest, count)?]);
        };
        let (lengths, steps) = (along(b, sizes, 1, 0, 1)?, count_to(b, longest)?);
        let (lengths, in_use) = (b.op("Min", &[lengths, longest])?, b.op("Less", &[steps, lengths])?);
        let places = true_indices(b, in_use)?;
        Ok([gather_nd(b, self.stacked, places)?, pick(b, lengths, 1, 0)?])
    }
}

/// A loop's counter is left unchecked, since a check on every step would slow recurrent layers down.
fn check_indices(b: &mut Builder, indices: Value) -> Lowered<()> {
    if b.is_carried(checks::rearranged_from(b, indices)) {
        return Ok(());
    }
    checks::not_negative(b, indices, "an index into a list")
}

fn element_extents(b: &mut Builder, rows: Value) -> Lowered {
    extents(b, rows, 1..b.rank(rows)?)
}

fn sizes_of(b: &mut Builder, rows: Value) -> Lowered {
    let (each, count) = (element_extents(b, rows)?, extent(b, rows, 0)?);
    repeated(b, each, count)
}

fn repeated(b: &mut Builder, row: Value, count: Value) -> Lowered {
    let one = b.ints(&[1]);
    let shape = concat(b, &[count, one], 0)?;
    broadcast_to(b, row, shape)
}

/// Pads the elements of `rows` with zeros until they are as large as those of `other`.
fn as_wide_as(b: &mut Builder, rows: Value, other: Value) -> Lowered {
    let wanted = (1..b.rank(other)?).map(|axis| Ok((axis, extent(b, other, axis)?)));
    let wanted = wanted.collect::<Lowered<Vec<_>>>()?;
    at_least(b, rows, &wanted, 0.0)
}

/// Pads the end of each given axis up to the given extent.
fn at_least(b: &mut Builder, x: Value, wanted: &[(usize, Value)], filling: f64) -> Lowered {
    let rank = b.rank(x)?;
    let mut pads = vec![b.ints(&[0]); 2 * rank];
    for &(axis, wanted) in wanted {
        let own = extent(b, x, axis)?;
        let missing = b.op("Sub", &[wanted, own])?;
        pads[rank + axis] = b.op_scalar("Max", missing, 0.0)?;
    }
    if pads.iter().all(|&pad| b.number(pad) == Some(0.0)) {
        return Ok(x);
    }
    let (pads, filling) = (concat(b, &pads, 0)?, b.scalar(b.datatype(x), filling));
    b.op("Pad", &[x, pads, filling])
}
