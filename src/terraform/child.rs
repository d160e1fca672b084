//! One process of a real provider, and gRPC calls to it.

use std::{
    process::Stdio,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use http::{Request, Response, header};
use http_body_util::{BodyExt, Full, Limited, combinators::BoxBody};
use hyper::{body::Incoming, client::conn::http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    net::UnixStream,
    process::Command,
};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};

use super::{
    logs::Log,
    wire::{Call, Message, ProviderAnswer, ProviderSchema},
};
use crate::model::excerpt;

const MAGIC_COOKIE: &str = "d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2";
/// As Terraform's own.
const TIME_TO_START: Duration = Duration::from_mins(1);
const TIME_TO_STOP: Duration = Duration::from_secs(5);
const LONGEST_GREETING: u64 = 4096;
/// What providers accept.
const LARGEST_MESSAGE: usize = 256 << 20;
/// A provider's schema then crosses without waiting for acknowledgements.
pub const WINDOW_BYTES: u32 = 16 << 20;

pub type Stream = BoxBody<Bytes, hyper::Error>;

pub fn whole(bytes: Bytes) -> Stream {
    Full::new(bytes).map_err(|never| match never {}).boxed()
}

/// Reads the body of a call or answer that has one message, and its trailers.
pub async fn collect(body: Incoming) -> anyhow::Result<http_body_util::Collected<Bytes>> {
    Limited::new(body, LARGEST_MESSAGE).collect().await.map_err(anyhow::Error::from_boxed)
}

/// Dropping it stops the process.
pub struct Child {
    /// 5 or 6.
    pub protocol: u8,
    sender: http2::SendRequest<Stream>,
    is_configured: Arc<AtomicBool>,
    _stop: DropGuard,
}

impl Child {
    /// `processes` has a task for it until it has ended.
    pub async fn start(mut command: Command, log: Log, processes: &TaskTracker) -> anyhow::Result<Self> {
        command.env("TF_PLUGIN_MAGIC_COOKIE", MAGIC_COOKIE).env("PLUGIN_PROTOCOL_VERSIONS", "5,6");
        command.env_remove("PLUGIN_CLIENT_CERT").stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut process = command.kill_on_drop(true).spawn()?;
        processes.spawn(log.drain(process.stderr.take().context("no pipe")?));
        let mut output = BufReader::new(process.stdout.take().context("no pipe")?);
        let mut greeting = String::new();
        let greeted =
            tokio::time::timeout(TIME_TO_START, (&mut output).take(LONGEST_GREETING).read_line(&mut greeting)).await;
        greeted.context("it did not start within a minute")??;
        let (protocol, socket) = match greeting.trim().split('|').collect::<Vec<_>>()[..] {
            ["1", protocol @ ("5" | "6"), "unix", socket, "grpc", ..] => (protocol.parse()?, socket),
            [""] => bail!("it ended at once"),
            _ => bail!("it does not speak plugin protocol 5 or 6, and said: {}", excerpt(greeting.trim(), 200)),
        };

        let mut http = http2::Builder::new(TokioExecutor::new());
        http.initial_stream_window_size(WINDOW_BYTES).initial_connection_window_size(WINDOW_BYTES);
        let (sender, connection) = http.handshake(TokioIo::new(UnixStream::connect(socket).await?)).await?;
        tokio::spawn(connection);

        let (stop, is_configured) = (CancellationToken::new(), Arc::new(AtomicBool::new(false)));
        let child = Self {
            protocol,
            sender: sender.clone(),
            is_configured: is_configured.clone(),
            _stop: stop.clone().drop_guard(),
        };
        processes.spawn(async move {
            stop.run_until_cancelled(tokio::io::copy(&mut output, &mut tokio::io::sink())).await;
            stop.cancelled().await;
            // One that was never configured has nothing to save, and must not overwrite what another has.
            if is_configured.load(Ordering::Relaxed) {
                let shut_down = async {
                    // It exits instead of answering.
                    call(sender, "/plugin.GRPCController/Shutdown", &Message::default()).await.ok();
                    process.wait().await
                };
                tokio::time::timeout(TIME_TO_STOP, shut_down).await.ok();
            }
            process.kill().await.ok();
        });
        Ok(child)
    }

    pub fn note_configured(&self) {
        self.is_configured.store(true, Ordering::Relaxed);
    }

    pub async fn forward(&self, request: Request<Stream>) -> anyhow::Result<Response<Incoming>> {
        self.sender.clone().send_request(request).await.context("the provider has stopped")
    }

    pub async fn schema(&self) -> anyhow::Result<ProviderSchema> {
        let method = if self.protocol == 5 { "GetSchema" } else { "GetProviderSchema" };
        self.call(method, &Message::default()).await.map(ProviderSchema)
    }

    /// Repeats a `request` that Terraform has made of another process.
    pub async fn configure(&self, request: &Message) -> anyhow::Result<()> {
        // Older providers learn from this call which of their parts serves which resource.
        self.schema().await?;
        let answer = self.call(if self.protocol == 5 { "Configure" } else { "ConfigureProvider" }, request).await?;
        self.note_configured();
        match ProviderAnswer::parse(Call::Read, answer.renumbered(&[(1, 2)]))?.failure() {
            Some(error) => bail!("a second process of the provider cannot be configured: {error}"),
            None => Ok(()),
        }
    }

    /// A call of our own on the provider's service.
    pub async fn call(&self, method: &str, request: &Message) -> anyhow::Result<Message> {
        call(self.sender.clone(), &format!("/tfplugin{}.Provider/{method}", self.protocol), request).await
    }
}

async fn call(mut sender: http2::SendRequest<Stream>, path: &str, message: &Message) -> anyhow::Result<Message> {
    let request = Request::post(format!("http://localhost{path}"))
        .header(header::CONTENT_TYPE, "application/grpc")
        .header(header::TE, "trailers")
        .body(whole(message.to_body()?))?;
    let (head, body) = sender.send_request(request).await.context("the provider has stopped")?.into_parts();
    let body = collect(body).await.context("the provider has stopped")?;
    // An answer with no message has its status among the headers.
    let end = body.trailers().unwrap_or(&head.headers);
    let said =
        end.get("grpc-message").map(|text| percent_encoding::percent_decode(text.as_bytes()).decode_utf8_lossy());
    ensure!(
        end.get("grpc-status").is_some_and(|status| status == "0"),
        "the provider failed: {}",
        said.unwrap_or_default()
    );
    Message::from_body(body.to_bytes())
}
