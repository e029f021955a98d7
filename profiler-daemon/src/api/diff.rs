//! `/diff`: compares two profiles.

use std::sync::Arc;

use axum::response::{AppendHeaders, IntoResponse, Response};

use super::backend::{Backend, Delivery};
use super::diff_request::{DiffRequest, SIDES};
use super::error::ApiError;
use super::file_name::{disposition, stem};
use super::rows::{coverage_headers, header_text};
use crate::analysis::{Comparison, Terms};
use crate::budget::Budget;
use crate::formats::{Format, Presentation, Product, RenderedDiff, describe_empty, render_diff};
use crate::model::{Completeness, Profile, QueryError, TimeRange};

/// A comparison in its format, and what each protocol states beside it.
pub(super) struct Compared {
    pub format: Format,
    pub rendered: RenderedDiff,
    /// Of the baseline, and of the new side.
    pub sides: [(TimeRange, Completeness); 2],
    /// The start of a name for its file.
    stem: String,
}

impl Compared {
    /// Compares two profiles, each with its presentation. `make_room` gets them once they are filtered. It blocks.
    pub fn new(
        [(mut base, base_presentation), (mut new, presentation)]: [(Profile, Presentation); 2],
        terms: Terms,
        delivery: Delivery,
        make_room: impl FnOnce(Product, &mut [&mut Profile]) -> Result<(), QueryError>,
    ) -> Result<Self, ApiError> {
        for (side, (profile, presentation)) in
            SIDES.into_iter().zip([(&mut base, &base_presentation), (&mut new, &presentation)])
        {
            presentation.filter(profile)?;
            if profile.samples.is_empty() {
                let reason = profile.completeness.empty.as_ref().map(describe_empty).unwrap_or_default();
                return Err(ApiError::not_found(format!("{side} has no samples ({reason})")));
            }
        }
        make_room(presentation.product_of_diff(delivery), &mut [&mut base, &mut new])?;
        let comparison = Comparison::new(base, new, terms)?;
        let sides = comparison.sides.each_ref().map(|side| (side.range, side.completeness.clone()));
        let rendered = render_diff(comparison, &presentation).map_err(ApiError::of_rendering)?;
        Ok(Self { format: presentation.format, rendered, sides, stem: String::new() })
    }
}

/// Two live sides are recorded at the same time.
pub(super) async fn answer(
    backend: &Arc<Backend>,
    request: DiffRequest,
    delivery: Delivery,
) -> Result<Compared, ApiError> {
    let DiffRequest { sides: [base, new], terms } = request;
    let stem = format!("diff-{}", stem(&new));
    let about = |side: usize| move |error: ApiError| error.about(SIDES[side]);
    let (base_job, job) = tokio::try_join!(
        async { backend.prepare(base.samples, &base.presentation).await.map_err(about(0)) },
        async { backend.prepare(new.samples, &new.presentation).await.map_err(about(1)) },
    )?;
    let compare = move |budget: &Budget| {
        let (base_profile, profile) =
            (base_job.run().map_err(about(0))?.profile, job.run().map_err(about(1))?.profile);
        Compared::new(
            [(base_profile, base.presentation), (profile, new.presentation)],
            terms,
            delivery,
            |product, profiles| product.make_room_for_all(budget, profiles),
        )
    };
    Ok(Compared { stem, ..backend.workers.run(compare).await? })
}

impl IntoResponse for Compared {
    fn into_response(self) -> Response {
        let [(_, base), (range, new)] = &self.sides;
        let mut headers = vec![
            ("x-profile-samples", new.samples.to_string()),
            ("x-profile-base-samples", base.samples.to_string()),
            ("x-profile-base-missing-ns", base.missing.total().as_nanos().to_string()),
        ];
        headers.extend(disposition(&self.stem, *range, self.format));
        headers.extend(
            self.rendered
                .verdict
                .map(|(word, why)| ("x-profile-verdict", header_text(&format!("{word}: {why}")))),
        );
        let coverage = coverage_headers(*range, &new.missing, None, &new.cpus_left_out);
        (
            [("content-type", self.format.content_type())],
            AppendHeaders(headers),
            coverage,
            self.rendered.bytes,
        )
            .into_response()
    }
}
