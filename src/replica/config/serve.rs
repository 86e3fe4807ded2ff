//! `[serve]`: how a watching daemon treats this folder.

use std::time::Duration;

use serde::Deserialize;

use super::{Config, FILE, parse_duration};
use crate::Result;
use crate::replica::Replica;

const DEFAULT_RESCAN: Duration = Duration::from_secs(600);
const RESCAN_RANGE: std::ops::RangeInclusive<u64> = 1..=366 * 24 * 3600;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a section that starts with the line [serve]")]
pub struct ServeSection {
    rescan: Option<Interval>,
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Interval(Duration);

impl TryFrom<String> for Interval {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let time = parse_duration(&text).filter(|time| RESCAN_RANGE.contains(&time.as_secs()));
        time.map(Self).ok_or(r#"expected a time from a second to a year, such as "10m" or "6h""#)
    }
}

impl Replica {
    /// How often a watching daemon scans everything and syncs with every peer, whatever it has heard.
    pub fn rescan_interval(&self) -> Result<Duration> {
        let config = self.state_dir()?.read::<Config>(FILE)?.unwrap_or_default();
        Ok(config.serve.rescan.map_or(DEFAULT_RESCAN, |interval| interval.0))
    }
}
