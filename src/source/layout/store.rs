//! The layouts that a cached model has come with.
//!
//! Each is kept twice in the entry's `layouts` folder: under its digest, for a config that pins it, and under a
//! key for the address that last gave it. The folder exists only if the model has had a layout.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::model::layout::Layout;
use crate::source::error::Result;
use crate::source::{digest, disk};

/// What is known under one key.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Recorded {
    #[default]
    NoLayout,
    Layout(Layout),
    /// The model has had a layout, but not under this key.
    Unknown,
}

pub fn read(folder: &Path, key: &str) -> Recorded {
    if !folder.exists() {
        return Recorded::NoLayout;
    }
    // The key may come from another replica.
    digest::parse(key).ok().and_then(|key| disk::read_record(&folder.join(key))).unwrap_or(Recorded::Unknown)
}

pub fn write(folder: &Path, address_key: &str, layout: Option<&Layout>) -> Result<()> {
    let recorded = layout.cloned().map_or(Recorded::NoLayout, Recorded::Layout);
    for key in layout.map(Layout::digest).iter().map(String::as_str).chain([address_key]) {
        if read(folder, key) != recorded {
            disk::write_record(&folder.join(key), &recorded)?;
        }
    }
    Ok(())
}
