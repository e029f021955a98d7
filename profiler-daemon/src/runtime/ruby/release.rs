//! What differs between releases of CRuby. `profiler_common::runtime::ruby` has what does not.

/// The structures of one series of releases, such as 3.4. Offsets are in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Release {
    /// The size of a control frame.
    pub frame_bytes: u16,
    /// Whether a short string has its length among its flags, and a body its first line as a Ruby integer.
    pub has_old_objects: bool,
    /// Where a body has its `insns_info`, which leads to its lines.
    pub body_lines: u64,
    /// Ids up to this are their own serial numbers.
    pub last_operator: u64,
    /// The flag of a singleton class.
    pub singleton: u64,
    /// Where a class has its name.
    pub class_names: ClassNames,
    /// Whether the interpreter's loop may enter compiled code through another function.
    pub enters_jit_in_helper: bool,
}

/// Where a class has its name, and a singleton class the object that it belongs to.
#[derive(Clone, Copy, Debug)]
pub enum ClassNames {
    /// In a hash table of instance variables.
    Table,
    /// In an array of instance variables, whose order the class's shape gives.
    Shape,
    /// At these offsets.
    Fields { name: u64, attached: u64 },
}

/// What [`Release::of`] knows.
pub const KNOWN: &str = "3.1 to 4.0";

impl Release {
    /// That of `version`, such as `3.4.8`.
    pub fn of(version: &str) -> Option<Self> {
        let v3_1 = Self {
            frame_bytes: 64,
            has_old_objects: true,
            body_lines: 120,
            last_operator: 169,
            singleton: 1 << 12,
            class_names: ClassNames::Table,
            enters_jit_in_helper: true,
        };
        let v3_2 = Self { has_old_objects: false, body_lines: 112, class_names: ClassNames::Shape, ..v3_1 };
        let class_names = ClassNames::Fields { name: 152, attached: 128 };
        let v3_3 = Self { frame_bytes: 56, class_names, enters_jit_in_helper: false, ..v3_2 };
        let v3_4 = Self { last_operator: 170, singleton: 1 << 13, ..v3_3 };
        let v4_0 =
            Self { last_operator: 171, class_names: ClassNames::Fields { name: 152, attached: 136 }, ..v3_4 };
        Some(match version.rsplit_once('.')?.0 {
            "3.1" => v3_1,
            "3.2" => v3_2,
            "3.3" => v3_3,
            "3.4" => v3_4,
            "4.0" => v4_0,
            _ => return None,
        })
    }
}
