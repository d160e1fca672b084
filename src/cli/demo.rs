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
    sandbox::{self, Capacity, Kind, Route, Scene, Story},
};

const LINE_WIDTH: usize = 80;
const SUBJECT_WIDTH: usize = 14;
const CHART_WIDTH: u32 = 36;

#[derive(clap::Args)]
pub struct Options {
    /// Show each of this cloud's changes in detail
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
    let stories = try_join_all(stories).await?;
    match options.cloud {
        Some(_) => stories[0].scenes.iter().try_for_each(|scene| print_scene(&mut output, scene))?,
        None => print_overview(&mut output, &kinds, &stories)?,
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

fn print_overview(output: &mut impl Write, kinds: &[&Kind], stories: &[Story]) -> io::Result<()> {
    writeln!(output)?;
    for (kind, story) in kinds.iter().zip(stories) {
        writeln!(output, "{}: {}", kind.name, story.change)?;
        for (label, scene) in without_and_with(story) {
            print_fact(output, label, &result(scene))?;
        }
    }
    writeln!(output, "threefold: this needs Terraform, so see it with `tests/clients/run threefold`")?;

    writeln!(output, "\nReady pods during the change on {}", kinds[0].name)?;
    for (label, scene) in without_and_with(&stories[0]) {
        print_chart(output, label, &scene.ready_pods, scene.duration)?;
    }
    writeln!(output, "\nFor more changes and the detail, name a cloud: `poolshim demo {}`", kinds[0].name)
}

fn without_and_with(story: &Story) -> [(&'static str, &Scene); 2] {
    [("without", &story.scenes[0]), ("with poolshim", &story.scenes[story.with_poolshim])]
}

fn result(scene: &Scene) -> String {
    match (&scene.error, scene.changed.first()) {
        (Some(error), _) => error.clone(),
        (None, Some((subject, fact))) => format!("success; {subject} {fact}"),
        (None, None) => "success, but nothing has changed".to_owned(),
    }
}

fn print_scene(output: &mut impl Write, scene: &Scene) -> io::Result<()> {
    writeln!(output, "\n{}", scene.title)?;
    print_fact(output, "client saw", scene.error.as_deref().unwrap_or("success"))?;
    for (subject, fact) in &scene.facts {
        print_fact(output, subject, fact)?;
    }
    print_chart(output, "ready nodes", &scene.ready_nodes, scene.duration)?;
    print_chart(output, "ready pods", &scene.ready_pods, scene.duration)
}

fn print_fact(output: &mut impl Write, subject: &str, fact: &str) -> io::Result<()> {
    let label = format!("  {subject:<SUBJECT_WIDTH$} ");
    let indent = " ".repeat(label.len());
    let lines = textwrap::Options::new(LINE_WIDTH).initial_indent(&label).subsequent_indent(&indent);
    writeln!(output, "{}", textwrap::fill(fact, lines.word_splitter(textwrap::WordSplitter::NoHyphenation)))
}

fn print_chart(output: &mut impl Write, subject: &str, ready: &Capacity, duration: Duration) -> io::Result<()> {
    const BARS: [char; 9] = ['.', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let first = ready.counts().next().unwrap_or_default();
    // The starting number is half the height in every chart, which leaves room for the extra ones.
    let bar = |count: usize| BARS[(count * (BARS.len() / 2)).div_ceil(first.max(1)).min(BARS.len() - 1)];
    let bars: String = ready.profile(duration, CHART_WIDTH).into_iter().map(bar).collect();
    writeln!(output, "  {subject:<SUBJECT_WIDTH$} {bars}  {first} to {} (lowest {})", ready.current(), ready.lowest())
}
