//! An eviction plan ranks accounts, to choose which to evict when a bound is reached.
//!
//! Keeping totals by client would make every request take a shared lock. So accounts are summed
//! only at a bound, and the resulting plan is reused for a while.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, HashMap},
    net::IpAddr,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Account, Bound, GRACE, account::AccountState};

/// A plan is reused for this many times as long as it took to make, which bounds its cost.
const LIFE: u32 = 20;

#[derive(Debug)]
pub(super) struct EvictionPlan {
    bound: Bound,
    expiry: Instant,
    /// This amount has been evicted since the plan was made.
    evicted: usize,
    /// Idle accounts are evicted before any active one, starting from the end of the list.
    idle: Vec<Weak<Account>>,
    shares: HashMap<IpAddr, ClientShare>,
    /// This client has just lost an account for holding the largest share.
    pub(super) last_heaviest: Option<IpAddr>,
    /// Clients are ranked by share. An entry whose amount is out of date is skipped.
    heaviest: BinaryHeap<(usize, IpAddr)>,
}

#[derive(Debug, Default)]
struct ClientShare {
    amount: usize,
    /// Each account is listed with its amount, and eviction starts from the end of the list.
    accounts: Vec<(Weak<Account>, usize)>,
}

impl AccountState {
    fn amount(&self, bound: Bound) -> usize {
        match bound {
            Bound::Memory => self.counted,
            _ => usize::from(self.side.is_some_and(|side| side.bound() == bound)),
        }
    }

    /// A pooled upstream connection needs no grace period, because no client is sending on it.
    fn is_idle(&self, now: Instant) -> bool {
        self.uses == 0 && (self.client.is_none() || self.last_used + GRACE <= now)
    }
}

impl EvictionPlan {
    pub(super) fn take(bound: Bound, accounts: &Mutex<Vec<Weak<Account>>>) -> Self {
        let now = Instant::now();
        let accounts = accounts.lock().clone();
        let states = accounts.into_iter().filter_map(|it| Some((it.upgrade()?.state(), it)));
        let mut states: Vec<_> = states.filter(|(state, _)| state.amount(bound) > 0).collect();
        // Among equals the newest account is evicted first, because it has the least work to lose.
        states.sort_by_key(|(state, _)| {
            let rest =
                state.is_idle(now).then_some((state.client.is_none(), Reverse(state.last_used)));
            (rest, !state.keeps_permit, state.amount(bound))
        });

        let mut shares = HashMap::<IpAddr, ClientShare>::new();
        for (state, account) in &states {
            if let Some(client) = state.client {
                let share = shares.entry(client).or_default();
                share.amount += state.amount(bound);
                share.accounts.push((Weak::clone(account), state.amount(bound)));
            }
        }
        // When one client floods the server, other clients keep their idle connections.
        let total: usize = states.iter().map(|(state, _)| state.amount(bound)).sum();
        let is_flooded =
            shares.values().any(|share| share.amount > total / 2 && share.accounts.len() > 1);
        states.retain(|(state, _)| state.is_idle(now) && !(is_flooded && state.client.is_some()));
        Self {
            bound,
            evicted: 0,
            last_heaviest: None,
            idle: states.into_iter().map(|(_, account)| account).collect(),
            heaviest: shares.iter().map(|(client, share)| (share.amount, *client)).collect(),
            shares,
            expiry: now + now.elapsed() * LIFE,
        }
    }

    pub(super) fn is_stale(&self, limit: usize) -> bool {
        self.evicted > limit / 8 || self.expiry <= Instant::now()
    }

    /// Picks the account to evict for `newcomer`'s connection or, with `None`, to free memory.
    pub(super) fn next_victim(&mut self, newcomer: Option<IpAddr>) -> Option<Arc<Account>> {
        let victim = self.next_idle().or_else(|| self.next_of_heaviest(newcomer))?;
        self.evicted += victim.state().amount(self.bound);
        self.recount(newcomer, 0, 1);
        Some(victim)
    }

    fn next_idle(&mut self) -> Option<Arc<Account>> {
        let now = Instant::now();
        let accounts = std::iter::from_fn(|| self.idle.pop());
        accounts.filter_map(|account| account.upgrade()).find(|account| {
            let state = account.state();
            state.is_idle(now) && state.amount(self.bound) > 0
        })
    }

    fn next_of_heaviest(&mut self, newcomer: Option<IpAddr>) -> Option<Arc<Account>> {
        let share_of = |client| self.shares.get(&client).map_or(0, |share| share.amount);
        let newcomers = newcomer.map_or(0, |client| share_of(client) + 1);
        loop {
            let &(amount, client) = self.heaviest.peek()?;
            let share = self.shares.get_mut(&client)?;
            let Some((next, its_amount)) =
                share.accounts.last().filter(|_| share.amount == amount).cloned()
            else {
                self.heaviest.pop();
                continue;
            };
            // The account may have ended or changed client since the plan was made.
            let next = next.upgrade().map(|account| (account.state(), account));
            let next =
                next.filter(|(it, _)| it.client == Some(client) && it.amount(self.bound) > 0);
            if amount <= newcomers
                && next.as_ref().is_some_and(|(it, _)| !it.is_idle(Instant::now()))
            {
                return None;
            }
            share.accounts.pop();
            self.recount(Some(client), its_amount, 0);
            if let Some((_, account)) = next {
                self.last_heaviest = Some(client);
                return Some(account);
            }
        }
    }

    fn recount(&mut self, client: Option<IpAddr>, lost: usize, gained: usize) {
        if let Some(client) = client {
            let share = self.shares.entry(client).or_default();
            share.amount = (share.amount + gained).saturating_sub(lost);
            self.heaviest.push((share.amount, client));
        }
    }
}
