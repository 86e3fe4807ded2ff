//! `puente request`

use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::roster::Roster;
use super::text::{self, count, local_time};
use super::whereis::{check_files, locate_tops};
use super::{Context, Exit, Failure, Outcome, naming, retire};
use crate::Result;
use crate::carry::requests::{MAX_HOPS, Open, Request};
use crate::carry::routing::Routing;
use crate::carry::{Errands, Known, Shelf};
use crate::dag::RelPath;
use crate::folder::{Work, random, sys};
use crate::replica::Replica;
use crate::store::View;

/// Across a continent by hand, and still a bound on how far content is copied in vain.
const DEFAULT_HOPS: u16 = 8;

/// Ask for files that no peer has, or send files to a replica that is no peer
///
/// The request spreads with the next syncs and bundles. Replicas on the way carry the content in their
/// .puente, whether or not they want it, until the destination has it. With no PATH, lists the open requests.
#[derive(clap::Args)]
pub struct Args {
    /// Files, or directories of them; with --cancel, also the ids of requests
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Send them to this replica [default: fetch them to this one]
    #[arg(long, value_name = "NAME", requires = "paths")]
    to: Option<String>,
    /// The only replicas that may carry them, in order from this one outwards
    #[arg(long, visible_alias = "via", value_name = "NAME,...", value_delimiter = ',', requires = "paths")]
    route: Vec<String>,
    /// How many hops from here the request reaches [default: 8]
    #[arg(long, value_name = "N", requires = "paths", value_parser = clap::value_parser!(u16).range(1..=MAX_HOPS.into()))]
    hops: Option<u16>,
    /// Give it up after this long if no sync or bundle has taken it from here
    #[arg(long, value_name = "TIME", default_value = "30d", value_parser = text::duration)]
    expire: Duration,
    /// List the open requests that reach this replica
    #[arg(long, conflicts_with = "paths")]
    list: bool,
    /// End these requests, on every replica
    #[arg(long, requires = "paths", conflicts_with_all = ["to", "route", "hops", "expire"])]
    cancel: bool,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

/// The open requests that reach a replica.
pub struct Listing {
    pub open: Vec<Open>,
    errands: Errands,
    roster: Roster,
}

impl Args {
    pub fn run(self, context: &Context<'_>) -> Outcome {
        let (replica, tops) = locate_tops(context, &self.paths)?;
        let listing = context.work(&*context.hold(&replica)?, |work| {
            work.expire_requests()?;
            let list = || Listing::read(&replica, &work.folder.store.view()?);
            if self.cancel {
                let named = list()?.only(&self.named(context, &replica, &list()?.open)?);
                work.cancel_requests(&Vec::from_iter(named.open.iter().map(|it| it.request.id)))?;
                Ok(named)
            } else if tops.is_empty() {
                Ok(list()?)
            } else {
                self.open(&replica, work, &tops).and_then(|ids| Ok(list()?.only(&ids)))
            }
        })?;
        if self.json {
            context
                .console
                .json(&json!({ if self.cancel { "cancelled" } else { "requests" }: listing.to_json() }));
            return Ok(Exit::Done);
        }
        let requests = count(listing.open.len() as u64, "request");
        context.console.out(match (tops.is_empty(), listing.open.is_empty()) {
            _ if self.cancel => format!("Cancelled {requests}; the next syncs or bundles tell the others."),
            (true, true) => "No open requests.".into(),
            (true, false) => format!("{requests} open:"),
            (false, true) => "Nothing to request: it is all here.".into(),
            (false, false) => format!("Made {requests}, to go out with the next sync or bundle:"),
        });
        listing.lines().iter().for_each(|line| context.console.out(format!("  {line}")));
        Ok(Exit::Done)
    }

    /// Returns the ids of the new requests.
    fn open(&self, replica: &Replica, work: &Work<'_>, tops: &[RelPath]) -> Result<Vec<u64>, Failure> {
        work.scan(false)?;
        let (view, mut ids) = (work.folder.store.view()?, Vec::new());
        check_files(&view, tops)?;
        let pattern = self.pattern(replica, &view)?;
        let selection = work.selection()?;
        let fetches = pattern.to == view.state.author.writer;
        if let Some(top) = tops.iter().find(|top| fetches && selection.ignores(top, false)) {
            return Err(Failure::new(format!("{top} is ignored here; nothing was changed"))
                .hint("lift the rule first"));
        }
        for top in tops {
            let (mut shelf, mut missing) = (Shelf::new(&view), !fetches);
            Known::from(&view).each_live(top, |live| shelf.has(live).map(|has| missing |= !has))?;
            let request = Request { id: random()?, path: top.clone(), ..pattern.clone() };
            ids.push(request.id);
            if missing
                && !work.request(request, pattern.made.saturating_add_unsigned(self.expire.as_secs()))?
            {
                return Err(Failure::new(format!(
                    "this replica has too many open requests to make one for {top}"
                ))
                .hint("request a whole directory instead, or cancel some"));
            }
        }
        Ok(ids)
    }

    /// What the new requests have in common.
    fn pattern(&self, replica: &Replica, view: &View) -> Result<Request, Failure> {
        let me = view.state.author.writer;
        let member = |word: &String| retire::member_called(replica, &view.state, word);
        let to = self.to.as_ref().map(member).transpose()?.unwrap_or(me);
        let route = self.route.iter().map(member).collect::<Result<Vec<_>, _>>()?;
        let fault = |fault: String| Failure::new(format!("{fault}; nothing was changed"));
        let named = self.route.iter().zip(&route).chain(self.to.iter().zip([&to]));
        for (at, (name, writer)) in named.enumerate() {
            if Known::from(view).is_retired(*writer) {
                return Err(fault(format!("{name} is retired")));
            } else if at < route.len() && route[..at].contains(writer) {
                return Err(fault(format!("the route names {name} twice")));
            }
        }
        // The destination may be named as the route's last stop.
        let route = Vec::from_iter(route.into_iter().take_while(|&stop| stop != to));
        let least = u16::try_from(route.len() + 1).unwrap_or(u16::MAX);
        let hops = self.hops.unwrap_or(DEFAULT_HOPS.max(least).min(MAX_HOPS));
        if usize::from(hops) < route.len() + usize::from(to != me) {
            return Err(fault(format!("the route is longer than {}", count(hops.into(), "hop"))));
        }
        Ok(Request { id: 0, path: RelPath::ROOT, to, route, hops, made: sys::now().seconds })
    }

    /// The ids of the requests that the words name: by their paths, or else by the starts of their ids.
    fn named(&self, context: &Context<'_>, replica: &Replica, open: &[Open]) -> Result<Vec<u64>, Failure> {
        let mut ids = Vec::new();
        for word in &self.paths {
            let (path, before) = (naming::within(context, replica, word)?, ids.len());
            ids.extend(open.iter().filter(|it| it.request.path == path).map(|it| it.request.id));
            if ids.len() == before {
                let all = open.iter().map(|it| (label(it.request.id), it.request.id));
                let found = naming::by_prefix("open request", &word.to_string_lossy(), all);
                ids.push(found.map_err(|it| it.hint("`puente request --list` shows their paths and ids"))?);
            }
        }
        Ok(ids)
    }
}

fn label(id: u64) -> String {
    format!("{id:016x}")
}

fn time(seconds: i64) -> Timestamp {
    Timestamp::from_second(seconds).unwrap_or(Timestamp::MAX)
}

impl Listing {
    pub fn read(replica: &Replica, view: &View) -> Result<Self> {
        let routing = Routing::of(view, None)?;
        let mut open =
            Vec::from_iter(routing.iter().flat_map(|it| it.reaching(view.state.author.writer)).cloned());
        open.sort_by(|a, b| (&a.request.path, a.request.id).cmp(&(&b.request.path, b.request.id)));
        Ok(Self {
            open,
            errands: Errands::read(view, &view.state)?,
            roster: Roster::read(replica, &view.state)?,
        })
    }

    fn only(mut self, ids: &[u64]) -> Self {
        self.open.retain(|it| ids.contains(&it.request.id));
        self
    }

    fn route(&self, request: &Request) -> Vec<String> {
        request.route.iter().map(|&stop| self.roster.name(stop)).collect()
    }

    fn expiry(&self, request: &Request) -> Option<Timestamp> {
        self.errands.unmoved.get(&request.id).copied().map(time)
    }

    fn to_json(&self) -> Value {
        let one = |Open { origin, request }: &Open| {
            let fields = json!({
                "id": label(request.id),
                "from": self.roster.name(*origin),
                "to": self.roster.name(request.to),
                "route": self.route(request),
                "hops": request.hops,
                "made": time(request.made),
                "expires": self.expiry(request),
            });
            text::with_path(fields, "path", &request.path.to_bytes())
        };
        self.open.iter().map(one).collect()
    }

    fn lines(&self) -> Vec<String> {
        let row = |Open { origin, request }: &Open| {
            let (to, route) = (self.roster.name(request.to), self.route(request).join(", "));
            let mut facts = vec![match *origin == request.to {
                true => format!("for {to}"),
                false => format!("from {} to {to}", self.roster.name(*origin)),
            }];
            facts.push(if route.is_empty() {
                format!("within {}", count(request.hops.into(), "hop"))
            } else {
                format!("via {route}")
            });
            facts.push(match self.expiry(request) {
                Some(expiry) => format!("not sent yet, expires {}", local_time(expiry)),
                None => format!("made {}", local_time(time(request.made))),
            });
            [format!("{:.8}", label(request.id)), request.path.to_string(), facts.join(", ")]
        };
        text::table(&Vec::from_iter(self.open.iter().map(row)))
    }
}
