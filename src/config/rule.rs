//! A user's own translation: requests of one method and path are sent as another.

use http::{Method, StatusCode};
use serde::{Deserialize, Serialize};

use crate::model::quoted;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Written", into = "Written")]
pub struct Rule {
    written: Written,
    pub method: Method,
    /// One piece for each segment of the path.
    pub pattern: Vec<Piece>,
    pub send_method: Method,
    /// `None` keeps the path.
    pub send_path: Option<Vec<Piece>>,
    /// Replaces a 2xx status.
    pub status: Option<StatusCode>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    r#match: String,
    send: Option<String>,
    status: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Piece {
    Text(String),
    /// `{name}`: a segment of the request's path.
    Capture(String),
    /// `{body.a.b}`: a field of its JSON body.
    Field(Vec<String>),
}

impl Rule {
    /// As the user wrote it, such as `PUT /things/{id}`.
    pub fn name(&self) -> &str {
        &self.written.r#match
    }

    fn parse(written: Written) -> Result<Self, String> {
        let (method, Some(path)) = method_and_path(&written.r#match)? else {
            return Err("`match` needs a method and a path, such as `PUT /things/{id}`".to_owned());
        };
        let mut pattern = Vec::new();
        for segment in path.split('/').filter(|segment| !segment.is_empty()) {
            match &pieces(segment)?[..] {
                [piece @ Piece::Capture(_)] if pattern.contains(piece) => {
                    return Err(format!("{} is captured twice", quoted(segment)));
                }
                [Piece::Text(text)] if text.starts_with(':') => {
                    return Err(format!("write {} as `{{{}}}`", quoted(text), &text[1..]));
                }
                [Piece::Text(text)] => {
                    pattern.push(Piece::Text(percent_encoding::percent_decode_str(text).decode_utf8_lossy().into()));
                }
                [piece @ Piece::Capture(_)] => pattern.push(piece.clone()),
                _ => return Err(format!("in `match`, {} must be plain text or one `{{name}}`", quoted(segment))),
            }
        }

        let (send_method, send_path) = written.send.as_deref().map_or(Ok((method.clone(), None)), method_and_path)?;
        let send_path = send_path.map(pieces).transpose()?;
        for piece in send_path.iter().flatten() {
            if let (Piece::Capture(name), false) = (piece, pattern.contains(piece)) {
                return Err(format!(
                    "`send` uses `{{{name}}}`, which `match` does not capture; a body field is `{{body.{name}}}`"
                ));
            }
        }
        let status = match written.status.map(StatusCode::from_u16) {
            None if written.send.is_none() => return Err("it changes nothing: give `send` or `status`".to_owned()),
            None => None,
            Some(Ok(status)) if status.is_success() => Some(status),
            Some(_) => return Err("`status` replaces a success, and must be from 200 to 299".to_owned()),
        };
        Ok(Self { written, method, pattern, send_method, send_path, status })
    }
}

fn method_and_path(text: &str) -> Result<(Method, Option<&str>), String> {
    const METHODS: [Method; 5] = [Method::GET, Method::POST, Method::PUT, Method::PATCH, Method::DELETE];
    let mut words = text.split_whitespace();
    let (name, path) = (words.next().unwrap_or_default(), words.next());
    if name.starts_with('/') {
        return Err(format!("{} lacks a method before it, such as `PUT`", quoted(name)));
    }
    let method = METHODS.into_iter().find(|method| method.as_str().eq_ignore_ascii_case(name));
    let method = method.ok_or_else(|| format!("{} is not GET, POST, PUT, PATCH or DELETE", quoted(name)))?;
    if words.next().is_some() || path.is_some_and(|path| !path.starts_with('/')) {
        return Err(format!("{} is not a method and then a path that starts with `/`", quoted(text)));
    }
    Ok((method, path))
}

fn pieces(mut template: &str) -> Result<Vec<Piece>, String> {
    let is_name =
        |name: &str| !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    let is_in_path = |byte: u8| byte.is_ascii_alphanumeric() || b"/-._~%!$&'()+,;=:@".contains(&byte);
    let mut pieces = Vec::new();
    while !template.is_empty() {
        let (piece, rest) = if let Some(opened) = template.strip_prefix('{') {
            let (name, rest) = opened.split_once('}').ok_or("a `{` is never closed")?;
            match name.strip_prefix("body.") {
                Some(field) if field.split('.').all(is_name) => {
                    (Piece::Field(field.split('.').map(str::to_owned).collect()), rest)
                }
                None if is_name(name) => (Piece::Capture(name.to_owned()), rest),
                _ => return Err(format!("{} is neither a name nor `body.FIELD`", quoted(name))),
            }
        } else {
            let (text, rest) = template.split_at(template.find('{').unwrap_or(template.len()));
            if !text.bytes().all(is_in_path) {
                return Err(format!(
                    "{} has a character that a path cannot; there are no queries or `*`",
                    quoted(text)
                ));
            }
            (Piece::Text(text.to_owned()), rest)
        };
        pieces.push(piece);
        template = rest;
    }
    Ok(pieces)
}

impl TryFrom<Written> for Rule {
    type Error = String;

    fn try_from(written: Written) -> Result<Self, String> {
        let name = quoted(&written.r#match);
        Self::parse(written).map_err(|reason| format!("rule {name}: {reason}"))
    }
}

impl From<Rule> for Written {
    fn from(rule: Rule) -> Self {
        rule.written
    }
}
