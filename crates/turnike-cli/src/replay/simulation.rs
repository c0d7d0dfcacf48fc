//! Playing requests to the engine on the logs' clock.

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
    findings::{Findings, Measured, is_concurrency},
    log::{Nanos, Request, SECOND},
    peaks::{Loan, MAX_COUNT},
    tally::Counts,
};
use crate::error::Result;

/// The clock cannot be stopped at a waiter's turn. While one waits whose end will matter to others,
/// it moves in steps this short, so that the end is not passed over.
const CAREFUL_STEP: Nanos = 1_000_000;

pub(super) struct Simulation {
    clock: ManualClock,
    now: Nanos,
    tier: Option<String>,
    no_headers: HeaderMap,
    extensions: Extensions,
    /// Tells apart waiters, and endings of the same moment.
    serial: u64,
    endings: BTreeMap<(Nanos, u64), Ending>,
    waiters: HashMap<u64, (Waiting, Case)>,
    careful_waiters: usize,
    turns: (mpsc::Sender<Turn>, mpsc::Receiver<Turn>),
    findings: Findings,
}

/// A request that has not been admitted or refused yet.
struct Case {
    request: Request,
    client: IpAddr,
    /// Each policy that applies, and whether it has a queue for the request.
    policies: SmallVec<[(usize, bool); 4]>,
    /// Whether its end returns any permits.
    has_ending: bool,
    may_wait_for_time: bool,
    has_waited: bool,
}

enum Ending {
    Response(Admission, StatusCode),
    Loan(usize, Loan),
}

/// A waiter, and when its turn came.
type Turn = (u64, Nanos);

/// Notes when a waiter's turn came.
struct Bell {
    waiter: u64,
    clock: ManualClock,
    turns: mpsc::Sender<Turn>,
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        let _ = self.turns.send((self.waiter, self.clock.elapsed().as_nanos() as Nanos));
    }
}

impl Simulation {
    /// With a `tier`, each client is a verified caller in it.
    pub(super) fn new(config: Config, tier: Option<String>, has_durations: bool) -> Result<Self> {
        // The clock reads Unix time, so no result depends on which line comes first.
        let clock = ManualClock::new();
        let turnike = Builder::from(config).in_memory().clock(clock.clone()).build()?;
        let findings = Findings::new(&turnike, &clock, has_durations)?;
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
            endings: BTreeMap::new(),
            waiters: HashMap::new(),
            careful_waiters: 0,
            turns: mpsc::channel(),
            findings,
        })
    }

    /// Plays a request at its time, or now if that has passed.
    pub(super) fn play(&mut self, mut request: Request) {
        self.findings.late += u64::from(request.time < self.now);
        self.run_until(request.time);
        request.time = self.now;
        self.findings.notice(&request);
        let client = self.findings.clients.of(&request);
        self.identify(client);

        let mut policies = SmallVec::<[(usize, bool); 4]>::new();
        let mut loans = Vec::new();
        let mut may_wait_for_time = false;
        let Findings { turnike, limits, .. } = &mut self.findings;
        let head = head(&request, &self.no_headers, &self.extensions);
        let verdict = turnike.decide_observed(&head, |claim| {
            let Measured { policy, limit, peaks, untimed } = &mut limits[claim.limit];
            *untimed += u64::from(request.duration.is_none() && is_concurrency(limit));
            let has_queue = limit.queue > 0 && !limit.shadow && peaks.is_some();
            may_wait_for_time |= has_queue && !is_concurrency(limit);
            match policies.iter_mut().find(|(known, _)| known == policy) {
                Some((_, any_has_queue)) => *any_has_queue |= has_queue,
                None => policies.push((*policy, has_queue)),
            }
            let status = request.status.as_u16();
            let is_refunded = limit.refund_on.iter().any(|statuses| statuses.0.contains(&status));
            let loan = peaks.as_mut().and_then(|it| it.claim(claim.key, claim.cost, is_refunded));
            loans.extend(loan.map(|loan| Ending::Loan(claim.limit, loan)));
        });

        let has_ending = !loans.is_empty();
        loans.into_iter().for_each(|loan| self.end_after(&request, self.now, loan));
        let case =
            Case { request, client, policies, has_ending, may_wait_for_time, has_waited: false };
        self.conclude(case, verdict, self.now);
        // A newcomer may have pushed a waiter out.
        self.take_turns();
    }

    /// Lets time pass until nobody waits.
    pub(super) fn finish(mut self) -> Findings {
        while !self.waiters.is_empty() {
            self.run_until(self.now + 3600 * SECOND);
        }
        self.findings.close();
        self.findings
    }

    fn identify(&mut self, client: IpAddr) {
        if let Some(tier) = &self.tier {
            self.extensions.insert(Caller::new(client.to_string()).tier(tier.clone()));
        }
    }

    fn run_until(&mut self, time: Nanos) {
        let time = time.max(self.now);
        loop {
            let mut next =
                self.endings.first_key_value().map_or(time, |((at, _), _)| time.min(*at));
            if self.careful_waiters > 0 {
                next = next.min(self.now + CAREFUL_STEP);
            }
            if next > self.now {
                self.clock.advance(Duration::from_nanos(next - self.now));
                self.now = next;
            } else if let Some(due) = self.endings.first_entry().filter(|it| it.key().0 <= self.now)
            {
                match due.remove() {
                    Ending::Response(admission, status) => {
                        drop(admission.finish(status, &mut HeaderMap::new()));
                    }
                    Ending::Loan(limit, loan) => {
                        if let Some(peaks) = &mut self.findings.limits[limit].peaks {
                            peaks.give_back(loan);
                        }
                    }
                }
            } else {
                return;
            }
            self.take_turns();
        }
    }

    fn end_after(&mut self, request: &Request, start: Nanos, ending: Ending) {
        self.serial += 1;
        let end = start.saturating_add(request.duration.unwrap_or(0));
        self.endings.insert((end, self.serial), ending);
    }

    fn take_turns(&mut self) {
        while !self.waiters.is_empty()
            && let Ok((waiter, at)) = self.turns.1.try_recv()
        {
            if let Some((waiting, case)) = self.waiters.remove(&waiter) {
                self.careful_waiters -= usize::from(case.needs_care());
                self.conclude(case, Verdict::Wait(waiting), at);
            }
        }
    }

    /// Acts on a verdict that was given at the moment `at`.
    fn conclude(&mut self, mut case: Case, verdict: Verdict, at: Nanos) {
        match verdict {
            Verdict::Admit(admission) => {
                self.count(&case, None);
                if case.has_ending {
                    let response = Ending::Response(admission, case.request.status);
                    self.end_after(&case.request, at, response);
                }
            }
            Verdict::Refuse(rejection) => self.count(&case, Some(&rejection)),
            Verdict::Wait(mut waiting) => {
                self.serial += 1;
                let (clock, turns) = (self.clock.clone(), self.turns.0.clone());
                let waker = Waker::from(Arc::new(Bell { waiter: self.serial, clock, turns }));
                match Pin::new(&mut waiting).poll(&mut Context::from_waker(&waker)) {
                    Poll::Ready(turn) => {
                        self.identify(case.client);
                        let head = head(&case.request, &self.no_headers, &self.extensions);
                        let verdict = self.findings.turnike.resume(&head, turn);
                        self.conclude(case, verdict, at);
                    }
                    Poll::Pending => {
                        case.has_waited = true;
                        self.careful_waiters += usize::from(case.needs_care());
                        self.waiters.insert(self.serial, (waiting, case));
                    }
                }
            }
            // Every logged request has a peer.
            Verdict::NoPeer => {}
        }
    }

    fn count(&mut self, case: &Case, rejection: Option<&Rejection>) {
        let outcome = |is_refused: bool, has_queue: bool| Counts {
            requests: 1,
            admitted: rejection.is_none().into(),
            queued: (case.has_waited && has_queue).into(),
            refused: is_refused.into(),
        };
        self.findings.all.count(case.client, &case.request, outcome(rejection.is_some(), true));
        self.findings.unlimited += u64::from(case.policies.is_empty());
        for &(policy, has_queue) in &case.policies {
            let (name, tally) = &mut self.findings.policies[policy];
            let is_refused = rejection.is_some_and(|it| it.policies().any(|other| other == name));
            tally.count(case.client, &case.request, outcome(is_refused, has_queue));
        }
    }
}

impl Case {
    fn needs_care(&self) -> bool {
        self.has_ending && self.may_wait_for_time
    }
}

fn head<'a>(
    request: &'a Request,
    no_headers: &'a HeaderMap,
    extensions: &'a Extensions,
) -> RequestHead<'a> {
    let headers = request.headers.0.as_deref().unwrap_or(no_headers);
    RequestHead::new(&request.method, &request.target, headers, extensions, Some(request.peer))
}
