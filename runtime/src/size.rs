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

/// The first size from `bytes` on that reads back exactly as it is shown.
pub(crate) fn round_up(bytes: u64) -> u64 {
    let unit = 1 << (bytes.max(1).ilog2() / 10 * 10);
    // The parser drops a fraction of a byte.
    let tenths = (u128::from(bytes) * 10).div_ceil(unit);
    u64::try_from(tenths * unit / 10).unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rounded_size_reads_back_as_itself() {
        for bytes in (0..4000).chain((1..40_000).map(|step| step * step * step)) {
            let rounded = round_up(bytes);
            assert!((bytes..=bytes + bytes / 10).contains(&rounded), "{bytes}: {rounded}");
            assert_eq!(parse(&show(rounded)), Ok(rounded));
        }
    }
}
