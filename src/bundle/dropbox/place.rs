//! Where a drop box is, and how to get at it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::path::Path as Key;
use object_store::{BackoffConfig, ClientOptions, RetryConfig};

use crate::bundle::BundleError;
use crate::dag::printable;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// As long as a session waits for a peer. It also bounds the sending of one part.
const READ_TIMEOUT: Duration = Duration::from_secs(600);
/// With their pauses, these ride out a server's restart, and tell of one that is down within ten seconds.
const RETRIES: usize = 6;
const LONGEST_PAUSE: Duration = Duration::from_millis(1500);

#[derive(Debug, PartialEq, Eq)]
pub enum Place {
    Directory(PathBuf),
    Bucket { name: String, prefix: Key },
}

impl Place {
    pub fn parse(url: &str) -> Result<Self, BundleError> {
        let bad = |fault: &str| BundleError::BadBox(format!("{} {fault}", printable(url.as_bytes())));
        match url.split_once("://") {
            Some(("box", dir)) if dir.starts_with('/') => Ok(Self::Directory(dir.into())),
            Some(("box", _)) => Err(bad("does not name a directory from the root")),
            Some(("s3", rest)) => {
                let (name, prefix) = rest.split_once('/').unwrap_or((rest, ""));
                if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c)) {
                    return Err(bad("does not start with a bucket's name"));
                }
                let prefix =
                    Key::parse(prefix).map_err(|_| bad("has an empty or a dotted name in its prefix"))?;
                Ok(Self::Bucket { name: name.into(), prefix })
            }
            _ => Err(bad("is no drop box")),
        }
    }
}

/// The `AWS_*` variables that are set and not empty.
pub struct Settings(BTreeMap<String, String>);

impl Settings {
    pub fn among(variables: &[(OsString, OsString)]) -> Self {
        let text =
            variables.iter().filter_map(|(name, value)| Some((name.to_str()?, value.to_str()?.trim())));
        let ours = text.filter(|(name, value)| name.starts_with("AWS_") && !value.is_empty());
        Self(ours.map(|(name, value)| (name.to_owned(), value.to_owned())).collect())
    }

    /// With none of these, `object_store` would ask the instance metadata address, unbidden.
    fn name_credentials(&self) -> bool {
        let has = |name: &str| self.0.contains_key(name);
        let is =
            |name: &str, value: &str| self.0.get(name).is_some_and(|set| set.eq_ignore_ascii_case(value));
        (has("AWS_ACCESS_KEY_ID") && has("AWS_SECRET_ACCESS_KEY"))
            || (has("AWS_WEB_IDENTITY_TOKEN_FILE") && has("AWS_ROLE_ARN"))
            || has("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI")
            || (has("AWS_CONTAINER_CREDENTIALS_FULL_URI") && has("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"))
            || is("AWS_SKIP_SIGNATURE", "true")
            || is("AWS_EC2_METADATA_DISABLED", "false")
    }

    /// Nothing is sent yet.
    pub fn client(&self, bucket: &str) -> Result<AmazonS3, BundleError> {
        if !self.name_credentials() {
            return Err(BundleError::NoCredentials);
        }
        // Only an endpoint that the user has given can be plain HTTP, and no secret crosses it.
        let options = ClientOptions::new().with_allow_http(true).with_connect_timeout(CONNECT_TIMEOUT);
        let backoff = BackoffConfig { max_backoff: LONGEST_PAUSE, ..BackoffConfig::default() };
        let mut builder = AmazonS3Builder::new()
            .with_client_options(options.with_timeout_disabled().with_read_timeout(READ_TIMEOUT))
            .with_retry(RetryConfig { backoff, max_retries: RETRIES, retry_timeout: Duration::MAX })
            // Not every server has it, and few objects are removed at a time.
            .with_disable_bulk_delete(true);
        for (name, value) in &self.0 {
            check(name, value)?;
            if let Ok(key) = name.to_ascii_lowercase().parse() {
                builder = builder.with_config(key, value);
            }
        }
        let built = builder.with_bucket_name(bucket).build();
        built.map_err(|error| BundleError::BadSetting(printable(error.to_string().as_bytes())))
    }
}

/// `object_store` panics on a value that it cannot put in a request.
fn check(name: &str, value: &str) -> Result<(), BundleError> {
    let is_url =
        || value.parse::<hyper::Uri>().is_ok_and(|url| matches!(url.scheme_str(), Some("http" | "https")));
    let fault = match name {
        "AWS_ENDPOINT" | "AWS_ENDPOINT_URL" | "AWS_ENDPOINT_URL_S3" if !is_url() => {
            "is no http:// or https:// URL"
        }
        "AWS_REGION" | "AWS_DEFAULT_REGION" | "AWS_ACCESS_KEY_ID" | "AWS_SESSION_TOKEN"
            if !value.bytes().all(|byte| byte.is_ascii_graphic()) =>
        {
            "holds a space or an unusual character"
        }
        _ => return Ok(()),
    };
    Err(BundleError::BadSetting(format!("{name} {fault}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_names_a_directory_or_a_bucket() {
        assert_eq!(Place::parse("box:///media/my stick"), Ok(Place::Directory("/media/my stick".into())));
        for url in ["s3://fleet/a/b", "s3://fleet/a/b/"] {
            assert_eq!(Place::parse(url), Ok(Place::Bucket { name: "fleet".into(), prefix: "a/b".into() }));
        }
        assert!(Place::parse("s3://fleet").is_ok());
        for url in ["box://media/stick", "box://", "s3:///a", "s3://host:9000/a", "s3://fleet/a//b"] {
            assert!(Place::parse(url).is_err(), "{url}");
        }
    }

    #[test]
    fn credentials_must_be_named_before_any_are_looked_for() {
        let named = |variables: &[(&str, &str)]| {
            let variables = Vec::from_iter(variables.iter().map(|(name, value)| (name.into(), value.into())));
            Settings::among(&variables).name_credentials()
        };
        assert!(named(&[("AWS_ACCESS_KEY_ID", "a"), ("AWS_SECRET_ACCESS_KEY", "b")]));
        assert!(named(&[("AWS_EC2_METADATA_DISABLED", "False")]));
        assert!(!named(&[("AWS_ACCESS_KEY_ID", ""), ("AWS_SECRET_ACCESS_KEY", "")]));
        assert!(!named(&[("AWS_ROLE_ARN", "a"), ("AWS_EC2_METADATA_DISABLED", "true")]));
    }
}
