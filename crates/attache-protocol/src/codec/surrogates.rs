//! JSON text in which half of a surrogate pair stands alone.
//!
//! JavaScript and Python both write one when a string was cut inside an emoji. It is no character,
//! so a JSON reader refuses the whole document.

const ESCAPE_BYTES: usize = 6;

/// `json` with each lone half replaced by U+FFFD, or `None` if it has none.
pub fn replace_lone_surrogates(json: &[u8]) -> Option<Vec<u8>> {
    let (mut repaired, mut at) = (None::<Vec<u8>>, 0);
    while let Some(offset) = json.get(at..).and_then(|rest| memchr::memchr(b'\\', rest)) {
        at += offset;
        match (code_unit(json, at), code_unit(json, at + ESCAPE_BYTES)) {
            (Some(0xd800..=0xdbff), Some(0xdc00..=0xdfff)) => at += 2 * ESCAPE_BYTES,
            (Some(0xd800..=0xdfff), _) => {
                let copy = repaired.get_or_insert_with(|| json.to_vec());
                copy[at..at + ESCAPE_BYTES].copy_from_slice(br"\ufffd");
                at += ESCAPE_BYTES;
            }
            // Skip the escaped character, which may be another backslash.
            _ => at += 2,
        }
    }
    repaired
}

/// The value of the `\uXXXX` that starts at `at`.
fn code_unit(json: &[u8], at: usize) -> Option<u32> {
    let digits = json.get(at..at + ESCAPE_BYTES)?.strip_prefix(br"\u")?;
    digits.iter().try_fold(0, |unit, digit| Some(unit * 16 + char::from(*digit).to_digit(16)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_lone_halves_are_replaced() {
        for (json, expected) in [
            (r#""marmalade \ud83d""#, Some("marmalade \u{fffd}")),
            (r#""\uDE00 and on""#, Some("\u{fffd} and on")),
            (r#""\ud83d\ud83d\ude00\ude00""#, Some("\u{fffd}😀\u{fffd}")),
            (r#""\\\ud83d\n""#, Some("\\\u{fffd}\n")),
            (r#""\ud83d\ude00 \u00e9""#, None),
            (r#""\\ud83d""#, None),
            (r#""cut \ud8"#, None),
            (r#""cut \"#, None),
        ] {
            let read = replace_lone_surrogates(json.as_bytes())
                .map(|repaired| serde_json::from_slice::<String>(&repaired).unwrap());
            assert_eq!(read.as_deref(), expected, "{json}");
        }
    }
}
