//! Only Linux tells when a writer closes a file. Elsewhere a file is whole once it has settled.

use std::path::Path;

#[derive(Debug, Default)]
pub(super) struct Writers;

impl Writers {
    pub(super) fn follow(&mut self, _: &Path) {}

    pub(super) fn unfinished(&mut self) -> Option<&Path> {
        None
    }
}
