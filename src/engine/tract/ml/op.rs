//! One tract operator for everything that maps a row of features to a row of scores.

use std::fmt;

use tract_onnx::tract_hir::internal::*;

/// Fills the scores of each row, and returns the position of each row's label if there are labels.
type Score = dyn Fn(Batch) -> TractResult<Vec<usize>> + Send + Sync;

pub(super) struct Batch<'a> {
    features: &'a [f32],
    pub(super) width: usize,
    scores: &'a mut [f32],
    columns: usize,
}

impl<'a> Batch<'a> {
    pub(super) fn rows(self) -> impl Iterator<Item = (&'a [f32], &'a mut [f32])> {
        self.features.chunks_exact(self.width).zip(self.scores.chunks_exact_mut(self.columns))
    }
}

#[derive(Clone)]
pub(super) struct RowOp {
    name: &'static str,
    /// How many scores a row gets. `None` is one for each feature.
    columns: Option<usize>,
    labels: Option<Arc<Tensor>>,
    score: Arc<Score>,
}

impl RowOp {
    pub(super) fn new(
        name: &'static str,
        columns: Option<usize>,
        labels: Option<Tensor>,
        score: impl Fn(Batch) -> TractResult<Vec<usize>> + Send + Sync + 'static,
    ) -> Self {
        Self { name, columns, labels: labels.map(Arc::new), score: Arc::new(score) }
    }

    pub(super) fn built(self) -> (Box<dyn InferenceOp>, Vec<String>) {
        (expand(self), Vec::new())
    }
}

impl fmt::Debug for RowOp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

/// tract merges equal operators that read the same value.
impl PartialEq for RowOp {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.score, &other.score)
    }
}

impl Eq for RowOp {}

impl Op for RowOp {
    fn name(&self) -> StaticName {
        self.name.into()
    }

    op_as_typed_op!();
}

impl EvalOp for RowOp {
    op_out_of_plan!();

    fn eval(&self, _: &EvalContext, inputs: TVec<TValue>) -> TractResult<TVec<TValue>> {
        let &[rows, width] = inputs[0].shape() else { bail!("{} needs a matrix", self.name) };
        ensure!(width > 0, "{} was given no features", self.name);
        let columns = self.columns.unwrap_or(width);
        let mut scores = Tensor::zero::<f32>(&[rows, columns])?;
        let chosen = (self.score)(Batch {
            features: inputs[0].try_as_plain_ram()?.as_slice()?,
            width,
            scores: scores.try_as_plain_ram_mut()?.as_slice_mut()?,
            columns,
        })?;
        Ok(match &self.labels {
            None => tvec![scores.into()],
            Some(labels) if labels.datum_type() == DatumType::I64 => {
                tvec![pick::<i64>(labels, &chosen)?, scores.into()]
            }
            Some(labels) => tvec![pick::<String>(labels, &chosen)?, scores.into()],
        })
    }
}

fn pick<T: Datum>(labels: &Tensor, positions: &[usize]) -> TractResult<TValue> {
    let labels = labels.try_as_plain_ram()?.as_slice::<T>()?;
    let picked: Vec<T> = positions.iter().map(|&position| labels[position].clone()).collect();
    Ok(Tensor::from(tract_ndarray::Array1::from(picked)).into())
}

impl TypedOp for RowOp {
    as_op!();

    fn output_facts(&self, inputs: &[&TypedFact]) -> TractResult<TVec<TypedFact>> {
        let [rows, width] = &inputs[0].shape[..] else { bail!("{} needs a matrix", self.name) };
        let labels = self.labels.iter().map(|labels| labels.datum_type().fact([rows.clone()]));
        let columns = self.columns.map_or_else(|| width.clone(), TDim::from);
        Ok(labels.chain([f32::fact([rows.clone(), columns])]).collect())
    }
}

impl Expansion for RowOp {
    fn name(&self) -> StaticName {
        self.name.into()
    }

    fn nboutputs(&self) -> TractResult<usize> {
        Ok(1 + usize::from(self.labels.is_some()))
    }

    fn rules<'r, 'p: 'r, 's: 'r>(
        &'s self,
        solver: &mut Solver<'r>,
        inputs: &'p [TensorProxy],
        outputs: &'p [TensorProxy],
    ) -> InferenceResult {
        check_input_arity(inputs, 1)?;
        check_output_arity(outputs, Expansion::nboutputs(self)?)?;
        let (features, scores) = (&inputs[0], &outputs[outputs.len() - 1]);
        solver.given_2(&features.datum_type, &features.rank, |_, datum_type, rank| {
            ensure!((datum_type, rank) == (DatumType::F32, 2), "its features must be an FP32 matrix");
            Ok(())
        })?;
        solver.equals(&scores.datum_type, DatumType::F32)?;
        solver.equals(&scores.rank, 2)?;
        solver.equals(&scores.shape[0], &features.shape[0])?;
        match self.columns {
            Some(columns) => solver.equals(&scores.shape[1], columns.to_dim())?,
            None => solver.equals(&scores.shape[1], &features.shape[1])?,
        }
        if let Some(labels) = &self.labels {
            solver.equals(&outputs[0].datum_type, labels.datum_type())?;
            solver.equals(&outputs[0].rank, 1)?;
            solver.equals(&outputs[0].shape[0], &features.shape[0])?;
        }
        Ok(())
    }

    fn wire(&self, prefix: &str, model: &mut TypedModel, inputs: &[OutletId]) -> TractResult<TVec<OutletId>> {
        model.wire_node(prefix, self.clone(), inputs)
    }
}
