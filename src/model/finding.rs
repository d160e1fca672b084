//! What a read-only check has found out, for `poolshim doctor`.

use std::fmt::Display;

use serde::Serialize;

use super::{Code, Problem};

/// The variants are in the order in which they are shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
pub enum Topic {
    /// Whether the cloud's answers have the shape that poolshim assumes.
    Answers,
    Scopes,
    /// Whether the cluster and the pool can take a replacement now.
    State,
    Quota,
    Kubernetes,
    Rights,
    Nodes,
    Workloads,
}

/// The variants are ordered from the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Verdict {
    Ok,
    /// Reads alone cannot tell.
    Unknown,
    Warning,
    Blocked,
}

/// What is serialised goes into bug reports, so it has no name, id or address, and no text of the cloud's.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub topic: Topic,
    pub verdict: Verdict,
    /// A sentence of poolshim's own words, figures and the API's field names.
    summary: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<Error>,
    /// Stands for the summary on the user's own terminal.
    #[serde(skip)]
    detail: Option<String>,
    #[serde(skip)]
    pub hints: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
struct Error {
    code: &'static str,
    status: u16,
}

impl Finding {
    pub fn new(topic: Topic, verdict: Verdict, summary: impl Display) -> Self {
        Self { topic, verdict, summary: summary.to_string(), error: None, detail: None, hints: Vec::new() }
    }

    /// For a call or a check that has failed as it would in a replacement.
    pub fn blocked_by(problem: &Problem) -> Self {
        let (topic, summary) = match problem.code {
            // This text names a field and a type, and never a value.
            Code::MalformedAnswer => (Topic::Answers, problem.cause()),
            Code::CannotDrain => (Topic::Kubernetes, "the cluster's Kubernetes API is out of reach"),
            Code::NoQuota => (Topic::Quota, "there is no room for the new pool"),
            _ if problem.is_about_credentials() => (Topic::Scopes, "the token is turned down, or lacks a scope"),
            _ if problem.is_transient() => (Topic::Answers, "the cloud gives no usable answer"),
            _ => (Topic::State, "a replacement would be refused"),
        };
        let error = Some(Error { code: problem.code.name(), status: problem.status().as_u16() });
        let finding = Self::new(topic, Verdict::Blocked, summary).with_detail(problem.cause());
        Self { error, hints: problem.hints().to_vec(), ..finding }
    }

    /// `detail` may name the user's things.
    #[must_use]
    pub fn with_detail(self, detail: impl Display) -> Self {
        Self { detail: Some(detail.to_string()), ..self }
    }

    /// Adds a sentence on what the user can do.
    #[must_use]
    pub fn hint(mut self, sentence: impl Display) -> Self {
        self.hints.push(sentence.to_string());
        self
    }

    /// For the user's own terminal.
    pub fn text(&self) -> &str {
        self.detail.as_ref().unwrap_or(&self.summary)
    }

    pub fn is_blocked(&self) -> bool {
        self.verdict == Verdict::Blocked
    }
}
