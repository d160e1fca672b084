//! Linode's paths and pages.

use serde::Deserialize;

use crate::{
    backends::tagged::LogicalPool,
    model::{Code, Object, Problem},
    proxy::Rewrite,
    upstream::{Api, segment},
};

/// poolshim's own calls use the beta API: the other may hide locks and enterprise fields.
pub const CLUSTERS: &str = "/v4beta/lke/clusters";
const MOST_PAGES: usize = 100;

/// A cluster, in one version of the API.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub base: &'static str,
    pub cluster: &'a str,
}

impl<'a> Place<'a> {
    pub fn beta(cluster: &'a str) -> Self {
        Self { base: CLUSTERS, cluster }
    }

    pub fn path(self) -> String {
        format!("{}/{}", self.base, segment(self.cluster))
    }

    pub fn pools(self) -> String {
        format!("{}/pools", self.path())
    }

    pub fn pool(self, id: &str) -> String {
        format!("{}/{}", self.pools(), segment(id))
    }

    /// For a request that calls `pool` by `id`, and has `below` after that in its path.
    pub fn redirect(self, id: &str, pool: &LogicalPool, below: &str) -> Option<Rewrite> {
        Rewrite::to_current_id(id, &pool.shown().id, self.pool(&pool.shown().id) + below)
    }
}

#[derive(Deserialize)]
struct Page {
    pages: usize,
    data: Vec<Object>,
}

/// `None` for a 404.
pub async fn all_pages(api: &Api, path: &str) -> Result<Option<Vec<Object>>, Problem> {
    let path = format!("{path}?page_size=500");
    let Some(first) = api.find(&path).await? else { return Ok(None) };
    let Page { pages, mut data } = first.parse()?;
    if pages > MOST_PAGES {
        return Err(Problem::new(Code::UpstreamFailed, format!("the list has over {MOST_PAGES} pages")));
    }
    for page in 2..=pages {
        data.extend(api.get(&format!("{path}&page={page}")).await?.parse::<Page>()?.data);
    }
    Ok(Some(data))
}
