//! Names of processes and threads, of which the kernel keeps 15 bytes.

use std::sync::Arc;

use profiler_common::Comm;

/// What the kernel would keep of `name`.
pub fn comm_bytes(name: impl AsRef<[u8]>) -> Comm {
    let mut comm = Comm::default();
    let name = name.as_ref();
    let length = name.len().min(comm.len() - 1);
    comm[..length].copy_from_slice(&name[..length]);
    comm
}

/// `comm` as text. A character that the limit cut in two is dropped; other invalid bytes become U+FFFD.
pub fn comm_text(comm: &Comm) -> Arc<str> {
    let mut bytes = comm.split(|&byte| byte == 0).next().unwrap_or_default();
    if let Some(cut) = bytes.utf8_chunks().last().map(|chunk| chunk.invalid())
        && std::str::from_utf8(cut).is_err_and(|error| error.error_len().is_none())
    {
        bytes = &bytes[..bytes.len() - cut.len()];
    }
    String::from_utf8_lossy(bytes).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn character_cut_by_the_limit_is_dropped() {
        assert_eq!(&*comm_text(&comm_bytes("worker-number-é")), "worker-number-");
        assert_eq!(&*comm_text(&comm_bytes("worker-numberé")), "worker-numberé");
        assert_eq!(&*comm_text(&comm_bytes(b"a\xffb\xff")), "a\u{fffd}b\u{fffd}");
    }
}
