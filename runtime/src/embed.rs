//! What another language needs to give remat its own sites, warnings and exceptions.

use crate::profile::{WARNING_SINK, WarningSink};
use crate::spec::{Location, Mode};
use crate::{Error, Region, capture, region, sys};

/// Connects the engine to libtorch now, and sends all later warnings to `sink`.
///
/// # Errors
///
/// If remat cannot run in this process.
pub fn install(sink: WarningSink) -> Result<(), String> {
    WARNING_SINK.get_or_init(|| sink);
    capture::try_install().map_err(|cause| format!("remat cannot run in this process: {cause}"))
}

/// A region whose site is not in Rust.
pub fn region_at(mode: Mode, name: String, file: &'static str, line: u32) -> Region {
    Region::at(name, Location { file, line }, mode)
}

/// The system's number for the cause, if a file could not be read.
pub fn os_error(error: &Error) -> Option<i32> {
    error.os_error
}

/// What is wrong with `REMAT_POLICY`, if that is what a panic with this message is about.
pub fn environment_error(panic: &str) -> Option<Error> {
    panic.contains("REMAT_POLICY").then(region::from_environment)??.err()
}

/// Whether a panic with this message comes from a failed allocation.
pub fn is_out_of_memory(panic: &str) -> bool {
    panic.contains(sys::OUT_OF_MEMORY)
}
