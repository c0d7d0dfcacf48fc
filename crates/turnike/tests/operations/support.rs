use turnike::{Config, file::ConfigFile};

pub(crate) const EXAMPLE: &str = include_str!("../../../../examples/turnike.toml");

pub(crate) fn file(text: &str) -> ConfigFile {
    ConfigFile::parse("turnike.toml", text).unwrap()
}

/// The rules of a file that builds.
pub(crate) fn rules(text: &str) -> Config {
    file(text).builder().build().unwrap().config()
}
