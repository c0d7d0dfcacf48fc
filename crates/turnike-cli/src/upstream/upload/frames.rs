//! A frame queue keeps part of a request body in memory.

use std::collections::VecDeque;

use bytes::Bytes;
use http_body::Frame;

use crate::bounds::weights;

#[derive(Debug, Default)]
pub(super) struct FrameQueue {
    frames: VecDeque<Frame<Bytes>>,
    pub(super) bytes: usize,
}

/// Copies a frame, because the original keeps alive the whole read buffer that it came from.
pub(super) fn detached(frame: &Frame<Bytes>) -> Frame<Bytes> {
    match frame.data_ref() {
        Some(data) => Frame::data(Bytes::copy_from_slice(data)),
        None => Frame::trailers(frame.trailers_ref().cloned().unwrap_or_default()),
    }
}

impl FrameQueue {
    pub(super) fn push(&mut self, frame: Frame<Bytes>) {
        self.bytes += frame.data_ref().map_or(0, Bytes::len);
        self.frames.push_back(frame);
    }

    pub(super) fn pop(&mut self) -> Option<Frame<Bytes>> {
        let frame = self.frames.pop_front()?;
        self.bytes -= frame.data_ref().map_or(0, Bytes::len);
        Some(frame)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    pub(super) fn ends_with_trailers(&self) -> bool {
        self.frames.back().is_some_and(Frame::is_trailers)
    }

    pub(super) fn weight(&self) -> usize {
        weights::pieces(self.frames.len(), self.bytes)
    }
}
