//! CFI in its full generality. Few frames need it, so it may be slow.

use gimli::{EndianSlice, EvaluationResult, LittleEndian, Location, Value};

use super::arch::{Register, strip};
use super::{Registers, Stack};
use crate::model::Stop;

const MAX_OPERATIONS: u32 = 256;

/// How to compute a value from a frame's registers and its CFA.
#[derive(Clone, Debug, Eq, PartialEq)]
pub enum Formula {
    /// The value is unavailable.
    Undefined,
    /// `register + offset`
    Register(Register, i64),
    /// `CFA + offset`
    Cfa(i64),
    /// A DWARF expression.
    Expression(Box<[u8]>),
    /// The word in memory at the inner formula's address.
    Load(Box<Formula>),
    /// `formula + offset`
    Sum(Box<Formula>, i64),
}

/// One row of a CFI table.
#[derive(Debug, Eq, PartialEq)]
pub struct GeneralRule {
    /// How to compute the CFA.
    pub cfa: Formula,
    /// How to compute the caller's registers. The instruction pointer is among them.
    pub registers: Vec<(Register, Formula)>,
}

impl GeneralRule {
    /// The caller's registers.
    pub fn apply(&self, callee: &Registers, stack: &Stack) -> Result<Registers, Stop> {
        let cfa = self.cfa.evaluate(callee, None, stack)?;
        let mut caller = *callee;
        caller.return_to(0, cfa);
        for (register, formula) in &self.registers {
            let value = formula.evaluate(callee, Some(cfa), stack);
            let is_essential = [Register::IP, Register::SP].contains(register);
            caller.set(*register, if is_essential { Some(value?) } else { value.ok() });
        }
        caller.set(Register::IP, Some(strip(caller.ip())));
        Ok(caller)
    }
}

impl Formula {
    fn evaluate(&self, registers: &Registers, cfa: Option<u64>, stack: &Stack) -> Result<u64, Stop> {
        match self {
            Self::Undefined => Err(Stop::NoRule),
            Self::Register(register, offset) => {
                Ok(registers.get(*register).ok_or(Stop::NoRule)?.wrapping_add_signed(*offset))
            }
            Self::Cfa(offset) => Ok(cfa.ok_or(Stop::NoRule)?.wrapping_add_signed(*offset)),
            Self::Expression(bytes) => run(bytes, registers, cfa, stack),
            Self::Sum(base, offset) => Ok(base.evaluate(registers, cfa, stack)?.wrapping_add_signed(*offset)),
            Self::Load(address) => stack.read(address.evaluate(registers, cfa, stack)?),
        }
    }
}

fn run(bytes: &[u8], registers: &Registers, cfa: Option<u64>, stack: &Stack) -> Result<u64, Stop> {
    let encoding = gimli::Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 4 };
    let mut evaluation = gimli::Expression(EndianSlice::new(bytes, LittleEndian)).evaluation(encoding);
    evaluation.set_max_iterations(MAX_OPERATIONS);
    if let Some(cfa) = cfa {
        evaluation.set_initial_value(cfa);
    }
    let mut state = evaluation.evaluate();
    loop {
        state = match state.map_err(|_| Stop::NoRule)? {
            EvaluationResult::Complete => break,
            EvaluationResult::RequiresRegister { register, .. } => {
                let value = u8::try_from(register.0).ok().and_then(|number| registers.get(Register(number)));
                evaluation.resume_with_register(Value::Generic(value.ok_or(Stop::NoRule)?))
            }
            EvaluationResult::RequiresMemory { address, size: size @ 1..=8, .. } => {
                let mask = u64::MAX >> (64 - 8 * u32::from(size));
                evaluation.resume_with_memory(Value::Generic(stack.read(address)? & mask))
            }
            _ => return Err(Stop::NoRule),
        };
    }
    match evaluation.as_result() {
        [gimli::Piece { location: Location::Address { address }, .. }] => Ok(*address),
        _ => Err(Stop::NoRule),
    }
}
