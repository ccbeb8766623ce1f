//! Keeps a library's panic from ending the process, or the thread that serves other requests.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

thread_local! {
    static IS_CONTAINED: Cell<bool> = const { Cell::new(false) };
}

/// Turns a panic into its message. Engines and decoders also panic on ordinary bad input, so nothing is printed.
pub fn catch<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let print = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !IS_CONTAINED.get() {
                print(panic);
            }
        }));
    });
    let was_contained = IS_CONTAINED.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    IS_CONTAINED.set(was_contained);
    outcome.map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
        text.unwrap_or("no reason given").to_owned()
    })
}

/// Turns an operator's panic into an error that does not read like a crash.
pub fn contain<T, E>(work: impl FnOnce() -> Result<T, E>, error: fn(String) -> E) -> Result<T, E> {
    catch(work).unwrap_or_else(|why| Err(error(format!("an operator failed: {why}"))))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_panic_becomes_an_error_with_its_message() {
        let outcome: Result<(), String> = super::contain(|| panic!("axis {} is missing", 3), String::from);
        assert_eq!(outcome.unwrap_err(), "an operator failed: axis 3 is missing");
    }
}
