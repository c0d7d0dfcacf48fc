//! A bounded list of the most refused clients.

use std::{
    cmp::Reverse,
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use hashbrown::HashMap;
use parking_lot::Mutex;
use turnike_core::clock::Nanos;

use crate::Client;

const CAPACITY: usize = 1024;

/// A client that has not been refused for an hour leaves the list.
const MEMORY: Nanos = 3600 * 1_000_000_000;

/// A client that has been refused within the last hour.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RefusedClient {
    /// Whose budget was used up; or who sent the request, if no reset can lift the refusal.
    pub client: Client,
    /// Whether [resetting](crate::Turnike::reset) `client` lifts its last refusal. It does not if
    /// the limit is one of concurrency, or counts by a combination of values, or by a header or a
    /// key closure, whose values may be secrets and are not kept.
    pub is_resettable: bool,
    /// How often the client was refused. Under a flood of other clients, the earliest refusals may
    /// be missing.
    pub refusals: u64,
    /// The policy that refused it last.
    pub policy: String,
    /// The limit that refused it last, such as `fixed 1m per header:x-tenant`.
    pub limit: String,
    /// When it was last refused.
    pub last_refused: SystemTime,
}

/// What refused a client.
#[derive(Clone, Copy)]
pub(super) struct Cause<'a> {
    pub(super) policy: &'a Arc<str>,
    /// The limit's label, whose allocation no other limit shares.
    pub(super) limit: &'a Arc<str>,
    pub(super) is_resettable: bool,
}

#[derive(Debug, Default)]
pub(super) struct MostRefused(Mutex<HashMap<Client, ClientRecord>>);

#[derive(Debug)]
struct ClientRecord {
    refusals: u64,
    /// The client's refusals, less what each `make_room` has subtracted. Without that decay, old
    /// entries would keep a heavier newcomer out for ever.
    weight: u64,
    policy: Arc<str>,
    limit: Arc<str>,
    is_resettable: bool,
    wall: Nanos,
}

impl MostRefused {
    pub(super) fn count(&self, client: Client, cause: Cause<'_>, wall: Nanos) {
        let Cause { policy, limit, is_resettable } = cause;
        let mut entries = self.0.lock();
        if entries.len() >= CAPACITY && !entries.contains_key(&client) {
            make_room(&mut entries, wall);
        }
        let new = || ClientRecord {
            refusals: 0,
            weight: 0,
            policy: Arc::clone(policy),
            limit: Arc::clone(limit),
            is_resettable,
            wall,
        };
        let entry = entries.entry(client).or_insert_with(new);
        if entry.is_stale(wall) {
            (entry.refusals, entry.weight) = (0, 0);
        }
        (entry.refusals, entry.weight, entry.wall) = (entry.refusals + 1, entry.weight + 1, wall);
        if !Arc::ptr_eq(&entry.limit, limit) {
            (entry.policy, entry.limit) = (Arc::clone(policy), Arc::clone(limit));
        }
        entry.is_resettable = is_resettable;
    }

    pub(super) fn top(&self, count: usize, wall: Nanos) -> Vec<RefusedClient> {
        let entries = self.0.lock();
        let mut recent: Vec<_> =
            entries.iter().filter(|(_, entry)| !entry.is_stale(wall)).collect();
        recent.sort_by_key(|&(client, entry)| (Reverse(entry.refusals), client));
        let listed = |(client, entry): (&Client, &ClientRecord)| RefusedClient {
            client: client.clone(),
            is_resettable: entry.is_resettable,
            refusals: entry.refusals,
            policy: entry.policy.to_string(),
            limit: entry.limit.to_string(),
            last_refused: UNIX_EPOCH + Duration::from_nanos(entry.wall),
        };
        recent.into_iter().take(count).map(listed).collect()
    }
}

impl ClientRecord {
    fn is_stale(&self, wall: Nanos) -> bool {
        wall.saturating_sub(self.wall) > MEMORY
    }
}

/// Subtracts the median weight from every entry, which frees at least half of the list. A client
/// with over one in 512 of all refusals always stays.
fn make_room(entries: &mut HashMap<Client, ClientRecord>, wall: Nanos) {
    let weight = |entry: &ClientRecord| if entry.is_stale(wall) { 0 } else { entry.weight };
    let mut weights: Vec<_> = entries.values().map(weight).collect();
    let median = *weights.select_nth_unstable(CAPACITY / 2).1;
    entries.retain(|_, entry| {
        entry.weight = weight(entry).saturating_sub(median);
        entry.weight > 0
    });
}
