//! The live requests on which a model in probation went wrong, until the loader has looked into them.
//!
//! Most will be rubbish that any model fails. So they are grouped by how they failed and what they look like,
//! and a flood of one sort displaces only its own.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::kept::{KeptRequest, Tensors};
use crate::model::agreement::is_finite;
use crate::model::{RunError, TaskOptions};
use crate::tensor::Tensor;

const MAX_SUSPECTS: usize = 128;
const MAX_CLEARED: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Symptom {
    /// An error, or an answer that is not finite.
    BadAnswer,
    /// The run was stopped, or has gone on for long.
    NoAnswer,
}

pub struct Suspects {
    input_names: Arc<[String]>,
    is_watching: AtomicBool,
    groups: Mutex<Groups>,
    under_way: Mutex<Vec<UnderWay>>,
}

struct UnderWay {
    inputs: Tensors,
    options: Option<Box<TaskOptions>>,
    began: Instant,
}

impl Suspects {
    pub(super) fn new(input_names: Arc<[String]>) -> Self {
        Self { input_names, is_watching: false.into(), groups: Mutex::default(), under_way: Mutex::default() }
    }

    pub fn start_watching(&self, max_bytes: usize) {
        *self.groups.lock() = Groups { max_bytes, ..Groups::default() };
        self.is_watching.store(true, Relaxed);
    }

    pub fn stop_watching(&self) {
        self.is_watching.store(false, Relaxed);
        *self.groups.lock() = Groups::default();
    }

    pub(super) fn note_answer(&self, inputs: &Tensors, options: Option<&TaskOptions>, outputs: &[Tensor]) {
        if self.is_watching.load(Relaxed) && !outputs.iter().all(is_finite) {
            let request = KeptRequest::new(&self.input_names, inputs, options);
            if !request.is_extreme() {
                self.add(request, Symptom::BadAnswer, "");
            }
        }
    }

    /// Does `run`, and notes its request if it fails. Meanwhile [`Self::note_runs_longer_than`] can see it.
    pub(super) fn note_run<T>(
        &self,
        inputs: &Tensors,
        options: Option<&TaskOptions>,
        run: impl FnOnce() -> Result<T, RunError>,
    ) -> Result<T, RunError> {
        if !self.is_watching.load(Relaxed) {
            return run();
        }
        let listed = UnderWay {
            inputs: inputs.clone(),
            options: options.cloned().map(Box::new),
            began: Instant::now(),
        };
        self.under_way.lock().push(listed);
        let outcome = run();
        self.under_way.lock().retain(|listed| !Arc::ptr_eq(&listed.inputs, inputs));
        let (symptom, error) = match &outcome {
            Err(RunError::Rejected(error) | RunError::Engine(error)) => (Symptom::BadAnswer, error.as_str()),
            Err(RunError::Stopped) => (Symptom::NoAnswer, ""),
            Ok(_) | Err(RunError::Input(_) | RunError::OutOfMemory(_)) => return outcome,
        };
        self.add(KeptRequest::new(&self.input_names, inputs, options), symptom, error);
        outcome
    }

    /// A hang must be found even while its caller is willing to wait.
    pub fn note_runs_longer_than(&self, limit: Duration) {
        let long: Vec<_> =
            self.under_way.lock().extract_if(.., |listed| listed.began.elapsed() > limit).collect();
        for UnderWay { inputs, options, .. } in long {
            self.add(KeptRequest::new(&self.input_names, &inputs, options.as_deref()), Symptom::NoAnswer, "");
        }
    }

    fn add(&self, request: KeptRequest, symptom: Symptom, error: &str) {
        let likeness = likeness(&request, error);
        if self.is_watching.load(Relaxed) {
            self.groups.lock().add((symptom, likeness), request);
        }
    }

    /// One from each group, then a second from each, and so on. They stay until they are dismissed.
    pub fn with(&self, symptom: Symptom) -> Vec<KeptRequest> {
        let groups = self.groups.lock();
        let alike = groups.members.iter().filter(|((own, _), _)| *own == symptom);
        let mut ranked: Vec<_> = alike.flat_map(|(_, members)| members.iter().enumerate()).collect();
        ranked.sort_by_key(|&(rank, _)| rank);
        ranked.into_iter().map(|(_, request)| request.clone()).collect()
    }

    pub fn dismiss(&self, request: &KeptRequest) {
        self.groups.lock().members.retain(|_, members| {
            members.retain(|member| member.fingerprint != request.fingerprint);
            !members.is_empty()
        });
    }

    /// Dismisses a request, and any identical one that comes later.
    pub fn dismiss_for_good(&self, request: &KeptRequest) {
        self.dismiss(request);
        let cleared = &mut self.groups.lock().cleared;
        if cleared.len() >= MAX_CLEARED {
            cleared.clear();
        }
        cleared.insert(request.fingerprint);
    }
}

/// The same for requests with the same error, the same shapes, and numbers of about the same size.
fn likeness(request: &KeptRequest, error: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    // An error may quote the request's numbers.
    error.bytes().filter(u8::is_ascii_alphabetic).for_each(|letter| hasher.write_u8(letter));
    request.shapes().for_each(|shape| shape.hash(&mut hasher));
    (request.largest_magnitude().log10() as i32).hash(&mut hasher);
    hasher.finish()
}

#[derive(Default)]
struct Groups {
    max_bytes: usize,
    members: HashMap<(Symptom, u64), Vec<KeptRequest>>,
    /// Fingerprints of requests that proved nothing.
    cleared: HashSet<u64>,
}

impl Groups {
    fn add(&mut self, group: (Symptom, u64), request: KeptRequest) {
        if self.cleared.contains(&request.fingerprint) {
            return;
        }
        let members = self.members.entry(group).or_default();
        if members.iter().any(|member| member.fingerprint == request.fingerprint) {
            return;
        }
        members.push(request);

        // A small request counts as its share of the bytes, so that one limit also bounds their number.
        let least = self.max_bytes / MAX_SUSPECTS;
        let size =
            |members: &[KeptRequest]| members.iter().map(|member| member.bytes.max(least)).sum::<usize>();
        // A lone request stays whatever its size, or a model that fails on large ones would never be caught.
        while self.members.values().map(|members| size(members)).sum::<usize>() > self.max_bytes
            && self.members.values().flatten().nth(1).is_some()
        {
            if let Some(largest) = self.members.values_mut().max_by_key(|members| size(members)) {
                largest.swap_remove(fastrand::usize(..largest.len()));
            }
            self.members.retain(|_, members| !members.is_empty());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_rubbish_is_bounded_and_leaves_room_for_another_failure() {
        let suspects = Suspects::new(Arc::from(["x".to_owned()]));
        suspects.start_watching(1 << 20);
        let real = KeptRequest::of(vec![1000.5]);
        suspects.add(real.clone(), Symptom::BadAnswer, "cannot reshape");
        for number in 1000..5000 {
            let error = format!("index {number} is out of range");
            suspects.add(KeptRequest::of(vec![number as f32]), Symptom::BadAnswer, &error);
        }
        let listed = suspects.with(Symptom::BadAnswer);
        assert_eq!(listed.len(), MAX_SUSPECTS);
        assert!(listed[..2].iter().any(|request| request.fingerprint == real.fingerprint));

        suspects.dismiss_for_good(&real);
        suspects.add(real, Symptom::BadAnswer, "cannot reshape");
        assert_eq!(suspects.with(Symptom::BadAnswer).len(), MAX_SUSPECTS - 1);
    }
}
