//! These are the arguments of `turnike serve`.

use std::path::Path;

use crate::{
    error::{Error, Result},
    settings::{ConfigArg, LimitArgs, LogFormat, Serve, Setup, parse_option},
};

const EXAMPLES: &str = "\
Examples:
  turnike serve --upstream http://127.0.0.1:3000 --limit 100/1m
  turnike serve --upstream http://app:3000 --limit 10/1s --limit 1000/1h --listen 0.0.0.0:8080
  turnike serve --config turnike.toml

The file is reloaded when it changes and on SIGHUP. SIGTERM lets requests finish.";

/// Options override the file's `[serve]` table.
#[derive(Clone, Debug, clap::Args)]
#[command(after_help = EXAMPLES, mut_arg("limit", |limit| limit.requires("upstream")))]
pub(crate) struct ServeArgs {
    #[command(flatten)]
    config: ConfigArg,
    #[command(flatten)]
    limits: LimitArgs,
    /// The API that requests go to
    #[arg(long, value_name = "URL")]
    upstream: Option<String>,
    /// Where to listen [default: 127.0.0.1:8080]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,
    /// Where to serve /metrics, /healthz and the dashboard
    #[arg(long, value_name = "HOST:PORT")]
    admin: Option<String>,
    /// The threads that serve [default: one for each core]
    #[arg(long, value_name = "COUNT")]
    workers: Option<u16>,
    /// How log lines are written [default: text]
    #[arg(long, value_name = "FORMAT")]
    log_format: Option<LogFormat>,
}

impl ServeArgs {
    /// Returns the config file's path, or `None` if the rules are on the command line.
    pub(super) fn path(&self) -> Result<Option<&Path>> {
        Ok(self.limits.config()?.is_none().then_some(&self.config.path))
    }

    /// Applies the options to the config file, which is read unless its `contents` are given.
    pub(super) fn setup(&self, contents: Option<Vec<u8>>) -> Result<Setup> {
        let mut setup = match (self.limits.config()?, contents) {
            (Some(config), _) => Setup { file: None, config, serve: Serve::default() },
            (None, Some(contents)) => Setup::parse(&self.config.path, contents)?,
            (None, None) => self.read()?,
        };
        let serve = &mut setup.serve;
        serve.upstream =
            parse_option("--upstream", self.upstream.as_ref())?.or(serve.upstream.take());
        serve.listen = parse_option("--listen", self.listen.as_ref())?.or(serve.listen.take());
        serve.admin = parse_option("--admin", self.admin.as_ref())?.or(serve.admin.take());
        // The count is fixed here, because the number of cores can change before a reload.
        serve.workers = Some(self.workers.unwrap_or_else(|| serve.workers()));
        serve.log_format = self.log_format.unwrap_or(serve.log_format);
        if serve.upstream.is_none() && serve.forward_auth.is_none() {
            let fix = "give --upstream, or set upstream or forward_auth under [serve]";
            return Err(Error::Failed(format!(
                "{} names nothing to serve: {fix}",
                self.config.path.display()
            )));
        }
        setup.validate()?;
        Ok(setup)
    }

    fn read(&self) -> Result<Setup> {
        let path = &self.config.path;
        if self.upstream.is_some() && !path.exists() {
            let fix = "give a limit, as in --limit 100/1m, or a file with --config";
            return Err(Error::Failed(format!("{} does not exist: {fix}", path.display())));
        }
        Setup::read(path)
    }
}
