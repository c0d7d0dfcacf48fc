//! A config file, and starting or reloading a Turnike from one.

use std::{ops::Deref, path::Path};

use super::lower;
use crate::{Builder, Config, ConfigError, Turnike, document::Document, instance::FileSource};

/// A config file in which every key is known and every value has the right form. Its rules are
/// checked against each other, and against the program, when they are built or reloaded.
///
/// It dereferences to its [`Document`], which reads the `[serve]` table and knows where each key
/// is.
#[derive(Clone, Debug)]
pub struct ConfigFile {
    document: Document,
    config: Config,
}

impl ConfigFile {
    /// Reads the file at `path`.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        Document::read(path)?.try_into()
    }

    /// Reads `text` as if it were the file at the path `name`.
    pub fn parse(name: impl AsRef<Path>, text: &str) -> Result<Self, ConfigError> {
        Document::parse(name, text)?.try_into()
    }

    /// The rules as plain data, with the routes in the file's order.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// A builder that starts from these rules, and whose errors point into the file.
    pub fn builder(&self) -> Builder {
        let source = FileSource { document: self.document.clone(), edits: Vec::new() };
        Builder { source: Some(source), ..self.config.clone().into() }
    }
}

impl TryFrom<Document> for ConfigFile {
    type Error = ConfigError;

    fn try_from(document: Document) -> Result<Self, ConfigError> {
        Ok(Self { config: lower::config(&document)?, document })
    }
}

impl Deref for ConfigFile {
    type Target = Document;

    fn deref(&self) -> &Document {
        &self.document
    }
}

impl Turnike {
    /// Starts a set-up from a TOML file.
    ///
    /// Policies, routes and ranges given to the builder are added to the file's, and single
    /// settings replace the file's. Both are applied again whenever the file is reloaded.
    ///
    /// ```no_run
    /// let turnike = turnike::Turnike::from_file("turnike.toml")?.exempt("GET /health").build()?;
    /// # Ok::<(), turnike::ConfigError>(())
    /// ```
    pub fn from_file(path: impl AsRef<Path>) -> Result<Builder, ConfigError> {
        Ok(ConfigFile::read(path)?.builder())
    }

    /// [Reloads](Self::reload) the rules from the file at `path`, as it is now.
    pub fn reload_file(&self, path: impl AsRef<Path>) -> Result<(), ConfigError> {
        let file = ConfigFile::read(path).inspect_err(|error| self.report_failed_reload(error))?;
        self.reload_from(&file)
    }

    /// [Reloads](Self::reload) the rules from a file that has been read.
    pub fn reload_from(&self, file: &ConfigFile) -> Result<(), ConfigError> {
        let document = file.document.clone();
        let mut source = self.0.source.lock();
        let mut config = file.config.clone();
        source.iter().flat_map(|source| &source.edits).for_each(|edit| edit(&mut config));
        self.try_reload(config)
            .map_err(|error| document.locate(error))
            .inspect_err(|error| self.report_failed_reload(error))?;
        let edits = source.take().map(|source| source.edits).unwrap_or_default();
        *source = Some(FileSource { document, edits });
        Ok(())
    }
}
