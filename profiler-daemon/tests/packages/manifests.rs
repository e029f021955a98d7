//! The manifests, as kustomize renders them.

use serde_json::Value;

use crate::support::Scratch;

pub const TOKEN: &str = "a-token-for-tests";

/// Copies the manifests to `kubernetes`, and adds the token as deploy/README.md says.
pub fn copy(scratch: &Scratch) {
    scratch.sh(&format!("cp -r deploy/kubernetes/ kubernetes; echo {TOKEN} >kubernetes/token"));
}

/// The object of `kind` in that copy. No server is asked.
pub fn object(scratch: &Scratch, kind: &str) -> Value {
    let json = scratch.sh("export KUBECONFIG=/dev/null; kubectl-1.34 kustomize kubernetes >all.yaml
                           kubectl-1.34 annotate --local -f all.yaml -o json read-by=test");
    let mut objects =
        serde_json::Deserializer::from_str(&json).into_iter::<Value>().map(|it| it.expect("JSON"));
    objects.find(|object| object["kind"] == kind).unwrap_or_else(|| panic!("no {kind} in:\n{json}"))
}
