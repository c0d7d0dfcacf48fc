//! The sweeper, which drops idle keys. Each decision sweeps at most one slice, so an idle limiter
//! uses no CPU and no decision pauses for long.

use std::sync::{
    Arc, Weak,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use super::{Table, layout::KEYS_PER_SHARD};
use crate::{algorithm::Rule, clock::Nanos, sync::Mutex};

/// The pause between two passes over all tables.
const INTERVAL: Nanos = 1_000_000_000;

/// How often a table is swept in one period, within `INTERVAL` and `LONGEST_REST`. Its keys live
/// for about a period, so more sweeps would free little, and each visits every key.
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
    tables: Vec<SweptTable>,
    table: usize,
    shard: usize,
}

#[derive(Debug)]
struct SweptTable {
    table: Weak<Table>,
    rest: Nanos,
    /// The pause for a nearly empty table. It is longer, since keys that arrive meanwhile must stay
    /// that long anyway.
    long_rest: Nanos,
    due_at: Nanos,
}

impl Sweeper {
    pub(crate) fn add(&self, table: &Arc<Table>, rule: &Rule) {
        let tables = &mut self.cursor.lock().tables;
        if tables.len() == tables.capacity() {
            tables.retain(|it| it.table.strong_count() > 0);
        }
        let rest = (rule.period / PASSES_PER_PERIOD).min(LONGEST_REST);
        let long_rest = rule.life_of_a_permit().clamp(rest, LONGEST_REST);
        tables.push(SweptTable { table: Arc::downgrade(table), rest, long_rest, due_at: 0 });
    }

    pub(crate) fn tables(&self) -> Vec<Arc<Table>> {
        self.cursor.lock().tables.iter().filter_map(|it| it.table.upgrade()).collect()
    }

    /// Sweeps one slice if a pass is due. The caller must have no shard locked.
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
        while let Some(swept) = cursor.tables.get_mut(cursor.table) {
            if now >= swept.due_at
                && let Some(table) = swept.table.upgrade()
            {
                while let Some(slot) = table.slots().get(cursor.shard) {
                    if work >= KEYS_PER_SHARD {
                        return;
                    }
                    work += slot
                        .get()
                        .map_or(1, |shard| SHARD_WORK + shard.lock().sweep(&table.layout, now));
                    cursor.shard += 1;
                }
                swept.due_at =
                    now + if table.layout.is_sparse() { swept.long_rest } else { swept.rest };
            }
            (cursor.table, cursor.shard) = (cursor.table + 1, 0);
        }
        cursor.table = 0;
        self.due_at.store(now + INTERVAL, Relaxed);
    }
}
