//! The exchange between two replicas, over any ordered byte stream.

mod compression;
pub mod frame;
pub mod stream;
