//! What a replay's findings mean for the new model, and how they are told.

use crate::contract::Replay;
use crate::model::agreement::{Agreement, percent};

#[derive(Default)]
pub struct Findings {
    /// Requests that both models answered.
    pub answered: usize,
    /// Those of them whose answers were compared, and how their rows agreed.
    pub compared: usize,
    pub agreement: Agreement,
    pub slowdown: f64,
    /// Requests that the new model does not take.
    pub other_inputs: usize,
    /// Requests that only the old model had the memory for.
    pub over_memory_limit: usize,
    pub is_stateful: bool,
}

/// What a model that may be served was compared on.
#[derive(Debug, PartialEq)]
pub enum Compared {
    Requests(String),
    Nothing { because: &'static str },
}

/// An error is the reason to refuse the model.
pub fn verdict(findings: &Findings, gates: &Replay) -> Result<Compared, String> {
    let &Findings { answered, compared, agreement, slowdown, .. } = findings;
    // A few such requests may fit once the old model has been freed.
    if findings.over_memory_limit > answered {
        return Err(format!(
            "the new model runs out of memory on {} recent requests that the old one answers; raise the memory limit",
            findings.over_memory_limit
        ));
    }
    let cannot_apply = |because: &str| {
        format!("the limits in `replay` cannot be applied, because {because}; remove them for this revision")
    };
    if answered == 0 {
        let because = match findings.other_inputs {
            0 => "no recent request could be run again",
            _ => "the new model takes other inputs",
        };
        let is_required = gates.has_gate() && !gates.allow_empty_sample;
        return if is_required { Err(cannot_apply(because)) } else { Ok(Compared::Nothing { because }) };
    }
    if compared == 0 && gates.min_agreement.is_some() && !gates.allow_empty_sample {
        return Err(cannot_apply("the two models have no output to compare"));
    }

    let summary = summary(findings);
    if let Some(least) = gates.min_agreement.filter(|&least| compared > 0 && !agreement.reaches(least)) {
        let (reached, least) = (percent(agreement.share()), percent(least));
        return Err(format!("the new model {summary}; {reached} is below `replay.minAgreement`, {least}"));
    }
    if let Some(most) = gates.max_slowdown.filter(|&most| slowdown > most) {
        return Err(format!("the new model {summary}; `replay.maxSlowdown` allows {most}"));
    }
    Ok(Compared::Requests(summary))
}

fn summary(findings: &Findings) -> String {
    let &Findings { answered, compared, agreement: Agreement { agreeing, rows }, slowdown, .. } = findings;
    let answers = match compared {
        0 => format!("answers {answered} recent requests, with no output to compare"),
        _ if rows == compared => format!("agrees on {agreeing} of {rows} recent requests"),
        1 => format!("agrees on {agreeing} of {rows} rows in 1 recent request"),
        _ => format!("agrees on {agreeing} of {rows} rows in {compared} recent requests"),
    };
    let state = if findings.is_stateful { ", each from the initial state" } else { "" };
    let decimals = if slowdown < 0.1 { 3 } else { 1 };
    format!("{answers}{state}; {slowdown:.decimals$} times as slow")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judged(min_agreement: Option<f64>, max_slowdown: Option<f64>) -> Result<Compared, String> {
        let agreement = Agreement { agreeing: 61, rows: 64 };
        let findings =
            Findings { answered: 64, compared: 64, agreement, slowdown: 1.12, ..Findings::default() };
        verdict(&findings, &Replay { min_agreement, max_slowdown, ..Replay::default() })
    }

    #[test]
    fn a_gate_is_met_at_its_limit_and_missed_beyond_it() {
        let summary = "agrees on 61 of 64 recent requests; 1.1 times as slow";
        assert_eq!(judged(Some(61.0 / 64.0), Some(1.12)), Ok(Compared::Requests(summary.to_owned())));
        assert!(
            judged(Some(0.96), None).unwrap_err().ends_with("95.31% is below `replay.minAgreement`, 96%")
        );
        assert!(judged(None, Some(1.1)).unwrap_err().contains("maxSlowdown"));
    }

    #[test]
    fn a_lack_of_memory_counts_only_when_it_is_the_rule() {
        let passes = |over_memory_limit| {
            verdict(&Findings { answered: 3, over_memory_limit, ..Findings::default() }, &Replay::default())
                .is_ok()
        };
        assert!(passes(3) && !passes(4));
    }
}
