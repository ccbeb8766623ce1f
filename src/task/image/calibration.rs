//! TFLite's score calibration: a sigmoid for each class, which makes their scores comparable.

use crate::convert::ScoreCalibration;
use crate::task::scores::sigmoid;

#[derive(Clone)]
pub(super) struct Calibration {
    transform: fn(f32) -> f32,
    default_score: f32,
    /// Each class's scale, slope and offset, and the lowest score to which they apply.
    classes: Vec<Option<[f32; 4]>>,
}

impl Calibration {
    pub fn new(stated: &ScoreCalibration) -> Result<Self, String> {
        fn logarithm(score: f32) -> f32 {
            score.max(1e-16).ln()
        }
        let transform: fn(f32) -> f32 = match stated.transformation {
            0 => |score| score,
            1 => logarithm,
            2 => |score| logarithm(score) - logarithm(1.0 - score),
            other => return Err(format!("its scores are calibrated in an unknown way, number {other}")),
        };
        let class = |line: &str| {
            let numbers: Result<Vec<f32>, _> = line.split(',').map(|number| number.trim().parse()).collect();
            match numbers.as_deref() {
                _ if line.trim().is_empty() => Ok(None),
                Ok(&[scale, slope, offset]) => Ok(Some([scale, slope, offset, f32::MIN])),
                Ok(&[scale, slope, offset, lowest]) => Ok(Some([scale, slope, offset, lowest])),
                _ => Err(format!("its score calibration has the line {line:?}, which is not 3 or 4 numbers")),
            }
        };
        let classes: Vec<_> =
            String::from_utf8_lossy(&stated.parameters).lines().map(class).collect::<Result<_, _>>()?;
        if classes.is_empty() {
            return Err("its score calibration has no parameters".to_owned());
        }
        Ok(Self { transform, default_score: stated.default_score, classes })
    }

    pub fn apply(&self, class: usize, score: f32) -> f32 {
        match self.classes.get(class) {
            Some(&Some([scale, slope, offset, lowest])) if score >= lowest => {
                scale * sigmoid(slope * (self.transform)(score) + offset)
            }
            _ => self.default_score,
        }
    }
}
