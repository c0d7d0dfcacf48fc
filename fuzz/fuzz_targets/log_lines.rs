//! Any bytes are a log, with its unreadable lines counted, or an error that is safe to print.

#![no_main]
#![allow(dead_code, unused_imports)]

#[path = "../../crates/turnike-cli/src/error.rs"]
mod error;
#[path = "../../crates/turnike-cli/src/named_headers.rs"]
mod named_headers;
#[path = "../../crates/turnike-cli/src/terminal.rs"]
mod terminal;

use std::{fs, sync::LazyLock};

use libfuzzer_sys::fuzz_target;
use tempfile::NamedTempFile;
use turnike::{Limit, MINUTE, Per, Turnike};

#[path = "../../crates/turnike-cli/src/replay"]
mod replay {
    mod log;

    pub fn read(path: &std::path::Path, turnike: &turnike::Turnike) -> crate::error::Result<()> {
        let mut reader = log::Reader::new(turnike);
        let mut log = log::Log::open(path, &indicatif::ProgressBar::hidden())?;
        while let Some(request) = log.next(&mut reader)? {
            assert!(!request.shown_path().contains('?'), "a query is shown");
        }
        Ok(())
    }
}

static FILE: LazyLock<NamedTempFile> = LazyLock::new(|| NamedTempFile::new().unwrap());

static TURNIKE: LazyLock<Turnike> = LazyLock::new(|| {
    let by_header = Limit::fixed(1, MINUTE).per(Per::header("user-agent"));
    Turnike::builder().trusted_proxies(["10.0.0.0/8"]).global(by_header).build().unwrap()
});

fuzz_target!(|bytes: &[u8]| {
    fs::write(FILE.path(), bytes).unwrap();
    if let Err(error) = replay::read(FILE.path(), &TURNIKE) {
        assert!(!error.to_string().contains(|c: char| c.is_control() && c != '\n'), "{error:?}");
    }
});
