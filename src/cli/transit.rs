//! What `status` says of content that is on its way, or nowhere.

use serde_json::{Map, Value, json};

use super::request::Listing;
use super::text::{self, count, size};
use crate::Result;
use crate::carry::Errands;
use crate::dag::RelPath;
use crate::folder::Work;
use crate::replica::Replica;

/// Without `-v`, only this many paths are named.
const NAMED: usize = 10;

pub struct Transit {
    /// Paths with a version that no known replica holds.
    pub unheld: Vec<RelPath>,
    dropping: Vec<RelPath>,
    requests: u64,
    /// The size of each file that is carried.
    cargo: Vec<u64>,
}

impl Transit {
    pub fn of(replica: &Replica, work: &Work<'_>) -> Result<Self> {
        work.expire_requests()?;
        let view = work.folder.store.view()?;
        Ok(Self {
            unheld: work.unheld()?,
            dropping: Errands::read(&view, &view.state)?.intents.into_iter().map(|it| it.top).collect(),
            requests: Listing::read(replica, &view)?.open.len() as u64,
            cargo: work.folder.stowed().iter().map(|file| file.bytes).collect(),
        })
    }

    pub fn add_to(&self, status: &mut Value) {
        let paths = |paths: &[RelPath]| {
            Value::from_iter(
                paths.iter().map(|it| text::with_path(Map::new().into(), "path", &it.to_bytes())),
            )
        };
        status["unheld"] = paths(&self.unheld);
        status["dropping"] = paths(&self.dropping);
        status["requests"] = self.requests.into();
        status["carrying"] = json!({ "files": self.cargo.len(), "bytes": self.cargo.iter().sum::<u64>() });
    }

    pub fn lines(&self, verbose: bool) -> Vec<String> {
        let mut lines = Vec::new();
        let mut list = |paths: &[RelPath], heading: String| {
            let named = if verbose { paths.len() } else { paths.len().min(NAMED) };
            lines.extend((named > 0).then_some(heading));
            lines.extend(paths[..named].iter().map(|path| format!("    {path}")));
            lines.extend(
                (named < paths.len()).then(|| format!("    and {} more; -v lists all", paths.len() - named)),
            );
        };
        list(
            &self.unheld,
            format!("  {} that no known replica holds:", count(self.unheld.len() as u64, "file")),
        );
        list(
            &self.dropping,
            "  waiting for a confirmed copy; after a sync, run `puente drop` again on:".into(),
        );
        if self.requests > 0 {
            lines.push(format!("  {} open; `puente request` lists them", count(self.requests, "request")));
        }
        if !self.cargo.is_empty() {
            let (files, bytes) = (count(self.cargo.len() as u64, "file"), size(self.cargo.iter().sum()));
            lines
                .push(format!("  carrying {files} ({bytes}) for others; `puente gc` frees what has arrived"));
        }
        lines
    }
}
