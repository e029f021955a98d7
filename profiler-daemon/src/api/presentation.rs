//! The parameters that say how to show a profile.

use super::error::ApiError;
use super::params::Params;
use super::request::{parse_positive, parse_truth};
use crate::analysis::FrameFilter;
use crate::formats::{Format, Presentation};
use crate::model::FrameKind;
use crate::runtime::languages;

/// `default` is the format without `format`, unless a table is asked for.
pub(super) fn take_presentation(params: &mut Params, default: Format) -> Result<Presentation, ApiError> {
    let frames = FrameFilter {
        focus: params.take("focus", str::parse)?,
        ignore: params.take("ignore", str::parse)?,
        hide: params.take("hide", str::parse)?,
        kinds: params.take("frames", parse_kinds)?.unwrap_or_default(),
    };
    let (view, rows) =
        (params.take("view", str::parse)?, params.take("rows", |it| parse_positive(it, "a number of rows"))?);
    let is_table = view.is_some() || rows.is_some();
    let presentation = Presentation {
        format: params.take("format", str::parse)?.unwrap_or(if is_table { Format::Text } else { default }),
        group: params.take("group", str::parse)?,
        is_inverted: params.take("invert", parse_truth)?.unwrap_or(false),
        own: params.take("own", str::parse)?,
        rows: rows.map(|rows| rows as usize),
        frames,
        view,
    };
    if is_table && !presentation.format.has_tables() {
        return Err(ApiError::invalid(
            "`view` and `rows` are of tables: give `format=text` or `format=json`, or leave them out",
        ));
    }
    if let Some(view) =
        presentation.view.filter(|view| view.needs_focus() && presentation.frames.focus.is_none())
    {
        let name = view.name();
        return Err(ApiError::invalid(format!(
            "`view={name}` needs `focus`: give the function whose {name} are wanted"
        )));
    }
    Ok(presentation)
}

fn parse_kinds(text: &str) -> Result<Vec<FrameKind>, String> {
    let all =
        || [FrameKind::Native, FrameKind::Kernel].into_iter().chain(languages().map(FrameKind::Runtime));
    let kinds = text.split(',').map(|word| all().find(|kind| word.trim().eq_ignore_ascii_case(kind.name())));
    kinds.collect::<Option<_>>().ok_or_else(|| {
        format!(
            "expected some of {}, with commas between",
            Vec::from_iter(all().map(FrameKind::name)).join(", ")
        )
    })
}
