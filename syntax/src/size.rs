//! Sizes in bytes, as users write and read them.

use bytesize::ByteSize;

use crate::is_blank;

/// Reads a number and a unit, in any case. The result is less than `u64::MAX`, which stands for
/// `"auto"` in the code that an attribute generates.
pub fn parse(text: &str) -> Option<u64> {
    let ByteSize(bytes) = text.trim_matches(is_blank).parse().ok()?;
    Some(bytes.min(u64::MAX - 1))
}

/// Whether a budget is `"auto"`, in any case. Any other budget is a size.
pub fn is_auto(text: &str) -> bool {
    text.trim_matches(is_blank).eq_ignore_ascii_case("auto")
}

/// A size in powers of 1,024, such as `1.5 GiB`.
pub fn show(bytes: u64) -> String {
    ByteSize(bytes).display().iec().to_string()
}

/// The first size from `bytes` on that reads back exactly as it is shown.
pub fn round_up(bytes: u64) -> u64 {
    let unit = 1 << (bytes.max(1).ilog2() / 10 * 10);
    // The parser drops a fraction of a byte.
    let tenths = (u128::from(bytes) * 10).div_ceil(unit);
    u64::try_from(tenths * unit / 10).unwrap_or(u64::MAX)
}
