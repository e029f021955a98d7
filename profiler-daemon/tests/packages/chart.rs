//! The Helm chart, as helm renders it. `kubernetes` installs it, and `pod_network` runs its settings.

use serde_json::{Value, json};

use crate::manifests::{self, BASE, WITH_TLS, list, text};
use crate::scratch;
use crate::support::Scratch;

pub const HELM: &str = "env -u HTTPS_PROXY -u https_proxy KUBECONFIG=/dev/null HOME=$PWD helm-4";
/// The release, the chart, and the one value without a default.
pub const RELEASE: &str = "profiler-daemon deploy/helm --namespace profiler --set image.repository=registry.example/profiler-daemon";
/// Values that turn on every part.
pub const EVERYTHING: &str = "--set openshift=true,podMonitor.enabled=true,podMonitor.interval=30s,tls.secret=tls \
    --set history.storage=emptyDir,history.disk=2GiB,history.retention=7d,ipv6=true \
    --set image.pullSecrets={pull},podLabels.team=a,podAnnotations.note=b,env.PROFILER_FREQUENCY=19 \
    --set pyroscope.url=https://a.example,pyroscope.tokenSecret.name=a,pyroscope.tokenSecret.key=token \
    --set otlp.url=https://b.example,otlp.protocol=grpc,otlp.headersSecret.name=b,otlp.headersSecret.key=headers \
    --set push.caSecret.name=c,push.caSecret.key=ca.crt,priorityClassName=system-node-critical";

/// The chart's objects with `flags`. No server is asked.
pub fn objects(scratch: &Scratch, flags: &str) -> Vec<Value> {
    manifests::parse(scratch, &format!("{HELM} template {RELEASE} {flags}"))
}

pub fn of_kind<'a>(objects: &'a [Value], kind: &str) -> &'a Value {
    objects.iter().find(|it| it["kind"] == kind).unwrap_or_else(|| panic!("no {kind}"))
}

/// Sorts the lists whose order means nothing.
fn sort_by_name(value: &mut Value) {
    match value {
        Value::Array(elements) => {
            elements.sort_by_key(|it| it["name"].to_string());
            elements.iter_mut().for_each(sort_by_name);
        }
        Value::Object(members) => members.values_mut().for_each(sort_by_name),
        _ => {}
    }
}

#[test]
fn chart_and_kustomize_make_the_same_pod() {
    let scratch = scratch();
    manifests::copy(&scratch);
    for folder in [BASE, WITH_TLS] {
        // kustomize adds a hash to each Secret's name.
        let secrets = manifests::objects(&scratch, folder, "Secret");
        let flags = secrets.iter().map(|secret| {
            let value = if secret["type"] == "kubernetes.io/tls" { "tls.secret" } else { "tokenSecret" };
            format!(" --set {value}={}", text(&secret["metadata"]["name"]))
        });
        let [rendered] = objects(&scratch, &String::from_iter(flags)).try_into().expect("only a DaemonSet");
        let [ours, theirs] =
            [rendered, manifests::objects(&scratch, folder, "DaemonSet").remove(0)].map(|mut set| {
                // Two releases must not select each other's pods.
                for labels in ["/spec/selector/matchLabels", "/spec/template/metadata/labels"] {
                    set.pointer_mut(labels)
                        .and_then(Value::as_object_mut)
                        .unwrap()
                        .remove("app.kubernetes.io/instance");
                }
                sort_by_name(&mut set);
                format!("{:#}", json!([set["metadata"]["name"], set["metadata"]["namespace"], set["spec"]]))
            });
        assert!(ours == theirs, "the chart has\n{ours}\nand {folder} has\n{theirs}");
    }
}

#[test]
fn constraints_allow_just_what_the_pod_asks_and_the_monitor_finds_its_port() {
    let scratch = scratch();
    for storage in ["hostPath", "emptyDir"] {
        let all = objects(&scratch, &format!("{EVERYTHING} --set history.storage={storage}"));
        let (template, allowed) =
            (&of_kind(&all, "DaemonSet")["spec"]["template"], of_kind(&all, "SecurityContextConstraints"));
        let (pod, container) = (&template["spec"], &template["spec"]["containers"][0]);
        let context = &container["securityContext"];
        assert_eq!(allowed["allowedCapabilities"], context["capabilities"]["add"]);
        assert_eq!(allowed["requiredDropCapabilities"], context["capabilities"]["drop"]);
        assert_eq!(allowed["runAsUser"]["uid"], context["runAsUser"]);
        assert_eq!(allowed["allowHostPID"], pod["hostPID"]);
        assert_eq!(allowed["allowHostDirVolumePlugin"], storage == "hostPath");
        assert_eq!(allowed["volumes"], json!([storage, "secret"]));
        assert!(list(&pod["volumes"]).all(|it| it[storage].is_object() || it["secret"].is_object()), "{pod}");

        let (name, role, binding) =
            (&allowed["metadata"]["name"], of_kind(&all, "Role"), of_kind(&all, "RoleBinding"));
        assert_eq!(template["metadata"]["annotations"]["openshift.io/required-scc"], *name);
        assert_eq!(role["rules"][0]["resourceNames"], json!([name]));
        assert_eq!(binding["roleRef"]["name"], role["metadata"]["name"]);
        assert_eq!(binding["subjects"][0]["name"], pod["serviceAccountName"]);
        assert_eq!(of_kind(&all, "ServiceAccount")["metadata"]["name"], pod["serviceAccountName"]);

        let monitor = &of_kind(&all, "PodMonitor")["spec"];
        let selector = monitor["selector"]["matchLabels"].as_object().unwrap();
        assert!(
            selector.len() == 2
                && selector.iter().all(|(key, it)| template["metadata"]["labels"][key] == *it)
        );
        assert_eq!(monitor["podMetricsEndpoints"][0]["port"], container["readinessProbe"]["httpGet"]["port"]);
    }
}

#[test]
fn each_variable_of_the_chart_is_a_flag() {
    let scratch = scratch();
    let (help, all) = (scratch.sh("dist/profiler-daemon serve --help"), objects(&scratch, EVERYTHING));
    let variables = &of_kind(&all, "DaemonSet")["spec"]["template"]["spec"]["containers"][0]["env"];
    assert_eq!(list(variables).count(), 15, "{variables:#}");
    for name in list(variables).map(|it| text(&it["name"])) {
        assert!(["=", "]"].iter().any(|end| help.contains(&format!("[env: {name}{end}"))), "{name}");
    }
}

#[test]
fn bad_values_are_refused_by_name() {
    let scratch = scratch();
    for (values, words) in [
        ("image.repository=", "set image.repository"),
        ("image.repository=registry.example/a:1", "/image/repository"),
        ("histroy.disk=1GiB", "'histroy' not allowed"),
        ("history.storage=nfs", "'hostPath', 'emptyDir', 'memory'"),
        ("history.hostPath=/", "/history/hostPath"),
        ("history.disk=lots", "/history/disk"),
        ("history.storage=memory,history.disk=1GiB", "history.storage is memory"),
        ("tokenSecret=", "set tokenSecret, or push.only"),
        ("push.only=true", "set pyroscope.url or otlp.url"),
        ("push.only=true,otlp.url=http://a,tls.secret=a", "leave tls.secret empty"),
        ("pyroscope.url=a.example:4040", "/pyroscope/url"),
        ("pyroscope.url=https://me:secret@a.example", "/pyroscope/url"),
        ("otlp.tenant=a", "set otlp.url"),
        ("otlp.url=http://a,otlp.user=a", "otlp.user and otlp.passwordSecret go together"),
        ("otlp.url=http://a,otlp.tokenSecret.name=a", "/otlp/tokenSecret"),
        ("env.PROFILER_LISTEN=0.0.0.0:6070", "env.PROFILER_LISTEN is the chart's"),
    ] {
        let complaint = scratch.sh(&format!("! {HELM} template {RELEASE} --set '{values}' 2>&1 >/dev/null"));
        assert!(complaint.contains(words), "{values}: {complaint}");
    }
}
