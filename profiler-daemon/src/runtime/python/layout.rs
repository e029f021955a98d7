//! Where each release keeps what is read of it. A test compares this with their headers.

use profiler_common::runtime::python::PythonLayout;

const PYTHON_3_9: PythonLayout = PythonLayout {
    state_thread: 176,
    state_frame: 24,
    cframe_bytes: 0,
    frame_previous: 24,
    frame_code: 32,
    frame_position: 104,
    frame_mark: 0,
    entry_mark: 0,
    code_first_line: 40,
    code_serial: 40,
    code_file: 104,
    code_name: 112,
    code_lines: 120,
    code_instructions: 0,
    ascii_data: 48,
    unicode_data: 72,
    text_width_bit: 2,
    longer_header: 0,
    frame_copy: 0,
};

const PYTHON_3_10: PythonLayout = PythonLayout { frame_position: 96, ..PYTHON_3_9 };

const PYTHON_3_11: PythonLayout = PythonLayout {
    state_thread: 152,
    state_frame: 56,
    cframe_bytes: 16,
    frame_previous: 48,
    frame_position: 56,
    frame_mark: 68,
    code_first_line: 72,
    code_serial: 72,
    code_file: 112,
    code_name: 128,
    code_lines: 136,
    code_instructions: 184,
    ..PYTHON_3_10
};

const PYTHON_3_12: PythonLayout = PythonLayout {
    state_thread: 136,
    cframe_bytes: 8,
    frame_previous: 8,
    frame_code: 0,
    frame_mark: 70,
    entry_mark: 3,
    code_first_line: 68,
    code_serial: 92,
    code_instructions: 192,
    ascii_data: 40,
    unicode_data: 56,
    ..PYTHON_3_11
};

const PYTHON_3_13: PythonLayout = PythonLayout {
    state_thread: 152,
    state_frame: 72,
    cframe_bytes: 0,
    code_instructions: 200,
    ..PYTHON_3_12
};

const PYTHON_3_14: PythonLayout = PythonLayout { frame_mark: 74, code_instructions: 208, ..PYTHON_3_13 };

/// The layout of 3.`minor`, if that is known.
pub fn of(minor: u8) -> Option<PythonLayout> {
    let all = [PYTHON_3_9, PYTHON_3_10, PYTHON_3_11, PYTHON_3_12, PYTHON_3_13, PYTHON_3_14];
    all.get(usize::from(minor.checked_sub(9)?)).copied()
}

/// The same for a free-threaded build.
pub fn free_threaded(minor: u8) -> Option<PythonLayout> {
    const LONGER: u8 = 16;
    let usual = of(minor).filter(|_| minor >= 13)?;
    let moved = PythonLayout {
        code_first_line: usual.code_first_line + LONGER,
        code_serial: usual.code_serial + LONGER,
        code_file: usual.code_file + LONGER,
        code_name: usual.code_name + LONGER,
        code_lines: usual.code_lines + LONGER,
        code_instructions: usual.code_instructions + LONGER,
        ascii_data: usual.ascii_data + LONGER,
        unicode_data: usual.unicode_data + LONGER,
        longer_header: LONGER,
        ..usual
    };
    let code_instructions = moved.code_instructions + 8;
    let with_copies =
        PythonLayout { frame_copy: 72, frame_mark: 78, code_instructions, text_width_bit: 8, ..moved };
    Some(if minor == 13 { moved } else { with_copies })
}

/// The builds that tests have, by their second number and what follows it in their names.
#[cfg(test)]
pub fn tested_builds() -> impl Iterator<Item = (u8, &'static str)> {
    (9..=14).map(|minor| (minor, "")).chain([(13, "t"), (14, "t")])
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn layouts_are_those_of_the_headers() {
        let folder = tempfile::TempDir::new().unwrap();
        for (minor, t) in tested_builds() {
            let script = format!(
                "prefix=$(dirname $(readlink -f $(command -v python-3.{minor}{t})))/..
                 gcc -I$prefix/include/python3.{minor}{t} {}/tests/workloads/python/layout.c && ./a.out",
                env!("CARGO_MANIFEST_DIR")
            );
            let output = Command::new("sh").args(["-ec", &script]).current_dir(&folder).output().unwrap();
            let text = String::from_utf8(output.stdout).unwrap();
            let truth: Vec<u8> = text.split_whitespace().map(|it| it.parse().unwrap()).collect();
            let complaints = String::from_utf8_lossy(&output.stderr);
            let layout = if t.is_empty() { of(minor) } else { free_threaded(minor) };
            assert_eq!(bytemuck::bytes_of(&layout.unwrap()), truth, "3.{minor}{t} {complaints}");
        }
        assert!(of(8).is_none() && of(15).is_none());
    }
}
