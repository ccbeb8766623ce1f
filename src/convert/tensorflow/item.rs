//! What flows along the edges of a TensorFlow graph.

use std::collections::BTreeSet;
use std::path::Path;
use std::rc::Rc;

use crate::convert::graph::Value;
use crate::convert::lower::list::List;

/// The failures that kept a value from being made, as positions in the session's list of failures.
pub type Causes = BTreeSet<usize>;

#[derive(Clone, PartialEq)]
pub enum Item {
    Tensor(Value),
    /// Real and imaginary parts.
    Complex([Value; 2]),
    List(List),
    /// The handle of a variable or of a lookup table.
    Resource(Rc<str>),
    /// A TensorFlow 1 variable, which is read wherever it is used as a tensor.
    Reference(Rc<str>),
    /// A tensor that stays in the checkpoint until it is needed. An optimizer's variables never are.
    Saved {
        name: Rc<str>,
        part: Rc<str>,
    },
    /// The checkpoint's path.
    Checkpoint,
    Asset(Rc<Path>),
    /// A handle that carries nothing, such as a tensor array's.
    Token,
    /// What a node that failed would have made. It matters only if an output comes to depend on it.
    Refused(Rc<Causes>),
}

impl Item {
    /// The tensors that a loop or a branch has to carry for this item.
    pub fn carried(&mut self) -> Vec<&mut Value> {
        match self {
            Self::Tensor(value) => vec![value],
            Self::Complex(parts) => parts.iter_mut().collect(),
            Self::List(list) => list.carried(),
            _ => Vec::new(),
        }
    }

    /// What must be the same about an item on every path.
    pub fn layout(&self) -> Self {
        let mut layout = self.clone();
        layout.carried().into_iter().for_each(|value| *value = Value::ABSENT);
        layout
    }
}

/// Every failure that any of `items` comes from.
pub fn causes_of<'a>(items: impl IntoIterator<Item = &'a Item>) -> Causes {
    let of = |item: &'a Item| if let Item::Refused(causes) = item { Some(causes.iter()) } else { None };
    items.into_iter().filter_map(of).flatten().copied().collect()
}
