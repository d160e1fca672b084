//! Runs poolshim as users do.

use std::{
    path::PathBuf,
    process::{ExitStatus, Stdio},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use poolshim::sandbox::{Client, Received, Sandbox, Simulated};
use serde_json::Value;
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

pub const TOKEN: &str = "sandbox-token";
/// Nothing listens here.
pub const NOWHERE: &str = "http://127.0.0.1:1";
const PATIENCE: Duration = Duration::from_mins(1);

/// Waits for something that must happen soon.
pub async fn soon<T>(what: &str, happening: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, happening).await.unwrap_or_else(|_| panic!("timed out waiting for {what}"))
}

/// Polls a condition, with a deadline.
pub async fn eventually<T>(what: &str, mut condition: impl FnMut() -> Option<T>) -> T {
    let mut ticks = tokio::time::interval(Duration::from_millis(5));
    let polling = async {
        loop {
            ticks.tick().await;
            if let Some(value) = condition() {
                return value;
            }
        }
    };
    soon(what, polling).await
}

/// `target` is a process, or with a minus a process group.
pub async fn signal(name: &str, target: &str) {
    Finished::of(Command::new("sh").args(["-c", &format!("kill -{name} {target}")])).await.succeeded();
}

/// The binary, with nothing from the environment of whoever runs the tests.
pub fn binary() -> Command {
    // A background job starts with SIGINT ignored, and its children inherit that unless it has a handler.
    static HANDLER: std::sync::Once = std::sync::Once::new();
    HANDLER.call_once(|| {
        let always = std::sync::Arc::new(true.into());
        signal_hook::flag::register_conditional_default(signal_hook::consts::SIGINT, always).unwrap();
    });
    let mut command = Command::new(env!("CARGO_BIN_EXE_poolshim"));
    command.env_clear().stdin(Stdio::null()).kill_on_drop(true);
    command
}

#[derive(Debug)]
pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    pub async fn of(command: &mut Command) -> Self {
        Self::from(command.output().await.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}")))
    }

    pub fn from(output: std::process::Output) -> Self {
        let text = |bytes: Vec<u8>| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    #[track_caller]
    pub fn succeeded(self) -> String {
        assert_eq!(self.code, Some(0), "{}\n{}", self.stdout, self.stderr);
        self.stdout
    }

    /// Terraform wraps its messages, so white space is folded.
    #[track_caller]
    pub fn failed_with(&self, words: &[&str]) {
        assert_ne!(self.code, Some(0), "{}\n{}", self.stdout, self.stderr);
        assert_contains(&folded(&self.stderr), words);
    }

    #[track_caller]
    pub fn printed(self, words: &[&str]) {
        assert_contains(&folded(&self.succeeded()), words);
    }
}

pub fn folded(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[track_caller]
pub fn assert_contains(text: &str, words: &[&str]) {
    for word in words {
        assert!(text.contains(word), "no {word:?} in {text}");
    }
}

/// Checks an error of poolshim's own making.
#[track_caller]
pub fn assert_problem(answer: &Received, status: u16, code: &str, words: &[&str]) {
    assert_eq!((answer.status, answer.header("poolshim-error")), (status, Some(code)), "{}", answer.body);
    assert_eq!(answer.header("content-type"), Some("application/json"));
    assert_contains(&answer.body.to_string(), words);
}

/// The calls so far that could change something, by method.
pub fn writes(sandbox: &Sandbox<impl Simulated>) -> Vec<String> {
    let methods = sandbox.calls().into_iter().map(|recorded| recorded.call.method);
    methods.filter(|method| !method.is_safe()).map(|method| method.to_string()).collect()
}

/// As if a process that was killed had been silent for long enough.
pub fn expire_leases(sandbox: &Sandbox<impl Simulated>) {
    sandbox.with_kubernetes(|kubernetes| kubernetes.leases.clear());
}

/// Where a cloud's recordings are.
pub fn recordings(cloud: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("CLIENT_RECORDINGS").expect("CLIENT_RECORDINGS is set")).join(cloud)
}

/// The requests of one recording.
pub fn recording(cloud: &str, name: &str) -> Vec<Value> {
    let lines = std::fs::read_to_string(recordings(cloud).join(format!("{name}.jsonl"))).unwrap();
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// A settings file and a state directory, which several processes may share.
#[derive(Clone)]
pub struct Home {
    directory: Arc<TempDir>,
    variables: Vec<(String, String)>,
}

impl Home {
    /// `settings` are TOML lines with dotted keys, in which `cloud.` stands for the cloud's table.
    pub fn new(kind: &str, upstream: &str, settings: &str) -> Self {
        let directory = Arc::new(tempfile::tempdir().unwrap());
        let state = directory.path().join("state");
        let mut file = format!(
            "state_dir = {:?}\nadmin_listen = '127.0.0.1:0'\nlog_format = 'json'\nlog_level = 'debug'\n\
             cloud.listen = '127.0.0.1:0'\ncloud.upstream = '{upstream}'\n{settings}\n",
            state.to_str().unwrap()
        );
        for (setting, line) in [
            ("poll_interval", "replace.poll_interval = '15ms'\n"),
            ("read_lag", "replace.read_lag = '2s'\n"),
            ("soak", "replace.soak = '20ms'\n"),
        ] {
            file.push_str(if settings.contains(setting) { "" } else { line });
        }
        std::fs::write(directory.path().join("poolshim.toml"), file.replace("\ncloud.", &format!("\nclouds.{kind}.")))
            .unwrap();
        Self { directory, variables: Vec::new() }
    }

    pub fn with_variable(mut self, name: &str, value: &str) -> Self {
        self.variables.push((name.to_owned(), value.to_owned()));
        self
    }

    /// DigitalOcean's port and the admin port on every address, as in a container.
    pub fn exposed(self) -> Self {
        self.with_variable("POOLSHIM_ADMIN_LISTEN", "0.0.0.0:0")
            .with_variable("POOLSHIM_CLOUDS__DIGITALOCEAN__LISTEN", "0.0.0.0:0")
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = binary();
        command.current_dir(self.directory.path()).args(["--config", "poolshim.toml"]).args(arguments);
        command.envs(self.variables.iter().cloned());
        command
    }

    pub async fn run(&self, arguments: &[&str]) -> Finished {
        soon("the command to end", Finished::of(&mut self.command(arguments))).await
    }

    /// The states that `ops list` shows, oldest first.
    pub async fn states(&self, target: &[&str]) -> Vec<String> {
        let listed = self.run(&[&["ops", "list", "--json"], target].concat()).await.succeeded();
        let entries: Vec<Value> = serde_json::from_str(&listed).unwrap();
        entries.iter().map(|entry| entry["state"].as_str().unwrap().to_owned()).collect()
    }

    pub async fn serve(&self) -> Poolshim {
        Poolshim::start(self.clone(), &["serve"]).await
    }
}

fn on_loopback(logged: &Value) -> String {
    logged.as_str().unwrap().replace("0.0.0.0", "127.0.0.1")
}

/// A running `poolshim serve`.
pub struct Poolshim {
    pub home: Home,
    pub address: String,
    pub admin_address: String,
    pub child: Child,
    log: Arc<Mutex<Vec<Value>>>,
}

impl Poolshim {
    pub async fn start(home: Home, arguments: &[&str]) -> Self {
        let mut child = home.command(arguments).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
        let log = Arc::new(Mutex::new(Vec::new()));
        let written = log.clone();
        tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                // Shown if the test fails.
                eprintln!("{line}");
                written.lock().push(serde_json::from_str(&line).unwrap_or(Value::String(line)));
            }
        });
        let mut poolshim = Self { home, address: String::new(), admin_address: String::new(), child, log };
        poolshim.address = on_loopback(&poolshim.logged("serving").await["listen"]);
        poolshim.admin_address = on_loopback(&poolshim.logged("ready").await["admin"]);
        poolshim
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub async fn tls_address(&self) -> String {
        on_loopback(&self.logged("serving").await["tls_listen"])
    }

    pub async fn admin(&self, path: &str) -> Received {
        Client::new(&format!("http://{}", self.admin_address)).get(path).await.unwrap()
    }

    pub fn log(&self) -> Vec<Value> {
        self.log.lock().clone()
    }

    /// Waits for the first log line with this message.
    pub async fn logged(&self, message: &str) -> Value {
        eventually(message, || self.log.lock().iter().find(|line| line["message"] == message).cloned()).await
    }

    pub async fn signal(&self, name: &str) {
        signal(name, &self.child.id().unwrap().to_string()).await;
    }

    pub async fn exit(&mut self) -> ExitStatus {
        soon("poolshim to exit", self.child.wait()).await.unwrap()
    }

    /// Checks the log so far and every file of the journal.
    #[track_caller]
    pub fn assert_never_wrote(&self, secret: &str) {
        assert!(!Value::from(self.log()).to_string().contains(secret), "{secret} is in the log");
        let files = std::fs::read_dir(self.home.path("state")).unwrap().map(|entry| entry.unwrap().path());
        let contents: Vec<_> =
            files.filter(|path| path.is_file()).flat_map(|path| std::fs::read(path).unwrap()).collect();
        assert!(
            !contents.is_empty() && memchr::memmem::find(&contents, secret.as_bytes()).is_none(),
            "{secret} is on disk"
        );
    }
}
