//! Branches, loops and variables.
//!
//! The builder tracks the current value of each variable. A branch or a loop that assigns a variable returns
//! it as an extra result, so the finished graph has no side effects.

use super::{Builder, Fact, Graph, LowerError, Lowered, Port, Value, invalid, unsupported};
use crate::tensor::DataType;

const MAX_DEPTH: usize = 24;
/// A loop with a fixed count is unrolled up to this size, because tract has no Loop.
const MAX_UNROLLED_TURNS: usize = 256;
const MAX_UNROLLED_NODES: usize = 8192;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Variable(usize);

pub(super) struct State {
    /// `None` for one that is not kept between requests.
    name: Option<String>,
    initial: Value,
    /// Its value at the start of a request.
    first: Value,
    current: Value,
}

/// A variable as the finished model has it.
pub struct StatePort {
    pub name: String,
    pub initial: Value,
}

/// Which part of a loop to lower. The condition gives one boolean, and the body the next values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoopPart {
    Condition,
    Body,
}

type Loop<'a> = dyn FnMut(&mut Builder, LoopPart, &[Value]) -> Lowered<Vec<Value>> + 'a;

impl Builder {
    pub fn variable(&mut self, name: &str, initial: Value) -> Lowered<Variable> {
        if self.tensor(initial).is_none() {
            unsupported!("a variable whose first value is not a constant");
        }
        let first = self.placeholder(self.type_and_shape(initial));
        self.variables.push(State { name: Some(name.to_owned()), initial, first, current: first });
        Ok(Variable(self.variables.len() - 1))
    }

    /// A variable that starts from `first` in every request, and is no part of the model's state.
    pub(super) fn local_variable(&mut self, first: Value) -> Variable {
        self.variables.push(State { name: None, initial: first, first, current: first });
        Variable(self.variables.len() - 1)
    }

    pub fn read(&self, variable: Variable) -> Value {
        self.variables[variable.0].current
    }

    pub fn assign(&mut self, variable: Variable, x: Value) -> Lowered<()> {
        let initial = self.variables[variable.0].initial;
        let dims = self.dims(initial)?;
        let fits = self.shape(x).is_none_or(|shape| {
            shape.len() == dims.len() && shape.iter().zip(&dims).all(|(new, old)| new.is_none() || new == old)
        });
        if !fits || self.datatype(x) != self.datatype(initial) {
            unsupported!("a variable that changes its shape or type");
        }
        self.variables[variable.0].current = x;
        Ok(())
    }

    /// A value's type and shape, without its content.
    fn type_and_shape(&self, x: Value) -> Fact {
        Fact::new(self.datatype(x), self.fact(x).shape.clone())
    }

    fn held(&self) -> Vec<Value> {
        self.variables.iter().map(|state| state.current).collect()
    }

    /// Extends an earlier snapshot with the variables that have been declared since.
    fn padded(&self, held: &[Value]) -> Vec<Value> {
        held.iter().copied().chain(self.variables[held.len()..].iter().map(|state| state.first)).collect()
    }

    fn restore(&mut self, held: &[Value]) {
        for (position, value) in self.padded(held).into_iter().enumerate() {
            self.variables[position].current = value;
        }
    }

    /// Collects the nodes that `lower` adds into a graph of their own.
    pub fn nested(
        &mut self,
        inputs: Vec<Value>,
        lower: impl FnOnce(&mut Self) -> Lowered<Vec<Value>>,
    ) -> Lowered<Graph> {
        let outer = std::mem::take(&mut self.nodes);
        let outputs = self.with_depth_limit(lower);
        let nodes = std::mem::replace(&mut self.nodes, outer);
        Ok(Graph { inputs, nodes, outputs: outputs? })
    }

    /// Lowers something that may call itself, such as a function, without overflowing the stack.
    pub fn with_depth_limit<T>(&mut self, lower: impl FnOnce(&mut Self) -> Lowered<T>) -> Lowered<T> {
        if self.depth == MAX_DEPTH {
            invalid!("calls, branches and loops are nested more than {MAX_DEPTH} deep");
        }
        self.depth += 1;
        let lowered = lower(self);
        self.depth -= 1;
        lowered
    }

    fn as_condition(&mut self, condition: Value) -> Lowered {
        let condition = self.cast(condition, DataType::Bool)?;
        if self.shape(condition) == Some(&[]) {
            return Ok(condition);
        }
        let scalar = self.ints(&[]);
        self.op("Reshape", &[condition, scalar])
    }

    /// The results of `lower(true)` or `lower(false)`, as `condition` decides.
    pub fn branch(
        &mut self,
        condition: Value,
        lower: &mut dyn FnMut(&mut Self, bool) -> Lowered<Vec<Value>>,
    ) -> Lowered<Vec<Value>> {
        let condition = self.as_condition(condition)?;
        if let Some(known) = self.number(condition) {
            return self.with_depth_limit(|b| lower(b, known != 0.0));
        }
        let before = self.held();
        // Both branches are lowered before either one's error is returned, so that all refusals are listed.
        let [yes, no] = [true, false].map(|taken| {
            let graph = self.nested(Vec::new(), |b| lower(b, taken));
            let held = self.held();
            self.restore(&before);
            graph.map(|graph| (graph, held))
        });
        let ((mut yes, yes_held), (mut no, no_held)) = (yes?, no?);
        let count = yes.outputs.len();
        if count != no.outputs.len() {
            invalid!("the branches give different numbers of results");
        }
        let outside = [yes.outputs.clone(), self.padded(&yes_held)].concat();
        let other = [no.outputs.clone(), self.padded(&no_held)].concat();
        // A value that both branches return was made outside them, so the `If` need not return it.
        let differing: Vec<_> = (0..outside.len()).filter(|&i| outside[i] != other[i]).collect();
        yes.outputs = differing.iter().map(|&i| outside[i]).collect();
        no.outputs = differing.iter().map(|&i| other[i]).collect();
        let facts = differing.iter().map(|&i| self.fact(outside[i]).either(self.fact(other[i])));
        let facts = facts.collect::<Lowered<_>>()?;
        let attrs = [("then_branch", yes.into()), ("else_branch", no.into())];
        let chosen = self.op_typed("If", &[condition], attrs, facts)?;
        Ok(self.settle(outside, count, differing.into_iter().zip(chosen)))
    }

    /// Takes `count` results followed by the variables, with some of them replaced.
    fn settle(
        &mut self,
        mut values: Vec<Value>,
        count: usize,
        replaced: impl Iterator<Item = (usize, Value)>,
    ) -> Vec<Value> {
        replaced.for_each(|(position, value)| values[position] = value);
        self.restore(&values.split_off(count));
        values
    }

    /// A while loop over `initial`. `lower` may be called several times for each part.
    pub fn repeat(&mut self, initial: &[Value], lower: &mut Loop<'_>) -> Lowered<Vec<Value>> {
        let (held, start) = (self.held(), self.nodes.len());
        let mut values = initial.to_vec();
        for _ in 0..=MAX_UNROLLED_TURNS {
            let again = self.with_depth_limit(|b| b.test(lower, &values))?;
            match self.number(again) {
                Some(0.0) => return Ok(values),
                Some(_) if self.nodes.len() - start < MAX_UNROLLED_NODES => {
                    values = self.with_depth_limit(|b| b.iteration(lower, &values))?;
                }
                _ => break,
            }
        }
        self.nodes.truncate(start);
        self.restore(&held);
        self.as_loop_node(initial, lower)
    }

    fn test(&mut self, lower: &mut Loop<'_>, values: &[Value]) -> Lowered {
        let [again] = lower(self, LoopPart::Condition, values)?[..] else {
            invalid!("a loop's condition must give one result")
        };
        self.as_condition(again)
    }

    fn iteration(&mut self, lower: &mut Loop<'_>, values: &[Value]) -> Lowered<Vec<Value>> {
        let next = lower(self, LoopPart::Body, values)?;
        if next.len() != values.len() {
            invalid!("a loop's body takes {} values and gives {}", values.len(), next.len());
        }
        Ok(next)
    }

    /// Lowers the body, and again with weaker assumptions about the carried values, until those assumptions
    /// hold from one iteration to the next. The first assumption is that nothing changes, so weights that
    /// only pass through the loop stay constants.
    fn as_loop_node(&mut self, initial: &[Value], lower: &mut Loop<'_>) -> Lowered<Vec<Value>> {
        let enter = self.with_depth_limit(|b| b.test(lower, initial))?;
        let (count, held) = (initial.len(), self.held());
        let mut carried: Vec<Option<Fact>> = Vec::new();
        loop {
            let mut inside = [initial, &self.padded(&held)].concat();
            for (value, fact) in inside.iter_mut().zip(&carried) {
                *value = fact.clone().map_or(*value, |fact| self.placeholder(fact));
            }
            self.restore(&inside[count..]);
            let mut body = self.nested(Vec::new(), |b| {
                let next = b.iteration(lower, &inside[..count])?;
                Ok([vec![b.test(lower, &next)?], next, b.held()].concat())
            })?;
            let (again, next) = (body.outputs[0], body.outputs.split_off(1));
            let outside = [initial, &self.padded(&held)].concat();
            inside.extend(&outside[inside.len()..]);
            carried.resize(next.len(), None);

            let mut settled = true;
            for position in (0..next.len()).filter(|&i| inside[i] != next[i]) {
                let fact = self.fact(inside[position]).either(self.fact(next[position]))?;
                settled &= carried[position].as_ref().is_some_and(|assumed| assumed.shape == fact.shape);
                carried[position] = Some(fact);
            }
            if !settled {
                continue;
            }
            let changing: Vec<_> = (0..next.len()).filter(|&i| carried[i].is_some()).collect();
            let pick = |first: &[Value], all: &[Value]| -> Vec<Value> {
                first.iter().copied().chain(changing.iter().map(|&i| all[i])).collect()
            };
            let own = [DataType::I64, DataType::Bool].map(|t| self.placeholder(Fact::new(t, Some(vec![]))));
            (body.inputs, body.outputs) = (pick(&own, &inside), pick(&[again], &next));
            let (inputs, facts) = (pick(&[Value::ABSENT, enter], &outside), carried.into_iter().flatten());
            let last = self.op_typed("Loop", &inputs, [("body", body.into())], facts.collect())?;
            return Ok(self.settle(outside, count, changing.into_iter().zip(last)));
        }
    }

    /// Runs `step(states, item)` for each item along the first axis of `sequence`. It gives the next
    /// states, of which the first is also collected. The result is the last states, then the collection.
    pub fn scan(
        &mut self,
        states: &[Value],
        sequence: Value,
        step: impl FnOnce(&mut Self, &[Value], Value) -> Lowered<Vec<Value>>,
    ) -> Lowered<Vec<Value>> {
        let dims = self.dims(sequence)?;
        let Some((&length, item)) = dims.split_first() else { invalid!("a sequence has no time axis") };
        let mut facts: Vec<_> = states.iter().map(|&state| self.type_and_shape(state)).collect();
        let inside: Vec<_> = facts.iter().map(|fact| self.placeholder(fact.clone())).collect();
        let item = self.placeholder(Fact::new(self.datatype(sequence), Some(item.to_vec())));
        let mut body = self.nested([&inside[..], &[item]].concat(), |b| step(b, &inside, item))?;
        let collected = *body.outputs.first().ok_or(LowerError::Blocked)?;
        body.outputs.push(collected);
        let shape = [vec![length], self.dims(collected)?].concat();
        facts.push(Fact::new(self.datatype(collected), Some(shape)));
        let attrs = [("body", body.into()), ("num_scan_inputs", 1.into())];
        self.op_typed("Scan", &[states, &[sequence]].concat(), attrs, facts)
    }

    /// Finishes the model. Each variable that is ever assigned becomes an extra input and an extra output, in
    /// the same order.
    pub fn finish(&mut self) -> Lowered<(Graph, Vec<StatePort>)> {
        let values = |ports: &[Port]| ports.iter().map(|port| port.value).collect();
        let nodes = std::mem::take(&mut self.nodes);
        let mut graph = Graph { inputs: values(&self.inputs), nodes, outputs: values(&self.outputs) };
        if graph.outputs.is_empty() {
            invalid!("it has no outputs");
        }
        let mut ports = Vec::new();
        for State { name, initial, first, current } in std::mem::take(&mut self.variables) {
            let Some(name) = name else { continue };
            if current == first {
                self.facts[first.0] = self.fact(initial).clone();
            } else {
                graph.inputs.push(first);
                graph.outputs.push(current);
                ports.push(StatePort { name, initial });
            }
        }
        Ok((graph, ports))
    }
}
