#include "sim/rig.hpp"

namespace tilejit::test {
namespace {

using enum DType;
using thread::Signal;

/// Two clusters of two blocks.
struct Pairs : Rig {
  explicit Pairs(int threads) : Rig(threads) {
    kernel().plan.cluster = 2;
    kernel().plan.grid = {Formula{{{Formula::Code::constant, 4}}}};
  }

  Expr block() { return ir::ref(kernel().block_index); }
  Expr rank() { return block() % 2; }
  Expr peer() { return rank() ^ integer(1); }

  void meet(Signal arrival = Signal::cluster_arrive) {
    add(arrival);
    add(Signal::cluster_wait);
  }
};

/// Each block sums five rows that pass through two slots. Its producer thread loads half of each row for both blocks.
struct Multicast {
  bool meets_first = true;
  bool meets_last = true;
  Signal last_arrival = Signal::cluster_arrive;
  int released_blocks = 2;
  int expected_bytes = 256;

  Pairs rig{96};
  ir::Buffer out = rig.tensor("out", i32, {4 * 64});

  Rig& build() {
    const int map = rig.tensor_map(rig.tensor("X", i32, {5, 64}, counting(5 * 64)), {32, 1}, 0);
    const auto slots = rig.shared("slots", i32, 128), full = rig.shared("full", u64, 2),
               empty = rig.shared("empty", u64, 2);
    rig.when(rig.is_thread(64), [&] {
      rig.repeat(2, [&](const Expr& slot) {
        rig.add(thread::MbarrierInit{full + slot, 1});
        rig.add(thread::MbarrierInit{empty + slot, 2 * released_blocks});
      });
      rig.add(Signal::mbarrier_fence);
    });
    meets_first ? rig.meet(Signal::cluster_arrive_relaxed) : rig.barrier();
    rig.when(rig.is_thread(64), [&] {
      rig.repeat(5, [&](const Expr& iteration) {
        const Expr half = rig.rank() * 32;
        rig.add(thread::MbarrierWait{empty + iteration % 2, (iteration / 2 + 1) % 2});
        rig.add(thread::MbarrierArrive{full + iteration % 2, expected_bytes});
        rig.add(thread::TmaLoad{
            slots + (iteration % 2 * 64 + half), map, {half, iteration}, full + iteration % 2, nullptr, true});
      });
    });
    rig.when(less(rig.thread(), integer(64)), [&] {
      const auto sum = rig.loaded("sum", i32, 1, std::vector<double>(64));
      rig.repeat(5, [&](const Expr& iteration) {
        rig.add(thread::MbarrierWait{full + iteration % 2, iteration / 2 % 2});
        rig.add(thread::Assign{sum, value_of(sum) + rig.read(slots + (iteration % 2 * 64 + rig.thread()))});
        rig.add(Signal::warp_sync);
        rig.when(less(rig.lane(), integer(released_blocks)), [&] {
          rig.add(thread::MbarrierArrive{empty + iteration % 2, 0, rig.rank() ^ rig.lane()});
        });
      });
      rig.write(start(out) + (rig.block() * 64 + rig.thread()), value_of(sum));
      if (meets_last) rig.meet(last_arrival);  // the producer's warp just exits
    });
    return rig;
  }
};

TEST_CASE_METHOD(Multicast, "a multicast ring feeds every block of the cluster") {
  rig.kernel().plan.persistent = GENERATE(false, true);
  build().expect_clean();
  for (int n = 0; n < 4 * 64; ++n) CHECK(rig.values(out)[n] == 640 + 5 * (n % 64));
}

TEST_CASE_METHOD(Multicast, "faults in a multicast ring are reported") {
  SECTION("no cluster barrier at the start") {
    meets_first = false;
    build().expect_report({"may not have started and initialised its mbarrier full"});
  }
  SECTION("none at the end") {
    meets_last = false;
    build().expect_report({"may have exited before block", "arrives on its mbarrier empty"});
  }
  SECTION("a relaxed one at the end") {
    last_arrival = Signal::cluster_arrive_relaxed;
    build().expect_report({"may have exited before block"});
  }
  SECTION("a producer that hears only its own consumers") {
    released_blocks = 1;
    build().expect_report({"cluster_test.cpp:", "the mbarrier full"});
  }
  SECTION("a block that expects only the bytes that it asks for") {
    expected_bytes = 128;
    build().expect_report({"the mbarrier full"});
  }
}

TEST_CASE("a remote write is over when its receiver has waited for it") {
  Pairs rig(32);
  const auto out = rig.tensor("out", i64, {4 * 32});
  const auto inbox = rig.shared("inbox", i64, 32), full = rig.mbarrier("full", 1);
  const auto send = [&](const Expr& to) {
    rig.add(thread::RemoteWrite{inbox + rig.lane(), ir::cast(i64, rig.block() * 32 + rig.lane()), full, to});
  };
  const auto arm = [&] { rig.when(rig.is_thread(0), [&] { rig.add(thread::MbarrierArrive{full, 256}); }); };
  const auto wait = [&] { rig.add(thread::MbarrierWait{full, integer(0)}); };
  const auto use = [&] { rig.write(start(out) + (rig.block() * 32 + rig.lane()), rig.read(inbox + rig.lane())); };
  SECTION("right") {
    rig.meet(), send(rig.peer()), arm(), wait(), use();
    rig.expect_clean();
    for (int n = 0; n < 4 * 32; ++n) CHECK(rig.values(out)[n] == (n ^ 32));
  }
  SECTION("before the receiver has started") {
    send(rig.peer()), arm(), wait();
    rig.expect_report({"may not have started"});
  }
  SECTION("a cluster barrier is no wait") {
    rig.meet(), send(rig.peer()), rig.meet(), use();
    rig.expect_report({"race on shared memory", "remote write of inbox", "may still be in flight"});
  }
  SECTION("the receiver exits") {
    rig.meet(), send(rig.peer()), arm();
    rig.expect_report({"exits while this remote write of inbox may still be in flight"});
  }
  SECTION("over what the receiver still uses") {
    rig.meet(), rig.write(inbox + rig.lane(), rig.lane()), send(rig.peer()), arm(), wait();
    rig.expect_report({"race on shared memory", "store of inbox", "remote write of inbox"});
  }
  SECTION("a relaxed arrival publishes no ordinary write") {
    rig.write(inbox + rig.lane(), rig.lane()), rig.meet(Signal::cluster_arrive_relaxed), send(rig.peer());
    rig.expect_report({"race on shared memory"});
  }
  SECTION("to no block") {
    rig.meet(), send(integer(2));
    rig.expect_report({"a cluster of 2 has no block of rank 2"});
  }
}

TEST_CASE("the cluster barrier orders what precedes an arrival before what follows a wait") {
  Pairs rig(160);
  const auto out = rig.tensor("out", i32, {4 * 160}), passed = rig.tensor("passed", i32, {4 * 160});
  const auto place = [&](const Expr& block) { return block * 160 + rig.thread(); };
  const auto give = [&] { rig.write(start(passed) + place(rig.block()), rig.block()); };
  const auto take = [&] {
    rig.write(start(out) + place(rig.block()), rig.read(start(passed) + place(rig.block() ^ integer(1))));
  };
  SECTION("right") {
    give(), rig.meet(), take();
    rig.expect_clean();
    for (int n = 0; n < 4 * 160; ++n) CHECK(rig.values(out)[n] == (n / 160 ^ 1));
  }
  SECTION("a write between the two") {
    rig.add(Signal::cluster_arrive), give(), rig.add(Signal::cluster_wait), take();
    rig.expect_report({"race on global memory", "store of passed"});
  }
  SECTION("two arrivals") {
    rig.add(Signal::cluster_arrive), rig.meet();
    rig.expect_report({"twice without waiting"});
  }
  SECTION("no arrival") {
    rig.add(Signal::cluster_wait);
    rig.expect_report({"without having arrived"});
  }
  SECTION("a warp that is held up elsewhere") {
    rig.when(less(rig.thread(), integer(32)), [&] { rig.barrier(); });
    rig.meet();
    rig.expect_report({"deadlock in the cluster", "threads 32-159 wait", "has 256 of the 320 threads"});
  }
  SECTION("a cluster that doesn't divide the grid") {
    rig.kernel().plan.cluster = 3;
    rig.expect_report({"can't be launched in clusters of 3"});
  }
}

TEST_CASE("a kernel that starts early touches global memory only after a wait for the last grid") {
  Rig rig(64);
  rig.kernel().plan.early_start = true;
  const auto out = rig.tensor("out", i32, {64});
  rig.add(Signal::start_next_grid);
  rig.when(rig.is_thread(0), [&] { rig.add(Signal::await_last_grid); });
  const bool others_follow = GENERATE(true, false);
  if (others_follow) rig.barrier();
  rig.write(start(out) + rig.thread(), rig.thread());
  others_follow ? rig.expect_clean() : rig.expect_report({"starts early", "before this store of out"});
}

TEST_CASE("warps that take a ring's slots in turn must pace each other") {
  const bool paces = GENERATE(true, false);
  Rig rig(96);
  const auto full = rig.mbarrier("full", 1), empty = rig.mbarrier("empty", 1);
  const Expr warp = rig.thread() / 32;
  rig.when(rig.is_thread(64), [&] {
    rig.repeat(2, [&](const Expr& iteration) {
      rig.add(thread::MbarrierWait{empty, (iteration + 1) % 2});
      rig.add(thread::MbarrierArrive{full});
    });
  });
  rig.when(less(warp, integer(2)), [&] {
    if (paces) rig.when(equal(warp, integer(1)), [&] { rig.add(thread::Pace{integer(1), 64, true}); });
    rig.add(thread::MbarrierWait{full, warp});
    if (paces) rig.when(is_zero(warp), [&] { rig.add(thread::Pace{integer(1), 64, false}); });
    rig.add(Signal::warp_sync);
    rig.when(is_zero(rig.lane()), [&] { rig.add(thread::MbarrierArrive{empty}); });
  });
  paces ? rig.expect_clean() : rig.expect_report({"the mbarrier"});
}

}  // namespace
}  // namespace tilejit::test
