//! Answering on the local network for the folders that have discovery on.

use std::sync::Arc;
use std::thread;

use super::Daemon;
use crate::replica::identity::PublicId;
use crate::transport::discovery;

impl Daemon {
    /// It follows the settings, and has no port open while no folder has discovery on.
    pub(super) fn announce(self: &Arc<Self>) {
        let (daemon, address) = (Arc::downgrade(self), self.address());
        let served = move || daemon.upgrade().filter(|it| !it.is_stopping()).map(|it| it.discoverable());
        let announce = move || discovery::announce(address, served);
        if let Err(error) = thread::Builder::new().name("mdns".into()).spawn(announce) {
            tracing::error!("cannot start a thread: {error}");
        }
    }

    fn discoverable(&self) -> Vec<PublicId> {
        let replicas = self.folders.iter().map(|served| &served.replica);
        replicas.filter(|it| it.network().is_ok_and(|network| network.discovery)).map(|it| it.id()).collect()
    }
}
