//! The manifests, as kustomize renders them.

use serde_json::Value;

use crate::support::Scratch;

pub const TOKEN: &str = "a-token-for-tests";

/// The folders of the manifests, and of the overlay that opens their port with TLS.
pub const BASE: &str = "kubernetes";
pub const WITH_TLS: &str = "kubernetes-tls";

/// Copies both, and adds the token and a certificate as deploy/README.md says.
pub fn copy(scratch: &Scratch) {
    scratch.sh(&format!(
        "cp -r deploy/{BASE} deploy/{WITH_TLS} .; echo {TOKEN} >{BASE}/token
         openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=profiler-daemon \
            -addext subjectAltName=DNS:profiler-daemon -keyout {WITH_TLS}/tls.key -out {WITH_TLS}/tls.crt"
    ));
}

/// The objects of `kind` in the copy of `folder`. No server is asked.
pub fn objects(scratch: &Scratch, folder: &str, kind: &str) -> Vec<Value> {
    let all = parse(scratch, &format!("kubectl-1.34 kustomize {folder}"));
    all.into_iter().filter(|object| object["kind"] == kind).collect()
}

/// The objects in the YAML that `command` prints.
pub fn parse(scratch: &Scratch, command: &str) -> Vec<Value> {
    let json = scratch.sh(&format!(
        "export KUBECONFIG=/dev/null; {command} >all.yaml
         kubectl-1.34 annotate --local -f all.yaml -o json read-by=test"
    ));
    serde_json::Deserializer::from_str(&json).into_iter().map(|it| it.expect("JSON")).collect()
}

/// The one object of `kind` in the base.
pub fn object(scratch: &Scratch, kind: &str) -> Value {
    objects(scratch, BASE, kind).pop().unwrap_or_else(|| panic!("no {kind}"))
}

/// The elements of a list, which may be absent.
pub fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}
