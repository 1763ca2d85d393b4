use proc_macro2::TokenStream;
use quote::ToTokens;

use super::Args;
use crate::errors::Errors;
use crate::kind::Kind;

/// Keys, values, and the ways to get them wrong, separated by spaces.
const FRAGMENTS: &str = r#"name= when= keep= only= decide= swap= group= budget= crate= allow_nested
    name r#name nämé self Self crate _ = == , , , , :: < > | & ! # . .. ? - 'a () [] {} (a,) [a;2]
    "" "é" "matmul" "op:" "op:aten::" "tag:" "1e999GB" "99999999999999999999999EiB" "." "1.5\u{a0}MB"
    ["conv",] [""] ["op:aten::é",1] [[]] b"x" c"x" 'x' 1 1.0 true a::b a::<b,c> <a>::b f(x) m!() if"#;

#[test]
fn no_sequence_of_tokens_panics_the_parser() {
    let fragments: Vec<TokenStream> =
        FRAGMENTS.split_whitespace().map(|fragment| fragment.parse().unwrap()).collect();
    let mut state = 0x5eed_u64;
    let mut below = |bound: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 33) as usize % bound
    };
    for _ in 0..20_000 {
        let tokens = (0..below(9)).map(|_| fragments[below(fragments.len())].clone()).collect();
        let mut errors = Errors::default();
        Args::of_region(Kind::ALL[below(Kind::ALL.len())], tokens, &mut errors);
        errors.to_token_stream();
    }
}

#[test]
fn selectors_and_budgets_are_read_as_in_a_policy() {
    let keys = r#"keep = ["MatMul", "op:aten::add.Tensor", "OP: my::op"], budget = "AUTO""#;
    let mut errors = Errors::default();
    let args = Args::of_region(Kind::Checkpoint, keys.parse().unwrap(), &mut errors);
    assert_eq!(errors.to_token_stream().to_string(), "");
    assert_eq!((args.keep.len(), args.budget), (3, Some(u64::MAX)));
}
