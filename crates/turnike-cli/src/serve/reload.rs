//! Reading the files, off the threads that serve, and putting them in force.

use std::sync::Arc;

use turnike::file::{ConfigFile, Watcher};

use super::{Args, Instance, Live};
use crate::error::{Error, Result};

/// The files as they were at one moment.
pub(super) enum Reading {
    Valid(Box<Next>),
    /// With the running settings over the present keys and certificates, if those are valid: a
    /// slip in the rules must not keep a revoked key in force.
    Invalid(Error, Option<Box<Live>>),
}

pub(super) struct Next {
    file: Option<ConfigFile>,
    live: Live,
    awaiting_restart: Vec<&'static str>,
}

impl Reading {
    pub(super) fn take(args: &Args, instance: &Instance, watcher: &mut Watcher) -> Self {
        let running = instance.live.load_full();
        let mut next = || -> Result<Next> {
            let mut setup = args.setup(watcher)?;
            let awaiting_restart = setup.serve.keep_fixed(&running.serve);
            // The new rules must also work in the mode that goes on running.
            setup.validate()?;
            setup.builder().in_memory().build()?;
            let live = Live::load(setup.serve, &setup.config, Some(&running))?;
            Ok(Next { file: setup.file, live, awaiting_restart })
        };
        match next() {
            Ok(next) => Self::Valid(Box::new(next)),
            Err(error) => {
                let refreshed =
                    Live::load(running.serve.clone(), &instance.turnike.config(), Some(&running));
                Self::Invalid(error, refreshed.ok().map(Box::new))
            }
        }
    }

    /// On an error, which is logged and counted, the running rules and settings stay in force.
    pub(super) async fn apply(self, instance: &Instance) {
        let Next { file, live, awaiting_restart } = match self {
            Self::Valid(next) => *next,
            Self::Invalid(error, refreshed) => {
                if let Some(live) =
                    refreshed.filter(|live| live.serve == instance.live.load().serve)
                {
                    instance.live.store(live.into());
                }
                return instance.turnike.report_failed_reload(&error);
            }
        };
        live.identity.start().await;
        // Callers first: new rules over old keys could take a new key's holder for anonymous.
        let previous = instance.live.swap(Arc::new(live));
        let earlier =
            std::mem::replace(&mut *instance.awaiting_restart.lock(), awaiting_restart.clone());
        if file.is_some_and(|file| instance.turnike.reload_from(&file).is_err()) {
            instance.live.store(previous);
            *instance.awaiting_restart.lock() = earlier;
        } else if !awaiting_restart.is_empty() {
            tracing::warn!(
                settings = awaiting_restart.join(", "),
                "a restart is needed for these settings to change"
            );
        }
    }
}
