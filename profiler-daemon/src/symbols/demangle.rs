//! Makes C++ and Rust symbols readable.

use std::borrow::Cow;
use std::fmt::{self, Write};

use cpp_demangle::DemangleOptions;

/// A few hundred mangled bytes can stand for gigabytes.
const MAX_BYTES: usize = 16 << 10;

/// Whether `symbol` is a mangled name.
pub fn is_mangled(symbol: &str) -> bool {
    symbol.starts_with("_Z") || symbol.starts_with("_R")
}

/// Whether `symbol` is that of a Rust function.
pub fn is_rust(symbol: &str) -> bool {
    // Its older scheme is that of C++, without parameters and with a hash as the last part.
    let has_hash = || symbol.rsplit_once("17h").is_some_and(|(_, hash)| hash.find('E') == Some(16));
    symbol.starts_with("_R") || (symbol.starts_with("_ZN") && has_hash())
}

/// Whether the compiler made `symbol` out of another function.
pub fn is_clone(symbol: &str) -> bool {
    without_clone_suffix(symbol).len() < symbol.len()
}

/// The name of the function that `symbol` is or is a part of, without parameters, return type, hash,
/// symbol version or the suffix of a compiler's clone.
pub fn demangle(symbol: &str) -> Cow<'_, str> {
    Parsed::new(symbol).name()
}

/// A symbol that has been taken apart.
pub enum Parsed<'a> {
    Plain(&'a str),
    Rust(&'a str, rustc_demangle::Demangle<'a>),
    Cpp(&'a str, cpp_demangle::Symbol<&'a str>),
    /// The stub for this import.
    Stub(Box<Self>),
}

impl<'a> Parsed<'a> {
    pub fn new(symbol: &'a str) -> Self {
        // mold alone gives stubs symbols. They read as those of the other linkers do.
        let import = symbol.strip_suffix("$plt").or_else(|| symbol.strip_suffix("$pltgot"));
        import.map_or_else(|| Self::function(symbol), |import| Self::Stub(Self::function(import).into()))
    }

    fn function(symbol: &'a str) -> Self {
        // glibc calls its own functions through hidden aliases with this prefix.
        let symbol = symbol.strip_prefix("__GI_").unwrap_or(symbol);
        let symbol = without_clone_suffix(symbol.split_once('@').map_or(symbol, |(name, _)| name));
        if !is_mangled(symbol) {
            Self::Plain(symbol)
        } else if let Ok(name) = rustc_demangle::try_demangle(symbol) {
            Self::Rust(symbol, name)
        } else {
            cpp_demangle::Symbol::new(symbol).map_or(Self::Plain(symbol), |name| Self::Cpp(symbol, name))
        }
    }

    /// See [`demangle`].
    pub fn name(&self) -> Cow<'a, str> {
        let (symbol, text) = match self {
            Self::Plain(symbol) => (symbol, None),
            Self::Rust(symbol, name) => (symbol, written(|text| write!(text, "{name:#}"))),
            Self::Cpp(symbol, name) => {
                let options = DemangleOptions::new().no_params().no_return_type();
                (symbol, written(|text| name.structured_demangle(text, &options)))
            }
            Self::Stub(import) => return format!("{}@plt", import.name()).into(),
        };
        text.map_or(Cow::Borrowed(*symbol), Cow::Owned)
    }

    /// What [`Parsed::name`] leaves out after a C++ function's name, such as `(int) const`.
    pub fn parameters(&self) -> String {
        let Self::Cpp(_, name) = self else { return String::new() };
        let options = DemangleOptions::new().no_return_type();
        let text = written(|text| name.structured_demangle(text, &options)).unwrap_or_default();
        let mut depth = 0;
        let opens_list = |&(_, c): &(usize, char)| {
            depth += i32::from(c == ')') - i32::from(c == '(');
            c == '(' && depth == 0
        };
        text.char_indices()
            .rev()
            .find(opens_list)
            .map_or_else(String::new, |(start, _)| text[start..].to_owned())
    }
}

/// What `write` gives, unless that fails or is too long.
fn written(write: impl FnOnce(&mut Bounded) -> fmt::Result) -> Option<String> {
    let mut text = Bounded(String::new());
    write(&mut text).ok().map(|()| text.0)
}

/// Debug information names `f.constprop.0` and `f.cold` as `f`, and so do we, with or without it.
fn without_clone_suffix(symbol: &str) -> &str {
    const SUFFIXES: [&str; 6] = [".cold", ".constprop.", ".isra.", ".llvm.", ".lto_priv.", ".part."];
    let is_suffix = |at: usize, suffix: &str| {
        symbol[at..]
            .strip_prefix(suffix)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with(|c: char| c.is_ascii_digit() || c == '.'))
    };
    let mut dots = symbol.match_indices('.').map(|(at, _)| at);
    &symbol[..dots.find(|&at| at > 0 && SUFFIXES.iter().any(|it| is_suffix(at, it))).unwrap_or(symbol.len())]
}

struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > MAX_BYTES { Err(fmt::Error) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::{Parsed, demangle};

    #[test]
    fn overloads_differ_in_their_parameters() {
        let symbols = ["_ZNK1A1fEv", "_Z1fPFviE.cold", "_ZN1AclEi", "f", "_Zbroken"];
        assert_eq!(
            symbols.map(|it| Parsed::new(it).parameters()),
            ["() const", "(void (*)(int))", "(int)", "", ""]
        );
    }

    #[test]
    fn symbols_read_as_their_functions() {
        for (symbol, name) in [
            ("_ZN4shop8checkoutEv", "shop::checkout"),
            ("_ZN4shop8checkoutEv.cold", "shop::checkout"),
            ("_Z3maxIiET_S0_S0_", "max<int>"),
            ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"),
            ("_RNvCs1234_7mycrate4work", "mycrate::work"),
            ("burn.constprop.0.isra.0", "burn"),
            ("memcpy@@GLIBC_2.14", "memcpy"),
            ("main.coldStart", "main.coldStart"),
            ("main.part.String", "main.part.String"),
            ("_ZN4shop8checkoutEv$plt", "shop::checkout@plt"),
            ("__GI_mprotect", "mprotect"),
            ("_Zbroken", "_Zbroken"),
            ("f", "f"),
        ] {
            assert_eq!(demangle(symbol), name);
        }
    }
}
