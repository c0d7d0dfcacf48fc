//! The report is formatted here as text for a terminal.

use std::fmt::{self, Display, Formatter};

use jiff::Timestamp;

use super::report::{LimitReport, PolicyReport, RefusedClientReport, ReplayReport, TrafficReport};
use crate::terminal;

const MOST_REFUSED: usize = 5;

impl Display for ReplayReport {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let requests = counted(self.all.counts.requests, "request");
        let clients = counted(self.all.clients, "client");
        let (first, last) = (time(self.first_request), time(self.last_request));
        writeln!(f, "{requests} from {clients}, {first} to {last} UTC")?;
        outcomes(f, &self.all)?;
        if self.unlimited > 0 {
            writeln!(f, "  {} under no limit", counted(self.unlimited, "request"))?;
        }
        for policy in &self.policies {
            write!(f, "\n{policy}")?;
        }
        if self.skipped_lines > 0 {
            writeln!(f, "\nSkipped {}", counted(self.skipped_lines, "unreadable line"))?;
            self.first_skipped.iter().try_for_each(|line| writeln!(f, "  {line}"))?;
        }
        if !self.notes.is_empty() {
            writeln!(f, "\nNotes")?;
            self.notes.iter().try_for_each(|note| writeln!(f, "  - {}", terminal::safe(note)))?;
        }
        Ok(())
    }
}

impl Display for PolicyReport {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (name, requests) = (terminal::safe(&self.name), self.outcomes.counts.requests);
        if requests == 0 {
            return writeln!(f, "Policy {name}: limited no request");
        }
        writeln!(f, "Policy {name}: {}", counted(requests, "request"))?;
        outcomes(f, &self.outcomes)?;
        self.limits.iter().try_for_each(|limit| limit.fmt(f))?;
        most_refused(f, &self.outcomes.most_refused)
    }
}

impl Display for LimitReport {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "  {}: ", terminal::safe(&self.limit))?;
        let Some(peaks) = &self.peaks else {
            return writeln!(f, "{}", if self.is_judged { "no requests" } else { "not judged" });
        };
        let (noun, setting) = (if self.is_per_client { "client" } else { "budget" }, self.setting);
        write!(f, "{} of {} went over", number(peaks.over), counted(peaks.budgets, noun))?;
        if let Some(refused) = self.shadow_refused {
            write!(f, ", and it would have refused {}", counted(refused, "request"))?;
        }
        let [p99, p99_9, max] = [peaks.p99, peaks.p99_9, peaks.max].map(number);
        if peaks.budgets == 1 {
            return writeln!(f, "\n    smallest {setting} that leaves it untouched: {max}");
        }
        writeln!(
            f,
            "\n    smallest {setting} that leaves 99% of {noun}s untouched: {p99}; \
             99.9%: {p99_9}; all: {max}"
        )
    }
}

fn outcomes(f: &mut Formatter<'_>, outcomes: &TrafficReport) -> fmt::Result {
    let TrafficReport { counts, clients, clients_affected, clients_refused, .. } = *outcomes;
    let [admitted, queued, refused] = [counts.admitted, counts.queued, counts.refused].map(number);
    let refused_share = share(counts.refused, counts.requests);
    write!(f, "  {admitted} admitted, {queued} queued, {refused} refused ({refused_share})")?;
    match counts.requests - counts.admitted - counts.refused {
        0 => writeln!(f)?,
        others => writeln!(f, ", {} refused by other policies", number(others))?,
    }
    let (affected, all) = (number(clients_affected), counted(clients, "client"));
    write!(f, "  {affected} of {all} affected ({})", share(clients_affected, clients))?;
    match clients_affected - clients_refused {
        0 => writeln!(f),
        waited => {
            writeln!(f, ": {} refused, {} only queued", number(clients_refused), number(waited))
        }
    }
}

fn most_refused(f: &mut Formatter<'_>, clients: &[RefusedClientReport]) -> fmt::Result {
    let clients = &clients[..clients.len().min(MOST_REFUSED)];
    let Some(width) = clients.iter().map(|it| it.client.len() + 2).max() else { return Ok(()) };
    let width = width.max("most refused".len());
    writeln!(f, "  {:width$} {:>9} {:>9}  first refusal", "most refused", "refused", "requests")?;
    for it in clients {
        let (refused, requests) = (number(it.refused), number(it.requests));
        let (at, request) = (time(it.first_refused_at), &it.first_refused_request);
        let client = format!("  {}", it.client);
        writeln!(f, "  {client:width$} {refused:>9} {requests:>9}  {at}  {request}")?;
    }
    Ok(())
}

fn time(time: Timestamp) -> impl Display {
    time.strftime("%F %T")
}

/// Formats a number with separators, as in `12,345`.
fn number(value: u64) -> String {
    match value {
        ..1000 => value.to_string(),
        _ => format!("{},{:03}", number(value / 1000), value % 1000),
    }
}

/// Formats a count with its noun, as in `1 line` or `2 lines`.
pub(super) fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { "s" })
}

/// Formats a percentage that reads 0 only for none, and 100 only for all.
pub(super) fn share(part: u64, whole: u64) -> String {
    match part as f64 * 100.0 / whole as f64 {
        _ if part == 0 => "0%".to_owned(),
        _ if part == whole => "100%".to_owned(),
        ..0.1 => "<0.1%".to_owned(),
        percent => format!("{:.1}%", percent.min(99.9)),
    }
}
