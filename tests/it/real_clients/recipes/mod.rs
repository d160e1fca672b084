//! Recipes, with the real providers of EKS, Scaleway, GKE and Civo.

pub mod clouds;
mod crashes;
mod plans;

use std::sync::Arc;

use poolshim::sandbox::{Sandbox, kubernetes::Workload};

use self::clouds::{EKS_TOKEN, Eks, Gke, MISSPELT, Scaleway, Vendor};
use super::{
    run::{IN_PLACE, applications, assert_kept_serving, deploy, pinned, reported},
    workspace::Workspace,
};
use crate::{
    pools::Cloud,
    support::{Finished, assert_contains},
};

const VARIABLES: &str = r#"
variable "name" { default = null }
variable "prefix" { default = null }
"#;
const WEB: (&str, &str) = ("tier", "web");
const FIXED: (&str, &str) = ("TF_VAR_name", "web");
const PREFIXED: (&str, &str) = ("TF_VAR_prefix", "web-");

/// Runs generic tests with these clouds' providers.
macro_rules! on {
    ($($test:ident [$($cloud:ident: $vendor:ident),+]),+ $(,)?) => {$(
        mod $test {$(
            #[tokio::test]
            #[ignore = "needs real clients: tests/clients/run"]
            async fn $cloud() {
                super::$test::<crate::real_clients::recipes::clouds::$vendor>().await;
            }
        )+}
    )+};
}
pub(super) use on;

/// A call that a provider tries to make to another host is none.
fn writes<V: Vendor>(sandbox: &Sandbox<Cloud<V>>) -> Vec<String> {
    crate::support::writes(sandbox).into_iter().filter(|method| method != "CONNECT").collect()
}

pub struct Project<V> {
    pub sandbox: Arc<Sandbox<Cloud<V>>>,
    pub workspace: Workspace,
}

impl<V: Vendor> Project<V> {
    /// With one pool of the first size, which its autoscaler has grown from 2 nodes to 4.
    pub async fn applied(program: &str, (variable, name): (&'static str, &str)) -> Self {
        let sandbox = Arc::new(Sandbox::start(Cloud::<V>::default()).await.unwrap());
        let mut workspace = Workspace::of(&sandbox.url(), V::PROVIDER, V::CONFIGURATION);
        let size = format!("variable \"size\" {{ default = \"{}\" }}", V::SIZES[0]);
        workspace.write("variables.tf", &format!("{size}{VARIABLES}"));
        program.clone_into(&mut workspace.program);
        workspace.variables.extend(V::variables(&sandbox.url()));
        // A call to any host but loopback ends at the sandbox.
        workspace.variables.extend([("HTTPS_PROXY", sandbox.url()), ("HTTP_PROXY", sandbox.url())]);
        workspace.variables.push((variable, name.to_owned()));
        workspace.set_up().await;
        sandbox.with(|cloud| cloud.0.scale(&cloud.0.all[0].name.clone(), 4));
        sandbox.with_kubernetes(|kubernetes| kubernetes.token_prefix = Some(EKS_TOKEN.to_owned()));
        deploy(&sandbox, WEB, &applications());
        Self { sandbox, workspace }
    }

    pub fn new_size() -> String {
        format!("-var=size={}", V::SIZES[1])
    }

    pub fn pools(&self) -> Vec<String> {
        self.sandbox.with(|cloud| cloud.0.shown())
    }

    pub fn output(&self) -> String {
        let state: serde_json::Value = serde_json::from_str(&self.workspace.read("terraform.tfstate")).unwrap();
        state["outputs"]["pool"]["value"].to_string()
    }

    /// One pool of this size with its 4 nodes, whose name starts so. The applications kept serving, and nothing is left to do.
    async fn assert_ends_with(&self, name: &str, size: usize, arguments: &[&str]) {
        let (pools, end) = (self.pools(), format!(" 4x{}", V::SIZES[size]));
        assert!(matches!(&pools[..], [only] if only.starts_with(name) && only.ends_with(&end)), "{pools:?}");
        assert_kept_serving(&self.sandbox, 2);
        self.workspace.assert_plan_is_empty(arguments).await;
    }

    fn evictions(&self) -> usize {
        self.sandbox.with_kubernetes(|kubernetes| kubernetes.evictions)
    }
}

async fn a_saved_plan_moves_a_pool_of_a_fixed_name_twice<V: Vendor>() {
    let (project, new) = (Project::<V>::applied("tofu", FIXED).await, Project::<V>::new_size());
    let (planned, changes) = reported(&project.workspace, &["plan", "-out=saved", &new]).await;
    planned.printed(&[IN_PLACE, "pool `web` will be replaced", "move twice", "No gap for Deployment `default/web`"]);
    assert_eq!([&changes[0]["action"], &changes[0]["check"], &changes[0]["name"]], ["replace", "passed", "web"]);
    assert_eq!(changes[0]["nodes"], serde_json::json!({"before": 4, "after": 4}));

    let before = project.output();
    project.workspace.wrapped(&["apply", "saved"]).await.succeeded();
    assert_ne!(project.output(), before);
    assert_eq!(project.evictions(), 6);
    project.assert_ends_with("web ", 1, &[&new]).await;
}

async fn a_pool_with_a_prefix_moves_once_and_keeps_that<V: Vendor>() {
    let (project, new) = (Project::<V>::applied("terraform", PREFIXED).await, Project::<V>::new_size());
    project.workspace.apply(&[&new]).await.printed(&[IN_PLACE]);
    assert_eq!(project.evictions(), 3);
    project.assert_ends_with("web-", 1, &[&new]).await;

    let other = [&new, "-var=prefix=front-"];
    project.workspace.apply(&other).await.printed(&[IN_PLACE]);
    project.assert_ends_with("front-", 1, &other).await;
}

async fn a_new_name_moves_once_and_takes_nobody_else_s_pool<V: Vendor>() {
    let project = Project::<V>::applied("terraform", FIXED).await;
    let renamed = [&Project::<V>::new_size(), "-var=name=front"];
    let settings = project.sandbox.with(|cloud| cloud.0.all[0].settings.to_string().replace("\"web\"", "\"front\""));
    project.sandbox.with(|cloud| cloud.0.create("front", V::SIZES[0], 0, &serde_json::from_str(&settings).unwrap()));
    project.workspace.apply(&renamed).await.failed_with(&["`front` exists already", "terraform import"]);

    project.sandbox.with(|cloud| cloud.0.delete("front"));
    project.workspace.apply(&renamed).await.printed(&[IN_PLACE]);
    assert_eq!(project.evictions(), 3);
    project.assert_ends_with("front ", 1, &renamed).await;
}

async fn a_bad_size_fails_before_any_harm<V: Vendor>() {
    let project = Project::<V>::applied("terraform", FIXED).await;
    project.workspace.apply(&[&format!("-var=size={MISSPELT}")]).await.failed_with(&["not supported", "rolled back"]);
    assert_eq!(project.evictions(), 0);
    project.assert_ends_with("web ", 0, &[]).await;
}

on! {
    a_saved_plan_moves_a_pool_of_a_fixed_name_twice [eks: Eks, scaleway: Scaleway, gke: Gke, civo: Civo],
    a_pool_with_a_prefix_moves_once_and_keeps_that [eks: Eks, gke: Gke],
    a_new_name_moves_once_and_takes_nobody_else_s_pool [scaleway: Scaleway, civo: Civo],
    a_bad_size_fails_before_any_harm [eks: Eks, scaleway: Scaleway, gke: Gke, civo: Civo],
}
