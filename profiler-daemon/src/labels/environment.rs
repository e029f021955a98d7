//! Reads what a process says of itself, in OpenTelemetry's variables and in its command line. The rest of both
//! is dropped.

use std::ffi::CStr;
use std::fs::File;
use std::io::Read;
use std::sync::{Arc, LazyLock};

use memchr::memmem;

use crate::model::Tid;
use crate::target::Volume;

/// A variable or an argument beyond this is not seen.
const LARGEST_ENVIRONMENT: u64 = 256 << 10;

/// What a process declares about itself.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct Declared {
    /// `OTEL_SERVICE_NAME`, or else `service.name` in `OTEL_RESOURCE_ATTRIBUTES`.
    pub service: Option<Arc<str>>,
    /// `service.version` in `OTEL_RESOURCE_ATTRIBUTES`.
    pub version: Option<Arc<str>>,
    /// The jar, main class, script or module that a runtime runs.
    pub program: Option<Arc<str>>,
}

impl Declared {
    /// From what the process of `tid` began with. None if it has ended, or hangs.
    pub fn read(tid: Tid, program_of: fn(&[u8]) -> Option<&str>) -> Option<Self> {
        let read = move |name| {
            // With room to spare, one read takes it all.
            let mut bytes = Vec::with_capacity(16 << 10);
            let file = File::open(format!("/proc/{tid}/{name}")).ok()?;
            file.take(LARGEST_ENVIRONMENT).read_to_end(&mut bytes).ok().map(|_| bytes)
        };
        Volume::Memory(tid).run(move || {
            let environment = read("environ")?;
            // A process without memory reads like one without variables, but has no arguments either.
            let arguments = read("cmdline").filter(|it| !it.is_empty() || !environment.is_empty())?;
            Some(Self::new(&arguments, &environment, program_of))
        })?
    }

    /// From the `arguments` and the `environment` of a process, as `/proc` has them.
    pub fn new(arguments: &[u8], environment: &[u8], program_of: fn(&[u8]) -> Option<&str>) -> Self {
        Self { program: program_of(arguments).and_then(present), ..Self::parse(environment) }
    }

    /// From `NAME=value` entries that each end in a zero byte.
    pub fn parse(environment: &[u8]) -> Self {
        static PREFIX: LazyLock<memmem::Finder<'_>> = LazyLock::new(|| memmem::Finder::new("OTEL_"));
        if PREFIX.find(environment).is_none() {
            return Self::default();
        }
        let variable = |name: &str| {
            let is_entry = |&at: &usize| at == 0 || environment[at - 1] == 0;
            let rest =
                memmem::find_iter(environment, name).find(is_entry).map(|at| &environment[at + name.len()..]);
            let value = rest.and_then(|rest| CStr::from_bytes_until_nul(rest).ok());
            value.unwrap_or_default().to_string_lossy()
        };
        let attributes = variable("OTEL_RESOURCE_ATTRIBUTES=");
        let attribute = |wanted: &str| {
            let pairs = attributes.split(',').filter_map(|pair| pair.split_once('='));
            let (_, value) = pairs.rev().find(|(name, _)| name.trim() == wanted)?;
            present(&percent_encoding::percent_decode_str(value).decode_utf8_lossy())
        };
        Self {
            service: present(&variable("OTEL_SERVICE_NAME=")).or_else(|| attribute("service.name")),
            version: attribute("service.version"),
            program: None,
        }
    }
}

fn present(value: &str) -> Option<Arc<str>> {
    Some(super::shortened(value.trim())).filter(|value| !value.is_empty()).map(Arc::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(environment: &str) -> [String; 2] {
        let Declared { service, version, .. } = Declared::parse(environment.as_bytes());
        [service, version].map(|value| value.as_deref().unwrap_or("none").to_owned())
    }

    #[test]
    fn service_name_beats_the_attributes_unless_it_is_empty() {
        let attributes = "OTEL_RESOURCE_ATTRIBUTES=a=b, service.name = cart ,service.version=1.0+x%2Cy\0";
        assert_eq!(parse(&format!("{attributes}OTEL_SERVICE_NAME=pay\0")), ["pay", "1.0+x,y"]);
        assert_eq!(parse(&format!("OTEL_SERVICE_NAME= \0{attributes}")), ["cart", "1.0+x,y"]);
    }

    #[test]
    fn lookalike_or_cut_variable_says_nothing() {
        assert_eq!(parse("X_OTEL_SERVICE_NAME=a\0OTEL_SERVICE_NAMES=b\0OTEL_SERVICE_NAME=cu"), ["none"; 2]);
    }

    #[test]
    fn long_value_is_cut_between_characters() {
        assert_eq!(
            parse(&format!("OTEL_SERVICE_NAME=a{}\0", "é".repeat(999)))[0],
            format!("a{}", "é".repeat(127))
        );
    }
}
