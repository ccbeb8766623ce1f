//! Cron schedules, read as Kubernetes reads a CronJob's. They know local times only, and no time zone.

use std::str::FromStr;

use jiff::civil::{Date, DateTime};

/// The longest wait of a schedule that fires at all: 29 February, across a century that is not a leap year.
const LONGEST_WAIT_DAYS: usize = 8 * 366;

const MACROS: [(&str, &str); 7] = [
    ("@yearly", "0 0 1 1 *"),
    ("@annually", "0 0 1 1 *"),
    ("@monthly", "0 0 1 * *"),
    ("@weekly", "0 0 * * 0"),
    ("@daily", "0 0 * * *"),
    ("@midnight", "0 0 * * *"),
    ("@hourly", "0 * * * *"),
];

const FIELDS: [Field; 5] = [
    Field { title: "minute", first: 0, last: 59, digits: "[0-5]?[0-9]", names: &[] },
    Field { title: "hour", first: 0, last: 23, digits: "[01]?[0-9]|2[0-3]", names: &[] },
    Field { title: "day of the month", first: 1, last: 31, digits: "0?[1-9]|[12][0-9]|3[01]", names: &[] },
    Field {
        title: "month",
        first: 1,
        last: 12,
        digits: "0?[1-9]|1[0-2]",
        names: &["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"],
    },
    Field {
        title: "day of the week",
        first: 0,
        last: 6,
        digits: "0?[0-6]",
        names: &["sun", "mon", "tue", "wed", "thu", "fri", "sat"],
    },
];

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum CronError {
    #[error(
        "write five fields: minute, hour, day of the month, month and day of the week, \
         such as \"0 2 * * 1-5\" for 02:00 on weekdays"
    )]
    NotFiveFields,
    #[error(
        "{text:?} is no {field}; write *, a number from {first} to {last}, a rising range such as 1-5, \
         a step such as */2, or a list of these"
    )]
    BadField { text: String, field: &'static str, first: i8, last: i8 },
}

pub struct Cron {
    minutes: Values,
    hours: Values,
    days: Values,
    months: Values,
    weekdays: Values,
}

impl FromStr for Cron {
    type Err = CronError;

    fn from_str(text: &str) -> Result<Self, CronError> {
        let text = MACROS.iter().find(|(name, _)| *name == text).map_or(text, |(_, meaning)| meaning);
        let texts: Vec<_> = text.split_whitespace().collect();
        if texts.len() != FIELDS.len() {
            return Err(CronError::NotFiveFields);
        }
        let field = |index: usize| FIELDS[index].parse(texts[index]);
        Ok(Self {
            minutes: field(0)?,
            hours: field(1)?,
            days: field(2)?,
            months: field(3)?,
            weekdays: field(4)?,
        })
    }
}

impl Cron {
    /// A regular expression for schedules. It does not catch a backward range such as 5-1, or a date that
    /// does not exist.
    pub fn pattern() -> String {
        let macros = MACROS.map(|(name, _)| name).join("|");
        format!("^({macros}|(?i: *{} *))$", FIELDS.each_ref().map(Field::pattern).join(" +"))
    }

    /// The times at which it fires, in order, from the first that is later than `after`.
    pub fn times_after(&self, after: DateTime) -> impl Iterator<Item = DateTime> {
        let dates = std::iter::successors(Some(after.date()), |date| date.tomorrow().ok());
        dates.take(LONGEST_WAIT_DAYS).filter(move |&date| self.fires_on(date)).flat_map(move |date| {
            let first_hour = if date == after.date() { after.hour() } else { 0 };
            self.hours.starting_at(first_hour).flat_map(move |hour| {
                let is_this_hour = date == after.date() && hour == after.hour();
                let first_minute = if is_this_hour { after.minute() + 1 } else { 0 };
                self.minutes.starting_at(first_minute).map(move |minute| date.at(hour, minute, 0, 0))
            })
        })
    }

    fn fires_on(&self, date: Date) -> bool {
        let day = self.days.contains(date.day());
        let weekday = self.weekdays.contains(date.weekday().to_sunday_zero_offset());
        // When both the day of the month and the day of the week are restricted, cron fires if either
        // matches.
        let is_either = !self.days.is_wildcard && !self.weekdays.is_wildcard;
        self.months.contains(date.month()) && if is_either { day || weekday } else { day && weekday }
    }
}

/// The numbers that a field allows.
#[derive(Clone, Copy, Default)]
struct Values {
    bits: u64,
    /// It was written as `*`, which differs from a full range in the rule for days.
    is_wildcard: bool,
}

impl Values {
    fn contains(self, value: i8) -> bool {
        self.bits & (1 << value) != 0
    }

    fn starting_at(self, first: i8) -> impl Iterator<Item = i8> {
        (first..60).filter(move |&value| self.contains(value))
    }
}

/// One of a schedule's five columns.
struct Field {
    title: &'static str,
    first: i8,
    last: i8,
    /// A regular expression for the numbers from `first` to `last`.
    digits: &'static str,
    /// Names for the numbers from `first` on.
    names: &'static [&'static str],
}

impl Field {
    fn parse(&self, list: &str) -> Result<Values, CronError> {
        list.split(',').try_fold(Values::default(), |all, text| {
            let &Self { title: field, first, last, .. } = self;
            let values = self.parse_range(text);
            let values =
                values.ok_or_else(|| CronError::BadField { text: text.into(), field, first, last })?;
            Ok(Values { bits: all.bits | values.bits, is_wildcard: all.is_wildcard || values.is_wildcard })
        })
    }

    fn parse_range(&self, text: &str) -> Option<Values> {
        let (range, step) = match text.split_once('/') {
            Some((range, step)) => (range, Some(step.parse::<usize>().ok().filter(|&step| step > 0)?)),
            None => (text, None),
        };
        let is_all = matches!(range, "*" | "?");
        let (from, to) = match range.split_once('-') {
            _ if is_all => (self.first, self.last),
            Some((from, to)) => (self.parse_value(from)?, self.parse_value(to)?),
            None if step.is_some() => (self.parse_value(range)?, self.last),
            None => (self.parse_value(range)?, self.parse_value(range)?),
        };
        let step = step.unwrap_or(1);
        let bits = (from..=to).step_by(step).fold(0_u64, |bits, value| bits | (1 << value));
        (from <= to).then_some(Values { bits, is_wildcard: is_all && step == 1 })
    }

    fn parse_value(&self, text: &str) -> Option<i8> {
        let named = self.names.iter().zip(self.first..).find(|(name, _)| name.eq_ignore_ascii_case(text));
        let value = named.map(|(_, value)| value).or_else(|| text.parse().ok())?;
        (self.first..=self.last).contains(&value).then_some(value)
    }

    fn pattern(&self) -> String {
        let value = [&[self.digits][..], self.names].concat().join("|");
        let range = format!("([*?]|({value})(-({value}))?)(/0?[1-9][0-9]?)?");
        format!("{range}(,{range})*")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fires_when_a_cron_job_would() {
        // From a Friday.
        let after: DateTime = "2027-01-01T10:30:20".parse().unwrap();
        let cases = [
            ("* * * * *", "2027-01-01T10:31 2027-01-01T10:32"),
            ("30 10 * * *", "2027-01-02T10:30 2027-01-03T10:30"),
            ("0 2 * * 1-5", "2027-01-04T02:00 2027-01-05T02:00"),
            ("0 2 ? Feb-MAR sun,Sat", "2027-02-06T02:00 2027-02-07T02:00"),
            ("0 6,14,22 * * *", "2027-01-01T14:00 2027-01-01T22:00 2027-01-02T06:00"),
            ("*/25 * * * *", "2027-01-01T10:50 2027-01-01T11:00"),
            ("5/40 * * * *", "2027-01-01T10:45 2027-01-01T11:05"),
            ("0 8-17/4 * * *", "2027-01-01T12:00 2027-01-01T16:00 2027-01-02T08:00"),
            // Two restricted kinds of day are alternatives, and a step restricts.
            ("0 0 5 * mon", "2027-01-04T00:00 2027-01-05T00:00 2027-01-11T00:00"),
            ("0 0 */10 * mon", "2027-01-04T00:00 2027-01-11T00:00 2027-01-18T00:00 2027-01-21T00:00"),
            ("0 0 */1 * mon", "2027-01-04T00:00 2027-01-11T00:00"),
            ("0 0 1-31 * mon", "2027-01-02T00:00 2027-01-03T00:00"),
            ("0 0 29 2 *", "2028-02-29T00:00 2032-02-29T00:00"),
            ("@weekly", "2027-01-03T00:00 2027-01-10T00:00"),
        ];
        for (text, times) in cases {
            let wanted: Vec<DateTime> = times.split(' ').map(|time| time.parse().unwrap()).collect();
            let cron: Cron = text.parse().unwrap();
            assert_eq!(cron.times_after(after).take(wanted.len()).collect::<Vec<_>>(), wanted, "{text}");
        }
    }

    #[test]
    fn a_mistake_is_named() {
        let cases = [
            ("", "write five fields"),
            ("0 0 2 * * *", "write five fields"),
            ("@every 1h", "write five fields"),
            ("60 * * * *", "\"60\" is no minute"),
            ("0 22-2 * * *", "\"22-2\" is no hour"),
            ("0 0 0 * *", "\"0\" is no day of the month"),
            ("0 0 * 1,mon *", "\"mon\" is no month"),
            ("0 0 * * 7", "\"7\" is no day of the week; write *, a number from 0 to 6"),
            ("*/0 * * * *", "\"*/0\" is no minute"),
            ("-1 * * * *", "\"-1\" is no minute"),
        ];
        for (text, message) in cases {
            let error = text.parse::<Cron>().err().expect(text).to_string();
            assert!(error.contains(message), "{text}: {error}");
        }
    }
}
