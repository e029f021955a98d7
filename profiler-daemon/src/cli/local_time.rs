//! Times in the user's own zone, which the daemon does not know.

use anyhow::{Context, Result, ensure};
use jiff::civil::{DateTime, Time};
use jiff::{Timestamp, ToSpan, ZonedDateTime};

use crate::api::Params;
use crate::units::{before, format_instant, parse_duration, parse_instant};

/// `params` with each local time made absolute. A time of day is the latest such that has passed; one that ends a range
/// is the first after its start. A length in `since` is counted back from `until`.
pub fn resolve(mut params: Params, now: &ZonedDateTime) -> Result<Params> {
    let mut length = None;
    for side in ["", "base."] {
        let [since, from, until] = ["since", "from", "until"].map(|name| format!("{side}{name}"));
        // `--since` takes an instant too, as journalctl's does.
        let is_instant =
            |text: &&str| text.contains(':') || text.trim().get(..5).unwrap_or(text).contains('-');
        if let Some(instant) = params.get(&since).filter(is_instant).filter(|_| params.get(&from).is_none()) {
            let instant = instant.to_owned();
            params = params.retaining(|name, _| name != since).with(&from, [instant]);
        }
        let mut start = None;
        for name in [&from, &until] {
            let Some(text) = params.get(name) else { continue };
            let flag = || format!("--{} cannot be {text:.60?}", name.replace('.', "-"));
            let local = local_instant(text.trim(), start, now).with_context(flag)?;
            start = match local {
                Some(instant) => Some(instant),
                None => {
                    let forms =
                        "expected a time such as 23:49, -10m, '2026-01-31 23:49', RFC 3339 or Unix seconds";
                    Some(
                        parse_instant(text, now.timestamp().try_into()?)
                            .ok()
                            .context(forms)
                            .with_context(flag)?
                            .try_into()?,
                    )
                }
            };
            if let Some(instant) = local {
                params = params.retaining(|other, _| other != name).with(name, [instant]);
            }
        }
        // The baseline inherits the length.
        length = params.get(&since).map_or(length, |text| parse_duration(text).ok());
        if let (None, Some(_), Some(end), Some(length)) =
            (params.get(&from), params.get(&until), start, length)
        {
            let start = format_instant(before(end.try_into()?, length));
            params = params.retaining(|name, _| name != since).with(&from, [start]);
        }
    }
    Ok(params)
}

/// None unless `text` is a time of day, or a date without an offset.
fn local_instant(text: &str, start: Option<Timestamp>, now: &ZonedDateTime) -> Result<Option<Timestamp>> {
    let zone = now.time_zone();
    if text.parse::<Timestamp>().is_ok() || !text.contains([':', '-']) {
        return Ok(None);
    } else if let Ok(date) = text.parse::<DateTime>() {
        return Ok(Some(zone.to_timestamp(date)?));
    }
    let Ok(time) = ["%H:%M:%S", "%H:%M"].iter().find_map(|form| Time::strptime(form, text).ok()).ok_or(())
    else {
        return Ok(None);
    };
    // When the clocks are put back, an hour comes twice.
    let day = start.map_or(now.date(), |start| zone.to_datetime(start).date());
    let mut candidates = Vec::new();
    for days in -1..=1 {
        let date = zone.to_ambiguous_timestamp(day.checked_add(days.days())?.to_datetime(time));
        candidates.extend([date.earlier()?, date.later()?]);
    }
    let Some(start) = start else {
        return Ok(candidates.into_iter().filter(|it| *it <= now.timestamp()).max());
    };
    let end = candidates.into_iter().filter(|it| *it > start).min();
    let is_swapped = |end: Timestamp| {
        end > now.timestamp()
            && zone.to_datetime(end).date() != day
            && end.duration_since(start).as_hours() >= 12
    };
    ensure!(
        !end.is_some_and(is_swapped),
        "expected a time after the start, which is {}",
        zone.to_datetime(start).time()
    );
    Ok(end)
}

#[cfg(test)]
mod tests {
    use jiff::tz::{TimeZone, offset};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// It is 00:10 on the 1st of February, two hours east of Greenwich.
    fn resolved(query: &str) -> Result<String> {
        let now = "2026-01-31T22:10:00Z".parse::<Timestamp>()?.to_zoned_datetime(TimeZone::fixed(offset(2)));
        let params = resolve(Params::from_query(query), &now)?;
        Ok(Vec::from_iter(params.iter().map(|(name, value)| format!("{name}={value}"))).join("&"))
    }

    #[test]
    fn local_times_become_absolute_and_others_stay() {
        for (query, expected) in [
            ("from=23:49", "from=2026-01-31T21:49:00Z"),
            ("since=0:05:30", "from=2026-01-31T22:05:30Z"),
            ("from=23:49&until=00:05", "from=2026-01-31T21:49:00Z&until=2026-01-31T22:05:00Z"),
            ("from=00:01&until=00:30", "from=2026-01-31T22:01:00Z&until=2026-01-31T22:30:00Z"),
            (
                "base.from=2026-01-27 14:00&base.until=14:05",
                "base.from=2026-01-27T12:00:00Z&base.until=2026-01-27T12:05:00Z",
            ),
            ("since=-10m", "from=-10m"),
            ("since=now-10m", "from=now-10m"),
            ("since=10m", "since=10m"),
            ("since=10m&until=00:05", "until=2026-01-31T22:05:00Z&from=2026-01-31T21:55:00.000Z"),
            (
                "since=1h&base.until=23:00",
                "since=1h&base.until=2026-01-31T21:00:00Z&base.from=2026-01-31T20:00:00.000Z",
            ),
            (
                "from=1769860800&until=2026-01-31T14:00:00-05:00",
                "from=1769860800&until=2026-01-31T14:00:00-05:00",
            ),
        ] {
            assert_eq!(resolved(query).unwrap(), expected);
        }
    }

    #[test]
    fn bad_time_is_named() {
        let swapped = format!("{:#}", resolved("from=00:05&until=00:01").unwrap_err());
        assert!(swapped.ends_with("expected a time after the start, which is 00:05:00"), "{swapped}");
        for text in ["25:61", "yesterday", "2026-13-01", "-10"] {
            let error = format!("{:#}", resolved(&format!("base.until={text}")).unwrap_err());
            assert!(error.starts_with(&format!("--base-until cannot be \"{text}\": expected")), "{error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]
        #[test]
        fn whatever_is_accepted_the_daemon_can_read(text in "[0-9:é -]{0,12}|[0-9]{1,2}:[0-9]{2}|[0-9]{4}-0[1-9]-[0-3]1") {
            if let Ok(query) = resolved(&format!("from={text}")) {
                prop_assert!(parse_instant(&query["from=".len()..], std::time::SystemTime::now()).is_ok(), "{}", query);
            }
        }
    }
}
