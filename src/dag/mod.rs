//! Hashes, names, canonical CBOR and the way a file becomes chunks. No I/O.

pub mod cbor;
pub mod chunker;
pub mod delta;
pub mod digest;
mod hash;
mod name;
pub mod ranges;
pub mod recipe;
#[cfg(test)]
pub(crate) mod samples;

pub use cbor::{Cbor, Invalid};
pub use digest::{Digest, Source, digest, digest_bytes};
pub use hash::{Domain, Hash};
pub use name::{MAX_DEPTH, MAX_NAME, MAX_PATH, Name, RelPath, STATE_DIR, printable};
pub use recipe::{Chunk, Descent, Lists, MAX_FILE_SIZE, Recipe};
