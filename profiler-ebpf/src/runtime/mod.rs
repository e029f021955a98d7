//! The list of runtimes that need something captured with their samples.

mod go;
mod hotspot;

use profiler_common::runtime::python::PythonWalker;
use profiler_common::runtime::ruby::RubyWalker;

/// Chooses the live parts of both stacks of a thread that switches between two.
pub use self::go::choose as choose_stacks;
/// Sends the frames that a thread keeps on the heap, as pages of its stack.
pub use self::hotspot::send_frozen as send_heap_frames;
use crate::interpreters::walker_programs;

walker_programs!(PythonWalker, python_frames, python_wait_frames);
walker_programs!(RubyWalker, ruby_frames, ruby_wait_frames);
