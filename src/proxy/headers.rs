//! The header fields that a proxy must drop or rewrite.

use http::{HeaderMap, HeaderName, HeaderValue, Version, header, request};

use crate::upstream::Body;

/// The comma-separated items of every line of a field.
pub fn tokens<'a>(headers: &'a HeaderMap, name: &HeaderName) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    headers.get_all(name).iter().flat_map(|line| line.as_bytes().split(|byte| *byte == b',')).map(<[u8]>::trim_ascii)
}

/// Drops fields in one pass over the names, which is cheaper than a look-up for each that is usually absent.
fn drop_where(headers: &mut HeaderMap, unwanted: impl Fn(&str) -> bool) {
    let names: Vec<_> = headers.keys().filter(|name| unwanted(name.as_str())).cloned().collect();
    for name in names {
        headers.remove(name);
    }
}

/// RFC 9110 7.6.1.
pub fn drop_hop_by_hop(headers: &mut HeaderMap) {
    // RFC 9112 6.3: a length beside a transfer coding is not the length.
    if headers.contains_key(header::TRANSFER_ENCODING) {
        headers.remove(header::CONTENT_LENGTH);
    }
    let named = tokens(headers, &header::CONNECTION).filter(|name| !name.eq_ignore_ascii_case(b"keep-alive"));
    for name in named.filter_map(|name| HeaderName::from_bytes(name).ok()).collect::<Vec<_>>() {
        headers.remove(name);
    }
    drop_where(headers, |name| {
        matches!(
            name,
            "connection"
                | "keep-alive"
                | "proxy-connection"
                | "te"
                | "transfer-encoding"
                | "upgrade"
                | "proxy-authorization"
                | "proxy-authenticate"
        )
    });
}

/// Turns a client's head into the one that goes upstream, over HTTP/1.1.
pub fn prepare_request(head: &mut request::Parts, body: &Body) {
    let headers = &mut head.headers;
    let wants_trailers = tokens(headers, &header::TE).any(|coding| coding.eq_ignore_ascii_case(b"trailers"));
    drop_hop_by_hop(headers);
    drop_where(headers, |name| {
        matches!(name, "expect" | "forwarded" | "x-real-ip") || name.starts_with("x-forwarded-")
    });
    if wants_trailers {
        headers.insert(header::TE, HeaderValue::from_static("trailers"));
        headers.insert(header::CONNECTION, HeaderValue::from_static("te"));
    }
    // Unless told, hyper takes a GET of unknown length to have no body.
    if http_body::Body::size_hint(body).exact().is_none() {
        headers.insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
    // RFC 9113 8.2.3: HTTP/2 may split the one cookie line that HTTP/1.1 allows.
    if head.version == Version::HTTP_2 && headers.contains_key(header::COOKIE) {
        let crumbs: Vec<_> = headers.get_all(header::COOKIE).iter().map(HeaderValue::as_bytes).collect();
        if let Ok(line) = HeaderValue::from_bytes(&crumbs.join(b"; ".as_slice())) {
            headers.insert(header::COOKIE, line);
        }
    }
}

/// Makes the head describe a new body.
pub fn describe_new_body(headers: &mut HeaderMap, length: usize) {
    drop_where(headers, |name| matches!(name, "etag" | "digest" | "content-digest" | "repr-digest" | "content-md5"));
    headers.insert(header::CONTENT_LENGTH, length.into());
}

/// Whether a signature covers the request, which any change would break.
pub fn is_signed(headers: &HeaderMap) -> bool {
    let scheme =
        |value: &HeaderValue| value.as_bytes().split(|byte| *byte == b' ').next().map(<[u8]>::to_ascii_lowercase);
    headers.contains_key("signature")
        || headers
            .get(header::AUTHORIZATION)
            .and_then(scheme)
            .is_some_and(|scheme| scheme == b"signature" || memchr::memmem::find(&scheme, b"hmac").is_some())
}

/// Rewrites the URLs in `Location`, `Content-Location` and `Link` for which `relink` has a new one.
pub fn relink(headers: &mut HeaderMap, relink: impl Fn(&str) -> Option<String>) {
    for (name, value) in headers.iter_mut() {
        let rewritten = match name.as_str() {
            "location" | "content-location" => value.to_str().ok().and_then(&relink),
            "link" => value.to_str().ok().map(|links| relink_list(links, &relink)),
            _ => None,
        };
        if let Some(rewritten) = rewritten.and_then(|text| HeaderValue::try_from(text).ok()) {
            *value = rewritten;
        }
    }
}

fn relink_list(links: &str, relink: impl Fn(&str) -> Option<String>) -> String {
    let pieces = links.split_inclusive('<').map(|piece| {
        let relinked = piece.split_once('>').and_then(|(url, rest)| Some(format!("{}>{rest}", relink(url)?)));
        relinked.unwrap_or_else(|| piece.to_owned())
    });
    pieces.collect()
}
