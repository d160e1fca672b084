//! The one body type of requests and responses, in both directions.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use http_body::{Frame, SizeHint};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Incoming;
use tokio::{sync::Notify, time::Sleep};

use crate::model::{Code, Problem, chain};

/// Who is sending a body, and so whose fault it is when it breaks off.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sender {
    Client,
    Upstream,
}

#[derive(Debug, thiserror::Error)]
pub enum BodyError {
    #[error("the body stalled for {}", humantime::format_duration(*.1))]
    Stalled(Sender, Duration),
    #[error("the body broke off")]
    Broken(Sender, #[source] hyper::Error),
}

impl BodyError {
    pub fn problem(&self) -> Problem {
        let (code, subject) = match self {
            Self::Stalled(Sender::Client, _) => (Code::ClientTimeout, "cannot read the request"),
            Self::Broken(Sender::Client, _) => (Code::BadRequest, "cannot read the request"),
            Self::Stalled(Sender::Upstream, _) => (Code::UpstreamTimeout, "cannot read the cloud's answer"),
            Self::Broken(Sender::Upstream, _) => (Code::UpstreamFailed, "cannot read the cloud's answer"),
        };
        Problem::new(code, chain(self)).during(subject)
    }
}

pub enum Body {
    Whole(Bytes),
    Stream(Stream),
    /// No bytes and no claim about length, so that hyper leaves `Content-Length` as we set it.
    Omitted,
}

pub struct Stream {
    incoming: Incoming,
    sender: Sender,
    patience: Duration,
    /// Runs only while we wait for the sender: time spent on a slow receiver does not count.
    stall: Option<Pin<Box<Sleep>>>,
    progress: Option<Arc<Notify>>,
}

impl Body {
    pub const EMPTY: Self = Self::Whole(Bytes::new());

    pub fn stream(incoming: Incoming, sender: Sender, patience: Duration) -> Self {
        if http_body::Body::is_end_stream(&incoming) {
            return Self::EMPTY;
        }
        Self::Stream(Stream { incoming, sender, patience, stall: None, progress: None })
    }

    /// Notified whenever a piece of a streamed body moves on.
    pub fn watch_progress(&mut self) -> Option<Arc<Notify>> {
        let Self::Stream(stream) = self else { return None };
        Some(stream.progress.insert(Arc::default()).clone())
    }

    /// Reads the whole body, or gives `None` as soon as it is known to exceed `limit` bytes.
    pub async fn read(self, limit: usize) -> Result<Option<Bytes>, Problem> {
        if http_body::Body::size_hint(&self).lower() > limit as u64 {
            return Ok(None);
        }
        match Limited::new(self, limit).collect().await {
            Ok(collected) => Ok(Some(collected.to_bytes())),
            Err(error) if error.is::<LengthLimitError>() => Ok(None),
            Err(error) => Err(error.downcast::<BodyError>().expect("the only other error").problem()),
        }
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        match self.get_mut() {
            Self::Whole(bytes) if !bytes.is_empty() => Poll::Ready(Some(Ok(Frame::data(std::mem::take(bytes))))),
            Self::Whole(_) | Self::Omitted => Poll::Ready(None),
            Self::Stream(stream) => {
                if let Poll::Ready(frame) = Pin::new(&mut stream.incoming).poll_frame(context) {
                    stream.stall = None;
                    if let Some(progress) = &stream.progress {
                        progress.notify_one();
                    }
                    let broken = |error| BodyError::Broken(stream.sender, error);
                    return Poll::Ready(frame.map(|frame| frame.map_err(broken)));
                }
                let stall = stream.stall.get_or_insert_with(|| Box::pin(tokio::time::sleep(stream.patience)));
                ready!(stall.as_mut().poll(context));
                Poll::Ready(Some(Err(BodyError::Stalled(stream.sender, stream.patience))))
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Whole(bytes) => bytes.is_empty(),
            Self::Stream(stream) => stream.incoming.is_end_stream(),
            Self::Omitted => false,
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Self::Stream(stream) => stream.incoming.size_hint(),
            Self::Omitted => SizeHint::default(),
        }
    }
}
