//! An interactive flame graph, drawn by inferno.

use anyhow::Context;
use inferno::flamegraph::color::{Color, PaletteMap};
use inferno::flamegraph::{self, Options, TextTruncateDirection};

use super::stacks::Names;
use super::{folded, summary};
use crate::model::{FrameKind, Profile};

const MARKER_GREY: Color = Color { r: 190, g: 190, b: 190 };

pub(super) fn render(profile: &Profile) -> anyhow::Result<Vec<u8>> {
    let title = format!("{}, {}", summary::title(profile), summary::range(profile));
    let subtitle = summary::remarks(&profile.completeness).join(" | ");
    let names = folded::names(profile);
    let lines = folded::lines(profile, &names);
    if lines.is_empty() {
        return Ok(empty(&title, &subtitle).into_bytes());
    }

    let mut palette = palette(&names);
    let mut options = Options::default();
    options.title = title;
    options.subtitle = Some(subtitle);
    options.deterministic = true;
    options.palette_map = Some(&mut palette);
    options.text_truncate_direction = TextTruncateDirection::Right;
    // inferno sorts lines as strings, which puts `a::b` between `a` and `a;c` and so draws `a` in two
    // pieces. As a flame chart, it keeps our order, but reversed.
    options.flame_chart = true;

    let mut svg = Vec::new();
    flamegraph::from_lines(&mut options, lines.iter().rev().map(String::as_str), &mut svg)
        .context("cannot draw the flame graph")?;
    Ok(svg)
}

/// Blue for the kernel, green for Java and grey for markers. The rest keep inferno's reds and yellows.
fn palette(names: &Names) -> PaletteMap {
    let mut palette = PaletteMap::default();
    for (name, kind) in names.functions() {
        let shade = (crc32fast::hash(name.as_bytes()) % 60) as u8;
        let color = match kind {
            FrameKind::Native => continue,
            FrameKind::Marker => MARKER_GREY,
            FrameKind::Java => Color { r: 70 + shade, g: 190 + shade / 2, b: 80 + shade },
            FrameKind::Kernel => Color { r: 100 + shade, g: 160 + shade, b: 245 },
        };
        palette.insert(name, color);
    }
    palette
}

/// inferno takes a profile without samples for an error. No text here comes from a target.
fn empty(title: &str, subtitle: &str) -> String {
    format!(
        r#"<?xml version="1.0" standalone="no"?>
<svg xmlns="http://www.w3.org/2000/svg" width="1200" height="100" font-family="monospace" text-anchor="middle">
<rect width="100%" height="100%" fill="white"/>
<text id="title" x="50%" y="24" font-size="17">{title}</text>
<text id="subtitle" x="50%" y="48" font-size="12">{subtitle}</text>
<text x="50%" y="80" font-size="12">No samples.</text>
</svg>
"#
    )
}
