//! Has inferno draw the frames that the page has in view.
//!
//! A frame is known here only by its number. The page adds its name as a text node, so nothing that a
//! target chose is ever parsed as markup.

use anyhow::Context;
use inferno::flamegraph::{self, Direction, Options};

use crate::api::error::ApiError;

// `scripts/outline.js` keeps within these two. So many frames just fit the limit on a request's body.
const MOST_FRAMES: usize = 6_000;
const MOST_ROWS: usize = 256;
/// inferno's record of a frame, and its markup, which is copied once.
const FRAME_BYTES: usize = 1000;
/// In pixels.
const ROW_HEIGHT: usize = 19;

/// Each frame's row and the weight that its callees leave uncovered. A frame comes before its callees.
pub(super) struct Outline(Vec<(usize, u32)>);

impl Outline {
    pub fn parse(json: &[u8]) -> Result<Self, ApiError> {
        let frames: Vec<(usize, u32)> = serde_json::from_slice(json).unwrap_or_default();
        let is_tree = frames.first().is_some_and(|first| first.0 == 0)
            && frames
                .windows(2)
                .all(|pair| pair[1].0 < MOST_ROWS && pair[1].0 <= pair[0].0.saturating_add(1));
        if !is_tree || frames.len() > MOST_FRAMES || frames.iter().all(|frame| frame.1 == 0) {
            return Err(ApiError::invalid(format!(
                "expected a tree of at most {MOST_FRAMES} frames in {MOST_ROWS} rows, as the page sends it: reload the page"
            )));
        }
        Ok(Self(frames))
    }

    /// The most memory that drawing takes. A frame's line repeats the numbers of all its callers.
    pub fn drawing_bytes(&self) -> usize {
        self.0.iter().map(|&(row, _)| FRAME_BYTES + row * ";6000".len()).sum()
    }

    /// An SVG with a group for each frame, whose title begins with the frame's number. Blocks.
    pub fn draw(&self) -> anyhow::Result<String> {
        let mut options = Options::default();
        options.direction = Direction::Inverted;
        options.frame_height = ROW_HEIGHT;
        options.min_width = 0.0;
        options.no_javascript = true;
        // As a flame chart, inferno keeps the order of the lines, but reversed.
        options.flame_chart = true;
        let mut svg = Vec::new();
        flamegraph::from_lines(&mut options, self.lines().iter().rev().map(String::as_str), &mut svg)?;

        // What precedes the frames has inline script and style, which the page's policy forbids.
        let svg = String::from_utf8(svg)?;
        let frames = &svg[svg.find(r#"<svg id="frames""#).context("inferno drew no frames")?..];
        Ok(format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" xmlns:fg="http://github.com/jonhoo/inferno">{frames}"#
        ))
    }

    /// Folded stacks. A frame's line follows those of its callees, which puts them at its left edge.
    fn lines(&self) -> Vec<String> {
        let (mut lines, mut stack) = (Vec::new(), String::new());
        // For each frame of `stack`, where its number begins, and its weight.
        let mut open: Vec<(usize, u32)> = Vec::new();
        for (number, &(row, weight)) in self.0.iter().chain([&(0, 0)]).enumerate() {
            for (start, weight) in open.drain(row..).rev() {
                if weight > 0 {
                    lines.push(format!("{} {weight}", &stack[1..]));
                }
                stack.truncate(start);
            }
            open.push((stack.len(), weight));
            stack += &format!(";{number}");
        }
        lines
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn callees_begin_at_the_left_edge_of_their_caller() {
        let svg = Outline::parse(b"[[0,10],[1,0],[2,60],[1,30]]").unwrap().draw().unwrap();
        let svg = roxmltree::Document::parse(&svg).unwrap();
        let place = |number: &str| {
            let is_its_title = |it: &roxmltree::Node| it.text().is_some_and(|text| text.starts_with(number));
            let rect = svg.descendants().find(is_its_title).unwrap().next_sibling_element().unwrap();
            ["x", "width"].map(|name| {
                let plain = rect.attributes().find(|it| it.name() == name && it.namespace().is_none());
                plain.unwrap().value().trim_end_matches('%').parse::<f64>().unwrap()
            })
        };
        assert_eq!(
            ["0 ", "1 ", "2 ", "3 "].map(place),
            [[0.0, 100.0], [0.0, 60.0], [0.0, 60.0], [60.0, 30.0]]
        );
        assert!(!svg.descendants().any(|it| it.has_tag_name("script") || it.has_tag_name("style")));
    }

    #[test]
    fn anything_but_a_small_tree_is_refused() {
        let deep: Vec<_> = (0..=MOST_ROWS).map(|row| (row, 1)).collect();
        let large = [deep, vec![(0, 1); MOST_FRAMES + 1]].map(|it| serde_json::to_string(&it).unwrap());
        let odd = ["", "[]", "[[0,0]]", "[[1,1]]", "[[0,1],[2,1]]", "[[0,-1]]", r#"[[0,"<a>"]]"#];
        for json in odd.into_iter().chain(large.iter().map(String::as_str)) {
            assert!(Outline::parse(json.as_bytes()).is_err(), "{json}");
        }
    }
}
