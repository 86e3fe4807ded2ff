//! Content that not every replica holds: who has it, when a copy may go, and how it travels on request.
//! `docs/requests.md` describes it. All that replicas tell each other about it is gossip.

mod cargo;
mod dropping;
pub mod drops;
mod errands;
pub mod holdings;
mod known;
mod marks;
mod omissions;
mod requesting;
pub mod requests;
pub mod routing;
#[cfg(test)]
mod sample;
mod shelf;
mod tend;
mod ways;

pub use cargo::{Freed, has_cargo_to_fetch};
pub use dropping::{Dropped, Refusal};
pub use errands::{Errands, note_departure};
pub use known::{Known, Live};
pub use marks::{Judge, Marks};
pub use omissions::Omissions;
pub use shelf::Shelf;
