//! Linode's API as one caller may use it.

use serde::Deserialize;

use super::{lost_type::RecentChanges, pool::Pool};
use crate::{
    clouds::common::{lineage::Lineages, session},
    model::{Code, Object, Problem, Stop},
    proxy::Exchange,
    upstream::{Api, Reply, segment},
};

/// poolshim's own calls use the beta API: the other may hide locks and enterprise fields.
pub const CLUSTERS: &str = "/v4beta/lke/clusters";
const LARGEST_PAGE: &str = "page_size=500";
const MOST_PAGES: usize = 100;

pub type Session = session::Session<RecentChanges>;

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

    /// Points a request that names a former id at the pool that has taken over.
    pub fn redirect(self, exchange: &mut Exchange, id: &str, pool: &Pool, below: &str) -> Result<(), Problem> {
        if pool.id == id {
            return Ok(());
        }
        exchange.set_path(&(self.pool(&pool.id) + below), "followed the pool's former id")
    }
}

#[derive(Deserialize)]
pub struct Page {
    pub pages: usize,
    pub data: Vec<Object>,
}

pub fn first_page(path: &str) -> String {
    format!("{path}?{LARGEST_PAGE}")
}

pub async fn all_pages(api: &Api, path: &str, first: &Reply) -> Result<Vec<Object>, Problem> {
    let Page { pages, mut data } = first.parse()?;
    if pages > MOST_PAGES {
        return Err(Problem::new(Code::UpstreamFailed, format!("the list has over {MOST_PAGES} pages")));
    }
    for page in 2..=pages {
        data.extend(api.get(&format!("{}&page={page}", first_page(path))).await?.parse::<Page>()?.data);
    }
    Ok(data)
}

pub fn group(pools: Vec<Object>) -> Result<Lineages<Pool>, Problem> {
    let pools = pools.into_iter().map(Pool::parse).collect::<Result<_, _>>();
    Ok(Lineages::group(pools.map_err(Problem::malformed_answer)?))
}

/// The first look for a request.
pub async fn peek(api: &Api, place: Place<'_>) -> Result<Lineages<Pool>, Stop> {
    let first = api.peek(&first_page(&place.pools())).await?;
    Ok(group(all_pages(api, &place.pools(), &first).await?)?)
}

impl Session {
    pub async fn look(&self, cluster: &str) -> Result<Lineages<Pool>, Problem> {
        let path = Place::beta(cluster).pools();
        group(all_pages(&self.api, &path, &self.api.get(&first_page(&path)).await?).await?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clouds::linode::pool::MARKS;

    #[test]
    fn successors_of_two_lost_twins_are_one_pool_to_the_client() {
        let pool =
            |id: u64, tags: Vec<String>| Object::default().with("id", id).with("type", "small").with("tags", tags);
        let twins = [2, 3].map(|id| pool(id, vec!["poolshim:was:1".into(), "poolshim:replaces:1".into()]));
        let lost = &group(twins.into()).unwrap()[0];
        let successors =
            (4..).zip(&lost.members).map(|(id, twin)| pool(id, MARKS.tags(&lost.incoming_marks(twin)).collect()));
        assert_eq!(group(successors.collect()).unwrap().existing("1").unwrap().members.len(), 2);
    }
}
