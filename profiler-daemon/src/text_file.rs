//! Reads the small text files that an operator writes, whichever editor saved them.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Result, anyhow, bail};

/// Far more than any such file, and it ends the reading of a device that was named by mistake.
const LONGEST: u64 = 1 << 20;

/// The text of the file that `flag` names, without a byte-order mark. No error quotes the file.
pub fn read(path: &Path, flag: &str) -> Result<String> {
    let (mut bytes, name) = (Vec::new(), path.display());
    File::open(path)
        .and_then(|file| file.take(LONGEST + 1).read_to_end(&mut bytes))
        .map_err(|error| anyhow!("cannot read {flag} {name} ({error}): check its path and permissions"))?;
    if bytes.len() as u64 > LONGEST {
        bail!("{flag} {name} is larger than 1 MiB: check that it is the right file");
    }
    let text = str::from_utf8(&bytes).map_err(|error| {
        let line = line_at(&bytes, error.valid_up_to());
        anyhow!("{flag} {name}, line {line}: this is not UTF-8 text: save the file as UTF-8")
    })?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// The number, from 1, of the line that holds byte `offset`.
pub fn line_at(text: &[u8], offset: usize) -> usize {
    text.iter().take(offset).filter(|&&byte| byte == b'\n').count() + 1
}
