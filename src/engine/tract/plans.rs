//! tract is fastest, and runs the most models, when a plan is made for concrete input shapes.

use std::collections::VecDeque;

use parking_lot::Mutex;
use tract_onnx::tract_hir::internal::*;

use crate::engine::contain;
use crate::onnx::Graph;

/// Each plan packs its own copy of the weights, so the cache is bounded by their size.
const CACHE_BYTES: usize = 64 << 20;
const FEWEST_PLANS: usize = 2;
const MOST_PLANS: usize = 32;

type Plan = Arc<TypedSimplePlan>;
type Shapes = Vec<Vec<usize>>;

pub(super) enum Plans {
    Fixed(Plan),
    /// Only the number of rows varies, and they are independent.
    Rows {
        one: Plan,
        /// Without it, rows run in turn.
        many: Option<Plan>,
        /// For inputs that differ in their rows, as one that is broadcast does.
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
        if guesses.len() == 1 && signature.state.is_empty() {
            return Ok(Self::Fixed(concrete_plan(model, first)?));
        }
        if profile.rows_are_independent && profile.row_elements.is_some() {
            // tract's convolutions are slower for each row in a batch than for one alone.
            let many = (!profile.convolves).then(|| any_rows_plan(model.clone(), first).ok()).flatten();
            let uneven = (first.len() > 1).then(|| ByShape::new(model.clone(), profile.weight_bytes));
            return Ok(Self::Rows { one: concrete_plan(model, first)?, many, uneven });
        }
        let plans = ByShape::new(model, profile.weight_bytes);
        let mut failures = Vec::new();
        for shapes in guesses {
            match plans.plan(shapes) {
                Ok(_) => return Ok(Self::ByShape(plans)),
                Err(error) => failures.push(error),
            }
        }
        // The guesses may merely not suit the model, if tract understands it with open extents.
        match contain(|| InferenceModel::clone(&plans.model).into_typed(), TractError::msg) {
            Ok(_) => Ok(Self::ByShape(plans)),
            Err(_) => Err(failures.swap_remove(0)),
        }
    }

    pub(super) fn run(&self, inputs: TVec<TValue>) -> TractResult<TVec<TValue>> {
        match self {
            Self::Fixed(plan) => plan.run(inputs),
            Self::ByShape(plans) => plans.run(inputs),
            Self::Rows { one, many, uneven } => {
                let rows = inputs[0].shape()[0];
                match (many, uneven) {
                    (_, Some(plans)) if inputs.iter().any(|input| input.shape()[0] != rows) => {
                        plans.run(inputs)
                    }
                    _ if rows == 1 => one.run(inputs),
                    (Some(many), _) => many.run(inputs),
                    (None, _) => row_by_row(one, &inputs, rows),
                }
            }
        }
    }
}

pub(super) struct ByShape {
    model: Box<InferenceModel>,
    recent: Recent<Shapes, Plan>,
}

impl ByShape {
    fn new(model: InferenceModel, weight_bytes: usize) -> Self {
        let capacity = (CACHE_BYTES / weight_bytes.max(1)).clamp(FEWEST_PLANS, MOST_PLANS);
        Self { model: Box::new(model), recent: Recent::new(capacity) }
    }

    fn plan(&self, shapes: Shapes) -> TractResult<Plan> {
        if let Some(plan) = self.recent.get(&shapes) {
            return Ok(plan);
        }
        let plan = concrete_plan(InferenceModel::clone(&self.model), &shapes)?;
        self.recent.insert(shapes, plan.clone());
        Ok(plan)
    }

    fn run(&self, inputs: TVec<TValue>) -> TractResult<TVec<TValue>> {
        self.plan(inputs.iter().map(|input| input.shape().to_vec()).collect())?.run(inputs)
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
    contain(|| model.into_optimized()?.into_runnable(), TractError::msg)
}

fn row_by_row(plan: &Plan, inputs: &[TValue], rows: usize) -> TractResult<TVec<TValue>> {
    ensure!(rows > 0, "the inputs have no rows");
    let row = |index| {
        inputs.iter().map(|input| Ok(input.slice(0, index, index + 1)?.into())).collect::<TractResult<_>>()
    };
    let answers = (0..rows).map(|index| plan.run(row(index)?)).collect::<TractResult<Vec<_>>>()?;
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
