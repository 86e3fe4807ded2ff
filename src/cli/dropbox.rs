//! `puente sync` with a drop box.

use std::ffi::OsString;
use std::path::Path;

use super::{Context, Failure, Stop};
use crate::bundle::dropbox::{DropBox, Settings, is_same};
use crate::replica::Replica;
use crate::session::{Options, Report};

/// If the box itself is among the peers that were `given`, it is for every peer.
pub fn sync(
    context: &Context<'_>,
    here: &Path,
    url: &str,
    given: &[OsString],
    options: &Options,
) -> Result<Report, Stop> {
    let replica = Replica::at(here)?;
    if replica.peers()?.iter().all(|peer| peer.disabled) {
        return Err(Failure::new("this replica has no peer to use a drop box with")
            .hint("run `puente id` on each other replica and `puente peer add NAME ID` here, and the other way round")
            .into());
    }
    let (held, settings) = (context.hold(&replica)?, &Settings::among(&context.console.variables));
    let for_all = given.iter().any(|word| word.to_str().is_some_and(|word| is_same(word, url)));
    let report = DropBox { url, settings, for_all }.sync(&held, options, context.progress)?;
    if options.dry_run {
        context.console.err("notice: a dry run does not list what would be left in a drop box");
    }
    Ok(report)
}
