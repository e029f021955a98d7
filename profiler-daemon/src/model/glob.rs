//! Patterns for names, as a shell has them.

use std::str::FromStr;

/// Matching takes time in proportion to the pattern's length, once for each thread of each bucket.
const LONGEST: usize = 256;

/// A pattern with `*`, `?`, `[a-z]` and `[!a-z]`. A backslash takes the next character literally.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Glob {
    tokens: Vec<Token>,
    text: String,
}

#[derive(Clone, Debug, Eq, PartialEq)]
enum Token {
    /// Any number of characters.
    Star,
    /// One character that is in one of the ranges, or if `negated`, in none.
    One { ranges: Vec<(char, char)>, negated: bool },
}

impl Glob {
    /// The pattern as it was written.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// Whether the pattern covers all of `name`.
    pub fn matches(&self, name: &str) -> bool {
        let (mut tokens, mut rest) = (&self.tokens[..], name.chars());
        // Only the latest star ever needs to take more.
        let mut retry = None;
        loop {
            if let [Token::Star, after @ ..] = tokens {
                tokens = after;
                retry = Some((after, rest.clone()));
                continue;
            }
            match (tokens, rest.next()) {
                ([], None) => return true,
                ([Token::One { ranges, negated }, after @ ..], Some(c))
                    if ranges.iter().any(|&(low, high)| (low..=high).contains(&c)) != *negated =>
                {
                    tokens = after;
                }
                _ => {
                    let Some((after_star, resume)) = &mut retry else { return false };
                    if resume.next().is_none() {
                        return false;
                    }
                    (tokens, rest) = (*after_star, resume.clone());
                }
            }
        }
    }
}

impl FromStr for Glob {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.is_empty() || text.len() > LONGEST {
            return Err(format!("expected a name or a pattern such as worker-*, of 1 to {LONGEST} bytes"));
        }
        let literal = |c| Token::One { ranges: vec![(c, c)], negated: false };
        let (mut tokens, mut rest) = (Vec::new(), text.chars());
        while let Some(c) = rest.next() {
            tokens.push(match c {
                '*' => Token::Star,
                '?' => Token::One { ranges: Vec::new(), negated: true },
                '\\' => literal(rest.next().unwrap_or(c)),
                '[' => {
                    let class = rest.as_str().split_once(']').filter(|(class, _)| !class.is_empty());
                    let (class, after) = class.ok_or(r"expected a set such as [0-3], or \[ for a bracket")?;
                    rest = after.chars();
                    parse_class(class)
                }
                _ => literal(c),
            });
        }
        Ok(Self { tokens, text: text.to_owned() })
    }
}

fn parse_class(class: &str) -> Token {
    let excluded = class.strip_prefix(['!', '^']);
    let members: Vec<char> = excluded.unwrap_or(class).chars().collect();
    let (mut ranges, mut rest) = (Vec::new(), &members[..]);
    while let [low, after @ ..] = rest {
        let (high, after) = if let ['-', high, after @ ..] = after { (high, after) } else { (low, after) };
        ranges.push((*low, *high));
        rest = after;
    }
    Token::One { ranges, negated: excluded.is_some() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pattern_must_cover_the_whole_name() {
        for (pattern, matching, other) in [
            ("main", "main", "main2"),
            ("pool-*-thread-?", "pool-12-thread-é", "pool-12-thread-10"),
            ("*ab*ab", "aabaabab", "aababa"),
            ("GC Thread#[0-3x]", "GC Thread#x", "GC Thread#4"),
            ("w[!0-3]", "w4", "w2"),
            (r"T\[*\]", "T[main]", "Tm"),
            ("a*", "a", ""),
        ] {
            let glob: Glob = pattern.parse().unwrap();
            assert!(glob.matches(matching) && !glob.matches(other), "{pattern}");
        }
    }

    #[test]
    fn empty_endless_and_unclosed_patterns_are_refused() {
        for pattern in ["", "a[0-3", "a[]", &"*".repeat(LONGEST + 1)] {
            assert!(pattern.parse::<Glob>().is_err(), "{pattern}");
        }
    }
}
