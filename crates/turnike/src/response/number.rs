//! Numbers as header values, without an allocation for each.

use std::cell::RefCell;

use bytes::BytesMut;
use http::{HeaderMap, HeaderName, HeaderValue};

const SMALL: usize = 10_000;

/// `0000` to `9999`, end to end.
static DIGITS: &str = {
    static BYTES: [u8; 4 * SMALL] = {
        let mut bytes = [0; 4 * SMALL];
        let mut index = 0;
        while index < bytes.len() {
            bytes[index] = b'0' + (index / 4 / 10_usize.pow(3 - index as u32 % 4) % 10) as u8;
            index += 1;
        }
        bytes
    };
    match str::from_utf8(&BYTES) {
        Ok(digits) => digits,
        Err(_) => unreachable!(),
    }
};

const CHUNK_BYTES: usize = 2048;

/// How many recent values a thread caches, which is enough for a minute of reset times.
const RECENT: usize = 64;

const ZERO: (u64, HeaderValue) = (0, HeaderValue::from_static("0"));

thread_local! {
    static LARGE: RefCell<Large> = RefCell::new(Large { chunks: [new_chunk(), new_chunk()], recent: [ZERO; RECENT] });
}

/// A thread's storage for numbers from 10,000 up. Each is a slice of a chunk, which is reused once
/// all of its slices are dropped.
struct Large {
    /// The two chunks alternate, since the latest slices of a full chunk are still in use by
    /// responses.
    chunks: [BytesMut; 2],
    recent: [(u64, HeaderValue); RECENT],
}

/// Whether a number is worth keeping as text.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reuse {
    /// The number will be sent again soon.
    Likely,
    /// The number differs from response to response.
    Unlikely,
}

/// Appends a header. It is left out if the map is full.
///
/// Each value is made where it is appended, because moving a value that was just written stalls the
/// processor.
#[inline]
pub(super) fn append(headers: &mut HeaderMap, name: HeaderName, number: u64, reuse: Reuse) {
    let value = match number {
        ..10 => small::<1>(number),
        10..100 => small::<2>(number),
        100..1000 => small::<3>(number),
        1000..10_000 => small::<4>(number),
        _ => return append_large(headers, name, number, reuse),
    };
    let _ = headers.try_append(name, value);
}

#[inline]
fn append_large(headers: &mut HeaderMap, name: HeaderName, number: u64, reuse: Reuse) {
    // A thread that is ending has no chunks, so its values allocate.
    if LARGE.try_with(|_| ()).is_err() {
        return drop(headers.try_append(name, number.into()));
    }
    let _ = LARGE.with_borrow_mut(|large| match reuse {
        Reuse::Likely => headers.try_append(name, large.remembered(number).clone()),
        Reuse::Unlikely => headers.try_append(name, large.write(number)),
    });
}

/// The header value of a number with `WIDTH` digits. The constant width lets the compiler validate
/// it without a loop.
#[inline]
fn small<const WIDTH: usize>(number: u64) -> HeaderValue {
    let end = 4 * number as usize + 4;
    HeaderValue::from_static(&DIGITS[end - WIDTH..end])
}

impl Large {
    #[inline]
    fn remembered(&mut self, number: u64) -> &HeaderValue {
        let place = number as usize % RECENT;
        if self.recent[place].0 != number {
            self.remember(place, number);
        }
        &self.recent[place].1
    }

    #[cold]
    fn remember(&mut self, place: usize, number: u64) {
        self.recent[place] = (number, self.write(number));
    }

    #[inline]
    fn write(&mut self, number: u64) -> HeaderValue {
        let mut buffer = itoa::Buffer::new();
        let digits = buffer.format(number).as_bytes();
        let [chunk, spare] = &mut self.chunks;
        if chunk.capacity() < digits.len() {
            self.recent.fill(ZERO);
            std::mem::swap(chunk, spare);
            if !chunk.try_reclaim(CHUNK_BYTES) {
                *chunk = new_chunk();
            }
        }
        chunk.extend_from_slice(digits);
        HeaderValue::from_maybe_shared(chunk.split().freeze()).unwrap_or_else(|_| number.into())
    }
}

fn new_chunk() -> BytesMut {
    let mut chunk = BytesMut::with_capacity(CHUNK_BYTES);
    // The first split allocates a reference count, so it is made here and not for a response.
    drop(chunk.split());
    chunk
}

#[cfg(test)]
mod tests {
    use http::{HeaderMap, header::AGE};

    use super::{Reuse, append};

    #[test]
    fn every_number_reads_back_also_while_earlier_ones_are_held() {
        let numbers: Vec<u64> = (0..12_000).chain([1_800_000_000, u64::MAX]).collect();
        let written = |&number| {
            let mut headers = HeaderMap::new();
            for reuse in [Reuse::Likely, Reuse::Unlikely, Reuse::Likely] {
                append(&mut headers, AGE, number, reuse);
            }
            headers
        };
        let maps: Vec<_> = numbers.iter().map(written).collect();
        for (number, headers) in numbers.iter().zip(maps) {
            let text = number.to_string();
            assert_eq!(headers.values().collect::<Vec<_>>(), [&text; 3]);
        }
    }
}
