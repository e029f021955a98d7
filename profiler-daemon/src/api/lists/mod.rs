//! Requests for lists, whichever protocol brought them: as rows for a program, or as a table for a terminal.

mod sparkline;
mod table;
#[cfg(test)]
mod tests;
mod text;

use std::time::{Duration, SystemTime};

use super::backend::Backend;
use super::error::ApiError;
use super::params::Params;
use super::request::ListRequest;
use super::series::take_grouping;
use crate::budget::Budget;
use crate::model::{Filter, Listing, ProcessSummary, Series, Source, ThreadSummary};

/// With its heading, a table then fits a tall terminal.
const DEFAULT_TEXT_ROWS: usize = 40;

/// A list, ready for a protocol.
pub(super) struct Answer<T> {
    /// It has no rows if there is a text.
    pub listing: Listing<T>,
    pub text: Option<String>,
}

/// Makes an answer a protocol's reply.
pub(super) type Writer<T, Reply> = fn(&Budget, Answer<T>) -> Result<Reply, ApiError>;

/// The parameters `format` and `rows`.
#[derive(Clone, Copy)]
struct Layout {
    is_text: bool,
    rows: usize,
}

impl Layout {
    fn take(params: &mut Params) -> Result<Self, ApiError> {
        let is_text = |format: &str| match &*format.to_ascii_lowercase() {
            "json" => Ok(false),
            "text" => Ok(true),
            _ => Err("expected json or text".to_owned()),
        };
        let rows = |text: &str| {
            let rows = text.parse().ok().filter(|&rows: &usize| rows > 0);
            rows.ok_or_else(|| "expected a number of rows, a whole number from 1".to_owned())
        };
        let is_text = params.take("format", is_text)?.unwrap_or(false);
        let default = if is_text { DEFAULT_TEXT_ROWS } else { usize::MAX };
        Ok(Self { is_text, rows: params.take("rows", rows)?.unwrap_or(default) })
    }

    /// The first rows of `listing`, or the `table` of so many.
    fn answer<T>(
        self,
        mut listing: Listing<T>,
        table: impl FnOnce(&Listing<T>, usize) -> String,
    ) -> Answer<T> {
        let text = self.is_text.then(|| table(&listing, self.rows));
        listing.rows.truncate(if self.is_text { 0 } else { self.rows });
        Answer { listing, text }
    }
}

/// Gets the processes that `params` ask for, and makes them a reply with `write`.
pub(super) async fn processes<Reply: Send + 'static>(
    backend: &Backend,
    mut params: Params,
    write: Writer<ProcessSummary, Reply>,
) -> Result<Reply, ApiError> {
    let layout = Layout::take(&mut params)?;
    let request = ListRequest::parse(params, SystemTime::now())?;
    let answer = move |listing: Listing<ProcessSummary>| {
        let rest = listing.rows.iter().skip(layout.rows).map(|it| it.cpu);
        let unlisted = rest.chain(listing.unlisted).reduce(Duration::saturating_add);
        let mut answer = layout.answer(listing, text::processes);
        answer.listing.unlisted = unlisted;
        answer
    };
    backend.list(request, move |source, filter, when| source.processes(filter, when).map(answer), write).await
}

/// The same for threads.
pub(super) async fn threads<Reply: Send + 'static>(
    backend: &Backend,
    mut params: Params,
    write: Writer<ThreadSummary, Reply>,
) -> Result<Reply, ApiError> {
    let layout = Layout::take(&mut params)?;
    let request = ListRequest::parse_for_threads(params, SystemTime::now())?;
    let answer = move |listing| layout.answer(listing, text::threads);
    backend.list(request, move |source, filter, when| source.threads(filter, when).map(answer), write).await
}

/// The same for series.
pub(super) async fn series<Reply: Send + 'static>(
    backend: &Backend,
    mut params: Params,
    write: Writer<Series, Reply>,
) -> Result<Reply, ApiError> {
    let (grouping, layout) = (take_grouping(&mut params)?, Layout::take(&mut params)?);
    let request = ListRequest::parse(params, SystemTime::now())?;
    let ask = move |source: &(dyn Source + 'static), filter: &Filter, when| {
        let listing = source.series(filter, when, &grouping)?;
        Ok(layout.answer(listing, |listing, rows| text::series(listing, &grouping, rows)))
    };
    backend.list(request, ask, write).await
}
