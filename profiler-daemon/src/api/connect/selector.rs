//! Prometheus's label selectors, such as `{service_name="shop", pod=~"web-.*"}`.

use crate::model::{Matcher, Pattern};

/// Each is tried on every process of every bucket, and may be a regular expression.
const MOST_CONDITIONS: usize = 32;

/// The conditions of a selector, or what is wrong with it and where. `{}` and the empty text have none.
///
/// Names may be quoted. A name before the braces is a condition on `__name__`.
pub fn parse_selector(text: &str) -> Result<Vec<Matcher>, String> {
    let mut parser = Parser { rest: text };
    parser.selector().map_err(|expected| {
        let place = text[..text.len() - parser.rest.len()].chars().count() + 1;
        format!("{expected} at character {place}")
    })
}

struct Parser<'a> {
    rest: &'a str,
}

impl<'a> Parser<'a> {
    fn selector(&mut self) -> Result<Vec<Matcher>, String> {
        let name = self.word(|c| c == ':');
        let mut matchers = Vec::from_iter(name.map(|name| Matcher::Is("__name__".into(), name.into())));
        if self.eat("{") {
            while !self.eat("}") {
                if matchers.len() == MOST_CONDITIONS {
                    return Err(format!("expected no more than {MOST_CONDITIONS} conditions"));
                }
                matchers.push(self.condition(matchers.iter().find_map(Matcher::pattern))?);
                if !self.eat(",") && !self.rest.starts_with('}') {
                    return Err("expected `,` or `}`".into());
                }
            }
        } else if !self.rest.is_empty() {
            return Err("expected `{`".into());
        }
        self.rest = self.rest.trim_start();
        if self.rest.is_empty() { Ok(matchers) } else { Err("expected the end".into()) }
    }

    /// `earlier` is a pattern of the same selector.
    fn condition(&mut self, earlier: Option<&Pattern>) -> Result<Matcher, String> {
        let name = match self.word(|c| c == '.') {
            Some(name) => name.to_owned(),
            None => self.string("expected the name of a label")?,
        };
        let operator = ["=~", "!~", "!=", "="].into_iter().find(|operator| self.eat(operator));
        let operator = operator.ok_or("expected `=`, `!=`, `=~` or `!~`")?;
        let start = self.rest.trim_start();
        let value = self.string("expected a value in quotes")?;
        let shared = |pattern: Pattern| earlier.into_iter().fold(pattern, Pattern::sharing_work_with);
        let mut pattern = || Pattern::new(&value).map(shared).inspect_err(|_| self.rest = start);
        Ok(match operator {
            "=~" => Matcher::Matches(name, pattern()?),
            "!~" => Matcher::MatchesNot(name, pattern()?),
            "!=" => Matcher::IsNot(name, value),
            _ => Matcher::Is(name, value),
        })
    }

    /// Skips white space, and then `token` if it is next.
    fn eat(&mut self, token: &str) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    /// A name of letters, digits, `_` and what `also` allows, that does not begin with a digit.
    fn word(&mut self, also: fn(char) -> bool) -> Option<&'a str> {
        self.rest = self.rest.trim_start();
        let end = self.rest.find(|c: char| !(c.is_ascii_alphanumeric() || c == '_' || also(c)));
        let (word, rest) = self.rest.split_at(end.unwrap_or(self.rest.len()));
        word.starts_with(|c: char| !c.is_ascii_digit()).then(|| {
            self.rest = rest;
            word
        })
    }

    /// Text in any of three quotes. Between backticks there are no escapes.
    fn string(&mut self, otherwise: &str) -> Result<String, String> {
        let quote = ["\"", "'", "`"].into_iter().find(|quote| self.eat(quote)).ok_or(otherwise)?;
        let mut bytes = Vec::new();
        loop {
            match self.next().ok_or("expected a closing quote")? {
                c if quote.starts_with(c) => break,
                '\\' if quote != "`" => self.escape(&mut bytes).ok_or("expected an escape such as `\\\\`")?,
                c => bytes.extend(c.encode_utf8(&mut [0; 4]).bytes()),
            }
        }
        String::from_utf8(bytes).map_err(|_| "expected escapes that make UTF-8".into())
    }

    /// Go's escapes, of which `\x` and the octal ones stand for single bytes.
    fn escape(&mut self, bytes: &mut Vec<u8>) -> Option<()> {
        if self.rest.starts_with(|c: char| c.is_digit(8)) {
            bytes.push(self.number(3, 8)?.try_into().ok()?);
            return Some(());
        }
        let c = match self.next()? {
            'x' => {
                bytes.push(self.number(2, 16)?.try_into().ok()?);
                return Some(());
            }
            'u' => char::from_u32(self.number(4, 16)?)?,
            'U' => char::from_u32(self.number(8, 16)?)?,
            c @ ('\\' | '"' | '\'') => c,
            c => char::from(b"\x07\x08\t\n\x0b\x0c\r"["abtnvfr".find(c)?]),
        };
        bytes.extend(c.encode_utf8(&mut [0; 4]).bytes());
        Some(())
    }

    fn number(&mut self, digits: usize, radix: u32) -> Option<u32> {
        (0..digits).try_fold(0, |number, _| Some(number * radix + self.next()?.to_digit(radix)?))
    }

    fn next(&mut self) -> Option<char> {
        let mut chars = self.rest.chars();
        let c = chars.next();
        self.rest = chars.as_str();
        c
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn every_operator_quote_and_escape_is_read() {
        let text = r#" cpu:x { a = "1\"\n\u00e9", "b c"!='\xc3\251', k8s.c=~`\d+`, d!~"a\\.b", } "#;
        let pattern = |text| Pattern::new(text).unwrap();
        let expected = [
            Matcher::Is("__name__".into(), "cpu:x".into()),
            Matcher::Is("a".into(), "1\"\né".into()),
            Matcher::IsNot("b c".into(), "é".into()),
            Matcher::Matches("k8s.c".into(), pattern(r"\d+")),
            Matcher::MatchesNot("d".into(), pattern(r"a\.b")),
        ];
        assert_eq!(parse_selector(text).unwrap(), expected);
        assert!(["", " ", "{}", "{ }"].iter().all(|text| parse_selector(text) == Ok(vec![])));
    }

    #[test]
    fn error_says_what_was_expected_and_where() {
        for (text, words) in [
            (r#"a="b""#, "`{` at character 2"),
            ("{a=b}", "a value in quotes at character 4"),
            (r#"{a="é" b="c"}"#, "`,` or `}` at character 8"),
            (r#"{1="b"}"#, "name of a label at character 2"),
            ("{a}", "`!~` at character 3"),
            (r#"{a="b"#, "closing quote at character 6"),
            (r#"{a="\d"}"#, "an escape"),
            (r#"{a="\777"}"#, "an escape"),
            (r#"{a="\xff"}"#, "UTF-8"),
            (r#"{a=~"("}"#, ") at character 5"),
            ("{}}", "the end at character 3"),
            (&format!("{{{}}}", "a='',".repeat(33)), "no more than 32"),
        ] {
            let error = parse_selector(text).unwrap_err();
            assert!(error.contains(words), "{text}: {error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..<_>::default() })]

        #[test]
        fn written_conditions_are_read_back(conditions: Vec<(String, bool, String)>, spaces in " {0,2}") {
            let conditions = &conditions[..conditions.len().min(MOST_CONDITIONS)];
            // JSON's escapes are among Go's.
            let quoted = |text| serde_json::to_string(text).unwrap();
            let (written, expected): (Vec<_>, Vec<_>) = conditions.iter().map(|(name, is, value)| {
                let (operator, matcher): (_, fn(_, _) -> _) = if *is { ("=", Matcher::Is) } else { ("!=", Matcher::IsNot) };
                ([&quoted(name), operator, &quoted(value)].join(&spaces), matcher(name.clone(), value.clone()))
            }).unzip();
            prop_assert_eq!(parse_selector(&format!("{{{}}}", written.join(","))), Ok(expected));
        }

        #[test]
        fn damaged_selector_is_read_or_placed(at in 0..36_usize, cut in 0..4_usize, junk in r#"[{}"'`\\=~!,xuU0-9é( ]{0,4}"#) {
            let mut text = r#"n{a="\x41\u0042\103",b!~'\U00000044+',}"#.to_owned();
            text.replace_range(at..at + cut, &junk);
            match parse_selector(&text) {
                Ok(matchers) => prop_assert!(matchers.len() <= 1 + text.matches(['=', '~']).count()),
                Err(error) => {
                    let place: usize = error.rsplit(' ').next().unwrap().parse().unwrap();
                    prop_assert!(place <= text.chars().count() + 1);
                }
            }
        }
    }
}
