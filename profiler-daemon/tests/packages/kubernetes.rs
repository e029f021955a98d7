//! The manifests and the chart, before a real kube-apiserver. It has no nodes, so nothing is ever started.

use std::fs;

use serde_json::{Value, json};

use crate::chart::{self, EVERYTHING, HELM, RELEASE};
use crate::support::{Scratch, Target, eventually};
use crate::{in_own_network, manifests, scratch};

const KUBECTL: &str = "env -u HTTPS_PROXY -u https_proxy KUBECONFIG=/dev/null kubectl-1.34 \
    --cache-dir cache --server https://127.0.0.1:6443 --certificate-authority certs/apiserver.crt --token admin";

/// etcd and the API server, which end with the test.
fn start_cluster(scratch: &Scratch) -> [Target; 2] {
    scratch.sh("openssl ecparam -name prime256v1 -genkey -noout -out accounts.key
                echo admin,admin,1,system:masters >tokens.csv");
    let etcd = Target::start(scratch, "exec etcd --data-dir etcd >etcd.log 2>&1");
    let mut server = Target::start(
        scratch,
        // Service accounts come from a controller, and none runs.
        "exec kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir certs --token-auth-file tokens.csv \
         --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --endpoint-reconciler-type none \
         --service-account-key-file accounts.key --service-account-signing-key-file accounts.key \
         --service-account-issuer test --service-cluster-ip-range 192.0.2.0/24 \
         --disable-admission-plugins ServiceAccount >server.log 2>&1",
    );
    let ask = "curl -qsf --noproxy '*' --cacert certs/apiserver.crt -H 'Authorization: Bearer admin' \
               https://127.0.0.1:6443/readyz || sleep 0.3";
    eventually("the API server", || {
        assert!(
            server.0.try_wait().expect("a status").is_none(),
            "{}",
            scratch.sh("tail etcd.log server.log")
        );
        (scratch.sh(ask) == "ok").then_some(())
    });
    [server, etcd]
}

/// The server's reason for refusing `object`, if it does.
fn refusal(scratch: &Scratch, object: &Value) -> Option<String> {
    fs::write(scratch.path("object.json"), object.to_string()).expect("a file");
    let command = format!("{KUBECTL} apply --dry-run=server --validate=strict -f object.json");
    let output = scratch.shell(&command).output().expect("kubectl");
    (!output.status.success()).then(|| String::from_utf8_lossy(&output.stderr).into_owned())
}

#[test]
fn api_server_accepts_the_manifests_and_refuses_broken_ones() {
    in_own_network(|| {
        let scratch = scratch();
        let _cluster = start_cluster(&scratch);
        manifests::copy(&scratch);
        let created =
            scratch.sh(&format!("{KUBECTL} apply --validate=strict --warnings-as-errors -k kubernetes"));
        assert_eq!(created.matches(" created\n").count(), 3, "{created}");
        let changed = scratch.sh(&format!(
            "{KUBECTL} apply --validate=strict --warnings-as-errors -k {}",
            manifests::WITH_TLS
        ));
        assert!(changed.contains("daemonset.apps/profiler-daemon configured"), "{changed}");

        // What the DaemonSet's controller would ask for has to get past pod security.
        let set = manifests::object(&scratch, "DaemonSet");
        let pod = |namespace: &str| {
            let metadata = json!({"name": "pod", "namespace": namespace});
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": set["spec"]["template"]["spec"]})
        };
        assert_eq!(refusal(&scratch, &pod("profiler")), None);
        scratch.sh(&format!("{KUBECTL} label namespace default pod-security.kubernetes.io/enforce=baseline"));
        eventually("the label to count", || {
            refusal(&scratch, &pod("default")).filter(|it| it.contains("hostPID"))
        });

        for (right, wrong, reason) in [
            ("readOnlyRootFilesystem", "readonlyRootFilesystem", "unknown field"),
            ("spec.nodeName", "spec.node", "field label not supported"),
            ("\"512Mi\"", "\"1Mi\"", "must be less than or equal to memory limit"),
        ] {
            let broken = serde_json::from_str(&set.to_string().replace(right, wrong)).unwrap();
            let refusal = refusal(&scratch, &broken).unwrap_or_else(|| panic!("{wrong} was accepted"));
            assert!(refusal.contains(reason), "{refusal}");
        }
        check_chart(&scratch);
    });
}

/// Puts the chart in the place of the manifests, in their namespace.
fn check_chart(scratch: &Scratch) {
    let helm = format!(
        "{HELM} --kube-apiserver https://127.0.0.1:6443 --kube-ca-file certs/apiserver.crt --kube-token admin"
    );
    let installed = scratch.sh(&format!(
        "{KUBECTL} -n profiler delete daemonset profiler-daemon; {helm} install {RELEASE}
         {helm} upgrade {RELEASE} --set push.only=true,otlp.url=http://a.example,history.storage=memory
         {KUBECTL} -n profiler get daemonset profiler-daemon -o yaml"
    ));
    assert!(installed.contains("PROFILER_PUSH_ONLY") && !installed.contains("hostPath"), "{installed}");

    // The server knows neither OpenShift's kinds nor the Prometheus Operator's.
    let mut all = chart::objects(scratch, EVERYTHING);
    all.retain(|it| it["kind"] != "SecurityContextConstraints" && it["kind"] != "PodMonitor");
    let spec = chart::of_kind(&all, "DaemonSet")["spec"]["template"]["spec"].clone();
    let metadata = json!({"name": "pod", "namespace": "profiler"});
    all.push(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}));
    assert_eq!(all.len(), 5);
    scratch.sh(&format!("{helm} uninstall --namespace profiler profiler-daemon"));
    assert_eq!(refusal(scratch, &json!({"apiVersion": "v1", "kind": "List", "items": all})), None);
}
