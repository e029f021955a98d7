//! Pyroscope's query service over the Connect protocol, which is what Grafana's data source calls.
//! `docs/reference/api.md` is the manual.

mod codec;
mod flame_graph;
mod json;
mod labels;
mod missing;
mod profiles;
mod scope;
mod selector;

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, any};
use prost::Name;

use self::codec::Codec;
use self::missing::GapRecorder;
pub use self::selector::parse_selector;
use super::access::note_query;
use super::backend::Backend;
use super::error::ApiError;
use crate::budget::Budget;
use crate::model::Source;

/// Answers one kind of request. It may block.
type Method<Ask, Reply> = fn(&Budget, &dyn Source, Ask) -> Result<Reply, ApiError>;

pub(super) fn routes(backend: &Arc<Backend>) -> Router {
    let methods = [
        ("ProfileTypes", unary(labels::profile_types)),
        ("LabelNames", unary(labels::names)),
        ("LabelValues", unary(labels::values)),
        ("Series", unary(labels::sets)),
        ("GetProfileStats", unary(labels::stats)),
        ("SelectMergeStacktraces", unary(profiles::stack_traces)),
        ("SelectMergeProfile", unary(profiles::pprof)),
        ("SelectSeries", unary(profiles::series)),
        ("Diff", unary(profiles::difference)),
    ];
    let names: Vec<_> = methods.iter().map(|(name, _)| *name).collect();
    let sentence = format!("the daemon has no such method: it answers {}", names.join(", "));
    let other = any(async move || ApiError::unimplemented(sentence).for_connect());
    let add = |router: Router<_>, (name, method)| {
        router.route(&format!("/querier.v1.QuerierService/{name}"), method)
    };
    methods.into_iter().chain([("{method}", other)]).fold(Router::new(), add).with_state(backend.clone())
}

fn unary<Ask, Reply>(method: Method<Ask, Reply>) -> MethodRouter<Arc<Backend>>
where
    Ask: Name + Default + 'static,
    Reply: Name + 'static,
{
    any(move |State(backend): State<Arc<Backend>>, request: Request| async move {
        call(&backend, request, method).await.unwrap_or_else(ApiError::for_connect)
    })
}

async fn call<Ask, Reply>(
    backend: &Backend,
    request: Request,
    method: Method<Ask, Reply>,
) -> Result<Response, ApiError>
where
    Ask: Name + Default + 'static,
    Reply: Name + 'static,
{
    let (codec, ask): (Codec, Ask) = codec::read(request).await?;
    note_query(codec::to_json(&ask)?);
    let _place = backend.queries.claim()?;
    let source = GapRecorder::new(backend.source.for_client()?);
    let answer = move |budget: &Budget| {
        let reply = codec.reply(budget, method(budget, &source, ask)?)?;
        Ok((source.headers(), reply).into_response())
    };
    backend.workers.run(answer).await
}
