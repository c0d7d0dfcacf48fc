//! Dropping idle keys in passing: decisions do it, a slice each, so that an idle limiter uses no
//! CPU and no decision pauses for long.

use std::sync::{
    Arc, Weak,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use parking_lot::Mutex;

use super::{KEYS_PER_SHARD, Table};
use crate::clock::Nanos;

/// The rest between two passes over all tables.
const INTERVAL: Nanos = 1_000_000_000;

/// Visiting a shard is taken to cost as much as looking at this many keys.
const SHARD_WORK: usize = 4;

#[derive(Debug, Default)]
pub(crate) struct Sweeper {
    due_at: AtomicU64,
    cursor: Mutex<Cursor>,
}

#[derive(Debug, Default)]
struct Cursor {
    tables: Vec<Weak<Table>>,
    table: usize,
    shard: usize,
}

impl Sweeper {
    pub(crate) fn watch(&self, table: &Arc<Table>) {
        let tables = &mut self.cursor.lock().tables;
        if tables.len() == tables.capacity() {
            tables.retain(|table| table.strong_count() > 0);
        }
        tables.push(Arc::downgrade(table));
    }

    pub(crate) fn tables(&self) -> Vec<Arc<Table>> {
        self.cursor.lock().tables.iter().filter_map(Weak::upgrade).collect()
    }

    /// Call it with no shard locked.
    #[inline]
    pub(crate) fn sweep_if_due(&self, now: Nanos) {
        if now >= self.due_at.load(Relaxed) {
            self.sweep_slice(now);
        }
    }

    #[cold]
    fn sweep_slice(&self, now: Nanos) {
        let Some(mut cursor) = self.cursor.try_lock() else { return };
        let mut work = 0;
        while let Some(table) = cursor.tables.get(cursor.table) {
            if let Some(table) = table.upgrade() {
                while let Some(stripe) = table.stripes().get(cursor.shard) {
                    if work >= KEYS_PER_SHARD {
                        return;
                    }
                    work += SHARD_WORK + stripe.shard.lock().sweep(&table.layout, now);
                    cursor.shard += 1;
                }
            }
            (cursor.table, cursor.shard) = (cursor.table + 1, 0);
        }
        cursor.table = 0;
        self.due_at.store(now + INTERVAL, Relaxed);
    }
}
