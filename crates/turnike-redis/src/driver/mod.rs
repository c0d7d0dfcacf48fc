//! Runs the batchers: gives them the time, sends their batches and carries out their effects.

mod dispatcher;
mod event_loop;
mod inbox;
mod log;
mod repoll;
mod runtime_connection;
mod send;
mod split;
mod tasks;

pub(crate) use dispatcher::Dispatcher;
pub(crate) use tasks::{drain, start};
