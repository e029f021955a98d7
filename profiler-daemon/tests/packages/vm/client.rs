//! Asks a daemon in the guest, and checks what it should see however it was started.

use serde_json::Value;

use super::{Guest, Targets};
use crate::support::Stacks;

const WGET: &str = "busybox wget -qO-";

pub struct Client {
    /// The command that fetches a URL, and the URL's start.
    pub fetch: String,
}

impl Client {
    /// Root on the guest's loopback, for a daemon with the default settings.
    pub fn local() -> Self {
        Self { fetch: format!("{WGET} http://127.0.0.1:6070") }
    }

    /// A client in the network of process `pid`.
    pub fn beside(pid: &str, address: &str, token: Option<&str>) -> Self {
        let header =
            token.map(|token| format!("--header 'Authorization: Bearer {token}'")).unwrap_or_default();
        Self { fetch: format!("nsenter --target {pid} --net {WGET} {header} http://{address}") }
    }

    pub fn get(&self, guest: &mut Guest, path: &str) -> Result<String, String> {
        guest.try_sh(&format!("{}'{path}'", self.fetch))
    }

    pub fn folded(&self, guest: &mut Guest, parameters: &str) -> Result<Stacks, String> {
        Ok(Stacks::parse(&self.get(guest, &format!("/profile?format=folded&{parameters}"))?))
    }

    /// The one row that `/processes` has for `parameters`.
    pub fn process(&self, guest: &mut Guest, parameters: &str) -> Result<Value, String> {
        let json = self.get(guest, &format!("/processes?{parameters}"))?;
        serde_json::from_str(&json).map(|[row]: [Value; 1]| row).map_err(|_| json)
    }

    /// Repeats `work`, which prints a pid, until that process has ten samples with `chain`.
    pub fn await_samples(&self, guest: &mut Guest, work: &str, chain: &[&str]) -> Stacks {
        guest.eventually(&format!("{chain:?} in `{work}`"), |guest| {
            let pid = guest.sh(work);
            let stacks = self.folded(guest, &format!("pid={pid}&since=1h"))?;
            if stacks.count(chain) >= 10 { Ok(stacks) } else { Err(stacks.to_string()) }
        })
    }

    /// Another user's program, which is older than the daemon, and whose debug file only that user may read.
    pub fn assert_native_stacks(&self, guest: &mut Guest) {
        let stacks = self.await_samples(guest, "ask split 0.5", &["_start", "main", "heavy", "spin"]);
        assert!(stacks.share(&["_start", "main"]) > 0.9, "{stacks}");
        // Only the DWARF worker can tell the header that `spin` is from.
        guest
            .sh(&format!("{}'/profile?comm=split&since=1h' | busybox gzip -d | grep -ac spin.h", self.fetch));
    }

    /// Runs a program that then ends, and returns the parameters that ask for it, with its stacks.
    pub fn make_history(&self, guest: &mut Guest) -> (String, String) {
        guest.eventually("a program in history", |guest| {
            let pid = guest.sh("sh -c 'echo $$; exec ./chain 0.5 >/dev/null'; sleep 1");
            let parameters = format!("pid={pid}&comm=chain&from=0&until={}", guest.sh("date +%s"));
            let stacks = self.folded(guest, &parameters)?;
            if stacks.count(&["main", "spin"]) >= 10 {
                Ok((parameters, stacks.to_string()))
            } else {
                Err(stacks.to_string())
            }
        })
    }

    /// Asserts that what [`Client::make_history`] gave is still there, and that history has a gap for each of the `stops`.
    pub fn assert_history(&self, guest: &mut Guest, (parameters, stacks): &(String, String), stops: usize) {
        guest.eventually("the daemon", |guest| self.get(guest, "/readyz"));
        let found = guest.eventually("its history", |guest| self.folded(guest, parameters));
        assert_eq!(found.to_string(), *stacks);
        let history: Value =
            serde_json::from_str(&self.get(guest, "/history").expect("a reply")).expect("JSON");
        let gaps =
            history["gaps"].as_array().expect("a list").iter().filter(|gap| gap["reason"] == "not running");
        assert!(
            gaps.count() >= stops && history["trouble"].is_null() && history["on_disk"] == true,
            "{history}"
        );
    }

    pub fn assert_kernel_names(&self, guest: &mut Guest) {
        let work = "timeout 0.7 sh -c 'echo $$; exec dd if=/dev/urandom of=/dev/null bs=64k' || true";
        self.await_samples(guest, work, &["dd", "do_syscall_64_[k]", "vfs_read_[k]"]);
    }

    /// Another user's JVM, and what its hooks add.
    pub fn assert_java_and_hooks(&self, guest: &mut Guest, targets: &Targets) {
        let pid = &targets.java;
        let work = format!("ask java go >/dev/null; echo {pid}");
        self.await_samples(guest, &work, &["Hirer.run", "Hirer.compute"]);
        self.await_hooks(guest, targets, "attached");
        guest.sh(&work);
        guest.eventually("a thread's creator and object", |guest| {
            let json = self.get(guest, &format!("/threads?pid={pid}"))?;
            let threads: Vec<Value> = serde_json::from_str(&json).expect("JSON");
            let is_hired = |thread: &Value| {
                let stack = thread["creation_stack"].to_string();
                stack.contains(r#""Hirer.main","Hirer.hire""#) && thread["vm_thread"].is_string()
            };
            if threads.iter().any(is_hired) { Ok(()) } else { Err(json) }
        });
    }

    /// Keeps the JVM busy until the status of its hooks has `words`.
    pub fn await_hooks(&self, guest: &mut Guest, targets: &Targets, words: &str) {
        guest.eventually(&format!("hooks with {words:?}"), |guest| {
            guest.sh("ask java go");
            let hooks = self.process(guest, &format!("pid={}", targets.java))?["hooks"].to_string();
            if hooks.contains(words) { Ok(()) } else { Err(hooks) }
        });
    }
}
