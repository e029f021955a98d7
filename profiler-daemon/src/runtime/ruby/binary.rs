//! Tells which CRuby a file holds, from its exported symbols and their code. So stripping makes no difference.

use std::ffi::CStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use hashbrown::HashMap;
use profiler_common::runtime::ruby::{RubyLayout, body, context, frame};

use super::arch;
use super::evaluator::{Evaluator, Function, Text};
use super::facts::{self, Mention, Root};
use super::instance::Ruby;
use super::release::{ClassNames, KNOWN, Release};
use crate::address::{Bias, ElfAddress};
use crate::elf::{Image, SymbolTable};
use crate::modules::MmapCall;
use crate::runtime::doctor::{Findings, Subject};
use crate::runtime::static_data::word_at;
use crate::runtime::{Binary, Context, Instance, Verdict};
use crate::target::Mapping;
use crate::unwind::Code;

/// The symbols that are looked at.
const EXPORTS: [&str; 16] = [
    "ruby_version",
    "ruby_patchlevel",
    "ruby_current_vm_ptr",
    "rb_class_attached_object",
    "rb_current_receiver",
    "rb_id2str",
    "rb_iseq_base_label",
    "rb_iseq_eval",
    "rb_iseq_eval_main",
    "rb_iseq_label",
    "rb_iseq_line_no",
    "rb_iseq_path",
    "rb_shape_get_shape_by_id",
    "rb_sourceline",
    "rb_vm_exec",
    "rb_vm_get_ruby_level_next_cfp",
];
const MAX_VERSION_BYTES: usize = 16;
const GLIBC_TLS_ENTRY_BYTES: u32 = 16;
const MUSL_TLS_ENTRY_BYTES: u32 = 8;
/// Where a control frame has its receiver.
const FRAME_SELF: u64 = 24;
/// Where `ruby_global_symbols` has its array of names. It begins with the number of ids.
const SYMBOL_NAMES: u64 = 16;

/// Whether the file at `path` is called as an interpreter or its library is.
pub fn has_name(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_bytes();
    name.strip_prefix(b"lib").unwrap_or(name).starts_with(b"ruby")
}

/// How a thread finds `ruby_current_ec`, as in [`RubyLayout`].
#[derive(Debug)]
struct ThreadLocal {
    word: Option<ElfAddress>,
    offset: u64,
    entry_bytes: u32,
}

impl ThreadLocal {
    fn layout(&self, bias: Bias) -> RubyLayout {
        RubyLayout {
            tls_word: self.word.map_or(0, |word| bias.to_process(word).0),
            tls_offset: self.offset,
            tls_entry_bytes: self.entry_bytes,
            ..RubyLayout::default()
        }
    }
}

/// The list of all shapes of 3.2.
#[derive(Clone, Copy, Debug)]
pub struct Shapes {
    /// The variable that points to the VM.
    pub vm: ElfAddress,
    /// Where that points to the list.
    pub offset: u64,
}

/// One build of CRuby.
#[derive(Debug)]
pub struct Interpreter {
    version: String,
    context: ThreadLocal,
    pub release: Release,
    pub evaluator: Evaluator,
    /// The variable that holds the names of all ids.
    pub symbol_names: ElfAddress,
    pub shapes: Option<Shapes>,
}

/// What `image` holds.
pub fn examine(image: &Image) -> Verdict {
    let exports = Exports::of(image);
    // A program that links to the library may have a copy of the version.
    let Some(version) = exports.version().filter(|_| exports.address("rb_iseq_eval").is_some()) else {
        return Verdict::Other;
    };
    match Interpreter::new(&exports, version) {
        _ if exports.text.is_spent() => Verdict::Unsupported(format!(
            "it calls itself CRuby {version}, but its functions are far longer than in that release"
        )),
        Ok(interpreter) => Verdict::Supported(Arc::new(interpreter)),
        Err(reason) => Verdict::Unsupported(reason),
    }
}

impl Binary for Interpreter {
    fn attach(
        self: Arc<Self>,
        cx: &mut Context<'_>,
        image: &Image,
        mmap: &Rc<MmapCall>,
    ) -> Box<dyn Instance> {
        Box::new(Ruby::new(self, image, &mmap.mapping, cx.shared))
    }

    fn diagnose(&self, _: &Subject<'_>, _: &Image, _: &Mapping, findings: &mut Findings) {
        findings.ok(format_args!("it runs CRuby {}, whose Ruby frames can be read", self.version));
        // A compiled method shows as its Ruby frame.
        findings.names_generated_code = true;
    }
}

impl Interpreter {
    /// The one that has `exports`, or why its frames cannot be read.
    fn new(exports: &Exports<'_>, version: &str) -> Result<Self, String> {
        let level = exports.address("ruby_patchlevel").and_then(|at| word_at(exports.image, at));
        let stage = if level.is_some_and(|it| (it as i32) < 0) { " before its final release" } else { "" };
        let Some(release) = Release::of(version).filter(|_| stage.is_empty()) else {
            return Err(format!("it is CRuby {version}{stage}, and this profiler-daemon knows {KNOWN}"));
        };
        if let Some(what) = exports.mismatch(&release) {
            return Err(format!(
                "it calls itself CRuby {version}, but its {what} are not laid out as in that release"
            ));
        }
        let lacks = |what: &str| format!("it is CRuby {version}, but its code does not show where {what} is");
        let shapes = matches!(release.class_names, ClassNames::Shape).then(|| exports.shapes());
        Ok(Self {
            version: version.into(),
            context: exports.context().ok_or_else(|| lacks("a thread's state"))?,
            evaluator: Evaluator::find(&release, |name| exports.function(name))
                .ok_or_else(|| lacks("the interpreter's loop"))?,
            symbol_names: exports.symbol_names().ok_or_else(|| lacks("the table of symbols"))?,
            shapes: shapes.map(|it| it.ok_or_else(|| lacks("the list of shapes"))).transpose()?,
            release,
        })
    }

    /// What the walker has to know in a process that has moved it by `bias`.
    pub fn layout(&self, bias: Bias) -> RubyLayout {
        RubyLayout {
            frame_bytes: self.release.frame_bytes,
            has_length_in_flags: self.release.has_old_objects.into(),
            ..self.context.layout(bias)
        }
    }
}

/// Those of [`EXPORTS`] that a file has.
struct Exports<'a> {
    image: &'a Image,
    text: Text<'a>,
    addresses: HashMap<&'a str, ElfAddress>,
}

impl<'a> Exports<'a> {
    fn of(image: &'a Image) -> Self {
        let table = SymbolTable::dynamic(image);
        let named =
            table.iter().flat_map(|it| it.definitions().filter_map(|(name, at)| Some((it.name(name)?, at))));
        Self {
            image,
            text: Text::new(image),
            addresses: named.filter(|(name, _)| EXPORTS.contains(name)).collect(),
        }
    }

    fn address(&self, name: &str) -> Option<ElfAddress> {
        self.addresses.get(name).copied()
    }

    fn function(&self, name: &str) -> Option<Function<'_>> {
        self.text.function_at(self.address(name)?)
    }

    fn returned_by(&self, name: &str) -> Option<facts::Path> {
        let entry = self.function(name)?.start();
        let (start, bytes) = self.image.layout.segment_around(self.image.bytes(), entry)?;
        arch::returned_value(&Code::bare(bytes, start.0), entry)
    }

    /// What the function `name` and its callees have in their code.
    fn mentions(&self, name: &str) -> impl Iterator<Item = Mention> {
        let function = self.function(name);
        let callees = function.as_ref().map(Function::callees).unwrap_or_default();
        function.into_iter().chain(callees).flat_map(|it| it.mentions())
    }

    fn version(&self) -> Option<&'a str> {
        let bytes = self.image.bytes_from(self.address("ruby_version")?)?;
        let text =
            CStr::from_bytes_until_nul(&bytes[..bytes.len().min(MAX_VERSION_BYTES)]).ok()?.to_str().ok()?;
        text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.').then_some(text)
    }

    /// `rb_current_receiver` returns `ruby_current_ec->cfp->self`.
    fn context(&self) -> Option<ThreadLocal> {
        let path = self.returned_by("rb_current_receiver")?;
        let (&offset, rest) = path.offsets.split_first()?;
        match path.root {
            _ if rest != [8 * context::FRAME as u64, FRAME_SELF, 0] => None,
            Root::Thread(word) => Some(ThreadLocal { word, offset, entry_bytes: 0 }),
            Root::TlsBlock(index) => {
                // The offset in the block follows its number. The loader fills it in if the variable is exported.
                let exported = SymbolTable::dynamic(self.image)?.thread_local("ruby_current_ec");
                let names = self.image.section(".dynstr")?;
                let is_glibc = names.split(|&byte| byte == 0).any(|name| name.starts_with(b"GLIBC_"));
                let entry_bytes = if is_glibc { GLIBC_TLS_ENTRY_BYTES } else { MUSL_TLS_ENTRY_BYTES };
                let stated = word_at(self.image, index.checked_add(8)?)?.wrapping_add(offset);
                Some(ThreadLocal { word: Some(index), offset: exported.unwrap_or(stated), entry_bytes })
            }
            _ => None,
        }
    }

    /// `rb_id2str` reads both the number of ids and their names. What is read through this is checked again.
    fn symbol_names(&self) -> Option<ElfAddress> {
        let mut variables = self
            .mentions("rb_id2str")
            .filter_map(|it| if let Mention::Variable(at) = it { Some(at) } else { None });
        // It begins with the id of the last operator, and has no names yet.
        let is_table = |at: &ElfAddress| {
            word_at(self.image, *at).is_some_and(|count| (128..256).contains(&count))
                && word_at(self.image, at.wrapping_add(SYMBOL_NAMES)) == Some(0)
        };
        variables.find(is_table).map(|table| table.wrapping_add(SYMBOL_NAMES))
    }

    /// `rb_shape_get_shape_by_id` reads one field of the VM, which lies behind structures of the C library's.
    fn shapes(&self) -> Option<Shapes> {
        let mut offsets = self.mentions("rb_shape_get_shape_by_id").filter_map(|it| match it {
            Mention::Number(offset @ 256..4096) => Some(offset),
            _ => None,
        });
        Some(Shapes { vm: self.address("ruby_current_vm_ptr")?, offset: offsets.next()? })
    }

    /// What its code treats otherwise than `release` says, if anything.
    fn mismatch(&self, release: &Release) -> Option<&'static str> {
        let has = |name, numbers: &[u64]| {
            numbers.iter().all(|&number| self.mentions(name).any(|it| it == Mention::Number(number)))
        };
        let gives = |name, word: usize| {
            let offsets = vec![8 * body::IN_ISEQ as u64, 8 * word as u64, 0];
            self.returned_by(name) == Some(facts::Path { root: Root::Argument, offsets })
        };
        let (frame_bytes, lines) = ([release.frame_bytes.into()], release.body_lines);
        let facts = [
            (
                "frames",
                has("rb_sourceline", &frame_bytes) || has("rb_vm_get_ruby_level_next_cfp", &frame_bytes),
            ),
            ("frames", has("rb_iseq_eval", &[(frame::TOP | frame::LOCAL | frame::FINISH).into()])),
            ("methods", gives("rb_iseq_label", body::LABEL) && gives("rb_iseq_base_label", body::BASE_LABEL)),
            ("methods", has("rb_iseq_path", &[8 * body::PATH as u64])),
            ("tables of lines", has("rb_iseq_line_no", &[lines, lines + 16, lines + 24])),
            match release.class_names {
                ClassNames::Fields { attached, .. } => {
                    ("classes", has("rb_class_attached_object", &[attached]))
                }
                _ => ("classes", true),
            },
        ];
        facts.into_iter().find(|&(_, holds)| !holds).map(|(what, _)| what)
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};
    use std::process::{Command, Stdio};

    use profiler_common::runtime::ruby::RubyWalker;

    use super::*;
    use crate::budget::Budget;
    use crate::model::Tid;
    use crate::runtime::Memory;
    use crate::runtime::interpreter::capture;
    use crate::target::{LiveMemory, proc};

    /// The tag that the walker finds in `context.c`, which `compiler` builds with `flags`.
    fn tag(compiler: &str, flags: &str) -> u64 {
        let folder = tempfile::tempdir().unwrap();
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/workloads/ruby/context.c");
        let link = "-O2 -rdynamic -Wl,--eh-frame-hdr";
        let build = match flags.contains("-shared") {
            true => format!("-o ruby.so; {compiler} main.c $PWD/ruby.so -o main"),
            false => "main.c -o ruby; ln -s ruby main".into(),
        };
        let main =
            "__thread int first; int wait_in_context(void); int main(void) { return wait_in_context(); }";
        let script =
            format!("echo '{main}' >main.c; {compiler} {link} {flags} {source} {build}; exec ./main");
        let mut shell = Command::new("sh");
        shell.args(["-ec", &script]).current_dir(&folder).stdin(Stdio::piped()).stdout(Stdio::piped());
        let (mut child, mut line) = (shell.spawn().unwrap(), String::new());
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut line).unwrap();

        let mapping =
            proc::executable_mappings(Tid(child.id())).into_iter().find(|it| has_name(&it.path)).unwrap();
        let image = Image::new(std::fs::File::open(&mapping.path).unwrap(), &Budget::unbounded()).unwrap();
        let context = Exports::of(&image).context().unwrap_or_else(|| panic!("{script}"));
        let memory = Memory::new(Rc::new(LiveMemory::open(Tid(child.id())).unwrap()), image.volume).unwrap();
        let layout = context.layout(image.layout.bias(&mapping));
        let attachment = capture::<RubyWalker>(&layout, &memory, line.trim().parse().unwrap());
        child.wait().unwrap();
        attachment.anchor
    }

    #[test]
    fn file_with_endless_code_is_refused_before_all_is_decoded() {
        let function = |name: &str, body: &str| {
            format!(".globl {name}\n.type {name},@function\n{name}: .cfi_startproc\n{body}\n.cfi_endproc\n")
        };
        let calls: String = (0..12).map(|number| format!("call long{number}\n")).collect();
        let mut source = function("rb_sourceline", &calls) + &function("rb_iseq_eval", "ret");
        source.extend((0..12).map(|number| function(&format!("long{number}"), ".skip 1000000")));
        source += ".section .rodata\n.globl ruby_version\n.type ruby_version,@object\nruby_version: .asciz \"3.1.2\"\n";
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("ruby.s"), source).unwrap();
        let flags = "-shared -nostdlib -Wl,--eh-frame-hdr,-Bsymbolic ruby.s -o ruby.so".split(' ');
        assert!(Command::new("gcc").args(flags).current_dir(&folder).status().unwrap().success());

        let file = std::fs::File::open(folder.path().join("ruby.so")).unwrap();
        let verdict = examine(&Image::new(file, &Budget::unbounded()).unwrap());
        assert!(matches!(verdict, Verdict::Unsupported(reason) if reason.contains("far longer")));
    }

    #[test]
    fn context_is_found_with_every_model_of_thread_local_storage() {
        let library = ["", "-fno-plt", "-mtls-dialect=gnu2", "-ftls-model=initial-exec"]
            .map(|it| format!("-shared -fPIC {it}"));
        for model in library.iter().map(String::as_str).chain(["-fPIE", "-fPIC", "-fno-pie -no-pie"]) {
            for visibility in ["default", "hidden"] {
                let flags = format!("{model} '-DVISIBILITY=__attribute__((visibility(\"{visibility}\")))'");
                assert_eq!(tag("gcc", &flags), 12345, "{flags}");
            }
        }
        assert_eq!(tag("musl-gcc", "-shared -fPIC -DVISIBILITY="), 12345);
    }
}
