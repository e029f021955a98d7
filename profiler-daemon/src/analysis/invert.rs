//! Turns stacks upside down, so that a graph shows the callers of each leaf.

use std::sync::Arc;

use hashbrown::HashMap;

use crate::model::{Frame, FrameKind, Profile};

/// Makes the leaves the roots. The name of a process, if it was the root, comes last.
pub fn invert(profile: &mut Profile) {
    for frame in profile.frames.iter_mut().filter(|frame| frame.functions.len() > 1) {
        Arc::make_mut(&mut Arc::make_mut(frame).functions).reverse();
    }
    let mut processes: HashMap<Arc<str>, u32> = HashMap::new();
    for sample in &mut profile.samples {
        sample.stack.reverse();
        if profile.has_process_roots {
            let process = processes.entry(Arc::clone(&sample.task.comm)).or_insert_with_key(|comm| {
                profile.frames.push(Arc::new(Frame::plain(FrameKind::Marker, Arc::clone(comm))));
                profile.frames.len() as u32 - 1
            });
            sample.stack.reserve_exact(1);
            sample.stack.push(*process);
        }
    }
    profile.has_process_roots = false;
}
