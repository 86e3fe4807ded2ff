//! Hashes, names, canonical CBOR and the way a file becomes chunks. No I/O.

pub mod cbor;
mod hash;
mod name;

pub use cbor::{Cbor, Invalid};
pub use hash::{Domain, Hash};
pub use name::{MAX_DEPTH, MAX_NAME, Name, RelPath, STATE_DIR, printable};
