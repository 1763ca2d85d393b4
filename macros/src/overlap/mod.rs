//! `#[check_overlap]`.

use proc_macro2::TokenStream;
use quote::quote;

use crate::args::Args;
use crate::errors::Errors;

pub fn expand(args: TokenStream, item: TokenStream) -> TokenStream {
    let mut errors = Errors::default();
    Args::of_check_overlap(args, &mut errors);
    quote!(#errors #item)
}
