//! The IR's error, and the wording that all crates share for a misspelt name.

/// Why a program is invalid, or why an action on it is not legal.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub String);

/// A result with the IR's error.
pub type Result<T> = std::result::Result<T, Error>;

/// Returns an [`Error`] with a formatted message.
#[macro_export]
macro_rules! bail {
    ($($message:tt)*) => { return Err($crate::Error(format!($($message)*)).into()) };
}

/// Returns an [`Error`] with a formatted message unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => {
        if !$condition {
            $crate::bail!($($message)*);
        }
    };
}

/// The end of a message about an unknown name: the nearest known one, or nothing if none is near.
pub fn suggestion<'a>(unknown: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let scored = known.into_iter().map(|name| (strsim::normalized_damerau_levenshtein(unknown, name), name));
    let nearest = scored.filter(|(score, _)| *score >= 0.4).max_by(|a, b| a.0.total_cmp(&b.0).then(b.1.cmp(a.1)));
    nearest.map_or_else(String::new, |(_, name)| format!("; did you mean `{name}`?"))
}
