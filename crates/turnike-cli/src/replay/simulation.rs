//! The simulation plays logged requests to the limiter, on a manual clock that follows the logs.

use std::{
    collections::BTreeMap,
    net::IpAddr,
    pin::Pin,
    sync::{Arc, mpsc},
    task::{Context, Poll, Wake, Waker},
    time::Duration,
};

use hashbrown::HashMap;
use http::{Extensions, HeaderMap, StatusCode};
use smallvec::SmallVec;
use turnike::{
    Builder, Caller, Config, ManualClock, Rejection, RequestHead,
    decide::{Admission, Verdict, Waiting},
};

use super::{
    log::{LoggedRequest, Nanos, SECOND},
    peaks::{MAX_COUNT, Release},
    stats::{MeasuredLimit, ReplayStats, is_concurrency},
    totals::Counts,
};
use crate::error::Result;

/// The clock cannot stop exactly when a waiter is admitted. So while a waiter's end will release
/// permits, the clock moves in steps this short and does not skip past that end.
const CAREFUL_STEP: Nanos = 1_000_000;

pub(super) struct Simulation {
    clock: ManualClock,
    now: Nanos,
    tier: Option<String>,
    no_headers: HeaderMap,
    extensions: Extensions,
    /// The serial number tells apart waiters, and events that are due at the same time.
    serial: u64,
    events: BTreeMap<(Nanos, u64), ScheduledEvent>,
    waiters: HashMap<u64, (Waiting, UndecidedRequest)>,
    careful_waiters: usize,
    wakeups: (mpsc::Sender<Wakeup>, mpsc::Receiver<Wakeup>),
    stats: ReplayStats,
}

/// A logged request that has not been admitted or refused yet.
struct UndecidedRequest {
    request: LoggedRequest,
    client: IpAddr,
    /// Each policy that applies is listed with whether it has a queue for the request.
    policies: SmallVec<[(usize, bool); 4]>,
    /// This is true if the request releases or refunds permits when it ends.
    has_ending: bool,
    may_wait_for_time: bool,
    has_waited: bool,
}

enum ScheduledEvent {
    Response(Admission, StatusCode),
    Release(usize, Release),
}

/// A wake-up holds a waiter's serial number and the time at which it was woken.
type Wakeup = (u64, Nanos);

/// This waker records the time at which its waiter was woken.
struct WakeRecorder {
    waiter: u64,
    clock: ManualClock,
    wakeups: mpsc::Sender<Wakeup>,
}

impl Wake for WakeRecorder {
    fn wake(self: Arc<Self>) {
        let _ = self.wakeups.send((self.waiter, self.clock.elapsed().as_nanos() as Nanos));
    }
}

impl Simulation {
    /// With a `tier`, each client is a verified caller in it.
    pub(super) fn new(config: Config, tier: Option<String>, has_durations: bool) -> Result<Self> {
        // The clock reads Unix time, so no result depends on which line comes first.
        let clock = ManualClock::new();
        let turnike = Builder::from(config).in_memory().clock(clock.clone()).build()?;
        let stats = ReplayStats::new(&turnike, &clock, has_durations)?;
        if !has_durations {
            let mut config = turnike.config();
            let limits = config.policies.values_mut().flatten();
            limits.filter(|limit| is_concurrency(limit)).for_each(|limit| limit.count = MAX_COUNT);
            turnike.reload(config)?;
        }
        Ok(Self {
            clock,
            now: 0,
            tier,
            no_headers: HeaderMap::new(),
            extensions: Extensions::new(),
            serial: 0,
            events: BTreeMap::new(),
            waiters: HashMap::new(),
            careful_waiters: 0,
            wakeups: mpsc::channel(),
            stats,
        })
    }

    /// Plays a request at its time, or now if that has passed.
    pub(super) fn play(&mut self, mut request: LoggedRequest) {
        self.stats.late += u64::from(request.time < self.now);
        self.run_until(request.time);
        request.time = self.now;
        self.stats.notice(&request);
        let client = self.stats.clients.of(&request);
        self.identify(client);

        let mut policies = SmallVec::<[(usize, bool); 4]>::new();
        let mut releases = Vec::new();
        let mut may_wait_for_time = false;
        let ReplayStats { turnike, limits, .. } = &mut self.stats;
        let head = head(&request, &self.no_headers, &self.extensions);
        let verdict = turnike.decide_observed(&head, |claim| {
            let MeasuredLimit { policy, limit, peaks, untimed } = &mut limits[claim.limit];
            *untimed += u64::from(request.duration.is_none() && is_concurrency(limit));
            let has_queue = limit.queue > 0 && !limit.shadow && peaks.is_some();
            may_wait_for_time |= has_queue && !is_concurrency(limit);
            match policies.iter_mut().find(|(known, _)| known == policy) {
                Some((_, any_has_queue)) => *any_has_queue |= has_queue,
                None => policies.push((*policy, has_queue)),
            }
            let status = request.status.as_u16();
            let is_refunded = limit.refund_on.iter().any(|statuses| statuses.0.contains(&status));
            let release =
                peaks.as_mut().and_then(|it| it.claim(claim.key, claim.cost, is_refunded));
            releases.extend(release.map(|release| ScheduledEvent::Release(claim.limit, release)));
        });

        let has_ending = !releases.is_empty();
        releases.into_iter().for_each(|release| self.end_after(&request, self.now, release));
        let pending = UndecidedRequest {
            request,
            client,
            policies,
            has_ending,
            may_wait_for_time,
            has_waited: false,
        };
        self.conclude(pending, verdict, self.now);
        // The new request may have displaced a waiter from its queue.
        self.resume_woken();
    }

    /// Advances the clock until no request is waiting.
    pub(super) fn finish(mut self) -> ReplayStats {
        while !self.waiters.is_empty() {
            self.run_until(self.now + 3600 * SECOND);
        }
        self.stats.close();
        self.stats
    }

    fn identify(&mut self, client: IpAddr) {
        if let Some(tier) = &self.tier {
            self.extensions.insert(Caller::new(client.to_string()).tier(tier.clone()));
        }
    }

    fn run_until(&mut self, time: Nanos) {
        let time = time.max(self.now);
        loop {
            let mut next = self.events.first_key_value().map_or(time, |((at, _), _)| time.min(*at));
            if self.careful_waiters > 0 {
                next = next.min(self.now + CAREFUL_STEP);
            }
            if next > self.now {
                self.clock.advance(Duration::from_nanos(next - self.now));
                self.now = next;
            } else if let Some(due) = self.events.first_entry().filter(|it| it.key().0 <= self.now)
            {
                match due.remove() {
                    ScheduledEvent::Response(admission, status) => {
                        drop(admission.finish(status, &mut HeaderMap::new()));
                    }
                    ScheduledEvent::Release(limit, release) => {
                        if let Some(peaks) = &mut self.stats.limits[limit].peaks {
                            peaks.give_back(release);
                        }
                    }
                }
            } else {
                return;
            }
            self.resume_woken();
        }
    }

    fn end_after(&mut self, request: &LoggedRequest, start: Nanos, event: ScheduledEvent) {
        self.serial += 1;
        let end = start.saturating_add(request.duration.unwrap_or(0));
        self.events.insert((end, self.serial), event);
    }

    fn resume_woken(&mut self) {
        while !self.waiters.is_empty()
            && let Ok((waiter, at)) = self.wakeups.1.try_recv()
        {
            if let Some((waiting, pending)) = self.waiters.remove(&waiter) {
                self.careful_waiters -= usize::from(pending.needs_care());
                self.conclude(pending, Verdict::Wait(waiting), at);
            }
        }
    }

    /// Acts on a verdict that was given at the moment `at`.
    fn conclude(&mut self, mut pending: UndecidedRequest, verdict: Verdict, at: Nanos) {
        match verdict {
            Verdict::Admit(admission) => {
                self.count(&pending, None);
                if pending.has_ending {
                    let response = ScheduledEvent::Response(admission, pending.request.status);
                    self.end_after(&pending.request, at, response);
                }
            }
            Verdict::Refuse(rejection) => self.count(&pending, Some(&rejection)),
            Verdict::Wait(mut waiting) => {
                self.serial += 1;
                let (clock, wakeups) = (self.clock.clone(), self.wakeups.0.clone());
                let waker =
                    Waker::from(Arc::new(WakeRecorder { waiter: self.serial, clock, wakeups }));
                match Pin::new(&mut waiting).poll(&mut Context::from_waker(&waker)) {
                    Poll::Ready(turn) => {
                        self.identify(pending.client);
                        let head = head(&pending.request, &self.no_headers, &self.extensions);
                        let verdict = self.stats.turnike.resume(&head, turn);
                        self.conclude(pending, verdict, at);
                    }
                    Poll::Pending => {
                        pending.has_waited = true;
                        self.careful_waiters += usize::from(pending.needs_care());
                        self.waiters.insert(self.serial, (waiting, pending));
                    }
                }
            }
            // The only other verdict is `NoPeer`, and every logged request has a peer.
            _ => {}
        }
    }

    fn count(&mut self, pending: &UndecidedRequest, rejection: Option<&Rejection>) {
        let outcome = |is_refused: bool, has_queue: bool| Counts {
            requests: 1,
            admitted: rejection.is_none().into(),
            queued: (pending.has_waited && has_queue).into(),
            refused: is_refused.into(),
        };
        self.stats.all.count(pending.client, &pending.request, outcome(rejection.is_some(), true));
        self.stats.unlimited += u64::from(pending.policies.is_empty());
        for &(policy, has_queue) in &pending.policies {
            let (name, totals) = &mut self.stats.policies[policy];
            let is_refused = rejection.is_some_and(|it| it.policies().any(|other| other == name));
            totals.count(pending.client, &pending.request, outcome(is_refused, has_queue));
        }
    }
}

impl UndecidedRequest {
    fn needs_care(&self) -> bool {
        self.has_ending && self.may_wait_for_time
    }
}

fn head<'a>(
    request: &'a LoggedRequest,
    no_headers: &'a HeaderMap,
    extensions: &'a Extensions,
) -> RequestHead<'a> {
    let headers = request.headers.0.as_deref().unwrap_or(no_headers);
    RequestHead::new(&request.method, &request.target, headers, extensions, Some(request.peer))
}
