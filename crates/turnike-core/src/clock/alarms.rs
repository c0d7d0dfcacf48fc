//! The alarms that are set on one clock.

use std::sync::Weak;

use super::Nanos;

/// Something that a [`Clock`](super::Clock) calls at a set time.
pub trait Alarm: Send + Sync {
    /// The clock calls this when the alarm is due. By then it is no longer set.
    fn ring(&self);
}

/// The alarms are a plain list with one entry for each owner, because a clock has few owners.
#[derive(Debug, Default)]
pub(super) struct Alarms(Vec<(Nanos, Weak<dyn Alarm>)>);

impl Alarms {
    /// Sets the alarm, and returns whether it now rings sooner than it would have.
    pub(super) fn set(&mut self, at: Nanos, alarm: Weak<dyn Alarm>) -> bool {
        match self.0.iter_mut().find(|(_, other)| other.ptr_eq(&alarm)) {
            Some((set_for, _)) if *set_for <= at => return false,
            Some((set_for, _)) => *set_for = at,
            None => self.0.push((at, alarm)),
        }
        true
    }

    /// Removes the earliest alarm, if it is due by `now`.
    pub(super) fn take_due(&mut self, now: Nanos) -> Option<(Nanos, Weak<dyn Alarm>)> {
        let (index, (at, _)) = self.0.iter().enumerate().min_by_key(|(_, (at, _))| *at)?;
        (*at <= now).then(|| self.0.swap_remove(index))
    }

    /// The time of the earliest alarm whose owner is still there.
    pub(super) fn next(&mut self) -> Option<Nanos> {
        self.0.retain(|(_, alarm)| alarm.strong_count() > 0);
        self.0.iter().map(|(at, _)| *at).min()
    }
}

pub(super) fn ring(alarm: &Weak<dyn Alarm>) {
    if let Some(alarm) = alarm.upgrade() {
        alarm.ring();
    }
}
