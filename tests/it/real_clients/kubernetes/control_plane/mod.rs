//! A real Kubernetes control plane on loopback: etcd, the API server, the controllers and the scheduler.

mod kubelets;

use std::{fs, net::TcpListener, path::Path, process::Stdio};

use base64::prelude::{BASE64_STANDARD, Engine};
use poolshim::sandbox::Client;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::{Child, Command};

pub use self::kubelets::{CRASHES, Kubelets};

pub const ADMIN_TOKEN: &str = "real-kubernetes-token";
/// Of the user `poolshim`, who has no rights until it is given some.
pub const LIMITED_TOKEN: &str = "limited-kubernetes-token";
pub const NODES: &str = "/api/v1/nodes";
pub const PODS: &str = "/api/v1/namespaces/default/pods";
pub const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/default/deployments";
pub const BUDGETS: &str = "/apis/policy/v1/namespaces/default/poddisruptionbudgets";

pub struct ControlPlane {
    pub api: Api,
    /// An administrator's.
    pub certificate: Value,
    cluster: Value,
    _processes: Vec<Child>,
    _directory: TempDir,
}

#[derive(Clone)]
pub struct Api(kube::Client);

impl ControlPlane {
    /// `programs` is the folder with the four of them.
    pub async fn start(programs: &Path) -> Self {
        Self::with_authenticator(programs, "http://127.0.0.1:1").await
    }

    /// It asks the `cloud` at this URL about a token that it does not know.
    pub async fn with_authenticator(programs: &Path, cloud: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let mut parameters = CertificateParams::default();
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = CertifiedIssuer::self_signed(parameters, KeyPair::generate().unwrap()).unwrap();
        // One certificate serves the server and its client.
        let (mut parameters, key) =
            (CertificateParams::new(["127.0.0.1".into()]).unwrap(), KeyPair::generate().unwrap());
        parameters.distinguished_name.push(DnType::CommonName, "admin");
        parameters.distinguished_name.push(DnType::OrganizationName, "system:masters");
        let (certificate, key) = (parameters.signed_by(&key, &authority).unwrap().pem(), key.serialize_pem());

        let ports = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [store, peers, port] = ports.map(|listener| listener.local_addr().unwrap().port());
        let encoded = |text: &str| BASE64_STANDARD.encode(text);
        let cluster = json!({"server": format!("https://127.0.0.1:{port}"), "certificate-authority-data": encoded(&authority.pem())});
        let admin = kubeconfig(&cluster, &json!({"token": ADMIN_TOKEN}));
        let tokens = format!("{ADMIN_TOKEN},admin,admin,system:masters\n{LIMITED_TOKEN},poolshim,poolshim");
        for (name, content) in [
            ("ca", &authority.pem()),
            ("certificate", &certificate),
            ("key", &key),
            ("tokens", &tokens),
            ("admin", &admin),
            ("authenticator", &kubeconfig(&json!({"server": format!("{cloud}/authenticate")}), &json!({}))),
        ] {
            fs::write(directory.path().join(name), content).unwrap();
        }

        let spawn = |program: &str, arguments: String| {
            let mut command = Command::new(programs.join(program));
            command.env_clear().current_dir(&directory).args(arguments.split_whitespace()).kill_on_drop(true);
            command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
        };
        let (store, peers) = (format!("http://127.0.0.1:{store}"), format!("http://127.0.0.1:{peers}"));
        let mut processes = vec![
            spawn(
                "etcd",
                format!("--listen-client-urls {store} --advertise-client-urls {store} --listen-peer-urls {peers}"),
            ),
            spawn(
                "kube-apiserver",
                format!(
                    "--etcd-servers {store} --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --secure-port {port} \
                     --endpoint-reconciler-type none --service-cluster-ip-range 10.0.0.0/24 --cert-dir . \
                     --tls-cert-file certificate --tls-private-key-file key --client-ca-file ca --token-auth-file tokens \
                     --authentication-token-webhook-config-file authenticator \
                     --service-account-issuer test --service-account-key-file certificate --authorization-mode RBAC \
                     --service-account-signing-key-file key --disable-admission-plugins ServiceAccount,TaintNodesByCondition"
                ),
            ),
        ];

        let parsed = kube::config::Kubeconfig::from_yaml(&admin).unwrap();
        let config = kube::Config::from_custom_kubeconfig(parsed, &kube::config::KubeConfigOptions::default()).await;
        let mut config = config.unwrap();
        config.proxy_url = None;
        let api = Api(config.try_into().unwrap());
        // The roles that every user has are among the last things that it makes.
        let last = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/system:basic-user";
        for path in ["/api/v1/namespaces/default", last] {
            let is_there = || async { Ok(api.try_call("GET", path, &Value::Null).await.ok()) };
            Client::until(is_there).await.expect("kube-apiserver does not start");
        }
        let common = "--kubeconfig admin --leader-elect=false --secure-port 0 --kube-api-qps 500 --kube-api-burst 500";
        let controllers = "deployment,replicaset,statefulset,daemonset,job,disruption,garbagecollector,resourcequota,\
                           persistentvolume-binder,persistentvolumeclaim-protection-controller,persistentvolume-protection-controller";
        processes.push(spawn("kube-controller-manager", format!("{common} --controllers {controllers}")));
        processes.push(spawn("kube-scheduler", common.to_owned()));
        let certificate = json!({"client-certificate-data": encoded(&certificate), "client-key-data": encoded(&key)});
        Self { api, certificate, cluster, _processes: processes, _directory: directory }
    }

    pub fn kubeconfig(&self, user: &Value) -> String {
        kubeconfig(&self.cluster, user)
    }
}

fn kubeconfig(cluster: &Value, user: &Value) -> String {
    json!({
        "current-context": "test",
        "clusters": [{"name": "test", "cluster": cluster}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "users": [{"name": "test", "user": user}],
    })
    .to_string()
}

impl Api {
    /// A string is sent as YAML.
    pub async fn try_call(&self, method: &str, path: &str, body: &Value) -> kube::Result<Value> {
        let (content_type, body) = match body {
            Value::Null => ("application/json", String::new()),
            Value::String(text) => ("application/yaml", text.clone()),
            _ if method == "PATCH" => ("application/merge-patch+json", body.to_string()),
            _ => ("application/json", body.to_string()),
        };
        let request = http::Request::builder().method(method).uri(path).header("content-type", content_type);
        self.0.request(request.body(body.into_bytes()).unwrap()).await
    }

    pub async fn call(&self, method: &str, path: &str, body: Value) -> Value {
        self.try_call(method, path, &body).await.unwrap_or_else(|error| panic!("{method} {path}: {error}"))
    }

    pub async fn list(&self, path: &str) -> Vec<Value> {
        serde_json::from_value(self.call("GET", path, Value::Null).await["items"].take()).unwrap()
    }
}

/// For the workload of this name. `limit` is `minAvailable` or `maxUnavailable`, with its value.
pub fn budget(name: &str, mut limit: Value) -> Value {
    limit["selector"] = json!({"matchLabels": {"app": name}});
    json!({"metadata": {"name": name}, "spec": limit})
}

/// A Deployment or a StatefulSet. `pod` is added to its pods' spec.
pub fn workload(name: &str, replicas: usize, pod: &Value) -> Value {
    let mut spec = json!({"containers": [{"name": "app", "image": "app"}]});
    json_patch::merge(&mut spec, pod);
    let labels = json!({"app": name});
    let template = json!({"metadata": {"labels": labels}, "spec": spec});
    json!({"metadata": {"name": name}, "spec": {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}})
}
