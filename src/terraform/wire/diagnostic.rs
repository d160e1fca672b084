//! What poolshim has Terraform tell its user.

use super::{ERROR, PathStep, WARNING};

const SIGNATURE: &str = "poolshim: ";

/// An error or a warning, which Terraform shows at the line of `path`.
#[derive(Clone, Debug)]
pub struct Diagnostic {
    pub(super) severity: u64,
    pub summary: String,
    pub detail: String,
    pub(super) path: Vec<PathStep>,
    /// It is about how things stand before the apply, and of no use afterwards.
    is_passing: bool,
}

impl Diagnostic {
    pub fn error(summary: &str, detail: impl std::fmt::Display) -> Self {
        let detail = detail.to_string();
        let mut characters = detail.trim_end_matches('.').chars();
        let first = characters.next().filter(|_| !detail.starts_with("poolshim")).map(char::to_uppercase);
        let sentence = first.map_or_else(|| detail.clone(), |first| format!("{first}{}.", characters.as_str()));
        Self {
            severity: ERROR,
            summary: format!("{SIGNATURE}{summary}"),
            detail: sentence,
            path: Vec::new(),
            is_passing: false,
        }
    }

    pub fn warning(summary: &str, detail: impl std::fmt::Display) -> Self {
        Self::error(summary, detail).into_warning()
    }

    #[must_use]
    pub fn into_warning(self) -> Self {
        Self { severity: WARNING, ..self }
    }

    /// Marks a warning as one about how things stand before the apply.
    #[must_use]
    pub fn passing(self) -> Self {
        Self { is_passing: true, ..self }
    }

    /// The warning for someone who reads it after the apply, if it is of any use then.
    pub fn in_hindsight(&self) -> Option<Self> {
        let summary = format!("{SIGNATURE}the plan said: {}", self.unsigned_summary());
        (!self.is_passing).then(|| Self { summary, ..self.clone() })
    }

    /// Writes a warning to poolshim's own log.
    pub fn log(&self) {
        let mut lines = self.detail.lines();
        tracing::warn!(reason = lines.next(), "{}", self.unsigned_summary());
        for item in lines {
            tracing::warn!("{}", item.trim_start_matches([' ', '-']));
        }
    }

    fn unsigned_summary(&self) -> &str {
        self.summary.trim_start_matches(SIGNATURE)
    }

    pub fn is_error(&self) -> bool {
        self.severity == ERROR
    }

    #[must_use]
    pub fn at(self, path: Vec<PathStep>) -> Self {
        Self { path, ..self }
    }
}
