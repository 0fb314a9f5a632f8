//! Shortens serde's message for an unknown key, which lists every right one.

/// A list this short is more help than a guess.
const SHORT_LIST: usize = 8;
const LEAST_LIKENESS: f64 = 0.75;

/// Any other message comes back as it is.
pub(crate) fn with_nearest_key(message: &str) -> String {
    let Some((start, list)) =
        message.split_once("`, expected ").filter(|it| it.0.contains("unknown field `"))
    else {
        return message.into();
    };
    let given = start.rsplit('`').next().unwrap_or_default();
    let known = Vec::from_iter(list.split('`').skip(1).step_by(2));
    let letters = |key: &str| format!("{key:.64}").replace(['-', '_'], "").to_lowercase();
    // Of two spellings of one key, the one in the style of the misspelt key wins.
    let has_capitals = |key: &str| key.contains(char::is_uppercase);
    let likeness = |key: &&str| {
        let (given_letters, letters) = (letters(given), letters(key));
        let near = strsim::jaro_winkler(&given_letters, &letters);
        let edits = strsim::normalized_damerau_levenshtein(&given_letters, &letters);
        (near * 2.0 + edits) / 3.0
            + if has_capitals(key) == has_capitals(given) { 0.001 } else { 0.0 }
    };
    match known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(nearest) if likeness(nearest) >= LEAST_LIKENESS => {
            format!("{start}`; did you mean `{nearest}`?")
        }
        _ if known.len() <= SHORT_LIST => message.into(),
        _ => format!("{start}`; the keys are named like the flags, which --help lists"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::Settings;

    #[test]
    fn a_misspelt_key_gets_the_nearest_right_one() {
        for (written, end) in [
            ("lisen = 'a'", "did you mean `listen`?"),
            ("public_url = 'a'", "did you mean `public-url`?"),
            ("[agents.a]\nberer = 'a'", "did you mean `bearer`?"),
            ("[agents.a]\nforward_auth = true", "did you mean `forward-auth`?"),
            ("[keys.a]\nagent = ['a']", "did you mean `agents`?"),
            ("[agents.a]\nzzz = 1", "which --help lists"),
        ] {
            let message =
                with_nearest_key(toml::from_str::<Settings>(written).err().unwrap().message());
            assert!(message.ends_with(end) && message.len() < 100, "{message}");
        }
    }
}
