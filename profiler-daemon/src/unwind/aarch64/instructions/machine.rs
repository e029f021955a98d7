//! Runs instructions on symbolic values, following only what bears on the frame and on jump tables.

use crate::aarch64::{Access, Addressing, Index, Instruction, Register, extend};
use crate::unwind::arch::CALLEE_SAVED;
use crate::unwind::{Code, Formula};

/// Enough for every callee-saved register, and for the saves of a few nested frames.
const MAX_SLOTS: usize = 64;

/// What a register held where the run began, plus an offset.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct Place {
    /// The register.
    pub base: Register,
    /// The offset.
    pub offset: i32,
}

/// What is known of a register or of a word in memory.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Value {
    /// Nothing.
    Unknown,
    /// An address, or an untouched register, in terms of the run's beginning.
    At(Place),
    /// The word that lay at this place when the run began.
    Loaded(Place),
    /// A fixed number or address.
    Constant(u64),
    /// Some entry of a table whose first entry is this.
    Entry(u64),
    /// Some case of a `switch` whose first case is at this address.
    Case(u64),
}

impl Value {
    /// What `register` held when the run began.
    pub fn initial(register: Register) -> Self {
        Self::At(Place { base: register, offset: 0 })
    }

    /// The place that it is the address of.
    pub fn place(self) -> Option<Place> {
        if let Self::At(place) = self { Some(place) } else { None }
    }

    /// The value that is greater by `amount`.
    pub fn plus(self, amount: i64) -> Self {
        match self {
            _ if amount == 0 => self,
            Self::At(Place { base, offset }) => i32::try_from(amount.saturating_add(offset.into()))
                .map_or(Self::Unknown, |offset| Self::At(Place { base, offset })),
            Self::Constant(number) => Self::Constant(number.wrapping_add_signed(amount)),
            _ => Self::Unknown,
        }
    }

    /// How to compute it from the registers at the run's beginning.
    pub fn formula(self) -> Formula {
        match self {
            Self::At(Place { base, offset }) => Formula::Register(base, offset.into()),
            Self::Loaded(place) => Formula::Load(Box::new(Self::At(place).formula())),
            _ => Formula::Undefined,
        }
    }
}

/// The registers, and the words written to the stack, on one path.
#[derive(Clone)]
pub struct Machine {
    registers: [Value; 32],
    slots: Vec<(Place, Value)>,
}

impl Default for Machine {
    /// Every register holds its initial value.
    fn default() -> Self {
        Self {
            registers: std::array::from_fn(|number| Value::initial(Register(number as u8))),
            slots: Vec::new(),
        }
    }
}

impl Machine {
    /// What `register` holds.
    pub fn get(&self, register: Register) -> Value {
        self.registers.get(usize::from(register.0)).copied().unwrap_or(Value::Constant(0))
    }

    /// Has `register` hold `value`.
    pub fn set(&mut self, register: Register, value: Value) {
        if let Some(held) = self.registers.get_mut(usize::from(register.0)) {
            *held = value;
        }
    }

    /// The places that `value` was written to, oldest first.
    pub fn copies(&self, value: Value) -> impl Iterator<Item = Place> {
        self.slots.iter().filter(move |slot| slot.1 == value).map(|slot| slot.0)
    }

    /// The word at `address`.
    pub fn load(&self, address: Value) -> Value {
        let Some(place) = address.place() else { return Value::Unknown };
        match self.slots.iter().find(|slot| slot.0 == place) {
            Some(slot) => slot.1,
            // Nothing lives below the stack pointer, and a write may have found no room in the list.
            None if (place.base == Register::SP && place.offset < 0) || self.slots.len() == MAX_SLOTS => {
                Value::Unknown
            }
            None => Value::Loaded(place),
        }
    }

    /// Forgets what a call may overwrite. Assembly may keep its return address in a scratch register that it knows its
    /// helper to leave alone, but nothing is built on that.
    pub fn return_from_call(&mut self) {
        self.forget(((1 << CALLEE_SAVED[0].0) - 1) | Register::LR.bit());
    }

    /// Executes an instruction of `code`, as far as it changes registers and memory. A callee is taken to have returned.
    pub fn step(&mut self, instruction: &Instruction, code: &Code<'_>) {
        match *instruction {
            Instruction::Add { to, from, amount } => self.set(to, self.get(from).plus(amount)),
            Instruction::Combine { to, left, right, subtracts } => {
                self.set(to, self.sum(left, right, subtracts))
            }
            Instruction::Set { to, value } | Instruction::Address { to, address: value } => {
                self.set(to, Value::Constant(value));
            }
            Instruction::Insert { to, bits, shift } => match self.get(to) {
                Value::Constant(old) => {
                    self.set(to, Value::Constant(old & !(0xffff << shift) | u64::from(bits) << shift))
                }
                _ => self.set(to, Value::Unknown),
            },
            Instruction::Load(access) => {
                let entry = self.first_entry(&access, code).filter(|_| access.bytes < 8);
                let address = self.advance(&access);
                let words = [address, address.plus(8)].map(|it| self.load(it));
                for (register, word) in access.registers.into_iter().flatten().zip(words) {
                    let other = entry.map_or(Value::Unknown, Value::Entry);
                    self.set(register, if access.bytes == 8 { word } else { other });
                }
            }
            Instruction::Store(access) if access.bytes == 8 => {
                let values = access.registers.map(|it| it.map(|register| (register, self.get(register))));
                let address = self.advance(&access);
                for ((register, value), address) in
                    values.into_iter().flatten().zip([address, address.plus(8)])
                {
                    self.store(address, register, value);
                }
            }
            Instruction::Store(access) => _ = self.advance(&access),
            Instruction::Call(_) | Instruction::CallTo(_) => self.return_from_call(),
            _ => self.forget(instruction.written()),
        }
    }

    fn forget(&mut self, mut registers: u32) {
        while registers != 0 {
            self.registers[registers.trailing_zeros() as usize] = Value::Unknown;
            registers &= registers - 1;
        }
    }

    fn sum(&self, left: Register, right: Index, subtracts: bool) -> Value {
        match (self.get(left), self.get(right.register)) {
            (left, Value::Constant(number)) => {
                let amount = right.apply(number).cast_signed();
                left.plus(if subtracts { amount.wrapping_neg() } else { amount })
            }
            (Value::Constant(base), Value::Entry(first)) if !subtracts => {
                Value::Case(base.wrapping_add(right.apply(first)))
            }
            _ => Value::Unknown,
        }
    }

    /// The address of `access`, whose base it updates.
    fn advance(&mut self, access: &Access) -> Value {
        let base = self.get(access.base);
        match access.addressing {
            Addressing::Offset(offset) => base.plus(offset),
            Addressing::PreIndex(offset) => {
                self.set(access.base, base.plus(offset));
                base.plus(offset)
            }
            Addressing::PostIndex(offset) => {
                self.set(access.base, base.plus(offset));
                base
            }
            Addressing::Indexed(index) => self.sum(access.base, index, false),
        }
    }

    /// The first entry of the table that `access` indexes.
    fn first_entry(&self, access: &Access, code: &Code<'_>) -> Option<u64> {
        let (Addressing::Indexed(_), Value::Constant(table)) = (access.addressing, self.get(access.base))
        else {
            return None;
        };
        let bytes = (code.data)(table).unwrap_or_else(|| code.bytes_from(table));
        Some(extend(u32::from_le_bytes(*bytes.first_chunk()?).into(), access.bytes, access.is_signed))
    }

    /// Stores `register`, spending a slot only on what may come back to matter.
    fn store(&mut self, address: Value, register: Register, value: Value) {
        let Some(place) = address.place() else { return };
        // After a tail call, a prologue saves anew what the epilogue has just reloaded.
        let may_be_saved = matches!(value, Value::Loaded(_)) || self.get(Register::LR) != Value::Unknown;
        let matters = [Register::FP, Register::LR].contains(&register)
            || value.place().is_some_and(|it| it.offset == 0 && CALLEE_SAVED.contains(&it.base))
            || (CALLEE_SAVED.contains(&register) && may_be_saved);
        if let Some(slot) = self.slots.iter_mut().find(|slot| slot.0 == place) {
            slot.1 = value;
        } else if matters && self.slots.len() < MAX_SLOTS {
            self.slots.push((place, value));
        }
    }
}
