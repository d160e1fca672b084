//! `poolshim demo`: plays each simulated cloud's report, and prints what became of the cluster.

use std::{
    io::{self, Write},
    time::Duration,
};

use futures_util::future::try_join_all;

use crate::{
    config::{CloudSettings, Settings},
    gateway::Gateway,
    proxy::PRIVATE_PORT,
    sandbox::{self, Route, Scene},
};

const LINE_WIDTH: usize = 100;
const CHART_WIDTH: u32 = 36;

#[derive(clap::Args)]
pub struct Options {
    /// Only this cloud
    #[arg(ignore_case = true, value_parser = sandbox::KINDS.map(|kind| kind.name))]
    cloud: Option<String>,
}

pub async fn run(options: &Options) -> anyhow::Result<()> {
    let mut output = io::stdout();
    writeln!(output, "Each change is made on a simulated cloud, and the results are read from it.")?;
    let mut kinds = sandbox::KINDS.to_vec();
    kinds.retain(|kind| options.cloud.as_ref().is_none_or(|cloud| cloud.eq_ignore_ascii_case(kind.name)));
    let stories =
        kinds.iter().map(|kind| (kind.story)(|kind, url, route| Box::pin(async move { stage(kind, url, route) })));
    for (kind, scenes) in kinds.iter().zip(try_join_all(stories).await?) {
        writeln!(output, "\n== {} ==", kind.name)?;
        for scene in scenes {
            print(&mut output, &scene)?;
        }
    }
    Ok(())
}

/// Uses none of the user's settings, so that nothing here can reach a real cloud or journal.
fn stage(kind: &'static str, url: String, route: Route) -> anyhow::Result<(String, Box<dyn Send>)> {
    let Route::Through(lines) = route else { return Ok((url, Box::new(()))) };
    let mut cloud: CloudSettings = toml::from_str(lines)?;
    (cloud.listen, cloud.upstream) = (Some(PRIVATE_PORT), Some(url.parse().map_err(anyhow::Error::msg)?));

    let state = tempfile::tempdir()?;
    let mut settings =
        Settings { state_dir: Some(state.path().to_owned()), admin_listen: PRIVATE_PORT, ..Settings::default() };
    settings.clouds.insert(kind.to_owned(), cloud);
    settings.replace.poll_interval = Duration::from_millis(100);
    settings.replace.soak = Duration::from_millis(200);
    let gateway = Gateway::start(&settings)?;
    Ok((format!("http://{}", gateway.addresses()[kind]), Box::new((gateway, state))))
}

fn print(output: &mut impl Write, scene: &Scene) -> io::Result<()> {
    writeln!(output, "\n{}", scene.title)?;
    for (subject, fact) in &scene.facts {
        let label = format!("  {subject:<12} ");
        let indent = " ".repeat(label.len());
        let lines = textwrap::Options::new(LINE_WIDTH).initial_indent(&label).subsequent_indent(&indent);
        writeln!(output, "{}", textwrap::fill(fact, lines.word_splitter(textwrap::WordSplitter::NoHyphenation)))?;
    }
    for (what, ready) in [("ready nodes", &scene.ready_nodes), ("ready pods", &scene.ready_pods)] {
        let highest = ready.counts().max().unwrap_or_default();
        let chart: String =
            ready.profile(scene.duration, CHART_WIDTH).iter().map(|ready| bar(*ready, highest)).collect();
        let (first, last) = (ready.counts().next().unwrap_or_default(), ready.current());
        writeln!(output, "  {what:<12} {chart}  from {first} to {last} (lowest {})", ready.lowest())?;
    }
    Ok(())
}

fn bar(ready: usize, highest: usize) -> char {
    const BARS: [char; 9] = ['.', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let top = BARS.len() - 1;
    BARS[(ready * top).div_ceil(highest.max(top))]
}
