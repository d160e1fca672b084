//! Single sign-on, and what counts against the Droplet limit.

use poolshim::sandbox::digitalocean::SingleSignOn;

use super::*;

#[tokio::test]
async fn pods_are_moved_on_a_cluster_with_single_sign_on() {
    let world = World::switched("", |switches| switches.single_sign_on = SingleSignOn::Enabled).await;
    world.resize("web", LARGE).await.success().unwrap();
    world.assert_ends_with("web", LARGE);
    let (evicted, lost) =
        world.sandbox.with_kubernetes(|cluster| (cluster.evictions, cluster.stopped_without_eviction));
    assert_eq!((evicted, lost), (2, 0));
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn a_cluster_that_requires_single_sign_on_needs_a_kubeconfig_of_the_user_s() {
    for required in [SingleSignOn::RequiredByCloud, SingleSignOn::RequiredByKubernetes] {
        let mut world = World::switched("", |switches| switches.single_sign_on = required).await;
        let advice = ["`replace.kubeconfig`, as a cluster that requires single sign-on needs"];
        assert_problem(&world.resize("web", LARGE).await, 409, "cannot-drain", &advice);
        assert_eq!(world.writes(), [""; 0]);

        world.start_afresh("replace.kubeconfig = 'kubeconfig'").await;
        let own = poolshim::sandbox::kubernetes::kubeconfig(&world.sandbox.url()["http://".len()..], &world.before.id);
        std::fs::write(world.poolshim.home.path("kubeconfig"), own).unwrap();
        world.resize("web", LARGE).await.success().unwrap();
        world.assert_ends_with("web", LARGE);
    }
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn gpu_droplets_count_against_the_limit() {
    let mut cloud = DigitalOcean::new(Switches::default());
    cloud.seed(&example_cluster(SMALL), &[example_pool("gpu-mi300x1-192gb")]);
    cloud.switches.droplet_limit = 3;
    let world = World::of(cloud, "").await;
    assert_problem(&world.resize("web", LARGE).await, 422, "no-quota", &["no room for even one new node"]);
    assert_eq!(world.writes(), [""; 0]);

    world.sandbox.with(|cloud| cloud.switches.droplet_limit = 4);
    world.resize("web", LARGE).await.success().unwrap();
    world.assert_ends_with("web", LARGE);
}
