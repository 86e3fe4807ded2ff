//! Answering the peer. It takes no lock, so two replicas that sync with each other cannot deadlock.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_channel::Receiver;

use super::connection::Shared;
use super::message::{Message, Part, Want};
use super::offer::{Push, Served};
use crate::dag::Cbor;
use crate::folder::supply::{Provider, Request};
use crate::folder::{Folder, Progress};
use crate::store::View;
use crate::{Error, Result};

/// The peer's tasks carry the weight that they add to [`Shared::waiting`].
pub(super) enum Task {
    /// Serve this snapshot from now on.
    Serve(Arc<View>),
    /// Serve files from this folder from now on.
    Substitute(Arc<Folder>),
    Push(Push),
    Want(Want, u64),
    Request(Request, u64),
    /// The peer needs no more of the snapshot. An open view keeps the store from reusing pages.
    Release,
    /// Tell the peer that our scan is getting on.
    Beat,
    Stop,
}

impl<'a> From<&'a View> for Served<'a> {
    fn from(view: &'a View) -> Self {
        Self { ledger: &view.state.ledger, nodes: view, commits: view, posts: view }
    }
}

pub(super) fn provide(
    shared: &Shared,
    folder: &Folder,
    progress: &Progress,
    tasks: Receiver<Task>,
) -> Result<()> {
    let (mut files, mut substitute, mut ample) = (Provider::default(), None, false);
    let mut snapshot: Option<Arc<View>> = None;
    let mut send = |part: Part| {
        if let Part::Nodes(nodes) = &part {
            shared.nodes_sent.fetch_add(nodes.len() as u64, Relaxed);
        }
        shared.send(Message::Part(part).encode())
    };
    for task in tasks {
        let served =
            || snapshot.as_deref().map(Served::from).ok_or(Error::protocol("it asks for nodes out of turn"));
        match task {
            Task::Serve(view) => (snapshot, files) = (Some(view), Provider::default()),
            Task::Substitute(folder) => substitute = Some(folder),
            Task::Push(push) => served()?.push(&push, &mut send)?,
            Task::Want(want, weight) => {
                served()?.answer(&want, &mut send)?;
                shared.waiting.fetch_sub(weight, Relaxed);
            }
            Task::Request(request, weight) => {
                snapshot = None;
                let mut frame = Message::Answer.encode();
                let bytes = files.answer(substitute.as_deref().unwrap_or(folder), &request, &mut frame)?;
                shared.send(frame)?;
                if shared.has_ample_link() != ample {
                    ample = !ample;
                    shared.send(Message::Ample(ample).encode())?;
                }
                progress.advance(0, bytes);
                shared.waiting.fetch_sub(weight, Relaxed);
            }
            Task::Release => (snapshot, files) = (None, Provider::default()),
            Task::Beat => shared.send(Message::Expect(0).encode())?,
            Task::Stop => break,
        }
    }
    Ok(())
}
