//! The ways to reach a peer. Each yields a [`Stream`](crate::session::stream::Stream).
