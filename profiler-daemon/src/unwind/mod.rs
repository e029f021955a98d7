//! Turns a copied stack into a list of code addresses.

pub mod arch;
pub mod instructions;
pub mod rule;
