//! Any file gives rules, or an error that is safe to print.

#![no_main]

use libfuzzer_sys::fuzz_target;
use turnike::file::ConfigFile;

fuzz_target!(|text: &str| {
    if let Err(error) = ConfigFile::parse("turnike.toml", text).and_then(|it| it.builder().build())
    {
        let message = error.to_string();
        assert!(!message.contains(|c: char| c.is_control() && c != '\n'), "{message:?}");
    }
});
