//! What is known of a request beside its head: how it came, and its id in the logs.

use std::sync::OnceLock;

use http::HeaderValue;
use tracing::{Level, Span};

pub struct Visit {
    /// The scheme that the client used.
    pub scheme: &'static str,
    /// Made on first use: a span allocates, and an untouched request logs nothing above debug.
    named: OnceLock<(String, Span)>,
}

impl Visit {
    pub fn new(scheme: &'static str) -> Self {
        Self { scheme, named: OnceLock::new() }
    }

    /// Puts the id on each line logged within, those of the request's operation too.
    pub fn span(&self) -> Span {
        self.named().1.clone()
    }

    /// Returns the span for forwarding, which has an id only if the request has one already or will be logged.
    pub fn span_if_logged(&self) -> Span {
        if self.named.get().is_some() || tracing::enabled!(Level::DEBUG) { self.span() } else { Span::none() }
    }

    pub fn id(&self) -> HeaderValue {
        HeaderValue::try_from(&self.named().0).expect("it is hexadecimal")
    }

    fn named(&self) -> &(String, Span) {
        self.named.get_or_init(|| {
            let id = format!("{:012x}", fastrand::u64(..1 << 48));
            // A span at the error level exists whatever `log_level` is.
            let span = tracing::error_span!(parent: None, "request", %id);
            (id, span)
        })
    }
}
