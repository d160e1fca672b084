//! Every refusal and failure that poolshim reports. `docs/errors.md` has a row for each code.

use std::fmt::Display;

use http::{HeaderName, HeaderValue, StatusCode, header};
use serde::{Deserialize, Serialize};

use super::Malformed;

pub const NOTHING_CHANGED: &str = "Nothing was changed";

/// Sent in the `poolshim-error` header and stored in the journal, so a name never changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr, strum::VariantArray)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Code {
    BadRequest,
    AmbiguousPath,
    MalformedBody,
    SignedRequest,
    RuleFailed,
    ForeignOrigin,
    Gone,
    MethodNotAllowed,
    ClientTimeout,
    BodyTooLarge,
    CompressedBody,
    ForeignHost,
    HeadTooLarge,

    DeleteRefused,
    NeedsRelease,
    ClusterNotRunning,
    Conflict,
    UnknownSize,
    NoQuota,
    InvalidChange,
    IgnoredChange,
    NoChange,
    Immutable,
    PoolHasNodes,
    WouldLoseData,
    WouldLosePods,
    WorkloadFailed,
    CannotDrain,
    Locked,
    CloudRefused,
    Aborted,

    Internal,
    UpstreamUnreachable,
    UpstreamFailed,
    NotApplied,
    Overloaded,
    Interrupted,
    UpstreamTimeout,
    NotReady,
    NotDrained,
    Loop,
}

impl Code {
    pub fn name(self) -> &'static str {
        self.into()
    }

    fn status(self) -> StatusCode {
        match self {
            Self::BadRequest | Self::AmbiguousPath | Self::MalformedBody | Self::SignedRequest | Self::RuleFailed => {
                StatusCode::BAD_REQUEST
            }
            Self::ForeignOrigin => StatusCode::FORBIDDEN,
            Self::Gone => StatusCode::NOT_FOUND,
            Self::MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
            Self::ClientTimeout => StatusCode::REQUEST_TIMEOUT,
            Self::DeleteRefused
            | Self::NeedsRelease
            | Self::ClusterNotRunning
            | Self::PoolHasNodes
            | Self::Locked
            | Self::Aborted
            | Self::WouldLosePods
            | Self::CannotDrain
            | Self::Conflict => StatusCode::CONFLICT,
            Self::BodyTooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::CompressedBody => StatusCode::UNSUPPORTED_MEDIA_TYPE,
            Self::ForeignHost => StatusCode::MISDIRECTED_REQUEST,
            Self::UnknownSize
            | Self::NoQuota
            | Self::InvalidChange
            | Self::IgnoredChange
            | Self::NoChange
            | Self::Immutable
            | Self::WouldLoseData
            | Self::WorkloadFailed
            | Self::CloudRefused => StatusCode::UNPROCESSABLE_ENTITY,
            Self::HeadTooLarge => StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
            Self::Internal => StatusCode::INTERNAL_SERVER_ERROR,
            Self::UpstreamUnreachable | Self::UpstreamFailed | Self::NotApplied => StatusCode::BAD_GATEWAY,
            Self::Overloaded | Self::Interrupted => StatusCode::SERVICE_UNAVAILABLE,
            Self::UpstreamTimeout | Self::NotReady | Self::NotDrained => StatusCode::GATEWAY_TIMEOUT,
            Self::Loop => StatusCode::LOOP_DETECTED,
        }
    }
}

/// What was asked, why not, whether anything changed, and what to do. Never holds a credential.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Problem {
    pub code: Code,
    status: u16,
    pub message: String,
    #[serde(skip)]
    header: Option<Box<(HeaderName, HeaderValue)>>,
}

impl Problem {
    pub fn new(code: Code, message: impl Display) -> Self {
        Self { code, status: code.status().as_u16(), message: message.to_string(), header: None }
    }

    /// A refusal made before any write.
    pub fn refusal(code: Code, reason: impl Display) -> Self {
        Self::new(code, reason).and(NOTHING_CHANGED)
    }

    pub fn malformed_request(Malformed(reason): Malformed) -> Self {
        Self::refusal(Code::MalformedBody, format!("the request body is not valid: {reason}"))
    }

    pub fn malformed_answer(Malformed(reason): Malformed) -> Self {
        Self::new(Code::UpstreamFailed, format!("the cloud's answer is not what its API describes: {reason}"))
    }

    pub fn method_not_allowed(method: &http::Method, allow: &'static str) -> Self {
        let method = super::quoted(method.as_str());
        let reason = format!("{method} has no meaning here and no translation; the methods are {allow}");
        Self::refusal(Code::MethodNotAllowed, reason).with_header(header::ALLOW, HeaderValue::from_static(allow))
    }

    /// Adds a sentence.
    #[must_use]
    pub fn and(mut self, sentence: impl Display) -> Self {
        self.message = format!("{}. {sentence}", self.message.trim_end_matches('.')).replace("?. ", "? ");
        self
    }

    /// Puts what was being attempted in front.
    #[must_use]
    pub fn during(mut self, attempt: impl Display) -> Self {
        self.message = format!("{attempt}: {}", self.message);
        self
    }

    #[must_use]
    pub fn with_status(mut self, status: StatusCode) -> Self {
        self.status = status.as_u16();
        self
    }

    #[must_use]
    pub fn with_header(mut self, name: HeaderName, value: HeaderValue) -> Self {
        self.header = Some(Box::new((name, value)));
        self
    }

    /// Makes a refusal transient if it has the status by which this cloud says that another writer came first.
    #[must_use]
    pub fn transient_if(self, status: StatusCode) -> Self {
        if self.code == Code::CloudRefused && self.status() == status {
            Self::new(Code::UpstreamFailed, self)
        } else {
            self
        }
    }

    /// The message as a client gets it, which says whose it is.
    pub fn signed(&self) -> String {
        format!("poolshim: {self}")
    }

    pub fn status(&self) -> StatusCode {
        StatusCode::from_u16(self.status).unwrap_or_else(|_| self.code.status())
    }

    pub fn header(&self) -> Option<&(HeaderName, HeaderValue)> {
        self.header.as_deref()
    }

    /// The cloud may do better later. If this was a write, it may or may not have happened.
    pub fn is_transient(&self) -> bool {
        matches!(self.code, Code::UpstreamUnreachable | Code::UpstreamFailed | Code::UpstreamTimeout)
    }

    /// The cloud turned down the credentials, which says nothing about another caller's.
    pub fn is_about_credentials(&self) -> bool {
        matches!(self.status(), StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
    }
}

/// Why the handling of a request ends early.
pub enum Stop {
    Problem(Problem),
    /// The cloud turned down a read made for the client, who gets that answer.
    Cloud(Box<http::Response<bytes::Bytes>>),
}

impl From<Problem> for Stop {
    fn from(problem: Problem) -> Self {
        Self::Problem(problem)
    }
}

#[cfg(test)]
mod tests {
    use strum::VariantArray;

    use super::*;

    #[test]
    fn the_manual_lists_every_code_with_its_status() {
        let manual = include_str!("../../docs/errors.md");
        for code in Code::VARIANTS {
            let row = format!("| `{}` | {}", code.name(), code.status().as_u16());
            assert!(manual.contains(&row), "docs/errors.md lacks {row}");
        }
    }
}
