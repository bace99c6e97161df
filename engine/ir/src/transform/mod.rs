//! The general actions that rules build passes and schedules from.
//!
//! Each drafts a value that equals its first argument, and changes nothing else. Each checks its own legality, and
//! an error means only that it does not apply. None holds a policy.

mod inline;
mod schedule;
mod tile;
mod wrap;

pub use inline::inline;
pub use schedule::{with_schedule, with_tiles};
pub use tile::{fuse, tile};
pub use wrap::{clone_into, wrap_dispatch, wrap_global};
