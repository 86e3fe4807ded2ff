//! `[attributes]`: whether owners, xattrs and ACLs are replicated.

use serde::Deserialize;

use crate::folder::attributes::{Owners, Replicated};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a section that starts with the line [attributes]")]
pub struct AttributesSection {
    owners: OwnersSetting,
    xattrs: Switch,
    acls: Switch,
}

impl From<AttributesSection> for Replicated {
    fn from(section: AttributesSection) -> Self {
        Self { owners: section.owners.0, xattrs: section.xattrs.0, acls: section.acls.0 }
    }
}

#[derive(Default, Deserialize)]
#[serde(try_from = "toml::Value")]
struct OwnersSetting(Owners);

impl TryFrom<toml::Value> for OwnersSetting {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        match value.as_str() {
            Some("local") => Ok(Self(Owners::Local)),
            Some("name") => Ok(Self(Owners::ByName)),
            Some("number") => Ok(Self(Owners::ByNumber)),
            _ => Err(r#"expected "local", "name" or "number""#),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(try_from = "toml::Value")]
struct Switch(bool);

impl TryFrom<toml::Value> for Switch {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        value.as_bool().map(Self).ok_or("expected true or false, without quotes")
    }
}
