//! The decoder against GNU objdump, on the C and C++ libraries and on random words.

use std::process::Command;

use super::*;

/// One line of a disassembly.
struct Line {
    address: u64,
    word: u32,
    mnemonic: String,
    operands: Vec<String>,
}

fn disassemble(arguments: &[&str]) -> Vec<Line> {
    let output = Command::new("aarch64-linux-gnu-objdump").args(arguments).output().unwrap();
    let parse = |line: &str| {
        let mut fields = line.split("//").next()?.split('\t');
        let address = u64::from_str_radix(fields.next()?.trim().strip_suffix(':')?, 16).ok()?;
        let word = u32::from_str_radix(fields.next()?.trim(), 16).ok()?;
        let mnemonic = fields.next()?.trim().to_owned();
        let operands =
            fields.next().unwrap_or("").split(" <").next()?.split(',').map(|it| it.trim().to_owned());
        Some(Line { address, word, mnemonic, operands: operands.collect() })
    };
    String::from_utf8(output.stdout)
        .unwrap()
        .lines()
        .filter_map(parse)
        .filter(|it| it.mnemonic != ".inst")
        .collect()
}

fn register(operand: &str) -> Option<Register> {
    match operand.trim_matches(['[', ']', '!']) {
        "sp" | "wsp" => Some(Register::SP),
        "xzr" | "wzr" => Some(Register::ZERO),
        name => name.strip_prefix(['x', 'w'])?.parse().ok().map(Register),
    }
}

fn number(operand: &str) -> i64 {
    let text = operand.trim_matches(['#', ']', '!']);
    text.strip_prefix("0x")
        .map_or_else(|| text.parse().unwrap(), |it| u64::from_str_radix(it, 16).unwrap() as i64)
}

impl Line {
    /// The registers that the text says are written.
    fn written(&self) -> u32 {
        let is = |starts: &str| starts.split(' ').any(|it| self.mnemonic.starts_with(it));
        let bit =
            |index: usize| self.operands.get(index).and_then(|it| register(it)).map_or(0, Register::bit);
        let memory = self.operands.iter().position(|it| it.starts_with('['));
        let written_back = memory.filter(|&at| {
            let is_post_index = self.operands[at].ends_with(']') && at + 1 < self.operands.len();
            is_post_index || self.operands.last().unwrap().ends_with('!')
        });
        let is_atomic = is("ldadd ldclr ldeor ldset ldsm ldum swp");
        let own = match () {
            () if is("bl") => Register::LR.bit(),
            () if is("svc") => 1,
            () if is("stx stlx") => bit(0),
            () if is("st cmp cmn tst ccm cb tb br ret prf msr pac aut xpac cterm") => 0,
            () if is_atomic => bit(1),
            () if is("ldp ldnp ldxp ldaxp casp") => bit(0) | bit(1),
            () => bit(0),
        };
        own | written_back.map_or(0, bit)
    }

    fn check(&self) {
        let found = Instruction::decode(self.word, self.address);
        let context = format!("{:08x} {} {:?}: {found:?}", self.word, self.mnemonic, self.operands);
        assert_eq!(found.written(), self.written(), "{context}");
        let (last, mnemonic) = (self.operands.last().unwrap(), &*self.mnemonic);
        let address = || u64::from_str_radix(last.trim_start_matches("0x"), 16).unwrap();
        let holds = match found {
            Instruction::Jump(target) => mnemonic == "b" && target == address(),
            Instruction::Call(target) => mnemonic == "bl" && target == address(),
            Instruction::Branch { target, if_unequal } => {
                target == address() && if_unequal == mnemonic.ends_with(".ne")
            }
            Instruction::Address { address: found, .. } => found == address(),
            Instruction::Set { value, .. } if mnemonic == "mov" => value == number(last) as u64,
            Instruction::Mask { mask, .. } => mask == number(last) as u64,
            Instruction::Add { from, amount, .. } if mnemonic == "mov" => {
                register(last) == Some(from) && amount == 0
            }
            Instruction::Add { amount, .. } if self.operands[0].starts_with(['x', 's']) => {
                let size = number(&self.operands[2]) << if last == "lsl #12" { 12 } else { 0 };
                amount == if mnemonic.starts_with("sub") { -size } else { size }
            }
            Instruction::Load(access) | Instruction::Store(access) => {
                let stated = if last.starts_with('#') { number(last) } else { 0 };
                matches!(found, Instruction::Load(_)) == mnemonic.starts_with("ld")
                    && match access.addressing {
                        Addressing::Offset(it) | Addressing::PreIndex(it) | Addressing::PostIndex(it) => {
                            it == stated
                        }
                        Addressing::Indexed(_) => true,
                    }
            }
            Instruction::Other(_) | Instruction::Trap => {
                !["b", "bl", "br", "blr", "ret", "svc"].contains(&mnemonic)
            }
            _ => true,
        };
        assert!(holds, "{context}");
    }

    /// Whether it is of an extension for which the decoder names more registers than are written, or of the kernel's.
    fn is_approximate(&self) -> bool {
        let names =
            "stg st2g stzg stz2g ldg irg cpy set ld64 st64 sys msrr rmif ldrab ldraa dc ic at tlbi gcs rcw";
        names.split(' ').any(|it| self.mnemonic.starts_with(it))
    }
}

#[test]
fn real_libraries_decode_as_objdump_reads_them() {
    for library in ["libc.so.6", "libm.so.6"] {
        let lines = disassemble(&["-d", &format!("/usr/aarch64-linux-gnu/lib/{library}")]);
        assert!(lines.len() > 50_000, "{library}");
        lines.iter().filter(|it| !it.is_approximate()).for_each(Line::check);
    }
}

#[test]
fn random_words_decode_as_objdump_reads_them() {
    let (mut random, file) = (fastrand::Rng::with_seed(1), tempfile::NamedTempFile::new().unwrap());
    let words: Vec<u32> = (0..300_000).map(|_| random.u32(..)).collect();
    std::fs::write(&file, bytemuck::cast_slice(&words)).unwrap();
    assert_eq!(decode_all(bytemuck::cast_slice(&words), u64::MAX - 99).count(), words.len());
    let lines = disassemble(&["-D", "-b", "binary", "-m", "aarch64", file.path().to_str().unwrap()]);
    assert!(lines.len() > 50_000);
    lines.iter().filter(|it| !it.is_approximate()).for_each(Line::check);
}
