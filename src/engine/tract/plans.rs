//! tract is fastest, and runs the most models, when a plan is made for concrete input shapes.

use std::collections::VecDeque;

use parking_lot::Mutex;
use tract_onnx::tract_hir::internal::*;

use super::sizes::Sizes;
use super::steps;
use crate::engine::{Run, contain};
use crate::onnx::{Graph, Profile};

/// Each plan packs its own copy of the weights, so the cache is bounded by their size.
const CACHE_BYTES: usize = 64 << 20;
const FEWEST_PLANS: usize = 2;
const MOST_PLANS: usize = 32;

type Plan = Arc<steps::Runnable>;
type Shapes = Vec<Vec<usize>>;

pub(super) enum Plans {
    Fixed(Plan),
    /// Only the number of rows varies, and they are independent.
    Rows {
        one: Plan,
        /// A plan for any number of rows. Without one, rows run one at a time.
        many: Option<Plan>,
        /// For inputs with different numbers of rows, such as one row that is broadcast.
        uneven: Option<ByShape>,
    },
    ByShape(ByShape),
}

impl Plans {
    /// Fails unless some plan can be made, so that a model which tract cannot run is refused now.
    pub(super) fn new(model: InferenceModel, graph: Graph) -> TractResult<Self> {
        let profile = graph.profile();
        let Graph { signature, proto, .. } = graph;
        drop(proto);
        let guesses = signature.guessed_shapes();
        let first = &guesses[0];
        if guesses.len() == 1 && signature.state.is_empty() && signature.defaults.specs.is_empty() {
            return Ok(Self::Fixed(concrete_plan(model, first)?));
        }
        if profile.rows_are_independent && profile.row_elements.is_some() {
            // tract's convolutions are slower for each row in a batch than for one alone.
            let many = (!profile.convolves).then(|| any_rows_plan(model.clone(), first).ok()).flatten();
            let uneven = (first.len() > 1).then(|| ByShape::new(model.clone(), &profile));
            return Ok(Self::Rows { one: concrete_plan(model, first)?, many, uneven });
        }
        let plans = ByShape::new(model, &profile);
        let mut failures = Vec::new();
        for shapes in guesses {
            match plans.plan(shapes, &Run::for_load()) {
                Ok(_) => return Ok(Self::ByShape(plans)),
                Err(error) => failures.push(error),
            }
        }
        // If tract understands the model with its dynamic axes left open, only the guesses were wrong.
        match contain(|| InferenceModel::clone(&plans.model).into_typed(), TractError::msg) {
            Ok(_) => Ok(Self::ByShape(plans)),
            Err(_) => Err(failures.swap_remove(0)),
        }
    }

    pub(super) fn run(&self, inputs: TVec<TValue>, run: &Run) -> TractResult<TVec<TValue>> {
        match self {
            Self::Fixed(plan) => steps::run(plan, inputs, run),
            Self::ByShape(plans) => plans.run(inputs, run),
            Self::Rows { one, many, uneven } => {
                let rows = inputs[0].shape()[0];
                match (many, uneven) {
                    (_, Some(plans)) if inputs.iter().any(|input| input.shape()[0] != rows) => {
                        plans.run(inputs, run)
                    }
                    _ if rows == 1 => steps::run(one, inputs, run),
                    (Some(many), _) => steps::run(many, inputs, run),
                    (None, _) => row_by_row(one, &inputs, rows, run),
                }
            }
        }
    }
}

pub(super) struct ByShape {
    model: Box<InferenceModel>,
    recent: Recent<Shapes, Plan>,
    /// Present where the graph makes tensors from its inputs' shapes.
    sizes: Option<Sizes>,
    weight_bytes: usize,
}

impl ByShape {
    fn new(model: InferenceModel, profile: &Profile) -> Self {
        let capacity = (CACHE_BYTES / profile.weight_bytes.max(1)).clamp(FEWEST_PLANS, MOST_PLANS);
        let reads_shapes = ["Shape", "Size"].iter().any(|name| profile.operators.contains_key(*name));
        let sizes =
            reads_shapes.then(|| contain(|| Sizes::of(model.clone()), TractError::msg).ok()).flatten();
        Self {
            model: Box::new(model),
            recent: Recent::new(capacity),
            sizes,
            weight_bytes: profile.weight_bytes,
        }
    }

    fn plan(&self, shapes: Shapes, run: &Run) -> TractResult<Plan> {
        if let Some(plan) = self.recent.get(&shapes) {
            return Ok(plan);
        }
        let to_plan = || self.sizes.as_ref().map_or(0, |sizes| sizes.bytes_to_plan(&shapes));
        let _planning = run.reserve(|| to_plan().saturating_add(self.weight_bytes))?;
        let plan = concrete_plan(InferenceModel::clone(&self.model), &shapes)?;
        self.recent.insert(shapes, plan.clone());
        Ok(plan)
    }

    fn run(&self, inputs: TVec<TValue>, run: &Run) -> TractResult<TVec<TValue>> {
        let plan = self.plan(inputs.iter().map(|input| input.shape().to_vec()).collect(), run)?;
        steps::run(&plan, inputs, run)
    }
}

fn concrete_plan(model: InferenceModel, shapes: &Shapes) -> TractResult<Plan> {
    plan(model, shapes.iter().map(|shape| shape.iter().map(TDim::from).collect()))
}

fn any_rows_plan(model: InferenceModel, shapes: &Shapes) -> TractResult<Plan> {
    let rows = TDim::from(model.symbols.sym("modelet_rows"));
    let open =
        |shape: &Vec<usize>| std::iter::once(rows.clone()).chain(shape[1..].iter().map(TDim::from)).collect();
    plan(model, shapes.iter().map(open))
}

fn plan(mut model: InferenceModel, shapes: impl Iterator<Item = TVec<TDim>>) -> TractResult<Plan> {
    for (index, shape) in shapes.enumerate() {
        let fact = model.input_fact(index)?.clone().with_shape(shape);
        model.set_input_fact(index, fact)?;
    }
    contain(|| model.into_optimized()?.into_runnable(), TractError::msg).map(steps::Runnable::new)
}

fn row_by_row(plan: &Plan, inputs: &[TValue], rows: usize, run: &Run) -> TractResult<TVec<TValue>> {
    ensure!(rows > 0, "the inputs have no rows");
    let row = |index| {
        inputs.iter().map(|input| Ok(input.slice(0, index, index + 1)?.into())).collect::<TractResult<_>>()
    };
    let answers =
        (0..rows).map(|index| steps::run(plan, row(index)?, run)).collect::<TractResult<Vec<_>>>()?;
    let _joined = run.reserve(|| rows * steps::bytes_in(&answers[0]))?;
    let joined = |output: usize| {
        let parts: Vec<&Tensor> = answers.iter().map(|answer| &*answer[output]).collect();
        Ok(Tensor::stack_tensors(0, &parts)?.into())
    };
    (0..answers[0].len()).map(joined).collect()
}

/// The entries that were used last, newest first.
struct Recent<K, V> {
    capacity: usize,
    entries: Mutex<VecDeque<(K, V)>>,
}

impl<K: PartialEq, V: Clone> Recent<K, V> {
    fn new(capacity: usize) -> Self {
        Self { capacity, entries: Mutex::default() }
    }

    fn get(&self, key: &K) -> Option<V> {
        let mut entries = self.entries.lock();
        let position = entries.iter().position(|(known, _)| known == key)?;
        let entry = entries.remove(position)?;
        let value = entry.1.clone();
        entries.push_front(entry);
        Some(value)
    }

    fn insert(&self, key: K, value: V) {
        let mut entries = self.entries.lock();
        entries.retain(|(known, _)| *known != key);
        entries.truncate(self.capacity - 1);
        entries.push_front((key, value));
    }
}

#[cfg(test)]
mod tests {
    use super::Recent;

    #[test]
    fn the_plan_that_was_used_least_recently_makes_room() {
        let recent = Recent::new(2);
        recent.insert('a', 1);
        recent.insert('b', 2);
        recent.get(&'a');
        recent.insert('c', 3);
        assert_eq!(['a', 'b', 'c'].map(|key| recent.get(&key)), [Some(1), None, Some(3)]);
    }
}
