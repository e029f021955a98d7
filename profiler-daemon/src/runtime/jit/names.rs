//! Turns the names in a perf map into frames.

use std::sync::Arc;

use crate::model::{Definition, Frame, FrameKind, Function, Linkage};

/// How V8 begins the name of a JavaScript function's code.
const V8_FUNCTIONS: [&str; 5] = ["JS:", "LazyCompile:", "InterpretedFunction:", "Function:", "Script:"];
/// Its marks for the tier that made the code.
const TIERS: [char; 5] = ['~', '^', '+', '*', '\''];

/// The frame for the code that a map calls `name`.
pub fn frame(name: &str) -> Frame {
    let plain = Frame::plain(FrameKind::Runtime(&super::LANGUAGE), name);
    javascript(name).map_or(plain.clone(), |function| Frame { functions: [function].into(), ..plain })
}

/// The function of `JS:*compare /srv/shop.js:9:17`, which is the same in every tier.
fn javascript(name: &str) -> Option<Function> {
    let rest = V8_FUNCTIONS.iter().find_map(|start| name.strip_prefix(start))?.trim_start_matches(TIERS);
    let (rest, last) = without_number(rest)?;
    // Node.js 18 writes no column.
    let (rest, line, column) =
        without_number(rest).map_or((rest, last, 0), |(rest, line)| (rest, line, last));
    // Both may have spaces, as a getter's name does.
    let space = [" /", " file://"].iter().find_map(|start| rest.find(start)).or_else(|| rest.rfind(' '))?;
    let (name, file) = (&rest[..space], &rest[space + 1..]);
    let linkage = Linkage::Script { line, column };
    Some(Function {
        name: if name.is_empty() { "<anonymous>" } else { name }.into(),
        file: Some(file.into()),
        line: 0,
        definition: Some(Arc::new(Definition::new("", linkage))),
    })
}

fn without_number(text: &str) -> Option<(&str, u32)> {
    let (rest, number) = text.rsplit_once(':')?;
    Some((rest, number.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]
        #[test]
        fn function_is_the_same_in_every_tier(name in "(get )?[a-zé]{1,4}", file in "/[a-z :]{1,6}|node:[a-z]{1,3}") {
            let function = javascript(&format!("JS:~{name} {file}:9:17")).unwrap();
            prop_assert_eq!((&*function.name, function.file.as_deref()), (&*name, Some(&*file)));
            let older = javascript(&format!("LazyCompile:~{name} {file}:9")).unwrap();
            prop_assert_eq!((&older.name, &older.file), (&function.name, &function.file));
            prop_assert_eq!(Some(function), javascript(&format!("LazyCompile:*'{name} {file}:9:17")));
        }

        #[test]
        fn any_name_gives_a_frame(name in "(JS:)?[*é /:1]{1,10}") {
            prop_assert!(!frame(&name).functions[0].name.is_empty());
        }
    }
}
