//! Reads what runtimes and the kubelet write about a container. Their files hold secrets too, so nothing
//! but the fields below is kept.

use std::collections::HashMap;

use serde::Deserialize;

use crate::model::label::DIGEST_DIGITS;

/// A container's names. One that is not known is empty.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct Container {
    /// Its own name.
    pub name: String,
    /// Its pod.
    pub pod: String,
    /// The pod's namespace.
    pub namespace: String,
    /// Its image's tag, or else the start of the image's digest.
    pub version: String,
}

type Annotations = Option<HashMap<String, String>>;

#[derive(Deserialize)]
struct Bundle {
    annotations: Annotations,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct DockerState {
    name: String,
    #[serde(default)]
    image: String,
    config: DockerConfig,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct DockerConfig {
    #[serde(default)]
    image: String,
    labels: Annotations,
}

/// An entry in the list of containers/storage.
#[derive(Deserialize)]
struct StoredContainer {
    id: String,
    /// Unlike the name in `metadata`, these follow `podman rename`.
    #[serde(default)]
    names: Vec<String>,
    #[serde(default)]
    image: String,
    /// JSON again.
    #[serde(default)]
    metadata: String,
}

#[derive(Default, Deserialize)]
struct StoredMetadata {
    #[serde(rename = "image-name")]
    image_name: String,
}

impl Container {
    /// From the `config.json` that containerd or CRI-O gives to runc. None if that names nothing.
    pub fn from_bundle(json: &[u8]) -> Option<Self> {
        let annotations = serde_json::from_slice::<Bundle>(json).ok()?.annotations;
        let value = |keys| first_of(&annotations, keys);
        let image = value(&["io.kubernetes.cri.image-name", "io.kubernetes.cri-o.ImageName"]);
        let found = Self {
            name: value(&[
                "io.kubernetes.cri.container-name",
                "io.kubernetes.container.name",
                "nerdctl/name",
            ]),
            pod: value(&["io.kubernetes.cri.sandbox-name", "io.kubernetes.pod.name"]),
            namespace: value(&["io.kubernetes.cri.sandbox-namespace", "io.kubernetes.pod.namespace"]),
            version: version_of(&image, &value(&["io.kubernetes.cri-o.ImageRef"])),
        };
        (found != Self::default()).then_some(found)
    }

    /// From Docker's `config.v2.json`.
    pub fn from_docker(json: &[u8]) -> Option<Self> {
        let DockerState { name, image, config } = serde_json::from_slice(json).ok()?;
        let label = |key| first_of(&config.labels, &[key]);
        let in_pod = Some(label("io.kubernetes.container.name")).filter(|name| !name.is_empty());
        Some(Self {
            name: in_pod.unwrap_or_else(|| name.trim_start_matches('/').to_owned()),
            pod: label("io.kubernetes.pod.name"),
            namespace: label("io.kubernetes.pod.namespace"),
            version: version_of(&config.image, &image),
        })
    }

    /// From Podman's `containers.json`, if that lists container `id`.
    pub fn from_podman(json: &[u8], id: &str) -> Option<Self> {
        let list: Vec<StoredContainer> = serde_json::from_slice(json).ok()?;
        let StoredContainer { names, image, metadata, .. } = list.into_iter().find(|it| it.id == id)?;
        let StoredMetadata { image_name } = serde_json::from_str(&metadata).unwrap_or_default();
        Some(Self {
            name: names.into_iter().next()?,
            version: version_of(&image_name, &image),
            ..Self::default()
        })
    }

    /// From the name of a link in `/var/log/containers`, if it is that of container `id`.
    pub fn from_log_link(file: &str, id: &str) -> Option<Self> {
        // The kubelet cuts a long name short, and with it the id.
        let (names, start) = file.strip_suffix(".log")?.rsplit_once('-')?;
        let [pod, namespace, name] = three_parts(names)?.map(str::to_owned);
        (start.len() >= DIGEST_DIGITS && id.starts_with(start)).then_some(Self {
            name,
            pod,
            namespace,
            ..Self::default()
        })
    }

    /// From the name of a folder in `/var/log/pods`, if it is that of the pod with this `uid`.
    pub fn from_pod_folder(folder: &str, uid: &str) -> Option<Self> {
        let [namespace, pod, found] = three_parts(folder)?.map(str::to_owned);
        (found == uid).then_some(Self { pod, namespace, ..Self::default() })
    }
}

/// Kubernetes allows no `_` in these names.
fn three_parts(text: &str) -> Option<[&str; 3]> {
    text.split('_').collect::<Vec<_>>().try_into().ok()
}

fn first_of(annotations: &Annotations, keys: &[&str]) -> String {
    keys.iter().find_map(|key| annotations.as_ref()?.get(*key)).cloned().unwrap_or_default()
}

/// What tells `image`, a reference such as `host:5000/app:1.2@sha256:…`, from the next release.
fn version_of(image: &str, image_id: &str) -> String {
    fn digest(text: &str) -> Option<&str> {
        let digits = text.rsplit(['@', ':']).next()?;
        (digits.len() == 64 && digits.bytes().all(|byte| byte.is_ascii_hexdigit()))
            .then(|| &digits[..DIGEST_DIGITS])
    }
    let name = image.split('@').next().and_then(|name| name.rsplit('/').next()).unwrap_or_default();
    // `latest` does not identify a release.
    let tag =
        name.split_once(':').map(|(_, tag)| tag).filter(|&tag| tag != "latest" && digest(tag).is_none());
    tag.or_else(|| digest(image)).or_else(|| digest(image_id)).unwrap_or_default().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_is_a_telling_tag_or_else_a_digest() {
        let [one, other] = ["a", "b"].map(|digit| format!("sha256:{}", digit.repeat(64)));
        for (image, version) in [
            ("nginx:1.27", "1.27"),
            ("host:5000/team/app:v2@ONE", "v2"),
            ("host:5000/app@ONE", "aaaaaaaaaaaa"),
            ("app:latest@ONE", "aaaaaaaaaaaa"),
            ("ONE", "aaaaaaaaaaaa"),
            ("host:5000/app", "bbbbbbbbbbbb"),
            ("app:latest", "bbbbbbbbbbbb"),
        ] {
            assert_eq!(version_of(&image.replace("ONE", &one), &other), version, "{image}");
        }
        assert_eq!(version_of("app:latest", ""), "");
    }

    #[test]
    fn log_link_is_matched_by_as_much_of_the_id_as_it_has() {
        let id = "0123456789abcdef".repeat(4);
        let name = |file: &str| Container::from_log_link(file, &id).map(|it| [it.pod, it.namespace, it.name]);
        let expected = Some(["web-0", "shop", "side-car"].map(str::to_owned));
        assert_eq!(name(&format!("web-0_shop_side-car-{id}.log")), expected);
        assert_eq!(name("web-0_shop_side-car-0123456789abcdef0.log"), expected);
        assert_eq!(name("web-0_shop_side-car-01.log"), None);
        assert_eq!(name("web-0_shop_side-car-f123456789abcdef0.log"), None);
    }

    #[test]
    fn file_that_names_nothing_is_no_answer() {
        for json in ["", "{", "[]", "{}", r#"{"annotations": null}"#, r#"{"annotations": {"a": "b"}}"#] {
            assert_eq!(Container::from_bundle(json.as_bytes()), None, "{json}");
            assert_eq!(Container::from_podman(json.as_bytes(), "a"), None, "{json}");
            assert_eq!(Container::from_docker(json.as_bytes()), None, "{json}");
        }
    }
}
