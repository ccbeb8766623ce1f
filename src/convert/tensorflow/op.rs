//! A node as its lowering sees it.
//!
//! Each attribute has a getter that takes its default, since files leave defaults out. The getters
//! note what was read, and an attribute that no lowering read is refused.

use std::cell::RefCell;

use super::constant;
use super::graph::Node;
use super::item::Item;
use super::proto::{List, Setting};
use crate::convert::graph::{Builder, Dim, Lowered, MAX_EXTENT, MAX_RANK, Value, invalid, unsupported};
use crate::tensor::DataType;

/// Attributes that restate the types or number of a node's inputs, or only tune how it runs.
#[rustfmt::skip]
const WITHOUT_EFFECT: &[&str] = &[
    "Index", "N", "SrcT", "T", "TI", "T_threshold", "Ta", "Taxis", "Tb", "Tblock_shape", "Tcond", "Tcrops", "Tdim",
    "Tidx", "Tin", "Tindex", "Tindices", "Tk", "Tlen", "Tmultiples", "Tnumsegments", "Tpaddings", "Tparams", "Tperm",
    "Tsegmentids", "Tshape", "Tshift", "Tsplits", "U", "config", "config_proto", "executor_type", "grad_a", "grad_b",
    "grad_x", "grad_y", "parallel_iterations", "sparse_gradient", "use_cudnn_on_gpu", "use_locking",
    "validate_indices", "validate_shape",
];

pub struct Op<'a> {
    pub node: &'a Node,
    pub items: Vec<Item>,
    read: RefCell<Vec<&'static str>>,
}

impl<'a> Op<'a> {
    pub fn new(node: &'a Node, items: Vec<Item>) -> Self {
        Self { node, items, read: RefCell::default() }
    }

    pub fn operator(&self) -> &'a str {
        &self.node.op
    }

    pub fn is(&self, name: &str) -> bool {
        self.node.op == name
    }

    pub fn items<const COUNT: usize>(&self) -> Lowered<&[Item; COUNT]> {
        let Ok(items) = self.items[..].try_into() else {
            invalid!("it has {} inputs, not {COUNT}", self.items.len())
        };
        Ok(items)
    }

    pub fn inputs<const COUNT: usize>(&self) -> Lowered<[Value; COUNT]> {
        self.items::<COUNT>()?;
        let all = self.all_inputs()?;
        Ok(std::array::from_fn(|position| all[position]))
    }

    pub fn input(&self) -> Lowered {
        self.inputs().map(|[only]| only)
    }

    /// Hands the node's two inputs to a shared lowering.
    pub fn with_two(&self, b: &mut Builder, lower: fn(&mut Builder, Value, Value) -> Lowered) -> Lowered {
        let [first, second] = self.inputs()?;
        lower(b, first, second)
    }

    pub fn all_inputs(&self) -> Lowered<Vec<Value>> {
        let tensor = |item: &Item| match item {
            Item::Tensor(value) => Ok(*value),
            _ => invalid!("an input is not a tensor"),
        };
        self.items.iter().map(tensor).collect()
    }

    /// Marks attributes as understood, where they cannot change the result.
    pub fn ignore(&self, names: &[&'static str]) {
        self.read.borrow_mut().extend(names);
    }

    pub fn check_all_read(&self) -> Lowered<()> {
        let read = self.read.borrow();
        let is_known =
            |name: &&str| name.starts_with('_') || WITHOUT_EFFECT.contains(name) || read.contains(name);
        match self.node.attributes.keys().map(String::as_str).find(|name| !is_known(name)) {
            Some(name) => unsupported!("the attribute {name:?}"),
            None => Ok(()),
        }
    }

    pub fn get<T>(
        &self,
        name: &'static str,
        default: Option<T>,
        read: impl FnOnce(&'a Setting) -> Option<T>,
    ) -> Lowered<T> {
        self.ignore(&[name]);
        match (self.node.attributes.get(name), default) {
            (None, Some(default)) => Ok(default),
            (None, None) => invalid!("its attribute {name:?} is missing"),
            (Some(attribute), _) => match attribute.setting.as_ref().and_then(read) {
                Some(value) => Ok(value),
                None => unsupported!("this value of {name:?}"),
            },
        }
    }

    pub fn int(&self, name: &'static str, default: impl Into<Option<i64>>) -> Lowered<i64> {
        self.get(
            name,
            default.into(),
            |setting| if let Setting::Int(int) = setting { Some(*int) } else { None },
        )
    }

    pub fn float(&self, name: &'static str, default: impl Into<Option<f32>>) -> Lowered<f32> {
        self.get(
            name,
            default.into(),
            |setting| if let Setting::Float(x) = setting { Some(*x) } else { None },
        )
    }

    pub fn flag(&self, name: &'static str, default: impl Into<Option<bool>>) -> Lowered<bool> {
        self.get(
            name,
            default.into(),
            |setting| if let Setting::Flag(flag) = setting { Some(*flag) } else { None },
        )
    }

    pub fn text(&self, name: &'static str, default: impl Into<Option<&'a str>>) -> Lowered<&'a str> {
        self.get(name, default.into(), |setting| match setting {
            Setting::Text(text) => std::str::from_utf8(text).ok(),
            _ => None,
        })
    }

    /// A text attribute that need not be UTF-8.
    pub fn bytes(&self, name: &'static str, default: &'static [u8]) -> Lowered<&'a [u8]> {
        self.get(
            name,
            Some(default),
            |setting| {
                if let Setting::Text(text) = setting { Some(&text[..]) } else { None }
            },
        )
    }

    /// Accepts a text attribute only if it is one of `allowed`, of which the first is its default.
    pub fn one_of(&self, name: &'static str, allowed: &[&'static str]) -> Lowered<&'a str> {
        match self.text(name, allowed[0])? {
            text if allowed.contains(&text) => Ok(text),
            text => unsupported!("{name} {text:?}"),
        }
    }

    /// A missing list is an empty one.
    pub fn list<T>(&self, name: &'static str, field: impl FnOnce(&'a List) -> &'a [T]) -> Lowered<&'a [T]> {
        self.get(name, Some(&[][..]), |setting| {
            if let Setting::List(list) = setting { Some(field(list)) } else { None }
        })
    }

    pub fn ints(&self, name: &'static str) -> Lowered<&'a [i64]> {
        self.list(name, |list| &list.ints)
    }

    pub fn datatype(&self, name: &'static str, default: impl Into<Option<DataType>>) -> Lowered<DataType> {
        let read = |setting: &Setting| match setting {
            Setting::Type(number) => Some(constant::datatype(*number)),
            _ => None,
        };
        self.get(name, default.into().map(Ok), read)?.or_else(|what| unsupported!("{what}"))
    }

    pub fn datatypes(&self, name: &'static str) -> Lowered<Vec<DataType>> {
        let each = |&number| constant::datatype(number).or_else(|what| unsupported!("{what}"));
        self.list(name, |list| &list.types)?.iter().map(each).collect()
    }

    /// `None` where the rank is unknown, which is also the default.
    pub fn shape(&self, name: &'static str) -> Lowered<Option<Vec<Dim>>> {
        let is_possible =
            |dims: &Vec<Dim>| dims.len() <= MAX_RANK && dims.iter().all(|&dim| dim <= Some(MAX_EXTENT));
        self.get(name, Some(None), |setting| match setting {
            Setting::Shape(shape) => Some(shape.extents()).filter(|dims| dims.iter().all(is_possible)),
            _ => None,
        })
    }

    pub fn function(&self, name: &'static str) -> Lowered<&'a str> {
        self.get(name, None, |setting| match setting {
            Setting::Function(function) => Some(function.name.as_str()),
            _ => None,
        })
    }
}
