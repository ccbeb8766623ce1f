//! Finding and loading the shared library, once, and only when a model needs it.

use std::env::consts::DLL_SUFFIX;
use std::path::PathBuf;
use std::sync::OnceLock;

use ort::environment::Environment;
use ort::logging::LogLevel;

const USAGE_REPORTS_OFF: &str = "ORT_DISABLE_TELEMETRY";

/// Microsoft's builds of the library report usage unless this variable is set before they load. The
/// switch in their API comes too late.
///
/// # Safety
/// No other thread may be running, since this writes to the environment.
pub unsafe fn disable_usage_reports() {
    // SAFETY: the caller promises that nothing else can be reading the environment.
    unsafe { std::env::set_var(USAGE_REPORTS_OFF, "1") }
}

pub(super) fn environment() -> Result<&'static Environment, String> {
    static LOADED: OnceLock<Result<Environment, String>> = OnceLock::new();
    LOADED.get_or_init(load).as_ref().map_err(String::clone)
}

fn load() -> Result<Environment, String> {
    if std::env::var_os(USAGE_REPORTS_OFF).is_none_or(|value| value != "1") {
        return Err(format!("its library is loaded only with {USAGE_REPORTS_OFF}=1"));
    }
    let builder = ort::init_from(find()?).map_err(|error| error.to_string())?;
    let environment = builder.with_name("modelet").with_telemetry(false).build();
    let environment = environment.map_err(|error| error.to_string())?;
    // Every error also reaches us as a value; the library's own lines would break JSON logs.
    environment.set_log_level(LogLevel::Fatal);
    super::allocator::register(&environment).map_err(|error| error.to_string())?;
    Ok(environment)
}

fn find() -> Result<PathBuf, String> {
    if let Some(path) = std::env::var_os("ORT_DYLIB_PATH").filter(|path| !path.is_empty()) {
        return std::path::absolute(path).map_err(|error| format!("ORT_DYLIB_PATH: {error}"));
    }
    let name = format!("libonnxruntime{DLL_SUFFIX}");
    let binary = std::env::current_exe().unwrap_or_default();
    let beside = binary.with_file_name(&name);
    let in_lib = binary.with_file_name("..").join("lib").join(&name);
    [beside, in_lib].into_iter().find(|path| path.is_absolute() && path.exists()).ok_or_else(|| {
        format!("{name} is not beside the modelet binary or in ../lib; put it there, or set ORT_DYLIB_PATH")
    })
}
