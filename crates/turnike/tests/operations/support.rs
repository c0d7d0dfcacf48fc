use std::{
    fs,
    path::PathBuf,
    thread,
    time::{Duration, Instant},
};

use tempfile::TempDir;
use turnike::{Config, ConfigError, file::ConfigFile, testing::TestApp};

pub(crate) const EXAMPLE: &str = include_str!("../../../../examples/turnike.toml");

pub(crate) fn file(text: &str) -> ConfigFile {
    ConfigFile::parse("turnike.toml", text).unwrap()
}

/// The rules of a file that builds.
pub(crate) fn rules(text: &str) -> Config {
    file(text).builder().build().unwrap().config()
}

pub(crate) fn app(text: &str) -> TestApp {
    TestApp::new(file(text).builder()).unwrap()
}

/// Why a file does not build.
#[track_caller]
pub(crate) fn error(text: &str) -> ConfigError {
    let built = ConfigFile::parse("turnike.toml", text).and_then(|file| file.builder().build());
    built.map(drop).expect_err(text)
}

/// Each problem's line and setting.
pub(crate) fn places(error: &ConfigError) -> Vec<String> {
    let line = |it: &turnike::Problem| it.location().map_or(0, |location| location.line);
    error.problems().iter().map(|it| format!("{} {}", line(it), it.setting())).collect()
}

pub(crate) fn per_minute(count: u64) -> String {
    format!("[policies]\nglobal = {{ fixed = \"{count}/1m\" }}\n")
}

/// A config file in a directory of its own.
pub(crate) struct OnDisk {
    pub(crate) path: PathBuf,
    _directory: TempDir,
}

impl OnDisk {
    pub(crate) fn new(contents: impl AsRef<[u8]>) -> Self {
        let directory = TempDir::new().unwrap();
        let file = Self { path: directory.path().join("turnike.toml"), _directory: directory };
        file.write(contents);
        file
    }

    pub(crate) fn write(&self, contents: impl AsRef<[u8]>) {
        fs::write(&self.path, contents).unwrap();
    }
}

/// Waits for something that another thread is about to do.
#[track_caller]
pub(crate) fn eventually(mut is_done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_done() {
        assert!(start.elapsed() < Duration::from_secs(60), "it never happened");
        thread::sleep(Duration::from_millis(5));
    }
}
