//! Numbers, times, paths and tables, as people and scripts read them.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::{Map, Value};

use crate::causal::is_replica_name;
use crate::ledger;
use crate::replica::{NAME_RULE, parse_duration};

/// `1 file`, `12,345 files`.
pub fn count(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(number), if number == 1 { "" } else { "s" })
}

pub fn grouped(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

pub fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).display().si().to_string()
}

pub fn kind(value: &ledger::Value) -> &'static str {
    match value {
        ledger::Value::Directory => "directory",
        ledger::Value::File(_) => "file",
        ledger::Value::Symlink(_) => "symlink",
        ledger::Value::Tombstone => "deleted",
    }
}

/// In this machine's time zone.
pub fn local_time(time: Timestamp) -> String {
    time.to_zoned_datetime(TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S").to_string()
}

/// Lines whose cells are in columns.
pub fn table<const N: usize>(rows: &[[String; N]]) -> Vec<String> {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: [usize; N] = std::array::from_fn(width);
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).filter(|(_, width)| *width > 0);
        cells.map(|(cell, width)| format!("{cell:width$}  ")).collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

/// A JSON object with a path added under `key`, and under `KEY_base64` too if it is not UTF-8.
pub fn with_path(object: Value, key: &str, path: &[u8]) -> Value {
    let mut fields = if let Value::Object(fields) = object { fields } else { Map::new() };
    fields.insert(key.to_owned(), String::from_utf8_lossy(path).into());
    if str::from_utf8(path).is_err() {
        fields.insert(format!("{key}_base64"), data_encoding::BASE64.encode(path).into());
    }
    fields.into()
}

pub fn bytes_of(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

/// Parses the name of a replica or a peer.
pub fn name(text: &str) -> Result<String, &'static str> {
    if is_replica_name(text) { Ok(text.to_owned()) } else { Err(NAME_RULE) }
}

/// Parses a length of time.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    parse_duration(text).ok_or("expected a time such as 30s, 10m, 2h or 7d")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_path_that_is_not_utf8_comes_with_base64() {
        assert_eq!(with_path(json!({}), "path", "é\n".as_bytes()), json!({ "path": "é\n" }));
        assert_eq!(
            with_path(json!({}), "from", b"\xff"),
            json!({ "from": "\u{fffd}", "from_base64": "/w==" })
        );
    }

    #[test]
    fn columns_line_up_and_empty_ones_take_no_room() {
        let rows = [["é", "", "one"], ["web1", "", ""]].map(|row| row.map(String::from));
        assert_eq!(table(&rows), ["é     one", "web1"]);
    }
}
