//! How a statically linked program resolves the names of hosts and users.

/// Makes host names come from `/etc/hosts` and then from DNS, and users from `/etc/passwd` and `/etc/group`,
/// whatever `/etc/nsswitch.conf` says.
///
/// glibc has had those two built in since 2.34. Any other source is a library of the host, which brings the
/// host's own C library into the process, and crashes it unless the two are of one version.
pub fn use_only_built_in_sources() {
    #[cfg(target_env = "gnu")]
    {
        use std::ffi::{c_char, c_int};

        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const c_char, sources: *const c_char) -> c_int;
        }
        let databases = [
            (c"hosts", c"files dns"),
            (c"passwd", c"files"),
            (c"group", c"files"),
            (c"initgroups", c"files"),
        ];
        for (database, sources) in databases {
            // SAFETY: both are C strings that live for ever. It fails only for a database that it does not know.
            unsafe { __nss_configure_lookup(database.as_ptr(), sources.as_ptr()) };
        }
    }
}
