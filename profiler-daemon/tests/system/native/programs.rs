//! In programs as distributions ship them, nearly every stack reaches its root.

use super::expect::{assert_nearly_all_whole, record_script};
use crate::support::Scratch;

#[test]
fn xz_is_whole_with_and_without_threads() {
    let scratch = Scratch::new();
    scratch.sh("seq 400000 > numbers");
    assert_nearly_all_whole(&record_script(&scratch, "xz -T1 < numbers > out; xz -d < out > back"));
    assert_nearly_all_whole(&record_script(&scratch, "xz -T3 --block-size=500k < numbers > out"));
}

#[test]
fn sqlite_is_whole() {
    let script = r#"sqlite3 data.db "
        create table t as with recursive n(i) as (select 1 union all select i + 1 from n where i < 500000)
            select i, hex(randomblob(12)) as word, sqrt(i) as root from n;
        create index words on t(word);
        select count(*), sum(a.root) from t a join t b using (word) where a.word like '%A%';""#;
    assert_nearly_all_whole(&record_script(&Scratch::new(), script));
}

#[test]
fn gcc_build_is_whole() {
    let script = "for it in $W/native/*.c; do gcc -O2 -g -DNAME=any -shared -fPIC $it -o out; done
        echo '#include <iostream>
            int main() { std::cout << 1; }' | g++ -O2 -x c++ - -o out";
    assert_nearly_all_whole(&record_script(&Scratch::new(), script));
}

#[test]
fn rustc_build_is_whole() {
    let rustc = std::path::Path::new(env!("CARGO")).with_file_name("rustc");
    let script =
        format!("for it in 0 1 2 3; do '{}' -C opt-level=$it $W/native/inlined.rs; done", rustc.display());
    assert_nearly_all_whole(&record_script(&Scratch::new(), &script));
}
