//! Unwind rules for code without CFI, worked out from its instructions.
