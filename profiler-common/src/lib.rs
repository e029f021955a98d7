//! Records and settings that cross the kernel boundary.
