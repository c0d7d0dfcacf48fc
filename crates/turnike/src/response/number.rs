//! Numbers as header values, without an allocation for each.

use std::cell::RefCell;

use bytes::BytesMut;
use http::HeaderValue;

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

/// Enough for a minute's worth of reset times.
const RECENT: usize = 64;

thread_local! {
    static LARGE: RefCell<Large> = RefCell::new(Large { chunks: [new_chunk(), new_chunk()], recent: [const { None }; RECENT] });
}

/// Larger numbers are slices of a chunk, which is used again once they have all been dropped.
struct Large {
    /// Two take turns, since the latest slices of a full chunk are still on their way out.
    chunks: [BytesMut; 2],
    recent: [Option<(u64, HeaderValue)>; RECENT],
}

/// For a number that is likely to be sent again soon.
#[inline(always)]
pub(super) fn header_value(number: u64) -> HeaderValue {
    value(number, Large::remembered)
}

/// For one that differs from response to response.
#[inline(always)]
pub(super) fn passing_value(number: u64) -> HeaderValue {
    value(number, Large::write)
}

#[inline(always)]
fn value(number: u64, large: impl FnOnce(&mut Large, u64) -> HeaderValue) -> HeaderValue {
    match number {
        ..10 => small::<1>(number),
        10..100 => small::<2>(number),
        100..1000 => small::<3>(number),
        1000..10_000 => small::<4>(number),
        _ => LARGE
            .try_with(|it| large(&mut it.borrow_mut(), number))
            .unwrap_or_else(|_| number.into()),
    }
}

/// With a known width, checking the digits takes no loop.
#[inline(always)]
fn small<const WIDTH: usize>(number: u64) -> HeaderValue {
    let end = 4 * number as usize + 4;
    HeaderValue::from_static(&DIGITS[end - WIDTH..end])
}

impl Large {
    #[inline(always)]
    fn remembered(&mut self, number: u64) -> HeaderValue {
        match &self.recent[number as usize % RECENT] {
            Some((known, value)) if *known == number => value.clone(),
            _ => {
                let value = self.write(number);
                self.recent[number as usize % RECENT] = Some((number, value.clone()));
                value
            }
        }
    }

    #[inline(never)]
    fn write(&mut self, number: u64) -> HeaderValue {
        let mut buffer = itoa::Buffer::new();
        let digits = buffer.format(number).as_bytes();
        let [chunk, spare] = &mut self.chunks;
        if chunk.capacity() < digits.len() {
            self.recent.fill(None);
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
    // The first split allocates a reference count.
    drop(chunk.split());
    chunk
}

#[cfg(test)]
mod tests {
    use super::{header_value, passing_value};

    #[test]
    fn every_number_reads_back_also_while_earlier_ones_are_held() {
        let numbers: Vec<u64> = (0..12_000).chain([1_800_000_000, u64::MAX]).collect();
        let values: Vec<_> =
            numbers.iter().map(|&number| [header_value(number), passing_value(number)]).collect();
        for (number, value) in numbers.iter().zip(values) {
            assert_eq!(value, [number.to_string(), number.to_string()]);
        }
    }
}
