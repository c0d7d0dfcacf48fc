//! `serve` and `replay` can take their rules from the command line.

use turnike::{Builder, Config, Limit, Turnike, file::Rate};

use crate::error::{Error, Result, ResultExt};

#[derive(Clone, Debug, clap::Args)]
pub(crate) struct LimitArgs {
    /// Instead of a file: a sliding window for each client, such as 100/1m. May be repeated
    #[arg(long, value_name = "RATE", conflicts_with = "config")]
    limit: Vec<String>,
    /// With --limit: an address or range whose X-Forwarded-For is believed. May be repeated
    #[arg(long, value_name = "RANGE", requires = "limit")]
    trusted_proxy: Vec<String>,
}

impl LimitArgs {
    /// Returns `None` without `--limit`. A bad value exits with status 1, and names its option.
    pub(crate) fn config(&self) -> Result<Option<Config>> {
        if self.limit.is_empty() {
            return Ok(None);
        }
        let limit = |text: &String| {
            let Rate { count, period } = text.parse::<Rate>().context(|| "--limit")?;
            Ok(Limit::sliding(count, period))
        };
        let limits = self.limit.iter().map(limit).collect::<Result<Vec<_>>>()?;
        let config =
            Turnike::builder().global(limits).trusted_proxies(&self.trusted_proxy).into_config();
        let error = Builder::from(config.clone()).build().err();
        let Some(problem) = error.as_ref().and_then(|error| error.problems().first()) else {
            return Ok(Some(config));
        };
        let option =
            if problem.setting().starts_with("clients") { "--trusted-proxy" } else { "--limit" };
        let help = problem.help().map(|help| format!("; {help}")).unwrap_or_default();
        Err(Error::Failed(format!("{option}: {}{help}", problem.message())))
    }
}
