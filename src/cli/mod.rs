//! The command line. Data goes to standard output; logs, questions and errors to standard error.

mod account;
mod check;
mod completions;
mod deletes;
mod demo;
mod doctor;
mod endpoint;
mod env;
mod health;
mod interactive;
mod logging;
mod ops;
mod replace;
mod run;
mod serve;

use std::{
    error::Error,
    io::{self, IsTerminal, Write},
    path::PathBuf,
    process::ExitCode,
};

use clap::{Parser, Subcommand};

use self::logging::Reader;
use crate::{
    clouds,
    config::{Layers, LogFormat, LogLevel, Settings},
    model::Problem,
    process::{
        self,
        stderr::{self, Stderr},
    },
    proxy::Port,
    terraform,
};

/// As clap's for a wrong command line.
const WRONG_SETTINGS: u8 = 2;

/// For a command that has replaced a pool behind Terraform's back.
const AFTER_A_NEW_ID: &str = "if Terraform manages the pool, run `poolshim run -- terraform apply` next, with the new values \
                              in the configuration. Its state has the old pool, so a plain apply could make a second one";

/// Makes node-pool changes on managed Kubernetes change the pool and keep the cluster
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// Settings file (TOML). `POOLSHIM_` variables override it, and flags override both
    #[arg(long, global = true, value_name = "FILE", env = "POOLSHIM_CONFIG")]
    config: Option<PathBuf>,

    /// Where the journal is kept
    #[arg(long, global = true, value_name = "DIR")]
    state_dir: Option<PathBuf>,

    /// `debug` also logs each untouched request
    #[arg(long, global = true, value_name = "LEVEL", ignore_case = true)]
    log_level: Option<LogLevel>,

    /// How logs are written, on standard error
    #[arg(long, global = true, value_name = "FORMAT", ignore_case = true)]
    log_format: Option<LogFormat>,

    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a command through poolshim. Terraform's plans then replace only the pool
    Run(run::Options),
    /// Run the proxy, on one port for each cloud
    Serve(serve::Options),
    /// Change one pool from here, replacing it if need be
    Replace(replace::Options),
    /// Check, by reads alone, whether each pool could be replaced, and what its workloads would see
    Doctor(doctor::Options),
    /// List, show, resume, abort or wait for operations, and release held deletes
    Ops(ops::Options),
    /// Validate the settings, and print them as they take effect
    Check,
    /// Print the variables that point each cloud's clients at `serve`
    Env(env::Options),
    /// Exit with 0 if `serve` is ready on `admin_listen`, and with 1 if not
    Health(serve::AdminFlag),
    /// Print a completion script for a shell
    Completions(completions::Options),
    /// Show a pool change without and with poolshim, on simulated clouds
    Demo(demo::Options),
}

pub fn main() -> ExitCode {
    if let Some(status) = process::run_as_helper() {
        return status;
    }
    let _flush_on_exit = stderr::take_over();
    if let Err(error) = terraform::run_as_wrapper() {
        return fail(&error, ExitCode::FAILURE);
    }
    let arguments = Arguments::parse();
    let settings = match arguments.settings() {
        Ok(settings) => settings,
        // Docker reserves 2 in a health check.
        Err(error) if matches!(arguments.command, Command::Health(_)) => return fail(&error, ExitCode::FAILURE),
        Err(error) => return fail(&error, WRONG_SETTINGS.into()),
    };
    match run(arguments.command, settings) {
        Ok(status) => status,
        // The reader has seen all that it wants.
        Err(error)
            if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::FAILURE
        }
        Err(error) => fail(&error, ExitCode::FAILURE),
    }
}

impl Arguments {
    fn settings(&self) -> anyhow::Result<Settings> {
        // Every new shell may run it, whatever state the settings are in.
        if matches!(self.command, Command::Completions(_)) {
            return Ok(Settings::default());
        }
        let variables =
            std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let layers = Layers::read(self.config.as_deref(), variables)?
            .with_flag("--state-dir", "state_dir", self.state_dir.as_ref())
            .with_flag("--log-level", "log_level", self.log_level)
            .with_flag("--log-format", "log_format", self.log_format);
        let layers = match &self.command {
            Command::Serve(options) => options.lay_over(layers)?,
            Command::Run(options) => options.deletes.lay_over(layers)?,
            Command::Health(flag) => flag.lay_over(layers),
            _ => layers,
        };
        let settings = layers.settings()?;
        match &self.command {
            Command::Serve(serve::Options { sandbox: false, .. }) | Command::Check => {
                drop(Port::all(&settings, &clouds::configured(&settings)?)?);
            }
            Command::Run(_) | Command::Env(_) => drop(clouds::configured(&settings)?),
            _ => {}
        }
        if let Command::Run(_) | Command::Check = &self.command {
            settings.read_recipes()?;
        }
        Ok(settings)
    }
}

fn run(command: Command, settings: Settings) -> anyhow::Result<ExitCode> {
    match command {
        Command::Demo(_) => {}
        Command::Serve(_) => logging::start(&settings, Reader::Operator),
        Command::Run(_) => logging::start(&settings, Reader::Bystander),
        _ => logging::start(&settings, Reader::Caller),
    }
    // One thread is plenty for API traffic, and costs the least CPU and memory a request.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(async {
        match command {
            Command::Serve(options) => serve::run(&options, settings).await?,
            Command::Run(options) => return Ok(process::exit_like(run::run(&options, &settings).await?)),
            Command::Ops(options) => return Box::pin(ops::run(&options, settings)).await,
            Command::Replace(options) => replace::run(&options, settings).await?,
            Command::Doctor(options) => return doctor::run(&options, settings).await,
            Command::Check => check::run(settings).await?,
            Command::Env(options) => env::run(&options, &settings)?,
            Command::Health(_) => health::run(&settings).await?,
            Command::Completions(options) => completions::run(&options)?,
            Command::Demo(options) => demo::run(&options).await?,
        }
        Ok(ExitCode::SUCCESS)
    });
    // A DNS look-up that hangs must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

/// A variable of the environment. An empty one counts as unset.
fn variable(name: &str) -> Option<String> {
    Some(std::env::var(name).ok()?.trim().to_owned()).filter(|value| !value.is_empty())
}

/// Fails, saying `otherwise`, unless the user agrees.
fn confirm(question: &str, otherwise: &str) -> anyhow::Result<()> {
    anyhow::ensure!(io::stdin().is_terminal(), "there is no terminal to ask on; {otherwise}\nhint: add `--yes`");
    stderr::flush();
    write!(io::stderr(), "{question}: ")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    anyhow::ensure!(answer.trim().eq_ignore_ascii_case("yes"), "{otherwise}");
    Ok(())
}

fn fail(error: &anyhow::Error, status: ExitCode) -> ExitCode {
    let describe =
        |cause: &(dyn Error + 'static)| cause.downcast_ref().map_or_else(|| cause.to_string(), Problem::description);
    let causes: Vec<_> = error.chain().map(describe).collect();
    let hints = error.chain().filter_map(<dyn Error>::downcast_ref).flat_map(Problem::hints);
    let hints: String = hints.flat_map(|hint| ["\nhint: ", hint]).collect();
    // A full queue would drop the line that matters most.
    stderr::flush();
    writeln!(Stderr, "error: {}{hints}", causes.join("\n  Caused by: ")).ok();
    status
}
