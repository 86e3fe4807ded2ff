//! How people name things in a replica: paths, ids and points in time.

use std::path::{Component, Path, PathBuf};

use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, ZonedDateTime, civil};

use super::{Context, Failure, text};
use crate::dag::{RelPath, printable};
use crate::error::shown;
use crate::replica::{Replica, real_path};

/// The replica that holds `given`, and the path within it. The path need not exist, and a symlink at
/// its end is not followed.
pub fn locate(context: &Context<'_>, given: &Path) -> Result<(Replica, RelPath), Failure> {
    let whole = context.path(given);
    // An absolute path says which replica is meant, wherever the command is run.
    let around = || Replica::discover(whole.ancestors().find(|dir| dir.is_dir())?).ok()?;
    let replica = context.replica().or_else(|failure| around().ok_or(failure))?;
    within(context, &replica, given).map(|path| (replica, path))
}

/// Like [`locate`], for paths in one replica. There must be at least one.
pub fn locate_all(context: &Context<'_>, given: &[PathBuf]) -> Result<(Replica, Vec<RelPath>), Failure> {
    let (replica, _) = locate(context, &given[0])?;
    let paths = given.iter().map(|given| within(context, &replica, given)).collect::<Result<_, _>>()?;
    Ok((replica, paths))
}

pub fn within(context: &Context<'_>, replica: &Replica, given: &Path) -> Result<RelPath, Failure> {
    beneath(context, replica.path(), given)
}

/// Like [`within`], for a folder at `root` that need not be a replica yet.
pub fn beneath(context: &Context<'_>, root: &Path, given: &Path) -> Result<RelPath, Failure> {
    // Symlinks are followed only on the way to the replica. Inside it they are files like any other.
    let (whole, mut real) = (context.start.join(given), PathBuf::new());
    let (start, rest) = match whole.strip_prefix(&context.start) {
        Ok(rest) => (real_path(&context.start)?, rest),
        Err(_) => (PathBuf::new(), whole.as_path()),
    };
    for component in start.components().chain(rest.components()) {
        match component {
            Component::CurDir => {}
            Component::ParentDir => drop(real.pop()),
            name if real.starts_with(root) => real.push(name),
            name => real = real_path(&real.join(name))?,
        }
    }
    let inside = real.strip_prefix(root).map_err(|_| {
        Failure::new(format!("{} is outside the replica at {}", shown(&real), shown(root)))
            .hint("a relative path starts from the working directory, or from the one given to -C")
    })?;
    RelPath::parse(text::bytes_of(inside)).map_err(Failure::new)
}

/// The one of `candidates` whose id starts with `prefix`. Among equal ids the first counts.
pub fn by_prefix<T>(
    what: &str,
    prefix: &str,
    candidates: impl IntoIterator<Item = (String, T)>,
) -> Result<T, Failure> {
    let (wanted, said) = (prefix.to_ascii_lowercase(), printable(prefix.as_bytes()));
    let mut found = candidates.into_iter().filter(|(id, _)| !wanted.is_empty() && id.starts_with(&wanted));
    let Some((id, first)) = found.next() else {
        return Err(Failure::new(format!("no {what} has the id \"{said}\"; nothing was changed")));
    };
    match found.find(|(other, _)| *other != id) {
        Some((other, _)) => {
            Err(Failure::new(format!("{said} could be {id} or {other}; nothing was changed")))
        }
        None => Ok(first),
    }
}

pub const TIME_HELP: &str = "\
TIME is in this machine's time zone unless it names another:
  2031-05-17  '2031-05-17 14:30'  2031-05-17T12:30:00Z  @1936787400
  14:30  today  yesterday  'yesterday 14:30'
  2h  90m  '3 days ago'";

pub fn time(text: &str) -> Result<Timestamp, &'static str> {
    time_from(text.trim(), &Timestamp::now().to_zoned_datetime(TimeZone::system()))
        .ok_or("write a date such as '2031-05-17 14:30', a time such as 'yesterday 14:30', or '2h ago'")
}

fn time_from(text: &str, now: &ZonedDateTime) -> Option<Timestamp> {
    let local =
        |time: civil::DateTime| Some(time.to_zoned_datetime(now.time_zone().clone()).ok()?.timestamp());
    let clock = |text: &str| civil::Time::strptime("%H:%M", text).ok().or_else(|| text.parse().ok());
    let (first, rest) = text.split_once(' ').unwrap_or((text, "00:00"));
    match first {
        "now" => Some(now.timestamp()),
        "today" => local(civil::DateTime::from_parts(now.date(), clock(rest)?)),
        "yesterday" => local(civil::DateTime::from_parts(now.date().yesterday().ok()?, clock(rest)?)),
        _ if text.starts_with('@') => Timestamp::from_second(text[1..].parse().ok()?).ok(),
        _ => (text.parse().ok())
            .or_else(|| text.parse().ok().map(|zoned: ZonedDateTime| zoned.timestamp()))
            .or_else(|| local(text.parse().ok()?))
            .or_else(|| {
                // The last time that the clock read so.
                let time = clock(text).filter(|_| text.contains(':'))?;
                local(civil::DateTime::from_parts(
                    if time <= now.time() { now.date() } else { now.date().yesterday().ok()? },
                    time,
                ))
            })
            .or_else(|| Some(now.checked_sub(text.parse::<Span>().ok()?.abs()).ok()?.timestamp())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_as_people_type_them() {
        let now: ZonedDateTime = "2031-05-17T12:00+02:00[+02:00]".parse().unwrap();
        for (text, expected) in [
            ("2031-05-01", "2031-04-30T22:00:00Z"),
            ("2031-05-01 14:30:05", "2031-05-01T12:30:05Z"),
            ("2031-05-01T14:30Z", "2031-05-01T14:30:00Z"),
            ("@60", "1970-01-01T00:01:00Z"),
            ("9:15", "2031-05-17T07:15:00Z"),
            ("09:15:30", "2031-05-17T07:15:30Z"),
            ("14:30", "2031-05-16T12:30:00Z"),
            ("yesterday", "2031-05-15T22:00:00Z"),
            ("yesterday 14:30", "2031-05-16T12:30:00Z"),
            ("90m", "2031-05-17T08:30:00Z"),
            ("3 days ago", "2031-05-14T10:00:00Z"),
        ] {
            assert_eq!(time_from(text, &now), expected.parse().ok(), "{text}");
        }
        assert_eq!(["", "12", "soon", "2031-13-01"].map(|text| time_from(text, &now)), [None; 4]);
    }

    #[test]
    fn a_prefix_must_name_one_id() {
        let pick = |prefix| {
            by_prefix("id", prefix, ["ab1", "ab2", "ab1"].map(String::from).into_iter().zip(0..)).ok()
        };
        assert_eq!(["AB1", "ab2", "ab", "c", ""].map(pick), [Some(0), Some(1), None, None, None]);
    }
}
