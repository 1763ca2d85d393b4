//! Sizes in bytes, as users write and read them.

use bytesize::ByteSize;

pub(crate) fn parse(text: &str) -> Result<u64, String> {
    match text.trim().parse::<ByteSize>() {
        Ok(ByteSize(bytes)) if bytes < u64::MAX => Ok(bytes),
        _ => Err(format!("`{text}` is not a size; write a number and a unit, such as \"512MiB\"")),
    }
}

pub(crate) fn show(bytes: u64) -> String {
    ByteSize(bytes).display().iec().to_string()
}

/// A size that reads back as `bytes` or a little more.
pub(crate) fn show_at_least(bytes: u64) -> String {
    let unit = 1 << (bytes.max(1).ilog2() / 10 * 10);
    let tenths = (u128::from(bytes) * 10).div_ceil(unit);
    show((tenths * unit).div_ceil(10) as u64)
}
