//! The macros whose expansion is known.

use syn::Macro;

/// These take expressions, declare no impl and register nothing.
const PLAIN: &str = "anyhow bail dbg debug ensure eprint eprintln error event format format_args \
    info log panic print println todo trace unimplemented unreachable vec warn write writeln";

pub fn is_plain(call: &Macro) -> bool {
    call.path.segments.last().is_some_and(|last| {
        let name = last.ident.to_string();
        PLAIN.split(' ').any(|plain| plain == name)
            || name.trim_start_matches("debug_").starts_with("assert")
    })
}
