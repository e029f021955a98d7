//! The Dockerfile's image for both architectures. A guest runs it for real.

use std::fs;

use serde_json::Value;

use crate::manifests::{list, text};
use crate::scratch;

const BUILDAH: &str = "buildah --root $PWD/storage --runroot $PWD/run --storage-driver vfs";

#[test]
fn manifest_list_has_each_architectures_own_binary() {
    let scratch = scratch();
    // The recipe only copies, so small files show as well which one goes where.
    scratch.sh(&format!(
        "for name in amd64 arm64; do mkdir -p context/$name; echo $name >context/$name/profiler-daemon; done
         echo host >context/profiler-daemon
         {BUILDAH} build --quiet --isolation chroot --platform linux/amd64,linux/arm64 --manifest both \
             --file deploy/Dockerfile context
         {BUILDAH} manifest push --quiet --all both oci:$PWD/image"
    ));
    let path = |descriptor: &Value| format!("image/blobs/{}", text(&descriptor["digest"]).replace(':', "/"));
    let read = |path: &str| -> Value {
        serde_json::from_slice(&fs::read(scratch.path(path)).expect(path)).expect("JSON")
    };
    let index = read(&path(&read("image/index.json")["manifests"][0]));
    let mut found = Vec::new();
    for entry in list(&index["manifests"]) {
        let (manifest, architecture) = (read(&path(entry)), text(&entry["platform"]["architecture"]));
        assert_eq!(read(&path(&manifest["config"]))["architecture"], architecture);
        let binary = scratch.sh(&format!("tar -xOf {} profiler-daemon", path(&manifest["layers"][0])));
        found.push(format!("{}/{architecture} has {}", text(&entry["platform"]["os"]), binary.trim()));
    }
    found.sort();
    assert_eq!(found, ["linux/amd64 has amd64", "linux/arm64 has arm64"]);
}
