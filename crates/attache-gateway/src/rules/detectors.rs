//! The formats that each detector knows. `docs/detectors.md` says what they miss.
//!
//! Each expression is bounded, or matches as soon as it has read its least length, so that a search
//! takes linear time. `\b` stands for an ASCII word boundary, which keeps the fast engines in use.

use std::borrow::Cow;
use std::sync::{Arc, LazyLock};

use regex::bytes::{Captures, Regex};

use super::matcher::{Confirm, Matcher};
use crate::settings::Detector;

const TOKENS: &str = r"(?x)\b(?:
    (?:AKIA|ASIA)[A-Z0-9]{16}\b                           # AWS access key id
  | gh[pousr]_[A-Za-z0-9]{36,} | github_pat_[A-Za-z0-9_]{40,}
  | glpat-[A-Za-z0-9_-]{20,}
  | xox[abeprs]-[0-9][A-Za-z0-9-]{18,}                    # Slack
  | https://hooks\.slack\.com/services/[A-Za-z0-9/]{40,}
  | [sr]k_(?:live|test)_[A-Za-z0-9]{20,}                  # Stripe
  | AIza[A-Za-z0-9_-]{35}                                 # Google
  | sk-(?:proj|svcacct|admin|ant)-[A-Za-z0-9_-]{40,} | sk-[A-Za-z0-9]{32,}
  | npm_[A-Za-z0-9]{36,} | pypi-AgE[A-Za-z0-9_-]{50,} | hf_[A-Za-z0-9]{34,}
  | SG\.[A-Za-z0-9_-]{22}\.[A-Za-z0-9_-]{43}              # SendGrid
  | at[kos]_[0-9a-f]{48,}                                 # attache
)";
const JWT: &str = r"\beyJ[A-Za-z0-9_-]{8,}\.eyJ[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]{16,}";
/// Its line breaks may be written as `\n`, as in a JSON file. The end may have been cut off.
const PRIVATE_KEY: &str = r"(?x)-----BEGIN\ [A-Z\ ]{0,16}PRIVATE\ KEY(?:\ BLOCK)?-----
    (?: (?:[[:space:]]|\\[rn]){0,32} (?: [A-Za-z0-9+/=]{16,} | (?:Proc-Type|DEK-Info|Version|Comment):\ [\ -\[\]-~]{1,80} ) )+
    (?: (?:[A-Za-z0-9+/=[:space:]]|\\[rn]){0,48} -----END\ [A-Z\ ]{1,40}----- )?";
const PASSWORD_IN_URL: &str = r"(?x)\b(?:https?|ftp|postgres(?:ql)?|mysql|mongodb(?:\+srv)?|rediss?|amqps?)://
    [A-Za-z0-9._%+~-]{0,64} : [!-~&&[^/@\x22'<>{}]]{4,128} @";
const CARD_NUMBER: &str = r"(?x)\b(?:
    [2-6][0-9]{12,18}
  | [2-6][0-9]{3} (?:[\ \xA0-][0-9]{4}){3} (?:[\ \xA0-][0-9]{3})?
  | 3[0-9]{3} [\ \xA0-][0-9]{6} [\ \xA0-][0-9]{4,5}
)\b";
const EMAIL: &str = r"(?x)[A-Za-z0-9\xC0-\u024F_%+] [A-Za-z0-9\xC0-\u024F._%+-]{0,63}
    @ (?:[A-Za-z0-9\xC0-\u024F-]{1,63}\.){1,6} [A-Za-z]{2,24}";
const IBAN: &str = r"\b[A-Z]{2}[0-9]{2}(?:[ \xA0]?[A-Z0-9]){11,29}\b";

/// Each country of the IBAN registry, with the length of its numbers.
const IBAN_LENGTHS: &str = "AD24 AE23 AL28 AT20 AZ28 BA20 BE16 BG22 BH22 BI27 BR29 BY28 CH21 CR22 \
    CY28 CZ24 DE22 DJ27 DK18 DO28 EE20 EG29 ES24 FI18 FK18 FO18 FR27 GB22 GE22 GI23 GL18 GR27 GT28 \
    HN28 HR21 HU28 IE22 IL23 IQ23 IS26 IT27 JO30 KW30 KZ20 LB28 LC32 LI21 LT20 LU20 LV21 LY25 MC27 \
    MD24 ME22 MK19 MN20 MR27 MT31 MU30 NI28 NL18 NO15 OM23 PK24 PL28 PS29 PT25 QA29 RO24 RS22 RU33 \
    SA24 SC31 SD18 SE24 SI19 SK24 SM27 SO23 ST25 SV28 TL23 TN24 TR26 UA29 VA22 VG24 XK20 YE30";

pub(super) fn matchers_of(detector: Detector) -> &'static [Arc<Matcher>] {
    type Matchers = LazyLock<Vec<Arc<Matcher>>>;
    static SECRETS: Matchers = LazyLock::new(|| {
        [TOKENS, JWT, PRIVATE_KEY, PASSWORD_IN_URL]
            .map(|it| build(it, |_, all| Some(all.len())))
            .into()
    });
    static CARD_NUMBERS: Matchers = LazyLock::new(|| vec![build(CARD_NUMBER, card_number)]);
    static EMAILS: Matchers = LazyLock::new(|| vec![build(EMAIL, email)]);
    static IBANS: Matchers = LazyLock::new(|| vec![build(IBAN, iban)]);
    match detector {
        Detector::Secret => &SECRETS,
        Detector::CardNumber => &CARD_NUMBERS,
        Detector::Email => &EMAILS,
        Detector::Iban => &IBANS,
    }
}

fn build(pattern: &str, confirm: Confirm) -> Arc<Matcher> {
    let matcher = Matcher::new(&pattern.replace(r"\b", r"(?-u:\b)"), confirm);
    Arc::new(matcher.expect("the detectors' expressions are valid"))
}

/// Text often holds JSON, where the letter of an escape such as `\n` would pass for part of the next
/// word. Each escape becomes spaces, or letters if it stands for one, so that offsets stay.
pub(super) fn without_escapes(text: &[u8]) -> Cow<'_, [u8]> {
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\\(?:[\\nrt]|u(?:00[c-fC-F]|01[[:xdigit:]])([[:xdigit:]])|u[[:xdigit:]]{4})")
            .expect("the expression is valid")
    });
    let filler =
        |it: &Captures<'_>| vec![if it.get(1).is_some() { b'x' } else { b' ' }; it[0].len()];
    ESCAPE.replace_all(text, filler)
}

/// Where a match ends that was whole before `next_part`, and has only taken that part's first word.
pub(super) fn end_before_next_word(
    matcher: &Matcher,
    found: &[u8],
    next_part: usize,
) -> Option<usize> {
    let end = matcher.find(&found[..next_part], 0).next().filter(|own| own.start == 0)?.end;
    let (whole, rest) = found.split_at(end);
    let begins_sentence = matches!(
        rest.strip_prefix(b".").unwrap_or(rest),
        [b'A'..=b'Z', others @ ..] if others.iter().all(u8::is_ascii_lowercase)
    );
    let follows_domain = rest.iter().all(u8::is_ascii_alphabetic)
        && [b".com", b".org", b".net", b".edu", b".gov"].iter().any(|it| whole.ends_with(*it));
    (begins_sentence || follows_domain).then_some(end)
}

/// The letters and digits of a candidate, each with the length of the candidate up to it.
fn symbols(found: &[u8]) -> Vec<(u32, usize)> {
    let value = |(byte, end): (&u8, usize)| Some((char::from(*byte).to_digit(36)?, end));
    found.iter().zip(1..).filter_map(value).collect()
}

fn card_number(before: &[u8], found: &[u8]) -> Option<usize> {
    if matches!(before, [.., b'0'..=b'9', b'.']) {
        return None;
    }
    let digits = symbols(found);
    // A last group of three may be the security code after a number of sixteen.
    let shorter = digits.get(..16).filter(|_| digits.len() == 19 && found.len() > 19);
    let number =
        [&digits[..]].into_iter().chain(shorter).find(|it| is_issued(it) && passes_luhn(it))?;
    number.last().map(|(_, end)| *end)
}

/// Whether a card network gives out numbers with this start and length.
fn is_issued(digits: &[(u32, usize)]) -> bool {
    let start = digits.iter().take(4).fold(0, |start, (digit, _)| start * 10 + digit);
    match (start, digits.len()) {
        (4000..=4999, length) => matches!(length, 13 | 16 | 19),
        (2221..=2720 | 5100..=5599, length) => length == 16,
        (3400..=3499 | 3700..=3799, length) => length == 15,
        (3000..=3059 | 3600..=3699 | 3800..=3999, length) => matches!(length, 14 | 16),
        (2200..=2204 | 3528..=3589 | 5000..=5099 | 5600..=6999, length) => {
            matches!(length, 16 | 19)
        }
        _ => false,
    }
}

fn passes_luhn(digits: &[(u32, usize)]) -> bool {
    let weighted = digits.iter().rev().zip([1, 2].into_iter().cycle());
    let products = weighted.map(|((digit, _), weight)| digit * weight);
    products.map(|product| product / 10 + product % 10).sum::<u32>().is_multiple_of(10)
}

/// Images for dense screens are named like addresses, as in `logo@2x.png`.
fn email(_: &[u8], found: &[u8]) -> Option<usize> {
    let endings = [".png", ".jpg", ".jpeg", ".gif", ".svg", ".webp"];
    endings.iter().all(|ending| !found.ends_with(ending.as_bytes())).then_some(found.len())
}

fn iban(_: &[u8], found: &[u8]) -> Option<usize> {
    let country =
        IBAN_LENGTHS.split(' ').find(|known| known.as_bytes().starts_with(&found[..2]))?;
    let symbols = symbols(found);
    let number = symbols.get(..country[2..].parse().ok()?)?;
    let end = number.last()?.1;
    let append = |rest: u32, (value, _): &(u32, usize)| {
        (rest * if *value < 10 { 10 } else { 100 } + value) % 97
    };
    let is_valid = number[4..].iter().chain(&number[..4]).fold(0, append) == 1;
    (is_valid && !found.get(end).is_some_and(u8::is_ascii_alphanumeric)).then_some(end)
}

#[cfg(test)]
mod tests {
    use super::*;

    const DETECTORS: [Detector; 4] =
        [Detector::Secret, Detector::CardNumber, Detector::Email, Detector::Iban];

    /// `{12x}` stands for twelve random characters, so that the file holds nothing like a real secret.
    fn expand(line: &str, random: &mut fastrand::Rng) -> String {
        let fill = |found: &regex::Captures<'_>| {
            let one = |_| match &found[2] {
                "x" => random.alphanumeric(),
                "X" => random.uppercase(),
                "h" => random.digit(16),
                _ => random.digit(10),
            };
            String::from_iter((0..found[1].parse().unwrap()).map(one))
        };
        regex::Regex::new(r"\{([0-9]*)([xXhd])\}")
            .unwrap()
            .replace_all(line, fill)
            .replace('⏎', "\n")
    }

    /// Whether each byte is in a match.
    fn covered(detector: Detector, text: &str) -> Vec<bool> {
        let mut covered = vec![false; text.len()];
        for matcher in matchers_of(detector) {
            matcher.find(text.as_bytes(), 0).for_each(|range| covered[range].fill(true));
        }
        covered
    }

    #[test]
    fn the_manual_gives_the_misses_and_false_alarms_on_the_test_set() {
        let (mut random, mut rows) = (fastrand::Rng::with_seed(16), String::new());
        let sections = include_str!("../../tests/detector-samples.txt").split("\n# ").skip(1);
        for (detector, section) in DETECTORS.into_iter().zip(sections) {
            let (name, lines) = section.split_once('\n').unwrap();
            let [mut marked, mut missed, mut harmless, mut alarms] = [0; 4];
            for line in lines.lines().filter(|line| !line.is_empty()) {
                let line = expand(line, &mut random);
                let found = covered(detector, &line.replace(['«', '»'], ""));
                let is_wrong = match line.split(['«', '»']).collect::<Vec<_>>()[..] {
                    [before, it, _] => found[before.len()..][..it.len()].contains(&false),
                    _ => found.contains(&true),
                };
                let (all, wrong) = if line.contains('«') {
                    (&mut marked, &mut missed)
                } else {
                    (&mut harmless, &mut alarms)
                };
                (*all, *wrong) = (*all + 1, *wrong + usize::from(is_wrong));
                if is_wrong {
                    println!("{line}");
                }
            }
            rows += &format!("| `{name}` | {missed} of {marked} | {alarms} of {harmless} |\n");
        }
        let numbers = (0..10_000).map(|_| random.u64(10_u64.pow(15)..10_u64.pow(16)).to_string());
        let alarms = numbers.filter(|it| covered(Detector::CardNumber, it)[0]).count();
        let by_chance = format!("{alarms} of 10,000 random numbers");
        let manual = std::fs::read_to_string(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/../../docs/detectors.md"
        ))
        .unwrap();
        assert!(manual.contains(&rows) && manual.contains(&by_chance), "{rows}{by_chance}");
    }
}
