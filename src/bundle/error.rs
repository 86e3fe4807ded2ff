//! Why a bundle cannot be written or taken.

use crate::replica::identity::PublicId;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BundleError {
    #[error("this is not a bundle, or not its first volume")]
    NotABundle,
    #[error("the bundle has a format that this program does not read")]
    Format,
    #[error("the bundle is cut short, or one of its volumes is missing")]
    CutShort,
    #[error("the bundle was altered or damaged")]
    Altered,
    #[error("cannot read the bundle: {0}")]
    Unreadable(String),
    #[error("the bundle was made for another replica")]
    Misaddressed,
    #[error("the bundle is signed by {0}, which this replica does not trust")]
    Untrusted(PublicId),
    #[error("{0} is no replica's key, so nothing can be encrypted to it")]
    BadKey(PublicId),
    #[error("the bundle needs at least {least} bytes, since each one holds the whole list of files")]
    NoRoom { least: u64 },
    #[error("{0}")]
    BadBox(String),
    #[error("the drop box's directory {0} does not exist; nothing was changed")]
    NoBox(String),
    #[error("the drop box's directory {0} has gone")]
    BoxGone(String),
    #[error("there are no credentials for S3")]
    NoCredentials,
    #[error("{0}")]
    BadSetting(String),
    #[error("cannot {action} the drop box: {reason}")]
    Storage { action: &'static str, reason: String },
}

impl BundleError {
    pub fn hint(&self) -> &'static str {
        match self {
            Self::NotABundle => "name the file that `puente bundle create` was given",
            Self::Format => "run the same release of puente on both sides",
            Self::CutShort | Self::Altered => {
                "no file was harmed; copy the bundle again with all its volumes, or make a new one"
            }
            Self::Unreadable(_) => "no file was harmed; check its disk, or make a new bundle",
            Self::Misaddressed => {
                "apply it there, or make one for the peer whose id `puente id` prints here; nothing was changed"
            }
            Self::Untrusted(_) => {
                "if you know that id, `puente peer add NAME ID` trusts it; nothing was changed"
            }
            Self::BadKey(_) => "add the peer again, with the id that `puente id` prints there",
            Self::NoRoom { .. } => "allow it more room, and add some for content",
            Self::BadBox(_) => "a drop box is box:///DIR, with three slashes, or s3://BUCKET/PREFIX",
            Self::NoBox(_) => {
                "if its disk is not mounted, mount it; to start a new drop box, make the directory"
            }
            Self::BoxGone(_) => "mount its disk and sync again; nothing is lost",
            Self::NoCredentials => {
                "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_EC2_METADATA_DISABLED=false to use \
                 this machine's role"
            }
            Self::BadSetting(_) => "correct the AWS_* variables, and sync again",
            Self::Storage { .. } => "put that right and sync again; for S3, check the AWS_* variables",
        }
    }

    pub fn is_unreachable(&self) -> bool {
        matches!(self, Self::Storage { .. } | Self::BoxGone(_))
    }

    /// Whether bytes that were written in this format are no longer the same.
    pub fn is_damage(&self) -> bool {
        matches!(self, Self::NotABundle | Self::Format | Self::CutShort | Self::Altered)
    }
}
