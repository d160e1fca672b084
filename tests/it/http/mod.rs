//! What the proxy owes both sides. Each test plays the client and the origin, byte by byte.

mod bodies;
mod failures;
mod headers;
mod limits;
mod rules;
mod target;
mod tls;
mod tls_listener;

use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};

use crate::support::{Home, Poolshim, soon};

const CLUSTER: &str = "/v2/kubernetes/clusters/c1";
const POOL: &str = "/v2/kubernetes/clusters/c1/node_pools/p1";
const OK: &str = "HTTP/1.1 200 OK\nContent-Length: 2\n\nok";

/// A cluster with one pool, `p1`, which has these tags.
fn cluster_with(tags: &str) -> String {
    let pool = format!(r#"{{"id":"p1","name":"web","size":"s-1","count":1,"tags":[{tags}],"nodes":[]}}"#);
    format!(
        r#"{{"kubernetes_cluster":{{"id":"c1","name":"shop","status":{{"state":"running"}},"node_pools":[{pool}]}}}}"#
    )
}

fn request(line: &str, fields: &str) -> String {
    format!("{line} HTTP/1.1\nHost: localhost\n{fields}\n")
}

fn request_with(line: &str, fields: &str, body: &str) -> String {
    request(line, &format!("{fields}Content-Length: {}\n", body.len())) + body
}

fn response_with(fields: &str, body: &str) -> String {
    format!("HTTP/1.1 200 OK\n{fields}Content-Length: {}\n\n{body}", body.len())
}

struct Rig {
    poolshim: Poolshim,
    origin: TcpListener,
}

impl Rig {
    async fn start(settings: &str) -> Self {
        Self::custom(|port| Home::new("digitalocean", &format!("http://127.0.0.1:{port}"), settings)).await
    }

    async fn custom(home: impl FnOnce(u16) -> Home) -> Self {
        let origin = TcpListener::bind("127.0.0.1:0").await.unwrap();
        Self { poolshim: home(origin.local_addr().unwrap().port()).serve().await, origin }
    }

    fn origin_host(&self) -> String {
        self.origin.local_addr().unwrap().to_string()
    }

    /// A new client that has sent this.
    async fn client(&self, text: &str) -> Wire {
        Wire::connect(&self.poolshim.address, text).await
    }

    async fn accept(&self) -> Wire {
        Wire::new(soon("a connection to the origin", self.origin.accept()).await.unwrap().0)
    }

    /// Plays the origin for one request on a connection of its own, and returns that request.
    async fn answer_once(&self, response: &str) -> Message {
        self.accept().await.answer(&response.replacen('\n', "\nConnection: close\n", 1)).await
    }

    /// Plays the origin for poolshim's look at the cluster, which takes two reads that agree.
    async fn show_cluster(&self, tags: &str) {
        for _ in 0..2 {
            self.answer_once(&response_with("", &cluster_with(tags))).await;
        }
    }

    /// What the origin and then the client received.
    async fn exchange(&self, request: &str, response: &str) -> (Message, Message) {
        let mut client = self.client(request).await;
        (self.answer_once(response).await, client.read().await)
    }

    /// The answer to a request that must not reach the origin.
    async fn refused(&self, request: &str) -> Message {
        let answer = self.client(request).await.read().await;
        self.assert_origin_is_quiet().await;
        answer
    }

    /// Connections arrive in order, so if a marker request is the next one, there was no other.
    async fn assert_origin_is_quiet(&self) {
        let (seen, _) = self.exchange(&request("GET /marker", ""), OK).await;
        assert_eq!(seen.line, "GET /marker HTTP/1.1");
    }
}

/// One end of a connection. In what it sends and reads, `\n` stands for CRLF.
struct Wire<S = TcpStream>(BufReader<S>);

impl Wire {
    async fn connect(address: &str, text: &str) -> Self {
        let mut wire = Self::new(TcpStream::connect(address).await.unwrap());
        wire.send(text).await;
        wire
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> Wire<S> {
    fn new(stream: S) -> Self {
        Self(BufReader::new(stream))
    }

    async fn send(&mut self, text: &str) {
        self.0.write_all(text.replace('\n', "\r\n").as_bytes()).await.unwrap();
    }

    async fn line(&mut self) -> String {
        let mut line = String::new();
        assert_ne!(soon("a line", self.0.read_line(&mut line)).await.unwrap(), 0, "the connection was closed");
        line.trim_end().to_owned()
    }

    async fn fields(&mut self) -> Vec<(String, String)> {
        let mut fields = Vec::new();
        while let Some((name, value)) = self.line().await.split_once(':') {
            fields.push((name.to_lowercase(), value.trim().to_owned()));
        }
        fields
    }

    async fn bytes(&mut self, length: usize) -> String {
        let mut bytes = vec![0; length];
        soon("a body", self.0.read_exact(&mut bytes)).await.unwrap();
        String::from_utf8(bytes).unwrap()
    }

    async fn head(&mut self) -> Message {
        Message { line: self.line().await, fields: self.fields().await, body: String::new(), trailers: Vec::new() }
    }

    /// `None` for the last chunk.
    async fn chunk(&mut self) -> Option<String> {
        let length = std::num::NonZeroUsize::new(usize::from_str_radix(&self.line().await, 16).unwrap())?;
        let chunk = self.bytes(length.get()).await;
        self.line().await;
        Some(chunk)
    }

    async fn read(&mut self) -> Message {
        let mut message = self.head().await;
        if message.field("transfer-encoding").is_some() {
            while let Some(chunk) = self.chunk().await {
                message.body.push_str(&chunk);
            }
            message.trailers = self.fields().await;
        } else if let Some(length) = message.field("content-length") {
            message.body = self.bytes(length.parse().unwrap()).await;
        }
        message
    }

    async fn answer(&mut self, response: &str) -> Message {
        let request = self.read().await;
        self.send(response).await;
        request
    }

    /// All that arrives until the far side closes or resets the connection.
    async fn rest(&mut self) -> String {
        let mut rest = Vec::new();
        soon("the connection to close", self.0.read_to_end(&mut rest)).await.ok();
        String::from_utf8_lossy(&rest).replace("\r\n", "\n")
    }
}

#[derive(Debug)]
struct Message {
    line: String,
    fields: Vec<(String, String)>,
    body: String,
    trailers: Vec<(String, String)>,
}

impl Message {
    fn status(&self) -> u16 {
        self.line.split(' ').nth(1).unwrap().parse().unwrap()
    }

    fn all(&self, name: &str) -> Vec<&str> {
        self.fields.iter().filter(|(other, _)| other == name).map(|(_, value)| value.as_str()).collect()
    }

    fn field(&self, name: &str) -> Option<&str> {
        self.all(name).first().copied()
    }

    /// The names of its fields, sorted.
    fn names(&self) -> Vec<&str> {
        let mut names: Vec<_> = self.fields.iter().map(|(name, _)| name.as_str()).collect();
        names.sort_unstable();
        names
    }

    /// The status and code of an error of poolshim's own.
    fn problem(&self) -> (u16, &str) {
        (self.status(), self.field("poolshim-error").unwrap_or("none"))
    }
}

/// An HTTP/2 client without TLS.
fn http2() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().http2_prior_knowledge().build().unwrap()
}

/// Opens one HTTP/2 connection for a test that waits for it to close, which reqwest does not show.
async fn http2_connection<B>(
    address: &str,
) -> (hyper::client::conn::http2::SendRequest<B>, tokio::task::JoinHandle<hyper::Result<()>>)
where
    B: http_body::Body<Data: Send, Error: Into<tower::BoxError>> + Send + Unpin + 'static,
{
    let stream = hyper_util::rt::TokioIo::new(TcpStream::connect(address).await.unwrap());
    let (sender, connection) =
        hyper::client::conn::http2::handshake(hyper_util::rt::TokioExecutor::new(), stream).await.unwrap();
    (sender, tokio::spawn(connection))
}
