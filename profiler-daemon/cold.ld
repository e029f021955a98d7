/* Keeps the code that runs only at the start or for a request apart from the code that samples.
 *
 * A fault maps the pages around it too, up to a whole folio. While the two are mixed, sampling alone keeps nearly all of
 * both resident. The patterns are parts of mangled names: `3api` in a path, and `api..` in a type. One that matches too
 * much or too little costs only memory. */
SECTIONS {
    .text.cold : {
        /* The start. */
        *(.text.*profiler_daemon3cli* .text.*profiler_daemon..cli..* .text.*clap* .text.*toml* .text.*indicatif*)
        *(.text.*aya_obj*)
        *(.text.*_ZN3aya3bpf* .text.*_ZN6object* .text.*object..* .text.*console* .text.*procfs* .text.*regex_lite*)
        /* The levels of zstd that history does not use while it records. */
        *(.text.ZSTD*lazy* .text.ZSTD*greedy* .text.ZSTD*_bt* .text.ZSTD*_opt* .text.ZSTD*Find* .text.ZSTD*Bt*)
        *(.text.ZSTD*_ldm* .text.ZSTD*extDict* .text.ZSTD*dictMatchState*)
        /* Errors, and the DWARF worker. */
        *(.text.*core..fmt..Debug* .text.*blazesym* .text.*addr2line* .text.*backtrace* .text.*anyhow*)
        /* Queries and pushes. */
        *(.text.*profiler_daemon3api* .text.*profiler_daemon..api..*)
        *(.text.*profiler_daemon7formats* .text.*profiler_daemon..formats..*)
        *(.text.*profiler_daemon6export* .text.*profiler_daemon..export..*)
        *(.text.*7history4past* .text.*history..past..* .text.*7history5query* .text.*history..query..*)
        *(.text.*tokio* .text.*futures* .text.*tower* .text.*axum* .text.*hyper* .text.*http* .text.*_ZN2h2* .text.*h2..*)
        *(.text.*tonic* .text.*rustls* .text.*reqwest* .text.*prost_reflect* .text.*prost_types* .text.*profiler_proto*)
        *(.text.*_ZN4ring* .text.ring_core* .text.fe_* .text.fiat_* .text.*webpki* .text.*untrusted*)
        *(.text.*_ZN3url* .text.*idna* .text.*icu_* .text.*matchit* .text.*jiff* .text.*flate2* .text.*zlib_rs*)
        *(.text.*inferno* .text.*prometheus* .text.*serde* .text.*mpmc4zero* .text.*mpmc..zero..*)
    }
} INSERT AFTER .text;
