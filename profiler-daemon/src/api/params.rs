//! A request's parameters as text, whichever protocol brought them.

use super::error::ApiError;

/// Characters of a client's text that an error repeats.
const LONGEST_QUOTE: usize = 60;

/// Names and values. A route takes those that it knows; any that remain are mistakes.
#[derive(Clone, Default, PartialEq)]
pub struct Params {
    pairs: Vec<(String, String)>,
    known: Vec<&'static str>,
}

impl Params {
    /// Decodes the part of a URL after the `?`.
    pub fn from_query(query: &str) -> Self {
        let pairs = form_urlencoded::parse(query.as_bytes())
            .map(|(name, value)| (name.trim().to_ascii_lowercase(), value.into_owned()))
            .collect();
        Self { pairs, known: Vec::new() }
    }

    /// Adds a parameter, once for each of its values.
    pub fn with(mut self, name: &str, values: impl IntoIterator<Item = impl ToString>) -> Self {
        self.pairs.extend(values.into_iter().map(|value| (name.to_owned(), value.to_string())));
        self
    }

    /// Adds all of `other`, each with `prefix` before its name.
    pub fn with_all(mut self, prefix: &str, other: Self) -> Self {
        self.pairs.extend(other.pairs.into_iter().map(|(name, value)| (format!("{prefix}{name}"), value)));
        self
    }

    /// The last value of a parameter, as it was written.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.pairs.iter().rfind(|(given, _)| given == name).map(|(_, value)| &**value)
    }

    /// Each name with its value.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.pairs.iter().map(|(name, value)| (&**name, &**value))
    }

    /// Keeps those whose name and value pass `test`.
    pub fn retaining(mut self, test: impl Fn(&str, &str) -> bool) -> Self {
        self.pairs.retain(|(name, value)| test(name, value));
        self
    }

    /// Takes out those whose names begin with `prefix`, without that.
    pub(super) fn split_off(&mut self, prefix: &str) -> Self {
        let pairs = self.pairs.extract_if(.., |(name, _)| name.starts_with(prefix));
        Self {
            pairs: pairs.map(|(name, value)| (name[prefix.len()..].to_owned(), value)).collect(),
            known: Vec::new(),
        }
    }

    /// The parameters as a URL would have them.
    pub fn to_query(&self) -> String {
        form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.pairs).finish()
    }

    /// Reads a parameter with `parse`, whose error says what is accepted.
    ///
    /// It may be repeated with the same meaning, as scrapers that append `seconds` do.
    pub(super) fn take<T: PartialEq>(
        &mut self,
        name: &'static str,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Option<T>, ApiError> {
        self.known.push(name);
        let mut first = None;
        for (_, text) in self.pairs.extract_if(.., |(given, _)| given == name) {
            let value = parse(text.trim()).map_err(|expected| refusal(name, &text, &expected))?;
            match &first {
                None => first = Some((value, text)),
                Some((same, _)) if *same == value => {}
                Some((_, other)) => {
                    let (other, text) = (quote(other), quote(&text));
                    return Err(ApiError::invalid(format!(
                        "`{name}` is both {other} and {text}: give one value"
                    )));
                }
            }
        }
        Ok(first.map(|(value, _)| value))
    }

    /// Reads every value of a parameter that may have many.
    pub(super) fn take_all<T>(
        &mut self,
        name: &'static str,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Vec<T>, ApiError> {
        self.known.push(name);
        let texts = self.pairs.extract_if(.., |(given, _)| given == name);
        texts
            .map(|(_, text)| parse(text.trim()).map_err(|expected| refusal(name, &text, &expected)))
            .collect()
    }

    /// Refuses any parameter that was not taken.
    pub(super) fn finish(self) -> Result<(), ApiError> {
        let Some((name, _)) = self.pairs.first() else { return Ok(()) };
        Err(ApiError::invalid(format!(
            "unknown parameter {}: expected {}",
            quote(name),
            self.known.join(", ")
        )))
    }
}

fn refusal(name: &str, text: &str, expected: &str) -> ApiError {
    ApiError::invalid(format!("`{name}` cannot be {}: {expected}", quote(text)))
}

/// A client's text in quotes, short and free of control characters.
fn quote(text: &str) -> String {
    match text.char_indices().nth(LONGEST_QUOTE) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
