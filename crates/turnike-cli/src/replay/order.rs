//! Several logs are merged into one stream of requests in time order.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap},
};

use super::log::{Log, LoggedRequest, Nanos, Reader, SECOND, Summary};
use crate::error::Result;

/// The merge holds each request back until every log has moved `span` past it.
pub(super) struct Merge {
    logs: Vec<Log>,
    reader: Reader,
    span: Nanos,
    /// Unfinished logs are ordered by the time of their last line read. Using the latest time so
    /// far would let one line from the future end all reordering.
    fronts: BinaryHeap<Reverse<(Nanos, usize)>>,
    /// Held requests are grouped by second, in the order that they were read.
    held: BTreeMap<u64, Vec<LoggedRequest>>,
    /// This holds the latest time seen in each log.
    latest: Vec<Nanos>,
    /// No line was further than this behind an earlier line of its log.
    pub(super) disorder: Nanos,
}

impl Merge {
    /// Reads the first request of each log.
    pub(super) fn new(logs: Vec<Log>, reader: Reader, span: Nanos) -> Result<Self> {
        let (count, (fronts, held)) = (logs.len(), Default::default());
        let mut merge =
            Self { logs, reader, span, fronts, held, latest: vec![0; count], disorder: 0 };
        (0..count).try_for_each(|log| merge.read(log))?;
        Ok(merge)
    }

    /// Returns the requests that have been read but not yet handed out.
    pub(super) fn held(&self) -> impl Iterator<Item = &LoggedRequest> {
        self.held.values().flatten()
    }

    /// Returns the requests of the next second that has any, in time order. The sort is stable.
    pub(super) fn next_second(&mut self) -> Result<Option<Vec<LoggedRequest>>> {
        while let Some(&Reverse((front, log))) = self.fronts.peek() {
            let settled = front.saturating_sub(self.span) / SECOND;
            if self.held.first_key_value().is_some_and(|(second, _)| *second < settled) {
                break;
            }
            self.fronts.pop();
            self.read(log)?;
        }
        Ok(self.held.pop_first().map(|(_, mut requests)| {
            requests.sort_by_key(|request| request.time);
            requests
        }))
    }

    fn read(&mut self, log: usize) -> Result {
        if let Some(request) = self.logs[log].next(&mut self.reader)? {
            let latest = &mut self.latest[log];
            *latest = request.time.max(*latest);
            self.disorder = self.disorder.max(*latest - request.time);
            self.fronts.push(Reverse((request.time, log)));
            self.held.entry(request.time / SECOND).or_default().push(request);
        }
        Ok(())
    }

    pub(super) fn finish(self) -> (Vec<Summary>, Reader) {
        (self.logs.into_iter().map(|log| log.summary).collect(), self.reader)
    }
}
