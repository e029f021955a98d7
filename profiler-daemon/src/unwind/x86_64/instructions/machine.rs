//! Runs instructions on symbolic values, following only what bears on the frame and on jump tables.

use iced_x86::{
    Code as Opcode, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register as X86,
};

use crate::unwind::arch::{CALLEE_SAVED, Register};

/// Enough for every callee-saved register and a long list of pushed arguments.
const MAX_SLOTS: usize = 32;
/// The base of addresses on a stack whose pointer was loaded from [`Machine::stack_source`]. It is no register's.
pub(super) const LOADED_SP: Register = Register(u8::MAX);

/// What a register held where the walk began, plus an offset.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub(super) struct RegisterOffset {
    pub base: Register,
    pub offset: i32,
}

/// What is known of a register or of a word in memory.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub(super) enum Value {
    Unknown,
    /// An address, or an untouched register, in terms of the walk's beginning.
    At(RegisterOffset),
    /// The word that lay at this place when the walk began.
    Loaded(RegisterOffset),
    /// A fixed address.
    Constant(u64),
    /// A 32-bit entry of the table at this address.
    Entry(u64),
    /// Such an entry, added to the table's address.
    RelativeTarget(u64),
    /// A 64-bit entry of the table at this address.
    AbsoluteTarget(u64),
}

impl Value {
    /// What `register` held when the walk began.
    pub fn initial(register: Register) -> Self {
        Self::At(RegisterOffset { base: register, offset: 0 })
    }

    pub fn place(self) -> Option<RegisterOffset> {
        if let Self::At(place) = self { Some(place) } else { None }
    }

    pub fn plus(self, amount: i64) -> Self {
        match self {
            _ if amount == 0 => self,
            Self::At(RegisterOffset { base, offset }) => i32::try_from(amount.saturating_add(offset.into()))
                .map_or(Self::Unknown, |offset| Self::At(RegisterOffset { base, offset })),
            Self::Constant(address) => Self::Constant(address.wrapping_add_signed(amount)),
            _ => Self::Unknown,
        }
    }

    fn sum(self, other: Self) -> Self {
        match (self, other) {
            (Self::Entry(table), Self::Constant(base)) | (Self::Constant(base), Self::Entry(table))
                if table == base =>
            {
                Self::RelativeTarget(table)
            }
            _ => Self::Unknown,
        }
    }
}

/// The general register that `register` is a part of.
pub fn general(register: X86) -> Option<Register> {
    // In the order of the processor's encoding.
    const DWARF_NUMBERS: [u8; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];
    let full = register.full_register();
    DWARF_NUMBERS.get(full.number()).filter(|_| full.is_gpr64()).map(|&number| Register(number))
}

fn is_in_frame(place: RegisterOffset) -> bool {
    [Register::SP, Register::BP].contains(&place.base)
}

/// The registers, and the words written to the stack, on one path.
#[derive(Clone)]
pub(super) struct Machine {
    registers: [Value; 16],
    slots: Vec<(RegisterOffset, Value)>,
    /// The other words written to the frame, of which one may come back as the stack pointer or the return address.
    spills: Vec<(RegisterOffset, Value)>,
    /// The word of the frame from which the stack pointer was restored.
    pub stack_source: Option<RegisterOffset>,
}

impl Machine {
    /// Every register holds its initial value.
    pub fn new() -> Self {
        let registers = std::array::from_fn(|number| Value::initial(Register(number as u8)));
        Self { registers, slots: Vec::new(), spills: Vec::new(), stack_source: None }
    }

    pub fn get(&self, register: Register) -> Value {
        self.registers.get(usize::from(register.0)).copied().unwrap_or(Value::Unknown)
    }

    pub fn set(&mut self, register: Register, value: Value) {
        if let Some(held) = self.registers.get_mut(usize::from(register.0)) {
            *held = value;
        }
    }

    /// The places that `value` was written to and not popped from, oldest first.
    pub fn copies(&self, value: Value) -> impl Iterator<Item = RegisterOffset> {
        self.slots.iter().filter(move |slot| slot.1 == value).map(|slot| slot.0)
    }

    pub fn load(&self, address: Value) -> Value {
        let Some(place) = address.place() else { return Value::Unknown };
        let mut written = self.slots.iter().chain(&self.spills);
        written.find(|slot| slot.0 == place).map_or(Value::Loaded(place), |slot| slot.1)
    }

    /// Whether the word at `place` in the frame is sure to be as it was when the walk began.
    pub fn is_untouched(&self, place: RegisterOffset) -> bool {
        // Nothing tells how far apart `rsp` and `rbp` were.
        let may_overlap = |&(at, value): &(RegisterOffset, Value)| {
            at == place || (at.base != place.base && value.place().is_some())
        };
        is_in_frame(place) && self.spills.len() < MAX_SLOTS && !self.spills.iter().any(may_overlap)
    }

    pub fn store(&mut self, address: Value, value: Value) {
        let Some(place) = address.place() else { return };
        if let Some(slot) = self.slots.iter_mut().find(|slot| slot.0 == place) {
            slot.1 = value;
        } else if self.slots.len() < MAX_SLOTS {
            self.slots.push((place, value));
        }
    }

    /// Forgets what a call may overwrite. Assembly may keep its frame's address in a scratch register that it knows
    /// its helper to leave alone, and no other code would use that register again without setting it.
    pub fn return_from_call(&mut self) {
        for register in (0..16).map(Register) {
            let is_result = [Register::AX, Register::DX].contains(&register);
            if register.is_scratch() && (is_result || self.get(register) != Value::initial(register)) {
                self.set(register, Value::Unknown);
            }
        }
    }

    /// The value of a 64-bit register, memory or immediate operand.
    pub fn operand(&self, instruction: &Instruction, number: u32) -> Value {
        match instruction.op_kind(number) {
            OpKind::Register => self.read(instruction.op_register(number)),
            OpKind::Memory if instruction.memory_index() != X86::None => {
                self.table(instruction).map_or(Value::Unknown, Value::AbsoluteTarget)
            }
            OpKind::Memory => self.load(self.address(instruction)),
            _ => Value::Unknown,
        }
    }

    /// Executes an instruction other than a call or a return.
    pub fn step(&mut self, instruction: &Instruction, info: &mut InstructionInfoFactory) {
        let target = instruction.op0_register();
        match instruction.code() {
            Opcode::Push_r64
            | Opcode::Push_rm64
            | Opcode::Pushq_imm8
            | Opcode::Pushq_imm32
            | Opcode::Pushfq => self.push(self.operand(instruction, 0)),
            Opcode::Pop_rm64 if instruction.op0_kind() == OpKind::Memory => {
                let value = self.load(self.get(Register::SP));
                self.pop(X86::None);
                self.spill(self.address(instruction), value);
            }
            Opcode::Pop_r64 | Opcode::Pop_rm64 | Opcode::Popfq => self.pop(target),
            // GCC's realignment through `r10` ends so.
            Opcode::Lea_r64_m if target == X86::RSP && instruction.memory_index() == X86::None => {
                let base = self.as_stack_pointer(self.read(instruction.memory_base()));
                self.set(Register::SP, base.plus(instruction.memory_displacement64().cast_signed()));
            }
            Opcode::Leaveq => {
                self.write(X86::RSP, self.get(Register::BP));
                self.pop(X86::RBP);
            }
            Opcode::Mov_rm64_r64 if instruction.op0_kind() == OpKind::Memory => {
                self.spill(self.address(instruction), self.read(instruction.op1_register()));
            }
            Opcode::Syscall => {
                [X86::RAX, X86::RCX, X86::R11].into_iter().for_each(|lost| self.write(lost, Value::Unknown));
            }
            _ => match self.result(instruction) {
                Some((register, value)) => self.write(register, value),
                None => self.forget_written(instruction, info),
            },
        }
    }

    /// The effect of the instructions that compute addresses.
    fn result(&self, instruction: &Instruction) -> Option<(X86, Value)> {
        let target = instruction.op0_register();
        let value = match instruction.code() {
            Opcode::Mov_r64_rm64 | Opcode::Mov_rm64_r64 => self.operand(instruction, 1),
            Opcode::Lea_r64_m => self.address(instruction),
            Opcode::Add_rm64_imm8 | Opcode::Add_rm64_imm32 => {
                self.read(target).plus(instruction.immediate(1).cast_signed())
            }
            Opcode::Sub_rm64_imm8 | Opcode::Sub_rm64_imm32 => {
                self.read(target).plus(instruction.immediate(1).cast_signed().saturating_neg())
            }
            Opcode::Add_r64_rm64 | Opcode::Add_rm64_r64 => {
                self.read(target).sum(self.operand(instruction, 1))
            }
            Opcode::Movsxd_r64_rm32 | Opcode::Mov_r32_rm32 if instruction.op1_kind() == OpKind::Memory => {
                self.table(instruction).map_or(Value::Unknown, Value::Entry)
            }
            Opcode::Cdqe if matches!(self.get(Register::AX), Value::Entry(_)) => {
                return Some((X86::RAX, self.get(Register::AX)));
            }
            _ => return None,
        };
        Some((target, value))
    }

    fn forget_written(&mut self, instruction: &Instruction, info: &mut InstructionInfoFactory) {
        if matches!(instruction.mnemonic(), Mnemonic::Cmp | Mnemonic::Test | Mnemonic::Nop) {
            return;
        }
        for used in info.info(instruction).used_registers() {
            if !matches!(used.access(), OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess) {
                self.write(used.register(), Value::Unknown);
            }
        }
    }

    fn read(&self, register: X86) -> Value {
        general(register).filter(|_| register.is_gpr64()).map_or(Value::Unknown, |full| self.get(full))
    }

    fn write(&mut self, register: X86, value: Value) {
        if let Some(full) = general(register) {
            let value = if full == Register::SP { self.as_stack_pointer(value) } else { value };
            self.set(full, value);
        }
    }

    /// Code that has realigned its stack gets the old pointer back from its frame. One from elsewhere is a switch.
    fn as_stack_pointer(&mut self, value: Value) -> Value {
        match value {
            Value::Loaded(place) if self.is_untouched(place) => {
                // What was known in terms of an earlier source has no base any more.
                let is_stale =
                    |it: &Value| matches!(it, Value::At(at) | Value::Loaded(at) if at.base == LOADED_SP);
                self.registers.iter_mut().filter(|it| is_stale(it)).for_each(|it| *it = Value::Unknown);
                self.slots.retain(|slot| slot.0.base != LOADED_SP);
                self.stack_source = Some(place);
                Value::initial(LOADED_SP)
            }
            _ => value,
        }
    }

    fn push(&mut self, value: Value) {
        let top = self.get(Register::SP).plus(-8);
        self.set(Register::SP, top);
        self.spills.retain(|slot| Value::At(slot.0) != top);
        self.store(top, value);
    }

    fn pop(&mut self, target: X86) {
        let top = self.get(Register::SP);
        let value = self.load(top);
        self.slots.retain(|slot| Value::At(slot.0) != top);
        self.set(Register::SP, top.plus(8));
        self.write(target, value);
    }

    /// Stores a register, spending a slot only on what may come back to matter.
    fn spill(&mut self, address: Value, value: Value) {
        let matters = match value {
            Value::At(RegisterOffset { base, offset }) => {
                base == Register::SP || (offset == 0 && CALLEE_SAVED.contains(&base))
            }
            _ => false,
        };
        // Half of the slots are kept for pushes.
        if (matters && self.slots.len() < MAX_SLOTS / 2)
            || self.slots.iter().any(|slot| Value::At(slot.0) == address)
        {
            self.store(address, value);
        } else if let Some(place) = address.place().filter(|&place| is_in_frame(place))
            && self.spills.len() < MAX_SLOTS
        {
            self.spills.retain(|slot| slot.0 != place);
            self.spills.push((place, value));
        }
    }

    /// The address of the memory operand.
    fn address(&self, instruction: &Instruction) -> Value {
        if instruction.is_ip_rel_memory_operand() {
            return Value::Constant(instruction.ip_rel_memory_address());
        }
        let base = self.read(instruction.memory_base());
        let displacement = instruction.memory_displacement64().cast_signed();
        match instruction.memory_index() {
            _ if matches!(instruction.segment_prefix(), X86::FS | X86::GS) => Value::Unknown,
            X86::None => base.plus(displacement),
            index if instruction.memory_index_scale() == 1 => base.sum(self.read(index)).plus(displacement),
            _ => Value::Unknown,
        }
    }

    /// The fixed address that the memory operand indexes from.
    fn table(&self, instruction: &Instruction) -> Option<u64> {
        let displacement = instruction.memory_displacement64();
        match (self.read(instruction.memory_base()), self.read(instruction.memory_index())) {
            _ if instruction.memory_index() == X86::None => None,
            _ if instruction.memory_base() == X86::None => Some(displacement),
            (Value::Constant(table), _) | (_, Value::Constant(table)) => {
                Some(table.wrapping_add(displacement))
            }
            _ => None,
        }
    }
}
