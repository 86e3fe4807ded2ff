//! Syncing with no connection. A bundle is one side of a sync, written down: the writer's whole snapshot,
//! what it holds of that, and the content that its readers are not known to hold.
//!
//! What a replica knows of a reader only decides which content is left out. It may be wrong in any way,
//! and then a path stays pending until the reader's next bundle says so.

mod carrier;
pub mod dropbox;
mod due;
mod error;
mod ids;
mod known;
mod open;
mod outline;
mod pack;
pub mod record;
mod scraps;
mod seal;
mod shelf;
mod standing;
mod stock;
mod take;
mod volumes;
mod waiting;
mod write;

pub use carrier::{Carrier, Reader};
pub use error::BundleError;
pub use open::Opened;
pub use seal::Input;
pub use standing::{admit, carry, note_taken};
pub use take::Intake;
pub use volumes::{FAT32_FILE, VolumeWriter, Volumes, volume_path};
pub use write::Written;
