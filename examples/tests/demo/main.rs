//! Tests of the demo, mostly through its command line. A peak is measured for a whole process, so
//! each run gets its own.

mod distilgpt2;
mod finetune;
mod harness;
mod small;
mod text;
