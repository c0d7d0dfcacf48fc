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

thread_local! {
    /// Larger numbers are slices of a chunk, which is used again once they have all been dropped.
    /// Two take turns, since the latest slices of a full chunk are still on their way out.
    static CHUNKS: RefCell<[BytesMut; 2]> = RefCell::default();
}

#[inline]
pub(super) fn header_value(number: u64) -> HeaderValue {
    match usize::try_from(number) {
        Ok(small @ ..SMALL) => {
            let (end, width) = (4 * small + 4, small.checked_ilog10().unwrap_or(0) as usize + 1);
            HeaderValue::from_static(&DIGITS[end - width..end])
        }
        _ => large(number),
    }
}

fn large(number: u64) -> HeaderValue {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(number).as_bytes();
    let bytes = CHUNKS.try_with(|chunks| {
        let [chunk, spare] = &mut *chunks.borrow_mut();
        if chunk.capacity() < digits.len() {
            std::mem::swap(chunk, spare);
            if !chunk.try_reclaim(CHUNK_BYTES) {
                *chunk = BytesMut::with_capacity(CHUNK_BYTES);
            }
        }
        chunk.extend_from_slice(digits);
        chunk.split().freeze()
    });
    bytes
        .ok()
        .and_then(|bytes| HeaderValue::from_maybe_shared(bytes).ok())
        .unwrap_or_else(|| number.into())
}

#[cfg(test)]
mod tests {
    use super::header_value;

    #[test]
    fn every_number_reads_back_also_while_earlier_ones_are_held() {
        let numbers: Vec<u64> = (0..12_000).chain([1_800_000_000, u64::MAX]).collect();
        let values: Vec<_> = numbers.iter().map(|&number| header_value(number)).collect();
        for (number, value) in numbers.iter().zip(values) {
            assert_eq!(value, number.to_string());
        }
    }
}
