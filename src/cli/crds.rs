use std::io::{Write, stdout};

use super::Outcome;

/// Print the CustomResourceDefinitions.
#[derive(clap::Args)]
pub struct Args {
    /// Print only this one.
    #[arg(value_parser = ["modelservers", "modelreplicas"])]
    name: Option<String>,
}

pub fn run(args: Args) -> Outcome {
    for crd in crate::api::crds() {
        if args.name.as_ref().is_none_or(|name| *name == crd.spec.names.plural) {
            write!(stdout(), "---\n{}", serde_yaml::to_string(&crd)?)?;
        }
    }
    Ok(())
}
