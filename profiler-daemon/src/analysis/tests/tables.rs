//! Tables and trees, as their JSON has them.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::Value;

use crate::api::Params;
use crate::api::files::parse_presentation;
use crate::formats::tests::fixture::{self, PERIOD, add, folded, located, task};
use crate::model::{Origin, Profile};

const CALLS: &str = "app;main;load;parse;scan 5
                     app;main;load;parse 2
                     app;main;save;parse;parse;check;parse;memcpy@/lib/libc.so.6 3
                     app;main;save;write_[k] 10";

fn rows(mut profile: Profile, query: &str) -> Vec<Value> {
    let presentation = parse_presentation(Params::from_query(&format!("format=json&{query}"))).unwrap();
    presentation.shape(&mut profile).unwrap();
    serde_json::from_slice::<Value>(&presentation.render(&profile).unwrap()).unwrap()["rows"]
        .as_array()
        .unwrap()
        .clone()
}

/// Each row as `name self total`, in periods, with a dot for each level of a tree.
fn table(profile: Profile, query: &str) -> String {
    let line = |row: &Value| {
        let [own, total] = ["self", "total"].map(|key| row[key].as_u64().unwrap() / PERIOD);
        format!(
            "{}{} {own} {total}",
            ".".repeat(row["depth"].as_u64().unwrap_or(0) as usize),
            row["name"].as_str().unwrap()
        )
    };
    Vec::from_iter(rows(profile, query).iter().map(line)).join("|")
}

#[test]
fn each_view_has_its_sums_and_recursion_counts_once() {
    for (query, expected) in [
        ("rows=4", "write_[k] 10 10|scan 5 5|memcpy 3 3|parse 2 10"),
        ("view=own&rows=3", "save 10 13|parse 5 10|scan 5 5"),
        ("view=callers&focus=parse", "load 2 7|check 0 3|save 0 3"),
        ("view=callees&focus=parse", "scan 5 5|memcpy 3 3|check 0 3"),
        ("view=callers&focus=libc", "parse 3 3"),
        ("view=callers&focus=memcpy&hide=libc|parse", "check 3 3"),
        ("view=callers&focus=write&frames=native", "save 10 10"),
        ("view=callers&focus=^main$", ""),
        ("view=binaries", "[kernel] 10 10|/srv/app 7 20|/lib/libc.so.6 3 3"),
        ("view=tree&rows=5", "app 0 20|.main 0 20|..save 0 13|...write_[k] 10 10|..load 0 7"),
        ("view=tree&invert=true&focus=scan&rows=2", "scan 0 5|.parse 0 5"),
    ] {
        assert_eq!(table(folded(CALLS), query), expected, "{query}");
    }
}

#[test]
fn lines_of_one_function_are_apart() {
    let (mut profile, task) = (fixture::empty(), task(7, "app", "app"));
    add(&mut profile, &task, [located("/x", 1, &[("main", 3), ("hot", 10)])], 7 * PERIOD);
    add(&mut profile, &task, [located("/x", 2, &[("main", 3), ("hot", 12)])], 2 * PERIOD);
    assert_eq!(table(profile.clone(), "view=lines"), "hot hot.c:10 7 7|hot hot.c:12 2 2|main main.c:3 0 9");
    assert_eq!(table(profile, "view=lines&focus=main"), "main main.c:3 0 9");
}

#[test]
fn own_code_is_told_from_libraries_in_each_language() {
    use Origin::{Application, Library, Platform};
    for (kind, name, file, origin) in [
        ("java", "shop.Shop.order", "Shop.java", Application),
        ("java", "org.springframework.web.A.b", "", Library),
        ("java", "java.util.HashMap.get", "", Platform),
        ("python", "run", "/srv/shop/app.py", Application),
        ("python", "get", "/srv/venv/lib/python3.12/site-packages/flask/app.py", Library),
        ("python", "loads", "/usr/lib/python3.11/json/__init__.py", Platform),
        ("ruby", "Order#total", "/srv/app/models/order.rb", Application),
        ("ruby", "Rack#call", "/usr/lib/ruby/gems/3.1.0/gems/rack/a.rb", Library),
        ("ruby", "Array#each", "", Platform),
        ("go", "shop/orders.Total", "/src/orders/a.go", Application),
        ("go", "main.main", "/src/main.go", Application),
        ("go", "github.com/a/b.F", "/root/go/pkg/mod/github.com/a/b@v1.2.0/b.go", Library),
        ("go", "net/http.(*conn).serve", "/usr/lib/go/src/net/http/server.go", Platform),
        ("jit", "total", "/srv/shop.js", Application),
        ("jit", "next", "/srv/node_modules/express/a.js", Library),
        ("jit", "emit", "node:events", Platform),
        ("/usr/bin/shop", "shop::total", "src/main.rs", Application),
        ("/srv/libshop.so", "total", "", Application),
        ("/srv/shop", "tokio::spawn", "/root/.cargo/registry/src/a/tokio/a.rs", Library),
        ("/usr/lib/libz.so.1", "deflate", "", Library),
        ("/srv/shop", "<core::slice::Iter as A>::next", "", Platform),
        ("/lib/libc.so.6", "read", "", Platform),
    ] {
        let found = match crate::runtime::languages().into_iter().find(|it| it.name == kind) {
            Some(language) => (language.origin)(name, file),
            None => crate::analysis::native_origin::of(name, file, kind),
        };
        assert_eq!(found, origin, "{name}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]
    #[test]
    fn self_times_add_up_to_the_whole_in_every_view(stacks in prop::collection::vec(("[ab](;[abc]){1,6}", 1..9_u64), 1..12)) {
        let profile = folded(&String::from_iter(stacks.iter().map(|(stack, periods)| format!("{stack} {periods}\n"))));
        for query in ["", "view=own", "view=tree", "view=tree&invert=true", "view=lines", "view=binaries", "view=stacks", "hide=^a$"] {
            let own: u64 = rows(profile.clone(), query).iter().map(|row| row["self"].as_u64().unwrap()).sum();
            prop_assert_eq!(own, profile.total(), "{}", query);
        }
    }
}
