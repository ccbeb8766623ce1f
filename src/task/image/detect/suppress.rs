//! Non-maximum suppression: of boxes that overlap, only the best stays.

use super::Candidate;

pub(super) struct Suppression {
    /// The largest intersection over union that two boxes may keep.
    pub max_overlap: f32,
    /// Whether a box also suppresses those of other classes.
    pub spans_classes: bool,
}

impl Suppression {
    pub fn apply(&self, best_first: Vec<Candidate>, most: usize) -> Vec<Candidate> {
        let mut kept: Vec<Candidate> = Vec::new();
        for candidate in best_first {
            if kept.len() == most {
                break;
            }
            let suppresses = |better: &Candidate| {
                (self.spans_classes || better.class == candidate.class)
                    && overlap(better.edges, candidate.edges) > self.max_overlap
            };
            if !kept.iter().any(suppresses) {
                kept.push(candidate);
            }
        }
        kept
    }
}

fn overlap(a: [f32; 4], b: [f32; 4]) -> f32 {
    let area = |[left, top, right, bottom]: [f32; 4]| (right - left).max(0.0) * (bottom - top).max(0.0);
    let shared = area([a[0].max(b[0]), a[1].max(b[1]), a[2].min(b[2]), a[3].min(b[3])]);
    shared / (area(a) + area(b) - shared).max(f32::MIN_POSITIVE)
}
