//! `turnike replay` shows what the limits would have done to logged traffic.

mod clients;
mod log;
mod notes;
mod order;
mod peaks;
mod report;
mod simulation;
mod stats;
mod text;
mod totals;

use std::{
    fs,
    io::{self, IsTerminal},
    path::{Path, PathBuf},
    time::Duration,
};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use turnike::{Builder, Config, Turnike, file::TimeSpan};

use self::{
    log::{Log, Nanos, Reader},
    order::Merge,
    report::ReplayReport,
    simulation::Simulation,
};
use crate::{
    error::{Error, Result, ResultExt},
    pages,
    settings::{ConfigArg, LimitArgs},
    terminal::{self, print_json},
};

const DEFAULT_REORDER: Duration = Duration::from_mins(5);

const EXAMPLES: &str = "\
Examples:
  turnike replay --limit 100/1m /var/log/nginx/access.log
  turnike replay --config turnike.toml --html report.html access.log access.log.*.gz
  kubectl logs deploy/traefik | turnike replay --json";

/// The common and combined logs of nginx and Apache and the JSON logs of Caddy and Traefik are
/// read, plain or in gzip. Nothing is sent anywhere, and Redis is not used.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct ReplayArgs {
    /// Access logs, in any order; `-` is standard input
    #[arg(value_name = "LOG", default_value = "-")]
    logs: Vec<PathBuf>,
    #[command(flatten)]
    config: ConfigArg,
    #[command(flatten)]
    limits: LimitArgs,
    /// Replay each address as a verified caller in this tier, not as anonymous
    #[arg(long, value_name = "NAME")]
    tier: Option<String>,
    /// How far out of order a line may be and still be put back [default: 5m]
    #[arg(long, value_name = "SPAN")]
    reorder: Option<TimeSpan>,
    /// Also write the report, with charts, as one self-contained page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: &ReplayArgs) -> Result {
    let turnike = args.rules()?.in_memory().build()?;
    args.check(&turnike)?;

    let mut report = replay(args, &turnike)?;
    // The page needs the chart data. It is written last, so that a failure loses no output.
    let page = args.html.as_ref().map(|path| (path, pages::report(&report)));
    if args.json {
        report.drop_chart_data();
        print_json(&report)?;
    } else {
        terminal::print(&report.to_string())?;
    }
    page.map_or(Ok(()), |(path, page)| {
        fs::write(path, page?).context(|| format!("cannot write {}", path.display()))
    })
}

fn replay(args: &ReplayArgs, turnike: &Turnike) -> Result<ReplayReport> {
    let progress = progress_bar(&args.logs);
    let logs = args.logs.iter().map(|path| Log::open(path, &progress)).collect::<Result<_>>()?;
    let span = args
        .reorder
        .map_or(DEFAULT_REORDER, Duration::from)
        .as_nanos()
        .try_into()
        .unwrap_or(Nanos::MAX);
    let mut merge = Merge::new(logs, Reader::new(turnike), span)?;
    if merge.held().next().is_none() {
        let names: Vec<_> = merge.finish().0.into_iter().map(|log| log.name).collect();
        return Err(log::nothing_readable(&names.join(", "), &[]));
    }

    // Each log's first line decides this. Later lines without a duration are only counted.
    let has_durations = merge.held().all(|request| request.duration.is_some());
    let mut simulation = Simulation::new(turnike.config(), args.tier.clone(), has_durations)?;
    while let Some(requests) = merge.next_second()? {
        requests.into_iter().for_each(|request| simulation.play(request));
    }
    let (mut stats, disorder) = (simulation.finish(), merge.disorder);
    let (logs, reader) = merge.finish();
    stats.clients.hosts = reader.into_hosts();

    let mut notes = notes::notes(&stats, &logs, args.tier.as_deref());
    if stats.late > 0 {
        let (problem, option) = notes::late_lines(stats.late, disorder);
        // A few late lines are just long requests, but many at once would be a false burst.
        let is_unsorted = stats.late > (stats.all.timeline.total().requests / 20).max(20);
        if is_unsorted && args.reorder.is_none() {
            return Err(Error::Failed(format!(
                "{problem}; if logs were joined, name each file on its own, or else give {option}"
            )));
        }
        notes.insert(0, format!("{problem}, and counted as arriving later. {option} covers all."));
    }
    Ok(ReplayReport::new(&stats, logs, notes))
}

impl ReplayArgs {
    fn rules(&self) -> Result<Builder> {
        if let Some(config) = self.limits.config()? {
            return Ok(config.into());
        }
        let path = &self.config.path;
        if !path.exists() {
            let fix = "name the rules with --config, or try a limit with --limit 100/1m";
            return Err(Error::Failed(format!("{} does not exist: {fix}", path.display())));
        }
        Ok(Turnike::from_file(path)?)
    }

    fn check(&self, turnike: &Turnike) -> Result {
        if let Some(path) = self.html.as_ref().filter(|path| is_log(path, turnike)) {
            let path = path.display();
            return Err(Error::Failed(format!("--html would overwrite {path}, which is a log")));
        }
        if self.logs == [Path::new("-")] && io::stdin().is_terminal() {
            return Err(Error::Failed("name an access log, or pipe one in".to_owned()));
        }
        let tiers = tier_names(&turnike.config());
        match &self.tier {
            Some(tier) if !tiers.contains(&tier.trim().to_lowercase()) => Err(Error::Failed(
                format!("the rules have no tier {tier:?}; they know {}", tiers.join(", ")),
            )),
            _ => Ok(()),
        }
    }
}

/// Returns whether `path` is an access log, which a slip such as `--html *.log` would overwrite.
fn is_log(path: &Path, turnike: &Turnike) -> bool {
    let first_request = |mut log: Log| log.next(&mut Reader::new(turnike));
    path.is_file()
        && matches!(Log::open(path, &ProgressBar::hidden()).and_then(first_request), Ok(Some(_)))
}

fn tier_names(config: &Config) -> Vec<String> {
    let named = config.policies.values().flatten().filter_map(|limit| limit.tier.as_deref());
    let all = named.chain(config.tiers.keys().map(String::as_str)).chain(["user", "api-key"]);
    let mut names: Vec<_> = all.map(|name| name.trim().to_lowercase()).collect();
    names.sort();
    names.dedup();
    names
}

/// Returns a bar that is drawn only if standard error is a terminal, and cleared when dropped.
fn progress_bar(logs: &[PathBuf]) -> ProgressBar {
    let size = |path: &PathBuf| Some(path.metadata().ok().filter(fs::Metadata::is_file)?.len());
    let (bar, template) = match logs.iter().map(size).sum() {
        Some(total) => (ProgressBar::new(total), "{wide_bar} {bytes} of {total_bytes}, {eta} left"),
        None => (ProgressBar::no_length(), "{spinner} {bytes} read"),
    };
    let style = ProgressStyle::with_template(template);
    bar.with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        .with_finish(ProgressFinish::AndClear)
}
