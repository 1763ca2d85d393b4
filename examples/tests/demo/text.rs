//! Text files as editors save them.

use remat_examples::text;

use crate::harness::Scratch;

const CLEAN: &str = "Café au lait, 灯台 🌊\n\nThe second paragraph.\n";

fn read(bytes: impl AsRef<[u8]>) -> Result<String, String> {
    let scratch = Scratch::new();
    scratch.write("input.txt", bytes);
    text::read(&scratch.path("input.txt")).map_err(|error| error.root_cause().to_string())
}

pub fn utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(to_bytes).collect()
}

#[test]
fn any_line_end_reads_the_same_and_utf16_needs_its_mark() {
    for mark in ["", "\u{feff}"] {
        for line_end in ["\n", "\r\n", "\r"] {
            let saved = format!("{mark}{}", CLEAN.replace('\n', line_end));
            assert_eq!(read(&saved).as_deref(), Ok(CLEAN));
            for order in [u16::to_le_bytes, u16::to_be_bytes] {
                let result = read(utf16(&saved, order));
                if mark.is_empty() {
                    assert!(result.unwrap_err().contains("UTF-16 with a byte-order mark"));
                } else {
                    assert_eq!(result.as_deref(), Ok(CLEAN));
                }
            }
        }
    }
}

#[test]
fn a_legacy_encoding_is_refused_with_its_line() {
    let error = read(b"one\r\ntwo\r\ncaf\xe9 au lait\r\n").unwrap_err();
    assert_eq!(error, "line 3 is not valid UTF-8: save the file as UTF-8");
}

#[test]
fn binary_data_is_refused() {
    let utf32: Vec<u8> =
        "text".chars().flat_map(|letter| u32::from(letter).to_le_bytes()).collect();
    let padded = format!("{}\0", CLEAN.repeat(4)).into_bytes();
    for bytes in [b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x01".to_vec(), utf32, padded] {
        assert!(read(bytes).unwrap_err().contains("not a text file"));
    }
}
