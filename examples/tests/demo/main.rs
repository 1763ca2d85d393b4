//! Tests of the demo, mostly through its command line. A peak is measured for a whole process, so
//! each run gets its own.

mod finetune;
mod harness;
mod llama;
mod references;
mod small;
mod text;
