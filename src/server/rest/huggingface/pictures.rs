//! Finds the pictures' files in a request. Only the task looks inside them.

use std::convert::Infallible;

use bytes::Bytes;
use futures::FutureExt;

use crate::server::error::{ApiError, Result, invalid};
use crate::server::inference::request::Value;
use crate::server::rest::tasks::counted;
use crate::server::wire::element::decode_base64;
use crate::server::wire::json::Reader;
use crate::server::wire::nested::Room;

/// The names under which a form's field is a picture even though it has no file name.
const PICTURE_FIELDS: [&str; 4] = ["image", "file", "inputs", "data"];

pub fn read_file(file: &[u8]) -> Result<Vec<u8>> {
    refuse_address(file)?;
    match file {
        [] => Err(invalid!("the picture is empty; with curl, send it as --data-binary @FILE")),
        _ => Ok(file.to_vec()),
    }
}

/// Reads a string of base64, which may be a `data:` URL, as a browser makes it.
pub fn read_base64(reader: &mut Reader) -> Result<Vec<u8>> {
    let text = reader.string()?;
    refuse_address(text.as_bytes())?;
    let in_url = text.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,"));
    decode_base64(in_url.map_or(&text, |(_, digits)| digits))
        .map_err(|error| invalid!("a picture in `inputs` must be its file in base64: {error}"))
}

/// Fetching for callers would let them reach whatever the server can.
fn refuse_address(bytes: &[u8]) -> Result<()> {
    let scheme = bytes.iter().take(16).take_while(|byte| byte.is_ascii_alphanumeric()).count();
    if bytes[scheme..].starts_with(b"://") {
        return Err(invalid!("the server never fetches a URL; send the picture itself"));
    }
    Ok(())
}

/// Returns the files of a multipart form, and gives its other fields to `set`.
pub fn read_form(
    body: &[u8],
    boundary: &str,
    room: &mut Room,
    mut set: impl FnMut(&str, Value) -> Result<()>,
) -> Result<Vec<Vec<u8>>> {
    let whole = futures::stream::iter([Ok::<_, Infallible>(Bytes::copy_from_slice(body))]);
    let (mut form, mut files) = (multer::Multipart::new(whole, boundary), Vec::new());
    while let Some(field) = at_once(form.next_field())? {
        let name = field.name().unwrap_or_default().to_owned();
        let is_picture = field.file_name().is_some() || PICTURE_FIELDS.contains(&name.as_str());
        let content = at_once(field.bytes())?;
        if is_picture {
            files.push(counted(read_file(&content)?, room)?);
        } else {
            set(&name, Value::Text(String::from_utf8_lossy(&content)))?;
        }
    }
    if files.is_empty() {
        return Err(invalid!("the form has no file; with curl, send it as -F image=@FILE"));
    }
    Ok(files)
}

/// The whole form is in memory, so reading it never waits.
fn at_once<T>(reading: impl Future<Output = multer::Result<T>>) -> Result<T> {
    let outcome = reading.now_or_never().unwrap_or(Err(multer::Error::IncompleteStream));
    outcome.map_err(|error| ApiError::Invalid(format!("the multipart form is malformed: {error}")))
}
