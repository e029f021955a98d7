//! The daemon as Grafana's Pyroscope data source sees it.

use serde_json::{Value, json};

use super::peers::query;
use super::{Folded, PERIOD, Scene};
use crate::support::Scratch;

pub const CPU: &str = "process_cpu:cpu:nanoseconds:cpu:nanoseconds";

fn after_work() -> Scene {
    let mut scene = Scene::start(Scratch::new(), &["shop", "cart"], "--label zone=a");
    scene.targets[0].ask("0.3");
    scene.targets[1].ask("0.1");
    scene
}

/// `request`, about the last hour.
fn recent(mut request: Value) -> Value {
    let end = jiff::Timestamp::now().as_millisecond() + 1000;
    (request["start"], request["end"]) = (json!(end - 3_600_000), json!(end));
    request
}

fn select(selector: &str) -> Value {
    recent(json!({"profileTypeID": CPU, "labelSelector": selector}))
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// JSON has 64-bit integers as text.
fn number(value: &Value) -> u64 {
    value.as_str().expect("text").parse().expect("a number")
}

/// One side of a flame graph. As in Grafana, a node's parent is the node above it.
fn folded(graph: &Value, side: usize, sides: usize) -> Folded {
    let (mut stacks, mut above) = (Folded::new(), vec![(0..u64::MAX, String::new())]);
    for level in list(&graph["levels"]) {
        let (mut edge, mut nodes) = (0, Vec::new());
        for node in list(&level["values"]).chunks(3 * sides + 1) {
            let [gap, total, own] = [0, 1, 2].map(|index| number(&node[3 * side + index]));
            let span = edge + gap..edge + gap + total;
            edge = span.end;
            if total > 0 {
                let parent = above.iter().find(|(it, _)| it.start <= span.start && span.end <= it.end);
                let name = graph["names"][number(&node[3 * sides]) as usize].as_str().expect("a name");
                let stack = format!("{};{name}", parent.expect("a parent").1);
                stacks.extend((own > 0).then(|| (stack[";total;".len()..].to_owned(), own / PERIOD)));
                nodes.push((span, stack));
            }
        }
        above = nodes;
    }
    stacks
}

#[test]
fn menus_list_the_type_and_the_labels() {
    let scene = after_work();
    for flags in [&[][..], &["-json"]] {
        let ask = |method, request| query(&scene.daemon.address, flags, method, &request);
        let health = ask("ProfileTypes", json!({"start": 1000, "end": 4000}));
        assert_eq!(
            [&health["profileTypes"][0]["ID"], &health["profileTypes"][0]["sampleType"]],
            [CPU, "cpu"]
        );
        let names = ask("LabelNames", recent(json!({"matchers": ["{}"]})));
        assert!(
            ["service_name", "node", "zone", "pid"]
                .iter()
                .all(|name| list(&names["names"]).contains(&json!(name)))
        );
        let services =
            |matchers| ask("LabelValues", recent(json!({"name": "service_name", "matchers": matchers})));
        assert_eq!(services(json!([format!("{CPU}{{}}")]))["names"], json!(["cart", "shop"]));
        assert_eq!(services(json!([]))["names"], json!(["cart", "shop"]));
        assert_eq!(
            services(json!([format!(r#"{{__profile_type__="{CPU}",service_name!~"s.*"}}"#)]))["names"],
            json!(["cart"])
        );
        assert_eq!(services(json!(["{zone='b'}", "memory{}"])), json!({}));
        let sets = ask("Series", recent(json!({"labelNames": ["zone"]})));
        assert_eq!(sets["labelsSet"], json!([{"labels": [{"name": "zone", "value": "a"}]}]));
        assert_eq!(ask("GetProfileStats", json!({}))["dataIngested"], true);
    }
}

#[test]
fn flame_graphs_and_series_equal_history() {
    let scene = after_work();
    let (shop, cart) = (scene.history("&service=shop"), scene.history("&service=cart"));
    let nanos = |stacks: &Folded| stacks.values().sum::<u64>() * PERIOD;
    for flags in [&[][..], &["-json"]] {
        let ask = |method, request: &Value| query(&scene.daemon.address, flags, method, request);
        let mut of_shop = select(r#"{service_name="shop"}"#);
        let graph = &ask("SelectMergeStacktraces", &of_shop)["flamegraph"];
        assert_eq!((folded(graph, 0, 1), number(&graph["total"])), (shop.clone(), nanos(&shop)));
        let pprof = ask("SelectMergeProfile", &of_shop);
        assert_eq!(
            list(&pprof["sample"]).iter().map(|it| number(&it["value"][1])).sum::<u64>(),
            nanos(&shop)
        );

        let of_cart = select(&format!("{{pid='{}'}}", scene.targets[1].pid()));
        let graph = &ask("Diff", &json!({"left": of_shop, "right": of_cart}))["flamegraph"];
        assert_eq!([folded(graph, 0, 2), folded(graph, 1, 2)], [shop.clone(), cart.clone()]);
        assert_eq!(number(&graph["rightTicks"]), nanos(&cart));

        of_shop["maxNodes"] = json!(2);
        let pruned = folded(&ask("SelectMergeStacktraces", &of_shop)["flamegraph"], 0, 1);
        assert!(nanos(&pruned) == nanos(&shop) && pruned.contains_key("split;_start;other"), "{pruned:?}");

        let mut by_service = select("");
        (by_service["step"], by_service["groupBy"]) = (json!(0.5), json!(["service_name"]));
        let reply = ask("SelectSeries", &by_service);
        let sum = |series: &Value| {
            list(&series["points"]).iter().map(|it| it["value"].as_f64().unwrap() as u64).sum()
        };
        let found: Vec<(_, u64)> =
            list(&reply["series"]).iter().map(|it| (it["labels"].clone(), sum(it))).collect();
        let labels = |name| json!([{"name": "service_name", "value": name}]);
        assert_eq!(found, [(labels("shop"), nanos(&shop)), (labels("cart"), nanos(&cart))]);
        by_service["limit"] = json!(1);
        assert_eq!(list(&ask("SelectSeries", &by_service)["series"]).len(), 1);
    }
}

#[test]
fn nothing_gives_no_graph_and_a_mistake_gives_a_sentence() {
    let scene = after_work();
    let ask = |method, request: Value| query(&scene.daemon.address, &[], method, &request);
    assert_eq!(ask("SelectMergeStacktraces", select("{service_name='none'}")), json!({}));
    assert_eq!(
        ask("SelectMergeStacktraces", json!({"profileTypeID": CPU, "start": 1000, "end": 4000})),
        json!({})
    );
    let far = json!({"profileTypeID": CPU, "end": i64::MAX.to_string(), "step": 1e18});
    assert_eq!(list(&ask("SelectSeries", far)["series"]).len(), 1);
    for (method, request, code, words) in [
        ("SelectMergeStacktraces", select("{a=b}"), "invalid_argument", "at character 4"),
        ("SelectMergeStacktraces", json!({"profileTypeID": "memory"}), "invalid_argument", CPU),
        (
            "SelectMergeStacktraces",
            json!({"profileTypeID": CPU, "spanSelector": ["1"]}),
            "unimplemented",
            "span",
        ),
        ("SelectSeries", json!({"profileTypeID": CPU, "step": "NaN"}), "invalid_argument", "`step`"),
        ("LabelNames", json!({"start": 2, "end": 1}), "invalid_argument", "out of order"),
        ("SelectHeatmap", json!({}), "unimplemented", "it answers ProfileTypes"),
    ] {
        let error = ask(method, request);
        assert!(error["code"] == code && error["message"].as_str().unwrap().contains(words), "{error}");
    }
}

#[test]
fn every_query_of_the_dashboard_has_an_answer() {
    let scene = after_work();
    let text = include_str!("../../../../deploy/grafana/dashboard.json");
    // The value of its variable when "All" is chosen.
    let dashboard: Value = serde_json::from_str(&text.replace("${service:regex}", ".*")).unwrap();
    let ask = |method, request: &Value| query(&scene.daemon.address, &[], method, request);
    let variable = &dashboard["templating"]["list"][1]["query"];
    assert_eq!(
        ask("LabelValues", &recent(json!({"name": variable["labelName"]})))["names"],
        json!(["cart", "shop"])
    );
    assert_eq!(list(&dashboard["panels"]).len(), 3);
    for target in list(&dashboard["panels"]).iter().map(|panel| &panel["targets"][0]) {
        let mut request = select(target["labelSelector"].as_str().unwrap());
        request["profileTypeID"] = target["profileTypeId"].clone();
        if target["queryType"] == "metrics" {
            (request["step"], request["groupBy"]) = (json!(15), target["groupBy"].clone());
            assert_eq!(list(&ask("SelectSeries", &request)["series"]).len(), 2);
        } else {
            assert_eq!(
                folded(&ask("SelectMergeStacktraces", &request)["flamegraph"], 0, 1),
                scene.history("")
            );
        }
    }
}
