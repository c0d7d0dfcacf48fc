//! Dropping idle keys in passing: decisions do it, a slice each, so that an idle limiter uses no
//! CPU and no decision pauses for long.

use std::sync::{
    Arc, Weak,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use parking_lot::Mutex;

use super::{KEYS_PER_SHARD, Table};
use crate::{algorithm::Rule, clock::Nanos};

/// The rest between two passes over all tables.
const INTERVAL: Nanos = 1_000_000_000;

/// A table rests for this part of its period, if that is longer. Its keys live for about a period,
/// so more passes would free little, and each looks at every key.
const PASSES_PER_PERIOD: Nanos = 4;
const LONGEST_REST: Nanos = 60 * INTERVAL;

/// Visiting a shard is taken to cost as much as looking at this many keys.
const SHARD_WORK: usize = 4;

#[derive(Debug, Default)]
pub(crate) struct Sweeper {
    due_at: AtomicU64,
    cursor: Mutex<Cursor>,
}

#[derive(Debug, Default)]
struct Cursor {
    tables: Vec<Watched>,
    table: usize,
    shard: usize,
}

#[derive(Debug)]
struct Watched {
    table: Weak<Table>,
    rest: Nanos,
    /// For a sparse table: as long as the keys that come meanwhile must stay anyway.
    long_rest: Nanos,
    due_at: Nanos,
}

impl Sweeper {
    pub(crate) fn watch(&self, table: &Arc<Table>, rule: &Rule) {
        let tables = &mut self.cursor.lock().tables;
        if tables.len() == tables.capacity() {
            tables.retain(|it| it.table.strong_count() > 0);
        }
        let rest = (rule.period / PASSES_PER_PERIOD).min(LONGEST_REST);
        let long_rest = rule.life_of_a_permit().clamp(rest, LONGEST_REST);
        tables.push(Watched { table: Arc::downgrade(table), rest, long_rest, due_at: 0 });
    }

    pub(crate) fn tables(&self) -> Vec<Arc<Table>> {
        self.cursor.lock().tables.iter().filter_map(|it| it.table.upgrade()).collect()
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
        let (cursor, mut work) = (&mut *cursor, 0);
        while let Some(watched) = cursor.tables.get_mut(cursor.table) {
            if now >= watched.due_at
                && let Some(table) = watched.table.upgrade()
            {
                while let Some(slot) = table.slots().get(cursor.shard) {
                    if work >= KEYS_PER_SHARD {
                        return;
                    }
                    work += slot.get().map_or(1, |stripe| {
                        SHARD_WORK + stripe.shard.lock().sweep(&table.layout, now)
                    });
                    cursor.shard += 1;
                }
                watched.due_at =
                    now + if table.is_sparse() { watched.long_rest } else { watched.rest };
            }
            (cursor.table, cursor.shard) = (cursor.table + 1, 0);
        }
        cursor.table = 0;
        self.due_at.store(now + INTERVAL, Relaxed);
    }
}
