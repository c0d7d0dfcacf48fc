//! The rules as a TOML file.
//!
//! ```
//! use turnike::file::ConfigFile;
//!
//! let file = ConfigFile::parse("turnike.toml", r#"
//!     [policies]
//!     global = { sliding = "100/1m" }
//!     login = { fixed = "5/15m", per = "ip" }
//!
//!     [routes]
//!     "POST /login" = "login"
//! "#)?;
//! let turnike = file.builder().build()?;
//! # Ok::<(), turnike::ConfigError>(())
//! ```
//!
//! Most programs need only [`Turnike::from_file`](crate::Turnike::from_file).

mod config_file;
mod lower;
mod spec;
mod store;
mod values;
#[cfg(feature = "watch")]
mod watch;

#[cfg(feature = "schema")]
pub use self::spec::schema;
#[cfg(feature = "watch")]
pub use self::watch::{Watcher, WatcherGuard};
pub use self::{
    config_file::ConfigFile,
    values::{ParseError, Rate, TimeSpan},
};
pub use crate::document::{Document, MAX_BYTES, text::read_bytes};
