//! The default name of a region.
//!
//! An attribute on a method cannot see the type that the method belongs to. The compiler can: the
//! `type_name` of an item declared inside the method spells out the whole path to it.

/// Gives `Type::method` or `function`, with no module path or generics.
///
/// `item_path` is the `type_name` of an item declared inside the annotated function, and
/// `module_path` is `module_path!()` there. A trait's default method is named `Trait::method`.
pub fn default_name(item_path: &str, module_path: &str) -> String {
    let mut segments = split_outside_brackets(item_path, "::");
    segments.pop();
    // Another attribute may have moved the body into a closure.
    segments.retain(|segment| !segment.starts_with('{'));
    let Some(function) = segments.pop() else { return item_path.to_owned() };
    let function = without_generics(function);
    match segments.last() {
        Some(owner) if !is_module_or_function(&segments, module_path) => {
            format!("{}::{function}", type_name(implementor(owner)))
        }
        _ => function.to_owned(),
    }
}

/// The path does not say which segments are types, so an enclosing function is told by its case.
fn is_module_or_function(segments: &[&str], module_path: &str) -> bool {
    let module = module_path.split("::").map(|segment| segment.trim_start_matches("r#"));
    let is_snake_case = |name: &&str| name.trim_start_matches('_').starts_with(char::is_lowercase);
    segments.iter().copied().eq(module) || segments.last().is_some_and(is_snake_case)
}

/// The type in `<Type as Trait>`, `<impl Trait for Type>` or `<impl Type>`.
fn implementor(segment: &str) -> &str {
    let Some(inner) = segment.strip_prefix('<').and_then(|rest| rest.strip_suffix('>')) else {
        return segment;
    };
    match inner.strip_prefix("impl ") {
        Some(header) => split_outside_brackets(header, " for ").pop().unwrap_or(header),
        None => split_outside_brackets(inner, " as ")[0],
    }
}

/// Shortens `&mut a::Block<T>` to `Block`, and `[a::Block]` to `[Block]`.
fn type_name(ty: &str) -> String {
    let ty = without_generics(ty).trim_start_matches('&');
    let ty = ty.trim_start_matches("mut ").trim_start_matches("dyn ");
    let is_path = |c: char| c.is_alphanumeric() || c == '_' || c == ':';
    ty.split_inclusive(|c| !is_path(c)).filter_map(|path| path.rsplit("::").next()).collect()
}

fn without_generics(name: &str) -> &str {
    match name.split_once('<') {
        Some((bare, _)) if name.ends_with('>') => bare,
        _ => name,
    }
}

/// Never returns an empty list.
fn split_outside_brackets<'a>(text: &'a str, separator: &str) -> Vec<&'a str> {
    let mut parts = Vec::new();
    let (mut start, mut depth) = (0, 0_usize);
    for (at, c) in text.char_indices() {
        match c {
            '<' | '(' | '[' => depth += 1,
            '>' if text[..at].ends_with('-') => {}
            '>' | ')' | ']' => depth = depth.saturating_sub(1),
            _ if depth == 0 && at >= start && text[at..].starts_with(separator) => {
                parts.push(&text[start..at]);
                start = at + separator.len();
            }
            _ => {}
        }
    }
    parts.push(&text[start..]);
    parts
}

#[cfg(test)]
mod tests {
    use super::default_name;

    /// Asks the compiler, so that a change in how it prints paths fails here.
    macro_rules! name_here {
        () => {{
            enum Item {}
            default_name(std::any::type_name::<Item>(), module_path!())
        }};
    }

    struct Block<T>(T);

    impl<T> Block<T> {
        fn inherent<U>(_: U) -> String {
            name_here!()
        }
    }

    trait Layer {
        fn forward() -> String {
            name_here!()
        }
    }

    impl Layer for u8 {}

    impl<T> Layer for Block<fn(T) -> T> {
        fn forward() -> String {
            name_here!()
        }
    }

    mod elsewhere {
        use super::{Block, Layer, default_name};

        impl Block<u8> {
            pub fn distant() -> String {
                name_here!()
            }
        }

        impl Layer for &mut Block<u8> {
            fn forward() -> String {
                name_here!()
            }
        }
    }

    #[test]
    fn a_function_has_its_own_name() {
        fn nested<T>(_: T) -> String {
            name_here!()
        }
        assert_eq!(name_here!(), "a_function_has_its_own_name");
        assert_eq!(nested(0), "nested");
    }

    #[test]
    fn a_method_is_named_after_its_type() {
        assert_eq!(Block::<u8>::inherent(0), "Block::inherent");
        assert_eq!(Block::<fn(u8) -> u8>::forward(), "Block::forward");
        assert_eq!(Block::distant(), "Block::distant");
        assert_eq!(<&mut Block<u8>>::forward(), "Block::forward");
    }

    #[test]
    fn a_default_method_is_named_after_its_trait() {
        assert_eq!(u8::forward(), "Layer::forward");
    }

    #[test]
    fn unusual_paths_give_readable_names() {
        for (path, module, name) in [
            ("app::Models::run::item", "app::Models", "run"),
            ("app::Block::run::{{closure}}::item", "app", "Block::run"),
            ("<[app::Block] as app::Layer>::run::item", "app", "[Block]::run"),
            ("<dyn app::Layer>::run::item", "app", "Layer::run"),
            ("<f32 as app::Layer>::run::item", "app", "f32::run"),
            ("item", "app", "item"),
            ("", "", ""),
        ] {
            assert_eq!(default_name(path, module), name);
        }
    }
}
