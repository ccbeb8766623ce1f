//! Lowers the nodes of a graph in the order that their data and control edges demand.

use std::collections::{BTreeSet, HashMap};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::rc::Rc;

use super::graph::{Library, Node, NodeId, Port, Structure};
use super::item::{Causes, Item, causes_of};
use super::model::Model;
use super::op::Op;
use super::operators::{self, Resource};
use super::proto::Setting;
use super::scope::Scope;
use crate::convert::ConvertError;
use crate::convert::graph::{
    BROADCASTING, Builder, ELEMENTWISE, LowerError, Lowered, MAX_RANK, Value, unsupported,
};
use crate::convert::lower::list::Lists;

/// Bounds all passes together, however calls and loops multiply the work.
const MAX_NODES_LOWERED: usize = 1_000_000;

/// What one pass over a model finds out for the next.
#[derive(Default)]
pub struct Findings {
    /// Variables that serving assigns. The others are constants.
    pub assigned: BTreeSet<Rc<str>>,
    pub lists: Lists,
    /// The model cannot be converted with its ambiguous inputs as scalars.
    pub open_ranks: bool,
    nodes_lowered: usize,
}

struct Failure {
    operator: String,
    node: String,
    /// `None` where the operator has no lowering.
    error: Option<LowerError>,
}

pub struct Session<'a> {
    pub model: &'a Model,
    pub library: &'a mut Library,
    pub findings: &'a mut Findings,
    /// This pass has added to the findings, so its graph must not be used.
    pub must_repeat: bool,
    /// False while the checkpoint is restored and the tables are filled.
    pub serving: bool,
    pub resources: HashMap<Rc<str>, Resource>,
    pub assignments: usize,
    /// How many of the branches that enclose the current node are decided while the model runs.
    pub open_branches: usize,
    /// By the address of their node, which the model or its library keeps in place.
    pub constants: HashMap<*const Node, Value>,
    /// A hash of the node being lowered and the calls that led to it, which is the same in every pass.
    pub site: u64,
    /// Why the latest lowering gave `LowerError::Blocked`.
    pub blocked_by: Causes,
    /// Failures that may have kept a variable from changing or a check from running, and so matter whatever
    /// the outputs need.
    lost_effects: Causes,
    failures: Vec<Failure>,
    positions: HashMap<String, usize>,
}

impl<'a> Session<'a> {
    pub fn new(model: &'a Model, library: &'a mut Library, findings: &'a mut Findings) -> Self {
        Self {
            model,
            library,
            findings,
            must_repeat: false,
            serving: false,
            resources: HashMap::new(),
            assignments: 0,
            open_branches: 0,
            constants: HashMap::new(),
            site: 0,
            blocked_by: Causes::new(),
            lost_effects: Causes::new(),
            failures: Vec::new(),
            positions: HashMap::new(),
        }
    }

    /// Lowers the whole model, and returns the failures that stand in its way.
    pub fn serve(&mut self, b: &mut Builder) -> Lowered<Causes> {
        let model = self.model;
        for &target in &model.set_up {
            let mut scope = Scope::new(&model.graph);
            for (port, path) in &model.assets {
                scope.feed(*port, Item::Asset(path.as_path().into()))?;
            }
            if let Some((port, _)) = model.checkpoint {
                scope.feed(port, Item::Checkpoint)?;
            }
            self.run(b, &mut scope, [target])?;
        }
        self.serving = true;

        let mut scope = Scope::new(&model.graph);
        for input in &model.inputs {
            let shape = input.shape.clone().filter(|_| !(input.maybe_open && self.findings.open_ranks));
            scope.feed(input.port, Item::Tensor(b.input(&input.name, input.datatype, shape)))?;
        }
        self.run(b, &mut scope, model.outputs.iter().map(|output| output.node))?;
        let mut all = self.lost_effects.clone();
        for output in &model.outputs {
            let count = scope.find(output.node).and_then(|items| items.as_ref().ok()).map_or(1, Vec::len);
            for index in output.index.map_or(0..=count.max(1) - 1, |index| index..=index) {
                let item = self.fetch(&scope, Port { node: output.node, index });
                match self.tensor(b, &item) {
                    Ok(value) => {
                        know_rank(b, value, output.rank);
                        match (output.index, index) {
                            (None, 1..) => b.output(&format!("{}:{index}", output.name), value),
                            _ => b.output(&output.name, value),
                        }
                    }
                    Err(error) => all.extend(self.fail(&model.graph.nodes[output.node], Some(error))),
                }
            }
        }
        Ok(all)
    }

    /// Hands the failures that matter to the builder, which lists them in one message.
    pub fn report(self, b: &mut Builder, causes: &Causes) -> LowerError {
        let mut first = LowerError::Blocked;
        let relevant =
            self.failures.into_iter().enumerate().filter(|(position, _)| causes.contains(position));
        for (_, Failure { operator, node, error }) in relevant {
            let reported = match error {
                Some(error) => b.attempt(&operator, &node, |_| Err::<(), _>(error)).err(),
                None => Some(b.refuse(&operator, &node)),
            };
            if let (LowerError::Blocked, Some(reported)) = (&first, reported) {
                first = reported;
            }
        }
        first
    }

    /// Runs `targets`, and whatever they depend on that has not run.
    pub fn run(
        &mut self,
        b: &mut Builder,
        scope: &mut Scope,
        targets: impl IntoIterator<Item = NodeId>,
    ) -> Lowered<()> {
        for id in scope.graph.schedule(targets, |id| scope.find(id).is_some())? {
            self.findings.nodes_lowered += 1;
            if self.findings.nodes_lowered > MAX_NODES_LOWERED {
                let what = format!("calls and loops that expand to more than {MAX_NODES_LOWERED} operators");
                return Err(ConvertError::UnsupportedFeature(what).into());
            }
            let node = &scope.graph.nodes[id];
            let items: Vec<_> = node.inputs.iter().map(|&port| self.fetch(scope, port)).collect();
            let assignments = self.assignments;
            let lower = |b: &mut Builder| Ok(self.at(&node.name, |s| s.lower(b, scope, node, items.clone())));
            let outputs = b.attempt(&node.op, &node.name, lower)?;
            let outputs = outputs.map_err(|error| {
                let mut all = causes_of(&items);
                all.extend(self.fail(node, error));
                if self.serving && matches!(node.op.as_str(), "Assert" | "CheckNumerics") {
                    // An assertion's other inputs are only its message.
                    let of_message = &causes_of(items.iter().skip(1)) - &causes_of(items.first());
                    self.lost_effects.extend(&all - &of_message);
                }
                self.fail_resources(&items, &all, assignments);
                Rc::new(all)
            });
            scope.record(id, outputs);
        }
        Ok(())
    }

    /// Does `work` within the node or the function of this name.
    pub fn at<T>(&mut self, name: &str, work: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.site;
        self.site = BuildHasherDefault::<DefaultHasher>::new().hash_one((outer, name));
        let done = work(self);
        self.site = outer;
        done
    }

    /// A failed node might have changed any variable or table that it was given, so those fail too.
    fn fail_resources(&mut self, items: &[Item], causes: &Causes, assignments_before: usize) {
        let mut has_effects = self.assignments != assignments_before;
        for item in items {
            if let Item::Resource(name) | Item::Reference(name) = item {
                has_effects = true;
                if !self.serving {
                    self.resources
                        .insert(name.clone(), Resource::Fixed(Item::Refused(Rc::new(causes.clone()))));
                }
            }
        }
        if has_effects && self.serving {
            self.lost_effects.extend(causes);
        }
    }

    fn fail(&mut self, node: &Node, error: Option<LowerError>) -> Causes {
        let mut causes = std::mem::take(&mut self.blocked_by);
        if causes.is_empty() || !matches!(error, Some(LowerError::Blocked)) {
            let position = self.positions.entry(format!("{} {error:?}", node.op)).or_insert_with(|| {
                self.failures.push(Failure { operator: node.op.clone(), node: node.name.clone(), error });
                self.failures.len() - 1
            });
            causes.insert(*position);
        }
        causes
    }

    pub fn fetch(&mut self, scope: &Scope, port: Port) -> Item {
        match scope.find(port.node) {
            Some(Err(causes)) => Item::Refused(causes.clone()),
            Some(Ok(items)) if port.index < items.len() => items[port.index].clone(),
            _ => {
                let error = LowerError::Unsupported(format!("its output {} in use", port.index));
                Item::Refused(Rc::new(self.fail(&scope.graph.nodes[port.node], Some(error))))
            }
        }
    }

    /// An error of `None` means that the operator has no lowering.
    fn lower(
        &mut self,
        b: &mut Builder,
        scope: &Scope,
        node: &Node,
        items: Vec<Item>,
    ) -> Result<Vec<Item>, Option<LowerError>> {
        match &node.structure {
            Some(Structure::Forward) => return Ok(items.iter().take(1).cycle().take(2).cloned().collect()),
            Some(Structure::Branch(sides)) => return Ok(self.switched(b, scope, &items, sides)?),
            Some(Structure::Loop { variables, condition, next }) => {
                return Ok(self.framed(b, scope, items, variables, *condition, next)?);
            }
            None if self.library.has(&node.op) => return Ok(self.call(b, &node.op, &items)?),
            None => {}
        }
        let outputs = operators::find(&node.op).ok_or(None)?.apply(self, b, Op::new(node, items))?;
        // Only ranks are taken from these notes, as tools that edit a graph leave stale extents in them.
        if let Some(Setting::List(noted)) = node.setting("_output_shapes") {
            for (item, shape) in outputs.iter().zip(&noted.shapes) {
                if let Item::Tensor(value) = item {
                    know_rank(b, *value, shape.extents().map(|dims| dims.len()));
                }
            }
        }
        Ok(outputs)
    }

    /// Gives `LowerError::Blocked` if any of `items` is the result of a failure.
    pub fn require<'i>(&mut self, items: impl IntoIterator<Item = &'i Item>) -> Lowered<()> {
        let causes = causes_of(items);
        self.blocked_by.extend(&causes);
        if causes.is_empty() { Ok(()) } else { Err(LowerError::Blocked) }
    }

    pub fn tensor(&mut self, b: &mut Builder, item: &Item) -> Lowered {
        self.require([item])?;
        match (item, &self.model.checkpoint) {
            (Item::Tensor(value), _) => Ok(*value),
            (Item::Reference(name), _) => self.read_tensor(b, name),
            (Item::Saved { name, part }, Some((_, checkpoint))) => {
                Ok(b.constant(checkpoint.tensor(name, part)?))
            }
            (Item::Complex(_), _) => unsupported!("complex numbers"),
            _ => unsupported!("a list, a handle or a path in place of a tensor"),
        }
    }

    pub fn tensors<const COUNT: usize>(
        &mut self,
        b: &mut Builder,
        items: [&Item; COUNT],
    ) -> Lowered<[Value; COUNT]> {
        let mut values = [Value::ABSENT; COUNT];
        for (value, item) in values.iter_mut().zip(items) {
            *value = self.tensor(b, item)?;
        }
        Ok(values)
    }
}

/// Tells the builder a rank that it could not infer. If `x` was only scaled or shifted from another value,
/// that value has the same rank.
pub fn know_rank(b: &mut Builder, mut x: Value, rank: impl Into<Option<usize>>) {
    let Some(rank) = rank.into().filter(|&rank| rank <= MAX_RANK) else { return };
    while b.shape(x).is_none() {
        b.refine(x, &vec![None; rank]);
        let Some(node) = ELEMENTWISE.iter().chain(BROADCASTING).find_map(|op| b.made_by(x, op)) else {
            return;
        };
        let is_smaller = |input: Value| b.rank(input).is_ok_and(|own| own < rank);
        let mut others = node.inputs.iter().filter(|&&input| !is_smaller(input));
        let (Some(&only), None) = (others.next(), others.next()) else { return };
        x = only;
    }
}
