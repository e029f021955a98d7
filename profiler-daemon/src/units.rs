//! Durations, sizes and instants as people write them.
//!
//! Letter case and spaces make no difference. An error says what is accepted, and leaves it to the
//! caller to name the flag or parameter.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use jiff::Timestamp;

const SECOND: u64 = 1_000_000_000;

/// Unix times from here up are milliseconds: as such they begin in 1973, as seconds in 5138.
const FIRST_MILLISECOND: u64 = 100_000_000_000;

/// Reads `300`, `5m`, `5 min`, `1.5h` or `1h30m`. A bare number is seconds.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    duration_nanos(&text.trim().to_lowercase())
        .map(Duration::from_nanos)
        .ok_or_else(|| "expected a duration such as 300, 500ms, 30s, 5m, 1h30m or 2d".to_owned())
}

/// Reads `128MiB`, `128M`, `1.5g` or a bare number of bytes. Every prefix is a power of 1024.
pub fn parse_size(text: &str) -> Result<u64, String> {
    size_bytes(&text.trim().to_lowercase())
        .ok_or_else(|| "expected a size such as 128MiB, 512K, 1G or a number of bytes".to_owned())
}

/// Reads RFC 3339, Unix seconds or milliseconds, `now`, `now-5m` or `-5m`. Earlier times than 1970 read as 1970.
pub fn parse_instant(text: &str, now: SystemTime) -> Result<SystemTime, String> {
    let text = text.trim().to_lowercase();
    let instant = match text.strip_prefix("now") {
        Some(offset) => relative_instant(offset.trim_start(), now),
        // A bare `-1` is more likely a mistake than a second ago.
        None if text.starts_with('-') && text.ends_with(char::is_alphabetic) => relative_instant(&text, now),
        None => unix_instant(&text).or_else(|| rfc3339_instant(&text)),
    };
    instant.ok_or_else(|| {
        "expected a time such as 2026-01-31T12:00:00Z, Unix seconds or milliseconds, now, now-5m or -5m"
            .to_owned()
    })
}

/// Writes RFC 3339, in UTC, to the millisecond.
pub fn format_instant(instant: SystemTime) -> String {
    format!("{:.3}", Timestamp::try_from(instant.max(UNIX_EPOCH)).unwrap_or(Timestamp::MAX))
}

/// The instant `span` before `now`, or 1970 if that is later.
pub fn before(now: SystemTime, span: Duration) -> SystemTime {
    now.checked_sub(span).map_or(UNIX_EPOCH, |instant| instant.max(UNIX_EPOCH))
}

fn duration_nanos(text: &str) -> Option<u64> {
    if let Some(nanos) = scale(text, SECOND) {
        return Some(nanos);
    }
    let (mut total, mut rest) = (0_u64, text);
    loop {
        let (number, tail) = split_while(rest, is_numeric);
        let (unit, tail) = split_while(tail, char::is_alphabetic);
        total = total.checked_add(scale(number, unit_nanos(unit)?)?)?;
        rest = tail;
        if rest.is_empty() {
            return Some(total);
        }
    }
}

fn unit_nanos(unit: &str) -> Option<u64> {
    Some(match unit {
        "ns" => 1,
        "us" | "µs" | "μs" => 1_000,
        "ms" | "msec" | "millisecond" | "milliseconds" => 1_000_000,
        "s" | "sec" | "secs" | "second" | "seconds" => SECOND,
        "m" | "min" | "mins" | "minute" | "minutes" => 60 * SECOND,
        "h" | "hr" | "hrs" | "hour" | "hours" => 3_600 * SECOND,
        "d" | "day" | "days" => 86_400 * SECOND,
        "w" | "week" | "weeks" => 7 * 86_400 * SECOND,
        _ => return None,
    })
}

fn size_bytes(text: &str) -> Option<u64> {
    let (number, unit) = split_while(text, is_numeric);
    let shift = match unit {
        "" | "b" | "byte" | "bytes" => 0,
        "k" | "kb" | "ki" | "kib" => 10,
        "m" | "mb" | "mi" | "mib" => 20,
        "g" | "gb" | "gi" | "gib" => 30,
        "t" | "tb" | "ti" | "tib" => 40,
        _ => return None,
    };
    scale(number, 1 << shift)
}

fn relative_instant(offset: &str, now: SystemTime) -> Option<SystemTime> {
    if offset.is_empty() {
        return Some(now);
    }
    let nanos = duration_nanos(offset.strip_prefix('-')?.trim_start())?;
    Some(before(now, Duration::from_nanos(nanos)))
}

fn unix_instant(text: &str) -> Option<SystemTime> {
    let unit = if scale(text, 1)? < FIRST_MILLISECOND { SECOND } else { SECOND / 1_000 };
    UNIX_EPOCH.checked_add(Duration::from_nanos(scale(text, unit)?))
}

fn rfc3339_instant(text: &str) -> Option<SystemTime> {
    let timestamp = text.parse::<Timestamp>().ok().or_else(|| {
        // In a URL, the unescaped `+` of an offset decodes to a space.
        let (time, offset) = text.rsplit_once(' ')?;
        format!("{time}+{offset}").parse().ok()
    })?;
    SystemTime::try_from(timestamp.max(Timestamp::UNIX_EPOCH)).ok()
}

fn is_numeric(c: char) -> bool {
    c.is_ascii_digit() || c == '.'
}

/// The leading characters that pass `test`, and what follows them after any spaces.
fn split_while(text: &str, test: fn(char) -> bool) -> (&str, &str) {
    let (head, tail) = text.split_at(text.find(|c| !test(c)).unwrap_or(text.len()));
    (head, tail.trim_start())
}

/// A decimal number times `unit`, rounded down. Floating point would make `0.3s` differ from `300ms`.
fn scale(number: &str, unit: u64) -> Option<u64> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if whole.is_empty() && fraction.is_empty() {
        return None;
    }
    let digit = |c: char| c.to_digit(10).map(u64::from);
    let whole = whole.chars().try_fold(0_u64, |sum, c| sum.checked_mul(10)?.checked_add(digit(c)?))?;
    let fraction = fraction.chars().rev().try_fold(0, |sum, c| Some((sum + digit(c)? * unit) / 10))?;
    whole.checked_mul(unit)?.checked_add(fraction)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// 2026-01-31T12:00:00Z.
    const NOON: u64 = 1_769_860_800;

    fn unix_millis(text: &str) -> Option<u128> {
        let instant = parse_instant(text, UNIX_EPOCH + Duration::from_secs(NOON)).ok()?;
        Some(instant.duration_since(UNIX_EPOCH).unwrap().as_millis())
    }

    #[test]
    fn spellings_of_a_duration_agree() {
        for text in ["300", "5m", "5min", " 5 MIN ", "5 Minutes", "300s", "4m60s", "4m 60s", "300000ms"] {
            assert_eq!(parse_duration(text), Ok(Duration::from_secs(300)), "{text}");
        }
        assert_eq!(parse_duration("1h30m"), parse_duration("1.5h"));
        assert_eq!(parse_duration(".3"), Ok(Duration::from_millis(300)));
        assert_eq!(parse_duration("0"), Ok(Duration::ZERO));
    }

    #[test]
    fn nonsense_and_overflow_are_not_durations() {
        let huge = ["99999999999999999999", "30000w1000w", "18446744074"];
        for text in ["", " ", "m", ".", "-5m", "5x", "1h30", "1.2.3", "1e3", "5 5", "nan"].iter().chain(&huge)
        {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn spellings_of_a_size_agree() {
        for text in ["128MiB", "128M", "128 mb", "128Mi", "131072k", "0.125G", "134217728", "134217728 bytes"]
        {
            assert_eq!(parse_size(text), Ok(128 << 20), "{text}");
        }
    }

    #[test]
    fn nonsense_and_overflow_are_not_sizes() {
        for text in ["", "M", "-1", "1x", "1m1k", "16777216T", "18446744073709551616"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn spellings_of_an_instant_agree() {
        for text in [
            "2026-01-31T12:00:00Z",
            "2026-01-31t12:00:00z",
            "2026-01-31 12:00:00Z",
            "2026-01-31T14:00:00+02:00",
            "2026-01-31T14:00:00 02:00",
            "2026-01-31 14:00:00 02:00",
            "2026-01-31T07:00:00-05:00",
            "1769860800",
            "1769860800000",
            " NOW ",
            "now - 0s",
        ] {
            assert_eq!(unix_millis(text), Some(u128::from(NOON) * 1_000), "{text}");
        }
        assert_eq!(["now-5m", "-5m"].map(unix_millis), [Some(1_769_860_500_000); 2]);
        assert_eq!(unix_millis("1769860800.25"), Some(1_769_860_800_250));
    }

    #[test]
    fn instants_before_1970_read_as_1970() {
        assert_eq!(unix_millis("now-30000w"), Some(0));
        assert_eq!(unix_millis("1901-01-01T00:00:00Z"), Some(0));
    }

    #[test]
    fn ambiguous_instants_are_refused() {
        let zoneless = ["2026-01-31", "2026-01-31T12:00:00", "2026-01-31 12:00"];
        for text in ["", "5m", "now 5m", "now-", "-1", "1769860800000000000"].iter().chain(&zoneless) {
            assert_eq!(unix_millis(text), None, "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn case_and_outer_spaces_never_matter(text in "(now-)?([0-9.]{1,22} ?(ms|m|h|w|k|tib|é|)){0,3}") {
            let loud = format!(" {}\t", text.to_uppercase());
            prop_assert_eq!(parse_duration(&text), parse_duration(&loud));
            prop_assert_eq!(parse_size(&text), parse_size(&loud));
            prop_assert_eq!(unix_millis(&text), unix_millis(&loud));
        }

        #[test]
        fn parts_of_a_duration_add_up(hours in 0..9_999_u64, minutes in 0..999_u64, millis in 0..1_000_u64) {
            let expected = Duration::from_millis((hours * 60 + minutes) * 60_000 + millis);
            prop_assert_eq!(parse_duration(&format!("{hours}h{minutes}m0.{millis:03}s")), Ok(expected));
        }

        #[test]
        fn written_instants_read_back(millis in 0..9_000_000_000_000_u64) {
            let text = format_instant(UNIX_EPOCH + Duration::from_millis(millis));
            prop_assert_eq!(unix_millis(&text), Some(u128::from(millis)));
        }
    }
}
