//! What an adapter decides to do with a request. It decides with a pure function, which refuses by failing.

use http::Method;

use crate::model::{Object, Problem, Spelling};

pub enum Handling<Work> {
    /// The API can do it. With no rewrites, the request passes byte for byte.
    Forward(Vec<Rewrite>),
    /// It takes an operation, such as a replacement.
    Operate(Work),
}

/// One change to a request on its way to the cloud, with the reason that the log gives.
pub enum Rewrite {
    Method(Method, &'static str),
    /// Already escaped. The query stays.
    Path(String, &'static str),
    Body(Object, &'static str),
}

impl Rewrite {
    /// For a request that names a pool by `given_id`: the pool's `path` now, if its id has changed.
    pub fn to_current_id(given_id: &str, current_id: &str, path: String) -> Option<Self> {
        (given_id != current_id).then(|| Self::Path(path, "followed the pool's former id"))
    }

    /// For a request with these `fields`, to an object that has `live_tags`. See [`Spelling::kept_in`].
    pub fn to_keep_marks(
        marks: &Spelling,
        fields: &Object,
        live_tags: Option<&[String]>,
    ) -> Result<Option<Self>, Problem> {
        let kept = marks.kept_in(fields, live_tags.unwrap_or_default()).map_err(Problem::malformed_request)?;
        Ok(kept.map(|fields| Self::Body(fields, "kept poolshim's marks among the tags")))
    }
}
