use clap::CommandFactory;
use clap_complete::Shell;

use super::{Command, Outcome};

/// Print a shell's completion script.
#[derive(clap::Args)]
pub struct Args {
    shell: Shell,
}

pub fn run(args: Args) -> Outcome {
    let mut script = Vec::new();
    // The generator panics if its writer fails, as a closed pipe does.
    clap_complete::generate(args.shell, &mut Command::command(), "modelet", &mut script);
    Ok(std::io::Write::write_all(&mut std::io::stdout(), &script)?)
}
