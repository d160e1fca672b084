//! Signs in to OpenStack's identity service with the variables that its own clients read.

use anyhow::{Context, bail, ensure};
use http::{HeaderValue, Request, header};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Body, Upstream};
use crate::{
    config::{Origin, Variables},
    model::{listed, quoted},
};

/// Not that of poolshim's own calls, which a gateway would pass to the cloud's API, password and all.
const USER_AGENT: &str = "poolshim-sign-in";

/// A token, and the services that it opens. Not `Debug`: it holds the token.
pub struct SignIn {
    pub token: HeaderValue,
    catalog: Vec<Service>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Answer {
    catalog: Vec<Service>,
    token: Option<Box<Answer>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Service {
    r#type: String,
    endpoints: Vec<Endpoint>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Endpoint {
    interface: String,
    region: Option<String>,
    region_id: Option<String>,
    url: String,
}

impl SignIn {
    /// With a `token`, only its catalog is read. `keystone` is the service's URL without `/v3`.
    pub async fn new(
        keystone: &Upstream,
        token: Option<HeaderValue>,
        variables: Variables<'_>,
    ) -> anyhow::Result<Self> {
        let request = Request::builder().header(header::USER_AGENT, USER_AGENT);
        let request = match &token {
            Some(token) => request.uri("/v3/auth/catalog").header("x-auth-token", token).body(Body::EMPTY),
            None => request
                .method("POST")
                .uri("/v3/auth/tokens")
                .header(header::CONTENT_TYPE, "application/json")
                .body(Body::Whole(json!({"auth": credentials(variables)?}).to_string().into())),
        };
        let answer = keystone.fetch(request?).await?;
        let (status, origin) = (answer.status(), keystone.origin());
        // Its own words are left out, since they may repeat a credential.
        ensure!(status.is_success(), "Keystone at {origin} answered {status}\nhint: check the `OS_` variables");
        let token = token.or_else(|| answer.headers().get("x-subject-token").cloned());
        let body: Option<Answer> = serde_json::from_slice(answer.body()).ok();
        let (token, body) = token.zip(body).with_context(|| format!("{origin} does not answer as Keystone does"))?;
        Ok(Self { token, catalog: body.token.map_or(body.catalog, |token| token.catalog) })
    }

    /// The URL of a `service` in the region that the variables choose.
    pub fn endpoint(&self, service: &str, variables: Variables) -> anyhow::Result<Origin> {
        let interface = first(variables, &["OS_ENDPOINT_TYPE", "OS_INTERFACE"]).unwrap_or_else(|| "public".to_owned());
        let offered = self.catalog.iter().filter(|offered| offered.r#type == service).flat_map(|it| &it.endpoints);
        let offered: Vec<_> = offered.filter(|it| it.interface == interface.trim_end_matches("URL")).collect();
        let region = variables("OS_REGION_NAME");
        let is_chosen =
            |endpoint: &&&Endpoint| region.is_none() || endpoint.region == region || endpoint.region_id == region;
        match offered.iter().filter(is_chosen).collect::<Vec<_>>()[..] {
            [endpoint] => endpoint.url.parse().map_err(anyhow::Error::msg).context("cannot use the catalog's URL"),
            _ if offered.is_empty() => {
                bail!("Keystone's catalog has no {} endpoint of `{service}`", quoted(&interface))
            }
            _ => {
                let regions = offered.iter().filter_map(|it| it.region_id.as_ref().or(it.region.as_ref()));
                bail!("set `OS_REGION_NAME` to the cluster's region: {}", listed(regions.map(|it| quoted(it)), ", "))
            }
        }
    }
}

/// The `auth` of a request for a project's token, as version 3 of the identity API has it.
fn credentials(variables: Variables) -> anyhow::Result<Value> {
    let domain = |of: &str| {
        let given =
            |field: &str| first(variables, &[&format!("OS_{of}_DOMAIN_{field}"), &format!("OS_DOMAIN_{field}")]);
        let fallback = || json!({"id": variables("OS_DEFAULT_DOMAIN").unwrap_or_else(|| "default".to_owned())});
        given("ID")
            .map(|id| json!({"id": id}))
            .or_else(|| Some(json!({"name": given("NAME")?})))
            .unwrap_or_else(fallback)
    };
    let named = |of: &str, ids: &[&str], names: &[&str]| {
        let by_name = || Some(json!({"name": first(variables, names)?, "domain": domain(of)}));
        let found = first(variables, ids).map(|id| json!({"id": id})).or_else(by_name);
        found.with_context(|| format!("set `{}` or `{}`, as for OpenStack's own clients", names[0], ids[0]))
    };
    let user = || named("USER", &["OS_USER_ID"], &["OS_USERNAME"]);
    if let Some(secret) = variables("OS_APPLICATION_CREDENTIAL_SECRET") {
        let credential = match (variables("OS_APPLICATION_CREDENTIAL_ID"), variables("OS_APPLICATION_CREDENTIAL_NAME"))
        {
            (Some(id), _) => json!({"id": id, "secret": secret}),
            (None, Some(name)) => json!({"name": name, "secret": secret, "user": user()?}),
            (None, None) => bail!("set `OS_APPLICATION_CREDENTIAL_ID` beside its secret"),
        };
        // It has its project already, and Keystone refuses a scope beside it.
        return Ok(json!({"identity": {"methods": ["application_credential"], "application_credential": credential}}));
    }
    let password = variables("OS_PASSWORD").context(
        "set `OS_AUTH_TOKEN`, `OS_PASSWORD` or `OS_APPLICATION_CREDENTIAL_SECRET`, as for OpenStack's own clients",
    )?;
    let (mut user, project) =
        (user()?, named("PROJECT", &["OS_PROJECT_ID", "OS_TENANT_ID"], &["OS_PROJECT_NAME", "OS_TENANT_NAME"])?);
    user["password"] = password.into();
    Ok(json!({"identity": {"methods": ["password"], "password": {"user": user}}, "scope": {"project": project}}))
}

fn first(variables: Variables, names: &[&str]) -> Option<String> {
    names.iter().find_map(|name| variables(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn credentials_of(given: &str) -> anyhow::Result<Value> {
        let pairs: Vec<_> = given.split(' ').filter_map(|pair| pair.split_once('=')).collect();
        credentials(&|name| pairs.iter().find(|(key, _)| name == format!("OS_{key}")).map(|(_, value)| (*value).into()))
    }

    #[test]
    fn a_password_is_scoped_to_its_project_and_an_application_credential_is_not() {
        assert_eq!(
            credentials_of("USERNAME=u PASSWORD=p USER_DOMAIN_NAME=d TENANT_NAME=t").unwrap(),
            json!({
                "identity": {"methods": ["password"], "password": {"user": {"name": "u", "domain": {"name": "d"}, "password": "p"}}},
                "scope": {"project": {"name": "t", "domain": {"id": "default"}}},
            })
        );
        assert_eq!(
            credentials_of("APPLICATION_CREDENTIAL_ID=i APPLICATION_CREDENTIAL_SECRET=s PROJECT_ID=t").unwrap(),
            json!({"identity": {"methods": ["application_credential"], "application_credential": {"id": "i", "secret": "s"}}})
        );
        assert!(credentials_of("USERNAME=u PASSWORD=p").unwrap_err().to_string().contains("`OS_PROJECT_NAME`"));
    }
}
