//! Calls, branches and loops, as functions or as TensorFlow 1's frames.

use std::rc::Rc;

use super::Lowering::{Items, One};
use super::Table;
use crate::convert::ConvertError;
use crate::convert::graph::{Builder, LoopPart, LowerError, Lowered, Value, invalid, unsupported};
use crate::convert::tensorflow::graph::{NodeId, Port};
use crate::convert::tensorflow::item::{Item, causes_of};
use crate::convert::tensorflow::op::Op;
use crate::convert::tensorflow::scope::Scope;
use crate::convert::tensorflow::session::Session;
use crate::tensor::{Data, DataType};

pub const OPERATORS: Table = &[
    ("Identity IdentityN PreventGradient Snapshot StopGradient", Items(pass_on)),
    ("PlaceholderWithDefault Print", Items(pass_on)),
    ("Assert", Items(assert)),
    ("CheckNumerics CheckNumericsV2", One(check_numerics)),
    (
        "DisableCopyOnRead NoOp PrintV2",
        Items(|_, _, op| {
            op.ignore(&["summarize", "output_stream", "end"]);
            Ok(Vec::new())
        }),
    ),
    ("Placeholder", One(|_, _| unsupported!("no value, as the signature does not feed it"))),
    (
        "PartitionedCall StatefulPartitionedCall",
        Items(|s, b, op| {
            op.ignore(&["Tout"]);
            s.call(b, op.function("f")?, &op.items)
        }),
    ),
    ("If StatelessIf", Items(conditional)),
    ("Case StatelessCase", Items(case)),
    ("StatelessWhile While", Items(while_loop)),
];

/// These are understood by `frames`, and have no lowering of their own.
pub const STRUCTURAL: &[&str] = &["Enter", "Exit", "LoopCond", "Merge", "NextIteration", "Switch"];

type LowerBranch<'f, 's> = dyn FnMut(&mut Session<'s>, &mut Builder, bool) -> Lowered<Vec<Item>> + 'f;
type LowerLoopPart<'f, 's> =
    dyn FnMut(&mut Session<'s>, &mut Builder, LoopPart, &[Item]) -> Lowered<Vec<Item>> + 'f;

fn pass_on(_: &mut Session, _: &mut Builder, op: &Op) -> Lowered<Vec<Item>> {
    op.ignore(&["message", "dtype", "shape", "first_n", "summarize"]);
    Ok(op.items.clone())
}

/// The inputs after the condition make up a message. Of those, only constant text is used.
fn assert(s: &mut Session, b: &mut Builder, op: &Op) -> Lowered<Vec<Item>> {
    const MAX_MESSAGE_CHARS: usize = 200;
    op.ignore(&["summarize"]);
    let Some((condition, parts)) = op.items.split_first() else { invalid!("it has no condition") };
    let holds = s.tensor(b, condition)?;
    let text = |part: &Item| match part {
        Item::Tensor(value) => match b.tensor(*value)?.data() {
            Data::Bytes(texts) => Some(String::from_utf8_lossy(texts.first()?).trim().to_owned()),
            _ => None,
        },
        _ => None,
    };
    let texts: Vec<_> = parts.iter().filter_map(text).filter(|text| !text.is_empty()).collect();
    let message: String = texts.join(" ").chars().take(MAX_MESSAGE_CHARS).collect();
    let problem = format!("an assertion failed{}{message}", if message.is_empty() { "" } else { ": " });
    if s.serving {
        b.require(holds, &problem)?;
    }
    Ok(Vec::new())
}

fn check_numerics(b: &mut Builder, op: &Op) -> Lowered {
    let x = op.input()?;
    let size = b.op("Abs", &[x])?;
    let is_finite = b.op_scalar("Less", size, f64::INFINITY)?;
    b.require(is_finite, &format!("a tensor holds NaN or an infinity: {}", op.text("message", "")?))?;
    Ok(x)
}

fn conditional(s: &mut Session, b: &mut Builder, op: &Op) -> Lowered<Vec<Item>> {
    op.ignore(&["Tout", "output_shapes"]);
    let Some((condition, arguments)) = op.items.split_first() else { invalid!("it has no condition") };
    let sides = [op.function("else_branch")?, op.function("then_branch")?];
    s.choose(b, condition, &mut |s, b, taken| s.call(b, sides[usize::from(taken)], arguments))
}

fn case(s: &mut Session, b: &mut Builder, op: &Op) -> Lowered<Vec<Item>> {
    /// Halves the range, which keeps the nesting shallow. An index out of range takes the last branch.
    fn among(
        s: &mut Session,
        b: &mut Builder,
        op: &Op,
        index: Value,
        range: (usize, usize),
    ) -> Lowered<Vec<Item>> {
        let (first, middle, end) = (range.0, range.0.midpoint(range.1), range.1);
        if first == middle {
            let branches = op.list("branches", |list| &list.functions)?;
            let Some(branch) = branches.get(first) else { invalid!("it has no branches") };
            return s.call(b, &branch.name, &op.items[1..]);
        }
        let (low, high) =
            (b.op_scalar("GreaterOrEqual", index, 0.0)?, b.op_scalar("Less", index, middle as f64)?);
        let is_early = Item::Tensor(b.op("And", &[low, high])?);
        s.choose(b, &is_early, &mut |s, b, early| {
            among(s, b, op, index, if early { (first, middle) } else { (middle, end) })
        })
    }
    op.ignore(&["Tout", "output_shapes"]);
    let Some(index) = op.items.first() else { invalid!("it has no index") };
    let index = s.tensor(b, index)?;
    among(s, b, op, index, (0, op.list("branches", |list| &list.functions)?.len()))
}

fn while_loop(s: &mut Session, b: &mut Builder, op: &Op) -> Lowered<Vec<Item>> {
    op.ignore(&["output_shapes"]);
    let (condition, body) = (op.function("cond")?, op.function("body")?);
    s.iterate(b, op.items.clone(), &mut |s, b, part, items| {
        s.call(b, if part == LoopPart::Body { body } else { condition }, items)
    })
}

impl<'s> Session<'s> {
    pub fn call(&mut self, b: &mut Builder, name: &str, arguments: &[Item]) -> Lowered<Vec<Item>> {
        let function = self.library.function(name)?;
        if arguments.len() != function.parameters {
            invalid!("{name:?} takes {} arguments, not {}", function.parameters, arguments.len());
        }
        let mut scope = Scope::new(&function.graph);
        for (parameter, argument) in arguments.iter().enumerate() {
            scope.feed(parameter.into(), argument.clone())?;
        }
        b.with_depth_limit(|b| self.at(name, |s| s.run(b, &mut scope, function.targets.iter().copied())))?;
        Ok(function.results.iter().map(|&port| self.fetch(&scope, port)).collect())
    }

    fn evaluate(&mut self, b: &mut Builder, mut scope: Scope, ports: &[Port]) -> Lowered<Vec<Item>> {
        b.with_depth_limit(|b| self.run(b, &mut scope, ports.iter().map(|port| port.node)))?;
        Ok(ports.iter().map(|&port| self.fetch(&scope, port)).collect())
    }

    pub fn switched(
        &mut self,
        b: &mut Builder,
        scope: &Scope,
        inputs: &[Item],
        sides: &[Vec<Port>; 2],
    ) -> Lowered<Vec<Item>> {
        self.choose(b, &inputs[0], &mut |s, b, taken| {
            s.evaluate(b, scope.inner(), &sides[usize::from(taken)])
        })
    }

    pub fn framed(
        &mut self,
        b: &mut Builder,
        scope: &Scope,
        first: Vec<Item>,
        variables: &[NodeId],
        condition: Port,
        next: &[Port],
    ) -> Lowered<Vec<Item>> {
        self.iterate(b, first, &mut |s, b, part, items| {
            let mut scope = scope.inner();
            for (&variable, item) in variables.iter().zip(items) {
                scope.feed(variable.into(), item.clone())?;
            }
            s.evaluate(b, scope, if part == LoopPart::Body { next } else { std::slice::from_ref(&condition) })
        })
    }

    fn as_condition(&mut self, b: &mut Builder, condition: &Item) -> Lowered {
        let condition = self.tensor(b, condition)?;
        // TensorFlow takes any other tensor to be true if it is not empty.
        if b.shape(condition).is_some_and(|shape| !shape.is_empty())
            || b.datatype(condition) == DataType::Bytes
        {
            unsupported!("a condition that is not a single number");
        }
        Ok(condition)
    }

    /// A result that fails on either side is left out, and the branch is lowered again without it.
    fn choose(
        &mut self,
        b: &mut Builder,
        condition: &Item,
        side: &mut LowerBranch<'_, 's>,
    ) -> Lowered<Vec<Item>> {
        let condition = match self.as_condition(b, condition) {
            Ok(condition) => condition,
            Err(error) => return self.survey(b, error, &mut |s, b, taken| side(s, b, taken)),
        };
        if let Some(known) = b.number(condition) {
            return side(self, b, known != 0.0);
        }
        self.refuse_while_loading()?;
        let mut layouts = None;
        loop {
            let mut shrunk = false;
            self.open_branches += 1;
            let chosen = b.branch(condition, &mut |b, taken| {
                let mut items = side(self, b, taken)?;
                self.read_all(b, &mut items)?;
                let layouts =
                    layouts.get_or_insert_with(|| items.iter().map(Item::layout).collect::<Vec<_>>());
                shrunk |= reconcile(layouts, &items)?;
                Ok(flatten(layouts, items))
            });
            self.open_branches -= 1;
            if !shrunk {
                return Ok(rebuild(&layouts.unwrap_or_default(), &chosen?));
            }
        }
    }

    /// A variable that fails in the body is left out, and the loop is lowered again without it.
    fn iterate(
        &mut self,
        b: &mut Builder,
        mut first: Vec<Item>,
        part: &mut LowerLoopPart<'_, 's>,
    ) -> Lowered<Vec<Item>> {
        self.refuse_while_loading()?;
        self.read_all(b, &mut first)?;
        let mut layouts: Vec<_> = first.iter().map(Item::layout).collect();
        loop {
            let (assignments, mut shrunk) = (self.assignments, false);
            let last = b.repeat(&flatten(&layouts, first.clone()), &mut |b, which, values| {
                let current = rebuild(&layouts, values);
                let mut items = part(self, b, which, &current)?;
                if which == LoopPart::Condition {
                    let [condition] = &items[..] else { invalid!("its condition must give one result") };
                    return self.as_condition(b, condition).map(|condition| vec![condition]).or_else(
                        |error| self.survey(b, error, &mut |s, b, _| part(s, b, LoopPart::Body, &current)),
                    );
                }
                self.read_all(b, &mut items)?;
                shrunk = reconcile(&mut layouts, &items)?;
                if shrunk { Err(LowerError::Blocked) } else { Ok(flatten(&layouts, items)) }
            });
            if !shrunk {
                return Ok(rebuild(&layouts, &last?));
            }
            // Iterations that were unrolled cannot be undone.
            if self.assignments != assignments {
                self.require(&layouts)?;
            }
        }
    }

    /// What is assigned at that time is taken to be assigned for certain.
    fn refuse_while_loading(&self) -> Lowered<()> {
        let unsupported = || {
            ConvertError::UnsupportedFeature(
                "a loop or an undecided branch that runs while it is loaded".into(),
            )
        };
        if self.serving { Ok(()) } else { Err(unsupported().into()) }
    }

    /// Looks into code that cannot be reached because of `error`, so that its failures are listed too.
    fn survey<T>(
        &mut self,
        b: &mut Builder,
        error: LowerError,
        side: &mut LowerBranch<'_, 's>,
    ) -> Lowered<T> {
        let mut all = std::mem::take(&mut self.blocked_by);
        for taken in [true, false] {
            all.extend(causes_of(&side(self, b, taken)?));
        }
        self.blocked_by.extend(all);
        Err(error)
    }

    fn read_all(&mut self, b: &mut Builder, items: &mut [Item]) -> Lowered<()> {
        for item in items.iter_mut().filter(|item| matches!(item, Item::Reference(_) | Item::Saved { .. })) {
            *item = Item::Tensor(self.tensor(b, item)?);
        }
        Ok(())
    }
}

/// Checks that `items` are laid out as expected, and says whether one more of them has failed.
fn reconcile(layouts: &mut [Item], items: &[Item]) -> Lowered<bool> {
    if layouts.len() != items.len() {
        invalid!("it gives {} results on one path and {} on another", layouts.len(), items.len());
    }
    let mut shrunk = false;
    for (layout, item) in layouts.iter_mut().zip(items) {
        let all = causes_of([&*layout, item]);
        if !all.is_empty() {
            shrunk |= !matches!(layout, Item::Refused(_));
            *layout = Item::Refused(Rc::new(all));
        } else if *layout != item.layout() {
            unsupported!("a result that is one list or variable on one path and a different one on another");
        }
    }
    Ok(shrunk)
}

fn flatten(layouts: &[Item], mut items: Vec<Item>) -> Vec<Value> {
    let kept = layouts.iter().zip(&mut items).filter(|(layout, _)| !matches!(layout, Item::Refused(_)));
    kept.flat_map(|(_, item)| item.carried()).map(|value| *value).collect()
}

fn rebuild(layouts: &[Item], values: &[Value]) -> Vec<Item> {
    let mut items = layouts.to_vec();
    items.iter_mut().flat_map(Item::carried).zip(values).for_each(|(slot, value)| *slot = *value);
    items
}
