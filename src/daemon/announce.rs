//! Answering on the local network for the folders that have discovery on.

use std::sync::Arc;
use std::thread;

use super::Daemon;
use crate::replica::identity::PublicId;
use crate::transport::discovery;

impl Daemon {
    /// If no folder has it on now, nothing is started and no port is opened.
    pub(super) fn announce(self: &Arc<Self>) {
        if self.discoverable().is_empty() {
            return;
        }
        let (daemon, address) = (Arc::downgrade(self), self.address());
        let served = move || daemon.upgrade().filter(|it| !it.is_stopping()).map(|it| it.discoverable());
        match thread::Builder::new().name("mdns".into()).spawn(move || discovery::announce(address, served)) {
            Ok(_) => tracing::info!("answering on the local network, by mDNS"),
            Err(error) => tracing::error!("cannot start a thread: {error}"),
        }
    }

    fn discoverable(&self) -> Vec<PublicId> {
        let replicas = self.folders.iter().map(|served| &served.replica);
        replicas.filter(|it| it.network().is_ok_and(|network| network.discovery)).map(|it| it.id()).collect()
    }
}
