//! Closes a connection so that the client can still read the answer.
//!
//! Closing with input unread resets the connection, and a client that is still sending a body we
//! refused would see a broken pipe instead of the reason (RFC 9112 9.6).

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    time::{Instant, Sleep},
};

const LONGEST_SILENCE: Duration = Duration::from_millis(250);
const LONGEST_LINGER: Duration = Duration::from_secs(5);

pub struct Lingering {
    stream: TcpStream,
    /// Once our side is closed: when to give up at the latest, and the wait for more input.
    closing: Option<(Instant, Pin<Box<Sleep>>)>,
}

impl Lingering {
    pub fn new(stream: TcpStream) -> Self {
        Self { stream, closing: None }
    }
}

impl AsyncRead for Lingering {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for Lingering {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self { stream, closing } = self.get_mut();
        if closing.is_none() {
            ready!(Pin::new(&mut *stream).poll_shutdown(context))?;
        }
        let (deadline, silence) = closing
            .get_or_insert_with(|| (Instant::now() + LONGEST_LINGER, Box::pin(tokio::time::sleep(LONGEST_SILENCE))));
        let mut discarded = [0; 16 << 10];
        loop {
            let mut buffer = ReadBuf::new(&mut discarded);
            match Pin::new(&mut *stream).poll_read(context, &mut buffer) {
                Poll::Pending => return silence.as_mut().poll(context).map(Ok),
                Poll::Ready(Ok(())) if !buffer.filled().is_empty() && Instant::now() < *deadline => {
                    silence.as_mut().reset(Instant::now() + LONGEST_SILENCE);
                }
                Poll::Ready(_) => return Poll::Ready(Ok(())),
            }
        }
    }
}
