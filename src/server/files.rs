//! What the config and traffic files mean to a running server.

use std::io;
use std::path::Path;
use std::sync::Arc;

use tokio::sync::watch::Sender;

use super::loader::wanted::{self, Author, Wanted};
use super::state::Server;
use super::watch::{self, Contents, Unreadable};
use crate::contract::TRAFFIC_OFF;

pub fn follow_config(
    config: &Path,
    overriding: Option<&Path>,
    author: Author,
    server: Arc<Server>,
    wanted: Sender<Wanted>,
) -> io::Result<()> {
    let folder = config.parent().unwrap_or(config).to_owned();
    let apply = move |base: &Contents, overriding: &Contents| {
        let (next, base_revision) = wanted::read(base, overriding, &folder, author);
        server.load_status.lock().base_revision = base_revision;
        wanted.send_if_modified(|current| std::mem::replace(current, next) != *current);
    };
    match overriding {
        Some(overriding) => watch::files([config.into(), overriding.into()], move |[base, overriding]| {
            apply(base, overriding)
        }),
        None => watch::files([config.into()], move |[base]| apply(base, &Err(Unreadable::Missing))),
    }
}

pub fn follow_traffic(file: &Path, server: Arc<Server>) -> io::Result<()> {
    watch::files([file.into()], move |[contents]| {
        let is_off = match contents {
            Ok(text) => text.trim().eq_ignore_ascii_case(TRAFFIC_OFF),
            Err(Unreadable::Missing) => false,
            Err(error) => return tracing::warn!(%error, "cannot read the traffic file, so nothing changes"),
        };
        if server
            .lifecycle
            .send_if_modified(|lifecycle| std::mem::replace(&mut lifecycle.traffic_off, is_off) != is_off)
        {
            tracing::info!("{}", if is_off { "out of traffic" } else { "back in traffic" });
        }
    })
}
