//! Shows how far each stage has come.

use std::io::{self, Write};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// A bar on standard error, or one line if that is not a terminal.
pub(super) fn stage(what: &str, steps: Option<usize>) -> ProgressBar {
    let (bar, template) = match steps {
        Some(steps) => (ProgressBar::new(steps as u64), "{msg} {wide_bar} {pos}/{len} {eta}"),
        None => (ProgressBar::no_length(), "{msg} {pos}"),
    };
    if bar.is_hidden() {
        // Progress that cannot be shown is no reason to stop.
        let _ = writeln!(io::stderr(), "{what}");
    }
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    bar.with_style(style).with_message(what.to_owned()).with_finish(ProgressFinish::AndClear)
}
