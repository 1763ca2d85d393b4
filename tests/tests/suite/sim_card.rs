//! The simulated accelerator's capacity and virtual clock.

use remat_tests::sim::{self, Rates, Role, Stream};
use remat_tests::target::{FLOAT, take_turn};
use tch::{Kind, TchError, Tensor};

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
const SLOW: Rates = Rates { flops: 1e6, memory: 1e6, link: 1e4, launch: 1e-3 };

fn on_card(kib: u64, test: impl FnOnce()) {
    take_turn();
    sim::set_capacity(Some(kib * KIB));
    assert_eq!(sim::card(0).reserved, 0);
    test();
    assert_no_violations();
}

#[track_caller]
fn assert_no_violations() {
    sim::synchronize();
    assert_eq!(sim::take_violations(), [""; 0]);
}

fn try_bytes(bytes: u64) -> Result<Tensor, TchError> {
    let nothing = sim::to_device(&Tensor::zeros([0], FLOAT).to_kind(Kind::Uint8), 0);
    nothing.f_expand([bytes as i64, 0], false)?.f_sum_dim_intlist(1, false, Kind::Uint8)
}

#[track_caller]
fn kib(count: u64) -> Tensor {
    try_bytes(count * KIB).unwrap()
}

#[track_caller]
fn assert_no_room(bytes: u64) {
    let before = sim::card(0).failures;
    let error = try_bytes(bytes).unwrap_err().to_string();
    assert!(error.contains("out of memory"), "{error}");
    assert_eq!(sim::card(0).failures, before + 1);
}

fn reserved_kib() -> u64 {
    sim::card(0).reserved / KIB
}

fn ones(sizes: &[i64]) -> Tensor {
    sim::to_device(&Tensor::ones(sizes, FLOAT), 0)
}

#[track_caller]
fn assert_takes<T>(seconds: f64, work: impl FnOnce() -> T) {
    let start = sim::clock();
    work();
    let taken = sim::clock() - start;
    assert!((taken - seconds).abs() < 1e-10, "{taken} s, not {seconds}");
}

#[test]
fn a_block_that_another_stream_uses_is_held_until_the_host_waits() {
    on_card(24, || {
        let side = Stream::new(0, Role::Side);
        let (first, counter) = (kib(12), ones(&[0]));
        sim::set_rates(Some(SLOW));
        side.run(|| drop(counter.neg()));
        side.record_use(&first);
        drop(first);
        let _second = kib(12);
        assert_eq!((reserved_kib(), sim::memory(0).current as u64), (24, 12 * KIB));
        let _third = kib(12);
        assert!(sim::counters().host_synchronizations > 0);
        assert_no_room(1);
    });
}

#[test]
fn live_tensors_count_and_a_reset_undoes_every_setting() {
    take_turn();
    let _early = kib(12);
    sim::set_capacity(Some(KIB));
    assert_eq!((reserved_kib(), sim::card(0).free), (12, 0));
    sim::fail_allocation(Some(0));
    sim::set_rates(Some(SLOW));

    sim::reset();
    assert_eq!((sim::allocations(), sim::clock(), reserved_kib()), (0, 0.0, 12));
    assert!(sim::card(0).free > 1 << 40);
    assert_takes(Rates::H100.launch, || kib(1));
}

#[test]
fn races_are_still_seen_with_a_capacity_and_rates() {
    on_card(100, || {
        sim::set_rates(Some(SLOW));
        let tensor = kib(4);
        Stream::new(0, Role::Side).run(|| drop(tensor.neg()));
        assert!(sim::take_violations()[0].contains("race"));
        drop(tensor);
        sim::take_violations();
    });
}

#[test]
fn one_chosen_allocation_fails() {
    take_turn();
    sim::fail_allocation(Some(2));
    assert_eq!([(); 5].map(|()| try_bytes(8).is_ok()), [true, true, false, true, true]);
    assert_eq!((sim::allocations(), sim::card(0).failures), (5, 1));
    sim::fail_allocation(Some(0));
    sim::fail_allocation(None);
    drop(kib(1));
    assert_no_violations();
}

#[test]
fn a_kernel_takes_the_time_of_its_bottleneck() {
    take_turn();
    let (x, tiny) = (ones(&[100, 100]), ones(&[1]));
    let (image, filter) = (ones(&[1, 8, 10, 10]), ones(&[4, 8, 3, 3]));
    sim::set_rates(Some(SLOW));
    assert_takes(2.0, || x.mm(&x));
    assert_takes(0.036864, || image.conv2d(&filter, None::<Tensor>, 1, 0, 1, 1));
    assert_takes(0.12, || &x + &x);
    assert_takes(0.08, || x.empty_like().copy_(&x));
    assert_takes(0.08, || x.shallow_clone().neg_());
    assert_takes(0.04, || x.shallow_clone().fill_(1));
    assert_takes(0.001, || tiny.neg());
    assert_takes(0.0, || (x.tr(), x.view([-1]), x.empty_like()));
    assert_takes(4.0, || x.to_device(tch::Device::Cpu));
}

#[test]
fn streams_overlap_until_one_waits() {
    take_turn();
    let (x, main, side) = (ones(&[100, 100]), Stream::current(0), Stream::new(0, Role::Side));
    let pinned = sim::pinned_like(&x);
    sim::set_rates(Some(SLOW));
    let copy = || {
        side.run(|| sim::copy_non_blocking(&pinned, &x));
        side.record()
    };
    assert_takes(4.0, || (copy(), x.mm(&x)));
    assert_takes(6.0, || (main.wait(&copy()), x.mm(&x)));
    assert_takes(6.0, || (copy().synchronize(), x.mm(&x)));
    assert_no_violations();
}

#[test]
fn an_event_is_done_once_the_host_has_waited_past_it() {
    take_turn();
    let (x, main, side) = (ones(&[100, 100]), Stream::current(0), Stream::new(0, Role::Side));
    sim::set_rates(Some(SLOW));
    let product = |stream: Stream| (stream.run(|| x.mm(&x)), stream.record()).1;
    let (early, first, second) = (product(side), product(main), product(main));
    assert!((0..100).all(|_| !early.is_done()));
    first.synchronize();
    assert_eq!((early.is_done(), second.is_done()), (true, false));
    second.synchronize();
    assert_eq!(early.milliseconds_until(&second), 2000.0);
    assert_no_violations();
}

#[test]
fn timing_events_give_the_rates() {
    take_turn();
    sim::set_rates(Some(Rates::H100));
    let (x, stream) = (ones(&[512, 512]), Stream::current(0));
    let (pinned, large) = (sim::pinned_like(&x), ones(&[1 << 20]));
    let assert_rate = |amount: u64, rate: f64, work: &dyn Fn()| {
        let (start, (), end) = (stream.record(), work(), stream.record());
        end.synchronize();
        let measured = amount as f64 / start.milliseconds_until(&end) * 1e3;
        assert!((measured / rate - 1.0).abs() < 1e-6, "{measured}, not {rate}");
    };
    assert_rate(2 << 27, Rates::H100.flops, &|| drop(x.mm(&x)));
    assert_rate(8 * MIB, Rates::H100.memory, &|| drop(large.neg()));
    assert_rate(MIB, Rates::H100.link, &|| sim::copy_non_blocking(&x, &pinned));
}
