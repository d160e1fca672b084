//! Real Terraform and each real provider replace a pool by its recipe.

use super::{
    super::recipes::{Project, clouds::Vendor, on},
    *,
};

async fn a_new_size_takes_one_apply_and_no_pod_is_missed<V: Vendor>() {
    let (mut project, new) =
        (Project::<V>::applied("terraform", ("TF_VAR_name", "web")).await, Project::<V>::new_size());
    let plane =
        ControlPlane::with_authenticator(&super::super::tools().join("kubernetes/bin"), &project.sandbox.url()).await;
    project.workspace.variables.push(("GOOGLE_OAUTH_ACCESS_TOKEN", ADMIN_TOKEN.to_owned()));
    let cluster = Cluster::join(&plane, project.sandbox.clone(), &json!({"token": ADMIN_TOKEN})).await;
    let on_pool = json!({"nodeSelector": {"tier": "web"}});
    cluster.deploy(DEPLOYMENTS, workload("web", 4, &on_pool)).await;
    cluster.deploy(STATEFUL_SETS, workload("database", 2, &on_pool)).await;

    let before = project.output();
    project.workspace.apply(&[&new]).await.printed(&["0 added, 1 changed, 0 destroyed"]);
    assert_eq!(project.pools(), [format!("web 4x{}", V::SIZES[1])]);
    assert_ne!(project.output(), before);
    cluster.assert_kept_serving(&[("web", 4, 4), ("database", 2, 1)]).await;
    project.workspace.assert_plan_is_empty(&[&new]).await;
}

on!(a_new_size_takes_one_apply_and_no_pod_is_missed [eks: Eks, scaleway: Scaleway, gke: Gke, civo: Civo]);
