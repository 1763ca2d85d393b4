//! What remat itself costs, apart from the operators that it runs again.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::hint::black_box;

use remat::{Policy, Region, Report, checkpoint};
use remat_tests::allocators::with_default_allocator;
use remat_tests::target::{FLOAT, Target};
use remat_tests::workloads::{TINY, Workload};
use tch::{Kind, Tensor};

use crate::subject::each_block;
use crate::timing::{Timed, in_turns, seconds};
use crate::{Options, print_table};

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

type Operator = fn(&Tensor) -> Tensor;

struct Counting;

// SAFETY: the system allocator does all the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe { System.realloc(block, layout, size) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[checkpoint(when = is_on)]
fn empty(is_on: bool) {}

pub fn run(options: &Options) {
    // Nothing else here may have run a region yet.
    if options.wants("unused") {
        unused(options.seconds / 10.0);
    }
    if options.wants("recording") {
        recording(options.seconds / 10.0);
    }
    if options.wants("idle") {
        idle();
    }
    if options.wants("scaling") {
        scaling(options.seconds / 4.0);
    }
    if options.wants("profile") {
        profiles();
    }
}

fn chain(operators: usize, operator: Operator) -> Tensor {
    let start = Tensor::ones([8], FLOAT).requires_grad_(true);
    (0..operators).fold(start, |x, _| operator(&x)).sum(Kind::Float)
}

fn medians(mut steps: Vec<Timed>, total_seconds: f64) -> Vec<f64> {
    let samples = in_turns(&mut steps, total_seconds).expect("these steps cannot fail");
    samples.iter().map(|samples| samples.median()).collect()
}

/// All that remat does before its first region or profile is to count the CPU's tensors.
fn unused(total_seconds: f64) {
    const OPERATORS: usize = 100;
    let step = || Ok(seconds(Target::Cpu, || drop(chain(OPERATORS, |x| x + x))));
    let without = || Box::new(move || with_default_allocator(step)) as Timed;
    let times = medians(vec![without(), without(), Box::new(step)], total_seconds);
    let ways = ["without remat", "the same again", "with remat linked"];
    let rows = ways
        .iter()
        .zip(times)
        .map(|(way, time)| [way.to_string(), format!("{:.3}", time * 1e6 / OPERATORS as f64)]);
    print_table("`x + x` in a program that runs no region", ["", "µs"], rows.collect());
}

fn recording(total_seconds: f64) {
    const OPERATORS: usize = 100;
    let row = |(name, operator): (&str, Operator)| {
        let forward = |region: Region| -> Timed {
            Box::new(move || {
                let mut graph = None;
                Ok(seconds(Target::Cpu, || graph = Some(region.run(|| chain(OPERATORS, operator)))))
            })
        };
        let steps = [Region::named("plain"), Region::checkpoint("recorded")].map(forward);
        let times = medians(steps.into(), total_seconds);
        let [plain, recorded] = [0, 1].map(|index| times[index] * 1e6 / OPERATORS as f64);
        [name.to_owned(), format!("{plain:.2}"), format!("{:.2}", recorded - plain)]
    };
    thread_local!(static OFFSET: Tensor = Tensor::ones([8], FLOAT));
    let operators: [(&str, Operator); 3] = [
        ("`x + x`, which saves nothing", |x| x + x),
        ("`x.sin()`, which saves its input", Tensor::sin),
        ("`x + offset`, which reads a held input", |x| OFFSET.with(|offset| x + offset)),
    ];
    let headings = ["operator", "plain, µs", "added by recording, µs"];
    print_table("One small operator in forward", headings, operators.map(row).into());
}

fn idle() {
    const CALLS: u64 = 1_000_000;
    let row = |name: &str, is_on: bool| {
        let calls = || seconds(Target::Cpu, || (0..CALLS).for_each(|_| empty(black_box(is_on))));
        let (_, before) = (calls(), ALLOCATIONS.get());
        let least = (0..10).map(|_| calls()).fold(f64::MAX, f64::min);
        let allocations = ALLOCATIONS.get() - before;
        [name.to_owned(), format!("{:.0}", least * 1e9 / CALLS as f64), allocations.to_string()]
    };
    let rule: Policy = "[[rule]]\nmatch = 'empty'\nmode = 'off'".parse().unwrap();
    let rows = vec![
        tch::no_grad(|| row("under `no_grad`", true)),
        row("`when = false`", false),
        rule.scope(|| row("a rule with mode `off`", true)),
        Policy::off().scope(|| row("`Policy::off`", true)),
    ];
    print_table("A region that is off, least of ten runs", ["", "ns", "allocations"], rows);
}

/// Bytes in use on the C heap, which Rust and libtorch share.
fn heap_bytes() -> f64 {
    // SAFETY: it only reads the allocator's statistics.
    let heap = unsafe { libc::mallinfo2() };
    (heap.uordblks + heap.hblkhd) as f64
}

fn scaling(total_seconds: f64) {
    let row = |name: &str, forwards: [&dyn Fn() -> Tensor; 2]| {
        let held = forwards.map(|forward| {
            forward().backward();
            let (before, _graph) = (heap_bytes(), forward());
            heap_bytes() - before
        });
        let steps = forwards.map(|forward| -> Timed {
            Box::new(move || Ok(seconds(Target::Cpu, || forward().backward())))
        });
        let times = medians(steps.into(), total_seconds);
        [
            name.to_owned(),
            format!("{:.1}", times[1] / times[0]),
            format!("{:.1}", held[1] / held[0]),
        ]
    };
    let models = [48, 480].map(|depth| Workload { depth, ..TINY }.build(Target::Cpu));
    let block = Region::named("block");
    let rows = ["off", "checkpoint"].into_iter().flat_map(|mode| {
        let deep = |index: usize| models[index].forward(|_| Some(&block));
        let long = |operators| block.run(|| chain(operators, Tensor::sin));
        each_block(&format!("mode = '{mode}'")).scope(|| {
            [
                row(&format!("48 to 480 blocks, {mode}"), [&|| deep(0), &|| deep(1)]),
                row(
                    &format!("10,000 to 100,000 operators, {mode}"),
                    [&|| long(10_000), &|| long(100_000)],
                ),
            ]
        })
    });
    print_table(
        "Ten times the size",
        ["", "times the step", "times the heap after forward"],
        rows.collect(),
    );
}

fn profiles() {
    let row = |operators: usize| {
        let step = || chain(operators, Tensor::tanh).backward();
        let mut report = Report::default();
        let times =
            [seconds(Target::Cpu, step), seconds(Target::Cpu, || report = remat::profile(step).1)];
        let [plain, profiled] = times.map(|time| format!("{:.1}", time * 1e6 / operators as f64));
        let files = [report.to_json(), report.to_svg(), report.to_trace()];
        let [json, svg, trace] = files.map(|text| (text.len() >> 10).to_string());
        [operators.to_string(), plain, profiled, json, svg, trace]
    };
    print_table(
        "A profile of a chain of small operators, forward and backward",
        ["operators", "plain, µs each", "profiled, µs each", "JSON, KiB", "SVG, KiB", "trace, KiB"],
        [10_000, 100_000, 1_000_000].map(row).into(),
    );
}
