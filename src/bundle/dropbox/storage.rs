//! The objects in a drop box, through `object_store`, for threads that block.

use std::cell::Cell;
use std::error::Error as _;
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use object_store::aws::AmazonS3;
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::local::LocalFileSystem;
use object_store::path::Path as Key;
use object_store::{GetResultPayload, ObjectStore, ObjectStoreExt, WriteMultipart};
use tokio::runtime::{self, Runtime};

use super::name::{ObjectName, PREFIX};
use super::place::{Place, Settings};
use crate::bundle::{BundleError, Input, Volumes};
use crate::dag::printable;
use crate::error::{Doing, shown};
use crate::folder::Progress;
use crate::folder::sys::Dir;
use crate::session::Throttle;
use crate::{Error, Result};

/// The least that S3 takes. A smaller object is one request.
const PART_BYTES: usize = 5 << 20;
/// Parts wait in memory, and a directory takes any size.
const LOCAL_PART_BYTES: usize = 1 << 20;
const PARTS_AT_ONCE: usize = 2;
/// How soon a cancelled request is given up.
const POLL: Duration = Duration::from_millis(100);
/// How long an upload that has failed may take to give back its parts.
const ABORT_PATIENCE: Duration = Duration::from_secs(2);
/// How much of a server's own words is repeated.
const MAX_QUOTED: usize = 400;

enum Backend {
    /// With the device that it is on.
    Directory(LocalFileSystem, PathBuf, Option<u64>),
    Bucket(AmazonS3, Key),
}

pub struct Storage<'a> {
    backend: Backend,
    runtime: Runtime,
    progress: &'a Progress,
    throttle: &'a Throttle,
    /// Not counting retries.
    pub requests: Cell<u64>,
}

pub struct Object {
    pub name: ObjectName,
    pub size: u64,
    /// Unix milliseconds, as the storage has them. They only decide what is read first.
    pub modified: i64,
}

impl<'a> Storage<'a> {
    pub fn open(
        url: &str,
        settings: &Settings,
        progress: &'a Progress,
        throttle: &'a Throttle,
    ) -> Result<Self> {
        let backend = match Place::parse(url)? {
            Place::Directory(dir) if !dir.is_dir() => return Err(BundleError::NoBox(shown(&dir)).into()),
            Place::Directory(dir) => {
                let store = LocalFileSystem::new_with_prefix(&dir).map_err(|error| failure("open", error))?;
                let device = device_of(&dir);
                Backend::Directory(store.with_fsync(true), dir, device)
            }
            Place::Bucket { name, prefix } => Backend::Bucket(settings.client(&name)?, prefix),
        };
        let runtime =
            runtime::Builder::new_current_thread().enable_all().build().doing(|| "start a runtime")?;
        Ok(Self { backend, runtime, progress, throttle, requests: Cell::new(0) })
    }

    pub fn directory(&self) -> Option<&Path> {
        if let Backend::Directory(_, dir, _) = &self.backend { Some(dir) } else { None }
    }

    /// The bytes that can still be put in.
    pub fn room(&self) -> u64 {
        let space = self.directory().and_then(|dir| Dir::open(dir).ok()?.space().ok());
        space.map_or(u64::MAX, |space| space.available)
    }

    fn locate(&self, name: ObjectName) -> Result<(&dyn ObjectStore, Key)> {
        match &self.backend {
            // `object_store` would make the directory again, on the disk beneath the stick's mount point.
            Backend::Directory(_, dir, device) if device_of(dir) != *device => {
                Err(BundleError::BoxGone(shown(dir)).into())
            }
            Backend::Directory(store, ..) => Ok((store, name.to_string().into())),
            Backend::Bucket(store, prefix) => Ok((store, prefix.clone().join(name.to_string()))),
        }
    }

    /// Waits for `work`, unless the sync is cancelled first.
    fn wait<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        self.runtime.block_on(async {
            let mut work = pin!(work);
            loop {
                self.progress.check()?;
                if let Ok(done) = tokio::time::timeout(POLL, &mut work).await {
                    return Ok(done);
                }
            }
        })
    }

    fn request<T>(
        &self,
        action: &'static str,
        work: impl Future<Output = object_store::Result<T>>,
    ) -> Result<T> {
        self.requests.update(|requests| requests + 1);
        self.wait(work)?.map_err(|error| failure(action, error))
    }

    /// The objects that have names of our kind, oldest first. Nothing else in the box is ever touched.
    /// `is_own` says which drafts were left by an upload of ours that was killed.
    pub fn list(&self, is_own: impl Fn(ObjectName) -> bool) -> Result<Vec<Object>> {
        let mut objects = match &self.backend {
            Backend::Directory(_, dir, _) => {
                self.requests.update(|requests| requests + 1);
                list_directory(dir, is_own).doing(|| format!("list {}", shown(dir)))?
            }
            Backend::Bucket(store, prefix) => self.list_bucket(store, prefix)?,
        };
        objects.sort_by_key(|object| (object.modified, object.name));
        Ok(objects)
    }

    fn list_bucket(&self, store: &AmazonS3, prefix: &Key) -> Result<Vec<Object>> {
        let (start, mut objects, mut page_token) = (prefix.clone().join(PREFIX), Vec::new(), None);
        loop {
            let options =
                PaginatedListOptions { page_token, delimiter: Some("/".into()), ..Default::default() };
            let page = self.request("list", store.list_paginated(Some(start.as_ref()), options))?;
            objects.extend(page.result.objects.iter().filter_map(|meta| {
                let name = ObjectName::parse(meta.location.filename()?)?;
                Some(Object { name, size: meta.size, modified: meta.last_modified.timestamp_millis() })
            }));
            page_token = page.page_token;
            if page_token.is_none() {
                return Ok(objects);
            }
        }
    }

    /// `None` if someone has cleared it away since the listing.
    pub fn read(&self, name: ObjectName) -> Result<Option<Input<'_>>> {
        let (store, key) = self.locate(name)?;
        let found = match self.request("read from", async { unless_gone(store.get(&key).await) }) {
            Err(Error::Io { source, .. }) => return Err(BundleError::Unreadable(source.to_string()).into()),
            found => found?,
        };
        let input = |found: object_store::GetResult| match found.payload {
            GetResultPayload::File(file, _) if self.throttle.rate().is_none() => {
                Input::Files(Volumes::single(file, found.meta.size))
            }
            _ => Input::Stream(Box::new(Download {
                storage: self,
                stream: found.into_stream(),
                unread: Bytes::new(),
            })),
        };
        Ok(found.map(input))
    }

    pub fn write(&self, name: ObjectName) -> Upload<'_> {
        Upload { storage: self, name, first: Vec::new(), parts: None, bytes: 0 }
    }

    pub fn remove(&self, name: ObjectName) -> Result<()> {
        let (store, key) = self.locate(name)?;
        self.request("clear", async { unless_gone(store.delete(&key).await) }).map(drop)
    }
}

fn device_of(dir: &Path) -> Option<u64> {
    dir.metadata().ok().map(|it| it.dev())
}

/// The listing of `object_store` fails on the first name that it could not have made, and hides drafts.
fn list_directory(dir: &Path, is_own: impl Fn(ObjectName) -> bool) -> io::Result<Vec<Object>> {
    let mut objects = Vec::new();
    for entry in dir.read_dir()? {
        let entry = entry?;
        let (file_name, metadata) = (entry.file_name(), entry.metadata().ok().filter(|it| it.is_file()));
        let (Some(text), Some(metadata)) = (file_name.to_str(), metadata) else { continue };
        if let Some(name) = ObjectName::parse(text) {
            let modified = metadata.modified().ok().and_then(|time| jiff::Timestamp::try_from(time).ok());
            objects.push(Object {
                name,
                size: metadata.len(),
                modified: modified.map_or(0, |it| it.as_millisecond()),
            });
        } else if text.split_once('#').and_then(|(name, _)| ObjectName::parse(name)).is_some_and(&is_own) {
            let _ = std::fs::remove_file(entry.path());
        }
    }
    Ok(objects)
}

fn unless_gone<T>(result: object_store::Result<T>) -> object_store::Result<Option<T>> {
    match result {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        other => other.map(Some),
    }
}

/// The innermost cause says what happened. Those around it say where, at length.
fn failure(action: &'static str, error: object_store::Error) -> Error {
    let is_local = matches!(error, object_store::Error::Generic { store: "LocalFileSystem", .. });
    let cause = std::iter::successors(error.source(), |&cause| cause.source()).last().unwrap_or(&error);
    if let Some(source) = cause.downcast_ref::<io::Error>().filter(|_| is_local) {
        let source = io::Error::new(source.kind(), source.to_string());
        return Error::Io { action: format!("{action} the drop box"), source };
    }
    let words = cause.to_string();
    let tagged = |tag: &str| Some(words.split_once(&format!("<{tag}>"))?.1.split_once('<')?.0);
    let words = match tagged("Code").zip(tagged("Message")) {
        Some((code, message)) => &format!("{message} ({code})"),
        None => &words,
    };
    BundleError::Storage { action, reason: printable(&words.as_bytes()[..words.len().min(MAX_QUOTED)]) }
        .into()
}

struct Download<'a> {
    storage: &'a Storage<'a>,
    stream: BoxStream<'static, object_store::Result<Bytes>>,
    unread: Bytes,
}

impl Download<'_> {
    fn refill(&mut self) -> Result<()> {
        while self.unread.is_empty()
            && let Some(bytes) = self.storage.wait(self.stream.next())?
        {
            self.unread = bytes.map_err(|error| failure("read from", error))?;
            self.storage.throttle.await_receiving(self.unread.len(), self.storage.progress)?;
        }
        Ok(())
    }
}

impl Read for Download<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.refill().map_err(io::Error::other)?;
        (&mut self.unread).reader().read(buffer)
    }
}

/// An object appears whole at [`Self::finish`], or not at all.
pub struct Upload<'a> {
    storage: &'a Storage<'a>,
    name: ObjectName,
    /// Its bytes, until they are more than one part.
    first: Vec<u8>,
    parts: Option<WriteMultipart>,
    bytes: usize,
}

impl Upload<'_> {
    fn add(&mut self, bytes: &[u8]) -> Result<()> {
        let storage = self.storage;
        storage.throttle.await_sending(bytes.len(), storage.progress)?;
        self.bytes += bytes.len();
        let part_bytes = if storage.directory().is_some() { LOCAL_PART_BYTES } else { PART_BYTES };
        if self.parts.is_none() && self.bytes > part_bytes {
            let (store, key) = storage.locate(self.name)?;
            let begun = storage.request("write to", store.put_multipart(&key))?;
            self.parts = Some(WriteMultipart::new_with_chunk_size(begun, part_bytes));
        }
        let Some(parts) = &mut self.parts else {
            self.first.extend_from_slice(bytes);
            return Ok(());
        };
        let first = std::mem::take(&mut self.first);
        let sent = storage.wait(async {
            parts.put(first.into());
            parts.write(bytes);
            parts.wait_for_capacity(PARTS_AT_ONCE).await
        });
        sent?.map_err(|error| failure("write to", error))
    }

    pub fn finish(mut self) -> Result<()> {
        let (storage, (store, key)) = (self.storage, self.storage.locate(self.name)?);
        let Some(parts) = self.parts.take() else {
            return storage
                .request("write to", store.put(&key, std::mem::take(&mut self.first).into()))
                .map(drop);
        };
        if storage.directory().is_none() {
            storage.requests.update(|requests| requests + self.bytes.div_ceil(PART_BYTES) as u64);
        }
        storage.request("write to", parts.finish()).map(drop)
    }
}

impl Write for Upload<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.add(bytes).map(|()| bytes.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Upload<'_> {
    fn drop(&mut self) {
        if let Some(parts) = self.parts.take() {
            let _ = self
                .storage
                .runtime
                .block_on(async { tokio::time::timeout(ABORT_PATIENCE, parts.abort()).await });
        }
    }
}
