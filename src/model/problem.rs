//! Every refusal and failure that poolshim reports. `docs/errors.md` has a row for each code.

use std::fmt::{self, Display};

use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode};
use serde::{Deserialize, Serialize};

use super::Malformed;

pub const NOTHING_CHANGED: &str = "Nothing was changed";

/// Stored in the journal and, as [`Code::name`], sent in the `poolshim-error` header. Neither name ever changes.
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
    /// The cluster is being upgraded, and will run again by itself.
    ClusterBusy,
    /// The cluster or pool has gone.
    Missing,
    /// The cluster or pool is not in the state that the request assumes.
    Changed,
    /// Something else is changing the same pool.
    Contended,
    MissingScope,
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
    /// The answer is whole, and not what the API describes.
    MalformedAnswer,
    NotApplied,
    Overloaded,
    Interrupted,
    UpstreamTimeout,
    NotReady,
    NotDrained,
    Loop,
}

impl Code {
    /// Codes that a client would handle alike share a name.
    pub fn name(self) -> &'static str {
        match self {
            Self::Missing | Self::Changed | Self::Contended => "conflict",
            Self::ClusterBusy => Self::ClusterNotRunning.into(),
            Self::MalformedAnswer => Self::UpstreamFailed.into(),
            _ => self.into(),
        }
    }

    fn status(self) -> StatusCode {
        match self {
            Self::BadRequest | Self::AmbiguousPath | Self::MalformedBody | Self::SignedRequest | Self::RuleFailed => {
                StatusCode::BAD_REQUEST
            }
            Self::ForeignOrigin | Self::MissingScope => StatusCode::FORBIDDEN,
            Self::Gone => StatusCode::NOT_FOUND,
            Self::MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
            Self::ClientTimeout => StatusCode::REQUEST_TIMEOUT,
            Self::DeleteRefused
            | Self::NeedsRelease
            | Self::ClusterNotRunning
            | Self::ClusterBusy
            | Self::PoolHasNodes
            | Self::Locked
            | Self::Aborted
            | Self::WouldLosePods
            | Self::CannotDrain
            | Self::Missing
            | Self::Changed
            | Self::Contended => StatusCode::CONFLICT,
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
            Self::UpstreamUnreachable | Self::UpstreamFailed | Self::MalformedAnswer | Self::NotApplied => {
                StatusCode::BAD_GATEWAY
            }
            Self::Overloaded | Self::Interrupted => StatusCode::SERVICE_UNAVAILABLE,
            Self::UpstreamTimeout | Self::NotReady | Self::NotDrained => StatusCode::GATEWAY_TIMEOUT,
            Self::Loop => StatusCode::LOOP_DETECTED,
        }
    }
}

/// What was asked, why not, whether anything changed, and what to do. It never holds a credential.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
pub struct Problem {
    pub code: Code,
    status: u16,
    /// What was being done, outermost first, such as "cannot update pool `web`".
    attempts: Vec<String>,
    cause: String,
    /// What has become of the cluster, in sentences.
    effects: Vec<String>,
    /// What the user can do, in sentences.
    hints: Vec<String>,
    #[serde(skip)]
    detail: Option<Box<HttpDetail>>,
}

/// What the HTTP front needs to answer with, beyond a problem's text.
#[derive(Clone, Debug)]
pub enum HttpDetail {
    /// The value of the `Allow` header.
    Allow(HeaderValue),
    /// The cloud has turned down a read made for the client, who gets this answer as it is.
    CloudAnswer(Response<Bytes>),
}

impl Problem {
    pub fn new(code: Code, cause: impl Display) -> Self {
        let (attempts, effects, hints) = Default::default();
        Self { code, status: code.status().as_u16(), attempts, cause: cause.to_string(), effects, hints, detail: None }
    }

    /// A refusal made before any write.
    pub fn refusal(code: Code, cause: impl Display) -> Self {
        Self::new(code, cause).before_any_write()
    }

    pub fn malformed_request(Malformed(reason): Malformed) -> Self {
        Self::refusal(Code::MalformedBody, format!("the request body is not valid: {reason}"))
    }

    pub fn malformed_answer(Malformed(reason): Malformed) -> Self {
        // serde quotes the text that it did not expect, and an answer's text may be a secret.
        let reason = match (reason.split_once("string \""), reason.rsplit_once("\", expected")) {
            (Some((before, _)), Some((_, expected))) => format!("{before}text, expected{expected}"),
            (Some((before, _)), None) => format!("{before}text"),
            (None, _) => reason,
        };
        Self::new(Code::MalformedAnswer, format!("the cloud's answer is not what its API describes: {reason}"))
    }

    pub fn method_not_allowed(method: &http::Method, allow: &'static str) -> Self {
        let method = super::quoted(method.as_str());
        let reason = format!("{method} has no meaning here and no translation; the methods are {allow}");
        Self::refusal(Code::MethodNotAllowed, reason).with_detail(HttpDetail::Allow(HeaderValue::from_static(allow)))
    }

    /// Puts what was being attempted in front.
    #[must_use]
    pub fn during(mut self, attempt: impl Display) -> Self {
        self.attempts.insert(0, attempt.to_string());
        self
    }

    /// Adds a sentence on what has become of the cluster.
    #[must_use]
    pub fn effect(mut self, sentence: impl Display) -> Self {
        self.effects.push(sentence.to_string());
        self
    }

    /// Says, once, that nothing was changed.
    #[must_use]
    pub fn before_any_write(mut self) -> Self {
        self.effects.retain(|effect| effect != NOTHING_CHANGED);
        self.effect(NOTHING_CHANGED)
    }

    /// Takes back the word that nothing was changed, for a step that others came before.
    #[must_use]
    pub fn after_writes(mut self, effect: impl Display) -> Self {
        self.effects.retain(|effect| effect != NOTHING_CHANGED);
        self.effect(effect)
    }

    /// Adds a sentence on what the user can do.
    #[must_use]
    pub fn hint(mut self, sentence: impl Display) -> Self {
        self.hints.push(sentence.to_string());
        self
    }

    #[must_use]
    pub fn with_status(mut self, status: StatusCode) -> Self {
        self.status = status.as_u16();
        self
    }

    #[must_use]
    pub fn with_detail(mut self, detail: HttpDetail) -> Self {
        self.detail = Some(Box::new(detail));
        self
    }

    /// All but the hints.
    pub fn description(&self) -> String {
        let first = [&self.attempts[..], std::slice::from_ref(&self.cause)].concat().join(": ");
        self.effects.iter().fold(first, |text, effect| followed_by(&text, effect))
    }

    pub fn changed_nothing(&self) -> bool {
        self.effects.iter().any(|effect| effect == NOTHING_CHANGED)
    }

    /// Why it failed, without what was attempted or what became of the cluster.
    pub fn cause(&self) -> &str {
        &self.cause
    }

    pub fn hints(&self) -> &[String] {
        &self.hints
    }

    /// The message as a client gets it, which says whose it is.
    pub fn signed(&self) -> String {
        format!("poolshim: {self}")
    }

    pub fn status(&self) -> StatusCode {
        StatusCode::from_u16(self.status).unwrap_or_else(|_| self.code.status())
    }

    pub fn detail(&self) -> Option<&HttpDetail> {
        self.detail.as_deref()
    }

    /// The cloud may do better later. If this was a write, it may or may not have happened.
    pub fn is_transient(&self) -> bool {
        matches!(
            self.code,
            Code::UpstreamUnreachable | Code::UpstreamFailed | Code::MalformedAnswer | Code::UpstreamTimeout
        )
    }

    /// Whether another try, from a fresh look, may succeed. With a 409 or a 424 a cloud says that another
    /// writer came first.
    pub fn may_pass(&self) -> bool {
        let is_outrun = matches!(self.status(), StatusCode::CONFLICT | StatusCode::FAILED_DEPENDENCY);
        self.is_transient() || (self.code == Code::CloudRefused && is_outrun)
    }

    /// The cloud turned down the credentials, which says nothing about another caller's.
    pub fn is_about_credentials(&self) -> bool {
        matches!(self.status(), StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
    }
}

impl Display for Problem {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.hints.iter().fold(self.description(), |text, hint| followed_by(&text, hint)))
    }
}

fn followed_by(text: &str, sentence: &str) -> String {
    let stop = if text.ends_with(['.', '?']) { "" } else { "." };
    format!("{text}{stop} {sentence}")
}

#[cfg(test)]
mod tests {
    use strum::VariantArray;

    use super::*;

    #[test]
    fn a_message_gives_the_attempt_the_cause_the_effects_and_then_the_hints() {
        let problem = Problem::refusal(Code::UnknownSize, "did you mean `b`?").hint("Correct it").before_any_write();
        assert_eq!(
            problem.during("at pool `a`").during("cannot resize").to_string(),
            "cannot resize: at pool `a`: did you mean `b`? Nothing was changed. Correct it"
        );
    }

    #[test]
    fn no_text_of_a_malformed_answer_is_repeated() {
        for secret in ["secret".to_owned(), "secret\", expected secret".to_owned(), "secret".repeat(100)] {
            let malformed = crate::model::Object::parse(&serde_json::to_vec(&secret).unwrap()).unwrap_err();
            assert!(!Problem::malformed_answer(malformed).to_string().contains("secret"));
        }
    }

    #[test]
    fn the_manual_lists_every_code_with_its_status() {
        let manual = include_str!("../../docs/errors.md");
        for code in Code::VARIANTS {
            let row = format!("| `{}` | {}", code.name(), code.status().as_u16());
            assert!(manual.contains(&row), "docs/errors.md lacks {row}");
        }
    }
}
