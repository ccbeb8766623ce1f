//! How a standard ONNX graph rejects its inputs with a message.
//!
//! ONNX has no assertion. A check is therefore a `Gather` from a table of one element, whose index is out of
//! range when the check fails. Every runtime fails on that. The node's name holds the message.

const OPENING: &str = "[modelet.check: ";

/// What the name of a check's node must contain.
pub fn check_name(message: &str) -> String {
    format!("{OPENING}{}]", message.replace('[', "(").replace(']', ")"))
}

/// The message in a check's name, or in an error that quotes the name.
pub fn check_message(text: &str) -> Option<&str> {
    Some(text.split_once(OPENING)?.1.split_once(']')?.0)
}
