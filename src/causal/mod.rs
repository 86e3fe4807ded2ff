//! Who wrote what after seeing what: dots, version vectors and membership. No I/O.

mod dot;
mod lineage;
mod members;

pub use dot::{Author, Commit, Dot, MAX_HEADS, Vector, WriterId, is_replica_name};
pub use lineage::{Commits, Coverage, Lineage, Unconnected};
pub use members::{MAX_MEMBERS, Member, Members};
