//! Times two models on the same tensors.

use std::time::{Duration, Instant};

use super::Result;
use crate::engine::Run;
use crate::model::Model;
use crate::tensor::Tensor;

const FEWEST_ROUNDS: usize = 3;
const MOST_ROUNDS: usize = 50;
const LONGEST: Duration = Duration::from_secs(3);

/// Each model's time for one call. They take turns, and the shortest round counts, so other work on the machine
/// harms neither.
pub fn time_per_call(models: [&Model; 2], calls: &[Vec<Tensor>]) -> Result<[Duration; 2]> {
    let (began, mut shortest) = (Instant::now(), [Duration::MAX; 2]);
    for _ in (0..MOST_ROUNDS).take_while(|&round| round < FEWEST_ROUNDS || began.elapsed() < LONGEST) {
        for (model, shortest) in models.iter().zip(&mut shortest) {
            let started = Instant::now();
            for inputs in calls {
                model.network().run(inputs, &Run::quick())?;
            }
            *shortest = started.elapsed().min(*shortest);
        }
    }
    Ok(shortest.map(|round| round / calls.len().max(1) as u32))
}
