//! Checks by code that is not ours: shapes by `cddl`, and the canonical form by `ciborium`.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use cddl::ast::CDDL;
use cddl::validator::Validator;
use cddl::validator::cbor::CBORValidator;
use cddl::validator::cbor_value::decode_cbor;

static SCHEMA: LazyLock<String> =
    LazyLock::new(|| files("proto", "cddl").iter().map(|file| fs::read_to_string(file).unwrap()).collect());

pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The files with this extension in a directory of the repository, in order.
pub fn files(dir: &str, extension: &str) -> Vec<PathBuf> {
    let paths = in_repository(dir).read_dir().unwrap().map(|entry| entry.unwrap().path());
    let mut paths = Vec::from_iter(paths.filter(|path| path.extension().is_some_and(|it| it == extension)));
    paths.sort();
    paths
}

pub struct Schema(CDDL<'static>);

impl Schema {
    pub fn load() -> Self {
        Self(cddl::cddl_from_str(&SCHEMA, true).unwrap())
    }

    pub fn check(&mut self, rule: &str, bytes: &[u8]) -> Result<(), String> {
        // The validator starts from the first rule.
        let index = self.0.rules.iter().position(|it| it.name() == rule).expect(rule);
        self.0.rules.swap(0, index);
        let item = decode_cbor(bytes).map_err(|error| error.to_string())?;
        let mut validator = CBORValidator::new(&self.0, item, None);
        validator.validate().map_err(|error: cddl::validator::cbor::Error<std::io::Error>| error.to_string())
    }

    #[track_caller]
    pub fn assert_holds(&mut self, rule: &str, bytes: &[u8]) {
        assert!(is_canonical(bytes), "a {rule} is not canonical: {bytes:02x?}");
        if let Err(error) = self.check(rule, bytes) {
            panic!("not a {rule}: {:?}\n{error:.2000}", parse(bytes));
        }
    }
}

fn parse(bytes: &[u8]) -> Option<ciborium::Value> {
    ciborium::from_reader(bytes).ok()
}

/// ciborium writes the shortest heads and definite lengths. With no maps or floats, that is all that
/// RFC 8949 section 4.2.1 asks for.
fn is_canonical(bytes: &[u8]) -> bool {
    fn is_plain(value: &ciborium::Value) -> bool {
        let plain = !(value.is_map() || value.is_float() || value.is_tag());
        plain && value.as_array().into_iter().flatten().all(is_plain)
    }
    let mut again = Vec::new();
    parse(bytes).filter(is_plain).is_some_and(|it| ciborium::into_writer(&it, &mut again).is_ok())
        && again == bytes
}

#[test]
fn the_checks_can_fail() {
    let mut schema = Schema::load();
    for (rule, fixture) in [("message", "message.extra-field"), ("node", "node.setuid")] {
        let bytes = fs::read(in_repository(&format!("fixtures/invalid/{fixture}.cbor"))).unwrap();
        assert!(schema.check(rule, &bytes).is_err(), "{fixture} fits the schema");
    }
    assert!(is_canonical(&[0x01]) && !is_canonical(&[0x18, 0x01]));
}
