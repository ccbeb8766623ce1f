use std::process::ExitCode;

fn main() -> ExitCode {
    modelet::cli::main()
}
