//! Which engine `auto` tries first. docs/performance.md has the measurements behind the rule.

use super::Kind;
use crate::contract::EngineChoice;
use crate::onnx::Profile;

/// What tabular models are made of.
#[rustfmt::skip]
const TABULAR: &[&str] = &[
    "Add", "ArgMax", "Cast", "Concat", "Constant", "Flatten", "Gemm", "Identity", "MatMul", "Mul", "Relu", "Reshape",
    "Sigmoid", "Softmax", "Sub", "Tanh", "ai.onnx.ml.ArrayFeatureExtractor", "ai.onnx.ml.LinearClassifier",
    "ai.onnx.ml.LinearRegressor", "ai.onnx.ml.Normalizer", "ai.onnx.ml.Scaler",
    "ai.onnx.ml.TreeEnsembleClassifier", "ai.onnx.ml.TreeEnsembleRegressor",
];
const SMALL_WEIGHT_BYTES: usize = 256 << 10;
const SMALL_ROW_ELEMENTS: usize = 4096;

/// The engines to try, in order.
pub fn candidates(choice: EngineChoice, profile: &Profile) -> &'static [Kind] {
    match choice {
        EngineChoice::Tract => &[Kind::Tract],
        EngineChoice::Onnxruntime => &[Kind::OnnxRuntime],
        EngineChoice::Auto if suits_tract(profile) => &[Kind::Tract, Kind::OnnxRuntime],
        EngineChoice::Auto => &[Kind::OnnxRuntime, Kind::Tract],
    }
}

/// On such models tract is as fast as ONNX Runtime, and not loading that library saves most of the server's
/// memory.
fn suits_tract(profile: &Profile) -> bool {
    profile.operators.keys().all(|name| TABULAR.contains(&name.as_str()))
        && profile.weight_bytes <= SMALL_WEIGHT_BYTES
        && profile.row_elements.is_some_and(|elements| elements <= SMALL_ROW_ELEMENTS)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn first(operator: &str, weight_bytes: usize, row_elements: Option<usize>) -> Kind {
        let operators = [("Relu".to_owned(), 1), (operator.to_owned(), 1)].into();
        candidates(
            EngineChoice::Auto,
            &Profile { operators, weight_bytes, row_elements, ..Profile::default() },
        )[0]
    }

    #[test]
    fn only_small_tabular_models_go_to_tract_first() {
        assert_eq!(first("Gemm", 30_000, Some(32)), Kind::Tract);
        assert_eq!(first("Conv", 30_000, Some(32)), Kind::OnnxRuntime);
        assert_eq!(first("Gemm", 30_000_000, Some(32)), Kind::OnnxRuntime);
        assert_eq!(first("Gemm", 30_000, None), Kind::OnnxRuntime);
    }
}
