//! Only Linux tells when a writer closes a file. Elsewhere a file is whole once it has settled.

use std::path::Path;

use super::pending::Writing;

#[derive(Debug, Default)]
pub(super) struct Writers;

impl Writers {
    pub(super) fn follow(&mut self, _: &Path) {}

    pub(super) fn look(&mut self) -> Writing {
        Writing::default()
    }
}
