# `cargo xtask dist` defines daemon_version, and daemon_root: a folder with the files in their places.

# The files are final, and may be of another architecture.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none
# Every rpm reads gzip, and a host in FIPS mode refuses digests weaker than SHA-256.
%global _binary_payload w6.gzdio
%global _binary_filedigest_algorithm 8
# The package depends on nothing but its contents.
%global _buildhost localhost
%global use_source_date_epoch_as_buildtime 1
%global clamp_mtime_to_source_date_epoch 1

Name: profiler-daemon
Version: %{daemon_version}
Release: 1
Summary: Always-on CPU profiler for Linux, built on eBPF
License: MIT OR Apache-2.0
AutoReqProv: no

%description
It samples every process on the host, and answers at once with whole, named
stacks of native and Java code. Programs need no frame pointers, no agent and
no restart.

%install
mkdir -p "%{buildroot}"
cp -a "%{daemon_root}/." "%{buildroot}"

# In a scriptlet, $1 is how many versions will be installed when rpm is done.
%post
# A first install starts nothing: sampling every process is for the operator to turn on.
if command -v systemd-sysusers >/dev/null; then
    systemd-sysusers profiler-daemon.conf || exit
fi
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload
    # systemd keeps the reason, and a service that does not start should not fail the upgrade.
    systemctl try-restart profiler-daemon.service || true
fi

%preun
# A failure here would make the package impossible to remove.
if [ "$1" = 0 ] && command -v systemctl >/dev/null; then
    systemctl --no-reload disable profiler-daemon.service || true
    if [ -d /run/systemd/system ]; then
        systemctl stop profiler-daemon.service || true
    fi
fi

%postun
# The user and its history in /var/lib/profiler-daemon stay.
if [ "$1" = 0 ] && [ -d /run/systemd/system ]; then
    systemctl daemon-reload
fi

%files
%defattr(-,root,root,-)
%dir /etc/profiler-daemon
%config(noreplace) /etc/profiler-daemon/config.toml
/usr/bin/profiler-daemon
/usr/lib/profiler-daemon
/usr/lib/systemd/system/profiler-daemon.service
/usr/lib/sysusers.d/profiler-daemon.conf
/usr/share/bash-completion/completions/profiler-daemon
/usr/share/fish/vendor_completions.d/profiler-daemon.fish
/usr/share/profiler-daemon
/usr/share/zsh/site-functions/_profiler-daemon
%dir /usr/share/doc/profiler-daemon
%doc /usr/share/doc/profiler-daemon/*.md
%license /usr/share/doc/profiler-daemon/LICENSE-*
%doc /usr/share/man/man1/*
