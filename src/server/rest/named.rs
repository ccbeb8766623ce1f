//! Routes whose body names the model, so that it must be read before the model can admit it.

use bytes::Bytes;
use http::request::Parts;

use super::{Format, Head, answer_body, with_provenance};
use crate::contract::TaskName;
use crate::server::budget::{Budget, Share};
use crate::server::error::{Result, invalid, quote_all};
use crate::server::offload::compute;
use crate::server::state::Server;
use crate::server::wire::body::Upload;
use crate::server::wire::http::Response;
use crate::server::wire::json::find_string;

pub trait ForOneTask: Format {
    const TASK: TaskName;
}

struct Arrived {
    model: String,
    bytes: Bytes,
    head: Head,
    share: Share,
}

pub async fn infer<F: ForOneTask>(
    server: &Server,
    arriving: &Budget,
    access: Result<()>,
    request: &Parts,
    body: &mut Upload,
) -> Response {
    let arrival = match access {
        Ok(()) => receive::<F>(server, arriving.share(), request, body).await,
        Err(error) => Err(error),
    };
    let Arrived { model, bytes, head, share } = match arrival {
        Ok(arrived) => arrived,
        Err(error) => {
            server.metrics.count_without_model(F::PROTOCOL, error.status());
            return F::refusal(&error);
        }
    };
    let (runner, provenance) = server.runner_and_provenance(&model, "", &Ok(()));
    let caller = &body.caller;
    let outcome = server.call(F::PROTOCOL, Ok(()), runner, move |mut ticket| async move {
        super::tasks::require(&ticket.runner, F::TASK)?;
        // Given back first, or the request would seem to compete with itself for memory.
        drop(share);
        ticket.share.hold(bytes.len())?;
        answer_body::<F>(ticket, bytes, head, &request.headers, caller).await
    });
    with_provenance::<F>(outcome.await, provenance)
}

async fn receive<F: ForOneTask>(
    server: &Server,
    mut share: Share,
    request: &Parts,
    body: &mut Upload,
) -> Result<Arrived> {
    let mut head = Head::of(F::PROTOCOL, request)?;
    let bytes = body.whole(&mut share).await?;
    let arrived = compute(head.is_heavy(&bytes), move || {
        let bytes = head.unpack(bytes, &mut share)?;
        let model = find_string(&bytes, "model")?.unwrap_or_default();
        Ok(Arrived { model, bytes, head, share })
    });
    let arrived = arrived.await?;
    Ok(Arrived { model: served_name(server, &arrived.model, F::TASK)?, ..arrived })
}

/// A caller may leave the name out where only one model has the task. It may also use the hub's whole name,
/// as it did with the server that this one replaces.
fn served_name(server: &Server, asked: &str, task: TaskName) -> Result<String> {
    let runners = server.runners();
    if !asked.is_empty() || runners.is_empty() {
        let short = asked.rsplit('/').next().unwrap_or(asked);
        let exact = runners.iter().find(|runner| runner.name == asked);
        let found = exact.or_else(|| runners.iter().find(|runner| runner.name.eq_ignore_ascii_case(short)));
        return Ok(found.map_or(asked, |runner| &runner.name).to_owned());
    }
    let with_task = runners.iter().filter(|runner| runner.task() == Some(task));
    match with_task.map(|runner| runner.name.as_str()).collect::<Vec<_>>()[..] {
        [] => Err(invalid!("this route needs a model with the `task` {task}, and this server has none")),
        [lone] => Ok(lone.to_owned()),
        ref several => Err(invalid!("`model` must name one of {}", quote_all(several.iter().copied()))),
    }
}
