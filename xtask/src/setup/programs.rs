//! The programs that the project needs, and where each comes from.

/// A program that must be on `PATH`.
#[derive(Debug)]
pub struct Program {
    /// The name that it is called by, or the path of a file that is not looked up.
    pub name: &'static str,
    /// Where to get it when it is missing.
    pub source: Source,
}

/// Where a program comes from.
#[derive(Debug)]
pub enum Source {
    /// A Debian package.
    Apt(&'static str),
    /// A package of conda-forge, kept in the tools folder.
    Conda {
        /// The package and its version.
        spec: &'static str,
        /// The program inside it. Under other names, several versions of it can share `PATH`.
        file: &'static str,
        /// What `go install` can build it from, on a machine with no conda client.
        go_package: Option<&'static str>,
    },
}

const fn apt(name: &'static str, package: &'static str) -> Program {
    Program { name, source: Source::Apt(package) }
}

/// A JDK's `java`, under a name that has its version.
const fn jdk(name: &'static str, spec: &'static str) -> Program {
    Program { name, source: Source::Conda { spec, file: "bin/java", go_package: None } }
}

/// What building the daemon needs besides Rust: its xz decoder is written in C.
pub const FOR_DAEMON: &[Program] = &[apt("cc", "gcc")];

/// What making the packages needs.
pub const FOR_DIST: &[Program] = &[apt("dpkg-deb", "dpkg"), apt("rpmbuild", "rpm"), apt("tar", "tar")];

/// What builds the daemon for aarch64 on another machine.
pub const FOR_AARCH64: &[Program] = &[
    apt("aarch64-linux-gnu-gcc", "gcc-aarch64-linux-gnu"),
    apt("/usr/aarch64-linux-gnu/lib/libc.a", "libc6-dev-arm64-cross"),
];

/// The same for x86-64.
pub const FOR_X86_64: &[Program] = &[
    apt("x86_64-linux-gnu-gcc", "gcc-x86-64-linux-gnu"),
    apt("/usr/x86_64-linux-gnu/lib/libc.a", "libc6-dev-amd64-cross"),
];

/// What builds the aarch64 guest's workloads, and boots it.
pub const FOR_ARM_TESTS: &[Program] = &[
    apt("cpio", "cpio"),
    apt("javac", "default-jdk-headless"),
    apt("make", "make"),
    apt("qemu-system-aarch64", "qemu-system-arm"),
    GO,
];

/// What the tests of the packages need on the host. The guests' programs are in `vm`.
pub const FOR_DIST_TESTS: &[Program] = &[
    apt("buildah", "buildah"),
    apt("cpio", "cpio"),
    apt("curl", "curl"),
    apt("dnsmasq", "dnsmasq-base"),
    apt("gcc", "gcc"),
    apt("ip", "iproute2"),
    apt("javac", "default-jdk-headless"),
    apt("man", "man-db"),
    apt("mke2fs", "e2fsprogs"),
    apt("musl-gcc", "musl-tools"),
    apt("openssl", "openssl"),
    apt("qemu-system-x86_64", "qemu-system-x86"),
    apt("rpm", "rpm"),
    apt("unshare", "util-linux"),
    conda("etcd", "etcd=3", "bin/etcd"),
    conda("helm-4", "kubernetes-helm=4", "bin/helm"),
    conda("kube-apiserver", "kubernetes-server=1.34", "bin/kube-apiserver"),
    // The kubectl on PATH may be of any version, or a cloud's wrapper that contacts a cluster.
    conda("kubectl-1.34", "kubernetes-client=1.34", "bin/kubectl"),
];

const fn conda(name: &'static str, spec: &'static str, file: &'static str) -> Program {
    Program { name, source: Source::Conda { spec, file, go_package: None } }
}

/// Debian 12 has Kokkos as a part of Trilinos.
const KOKKOS: Program = apt("/usr/include/trilinos/Kokkos_Core.hpp", "libtrilinos-kokkos-dev");

/// What checks the web page.
pub const FOR_PAGE: &[Program] = &[apt("node", "nodejs"), apt("npm", "npm")];

/// Go, for `go vet` and for the tests.
pub const GO: Program = apt("go", "golang-go");

/// The benchmark's peer, its workloads' tools and its client.
pub const FOR_BENCH: &[Program] = &[
    apt("gcc", "gcc"),
    apt("g++", "g++"),
    KOKKOS,
    apt("perf", "linux-perf"),
    apt("curl", "curl"),
    apt("mvn", "maven"),
    apt("javac", "default-jdk-headless"),
    jdk("java-21", "openjdk=21"),
];

/// The releases of Ruby between those of the tests, and the profiler that ours is compared with.
pub const FOR_RUBY: &[Program] = &[
    conda("ruby-3.2", "ruby=3.2", "bin/ruby"),
    conda("ruby-3.3", "ruby=3.3", "bin/ruby"),
    conda("ruby-3.4", "ruby=3.4", "bin/ruby"),
    conda("rbspy", "rbspy", "bin/rbspy"),
];

/// What builds CPython and libffi.
pub const FOR_MUSL: &[Program] = &[apt("make", "make")];

/// What the tests build their targets with, profile, and use as clients.
pub const FOR_TESTS: &[Program] = &[
    apt("gcc", "gcc"),
    apt("g++", "g++"),
    KOKKOS,
    apt("objcopy", "binutils"),
    // The decoder's tests compare it with this one.
    apt("aarch64-linux-gnu-objdump", "binutils-aarch64-linux-gnu"),
    apt("dwz", "dwz"),
    apt("debuginfod", "debuginfod"),
    apt("/usr/include/boost/context/fiber.hpp", "libboost-dev"),
    apt("/usr/lib/x86_64-linux-gnu/libboost_context.so", "libboost-context-dev"),
    apt("musl-gcc", "musl-tools"),
    apt("ld.lld", "lld"),
    apt("mold", "mold"),
    apt("xz", "xz-utils"),
    apt("sqlite3", "sqlite3"),
    apt("unshare", "util-linux"),
    apt("setpriv", "util-linux"),
    apt("nsenter", "util-linux"),
    apt("ip", "iproute2"),
    apt("openssl", "openssl"),
    apt("curl", "curl"),
    apt("chromium", "chromium"),
    apt("firefox-esr", "firefox-esr"),
    // Distributions strip their libjvm.so, and conda-forge does not.
    apt("javac", "default-jdk-headless"),
    jdk("java-8", "openjdk=8"),
    jdk("java-11", "openjdk=11"),
    jdk("java-17", "openjdk=17"),
    jdk("java-21", "openjdk=21"),
    jdk("java-25", "openjdk=25"),
    // Debian's is stripped, and has the interpreter in a program that is not position-independent.
    apt("/usr/bin/python3", "python3"),
    apt("/usr/lib/python3/dist-packages/gevent/__init__.py", "python3-gevent"),
    conda("python-3.9", "python=3.9", "bin/python3"),
    conda("python-3.10", "python=3.10", "bin/python3"),
    conda("python-3.11", "python=3.11", "bin/python3"),
    conda("python-3.12", "python=3.12", "bin/python3"),
    conda("python-3.13", "python=3.13", "bin/python3"),
    conda("python-3.14", "python=3.14", "bin/python3"),
    conda("python-3.13t", "python-freethreading=3.13", "bin/python3"),
    conda("python-3.14t", "python-freethreading=3.14", "bin/python3"),
    // Debian 12 has the oldest release that can be read, stripped.
    apt("/usr/bin/ruby", "ruby"),
    conda("ruby-4.0", "ruby=4.0", "bin/ruby"),
    GO,
    conda("go-1.18", "go-nocgo=1.18", "bin/go"),
    Program {
        name: "grpcurl",
        source: Source::Conda {
            spec: "grpcurl=1.9.3",
            file: "bin/grpcurl",
            // Later releases need a newer Go than Debian 12's.
            go_package: Some("github.com/fullstorydev/grpcurl/cmd/grpcurl@v1.8.9"),
        },
    },
];
