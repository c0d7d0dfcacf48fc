//! The system clock: the operating system's time, and the thread that rings alarms.

use std::{
    sync::{Arc, Weak},
    thread,
    time::Duration,
};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::{
    Alarm, Nanos,
    alarms::{Alarms, ring},
    os::Ticks,
};

/// The thread checks this often whether the alarms' owners are gone, and stays this long without
/// an alarm, so that a busy queue does not start a thread for each waiter.
const LINGER: Duration = Duration::from_secs(5);

#[derive(Debug, Default)]
pub(super) struct SystemClock {
    pub(super) ticks: Ticks,
    timer: Mutex<Timer>,
    changed: Condvar,
}

#[derive(Debug, Default)]
struct Timer {
    alarms: Alarms,
    is_running: bool,
}

impl SystemClock {
    pub(super) fn set_alarm(self: &Arc<Self>, at: Nanos, alarm: Weak<dyn Alarm>) {
        let mut timer = self.timer.lock();
        if timer.alarms.set(at, alarm) {
            self.changed.notify_one();
        }
        if !timer.is_running {
            let clock = Arc::clone(self);
            match thread::Builder::new().name("turnike-timer".into()).spawn(move || clock.run()) {
                Ok(_) => timer.is_running = true,
                Err(error) => tracing::error!(%error, "cannot start the timer thread for waiters"),
            }
        }
    }

    fn run(&self) {
        let mut timer = self.timer.lock();
        loop {
            let now = self.ticks.precise();
            if let Some((_, alarm)) = timer.alarms.take_due(now) {
                MutexGuard::unlocked(&mut timer, || ring(&alarm));
                continue;
            }
            let next = timer.alarms.next();
            let sleep = next.map_or(LINGER, |at| Duration::from_nanos(at - now).min(LINGER));
            self.changed.wait_for(&mut timer, sleep);
            if next.is_none() && timer.alarms.next().is_none() {
                timer.is_running = false;
                return;
            }
        }
    }
}
