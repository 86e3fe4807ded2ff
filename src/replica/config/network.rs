//! `[network]`: how other replicas may find this one.

use serde::{Deserialize, Deserializer, de};

use crate::replica::address::Address;
use crate::replica::whereabouts::MOST_PUBLISHED;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a section that starts with the line [network]")]
pub struct Network {
    #[serde(deserialize_with = "few")]
    pub publish: Vec<Address>,
    pub discovery: bool,
}

fn few<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Address>, D::Error> {
    match Vec::deserialize(deserializer)? {
        many if many.len() > MOST_PUBLISHED => {
            Err(de::Error::custom(format!("at most {MOST_PUBLISHED} addresses can be published")))
        }
        few => Ok(few),
    }
}
