//! An interactive flame graph, drawn by inferno.

use anyhow::Context;
use inferno::flamegraph::color::{BackgroundColor, Color, PaletteMap};
use inferno::flamegraph::{self, Options, TextTruncateDirection};

use super::stacks::Names;
use super::{folded, summary};
use crate::model::{FrameKind, Profile, Unit};

const MARKER_GREY: Color = Color { r: 190, g: 190, b: 190 };
const WHITE: Color = Color { r: 255, g: 255, b: 255 };
/// The characters that fit across the 1200 pixels of a graph that is not stretched by a browser.
const SUBTITLE_WIDTH: usize = 165;

pub(super) fn render(profile: &Profile) -> anyhow::Result<Vec<u8>> {
    let title = format!("{}, {}", profile.kind.title, summary::range(profile.range));
    let subtitle = subtitle(profile);
    let names = folded::names(profile);
    let lines = folded::lines(profile, &names);
    if lines.is_empty() {
        return Ok(empty(&title, &subtitle).into_bytes());
    }

    let mut palette = palette(&names);
    let mut options = Options::default();
    options.title = title;
    options.subtitle = Some(subtitle);
    options.palette_map = Some(&mut palette);
    draw(options, profile.kind.unit, &lines)
}

/// Draws folded `lines`, of which those that share callers are next to each other.
pub(super) fn draw(mut options: Options<'_>, unit: Unit, lines: &[String]) -> anyhow::Result<Vec<u8>> {
    if unit != Unit::Nanoseconds {
        options.count_name = unit.plural().to_owned();
    }
    options.deterministic = true;
    options.bgcolors = Some(BackgroundColor::Flat(WHITE));
    options.text_truncate_direction = TextTruncateDirection::Right;
    // inferno sorts lines as strings, which puts `a::b` between `a` and `a;c` and so draws `a` in two
    // pieces. As a flame chart, it keeps our order, but reversed.
    options.flame_chart = true;

    let mut svg = Vec::new();
    flamegraph::from_lines(&mut options, lines.iter().rev().map(String::as_str), &mut svg)
        .context("cannot draw the flame graph")?;
    Ok(svg)
}

/// The completeness. If the line would not fit, it leaves the reasons for cut stacks to their grey frames.
fn subtitle(profile: &Profile) -> String {
    let mut remarks = summary::remarks(profile);
    // The line may be cut off, so what changes the graph's meaning comes first.
    remarks.sort_by_key(|remark| !["Code: ", "Empty: ", "Missing: "].iter().any(|it| remark.starts_with(it)));
    let whole = remarks.join(" | ");
    if whole.len() <= SUBTITLE_WIDTH {
        return whole;
    }
    let shortened = remarks.iter().map(|remark| remark.split_inclusive("%)").next().unwrap_or(remark));
    shortened.collect::<Vec<_>>().join(" | ")
}

/// Sand for processes, orange for native code, blue for the kernel, green for Java and grey for markers.
/// inferno's own colours run from a red too dark for its text to a yellow that passes for green.
fn palette(names: &Names) -> PaletteMap {
    let mut palette = PaletteMap::default();
    // The box under the processes has an empty name.
    for name in names.all().iter().map(String::as_str).chain([""]) {
        let shade = shade(name) / 2;
        palette.insert(name, Color { r: 212 + shade, g: 198 + shade, b: 170 + shade });
    }
    for (name, kind) in names.functions() {
        let shade = shade(name);
        let color = match kind {
            FrameKind::Native => Color { r: 250, g: 135 + shade * 3 / 2, b: 80 + shade / 2 },
            FrameKind::Marker => MARKER_GREY,
            FrameKind::Runtime(language) => (language.rgb)(shade / 2).into(),
            FrameKind::Kernel => Color { r: 100 + shade, g: 160 + shade, b: 245 },
        };
        palette.insert(name, color);
    }
    palette
}

/// Tells neighbours apart, and is the same for a name in every graph.
fn shade(name: &str) -> u8 {
    (crc32fast::hash(name.as_bytes()) % 60) as u8
}

/// inferno takes a profile without samples for an error.
pub(super) fn empty(title: &str, subtitle: &str) -> String {
    let subtitle = subtitle.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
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
