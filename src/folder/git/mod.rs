//! Git repositories. They sync as files, under rules that keep each replica's copy sound. Git itself is
//! never run.

mod errands;
mod index;
mod layout;
mod locks;
mod order;
mod packs;
mod pins;
mod refs;
mod rescue;

pub use errands::Errands;
pub use index::note_gist;
pub use layout::{Inside, Locator, Part, is_transient};
pub use locks::Locks;
pub use order::Order;
