//! A plain JSON client, to play the part of an SDK or provider on loopback.

use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::Bytes;
use http::HeaderMap;
use reqwest::{Url, redirect};
use serde_json::Value;

const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const POLL_LIMIT: Duration = Duration::from_mins(3);

#[derive(Clone)]
pub struct Client {
    base: String,
    headers: Vec<(&'static str, String)>,
    http: reqwest::Client,
}

#[derive(Clone, Debug)]
pub struct Received {
    pub status: u16,
    pub headers: HeaderMap,
    pub bytes: Bytes,
    /// `null` if the body is not JSON.
    pub body: Value,
}

impl Received {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The body of a 2xx answer.
    pub fn success(self) -> anyhow::Result<Value> {
        let reason = ["/message", "/description", "/errors/0/reason"]
            .iter()
            .find_map(|place| self.body.pointer(place)?.as_str());
        ensure!((200..300).contains(&self.status), "{}: {}", self.status, reason.unwrap_or("no reason given"));
        Ok(self.body)
    }
}

impl Client {
    pub fn new(base: &str) -> Self {
        let builder = reqwest::Client::builder().no_proxy().redirect(redirect::Policy::none());
        let http = builder.build().expect("the settings are fixed");
        Self { base: base.to_owned(), headers: Vec::new(), http }
    }

    #[must_use]
    pub fn with_header(mut self, name: &'static str, value: &str) -> Self {
        self.headers.retain(|(other, _)| *other != name);
        self.headers.push((name, value.to_owned()));
        self
    }

    pub async fn get(&self, path: &str) -> anyhow::Result<Received> {
        self.send_bytes("GET", path, Bytes::new()).await
    }

    pub async fn delete(&self, path: &str) -> anyhow::Result<Received> {
        self.send_bytes("DELETE", path, Bytes::new()).await
    }

    pub async fn send(&self, method: &str, path: &str, body: &Value) -> anyhow::Result<Received> {
        self.send_bytes(method, path, body.to_string().into()).await
    }

    /// Fails rather than send a path that reqwest would alter, such as one with `..`.
    pub async fn send_bytes(&self, method: &str, path: &str, body: Bytes) -> anyhow::Result<Received> {
        let url = Url::parse(&format!("{}{path}", self.base))?;
        ensure!(url.as_str().ends_with(path), "`{path}` would be sent as `{url}`");
        let mut request = self.http.request(method.parse()?, url);
        if !body.is_empty() && self.headers.iter().all(|(name, _)| *name != "content-type") {
            request = request.header("content-type", "application/json");
        }
        for (name, value) in &self.headers {
            request = request.header(*name, value);
        }
        let response = request.body(body).send().await?;
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        let bytes = response.bytes().await?;
        let body = serde_json::from_slice(&bytes).unwrap_or_default();
        Ok(Received { status, headers, bytes, body })
    }

    /// GETs until the answer satisfies `is_awaited`.
    pub async fn poll(&self, path: &str, is_awaited: impl Fn(&Received) -> bool) -> anyhow::Result<Received> {
        Self::until(|| async { Ok(Some(self.get(path).await?).filter(&is_awaited)) }).await
    }

    /// Looks until there is something to return, less often as the wait grows.
    pub async fn until<T, Look>(look: impl Fn() -> Look) -> anyhow::Result<T>
    where
        Look: Future<Output = anyhow::Result<Option<T>>>,
    {
        let start = tokio::time::Instant::now();
        let polling = async {
            loop {
                if let Some(found) = look().await? {
                    return Ok(found);
                }
                tokio::time::sleep(SHORTEST_PAUSE.max(start.elapsed() / 20)).await;
            }
        };
        tokio::time::timeout(POLL_LIMIT, polling).await.context("gave up polling")?
    }
}
