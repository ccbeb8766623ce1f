//! Adds values and nodes to the graph, and collects refusals on the way.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use super::control::{State, Variable};
use super::{
    Attr, Dim, Fact, LowerError, Lowered, MAX_EXTENT, MAX_RANK, Node, Value, elements, fold, infer, invalid,
};
use crate::convert::{ConvertError, Refusal};
use crate::tensor::{DataType, Quantization, Tensor, element_count};

/// Ends a conversion that nested loops or calls would keep going for ever.
const MAX_STEPS: usize = 2_000_000;
/// Folding may make this many elements, and `FOLD_FACTOR` more for each one that the model holds.
const FOLD_ALLOWANCE: usize = 1 << 25;
const FOLD_FACTOR: usize = 16;

/// An input or output of the model.
#[derive(Clone, Debug)]
pub struct Port {
    pub name: String,
    pub value: Value,
    pub quantization: Option<Quantization>,
}

pub struct Builder {
    pub(super) facts: Vec<Fact>,
    pub(super) producers: Vec<Option<Rc<Node>>>,
    /// The nodes of the graph being built, which may be a nested one.
    pub(super) nodes: Vec<Rc<Node>>,
    pub(super) depth: usize,
    pub(super) variables: Vec<State>,
    /// By their messages.
    pub(super) checks: BTreeMap<String, Variable>,
    pub(super) steps: usize,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    pub(super) origin: Rc<str>,
    refusals: Vec<Refusal>,
    fold_budget: usize,
    derived: HashMap<(Value, &'static str, Vec<i64>), Value>,
}

impl Default for Builder {
    fn default() -> Self {
        Self {
            // The first entry is `Value::ABSENT`.
            facts: vec![Fact::new(DataType::Bool, None)],
            producers: vec![None],
            nodes: Vec::new(),
            depth: 0,
            variables: Vec::new(),
            checks: BTreeMap::new(),
            steps: 0,
            inputs: Vec::new(),
            outputs: Vec::new(),
            origin: Rc::from(""),
            refusals: Vec::new(),
            fold_budget: FOLD_ALLOWANCE,
            derived: HashMap::new(),
        }
    }
}

impl Builder {
    /// A value that no node makes: the input of a graph, or a stand-in for a refused node's output.
    pub fn placeholder(&mut self, fact: Fact) -> Value {
        self.facts.push(fact);
        self.producers.push(None);
        Value(self.facts.len() - 1)
    }

    pub fn input(&mut self, name: &str, datatype: DataType, shape: Option<Vec<Dim>>) -> Value {
        let value = self.placeholder(Fact::new(datatype, shape));
        self.inputs.push(Port { name: name.to_owned(), value, quantization: None });
        value
    }

    pub fn output(&mut self, name: &str, value: Value) {
        self.outputs.push(Port { name: name.to_owned(), value, quantization: None });
    }

    pub fn constant(&mut self, tensor: Tensor) -> Value {
        self.fold_budget += FOLD_FACTOR * tensor.data().len();
        self.hold(tensor)
    }

    /// A constant of floats that the converter computes element by element. It counts against the budget for
    /// folding.
    pub fn tabulate(&mut self, shape: Vec<usize>, each: impl Fn(usize) -> f32) -> Lowered {
        let Some(count) = element_count(&shape).filter(|&count| count <= self.fold_budget) else {
            invalid!("it describes far more data than it holds")
        };
        self.fold_budget -= count;
        let elements: Vec<_> = (0..count).map(each).collect();
        Ok(self.hold(Tensor::new(shape, elements)?))
    }

    fn hold(&mut self, tensor: Tensor) -> Value {
        let shape = tensor.shape().iter().copied().map(Some).collect();
        let fact = Fact::new(tensor.datatype(), Some(shape));
        self.placeholder(Fact { constant: Some(Rc::new(tensor)), ..fact })
    }

    /// An INT64 vector, as ONNX takes shapes and axes.
    pub fn ints(&mut self, values: &[i64]) -> Value {
        self.hold(elements::vector(values.to_vec()))
    }

    pub fn int(&mut self, value: i64) -> Value {
        self.hold(elements::scalar(vec![value].into()))
    }

    pub fn floats(&mut self, values: &[f32]) -> Value {
        self.hold(elements::vector(values.to_vec()))
    }

    pub fn scalar(&mut self, datatype: DataType, value: f64) -> Value {
        self.hold(elements::scalar(elements::from_floats(datatype, &[value])))
    }

    pub fn cast(&mut self, x: Value, datatype: DataType) -> Lowered {
        if self.datatype(x) == datatype {
            return Ok(x);
        }
        let code = elements::type_code(datatype);
        self.cached(x, "Cast", &[code.into()], |b| b.op_with("Cast", &[x], [("to", code.into())]))
    }

    /// Caches a constant that is derived from `x`, by `step` and its `details`. Without this, each iteration
    /// of an unrolled loop would have its own copy of the weights.
    pub fn cached(
        &mut self,
        x: Value,
        step: &'static str,
        details: &[i64],
        derive: impl FnOnce(&mut Self) -> Lowered,
    ) -> Lowered {
        let key = (x, step, details.to_vec());
        if let Some(&known) = self.derived.get(&key) {
            return Ok(known);
        }
        let value = derive(self)?;
        if self.tensor(value).is_some() {
            self.derived.insert(key, value);
        }
        Ok(value)
    }

    pub fn op(&mut self, op: &'static str, inputs: &[Value]) -> Lowered {
        self.op_with(op, inputs, [])
    }

    /// Applies an operator whose second operand is a number of the first one's type.
    pub fn op_scalar(&mut self, op: &'static str, x: Value, number: f64) -> Lowered {
        let number = self.scalar(self.datatype(x), number);
        self.op(op, &[x, number])
    }

    /// Adds a node with one output, or gives the constant that it would make.
    pub fn op_with(
        &mut self,
        op: &'static str,
        inputs: &[Value],
        attrs: impl IntoIterator<Item = (&'static str, Attr)>,
    ) -> Lowered {
        let node = self.node(op, inputs, attrs)?;
        let mut fact = infer::output(self, &node)?;
        if let Some(shape) = &fact.shape
            && (shape.len() > MAX_RANK || shape.iter().flatten().any(|&extent| extent > MAX_EXTENT))
        {
            invalid!("a tensor would be too large");
        }
        if let Some(tensor) = fold::constant(self, &node, &fact, self.fold_budget) {
            self.fold_budget -= tensor.data().len();
            return Ok(self.hold(tensor));
        }
        fact.partial = fold::partial(self, &node, &fact);
        if let Some(tensor) = fold::completed(&fact) {
            return Ok(self.hold(tensor));
        }
        Ok(self.add(node, vec![fact])[0])
    }

    /// Adds a node whose outputs the caller describes.
    pub fn op_typed(
        &mut self,
        op: &'static str,
        inputs: &[Value],
        attrs: impl IntoIterator<Item = (&'static str, Attr)>,
        outputs: Vec<Fact>,
    ) -> Lowered<Vec<Value>> {
        let node = self.node(op, inputs, attrs)?;
        Ok(self.add(node, outputs))
    }

    fn node(
        &mut self,
        op: &'static str,
        inputs: &[Value],
        attrs: impl IntoIterator<Item = (&'static str, Attr)>,
    ) -> Lowered<Node> {
        self.step()?;
        let given = inputs.iter().rposition(|&input| input != Value::ABSENT).map_or(0, |last| last + 1);
        let (inputs, attrs) = (inputs[..given].to_vec(), attrs.into_iter().collect());
        Ok(Node { op, origin: self.origin.clone(), inputs, attrs, outputs: Vec::new() })
    }

    fn add(&mut self, mut node: Node, outputs: Vec<Fact>) -> Vec<Value> {
        node.outputs = outputs.into_iter().map(|fact| self.placeholder(fact)).collect();
        let outputs = node.outputs.clone();
        self.keep(node);
        outputs
    }

    /// Appends a node whose outputs already exist.
    pub fn keep(&mut self, node: Node) {
        let node = Rc::new(node);
        for output in &node.outputs {
            self.producers[output.0] = Some(node.clone());
        }
        self.nodes.push(node);
    }

    fn step(&mut self) -> Lowered<()> {
        self.steps += 1;
        if self.steps > MAX_STEPS {
            invalid!("it expands to more than {MAX_STEPS} operators");
        }
        Ok(())
    }

    /// Adds what a model declares of a value's shape to what was inferred.
    pub fn refine(&mut self, x: Value, declared: &[Dim]) {
        match &mut self.facts[x.0].shape {
            Some(shape) if shape.len() == declared.len() => {
                shape.iter_mut().zip(declared).for_each(|(known, declared)| *known = known.or(*declared));
            }
            Some(_) => {}
            unknown => *unknown = Some(declared.to_vec()),
        }
    }

    /// Lowers one node of the source model. If that is not supported, records a refusal and returns
    /// `Blocked`.
    pub fn attempt<T>(
        &mut self,
        operator: &str,
        node: &str,
        lower: impl FnOnce(&mut Self) -> Lowered<T>,
    ) -> Lowered<T> {
        let outer = std::mem::replace(&mut self.origin, node.into());
        let lowered = self.step().and_then(|()| lower(self));
        self.origin = outer;
        lowered.map_err(|error| match error {
            LowerError::Unsupported(detail) => self.record(operator, node, Some(detail)),
            LowerError::Invalid(why) => {
                ConvertError::Corrupt(format!("{operator} at {node:?}: {why}")).into()
            }
            other => other,
        })
    }

    /// Records an operator that has no lowering.
    pub fn refuse(&mut self, operator: &str, node: &str) -> LowerError {
        self.record(operator, node, None)
    }

    fn record(&mut self, operator: &str, node: &str, detail: Option<String>) -> LowerError {
        if !self.refusals.iter().any(|known| known.operator == operator && known.detail == detail) {
            self.refusals.push(Refusal { operator: operator.to_owned(), node: node.to_owned(), detail });
        }
        LowerError::Blocked
    }

    /// The outcome of reading a model. Refusals are reported first, since they may have caused the other
    /// errors.
    pub fn outcome<T>(&mut self, lowered: Lowered<T>) -> Result<T, ConvertError> {
        if !self.refusals.is_empty() {
            return Err(ConvertError::Unsupported(std::mem::take(&mut self.refusals)));
        }
        lowered.map_err(|error| match error {
            LowerError::Fatal(error) => error,
            LowerError::Invalid(why) => ConvertError::Corrupt(why),
            LowerError::Unsupported(what) => ConvertError::UnsupportedFeature(what),
            LowerError::Blocked => {
                ConvertError::Corrupt("an output depends on a tensor that nothing makes".into())
            }
        })
    }
}
