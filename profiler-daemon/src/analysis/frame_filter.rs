//! Keeps or drops stacks by their frames, and leaves frames out.

use std::sync::Arc;

use super::name_pattern::{Match, NamePattern};
use super::select::retain_samples;
use crate::model::{Empty, Frame, FrameKind, Profile, QueryError, near_names};

/// Stands for a stack of which no frame is left.
const HIDDEN: &str = "[hidden]";

/// The parameters that are about frames. Stacks are chosen before any frame is left out, as in pprof.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FrameFilter {
    /// Only stacks with such a frame are kept.
    pub focus: Option<NamePattern>,
    /// Stacks with such a frame are dropped.
    pub ignore: Option<NamePattern>,
    /// Such frames are left out.
    pub hide: Option<NamePattern>,
    /// Unless it is empty, only frames of these kinds are left in, and markers.
    pub kinds: Vec<FrameKind>,
}

impl FrameFilter {
    /// Filters `profile`. The time of a frame that is left out goes to its caller. With `spares_focus`, the focus is
    /// never left out: a view of its callers needs it.
    pub fn apply(&self, profile: &mut Profile, spares_focus: bool) -> Result<(), QueryError> {
        if self.focus.is_some() || self.ignore.is_some() {
            self.choose_stacks(profile)?;
        }
        if self.hide.is_some() || !self.kinds.is_empty() {
            self.hide_frames(profile, self.focus.as_ref().filter(|_| spares_focus))?;
        }
        Ok(())
    }

    fn choose_stacks(&self, profile: &mut Profile) -> Result<(), QueryError> {
        let matching = |pattern: &NamePattern| -> Result<Vec<bool>, QueryError> {
            Ok(pattern
                .find_in(profile)?
                .iter()
                .map(|all| all.iter().any(|it| *it != Match::Nowhere))
                .collect())
        };
        let focused = self.focus.as_ref().map(matching).transpose()?;
        let ignored = self.ignore.as_ref().map(matching).transpose()?;
        let unmatched =
            self.focus.as_ref().filter(|_| focused.as_ref().is_some_and(|it| !it.contains(&true)));
        let near = unmatched.map(|focus| {
            let names = profile.frames.iter().flat_map(|frame| &*frame.functions).map(|it| &*it.name);
            near_names(&focus.as_str().replace(['^', '$', '\\'], ""), names)
        });

        let has = |frames: &Vec<bool>, stack: &[u32]| stack.iter().any(|&frame| frames[frame as usize]);
        let before = profile.total();
        retain_samples(
            profile,
            |sample| {
                focused.as_ref().is_none_or(|it| has(it, &sample.stack))
                    && !ignored.as_ref().is_some_and(|it| has(it, &sample.stack))
            },
            |_| near.map_or(Empty::AllIgnored, Empty::NoFrame),
        );
        profile.completeness.weight_filtered += before - profile.total();
        Ok(())
    }

    fn hide_frames(&self, profile: &mut Profile, spared: Option<&NamePattern>) -> Result<(), QueryError> {
        let spared = spared.map(|pattern| pattern.subjects_in(profile)).transpose()?;
        let matches = self.hide.as_ref().map(|pattern| pattern.find_in(profile)).transpose()?;
        let mut is_shown = Vec::with_capacity(profile.frames.len());
        for (index, frame) in profile.frames.iter_mut().enumerate() {
            let is_wanted =
                frame.kind == FrameKind::Marker || self.kinds.is_empty() || self.kinds.contains(&frame.kind);
            let hidden_kinds = &mut profile.completeness.kinds_hidden;
            if !is_wanted && !hidden_kinds.contains(&frame.kind) {
                hidden_kinds.push(frame.kind);
            }
            let is_left = |level: &usize| {
                spared.as_ref().is_some_and(|it| it[index][*level])
                    || (is_wanted && matches.as_ref().is_none_or(|it| it[index][*level] == Match::Nowhere))
            };
            let left = || (0..frame.functions.len()).filter(is_left);
            is_shown.push(left().next().is_some());
            if (1..frame.functions.len()).contains(&left().count()) {
                *frame = Arc::new(Frame {
                    functions: left().map(|level| frame.functions[level].clone()).collect(),
                    ..Frame::clone(frame)
                });
            }
        }
        profile.completeness.kinds_hidden.sort_by_key(|kind| kind.name());
        let nothing = profile.add_frame(Frame::plain(FrameKind::Marker, HIDDEN));
        for sample in &mut profile.samples {
            sample.stack.retain(|&frame| is_shown[frame as usize]);
            if sample.stack.is_empty() {
                sample.stack.push(nothing);
            }
        }
        profile.drop_unused_frames();
        Ok(())
    }
}
