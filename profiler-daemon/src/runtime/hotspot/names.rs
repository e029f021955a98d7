//! Turns the VM's symbols into the names that profiles show.

/// The text of a symbol, which is in the class file's "modified UTF-8". None for bytes that are not.
pub fn symbol_text(bytes: &[u8]) -> Option<String> {
    if bytes.is_ascii() && !bytes.contains(&0) {
        return String::from_utf8(bytes.to_vec()).ok();
    }
    let mut rest = bytes;
    let mut units = Vec::with_capacity(bytes.len());
    while let Some(&first) = rest.split_off_first() {
        let (bits, following) = match first {
            0x01..=0x7f => (first, 0),
            0xc0..=0xdf => (first & 0x1f, 1),
            0xe0..=0xef => (first & 0x0f, 2),
            _ => return None,
        };
        let mut unit = u16::from(bits);
        for &byte in rest.split_off(..following)? {
            unit = unit << 6 | u16::from(Some(byte).filter(|byte| byte & 0xc0 == 0x80)? & 0x3f);
        }
        units.push(unit);
    }
    Some(String::from_utf16_lossy(&units))
}

/// `java.util.HashMap.resize`, from the class's internal name and the method's.
pub fn method_name(class: &str, method: &str) -> String {
    format!("{}.{method}", without_run_specifics(class).replace('/', "."))
}

/// `(int, String[], java.util.ThreadList)`, from a method's descriptor. None if that is cut, or if the VM made the
/// class: many such classes go by one name.
pub fn parameters(class: &str, descriptor: &str) -> Option<String> {
    let (mut rest, _) = descriptor.strip_prefix('(')?.rsplit_once(')')?;
    let mut types = Vec::new();
    while !rest.is_empty() {
        let element = rest.trim_start_matches('[');
        let dimensions = rest.len() - element.len();
        let (letter, after) = element.split_at_checked(1)?;
        let name;
        (name, rest) = match letter {
            "L" => after.split_once(';')?,
            "B" => ("byte", after),
            "C" => ("char", after),
            "D" => ("double", after),
            "F" => ("float", after),
            "I" => ("int", after),
            "J" => ("long", after),
            "S" => ("short", after),
            "Z" => ("boolean", after),
            _ => return None,
        };
        let name = name.strip_prefix("java/lang/").filter(|it| !it.contains('/')).unwrap_or(name);
        types.push(name.replace('/', ".") + &"[]".repeat(dimensions));
    }
    (without_run_specifics(class) == class).then(|| format!("({})", types.join(", ")))
}

/// The source file's path below the root of its packages.
pub fn source_path(class: &str, file: &str) -> String {
    without_run_specifics(class)
        .rsplit_once('/')
        .map_or_else(|| file.to_owned(), |(package, _)| format!("{package}/{file}"))
}

/// The VM adds an address or a serial number to the name of a class that it makes, so it differs from run to run.
fn without_run_specifics(class: &str) -> &str {
    const LAMBDA: &str = "$$Lambda";
    let is_address = |digits: &str| !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_hexdigit());
    let mut stems = ["+0x", "/0x"].into_iter().filter_map(|mark| class.rsplit_once(mark));
    let class = stems.find(|(_, digits)| is_address(digits)).map_or(class, |(stem, _)| stem);
    let is_serial = |rest: &str| rest.bytes().all(|byte| byte.is_ascii_digit() || b"$/".contains(&byte));
    match class.rfind(LAMBDA).map(|at| class.split_at(at + LAMBDA.len())) {
        Some((stem, rest)) if is_serial(rest) => stem,
        _ => class,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lambdas_have_one_name_in_every_run_and_release() {
        for class in [
            "a/B$$Lambda$1",
            "a/B$$Lambda$27/1831932724",
            "a/B$$Lambda$14+0x0000000800c03000",
            "a/B$$Lambda+0x7f3c",
        ] {
            assert_eq!(method_name(class, "run"), "a.B$$Lambda.run");
        }
        assert_eq!(
            method_name("java/lang/invoke/LambdaForm$MH+0x00007f", "invoke"),
            "java.lang.invoke.LambdaForm$MH.invoke"
        );
        assert_eq!(method_name("a/B$$LambdaHelper$1", "run"), "a.B$$LambdaHelper$1.run");
        assert_eq!(source_path("a/b/C$D", "C.java"), "a/b/C.java");
        assert_eq!(source_path("C", "C.java"), "C.java");
    }

    #[test]
    fn descriptor_reads_as_java_does() {
        let descriptor = "(I[[Ljava/lang/String;Ljava/util/Map$Entry;Z)V";
        assert_eq!(
            parameters("A", descriptor).as_deref(),
            Some("(int, String[][], java.util.Map$Entry, boolean)")
        );
        assert_eq!(parameters("A", "()I").as_deref(), Some("()"));
        assert_eq!(parameters("A$$Lambda$1", "()I"), None);
    }

    proptest::proptest! {
        #![proptest_config(proptest::test_runner::Config {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..Default::default()
        })]
        #[test]
        fn any_descriptor_gives_a_list_or_nothing(descriptor in r"\(?[\[LIJé;/()]{0,12}\)?V") {
            assert!(parameters("A", &descriptor).is_none_or(|list| list.starts_with('(') && list.ends_with(')')));
        }
    }

    #[test]
    fn modified_utf8_becomes_text() {
        assert_eq!(symbol_text(b"gr\xc3\xb6\xc3\x9fe").as_deref(), Some("größe"));
        assert_eq!(symbol_text(b"\xed\xa0\xb5\xed\xb1\xa5").as_deref(), Some("𝑥"));
        assert_eq!(symbol_text(b"a\0b"), None);
        assert_eq!(symbol_text(b"a\xc3"), None);
    }
}
