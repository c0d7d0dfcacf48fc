//! Each policy's last five minutes are kept, so that the dashboard opens with recent traffic.

use std::{
    collections::VecDeque,
    mem,
    sync::Arc,
    time::{Duration, UNIX_EPOCH},
};

use parking_lot::Mutex;
use serde::Serialize;
use turnike::{Turnike, observe::PolicyStatistics};

const BIN_SECONDS: u64 = 2;
const BINS: usize = 150;

#[derive(Debug, Default, Serialize)]
pub(super) struct History {
    /// The last bin ended at this Unix second.
    end: u64,
    bin_seconds: u64,
    /// The policies are sorted by name, which `add` relies on.
    policies: Vec<Bins>,
}

/// Each series counts one policy's requests in each bin, oldest first.
#[derive(Debug, Default, Serialize)]
struct Bins {
    name: String,
    admitted: VecDeque<u64>,
    refused: VecDeque<u64>,
    #[serde(skip)]
    totals: [u64; 2],
}

impl History {
    /// Starts a task that adds a bin at each interval, for as long as the runtime runs.
    pub(super) fn start(turnike: Turnike) -> Arc<Mutex<Self>> {
        let history = Arc::new(Mutex::new(Self { bin_seconds: BIN_SECONDS, ..Self::default() }));
        let kept = Arc::clone(&history);
        tokio::spawn(async move {
            let mut ticks = tokio::time::interval(Duration::from_secs(BIN_SECONDS));
            loop {
                ticks.tick().await;
                let policies = turnike.statistics().policies;
                kept.lock().add(policies);
            }
        });
        history
    }

    fn add(&mut self, policies: Vec<PolicyStatistics>) {
        self.end = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let mut earlier = mem::take(&mut self.policies).into_iter().peekable();
        for policy in policies {
            // A reload may have removed policies, or added this one.
            while earlier.next_if(|bins| bins.name < policy.name).is_some() {}
            let mut bins = earlier.next_if(|bins| bins.name == policy.name).unwrap_or_default();
            bins.add([policy.admitted, policy.refused_total()]);
            self.policies.push(Bins { name: policy.name, ..bins });
        }
    }
}

impl Bins {
    fn add(&mut self, totals: [u64; 2]) {
        let before = mem::replace(&mut self.totals, totals);
        for (index, series) in [&mut self.admitted, &mut self.refused].into_iter().enumerate() {
            if series.len() == BINS {
                series.pop_front();
            }
            series.push_back(totals[index].saturating_sub(before[index]));
        }
    }
}

#[cfg(test)]
mod tests {
    use turnike::{Limit, MINUTE};

    use super::*;

    #[tokio::test]
    async fn bins_are_bounded_and_follow_their_policy_through_a_reload() {
        let with = |other| {
            let limit = || Limit::fixed(2, MINUTE);
            Turnike::builder().policy("kept", limit()).policy(other, limit())
        };
        let (turnike, mut history) = (with("a").build().unwrap(), History::default());
        (0..BINS).for_each(|_| history.add(turnike.statistics().policies));
        for (requests, other) in [(3, "b"), (4, "z")] {
            for _ in 0..requests {
                let _ = turnike.limiter("kept").unwrap().try_acquire("key").await;
            }
            turnike.reload(with(other).into_config()).unwrap();
            history.add(turnike.statistics().policies);
        }
        let [kept, _preflight, new] = &mut history.policies[..] else { panic!("{history:?}") };
        assert_eq!(kept.admitted.make_contiguous()[BINS - 3..], [0, 2, 0]);
        assert_eq!(kept.refused.make_contiguous()[BINS - 3..], [0, 1, 4]);
        assert_eq!((&*new.name, new.admitted.len()), ("z", 1));
    }
}
