//! What the machine code of CRuby's functions can tell of its build.

use crate::address::ElfAddress;

/// Where a computation begins.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Root {
    /// At zero: the first offset is a number, or an address as linked.
    Zero,
    /// At the function's first argument.
    Argument,
    /// At the stack pointer, or the frame pointer.
    #[cfg_attr(target_arch = "aarch64", expect(dead_code))]
    Stack,
    /// At the thread pointer, plus the word at this address if there is one.
    Thread(Option<ElfAddress>),
    /// At the offset from the thread pointer that the TLS descriptor at this address gives.
    Descriptor(ElfAddress),
    /// At what `__tls_get_addr` gives for the two words at this address.
    #[cfg_attr(target_arch = "aarch64", expect(dead_code, reason = "compilers use descriptors there"))]
    TlsBlock(ElfAddress),
}

/// A value: the root plus the first offset, and for each further one, the word there plus that.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Path {
    pub root: Root,
    pub offsets: Vec<u64>,
}

impl Path {
    pub fn new(root: Root, offset: u64) -> Self {
        Self { root, offsets: vec![offset] }
    }

    pub fn plus(mut self, offset: u64) -> Self {
        self.offsets.last_mut().into_iter().for_each(|last| *last = last.wrapping_add(offset));
        self
    }

    /// The number that it is, if it is one.
    pub fn constant(&self) -> Option<u64> {
        if let (Root::Zero, &[number]) = (self.root, &self.offsets[..]) { Some(number) } else { None }
    }

    /// The thread pointer plus this.
    pub fn in_thread(&self) -> Option<Self> {
        Some(match (self.root, &self.offsets[..]) {
            (Root::Zero, &[offset]) => Self::new(Root::Thread(None), offset),
            (Root::Zero, &[word, offset]) => Self::new(Root::Thread(Some(ElfAddress(word))), offset),
            (Root::Descriptor(at), &[offset]) => Self::new(Root::Thread(Some(at.wrapping_add(8))), offset),
            _ => return None,
        })
    }

    /// The word that it is the address of.
    pub fn load(mut self) -> Self {
        self.offsets.push(0);
        self
    }

    pub fn sum(self, other: Self) -> Option<Self> {
        let thread = Self::new(Root::Thread(None), 0);
        match (self.constant(), other.constant()) {
            (_, Some(number)) => Some(self.plus(number)),
            (Some(number), _) => Some(other.plus(number)),
            _ if self == thread => other.in_thread(),
            _ if other == thread => self.in_thread(),
            _ => None,
        }
    }
}

/// Something that an instruction has in it.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Mention {
    /// Where it calls or jumps to in any case.
    Callee(ElfAddress),
    /// Where a call through a pointer returns to.
    ReturnFromPointer(ElfAddress),
    /// A variable that it reads, or takes the address of.
    Variable(ElfAddress),
    /// An offset from a register, or another number.
    Number(u64),
}
