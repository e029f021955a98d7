//! SIGHUP has the daemon read its token and certificate again.

use rustix::process::Signal;

use super::{Guarded, SERVICE, TOKEN, make_certificate};
use crate::support::{Scratch, Target, eventually};

/// Sends the signal, and waits until the log has `lines` lines about such signals.
fn hang_up(guarded: &mut Guarded, lines: usize) {
    guarded.daemon.send_signal(Signal::HUP);
    eventually("the reload", || {
        assert_eq!(guarded.daemon.child.try_wait().expect("a status"), None, "the daemon has ended");
        (guarded.scratch.sh("cat log").matches("SIGHUP: ").count() == lines).then_some(())
    });
}

#[test]
fn daemon_without_secrets_goes_on() {
    let mut guarded = Guarded::start(Scratch::new(), "", "--listen 0");
    hang_up(&mut guarded, 1);
    assert!(guarded.lists_target(&guarded.curl("", "/processes").1));
}

#[test]
fn new_secrets_replace_the_old_and_broken_ones_do_not() {
    let scratch = Scratch::new();
    make_certificate(&scratch);
    let flags = "--listen 0 --token-file token --tls-cert cert.pem --tls-key key.pem";
    let mut guarded = Guarded::start(scratch, "", flags);
    let status = |guarded: &Guarded, token: &str| {
        guarded.curl(&format!("--cacert cert.pem --oauth2-bearer {token}"), "/processes").0
    };
    guarded.scratch.sh("echo second >token");
    make_certificate(&guarded.scratch);
    hang_up(&mut guarded, 2);
    assert_eq!([TOKEN, "second"].map(|token| status(&guarded, token)), [401, 200]);

    guarded.scratch.sh("echo third >token; : >key.pem");
    hang_up(&mut guarded, 4);
    assert_eq!(["second", "third"].map(|token| status(&guarded, token)), [401, 200]);

    guarded.scratch.sh("rm token");
    hang_up(&mut guarded, 6);
    assert_eq!(["second", "third"].map(|token| status(&guarded, token)), [401, 200]);
    assert!(guarded.scratch.sh("cat log").contains("stays in force: cannot read --token-file"));
}

#[test]
fn stream_ends_with_the_token_that_opened_it() {
    let mut guarded = Guarded::start(Scratch::new(), "", "--listen 0 --token-file token");
    let script = format!(
        r#"exec grpcurl -plaintext -H 'authorization: Bearer {TOKEN}' -d '{{"seconds": 0.1}}' \
           {} {SERVICE}/StreamProfiles >profiles 2>&1"#,
        guarded.daemon.address
    );
    let mut client = Target::start(&guarded.scratch, &script);
    let await_more = |guarded: &Guarded| {
        let count = || guarded.scratch.sh("cat profiles || true").matches("contentType").count();
        let before = count();
        eventually("more profiles", || (count() > before + 1).then_some(()));
    };
    await_more(&guarded);
    hang_up(&mut guarded, 1);
    await_more(&guarded);

    guarded.scratch.sh("echo second >token");
    hang_up(&mut guarded, 2);
    eventually("the stream to end", || client.0.try_wait().unwrap());
}
