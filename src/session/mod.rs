//! The exchange between two replicas, over any ordered byte stream.

pub mod stream;
