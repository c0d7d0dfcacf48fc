//! The batcher on a fake time, with numbers for connections and letters for runtimes.

use std::{
    mem,
    sync::{Arc, mpsc},
    time::{Duration, Instant},
};

use futures_util::FutureExt;
use parking_lot::Mutex;
use turnike_core::{
    HOUR, Limit, ManualClock, SharedLimiter,
    store::{
        Adjustment, Availability, LimitStatus, Responder, Stamp, Store, StoreCharge, StoreError,
        StoreRequest, StoreResponse,
    },
};

use super::{Batch, Batcher, DriverId, Effect, Job, MergedOperations, Operation, Recipient};
use crate::{
    names::KeyNames,
    net::{Fault, FaultKind},
    refusal_cache::RefusalCache,
    script::{CallHeader, MAX_CHARGES, Reply},
    settings::{RedisSettings, ServerAddress},
};

const TIMEOUT: Duration = Duration::from_millis(100);
const TICK: Duration = Duration::from_millis(5);
const MAX_QUEUED: usize = 1000;

const THREAD: DriverId<char> = DriverId::StoreThread;
const RUNTIME: DriverId<char> = DriverId::Runtime('a');

/// A store that only keeps the last request, because only a limiter can make rules and keys.
#[derive(Clone, Debug, Default)]
struct Recorder(Arc<Mutex<Option<StoreRequest>>>);

impl Store for Recorder {
    fn try_respond(&self, request: &StoreRequest) -> Option<StoreResponse> {
        *self.0.lock() = Some(request.clone());
        Some(Err(StoreError::new("recorded")))
    }

    fn submit(&self, _: StoreRequest, _: Responder) {}

    fn adjust(&self, _: StoreCharge, _: Adjustment) {}

    fn health(&self) -> Result<(), StoreError> {
        Ok(())
    }
}

fn request(limits: impl IntoIterator<Item = Limit>, key: &str) -> StoreRequest {
    let recorder = Recorder::default();
    let limiter = SharedLimiter::new("test", limits, recorder.clone()).unwrap();
    drop(limiter.try_acquire(key).now_or_never());
    recorder.0.lock().take().unwrap()
}

fn rate(key: &str) -> StoreRequest {
    request(Limit::fixed(10, HOUR), key)
}

fn lease(key: &str) -> StoreRequest {
    request(Limit::concurrency(10), key)
}

fn adjustment(key: &str, adjustment: Adjustment) -> Operation {
    let charge = rate(key).charges.remove(0);
    let guard = RefusalCache::new(ManualClock::new().into()).begin_adjustment(&charge);
    Operation::Adjust(Box::new((charge, adjustment, guard)))
}

fn address(port: u16) -> ServerAddress {
    ServerAddress::Tcp("redis".to_owned(), port)
}

fn fault(kind: FaultKind) -> Fault {
    Fault::new(kind, &address(1), "failed")
}

fn totals(batch: &Batch<u8>) -> Vec<u64> {
    batch.lease_totals.iter().map(|total| total.cost).collect()
}

/// What a request's caller has heard.
struct Caller(mpsc::Receiver<StoreResponse>);

impl Caller {
    /// `waiting`, `ok` or the error.
    fn heard(&self) -> String {
        match self.0.try_recv() {
            Err(_) => "waiting".to_owned(),
            Ok(Ok(_)) => "ok".to_owned(),
            Ok(Err(error)) => error.to_string().replace("Redis at redis:1 ", ""),
        }
    }
}

/// Plays the driver's part: it owns the time, delivers responses and notes the other effects.
struct Rig {
    batcher: Batcher<u8, char>,
    now: Instant,
    effects: Vec<String>,
    is_tick_due: bool,
}

impl Rig {
    fn connecting() -> Self {
        let batcher = Batcher::new(address(1), TIMEOUT, MAX_QUEUED);
        Self { batcher, now: Instant::now(), effects: Vec::new(), is_tick_due: false }
    }

    fn connected() -> Self {
        let mut rig = Self::connecting();
        rig.update(|batcher| batcher.connect(1, address(1)));
        rig
    }

    fn update<T>(&mut self, change: impl FnOnce(&mut Batcher<u8, char>) -> T) -> T {
        let result = change(&mut self.batcher);
        for effect in self.batcher.take_effects() {
            match effect {
                Effect::Respond(recipients, results) => {
                    for (recipient, statuses) in recipients.into_iter().zip(results) {
                        if let Some(recipient) = recipient {
                            recipient.responder.send(Ok(statuses));
                        }
                    }
                }
                Effect::Reject(responder, error) => responder.send(Err(error)),
                Effect::ScheduleTick => self.is_tick_due = true,
                Effect::Split(..) => self.effects.push("split".to_owned()),
                Effect::Wake(THREAD) => self.effects.push("wake thread".to_owned()),
                Effect::Wake(DriverId::Runtime(it)) => self.effects.push(format!("wake {it}")),
                Effect::Log(_) => self.effects.push("log".to_owned()),
                Effect::Reconnect => self.effects.push("reconnect".to_owned()),
                Effect::Close(it) => self.effects.push(format!("close {it}")),
                Effect::CloseRuntime(it) => self.effects.push(format!("close {it}")),
                Effect::Pause(it) => self.effects.push(format!("pause {it}")),
                Effect::Ping(it, number) => self.effects.push(format!("ping {it} {number}")),
            }
        }
        result
    }

    /// The effects since the last call, with repeats left out.
    fn effects(&mut self) -> Vec<String> {
        self.effects.dedup();
        mem::take(&mut self.effects)
    }

    fn submit_from(&mut self, runtime: Option<char>, request: &StoreRequest) -> Caller {
        let (sender, receiver) = mpsc::channel();
        let responder = Responder::new(move |response| drop(sender.send(response)));
        let recipient = Recipient { responder, deadline: self.now + TIMEOUT };
        self.update(|batcher| {
            batcher.push(Job::decide(request.clone(), recipient), |it| Some(*it) == runtime);
            batcher.offer(|_| runtime);
        });
        Caller(receiver)
    }

    fn submit(&mut self, request: &StoreRequest) -> Caller {
        self.submit_from(None, request)
    }

    fn submit_many(&mut self, runtime: Option<char>, count: usize) -> Vec<Caller> {
        let request = rate("k");
        (0..count).map(|_| self.submit_from(runtime, &request)).collect()
    }

    fn adjust(&mut self, kind: Adjustment) {
        let job = Job { operation: adjustment("k", kind), recipient: None };
        self.update(|batcher| {
            batcher.push(job, |_| true);
            batcher.offer(|_| Some('a'));
        });
    }

    fn take(&mut self, driver: &DriverId<char>) -> Option<Batch<u8>> {
        let now = self.now;
        self.update(|batcher| batcher.next_batch(now, driver))
    }

    /// Takes the store thread's next batch, which must have this many operations.
    #[track_caller]
    fn expect(&mut self, operations: usize) -> Batch<u8> {
        let batch = self.take(&THREAD).expect("no batch");
        assert_eq!(batch.operations.len(), operations);
        batch
    }

    fn answer(&mut self, batch: &Batch<u8>, availability: Availability) {
        let status = LimitStatus::new(availability, 0, 0, Stamp::default());
        let results = batch.operations.iter().map(|it| vec![status; it.charges().len()]).collect();
        self.update(|batcher| batcher.complete(batch, results));
    }

    fn grant(&mut self, batch: &Batch<u8>) {
        self.answer(batch, Availability::Now);
    }

    fn fail(&mut self, batch: Batch<u8>, kind: FaultKind) {
        let now = self.now;
        self.update(|batcher| batcher.fail(now, batch, &fault(kind)));
    }

    /// Lets time pass, and ticks only when the batcher has asked for it.
    fn advance(&mut self, millis: u128) {
        for _ in 0..millis / TICK.as_millis() {
            self.now += TICK;
            if mem::take(&mut self.is_tick_due) {
                let now = self.now;
                self.update(|batcher| batcher.tick(now, TICK));
            }
        }
    }
}

#[test]
fn a_lone_request_leaves_at_once_and_an_idle_batcher_needs_no_ticks() {
    let mut rig = Rig::connected();
    assert!(rig.take(&THREAD).is_none());
    let caller = rig.submit(&rate("k"));
    assert_eq!(rig.effects(), ["wake thread"]);
    let batch = rig.expect(1);
    assert!(caller.heard() == "waiting" && !rig.batcher.is_drained());
    rig.grant(&batch);
    assert!(caller.heard() == "ok" && rig.batcher.is_drained());
    rig.advance(5);
    assert!(!rig.is_tick_due);
}

#[test]
fn two_batches_are_out_at_most_and_the_rest_gathers() {
    let mut rig = Rig::connected();
    let [first, _second] = [(); 2].map(|()| {
        rig.submit_many(None, 1);
        rig.expect(1)
    });
    rig.effects();
    rig.submit_many(None, MAX_CHARGES + 1);
    assert!(rig.effects().is_empty() && rig.take(&THREAD).is_none());
    rig.grant(&first);
    assert_eq!(rig.effects(), ["wake thread"]);
    rig.expect(MAX_CHARGES);
}

#[test]
fn a_batch_is_bounded_by_charges_and_not_by_requests() {
    let mut rig = Rig::connected();
    let pair = request([Limit::fixed(10, HOUR), Limit::bucket(10, HOUR)], "k");
    (0..MAX_CHARGES).for_each(|_| drop(rig.submit(&pair)));
    rig.expect(MAX_CHARGES / 2);
}

#[test]
fn a_second_batch_waits_until_it_is_nearly_as_large_as_the_first() {
    let mut rig = Rig::connected();
    rig.submit_many(None, 20);
    rig.expect(20);
    rig.submit_many(None, 14);
    assert!(rig.take(&THREAD).is_none());
    rig.submit_many(None, 1);
    rig.expect(15);
}

#[test]
fn equal_requests_merge_but_not_across_an_adjustment() {
    let [a, b] = ["a", "b"].map(|key| move || Operation::Decide(rate(key)));
    let operations = [a(), b(), a(), adjustment("a", Adjustment::Reset), a(), a()];
    let merged = MergedOperations::new(&operations);
    let copies: Vec<_> = merged.requests().map(|(_, copies)| copies).collect();
    assert_eq!(copies, [&[0, 2][..], &[1], &[4, 5]]);

    // The script's reports: the time, two unused numbers, the permits used, the end and a 0.
    let report = |used| [1.0, 0.0, 0.0, used, 9.0, 0.0];
    let numbers = [report(2.0), report(7.0), report(5.0)].concat().into_iter().chain([0.0]);
    let bytes: Vec<u8> = numbers.flat_map(f64::to_le_bytes).collect();
    let results = merged.decode(Reply::new(&bytes).unwrap().0).unwrap();
    let remaining: Vec<_> = results.iter().map(|it| it.first().map(|it| it.remaining)).collect();
    assert_eq!(remaining, [Some(9), Some(3), Some(8), None, Some(6), Some(5)]);
    assert!(merged.decode(Reply::new(&bytes[8..]).unwrap().0).is_none());
}

#[test]
fn held_permits_go_before_the_requests_and_a_zero_total_only_if_no_step_has_its_key() {
    const DECIDE: u8 = 1;
    const ADD: u8 = 3;
    let steps = |key, held| {
        let operations = [Operation::Decide(lease("k"))];
        let mut totals = lease(key).charges;
        totals[0].cost = held;
        let call = MergedOperations::new(&operations).encode(CallHeader::default(), &totals);
        let command = call.command(&KeyNames::new(&RedisSettings::new("")), 0, false);
        let Some(redis::Arg::Simple(input)) = command.args_iter().last() else { panic!() };
        // The header's fourth number says where the steps start, and each is 14 bytes.
        let start = f64::from_le_bytes(input[24..32].try_into().unwrap()) as usize;
        Vec::from_iter(input[start - 1..].chunks(14).map(|step| step[0]))
    };
    assert_eq!(steps("k", 2), [ADD, DECIDE]);
    assert_eq!(steps("k", 0), [DECIDE]);
    assert_eq!(steps("other", 0), [DECIDE, ADD]);
}

#[test]
fn a_full_queue_fails_further_requests_at_once() {
    let mut rig = Rig::connecting();
    let callers = rig.submit_many(None, MAX_QUEUED + 1);
    assert_eq!(callers[MAX_QUEUED - 1].heard(), "waiting");
    assert_eq!(callers[MAX_QUEUED].heard(), "has too many requests waiting for it");
    assert_eq!(rig.effects(), ["log"]);
    assert_eq!(rig.batcher.health(), Ok(()));
}

#[test]
fn a_request_never_overtakes_an_adjustment() {
    let mut rig = Rig::connected();
    rig.adjust(Adjustment::Add);
    assert_eq!(rig.effects(), ["wake thread"]);
    let batch = rig.expect(1);
    rig.submit_from(Some('a'), &rate("k"));
    assert!(rig.take(&RUNTIME).is_none() && rig.take(&THREAD).is_none());

    // The adjustment has not run, so it goes again, still ahead of the request.
    rig.fail(batch, FaultKind::Moved(address(2)));
    assert_eq!((rig.effects(), &rig.batcher.address), (vec!["reconnect".into()], &address(2)));
    rig.update(|batcher| batcher.connect(2, address(2)));
    let batch = rig.expect(2);
    assert!(matches!(batch.operations[..], [Operation::Adjust(_), Operation::Decide(_)]));
    assert_eq!(batch.connection, 2);
}

#[test]
fn a_batch_that_may_have_run_is_never_sent_again() {
    let mut rig = Rig::connected();
    let caller = rig.submit(&rate("k"));
    rig.adjust(Adjustment::Add);
    let batch = rig.expect(2);
    rig.fail(batch, FaultKind::Broken);
    assert_eq!((caller.heard(), rig.batcher.health()), ("failed".into(), Ok(())));
    rig.expect(0);
}

#[test]
fn a_lost_reset_fails_the_checks_that_would_confirm_it() {
    let mut rig = Rig::connected();
    rig.adjust(Adjustment::Reset);
    let batch = rig.expect(1);
    let check = rig.submit(&StoreRequest::new(rate("k").charges, false));
    let charge = rig.submit(&rate("k"));
    rig.fail(batch, FaultKind::Broken);
    assert_eq!([check.heard(), charge.heard()], ["failed", "waiting"]);
    rig.expect(1);
}

#[test]
fn an_unanswered_batch_starts_an_outage_and_a_connection_ends_it() {
    let mut rig = Rig::connected();
    let caller = rig.submit(&rate("k"));
    rig.expect(1);
    rig.effects();
    rig.advance(90);
    assert_eq!(caller.heard(), "waiting");
    let queued = rig.submit(&rate("k"));
    rig.advance(5);
    assert_eq!([caller.heard(), queued.heard()], ["did not answer within 100ms"; 2]);
    assert_eq!(rig.effects(), ["wake thread", "close 1", "log", "reconnect"]);

    assert_eq!(rig.submit(&rate("k")).heard(), "did not answer within 100ms");
    rig.adjust(Adjustment::Add);
    assert!(rig.batcher.health().is_err() && rig.batcher.is_drained());

    rig.update(|batcher| batcher.connect(2, address(1)));
    assert_eq!(rig.submit(&rate("k")).heard(), "waiting");
    rig.expect(1);
}

#[test]
fn requests_wait_for_the_first_connection_until_their_deadline() {
    let mut rig = Rig::connecting();
    let caller = rig.submit(&rate("k"));
    rig.advance(90);
    assert!(caller.heard() == "waiting" && rig.take(&THREAD).is_none());
    rig.advance(5);
    assert!(caller.heard().contains("did not answer") && rig.batcher.health().is_err());
}

#[test]
fn an_error_from_the_server_is_an_outage_only_on_the_current_connection() {
    let mut rig = Rig::connected();
    rig.submit(&rate("k"));
    let old = rig.expect(1);
    rig.update(|batcher| batcher.connect(2, address(1)));
    rig.fail(old, FaultKind::Unavailable);
    assert_eq!(rig.batcher.health(), Ok(()));
    let current = rig.expect(0);
    rig.fail(current, FaultKind::Unavailable);
    assert!(rig.batcher.health().is_err());
}

#[test]
fn a_request_that_times_out_in_the_queue_is_not_sent() {
    let mut rig = Rig::connected();
    rig.submit(&rate("k"));
    rig.advance(100);
    assert_eq!(rig.batcher.health(), Ok(()));
    assert!(rig.take(&THREAD).is_none());
}

#[test]
fn a_slow_server_fails_only_the_overdue_and_their_permits_are_taken_back() {
    let mut rig = Rig::connected();
    rig.submit(&lease("k"));
    let first = rig.expect(1);
    let late = rig.submit(&lease("k"));
    rig.advance(60);
    rig.grant(&first);
    let second = rig.expect(1);
    rig.advance(40);
    assert!(late.heard().contains("did not answer") && rig.batcher.health().is_ok());
    rig.grant(&second);
    assert_eq!(totals(&rig.expect(0)), [1]);
}

#[test]
fn leases_go_one_batch_at_a_time_as_totals() {
    let (mut rig, request) = (Rig::connected(), lease("k"));
    rig.submit_from(Some('a'), &request);
    rig.submit_from(Some('a'), &request);
    let batch = rig.expect(2);
    assert_eq!(totals(&batch), [0]);
    rig.submit(&request);
    assert!(rig.take(&THREAD).is_none());
    rig.grant(&batch);

    let batch = rig.expect(1);
    assert_eq!(totals(&batch), [2]);
    rig.answer(&batch, Availability::OnRelease);
    for left in [1, 0] {
        rig.update(|batcher| batcher.release(&request.charges[0]));
        assert!(!rig.batcher.is_drained());
        let batch = rig.expect(0);
        assert_eq!(totals(&batch), [left]);
        rig.grant(&batch);
    }
    rig.update(Batcher::renew_leases);
    assert!(rig.take(&THREAD).is_none());
}

#[test]
fn held_permits_are_sent_again_on_renewal_failure_and_recovery() {
    let mut rig = Rig::connected();
    rig.submit(&lease("k"));
    let batch = rig.expect(1);
    rig.grant(&batch);
    assert!(rig.take(&THREAD).is_none());

    rig.update(Batcher::renew_leases);
    let renewal = rig.expect(0);
    assert_eq!(totals(&renewal), [1]);
    rig.submit(&rate("k"));
    assert!(rig.take(&THREAD).is_none());
    rig.fail(renewal, FaultKind::Broken);
    let retry = rig.expect(1);
    assert_eq!(totals(&retry), [1]);
    rig.grant(&retry);

    rig.update(|batcher| batcher.go_down(&fault(FaultKind::Unavailable)));
    rig.update(|batcher| batcher.connect(2, address(1)));
    assert_eq!(totals(&rig.expect(0)), [1]);
}

#[test]
fn a_migrating_slot_gets_one_key_a_batch_for_a_while() {
    let mut rig = Rig::connected();
    let pair = request([Limit::fixed(10, HOUR), Limit::bucket(10, HOUR)], "c");
    let _callers = [&rate("a"), &rate("a"), &rate("b"), &pair, &rate("d")].map(|it| rig.submit(it));
    let batch = rig.expect(5);
    rig.fail(batch, FaultKind::TryAgain);
    rig.effects();
    let batches = [2, 1, 1].map(|operations| rig.expect(operations));
    assert!(batches.iter().all(|batch| batch.is_migrating));
    assert_eq!(rig.effects(), ["split"]);
    batches.iter().for_each(|batch| rig.grant(batch));

    rig.advance(250);
    let _callers = ["a", "b"].map(|key| rig.submit(&rate(key)));
    rig.advance(5);
    assert!(!rig.expect(2).is_migrating);
}

#[test]
fn renewals_and_requests_take_turns_while_a_slot_migrates() {
    let mut rig = Rig::connected();
    rig.submit(&rate("k"));
    let batch = rig.expect(1);
    rig.fail(batch, FaultKind::TryAgain);
    for key in ["a", "b"] {
        rig.update(|batcher| batcher.release(&lease(key).charges[0]));
    }
    for (operations, lease_totals) in [(1, 0), (0, 1), (0, 1)] {
        let batch = rig.expect(operations);
        assert_eq!(batch.lease_totals.len(), lease_totals);
        rig.grant(&batch);
    }
}

#[test]
fn a_runtime_takes_its_own_requests_in_two_halves() {
    let mut rig = Rig::connected();
    rig.submit_many(Some('a'), 40);
    assert_eq!(rig.effects(), ["wake a"]);
    assert!(rig.take(&THREAD).is_none() && rig.take(&DriverId::Runtime('b')).is_none());
    assert_eq!([(); 2].map(|()| rig.take(&RUNTIME).unwrap().operations.len()), [20, 20]);
}

#[test]
fn the_thread_takes_a_queue_that_has_several_sources() {
    let mut rig = Rig::connected();
    rig.submit_many(Some('a'), 1);
    rig.submit_many(Some('b'), 1);
    assert_eq!(rig.effects(), ["wake a", "wake thread"]);
    assert!(rig.take(&RUNTIME).is_none());
    rig.expect(2);
}

#[test]
fn the_thread_takes_a_queue_that_has_an_adjustment() {
    let mut rig = Rig::connected();
    rig.submit_many(Some('a'), 1);
    rig.adjust(Adjustment::Add);
    assert!(rig.take(&RUNTIME).is_none());
    rig.expect(2);
}

#[test]
fn the_thread_takes_what_a_blocked_runtime_leaves() {
    let mut rig = Rig::connected();
    rig.submit_many(Some('a'), 1);
    rig.advance(5);
    assert_eq!(rig.effects(), ["wake a"]);
    rig.advance(5);
    assert_eq!(rig.effects(), ["pause a", "wake thread"]);
    rig.expect(1);
}

/// A batch on a runtime that has had no reply for twice the timeout, though heartbeats have.
fn stalled() -> (Rig, Caller, Batch<u8>) {
    let mut rig = Rig::connected();
    let caller = rig.submit_from(Some('a'), &rate("k"));
    let batch = rig.take(&RUNTIME).unwrap();
    for _ in 0..40 {
        rig.advance(5);
        let heartbeat = rig.expect(0);
        rig.grant(&heartbeat);
    }
    let effects = rig.effects();
    assert_eq!(effects.iter().filter(|it| *it == "ping a 1").count(), 1);
    assert!(effects.contains(&"pause a".to_owned()) && caller.heard() == "waiting");
    (rig, caller, batch)
}

#[test]
fn a_stalled_runtime_may_still_read_its_reply() {
    let (mut rig, caller, batch) = stalled();
    rig.grant(&batch);
    assert_eq!(caller.heard(), "ok");
}

#[test]
fn a_runtime_that_has_caught_up_or_stalls_too_long_times_out_without_an_outage() {
    for has_caught_up in [true, false] {
        let (mut rig, caller, batch) = stalled();
        if has_caught_up {
            rig.update(|batcher| batcher.runtime_caught_up(batch.number));
        } else {
            rig.advance(4795);
            assert_eq!(caller.heard(), "waiting");
        }
        rig.advance(5);
        assert!(caller.heard().contains("did not answer") && rig.batcher.health().is_ok());
        assert!(rig.effects().contains(&"close a".to_owned()));
    }
}

#[test]
fn a_runtime_that_ends_fails_its_batches_and_leaves_its_queue_to_the_thread() {
    let mut rig = Rig::connected();
    let sent = rig.submit_from(Some('a'), &rate("k"));
    rig.take(&RUNTIME).unwrap();
    let queued = rig.submit_from(Some('a'), &rate("k"));
    rig.update(|batcher| batcher.abandon(&'a'));
    assert_eq!([sent.heard(), queued.heard()], ["the store dropped the request", "waiting"]);
    rig.expect(1);
}

#[test]
fn a_heartbeat_is_an_empty_batch_that_is_sent_once() {
    let mut rig = Rig::connected();
    rig.update(Batcher::keep_alive);
    assert_eq!(rig.effects(), ["wake thread"]);
    let heartbeat = rig.expect(0);
    rig.grant(&heartbeat);
    assert!(rig.take(&THREAD).is_none());
    assert!(rig.effects().is_empty());
}
