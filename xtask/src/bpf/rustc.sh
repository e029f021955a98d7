#!/bin/sh
# The rustc that builds the BPF object. xtask copies this file to the `bin` of a sysroot made of links.
set -eu

if [ -n "${CARGO_CRATE_NAME:-}" ]; then
    # Symbol names, and through them the order of the code, follow from -C metadata. Cargo derives it from
    # the host's triple and where the sources are, among others; a package's name and version will do.
    for arg; do
        shift
        case $arg in metadata=*) arg="metadata=$CARGO_PKG_NAME-$CARGO_PKG_VERSION" ;; esac
        set -- "$@" "$arg"
    done
    # Remapping by package covers registries, their mirrors, vendored crates and `core` alike.
    set -- "$@" "--remap-path-prefix=$PWD=." "--remap-path-prefix=$CARGO_MANIFEST_DIR=$CARGO_PKG_NAME"
    if [ -n "${OUT_DIR:-}" ]; then
        set -- "$@" "--remap-path-prefix=$OUT_DIR=$CARGO_PKG_NAME/out"
    fi
fi

exec "$XTASK_RUSTC" --sysroot "${0%/bin/rustc}" "$@"
