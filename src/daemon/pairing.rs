//! Redeeming a ticket: one message each way, on a connection where both keys are proved.

use std::thread;
use std::time::Duration;

use crossbeam_channel::RecvTimeoutError;
use jiff::Timestamp;

use super::message;
use crate::causal::is_replica_name;
use crate::dag::cbor::cbor_struct;
use crate::replica::Replica;
use crate::replica::identity::PublicId;
use crate::replica::ticket::Secret;
use crate::session::stream::Stream;
use crate::{Error, Result};

/// The caller is a stranger so far, and gets little memory and little time.
const MAX_MESSAGE: u32 = 256;
const PATIENCE: Duration = Duration::from_secs(10);

struct Application {
    secret: Secret,
    name: String,
}
cbor_struct!(Application { secret, name });

/// Shows a ticket's secret to the replica that made it. Returns whether it trusts us now.
pub fn redeem(mut stream: Stream, secret: &Secret, name: &str) -> Result<bool> {
    let application = Application { secret: secret.clone(), name: name.to_owned() };
    let sent = stream.sink.send(message::encode(&application));
    sent.and_then(|()| message::read(stream.source, MAX_MESSAGE)).map_err(Error::Disconnected)
}

/// Hears a caller's ticket, and trusts it if that is good. Returns its name in the peer list.
pub(super) fn admit(replica: &Replica, caller: PublicId, mut stream: Stream) -> Result<Option<String>> {
    let (heard, waiting) = crossbeam_channel::bounded::<()>(0);
    let cut = stream.cut.clone();
    thread::spawn(move || {
        if waiting.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout) {
            cut();
        }
    });
    let Application { secret, name } =
        message::read(&mut stream.source, MAX_MESSAGE).map_err(Error::Disconnected)?;
    drop(heard);
    if !is_replica_name(&name) {
        return Err(Error::protocol("a ticket came with a bad replica name"));
    }
    let admitted = replica.edit_peers(|peers| peers.admit(&secret, &name, caller, Timestamp::now()))?;
    stream.sink.send(message::encode(&admitted.is_some())).map_err(Error::Disconnected)?;
    Ok(admitted)
}
