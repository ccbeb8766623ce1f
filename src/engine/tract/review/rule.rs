//! What each kind of review looks for, and what it does then.

use serde::{Deserialize, Serialize};
use tract_onnx::tract_hir::internal::tract_ndarray::{ArrayD, Axis};
use tract_onnx::tract_hir::internal::*;

use crate::engine::EngineError;

/// tract quantizes through 32-bit integers, which overflow not far above this many steps.
const MOST_STEPS: f64 = 1e9;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Rule {
    /// Computes the result again if it or an operand is not finite.
    Recompute(Formula),
    /// Does the same for ArgMax and ArgMin.
    Position {
        axis: i64,
        of_largest: bool,
        takes_last: bool,
    },
    /// Corrects the scale that all-zero input gets from 0 to 1.
    ScaleNotZero,
    /// The index of one of the model's own checks must be zero.
    Check(String),
    /// The operands must be finite.
    Finite,
    /// tract takes any product with a constant zero to be zero.
    FiniteIfScaledByZero,
    /// tract starts the search for an extreme from a finite number, so it never finds an infinity.
    FiniteExtreme,
    /// A float must fit the integer type that it is cast to.
    InRange,
    /// The result must hold no infinity.
    NoInfinity,
    NoNan,
    /// The lowest integer must not be divided by -1.
    NoOverflow,
    /// A result must not come from no elements.
    NotEmpty,
    Quantizable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Formula {
    /// The result as it is, with NaN wherever the operand has it.
    KeepNan,
    Div,
    Max,
    Min,
    Mul,
    Pow,
    PRelu,
}

impl Formula {
    fn of(self, x: f64, y: f64) -> f64 {
        match self {
            Self::KeepNan | Self::Max | Self::Min if x.is_nan() || y.is_nan() => f64::NAN,
            Self::KeepNan => x,
            Self::PRelu if x >= 0.0 => x,
            Self::Mul | Self::PRelu => x * y,
            Self::Div => x / y,
            Self::Max => x.max(y),
            Self::Min => x.min(y),
            Self::Pow => x.powf(y),
        }
    }
}

impl Rule {
    /// Whether the rule could ever apply. If not, the review is left out and costs nothing.
    pub(super) fn is_needed(&self, result: &TypedFact, operands: &[&TypedFact]) -> bool {
        let takes_floats = operands.first().unwrap_or(&result).datum_type.is_float();
        let is_uniformly = |fact: &TypedFact, test: fn(f64) -> bool| {
            fact.uniform.as_ref().is_some_and(|value| value.cast_to_scalar::<f64>().is_ok_and(test))
        };
        match self {
            Self::Check(_) => true,
            Self::NoOverflow => {
                let may_be_minus_one =
                    |divisors: &Arc<Tensor>| any(divisors, |divisor| divisor == -1.0).unwrap_or(true);
                matches!(result.datum_type, DatumType::I32 | DatumType::I64)
                    && operands.get(1).and_then(|fact| fact.konst.as_ref()).is_none_or(may_be_minus_one)
            }
            _ if !takes_floats => false,
            // tract turns a quotient into a product with the reciprocal.
            Self::Recompute(Formula::Div | Formula::Mul) => {
                operands.iter().any(|fact| is_uniformly(fact, |x| x == 0.0 || x.is_infinite()))
            }
            Self::FiniteIfScaledByZero => operands.iter().any(|fact| is_uniformly(fact, |x| x == 0.0)),
            Self::InRange => result.datum_type.is_integer(),
            _ => true,
        }
    }

    /// Gives the corrected result, or `None` if the result is right as it is.
    pub(super) fn apply(
        &self,
        operator: &str,
        result: &Tensor,
        operands: &[TValue],
    ) -> TractResult<Option<Tensor>> {
        let in_operands = |test: fn(f64) -> bool| {
            operands.iter().try_fold(false, |found, operand| TractResult::Ok(found || any(operand, test)?))
        };
        let (is_ordinary, what) = match self {
            Self::Recompute(formula) => {
                let is_unusual = any_not_finite(operands)? || divides_by_zero(*formula, operands)?;
                return is_unusual.then(|| recomputed(*formula, result, operands)).transpose();
            }
            &Self::Position { axis, of_largest, takes_last } => {
                let again =
                    || positions(&operands[0], axis, of_largest, takes_last)?.into_shape(result.shape());
                return any_not_finite(operands)?.then(again).transpose();
            }
            Self::ScaleNotZero => {
                return any(result, |scale| scale == 0.0)?
                    .then(|| tensor0(1f32).into_shape(result.shape()))
                    .transpose();
            }
            Self::Check(message) if any(result, |index| index != 0.0)? => {
                bail!(EngineError::BadInput(message.clone()))
            }
            Self::Check(_) => return Ok(None),
            Self::Finite | Self::FiniteIfScaledByZero => (!any_not_finite(operands)?, "NaN or an infinity"),
            Self::FiniteExtreme => {
                let is_a_limit = |y: f64| [65504.0, f32::MAX.into(), f64::MAX].contains(&y.abs());
                let is_missed =
                    any(result, is_a_limit)? && (operands[0].len() == 0 || in_operands(f64::is_infinite)?);
                (!is_missed, "only infinities, or no elements")
            }
            Self::InRange => {
                let (given, cast) = (wide(&operands[0])?, wide(result)?);
                (given.iter().zip(&cast).all(|(x, y)| x.trunc() == *y), "a number that its type cannot hold")
            }
            Self::NoInfinity => (!any(result, f64::is_infinite)?, "an infinity"),
            Self::NoNan => (!in_operands(f64::is_nan)?, "NaN"),
            Self::NoOverflow if overflows(result, &operands[1])? => {
                bail!(EngineError::BadInput("dividing the lowest integer by -1 overflows".into()))
            }
            Self::NoOverflow => return Ok(None),
            Self::NotEmpty => (result.len() == 0 || operands[0].len() > 0, "no elements"),
            Self::Quantizable => {
                let finest = wide(&operands[1])?.fold(f64::INFINITY, |finest, scale| finest.min(scale.abs()));
                (!any(&operands[0], |x| x.is_nan() || x.abs() > finest * MOST_STEPS)?, "NaN or a huge number")
            }
        };
        if is_ordinary {
            return Ok(None);
        }
        let operator = if *self == Self::InRange { "Cast" } else { operator };
        bail!(EngineError::BadInput(format!(
            "{operator} was given {what}, for which tract has no right answer; change the inputs, or serve the \
             model on the engine onnxruntime"
        )))
    }
}

fn wide(tensor: &Tensor) -> TractResult<ArrayD<f64>> {
    Ok(tensor.cast_to::<f64>()?.to_plain_array_view::<f64>()?.to_owned())
}

fn any(tensor: &Tensor, test: impl Fn(f64) -> bool) -> TractResult<bool> {
    if tensor.datum_type() != DatumType::F32 {
        return Ok(wide(tensor)?.iter().copied().any(test));
    }
    // A fold has no early exit, so the compiler can use vector instructions.
    Ok(tensor.try_as_plain_ram()?.as_slice::<f32>()?.iter().fold(false, |found, &x| found | test(x.into())))
}

fn any_not_finite(operands: &[TValue]) -> TractResult<bool> {
    operands.iter().try_fold(false, |found, operand| Ok(found || any(operand, |x| !x.is_finite())?))
}

/// Zero divided by zero is NaN, though both are finite.
fn divides_by_zero(formula: Formula, operands: &[TValue]) -> TractResult<bool> {
    Ok(formula == Formula::Div && any(&operands[1], |divisor| divisor == 0.0)?)
}

fn recomputed(formula: Formula, result: &Tensor, operands: &[TValue]) -> TractResult<Tensor> {
    let (first, rest) = match formula {
        Formula::KeepNan => (result, operands),
        _ => (&*operands[0], &operands[1..]),
    };
    let mut all = wide(first)?.broadcast(result.shape()).context("its operands do not broadcast")?.to_owned();
    for operand in rest {
        all.zip_mut_with(&wide(operand)?, |x, &y| *x = formula.of(*x, y));
    }
    Ok(Tensor::from(all.as_standard_layout().into_owned()).cast_to_dt(result.datum_type())?.into_owned())
}

/// As in ONNX Runtime, NaN wins if it comes first, and is passed over anywhere else.
fn positions(x: &Tensor, axis: i64, of_largest: bool, takes_last: bool) -> TractResult<Tensor> {
    let axis = Axis(usize::try_from(if axis < 0 { axis + x.rank() as i64 } else { axis })?);
    let beats = |x: f64, best: f64| (takes_last && x == best) || if of_largest { x > best } else { x < best };
    let x = wide(x)?;
    let each = x.lanes(axis).into_iter().map(|lane| {
        let best = (0..).zip(lane).reduce(|best, next| if beats(*next.1, *best.1) { next } else { best });
        best.map_or(0i64, |(position, _)| position)
    });
    Ok(tensor1(&each.collect::<Vec<_>>()))
}

/// Only the lowest integer is its own quotient by -1, apart from zero.
fn overflows(quotients: &Tensor, divisors: &Tensor) -> TractResult<bool> {
    let lowest = if quotients.datum_type() == DatumType::I32 { i32::MIN.into() } else { i64::MIN };
    let (quotients, divisors) = (quotients.cast_to::<i64>()?, divisors.cast_to::<i64>()?);
    let (quotients, divisors) =
        (quotients.to_plain_array_view::<i64>()?, divisors.to_plain_array_view::<i64>()?);
    let divisors = divisors.broadcast(quotients.shape()).context("its operands do not broadcast")?;
    Ok(quotients.iter().zip(divisors).any(|(&quotient, &divisor)| (quotient, divisor) == (lowest, -1)))
}
