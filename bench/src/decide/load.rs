//! The keys and threads that a cell puts on every contestant alike.

use std::{
    fmt,
    hash::Hash,
    net::IpAddr,
    sync::{Barrier, OnceLock},
    thread,
};

use turnike_bench::{Contestant, Round, keys};
use turnike_core::{AsKey, Limiter};

pub const ROUNDS: usize = 9;

const CALLS: usize = 200_000;

pub trait BenchKey: AsKey + Clone + Eq + Hash + Send + Sync {
    const NAME: &str;

    /// The form that is cheapest to hash and compare.
    type Packed: Clone + Eq + Hash + Send + Sync;

    fn set(count: usize) -> Vec<Self>;

    fn with_packed<T>(&self, act: impl FnOnce(&Self::Packed) -> T) -> T;
}

impl BenchKey for IpAddr {
    const NAME: &str = "IP";

    type Packed = u128;

    fn set(count: usize) -> Vec<Self> {
        keys::addresses(count)
    }

    fn with_packed<T>(&self, act: impl FnOnce(&u128) -> T) -> T {
        act(&match self {
            Self::V4(v4) => v4.to_ipv6_mapped().to_bits(),
            Self::V6(v6) => v6.to_bits(),
        })
    }
}

impl BenchKey for String {
    const NAME: &str = "string";

    type Packed = Self;

    fn set(count: usize) -> Vec<Self> {
        keys::strings(count)
    }

    fn with_packed<T>(&self, act: impl FnOnce(&Self) -> T) -> T {
        act(self)
    }
}

pub struct Load<K> {
    pub keys: usize,
    pub threads: usize,
    pub is_fenced: bool,
    orders: OnceLock<Vec<Vec<K>>>,
}

impl<K: BenchKey> Load<K> {
    pub fn new(keys: usize, threads: usize) -> Self {
        Self { keys, threads, is_fenced: false, orders: OnceLock::new() }
    }

    /// Each thread's own copy of the keys, shuffled and then laid out in that order: a server has
    /// just read the key that it asks about, so fetching it should cost no cache miss.
    fn orders(&self) -> &[Vec<K>] {
        self.orders.get_or_init(|| {
            let (mut keys, mut rng) = (K::set(self.keys), fastrand::Rng::with_seed(7));
            let order = |_| {
                rng.shuffle(&mut keys);
                keys.clone()
            };
            (0..self.threads).map(order).collect()
        })
    }

    pub fn turnike<'a>(&'a self, limiter: &'a Limiter) -> Contestant<'a> {
        self.contestant("turnike", |key| limiter.try_acquire(key).is_ok())
    }

    /// Its first round visits every key, and each later one goes on where the last one stopped.
    pub fn contestant<'a>(
        &'a self,
        name: &str,
        is_admitted: impl Fn(&K) -> bool + Sync + 'a,
    ) -> Contestant<'a> {
        let mut done = 0;
        Contestant::new(name, move || {
            let calls = if done == 0 { CALLS.max(self.keys) } else { CALLS };
            let start = Barrier::new(self.threads);
            let work = |order: &[K]| {
                start.wait();
                self.visit(order, done % order.len(), calls, &is_admitted)
            };
            let round = thread::scope(|scope| {
                let others = self.orders()[1..].iter().map(|order| scope.spawn(|| work(order)));
                let others: Vec<_> = others.collect();
                let own = work(&self.orders()[0]);
                others.into_iter().map(|it| it.join().expect("no panic")).fold(own, Round::plus)
            });
            done += calls;
            round
        })
    }

    fn visit(&self, keys: &[K], first: usize, calls: usize, ask: impl Fn(&K) -> bool) -> Round {
        let mut keys = keys.iter().cycle();
        keys.nth(first);
        let is_fenced = self.is_fenced;
        Round::of(calls, |_| {
            if is_fenced {
                // Reading the precise clock waits for all earlier instructions, so calls cannot
                // overlap. Its time is in every contestant's figure.
                std::hint::black_box(std::time::Instant::now());
            }
            keys.next().is_some_and(&ask)
        })
    }
}

impl<K: BenchKey> fmt::Display for Load<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let keys = match self.keys {
            keys @ 1_000_000.. => format!("{}M", keys / 1_000_000),
            keys @ 1000.. => format!("{}k", keys / 1000),
            keys => keys.to_string(),
        };
        let threads = self.threads;
        write!(f, "{keys} {}, {threads} thread{}", K::NAME, if threads == 1 { "" } else { "s" })
    }
}
