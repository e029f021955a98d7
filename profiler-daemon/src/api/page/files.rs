//! The files of `page/`, built into the program.

/// What `/` serves, once the table of profile types is filled in.
pub(super) const INDEX: &str = include_str!("../../../page/index.html");

/// A file that the page loads.
pub(super) struct File {
    pub route: &'static str,
    pub text: &'static str,
}

macro_rules! files {
    ($($path:literal,)*) => {
        &[$(File { route: concat!("/page/", $path), text: include_str!(concat!("../../../page/", $path)) }),*]
    };
}

pub(super) const ALL: &[File] = files![
    "icon.svg",
    "scripts/api.js",
    "scripts/banner.js",
    "scripts/callers.js",
    "scripts/catalog.js",
    "scripts/chips.js",
    "scripts/chooser.js",
    "scripts/columns.js",
    "scripts/connection.js",
    "scripts/dom.js",
    "scripts/downloads.js",
    "scripts/drawing.js",
    "scripts/flame.js",
    "scripts/focus.js",
    "scripts/format.js",
    "scripts/functions.js",
    "scripts/keys.js",
    "scripts/latest.js",
    "scripts/lines.js",
    "scripts/main.js",
    "scripts/matches.js",
    "scripts/notice.js",
    "scripts/outline.js",
    "scripts/paint.js",
    "scripts/palette.js",
    "scripts/parameters.js",
    "scripts/present.js",
    "scripts/profiles.js",
    "scripts/recorder.js",
    "scripts/redraw.js",
    "scripts/search.js",
    "scripts/series.js",
    "scripts/summary.js",
    "scripts/table.js",
    "scripts/thread.js",
    "scripts/threads.js",
    "scripts/timeline.js",
    "scripts/toolbar.js",
    "scripts/tooltip.js",
    "scripts/tree.js",
    "scripts/types.js",
    "scripts/view.js",
    "styles/controls.css",
    "styles/graphs.css",
    "styles/layout.css",
    "styles/lists.css",
    "styles/theme.css",
];

impl File {
    pub fn content_type(&self) -> &'static str {
        match self.route.rsplit('.').next() {
            Some("js") => "text/javascript; charset=utf-8",
            Some("css") => "text/css; charset=utf-8",
            _ => "image/svg+xml",
        }
    }
}
