//! Conditions on labels.

use std::borrow::Cow;

use super::{Labels, Pattern, Pid, label, printable};

/// `docker ps` and `crictl ps` show at least this much of an id.
const SHORT_ID: usize = 12;

/// A process, as conditions and groupings see it.
#[derive(Clone, Copy, Debug)]
pub struct Subject<'a> {
    /// Its id.
    pub pid: Pid,
    /// Its name.
    pub comm: &'a str,
    /// Its labels.
    pub labels: &'a Labels,
}

impl<'a> Subject<'a> {
    /// The value of a label, or of `pid` or `comm`. It is empty if there is none.
    pub fn value(&self, name: &str) -> Cow<'a, str> {
        match name {
            "pid" => self.pid.to_string().into(),
            "comm" => self.comm.into(),
            _ => self.labels.get(name).unwrap_or_default().into(),
        }
    }
}

/// One condition on a process. Names are those of [`Subject::value`].
#[derive(Clone, Debug, Eq, PartialEq)]
pub enum Matcher {
    /// The named value is this.
    Is(String, String),
    /// The named value is not this.
    IsNot(String, String),
    /// The named value matches.
    Matches(String, Pattern),
    /// The named value does not match.
    MatchesNot(String, Pattern),
    /// The container has this name, or an id that begins with these 12 or more digits.
    Container(String),
}

impl Matcher {
    /// Its regular expression, if it has one.
    pub fn pattern(&self) -> Option<&Pattern> {
        if let Self::Matches(_, pattern) | Self::MatchesNot(_, pattern) = self { Some(pattern) } else { None }
    }

    /// Whether it tells processes apart that have the same name and labels.
    pub fn is_about_pid(&self) -> bool {
        match self {
            Self::Is(name, _) | Self::IsNot(name, _) | Self::Matches(name, _) | Self::MatchesNot(name, _) => {
                name == "pid"
            }
            Self::Container(_) => false,
        }
    }

    /// Whether `subject` meets the condition.
    pub fn matches(&self, subject: Subject<'_>) -> bool {
        match self {
            Self::Is(name, value) => is_spelt(&subject.value(name), value),
            Self::IsNot(name, value) => !is_spelt(&subject.value(name), value),
            Self::Matches(name, pattern) => pattern.matches(&subject.value(name)),
            Self::MatchesNot(name, pattern) => !pattern.matches(&subject.value(name)),
            Self::Container(text) => {
                subject.value(label::CONTAINER) == **text
                    || (text.len() >= SHORT_ID && subject.value(label::CONTAINER_ID).starts_with(text))
            }
        }
    }
}

/// Whether `text` is `value`, or how replies show it. A client can only choose from what it is shown.
fn is_spelt(value: &str, text: &str) -> bool {
    value == text || (text.contains('\\') && printable(value) == text)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holds(matcher: Matcher) -> bool {
        let labels = Labels::from_iter([("container", "web"), ("container_id", "0123456789abcdef")]);
        matcher.matches(Subject { pid: Pid(7), comm: "app", labels: &labels })
    }

    #[test]
    fn pattern_is_anchored_and_an_absent_label_is_empty() {
        let matches = |name: &str, text| holds(Matcher::Matches(name.into(), Pattern::new(text).unwrap()));
        assert!(matches("container", "db|w.b") && matches("pid", "7") && matches("pod", ".*"));
        assert!(!matches("container", "we|eb") && !matches("pod", ".+"));
        assert!(holds(Matcher::Is("pod".into(), String::new())));
        assert!(!holds(Matcher::IsNot("comm".into(), "app".into())));
        assert!(Pattern::new("a)|(b").is_err() && Pattern::new("(a{999}){999}").is_err());
    }

    #[test]
    fn container_is_chosen_by_name_or_by_the_start_of_its_id() {
        let chosen = |text: &str| holds(Matcher::Container(text.into()));
        assert!(chosen("web") && chosen("0123456789ab") && chosen("0123456789abcdef"));
        assert!(!chosen("we") && !chosen("0123456789a") && !chosen("123456789abc"));
    }
}
